"""Builds the wheels into dist/: `python -m tools.wheels [PLATFORM...]`, all five by default."""

import os
import subprocess
import sys

from tools.compiling import TARGET_VARIABLE, TARGETS


def main(platforms: list[str]) -> None:
    if unknown := set(platforms) - set(TARGETS):
        sys.exit(f"found {', '.join(sorted(unknown))}; choose among {', '.join(TARGETS)}")
    for platform in platforms or TARGETS:
        # Each is built from a fresh sdist, so that nothing made for one platform gets into another.
        command = [sys.executable, "-m", "build", "-qq", "--outdir", "dist"]
        subprocess.run(command, env=os.environ | {TARGET_VARIABLE: platform}, check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
