"""Train convolutional networks from a JSON config."""

from typing import TYPE_CHECKING, Any

from cnnctl.core.errors import CnnctlError, CnnctlWarning, InputError, RunError
from cnnctl.core.version import VERSION

if TYPE_CHECKING:
    from cnnctl.commands.api import load, train

__all__ = ["CnnctlError", "CnnctlWarning", "InputError", "RunError", "load", "train"]
__version__ = VERSION


def __getattr__(name: str) -> Any:
    # The jobs import NumPy and pydantic, which `cnnctl --help` should not wait for.
    if name in ("load", "train"):
        from cnnctl.commands import api

        return getattr(api, name)
    raise AttributeError(f"module 'cnnctl' has no attribute {name!r}")
