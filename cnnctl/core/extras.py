"""Checks for the libraries that only an extra of the package installs."""

from importlib.util import find_spec

from cnnctl.core.errors import InputError


def install_line(extra: str) -> str:
    """Return the command that installs an extra, quoted in a way that every shell accepts."""
    return f'`pip install "cnnctl[{extra}]"`'


def require_extra(extra: str, job: str, *modules: str) -> None:
    """Refuse a job whose modules are not installed, without spending time on importing them."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InputError(f"{job} needs {', '.join(missing)}; run {install_line(extra)}")
