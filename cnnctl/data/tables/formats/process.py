"""Running a library apart from this process, since a damaged file can make it end its own."""

import os
import subprocess
import sys


def run_python(*arguments: str, data: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """With the packages that this process has, and none from the working directory."""
    return subprocess.run(
        [sys.executable, "-P", *arguments],
        input=data,
        capture_output=True,
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "RUST_BACKTRACE": "0"},
        check=False,
    )
