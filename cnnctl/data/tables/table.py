"""Reading a delimited text file a block of rows at a time."""

import csv
import difflib
import gzip
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, compress, islice
from operator import itemgetter
from pathlib import Path
from typing import IO

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted, listing
from cnnctl.data.tables.numbers import Decimal, Notation

BLOCK_CELLS = 8_000
"""Larger blocks keep so many lists alive that garbage collection doubles the time."""
FEWEST_BLOCK_ROWS = 16
SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat", ".data", ".psv", ".test")

Row = tuple[int, list[str]]
"""The number of the line on which a row starts, and its cells."""


def is_table_file(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(SUFFIXES)


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8-sig", newline="") as file:
            yield file
    except UnicodeError as error:
        advice = 'save it as CSV UTF-8, or train with its source\'s "encoding", such as "cp1252"'
        if encoding:
            advice = "save it in that encoding, which the training config names"
        raise InputError(f"is not {encoding or 'UTF-8'} text; {advice}", file=path) from error
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot be read: {reason}", file=path) from error


def read_rows(
    path: Path, encoding: str | None, delimiter: str, skip: int
) -> Generator[Row, None, None]:
    """The rows below the first `skip` lines, except empty ones."""
    for lines, rows in _read_runs(path, encoding, delimiter, skip, 1):
        if _is_filled(rows[0]):
            yield lines[0], rows[0]


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _read_runs(
    path: Path, encoding: str | None, delimiter: str, skip: int, size: int
) -> Iterator[tuple[Sequence[int], list[list[str]]]]:
    """The line on which each row starts, and its cells, for `size` rows at a time."""
    with open_text(path, encoding) as file:
        lines: Iterator[str] = islice(file, skip, None)
        if delimiter == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        while True:
            start, rows, starts = skip + reader.line_num + 1, [], []
            try:
                for cells in islice(reader, size):
                    rows.append(cells)
                    starts.append(start)
                    start = skip + reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"cannot be split into cells ({error}); check its quotation marks",
                    file=path,
                    place=f"line {start}",
                ) from error
            if not rows:
                return
            yield starts, rows


@dataclass(frozen=True)
class Block:
    """Some rows of a table, as text."""

    lines: Sequence[int]
    rows: Sequence[list[str]]
    notations: Sequence[Notation]
    _parsed: dict[tuple[int, ...], Array] = field(default_factory=dict)

    def cells(self, position: int) -> list[str]:
        return list(map(itemgetter(position), self.rows))

    def text(self, position: int) -> list[str]:
        return list(map(str.strip, self.cells(position)))

    def numbers(self, positions: Sequence[int]) -> Array:
        """Float64 [rows, positions]: NaN where a cell is missing, infinite where it is text."""
        values = np.empty((len(self.rows), len(positions)))
        unread = dict(zip(positions, range(len(positions)), strict=True))
        if len(unread) < len(positions):
            return np.hstack([self.numbers([position]) for position in positions])
        for parsed, known in self._parsed.items():
            shared = [index for index, position in enumerate(parsed) if position in unread]
            values[:, [unread.pop(parsed[index]) for index in shared]] = known[:, shared]
        if unread and self.rows:
            values[:, list(unread.values())] = self._parsed[tuple(unread)] = self._parse([*unread])
        return values

    def _parse(self, positions: list[int]) -> Array:
        # Plain numbers are parsed all at once, since a wide table has very short columns.
        notations = list(map(self.notations.__getitem__, positions))
        kinds = {(each.decimal, each.scale == "percent") for each in notations}
        if len(kinds) == 1 < len(positions):
            cells = list(chain.from_iterable(map(itemgetter(*positions), self.rows)))
            if (plain := notations[0].parse_plain(cells)) is not None:
                return plain.reshape(-1, len(positions))
        columns = map(Notation.parse, notations, map(self.cells, positions))
        return np.column_stack(list(columns))

    def select(self, rows: slice) -> "Block":
        parsed = {positions: values[rows] for positions, values in self._parsed.items()}
        return Block(self.lines[rows], self.rows[rows], self.notations, parsed)

    def split(self, most_rows: int) -> Iterator["Block"]:
        for start in range(0, len(self.rows), most_rows):
            yield (
                self
                if len(self.rows) <= most_rows
                else self.select(slice(start, start + most_rows))
            )

    def without_empty_rows(self) -> "Block":
        if all(self.cells(0)):
            return self
        flags = list(map(any, self.rows))
        lines, rows = list(compress(self.lines, flags)), list(compress(self.rows, flags))
        return self if all(flags) else Block(lines, rows, self.notations)


@dataclass(frozen=True)
class Table:
    """A table whose dialect is known. Without a header its columns are named "0", "1" and so on."""

    path: Path
    encoding: str | None
    delimiter: str
    names: list[str]
    has_header: bool
    padded_width: int
    """The cells in a row, counting empty ones that a spreadsheet left at its end."""
    heading_line: int
    """The line of the last row above the data, be it the header, units or a title; or 0."""
    decimal: Decimal | None = None
    """The columns' decimal mark, if they agree."""
    notations: Sequence[Notation] = ()
    dropped_lines: frozenset[int] = frozenset()

    def __str__(self) -> str:
        return str(self.path)

    def notation(self, position: int) -> Notation:
        return self.notations[position]

    def blocks(self, most_rows: int = BLOCK_CELLS, keeps_empty: bool = False) -> Iterator[Block]:
        """All rows of data, each checked to have every column."""
        size = BLOCK_CELLS // self.padded_width
        # Work that is done once for each column of a block needs more rows in a wide table.
        size = min(most_rows, max(FEWEST_BLOCK_ROWS, size, min(8 * size, 8 * FEWEST_BLOCK_ROWS)))
        skip = max(self.heading_line - 1, 0)
        blanks_count = keeps_empty and self._has_blank_rows()
        for lines, rows in _read_runs(self.path, self.encoding, self.delimiter, skip, size):
            is_regular = (
                lines[0] > self.heading_line
                and set(map(len, rows)) == {len(self.names)}
                and all(map(str.strip, map(itemgetter(0), rows)))
                and self.dropped_lines.isdisjoint(lines)
            )
            if not is_regular:
                kept = list(self._checked(zip(lines, rows, strict=True), keeps_empty, blanks_count))
                lines, rows = [line for line, _ in kept], [cells for _, cells in kept]
            if rows:
                yield Block(lines, rows, self.notations)

    def _checked(self, rows: Iterable[Row], keeps_empty: bool, blanks_count: bool) -> Iterator[Row]:
        for line, cells in rows:
            if line <= self.heading_line or line in self.dropped_lines:
                continue
            if _is_filled(cells):
                if len(cells) != len(self.names):
                    self._check_padding(line, cells)
                yield line, cells
            elif blanks_count or (keeps_empty and len(cells) >= min(2, self.padded_width)):
                yield line, [""] * len(self.names)

    def _has_blank_rows(self) -> bool:
        """A blank line is a row only in a table of one column, where no delimiter shows it."""
        with open_text(self.path, self.encoding) as file:
            # Python's csv module ends lines so on Windows, unless it is told not to.
            return self.padded_width == 1 and "\r\r\n" not in file.read(10_000)

    def _check_padding(self, line: int, cells: list[str]) -> None:
        if len(cells) != self.padded_width or "".join(cells[len(self.names) :]).strip():
            raise InputError(
                f"has {counted(len(cells), 'cell')} ({listing(cells, 6)}), but the table has "
                f"{counted(len(self.names), 'column')} parted by {self.delimiter!r}; "
                "complete or remove the row, and quote cells that hold the delimiter",
                file=self.path,
                place=f"line {line}",
            )

    def position(self, key: str | int) -> int:
        """Find a column by its name, or by its position from 0 or from the end."""
        if isinstance(key, str):
            if key in self.names:
                return self.names.index(key)
            folded = [name.casefold() for name in self.names]
            if folded.count(key.strip().casefold()) == 1:
                return folded.index(key.strip().casefold())
        elif -len(self.names) <= key < len(self.names):
            return key % len(self.names)
        nearest = difflib.get_close_matches(str(key), self.names[:1000], 1)
        hint = f" (did you mean {nearest[0]!r}?)" if nearest and self.has_header else ""
        header = "its columns are" if self.has_header else "it has no header; its columns are"
        raise InputError(
            f"has no column {key!r}{hint}; {header} {listing(self.names, 30)}", file=self.path
        )

    def typed_position(self, text: str) -> int:
        """Find a column as a command line gives it, where `0` may be a name or a position."""
        is_position = text not in self.names and text.removeprefix("-").isdecimal()
        return self.position(int(text) if is_position else text)

    def not_a_number(self, line: int, position: int, cell: str, advice: str = "") -> InputError:
        """The error for text among a column's numbers."""
        problem = self.notation(position).fault(cell)
        problem = problem or f"which is not a finite number; correct it{advice}"
        return InputError(
            f"column {self.names[position]!r} holds {cell.strip()[:60]!r}, {problem}",
            file=self.path,
            place=f"line {line}",
        )
