"""A table, which has named columns and yields its rows in batches called blocks.

A column's `Notation` says how it writes numbers, such as its decimal mark and unit.
"""

import difflib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.machine import usable_memory
from cnnctl.core.text import listing
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.numbers import Decimal, Notation

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat", ".data", ".psv", ".test")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES, JSON_LINES_SUFFIXES = (".parquet", ".pq"), (".jsonl", ".ndjson")
SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES, *JSON_LINES_SUFFIXES, ".json")
MAX_HELD_BYTES = 1 << 30
MAX_COLUMNS = 200_000


def is_table_file(path: Path, suffixes: tuple[str, ...] = SUFFIXES) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffixes)


def require_few_columns(count: int, path: Path) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"has {count:,} columns, past the limit of {MAX_COLUMNS:,}; save such samples as an "
            ".npy array",
            file=path,
        )


@dataclass(frozen=True, eq=False)
class LineNames(Sequence[str]):
    """Names each sample after its line, without making the text until it is asked for."""

    lines: Array

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: Any) -> Any:
        line = self.lines[index]
        return LineNames(line) if line.ndim else f"line {line}"


@dataclass(frozen=True)
class TableFile:
    """What a format's reader provides. A format without a delimiter counts as having commas."""

    path: Path
    blocks: Callable[[int], Iterator[Block]]
    """This yields all rows, empty ones too, in blocks whose handling takes so many bytes."""
    delimiter: str = ","
    decimal: Decimal = "."
    """The decimal mark of the columns that the reader parses as floats."""
    encoding: str | None = None
    sheet: str | None = None
    float_columns: frozenset[int] = frozenset()
    """The file stores floats in these columns, so their text always has a decimal point."""
    has_only_records: bool = False
    """Whether programs write this format, so that it has no totals or empty rows at its end."""
    answer_columns: frozenset[int] = frozenset()
    """These columns of a labelling tool's export may hold what the annotators chose."""
    spread_columns: range | None = None
    """The columns that were made of one cell with many numbers, such as a picture's pixels."""


@dataclass(frozen=True, eq=False)
class Table:
    """A file's columns and rows. Without a header, the columns are named "0", "1" and so on."""

    file: TableFile
    names: list[str]
    has_header: bool
    notations: Sequence[Notation] = ()
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February, if the config says so."""
    dropped_lines: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    memory: int = 16_000_000
    """The bytes that the work on one block may take."""
    held: Sequence[Block] = ()
    """All of its blocks, if they are kept in memory."""

    def __str__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        return self.file.path

    def notation(self, position: int) -> Notation:
        return self.notations[position]

    def in_memory(self) -> "Table":
        """Keep the blocks for several passes. A table that is too large is read anew for each."""
        room = min(usable_memory() // 8, MAX_HELD_BYTES)
        held, table = [], replace(self, memory=room)
        for block in table.blocks():
            held.append(block)
            if (room := room - block.nbytes) < 0:
                return table
        return replace(table, held=held)

    def with_notations(self, notations: Sequence[Notation]) -> "Table":
        held = [replace(block, notations=notations) for block in self.held]
        return replace(self, notations=notations, held=held)

    def without(self, lines: Sequence[int] | Array) -> "Table":
        """Return the table without the rows on these lines of its file."""
        if not len(lines):
            return self
        held = (block.select(~np.isin(block.lines, lines)) for block in self.held)
        dropped = np.concatenate([self.dropped_lines, lines])
        return replace(self, dropped_lines=dropped, held=list(filter(len, held)))

    def blocks(self, keeps_empty: bool = False) -> Iterator[Block]:
        """Yield the rows. Only a table that is not in memory can keep its empty ones."""
        yield from self.held
        start = 0
        for block in () if self.held else self.file.blocks(self.memory):
            indices = np.arange(start, start := start + len(block))
            block = replace(block, notations=self.notations, indices=indices)
            if len(self.dropped_lines):
                block = block.select(~np.isin(block.lines, self.dropped_lines))
            if len(block := block if keeps_empty else block.without_empty_rows()):
                yield block

    def texts(self, position: int) -> Array:
        """Return all of a column's cells, as an array of strings."""
        pieces = (block.distinct(position) for block in self.blocks())
        return np.concatenate([np.array(names)[codes] for names, codes in pieces])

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
        """Make the error for a cell of text among a column's numbers."""
        problem = self.notation(position).fault(cell)
        problem = problem or f"which is not a finite number; correct it{advice}"
        return InputError(
            f"column {self.names[position]!r} holds {cell.strip()[:60]!r}, {problem}",
            file=self.path,
            place=f"line {line}",
        )

    def fault_in(self, block: Block, row: int, position: int) -> InputError:
        """Make the error for a block's cell that cannot be read as a number."""
        return self.not_a_number(block.lines[row], position, block.cell(row, position))
