"""The command line's notices as Python's warnings."""

import inspect
import warnings
from collections.abc import Callable, Iterable

from cnnctl.core.errors import CnnctlWarning
from cnnctl.core.reporter import Reporter, Status


class Warner(Reporter):
    """A reporter that issues each notice as a warning, and drops lines of mere status."""

    def __init__(self, reword: Callable[[str], str] = str) -> None:
        super().__init__()
        self._reword = reword

    def show(self, text: str) -> None:
        if not isinstance(text, Status):
            warn([self._reword(text)])


def warn(notices: Iterable[str]) -> None:
    """Issue a warning for each notice that is more than a status."""
    for notice in notices:
        if not isinstance(notice, Status):
            # Blame the caller's own line, the first that lies outside this package.
            level, frame = 1, inspect.currentframe()
            while frame and frame.f_globals["__name__"].startswith("cnnctl."):
                level, frame = level + 1, frame.f_back
            warnings.warn(notice, CnnctlWarning, stacklevel=level)
