"""Checks that cnnctl and its extra `all` install without a compiler wherever a wheel's tag allows.

Run it as `python -m tools.wheel_tags`. It needs uv and the package index.
"""

import os
import subprocess
import sys

from tools.compiling import TARGETS

OLDEST_PYTHON = "3.11"


def can_install(tag: str) -> bool:
    """Whether all dependencies have wheels for the oldest system that the tag admits."""
    platform, variables = "x86_64-pc-windows-msvc", dict(os.environ)
    if tag != "win_amd64":
        system, major, minor, processor = tag.replace("arm64", "aarch64").split("_", 3)
        platform = f"{processor}-manylinux_{major}_{minor}"
        if system == "macosx":
            platform = f"{processor}-apple-darwin"
            variables["MACOSX_DEPLOYMENT_TARGET"] = f"{major}.{minor}"
    command = ["uv", "pip", "compile", "-q", "pyproject.toml", "--extra=all", "--only-binary=:all:"]
    command += [f"--python-platform={platform}", f"--python-version={OLDEST_PYTHON}"]
    return subprocess.run(command, env=variables, stdout=subprocess.DEVNULL).returncode == 0


if __name__ == "__main__":
    if too_old := [tag for tag in TARGETS if not can_install(tag)]:
        sys.exit(f"a dependency has no wheel for {', '.join(too_old)}; raise the tag in TARGETS")
