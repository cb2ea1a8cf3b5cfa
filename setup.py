"""Builds the C kernels. Everything else about the package is in pyproject.toml."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))
from cnnctl.backends.fields import native_header

NATIVE = Path("cnnctl/backends/native")
HEADER = Path("build/include/fields.h")
# Written only when it changes, since a newer header means compiling again.
if not HEADER.exists() or HEADER.read_text() != native_header():
    HEADER.parent.mkdir(parents=True, exist_ok=True)
    HEADER.write_text(native_header())

engine = Extension(
    "cnnctl.backends.native._engine",
    sources=sorted(str(path) for path in NATIVE.glob("*/*.c")),
    depends=sorted(str(path) for path in [HEADER, *NATIVE.glob("**/*.h")]),
    include_dirs=[str(HEADER.parent)],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    extra_compile_args=[
        *("-std=gnu11", "-O3", "-g0", "-fvisibility=hidden", "-pthread"),
        *("-ffp-contract=fast", "-fno-math-errno", "-fno-wrapv"),
    ],
    libraries=["m", "pthread"],
    py_limited_api=True,
    # Without a compiler the install still succeeds, on the reference back end.
    optional=True,
)


class ParallelBuild(build_ext):
    """Compiles the sources side by side. setuptools' own option does so only for extensions."""

    def build_extensions(self) -> None:
        compile_in_turn = self.compiler.compile

        def compile_together(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda each: compile_in_turn([each], **options)[0], sources))

        self.compiler.compile = compile_together
        super().build_extensions()


setup(
    ext_modules=[engine],
    cmdclass={"build_ext": ParallelBuild},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
