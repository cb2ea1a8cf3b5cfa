"""How loading tells its caller what it is doing, since nothing here prints."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from cnnctl.core.arrays import Array

Progress = Callable[[str, int, int], None]
"""Called with what is being done, how many are done, and how many there are."""


class Remark(str):
    """A notice that only tells what is going on, and is no reason for a warning."""


@dataclass
class Journal:
    """Collects notices and passes progress on."""

    progress: Progress | None = None
    notices: list[str] = field(default_factory=list)

    def note(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    def advance(self, what: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(what, done, total)

    def track(self, what: str, chunks: Iterable[Array], total: int) -> Iterator[Array]:
        """Pass chunks on, reporting how many of `total` rows have gone by."""
        done = 0
        for chunk in chunks:
            yield chunk
            done += len(chunk)
            self.advance(what, done, total)


def listing(items: Sequence[object], limit: int = 10) -> str:
    """The first few items, for a message: `a, b, c and 7 more`."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def counted(count: int, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
