"""How work tells its caller what is happening, since only the command line prints."""

from collections.abc import Iterable, Iterator, Mapping

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError


class Status(str):
    """A line that only tells what is going on, and is no reason for a warning."""


class Skipped(str):
    """A notice of files that were left out."""

    faults: Mapping[str, str]
    """What is wrong with each, by its path."""

    @classmethod
    def of(cls, text: str, faults: Mapping[str, str]) -> "Skipped":
        notice = cls(text)
        notice.faults = faults
        return notice


class Reporter:
    """Keeps each line once and shows nothing. The console and Python's warnings show them."""

    def __init__(self, progress_to: "Reporter | None" = None) -> None:
        self.lines: list[str] = []
        self._progress_to = progress_to

    def notice(self, text: str) -> None:
        """Something that the user should know."""
        if text not in self.lines:
            self.lines.append(text)
            self.show(text)

    def status(self, text: str) -> None:
        self.notice(Status(text))

    def show(self, text: str) -> None:
        """A line that is new."""

    def faulty_row(self, error: InputError) -> None:
        """A row cannot be used. Only a reporter that lists such rows lets the work go on."""
        raise error

    def progress(self, what: str, done: int, total: int) -> None:
        """Work other than training has advanced. A `total` of 0 is one that is not known."""
        if self._progress_to:
            self._progress_to.progress(what, done, total)

    def track(self, what: str, chunks: Iterable[Array], total: int) -> Iterator[Array]:
        """Pass chunks on, reporting how many of `total` rows have gone by."""
        done = 0
        for chunk in chunks:
            yield chunk
            done += len(chunk)
            self.progress(what, done, total)

    def training_began(self, step: int, total: int, per_epoch: int) -> None:
        """Training starts, or continues, after `step` of its `total` steps."""

    def stepped(self, step: int, loss: float) -> None:
        """Called a few times a second with the steps that are done."""

    def epoch_ended(self, row: Mapping[str, float]) -> None:
        """With the epoch's row of the log."""

    def training_ended(self) -> None:
        """For whatever reason."""
