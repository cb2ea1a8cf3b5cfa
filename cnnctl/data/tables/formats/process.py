"""Running Python in a child process, for libraries that may crash on a damaged file."""

import os
import sys
import threading
from contextlib import suppress
from subprocess import PIPE, CompletedProcess, Popen

from cnnctl.core.machine import cap_memory

WATCH_SECONDS = 0.05


def run_python(
    *arguments: str, data: bytes = b"", max_memory: int | None = None
) -> CompletedProcess[bytes]:
    """Run Python with the packages that this process has, and none from the working directory."""
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "RUST_BACKTRACE": "0"}
    command, ended = [sys.executable, "-P", *arguments], threading.Event()
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=os.environ | variables) as child:
        try:
            if max_memory:
                cap_memory(child.pid, max_memory)
                threading.Thread(target=_watch, args=(child.pid, max_memory, ended)).start()
            output, errors = child.communicate(data)
        finally:
            ended.set()
            child.kill()
    return CompletedProcess(command, child.returncode, output, errors)


def _watch(number: int, max_memory: int, ended: threading.Event) -> None:
    """End a process once it has taken too much memory, which not every system can cap."""
    import psutil

    with suppress(psutil.Error):
        child = psutil.Process(number)
        while not ended.wait(WATCH_SECONDS):
            # On Windows, a virtual environment's Python only starts the real one.
            family = [child, *child.children()]
            if sum(each.memory_info().rss for each in family) > max_memory:
                for each in family:
                    each.kill()
