"""Train convolutional networks from a JSON config."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cnnctl.core.errors import CnnctlError, CnnctlWarning, InputError, RunError
from cnnctl.core.version import VERSION

if TYPE_CHECKING:
    from cnnctl.api.api import load, train
    from cnnctl.api.audit import audit
    from cnnctl.api.compare import compare
    from cnnctl.api.label import label
    from cnnctl.api.quantize import quantize
    from cnnctl.api.serve import serve
    from cnnctl.api.tune import tune

__all__ = [
    "CnnctlError",
    "CnnctlWarning",
    "InputError",
    "RunError",
    "audit",
    "compare",
    "label",
    "load",
    "quantize",
    "serve",
    "train",
    "tune",
]
__version__ = VERSION


def __getattr__(name: str) -> Any:
    # The jobs import NumPy and pydantic, which `cnnctl --help` should not wait for.
    if name in __all__:
        module = "api" if name in ("load", "train") else name
        return getattr(import_module(f"cnnctl.api.{module}"), name)
    raise AttributeError(f"module 'cnnctl' has no attribute {name!r}")
