"""What only POSIX has must not come back, since nothing else in CI runs on Windows."""

import ast
import re
from pathlib import Path

import pytest

import cnnctl
from tests.project import ROOT

PACKAGE = Path(cnnctl.__file__).parent
MODULES = {"crypt", "curses", "fcntl", "grp", "posix", "pty", "pwd", "readline", "resource"}
MODULES |= {"syslog", "termios", "tty", "uvloop"}
NAMES = re.compile(
    r"os\.(p(read|write)v?|readv|writev|sysconf|sched_\w+|fork\w*|register_at_fork|mkfifo|uname"
    r"|[gs]et(e?[ug]id|pgid|pgrp|sid|priority|loadavg)|killpg|wait[34]?|nice|f?statvfs|lockf"
    r"|[fl]?chown|fchmod|fdatasync|sync|sendfile|posix_\w+|memfd_create|openpty|pipe2"
    r"|O_(NONBLOCK|CLOEXEC|DIRECTORY|NOFOLLOW|SYNC|TMPFILE))"
    r"|signal\.(SIG(KILL|HUP|PIPE|ALRM|USR\d|CHLD|QUIT|STOP|WINCH)|alarm|pause|setitimer"
    r"|pthread_\w+)|mmap\.(PROT|MAP)_\w+|select\.e?poll|socket\.(AF_UNIX|SO_REUSEPORT)"
    r"|time\.clock_gettime\w*|.*\.add_signal_handler"
)
ARGUMENTS = {"preexec_fn", "pass_fds", "dir_fd"}
ENCODING_AT = {"read_text": 0, "write_text": 1}
C_ONLY_IN_PLATFORM = re.compile(
    r"#include <(pthread|unistd|sched|signal|time|sys/\w+)\.h>"
    r"|\b(aligned_alloc|posix_memalign|__builtin_cpu_\w+)\(|\blong\b"
)


def faults(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                yield from (each.name for each in names if each.name.split(".")[0] in MODULES)
            case ast.ImportFrom(module, names):
                whole = [f"{module}.{each.name}" for each in names]
                yield from (each for each in whole if module in MODULES or NAMES.fullmatch(each))
            case ast.Attribute() if NAMES.fullmatch(ast.unparse(node)):
                yield ast.unparse(node)
            case ast.keyword(name) if name in ARGUMENTS:
                yield name
            case ast.Call(ast.Attribute(attr=name), arguments, keywords) if name in ENCODING_AT:
                is_named = any(each.arg == "encoding" for each in keywords)
                if len(arguments) <= ENCODING_AT[name] and not is_named:
                    yield f"{name} in the system's code page"


def test_the_python_needs_nothing_that_windows_lacks():
    paths = [*PACKAGE.glob("**/*.py"), ROOT / "tools/compiling.py"]
    found = {path: list(faults(path.read_bytes())) for path in paths}
    assert len(found) > 100 and not {path: each for path, each in found.items() if each}


@pytest.mark.parametrize(
    "source",
    [
        "import fcntl",
        "def f():\n from resource import getrusage",
        "from os import sysconf",
        "os.pread(1, 2, 3)",
        "signal.SIGKILL",
        "Popen(preexec_fn=f)",
        "path.read_text()",
    ],
)
def test_the_search_finds_each_kind(source):
    assert len(list(faults(source))) == 1


def test_only_one_file_of_c_knows_the_system():
    """A `long` has 32 bits on Windows."""
    if not (paths := list(PACKAGE.glob("backends/native/**/*.[ch]"))):
        pytest.skip("a wheel holds no C source")
    users = [
        path.name
        for path in paths
        if C_ONLY_IN_PLATFORM.search(re.sub("//.*", "", path.read_text("utf-8")))
    ]
    assert users == ["platform.c"]
