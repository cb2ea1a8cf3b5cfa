"""Builds the C kernels. Everything else about the package is in pyproject.toml."""

import sys
from pathlib import Path

from setuptools import Extension, setup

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

setup(ext_modules=[engine], options={"bdist_wheel": {"py_limited_api": "cp311"}})
