"""Parquet files and frames, whose columns are Arrow's."""

import os
import threading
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
from cnnctl.data.tables.formats.records import RecordFile, record_file
from cnnctl.data.tables.formats.values import cell_text

UNNAMED_INDEX = "__index_level_"
"""How pandas stores the row numbers of a frame that has been filtered or shuffled."""
BINARY = (DataType.is_binary, DataType.is_large_binary, DataType.is_binary_view)
STDERR_LOCK = threading.Lock()

Place = tuple[int, ...]
"""A column's position, and then its field's in each nested structure."""


def open_parquet(path: Path, reporter: Reporter) -> RecordFile:
    def batches(rows: int) -> Iterator[RecordBatch]:
        with _refusing_damage(path), _without_panic_text():
            reader = iter(read_parquet(path, batch_size=rows))
        while True:
            with _refusing_damage(path), _without_panic_text():
                batch = next(reader, None)
            if batch is None:
                return
            yield batch

    with _refusing_damage(path), _without_panic_text():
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
            with _refusing_damage(path):
                columns = [_texts(_column(batch, place)) for _, place, _ in leaves]
                cells = Cells.from_arrow(ChunkedArray(columns).combine_chunks())
            yield Block(above + 1 + np.arange(batch.num_rows), len(leaves), cells.trimmed())
            above += batch.num_rows

    pointed = [DataType.is_numeric(kind) and not DataType.is_integer(kind) for *_, kind in leaves]
    return record_file(path, [name for name, *_ in leaves], pointed, read)


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # Arrow has no class of its own, and a panic is no Exception
        reason = str(error).rpartition("value: ")[2]
        raise InputError(f"cannot be read ({reason}); write it again", file=path) from error


@contextmanager
def _without_panic_text() -> Iterator[None]:
    """Rust prints a panic to descriptor 2 before Python sees it, and a damaged file causes one."""
    with STDERR_LOCK, Path(os.devnull).open("wb") as nowhere:
        saved = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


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
