"""Frames of pandas, polars and the like, none of which is ever imported here."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from arro3.core import Array, ChunkedArray, DataType, RecordBatch, Table

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.tables.formats.arrow import arrow_file, refusing_damage
from cnnctl.data.tables.formats.records import RecordFile
from cnnctl.data.tables.formats.values import cell_text

Columns = list[tuple[str, Array | ChunkedArray]]
NAME = "the frame"


@refusing_damage(Path(NAME))
def frame_columns(frame: Any) -> Columns:
    """A named index counts as columns."""
    if not hasattr(frame, "iloc"):
        if hasattr(frame, "cast") and hasattr(frame, "dtypes"):
            # Arrow refuses the form in which polars exports a column of nothing but None.
            frame = frame.cast({name: str for name in frame.columns if _is_null(frame[name])})
        table = Table.from_arrow(frame)
        return list(zip(table.column_names, table.columns, strict=True))
    # pandas needs pyarrow to export itself, and fails on a column of mixed types.
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    pairs = [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]
    return [(cell_text(name), as_column(values)) for name, values in pairs]


def _is_null(series: Any) -> bool:
    return str(series.dtype) == "Null"


def as_column(values: Any) -> Array:
    """Of a series, an array or a list."""
    if hasattr(values, "isna") and not (
        isinstance(values.dtype, np.dtype) and values.dtype.kind in "iuf"
    ):
        cells = values.to_numpy(dtype=object, copy=True)
        cells[np.asarray(values.isna())] = None
        if values.dtype.kind != "f":
            return Array(list(map(cell_text, cells)), DataType.string())
        values = cells.astype(np.float64)
    array = np.asarray(values)
    if array.dtype.kind in "iuf":
        return Array.from_numpy(np.ascontiguousarray(array, array.dtype.newbyteorder("=")))
    return Array(list(map(cell_text, array.tolist())), DataType.string())


def as_table(columns: Columns, name: str) -> Table:
    if not columns:
        raise InputError("has no columns", file=name)
    whole = [ChunkedArray.from_arrow(column).combine_chunks() for _, column in columns]
    return Table.from_arrays(whole, names=[name for name, _ in columns])


def open_frame(frame: Any, reporter: Reporter) -> RecordFile:
    table = as_table(frame_columns(frame), NAME)

    def batches(rows: int) -> Iterator[RecordBatch]:
        for batch in table.to_batches():
            for start in range(0, batch.num_rows, rows):
                yield batch.slice(start, min(rows, batch.num_rows - start))

    return arrow_file(Path(NAME), table.schema, batches, reporter)
