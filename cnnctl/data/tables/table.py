"""A table: named columns, which come a block of rows at a time."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.machine import usable_memory
from cnnctl.core.text import listing
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.formats.base import TableFile
from cnnctl.data.tables.numbers import Decimal, Notation

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat", ".data", ".psv", ".test")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES, JSON_LINES_SUFFIXES = (".parquet", ".pq"), (".jsonl", ".ndjson")
SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES, *JSON_LINES_SUFFIXES, ".json")
MAX_HELD_BYTES = 1 << 29


def is_table_file(path: Path, suffixes: tuple[str, ...] = SUFFIXES) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffixes)


@dataclass(frozen=True, eq=False)
class Table:
    """Without a header its columns are named "0", "1" and so on."""

    file: TableFile
    names: list[str]
    has_header: bool
    decimal: Decimal | None = None
    """The columns' decimal mark, if they agree."""
    notations: Sequence[Notation] = ()
    day_first: bool | None = None
    """How its dates are written, if its source says so."""
    dropped_lines: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    memory: int = 16_000_000
    """The bytes that the work on one block may take."""
    held: Sequence[Block] = ()
    """All of the file's blocks, if they are in memory."""

    def __str__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        return self.file.path

    def notation(self, position: int) -> Notation:
        return self.notations[position]

    def in_memory(self) -> "Table":
        """For several passes, which then read the file once. One too large is still streamed."""
        room = min(usable_memory() // 8, MAX_HELD_BYTES)
        held, table = [], replace(self, memory=room)
        for block in self.file.blocks(table.memory):
            held.append(block)
            if (room := room - block.nbytes) < 0:
                return table
        return replace(table, held=held)

    def without(self, lines: Sequence[int] | Array) -> "Table":
        dropped = np.concatenate([self.dropped_lines, np.asarray(lines, np.int64)])
        return replace(self, dropped_lines=np.sort(dropped))

    def blocks(self, keeps_empty: bool = False) -> Iterator[Block]:
        for block in filter(len, self.held or self.file.blocks(self.memory)):
            start, stop = self.dropped_lines.searchsorted([block.lines[0], block.lines[-1] + 1])
            kept = block.select(~np.isin(block.lines, self.dropped_lines[start:stop]))
            if len(kept := kept if keeps_empty else kept.without_empty_rows()):
                yield replace(kept, notations=self.notations)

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
