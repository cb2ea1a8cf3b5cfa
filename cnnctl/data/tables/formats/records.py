"""Formats whose columns are named and typed: Parquet, JSON Lines and frames."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.cells import Cells
from cnnctl.data.tables.formats.base import TableFile, require_few_columns
from cnnctl.data.tables.formats.values import cell_text

BLOCK_CELLS, MIN_ROWS, BYTES_PER_CELL = 200_000, 16, 200


@dataclass(frozen=True, kw_only=True)
class RecordFile(TableFile):
    names: Sequence[str]
    read: Callable[[int], Iterator[Block]]
    """Gives blocks of at most so many rows."""

    def blocks(self, memory: int) -> Iterator[Block]:
        cells = min(BLOCK_CELLS, memory // BYTES_PER_CELL)
        return self.read(max(MIN_ROWS, cells // self.width))


def record_file(
    path: Path,
    names: Sequence[str],
    pointed: Sequence[bool],
    read: Callable[[int], Iterator[Block]],
) -> RecordFile:
    if not names:
        raise InputError("is empty: it has no columns", file=path)
    require_few_columns(len(names), path)
    return RecordFile(
        path=path,
        width=len(names),
        padded_width=len(names),
        pointed=frozenset(np.flatnonzero(pointed).tolist()),
        has_only_records=True,
        names=names,
        read=read,
    )


def block_of_values(lines: Array, columns: Sequence[Sequence[Any]]) -> Block:
    texts = list(map(cell_text, chain.from_iterable(columns)))
    return Block(lines, len(columns), Cells.of(texts).trimmed())
