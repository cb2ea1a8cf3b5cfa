"""Compiles the engine, with this machine's C compiler or, for any target, with Zig's."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from cnnctl.backends.fields import native_header

NATIVE = Path("cnnctl/backends/native")
SOURCES = sorted(NATIVE.glob("*/*.c"))
FLAGS = [
    *("-std=gnu11", "-O3", "-g0", "-fPIC", "-fvisibility=hidden", "-DNDEBUG"),
    *("-ffp-contract=fast", "-fno-math-errno", "-DPy_LIMITED_API=0x030B0000"),
]
ZIG = [sys.executable, "-m", "ziglang"]
TARGET_VARIABLE = "CNNCTL_TARGET"
TARGETS = {
    "win_amd64": "x86_64-windows-gnu",
    "manylinux_2_28_x86_64": "x86_64-linux-gnu.2.17",
    "manylinux_2_28_aarch64": "aarch64-linux-gnu.2.17",
    "macosx_12_0_x86_64": "x86_64-macos.11.0",
    "macosx_12_0_arm64": "aarch64-macos.11.0",
}
"""Each wheel's tag, and Zig's name for what it compiles for. A tag names the oldest system for
which the dependencies have wheels, though the engine itself would run on older ones."""


class Compiler(NamedTuple):
    command: list[str]
    system: str
    """As in `sys.platform`."""

    @property
    def is_zig(self) -> bool:
        return self.command[: len(ZIG)] == ZIG

    @property
    def suffix(self) -> str:
        return ".pyd" if self.system == "win32" else ".abi3.so"


def choose_compiler() -> Compiler:
    """Zig's for a named target, where there is no other, and on Windows: Microsoft's compiler
    lacks the vector types that the kernels are written in."""
    target = os.environ.get(TARGET_VARIABLE) or ("win_amd64" if sys.platform == "win32" else None)
    if target:
        system = {"win": "win32", "manylinux": "linux", "macosx": "darwin"}[target.split("_")[0]]
        return Compiler([*ZIG, "cc", "-target", TARGETS[target]], system)
    own = shlex.split(os.environ.get("CC", "cc"))
    return Compiler(own if _runs(own) else [*ZIG, "cc", "-mcpu=baseline"], sys.platform)


def _runs(command: list[str]) -> bool:
    # On macOS, `cc` exists even where it only offers to install a compiler.
    if not shutil.which(command[0]):
        return False
    return subprocess.run([*command, "--version"], capture_output=True).returncode == 0


def compile_engine(compiler: Compiler, folder: Path, output: Path) -> None:
    """`folder` takes what is made on the way."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "fields.h").write_text(native_header(), encoding="utf-8")
    command = [*compiler.command, *FLAGS, *shlex.split(os.environ.get("CFLAGS", ""))]
    headers = Path(sysconfig.get_path("include"))
    if compiler.is_zig:
        headers = shutil.copytree(
            headers, folder / "python", copy_function=shutil.copyfile, dirs_exist_ok=True
        )
        shutil.copyfile("tools/pyconfig.h", headers / "pyconfig.h")
    command += [f"-I{folder}", "-isystem", str(headers)]

    def compile_one(source: Path) -> Path:
        result = folder / f"{source.stem}.o"
        subprocess.run([*command, "-c", source, "-o", result], check=True)
        return result

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, SOURCES))
    if compiler.system == "win32":
        linking = [str(_import_library(command, folder))]
    elif compiler.system == "darwin":
        linking = ["-undefined", "dynamic_lookup"]
    else:
        linking = ["-lm", "-pthread"]
    # Linked in `folder`, since Zig leaves other files beside a Windows library.
    library = folder / output.name
    linking += ["-O3", "-s"] if compiler.is_zig else []  # for the parts of the C library it adds
    subprocess.run([*compiler.command, "-shared", *objects, *linking, "-o", library], check=True)
    output.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(library, output)


def _import_library(command: list[str], folder: Path) -> Path:
    """Says that all of Python's names are in python3.dll; the linker takes those that it needs."""
    expanded = subprocess.check_output([*command, "-E", NATIVE / "engine/module.c"])
    names = set(re.findall(rb"\b_?Py\w+", expanded)) - {b"PyInit__engine"}
    definitions, library = folder / "python3.def", folder / "python3.lib"
    definitions.write_bytes(b"\n".join([b"LIBRARY python3.dll", b"EXPORTS", *sorted(names), b""]))
    subprocess.run(
        [*ZIG, "dlltool", "-m", "i386:x86-64", "-d", definitions, "-l", library], check=True
    )
    return library
