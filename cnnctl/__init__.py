"""Train convolutional networks from a JSON config.

Each command is a function here, such as `init`, `train` and `export`; `load` opens a model.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from cnnctl.core.errors import CnnctlError, CnnctlWarning, InputError, RunError
from cnnctl.core.version import VERSION

__all__ = [
    "CnnctlError",
    "CnnctlWarning",
    "InputError",
    "RunError",
    "audit",
    "compare",
    "explain",
    "export",
    "init",
    "label",
    "load",
    "quantize",
    "serve",
    "train",
    "tune",
]
__version__ = VERSION

# The jobs import NumPy and pydantic, which `cnnctl --help` should not wait for. So editors and
# type checkers read these imports, and a program makes each one when it first uses the name.
if TYPE_CHECKING:
    from cnnctl.api.api import load, train
    from cnnctl.api.audit import audit
    from cnnctl.api.compare import compare
    from cnnctl.api.explain import explain
    from cnnctl.api.export import export
    from cnnctl.api.init import init
    from cnnctl.api.label import label
    from cnnctl.api.quantize import quantize
    from cnnctl.api.serve import serve
    from cnnctl.api.tune import tune
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            module = "api" if name in ("load", "train") else name
            return getattr(import_module(f"cnnctl.api.{module}"), name)
        raise AttributeError(f"module 'cnnctl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
