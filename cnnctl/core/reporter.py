"""Lets work tell its caller what is happening, since only the command line may print."""

from collections.abc import Iterable, Iterator, Mapping

from cnnctl.core.arrays import Array


class Status(str):
    """A line that only says what is going on, so that the Python API does not warn of it."""


class Skipped(str):
    """A notice that some files were left out."""

    faults: Mapping[str, str]
    """What is wrong with each file, by its path."""

    @classmethod
    def of(cls, text: str, faults: Mapping[str, str]) -> "Skipped":
        """Return the notice with this text and these faults."""
        notice = cls(text)
        notice.faults = faults
        return notice


class Reporter:
    """Collects notices and shows nothing. Subclasses print them, or turn them into warnings."""

    def __init__(self, progress_to: "Reporter | None" = None) -> None:
        """Make a reporter that passes progress, but not notices, on to `progress_to`."""
        self.lines: list[str] = []
        self._progress_to = progress_to

    def notice(self, text: str) -> None:
        """Report something that the user should know, unless it has been reported already."""
        if text not in self.lines:
            self.lines.append(text)
            self.show(text)

    def status(self, text: str) -> None:
        """Report what is going on."""
        self.notice(Status(text))

    def show(self, text: str) -> None:
        """Display a new line."""

    def progress(self, what: str, done: int, total: int) -> None:
        """Report the progress of work other than training. An unknown `total` is 0."""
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
        """Report that training starts, or resumes, after `step` of its `total` steps."""

    def stepped(self, step: int, loss: float) -> None:
        """Report, a few times a second, how many steps are done."""

    def epoch_ended(self, row: Mapping[str, float]) -> None:
        """Report a finished epoch's row of the log."""

    def training_ended(self) -> None:
        """Report that training has ended, whether or not it finished."""
