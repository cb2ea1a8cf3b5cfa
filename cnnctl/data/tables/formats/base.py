"""What the rules for tables need of a file, whatever its format."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.data.tables.block import Block

MAX_COLUMNS = 200_000


@dataclass(frozen=True, kw_only=True)
class TableFile:
    """A format that has no delimiter passes for one with commas."""

    path: Path
    width: int
    padded_width: int
    """The cells in a row, counting empty ones that a spreadsheet left at its end."""
    heading_line: int = 0
    """The line of the last row above the data, be it the header, units or a title; or 0."""
    delimiter: str = ","
    encoding: str | None = None
    sheet: str | None = None
    pointed: frozenset[int] = frozenset()
    """The columns whose fractions are stored as numbers, and so have come with a point."""
    has_only_records: bool = False
    """Whether programs write the format, and so leave no totals or empty rows at its end."""

    def cells_may_hold(self, characters: str) -> bool:
        """False if it is known at no cost that no cell has any of these marks or signs."""
        return True

    def blocks(self, memory: int) -> Iterator[Block]:
        """All rows of data, each with every column. Some may be empty."""
        raise NotImplementedError


def require_few_columns(count: int, path: Path) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"has {count:,} columns, past the limit of {MAX_COLUMNS:,}; save such samples as an "
            ".npy array",
            file=path,
        )
