"""Cutting delimited text into blocks.

Arrow's reader splits text into columns, but it counts no lines, passes over broken quotes and
knows only rows of one width. So it is given stretches with a whole row on every line. Python's
`csv` finds the rows in the others, and in a file's head.
"""

import csv
import sys
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.text import counted, listing
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.cells import Cells
from cnnctl.data.tables.formats.base import TableFile, require_few_columns
from cnnctl.data.tables.formats.text import LONGEST_LINE, TextFile

BLOCK_CHARACTERS, MIN_CHARACTERS = 1 << 20, 1 << 15
USUAL_WIDTH, LARGEST_GROWTH = 250, 8
"""A wider table gets larger blocks, since some work is done once for each column of each."""
BYTES_PER_CHARACTER = 48
"""What a block of one-digit numbers takes on its way to samples."""
QUOTE, LINE_FEED, RETURN = b'"\n\r'

Row = tuple[int, list[str]]
"""The number of the line on which a row starts, and its cells."""


class RowReader:
    """The rows in some lines of a file, empty ones too. It takes no line before it needs it."""

    def __init__(self, lines: Iterable[str], delimiter: str, path: Path, above: int = 0) -> None:
        if delimiter == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))  # a cell may be a picture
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
    """The rows below the first `skip` lines, except empty ones."""
    with text.open() as file:
        for line, cells in RowReader(islice(file, skip, None), delimiter, text.path, skip):
            require_few_columns(len(cells), text.path)
            if _is_filled(cells):
                yield line, cells


@dataclass(frozen=True, kw_only=True)
class DelimitedFile(TableFile):
    """A file whose dialect is known."""

    text: TextFile
    last_line: int = sys.maxsize
    """Below it are only notes."""

    def cells_may_hold(self, characters: str) -> bool:
        return any(sign in self.text.signs for sign in characters.replace(self.delimiter, '"'))

    def blocks(self, memory: int) -> Iterator[Block]:
        size = BLOCK_CHARACTERS * min(1 + self.width // USUAL_WIDTH, LARGEST_GROWTH)
        size = min(size, max(memory // BYTES_PER_CHARACTER, MIN_CHARACTERS))
        with self.text.open() as file:
            line = self._pass_heading(file)
            while line < self.last_line and (text := file.read(size) + file.readline()):
                if block := self._split_columns(text.encode(), line):
                    line += len(block)
                else:
                    block, line = self._split_rows(text, file, line)
                yield block.select(block.lines <= self.last_line)

    def _pass_heading(self, file: IO[str]) -> int:
        """The heading's last line."""
        if not self.heading_line:
            return 0
        skip = self.heading_line - 1
        reader = RowReader(islice(file, skip, None), self.delimiter, self.path, skip)
        next(iter(reader), None)
        return reader.last_line

    def _split_columns(self, data: bytes, above: int) -> Block | None:
        """None unless each line is a whole row."""
        from arro3.core import ChunkedArray, DataType, Field, Schema
        from arro3.io import read_csv

        is_spaced = self.delimiter == " "
        if not self.delimiter.isascii() or (is_spaced and b"\t" in data):
            return None
        if QUOTE in data and not _quotes_enclose_cells(data, ord(self.delimiter)):
            return None
        count = _count_lines(data)
        schema = Schema([Field("", DataType.string())] * max(self.width, self.padded_width))
        if count * len(schema) > len(data) + 1:  # too few delimiters, as between blank lines
            return None
        try:
            (rows,) = read_csv(data, schema, delimiter=self.delimiter, batch_size=count)
        except Exception:  # Arrow has no narrower class for a row of another width
            return None
        columns = rows.columns
        if rows.num_rows < count or any(each.null_count < count for each in columns[self.width :]):
            return None
        if is_spaced and any(each.null_count for each in columns):  # several spaces are one
            return None
        cells = Cells.from_arrow(ChunkedArray(columns[: self.width]).combine_chunks())
        return Block(above + 1 + np.arange(count), self.width, cells.trimmed())

    def _split_rows(self, text: str, rest: IO[str], above: int) -> tuple[Block, int]:
        """The rows that start in `text`, and the line on which the last one ends."""
        own = list(StringIO(text, newline=""))
        reader = RowReader(chain(own, rest), self.delimiter, self.path, above)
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
        columns = Cells.of(list(chain.from_iterable(zip(*rows, strict=True))))
        return Block(np.array(lines, np.int64), self.width, columns.trimmed()), reader.last_line

    def _has_blank_rows(self) -> bool:
        """A blank line is a row only in a table of one column, where no delimiter shows it."""
        with self.text.open() as file:
            # Python's csv module ends lines so on Windows, unless it is told not to.
            return self.padded_width == 1 and "\r\r\n" not in file.read(10_000)

    def _unpadded(self, line: int, cells: list[str]) -> list[str]:
        if self.width < len(cells) == self.padded_width and not _is_filled(cells[self.width :]):
            return cells[: self.width]
        raise InputError(
            f"has {counted(len(cells), 'cell')} ({listing(cells, 6)}), but the table has "
            f"{counted(self.width, 'column')} parted by {self.delimiter!r}; "
            "complete or remove the row, and quote cells that hold the delimiter",
            file=self.path,
            place=f"line {line}",
        )


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    ends = codes == LINE_FEED
    if RETURN in data:
        ends[:-1] |= (codes[:-1] == RETURN) & ~ends[1:]
    return int(np.count_nonzero(ends[:-1])) + 1


def _quotes_enclose_cells(data: bytes, delimiter: int) -> bool:
    """Whether quotes by turns open a cell and close it, as a doubled one does too."""
    codes = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(codes == QUOTE)
    outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
    is_edge = np.zeros(256, bool)
    is_edge[[delimiter, QUOTE, LINE_FEED, RETURN]] = True
    return len(quotes) % 2 == 0 and bool(is_edge[outside].all())
