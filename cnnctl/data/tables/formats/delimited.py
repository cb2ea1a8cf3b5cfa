"""Reading CSV and other delimited text in batches of rows, called blocks.

Polars reads quickly, but it counts no lines, pads short rows and misreads stray quotes. So it is
given only the stretches that have a whole row on every line. Python's `csv` module reads the other
stretches and a file's head, and names the line of any fault.
"""

import csv
import re
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO, StringIO
from itertools import chain, islice
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted, listing
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.formats.text import MAX_LINE_BYTES, TextFile
from cnnctl.data.tables.numbers import AMBIGUOUS, Decimal
from cnnctl.data.tables.table import require_few_columns
from cnnctl.data.tables.values import series_of

if TYPE_CHECKING:
    from polars import DataFrame, LazyFrame

MAX_BLOCK_CHARACTERS, MIN_BLOCK_CHARACTERS = 1 << 23, 1 << 15
BYTES_PER_CHARACTER = 48
"""A block of one-digit numbers takes this much memory on its way to becoming samples."""
INTEGER = re.compile(r"-?[0-9]{1,18}")
FLOAT = {mark: re.compile(rf"-?[0-9]*[{mark}]?[0-9]+([eE][+-]?[0-9]+)?") for mark in ".,"}
NO_LIST = re.compile(r"-|,0[0-9]|\.")
"""A cell with one of these is no list of tags, as `1,2` may be."""
QUOTE, LINE_FEED, RETURN = b'"\n\r'

Row = tuple[int, list[str]]
"""The number of the line on which a row starts, and its cells."""


class RowReader:
    """Splits lines into rows, empty ones too. It takes no line before it needs it."""

    def __init__(self, lines: Iterable[str], delimiter: str, path: Path, above: int = 0) -> None:
        if delimiter == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        # A cell may hold a whole picture.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        self._reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        self._path, self._above = path, above

    @property
    def last_line(self) -> int:
        return self._above + self._reader.line_num

    def __iter__(self) -> Iterator[Row]:
        start = self.last_line + 1
        try:
            for cells in self._reader:
                yield start, cells
                start = self.last_line + 1
        except csv.Error as error:
            raise InputError(
                f"cannot be split into cells ({error}); check its quotation marks",
                file=self._path,
                place=f"line {start}",
            ) from error


def read_rows(text: TextFile, delimiter: str, skip: int) -> Generator[Row, None, None]:
    """Yield the rows below the first `skip` lines, except for empty ones."""
    with text.open() as file:
        for line, cells in RowReader(islice(file, skip, None), delimiter, text.path, skip):
            require_few_columns(len(cells), text.path)
            if _is_filled(cells):
                yield line, cells


def number_types(
    rows: Sequence[list[str]], marks: Sequence[Decimal]
) -> tuple[dict[int, type], Decimal]:
    """Find the columns in which the first rows have plain numbers that leave nothing to guess.

    Polars parses these as it reads them. It takes one decimal mark, which is returned too.
    """
    columns = [set(map(str.strip, column)) - {""} for column in zip(*rows, strict=True)]
    types: dict[int, type] = {
        position: int
        for position, cells in enumerate(columns)
        if cells and all(map(INTEGER.fullmatch, cells))
    }
    for mark in marks:
        floats = [
            position
            for position, cells in enumerate(columns)
            if any(mark in c and NO_LIST.search(c) and not AMBIGUOUS.fullmatch(c) for c in cells)
            and all(map(FLOAT[mark].fullmatch, cells))
        ]
        if floats:
            return types | dict.fromkeys(floats, float), mark
    return types, "."


@dataclass(frozen=True, kw_only=True)
class DelimitedReader:
    """Reads a file whose delimiter, heading and closing notes are known."""

    text: TextFile
    delimiter: str
    width: int
    padded_width: int
    """The cells in a row, counting empty ones that a spreadsheet left at its end."""
    heading_line: int = 0
    """The line of the last row above the data, be it the header, units or a title, or else 0."""
    last_line: int = sys.maxsize
    """There are only notes below this line."""
    types: dict[int, type] = field(default_factory=dict)
    decimal: Decimal = "."

    def blocks(self, memory: int) -> Iterator[Block]:
        size = min(MAX_BLOCK_CHARACTERS, max(memory // BYTES_PER_CHARACTER, MIN_BLOCK_CHARACTERS))
        with self.text.open() as file:
            line = self._skip_heading(file)
            while line < self.last_line and (text := file.read(size) + file.readline()):
                if block := self._read_with_polars(text.encode(), line):
                    line += len(block)
                else:
                    block, line = self._read_with_python(text, file, line)
                yield block.select(block.lines <= self.last_line)

    def _skip_heading(self, file: IO[str]) -> int:
        """Read past the heading, and return the number of its last line."""
        if not self.heading_line:
            return 0
        skip = self.heading_line - 1
        reader = RowReader(islice(file, skip, None), self.delimiter, self.text.path, skip)
        next(iter(reader), None)
        return reader.last_line

    def _read_with_polars(self, data: bytes, above: int) -> Block | None:
        """Parse the lines below line `above`, or return None unless each is a whole row."""
        from polars.exceptions import PolarsError

        is_spaced, cells = self.delimiter == " ", max(self.width, self.padded_width)
        if not self.delimiter.isascii() or (is_spaced and b"\t" in data):
            return None
        if not (count := _count_plain_lines(data, ord(self.delimiter))):
            return None
        # Beside decimal commas a point sets off thousands, which polars would not know.
        types = {} if self.decimal == "," and b"." in data else self.types
        frame = None
        for attempt in (types, {}):  # A cell of text may come late in a column of numbers.
            with suppress(PolarsError):
                frame = self._scan(data, attempt).collect()
                break
        if frame is None or len(frame) != count:
            return None
        nulls = frame.null_count().row(0)
        # Polars pads a short row with nulls, but refuses a long one, so a total settles it.
        if nulls[-1] and _count_unquoted(data, ord(self.delimiter)) != count * (cells - 1):
            return None
        # Several spaces are one delimiter, and the cells that pad a row must be empty.
        if (is_spaced and any(nulls)) or min(nulls[self.width :], default=count) < count:
            return None
        lines, read_text = above + 1 + np.arange(count), partial(self._read_text, data, above)
        return Block(lines, frame[frame.columns[: self.width]], read_text=read_text)

    def _scan(self, data: bytes, types: dict[int, type]) -> "LazyFrame":
        import polars as pl

        dtypes = {int: pl.Int64(), float: pl.Float64(), str: pl.String()}
        positions = range(max(self.width, self.padded_width))
        return pl.scan_csv(
            data,
            has_header=False,
            separator=self.delimiter,
            schema={str(position): dtypes[types.get(position, str)] for position in positions},
            decimal_comma=bool(types) and self.decimal == ",",
        )

    def _read_text(
        self, data: bytes, above: int, positions: Sequence[int], lines: Array
    ) -> "DataFrame":
        """Read some columns of some lines again, this time as text."""
        import polars as pl

        rows: Array = lines - above - 1
        cells = pl.col(list(map(str, positions))).fill_null("").str.strip_chars()
        needed = b"".join(islice(BytesIO(data), int(rows.max(initial=0)) + 1))
        return self._scan(needed, {}).select(cells).collect()[rows, :]

    def _read_with_python(self, text: str, rest: IO[str], above: int) -> tuple[Block, int]:
        """Return the rows that start in `text`, and the line on which the last of them ends."""
        own = list(StringIO(text, newline=""))
        reader = RowReader(chain(own, rest), self.delimiter, self.text.path, above)
        blanks_count, lines, rows = self._has_blank_rows(), [], []
        for line, cells in reader:
            if _is_filled(cells):
                lines.append(line)
                rows.append(cells if len(cells) == self.width else self._unpadded(line, cells))
            elif blanks_count or len(cells) >= min(2, self.padded_width):
                lines.append(line)
                rows.append([""] * self.width)
            if reader.last_line >= min(above + len(own), self.last_line):
                break
        columns = list(map(series_of, zip(*rows, strict=True)))
        return Block.of(np.array(lines, np.int64), columns), reader.last_line

    def _has_blank_rows(self) -> bool:
        """Return whether blank lines are rows, as they are only in a table of one column."""
        with self.text.open() as file:
            # On Windows, Python's csv module doubles the line ends unless it is told not to.
            return self.padded_width == 1 and "\r\r\n" not in file.read(10_000)

    def _unpadded(self, line: int, cells: list[str]) -> list[str]:
        """Cut the empty cells from a padded row, and refuse a row of any other width."""
        if self.width < len(cells) == self.padded_width and not _is_filled(cells[self.width :]):
            return cells[: self.width]
        raise InputError(
            f"has {counted(len(cells), 'cell')} ({listing(cells, 6)}), but the table has "
            f"{counted(self.width, 'column')} parted by {self.delimiter!r}; "
            "complete or remove the row, and quote cells that hold the delimiter",
            file=self.text.path,
            place=f"line {line}",
        )


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _count_plain_lines(data: bytes, delimiter: int) -> int:
    """Count the lines, or return 0 if a quote or a line end is one that polars could misread."""
    codes = np.frombuffer(data, np.uint8)
    is_end = codes == LINE_FEED
    count = int(np.count_nonzero(is_end))
    if RETURN in data and ((codes[:-1] == RETURN) & ~is_end[1:]).any():
        return 0
    if QUOTE in data and not (
        _quotes_enclose_cells(data, delimiter) and _count_unquoted(data, LINE_FEED) == count
    ):
        return 0
    return count + (not is_end[-1])


def _count_unquoted(data: bytes, character: int) -> int:
    codes = np.frombuffer(data, np.uint8)
    if QUOTE in data:
        codes = codes * ~np.logical_xor.accumulate(codes == QUOTE)
    return int(np.count_nonzero(codes == character))


def _quotes_enclose_cells(data: bytes, delimiter: int) -> bool:
    """Return whether quotes alternately open and close cells. A doubled quote passes too."""
    codes = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(codes == QUOTE)
    outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
    is_edge = np.zeros(256, bool)
    is_edge[[delimiter, QUOTE, LINE_FEED, RETURN]] = True
    return len(quotes) % 2 == 0 and bool(is_edge[outside].all())
