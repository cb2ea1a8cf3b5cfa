"""Train convolutional networks from a JSON config."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cnnctl.core.errors import CnnctlError, CnnctlWarning, InputError, RunError
from cnnctl.core.version import VERSION

if TYPE_CHECKING:
    from cnnctl.commands.api import load, train
    from cnnctl.commands.audit import audit
    from cnnctl.commands.compare import compare
    from cnnctl.commands.serve import serve
    from cnnctl.commands.tune import tune

__all__ = [
    "CnnctlError",
    "CnnctlWarning",
    "InputError",
    "RunError",
    "audit",
    "compare",
    "load",
    "serve",
    "train",
    "tune",
]
__version__ = VERSION


def __getattr__(name: str) -> Any:
    # The jobs import NumPy and pydantic, which `cnnctl --help` should not wait for.
    if name in __all__:
        module = "api" if name in ("load", "train") else name
        return getattr(import_module(f"cnnctl.commands.{module}"), name)
    raise AttributeError(f"module 'cnnctl' has no attribute {name!r}")
