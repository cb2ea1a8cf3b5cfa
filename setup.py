"""Builds the C kernels. Everything else about the package is in pyproject.toml."""

import os
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

sys.path.insert(0, str(Path(__file__).parent))
from tools.compiling import SOURCES, TARGET_VARIABLE, choose_compiler, compile_engine

compiler, target = choose_compiler(), os.environ.get(TARGET_VARIABLE)


class BuildEngine(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split("."))) + compiler.suffix

    def build_extension(self, ext: Extension) -> None:
        try:
            compile_engine(compiler, Path(self.build_temp), Path(self.get_ext_fullpath(ext.name)))
        except subprocess.CalledProcessError as error:
            raise CompileError(error) from error


engine = Extension(
    "cnnctl.backends.native._engine",
    sources=[path.as_posix() for path in SOURCES],
    py_limited_api=True,
    # Where even Python's headers are missing, an install still has the reference back end.
    optional=not target,
)
options = {"bdist_wheel": {"py_limited_api": "cp311"}}
if target:
    options["bdist_wheel"]["plat_name"] = target

setup(
    ext_modules=[engine],
    cmdclass={"build_ext": BuildEngine},
    options=options,
    setup_requires=["ziglang>=0.17,<0.18"] * compiler.is_zig,
)
