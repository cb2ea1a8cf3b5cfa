"""The libraries that only an extra of the package installs."""

from importlib.util import find_spec

from cnnctl.core.errors import InputError


def install_line(extra: str) -> str:
    """In double quotes, which every shell takes, that of Windows too."""
    return f'`pip install "cnnctl[{extra}]"`'


def require_extra(extra: str, job: str, *modules: str) -> None:
    """Refuse before any work is done, and without the time that importing takes."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InputError(f"{job} needs {', '.join(missing)}; run {install_line(extra)}")
