"""Parquet files and frames, whose columns are Arrow's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from arro3.core import Array, ChunkedArray, DataType, Field, RecordBatch, Schema, struct_field
from arro3.io import read_parquet

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.cells import Cells
from cnnctl.data.tables.formats.process import run_python
from cnnctl.data.tables.formats.records import RecordFile, record_file
from cnnctl.data.tables.formats.values import cell_text

UNNAMED_INDEX = "__index_level_"
"""How pandas stores the row numbers of a frame that has been filtered or shuffled."""
BINARY = (DataType.is_binary, DataType.is_large_binary, DataType.is_binary_view)
TRIAL = "import sys, arro3.io as io; [rows.num_rows for rows in io.read_parquet(sys.argv[1])]"

Place = tuple[int, ...]
"""A column's position, and then its field's in each nested structure."""


def open_parquet(path: Path, reporter: Reporter) -> RecordFile:
    """Another process reads it through first, since damage makes the library abort."""
    if run_python("-c", TRIAL, str(path)).returncode:
        raise InputError("cannot be read as Parquet; it is damaged or incomplete", file=path)

    def batches(rows: int) -> Iterator[RecordBatch]:
        with refusing_damage(path):
            yield from read_parquet(path, batch_size=rows)

    with refusing_damage(path):
        schema = read_parquet(path).schema
    return arrow_file(path, schema, batches, reporter)


def arrow_file(
    path: Path, schema: Schema, batches: Callable[[int], Iterable[RecordBatch]], reporter: Reporter
) -> RecordFile:
    """`batches` gives all rows, at most so many at a time. They count as lines from 1."""
    leaves = list(_leaves(map(schema.field, range(len(schema)))))
    if binary := [name for name, _, kind in leaves if any(test(kind) for test in BINARY)]:
        reporter.notice(f"{path}: columns of bytes are not read: {listing(binary)}")
    leaves = [each for each in leaves if each[0] not in binary and UNNAMED_INDEX not in each[0]]

    def read(rows: int) -> Iterator[Block]:
        above = 0
        for batch in batches(rows):
            with refusing_damage(path):
                columns = [_texts(_column(batch, place)) for _, place, _ in leaves]
                cells = Cells.from_arrow(ChunkedArray(columns).combine_chunks())
            yield Block(above + 1 + np.arange(batch.num_rows), len(leaves), cells.trimmed())
            above += batch.num_rows

    pointed = [DataType.is_numeric(kind) and not DataType.is_integer(kind) for *_, kind in leaves]
    return record_file(path, [name for name, *_ in leaves], pointed, read)


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit, GeneratorExit, MemoryError):
        raise
    except BaseException as error:  # Arrow has no class of its own, and a panic is no Exception
        raise InputError(f"cannot be read ({error}); write it again", file=path) from error


def _leaves(
    fields: Iterable[Field], prefix: str = "", outer: Place = ()
) -> Iterator[tuple[str, Place, DataType]]:
    for position, field in enumerate(fields):
        name, place = prefix + field.name, (*outer, position)
        if DataType.is_struct(field.type):
            yield from _leaves(field.type.fields, f"{name}.", place)
        else:
            yield name, place, field.type


def _column(batch: RecordBatch, place: Place) -> Array:
    column = batch.column(place[0])
    return struct_field(column, list(place[1:])) if place[1:] else column


def _texts(column: Array) -> Array:
    kind: Any = column.type
    if DataType.is_duration(kind):
        column = column.cast(DataType.duration("us"))
    if DataType.is_nested(kind) or DataType.is_duration(kind) or DataType.is_boolean(kind):
        return Array(list(map(cell_text, column.to_pylist())), DataType.string())
    return column.cast(DataType.string())
