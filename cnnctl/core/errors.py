"""The failures that reach a user as a message instead of a traceback."""

from collections.abc import Sequence
from pathlib import Path


class CnnctlError(Exception):
    """A failure that says where it is, what was found and what would work."""

    exit_code = 1

    def __init__(
        self, message: str, *, file: Path | str | None = None, place: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        # Code that knows only the place leaves the file for its caller to fill in.
        self.file = file
        self.place = place

    def __str__(self) -> str:
        return ": ".join(str(part) for part in (self.file, self.place, self.message) if part)


class InputError(CnnctlError):
    """The user's config, data or arguments are at fault."""

    exit_code = 2


class ConfigError(InputError):
    """A config is invalid. The message lists its `faults`, each with its own file and place."""

    faults: Sequence[InputError] = ()


class CnnctlWarning(UserWarning):
    """The warning by which the Python API gives what the command line prints as a notice."""


class RunError(CnnctlError):
    """The input was fine but the run failed, for example by diverging or filling the disk."""


class HeldError(RunError):
    """A file cannot be replaced, as on Windows while another program has it open."""
