"""Reading the formats whose columns have names and types: Parquet, JSON Lines and frames.

Rows come in batches called blocks. Column names may repeat until `dialect.record_table` has run.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.formats.text import TextFile
from cnnctl.data.tables.table import Table, TableFile, require_few_columns
from cnnctl.data.tables.values import cell_text, flattened, series_of, with_block_type

if TYPE_CHECKING:
    from polars import DataFrame, Series

MIN_BLOCK_CELLS, MAX_BLOCK_CELLS = 25_000, 500_000
MIN_BLOCK_ROWS = 16
BYTES_PER_CELL = 200
JUDGED_ROWS = 100
UUID_BYTES = 16
UNNAMED_INDEX = "__index_level_"
"""Pandas stores the row numbers of a filtered or shuffled frame under this name."""
FRAME_NAME = "the frame"
READ_THROUGH = """import sys, polars
for _ in polars.scan_parquet(open(sys.argv[1], "rb")).collect_batches(): pass"""


def _records(
    path: Path,
    names: Sequence[str],
    are_floats: Iterable[bool],
    read: Callable[[int], Iterator[Block]],
) -> Table:
    """Return the table whose rows `read` yields, in blocks of at most a given length."""
    if not names:
        raise InputError("is empty: it has no columns", file=path)
    require_few_columns(len(names), path)

    def blocks(memory: int) -> Iterator[Block]:
        cells = min(MAX_BLOCK_CELLS, max(memory // BYTES_PER_CELL, MIN_BLOCK_CELLS))
        return read(max(MIN_BLOCK_ROWS, cells // len(names)))

    floats = frozenset(position for position, is_float in enumerate(are_floats) if is_float)
    file = TableFile(path=path, blocks=blocks, float_columns=floats, has_only_records=True)
    return Table(file, list(names), has_header=True)


def records_of_frame(path: Path, names: Sequence[str], whole: Block) -> Table:
    """Return a table of rows that are already in memory."""

    def read(rows: int) -> Iterator[Block]:
        for start in range(0, len(whole), rows):
            yield Block(whole.lines[start : start + rows], whole.frame.slice(start, rows))

    return _records(path, names, (dtype.is_float() for dtype in whole.frame.dtypes), read)


def open_parquet(path: Path, reporter: Reporter) -> Table:
    """Open a Parquet file once another process has read it, since damage can abort polars."""
    import polars as pl

    from cnnctl.data.tables.formats.process import run_python

    if run_python("-c", READ_THROUGH, str(path)).returncode:
        raise InputError("cannot be read as Parquet; it is damaged or incomplete", file=path)
    scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    with _refusing_damage(path):
        head = _readable(scan.head(JUDGED_ROWS).collect().get_columns(), path, reporter)
    names = [column.name for column in head]

    def read(rows: int) -> Iterator[Block]:
        above, wanted = 0, set(names)
        with _refusing_damage(path):
            for batch in scan.collect_batches(chunk_size=rows):
                columns = [with_block_type(leaf) for leaf in _leaves(batch) if leaf.name in wanted]
                yield Block.of(above + 1 + np.arange(len(batch)), columns)
                above += len(batch)

    return _records(path, names, (column.dtype.is_float() for column in head), read)


def open_frame(frame: Any, reporter: Reporter) -> Table:
    """Read a frame of pandas, polars or any library that exports Arrow's format."""
    path = Path(FRAME_NAME)
    columns = _readable(frame_columns(frame), path, reporter)
    whole = Block.of(1 + np.arange(len(columns[0]) if columns else 0), columns)
    return records_of_frame(path, [column.name for column in columns], whole)


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    from polars.exceptions import PanicException, PolarsError

    try:
        yield
    except (PolarsError, PanicException, ValueError, TypeError, OverflowError) as error:
        raise InputError(f"cannot be read ({error}); write it again", file=path) from error


def _readable(columns: Iterable["Series"], path: Path, reporter: Reporter) -> list["Series"]:
    """Flatten nested columns, and leave out those of bytes unless they hold UUIDs."""
    import polars as pl

    leaves = [leaf for leaf in _leaves(columns) if UNNAMED_INDEX not in leaf.name]
    binary = [
        leaf.name
        for leaf in leaves
        if leaf.dtype == pl.Binary and set(leaf.drop_nulls().bin.size()) != {UUID_BYTES}
    ]
    if binary:
        reporter.notice(f"{path}: columns of bytes are not read: {listing(binary)}")
    return [with_block_type(leaf) for leaf in leaves if leaf.name not in binary]


def _leaves(columns: Iterable["Series"], prefix: str = "") -> Iterator["Series"]:
    """Yield the columns, with each struct replaced by its fields, named as in `size.width`."""
    import polars as pl

    for column in columns:
        if column.dtype == pl.Struct:
            yield from _leaves(column.struct.unnest(), f"{prefix}{column.name}.")
        else:
            yield column.alias(prefix + column.name)


def frame_columns(frame: Any) -> list["Series"]:
    """Return a frame's columns as polars series. A named index of pandas counts too."""
    import polars as pl

    with _refusing_damage(Path(FRAME_NAME)):
        if not hasattr(frame, "iloc"):
            whole: DataFrame = frame if isinstance(frame, pl.DataFrame) else pl.DataFrame(frame)
            # Parquet cannot store Python's objects, such as UUIDs.
            return [with_block_type(each) if each.dtype == pl.Object else each for each in whole]
        # Polars' own conversion needs pyarrow, and fails on a column of mixed types.
        levels = [name for name in frame.index.names if name not in (None, *frame.columns)]
        pairs = [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]
        return [as_column(values).alias(cell_text(name)) for name, values in pairs]


def as_column(values: Any) -> "Series":
    """Convert a pandas series, an array or a list."""
    import polars as pl

    dtype = getattr(values, "dtype", None)
    if hasattr(values, "isna") and not (isinstance(dtype, np.dtype) and dtype.kind in "iuf"):
        array = values.to_numpy(dtype=object, copy=True)
        array[np.asarray(values.isna())] = None
    elif (array := np.asarray(values)).dtype.kind in "iuf" and array.itemsize <= 8:
        return pl.Series(np.ascontiguousarray(array, array.dtype.newbyteorder("=")))
    return series_of(array.tolist())


def open_json_lines(text: TextFile) -> Table:
    """Open a JSON Lines file, whose columns are the keys in the order of their first use."""
    kinds: dict[str, set[type]] = {}
    last_shape = None
    for _, record in _json_objects(text):
        if (shape := (*record, *map(type, record.values()))) != last_shape:
            last_shape = shape
            for key, value in record.items():
                kinds.setdefault(key, set()).add(type(value))
            require_few_columns(len(kinds), text.path)
    # A null in the place of a nested object is no column of its own.
    parents = {key.rpartition(".")[0] for key in kinds}
    names = [key for key in kinds if key not in parents or kinds[key] != {type(None)}]

    def read(rows: int) -> Iterator[Block]:
        objects = _json_objects(text)
        while batch := dict(islice(objects, rows)):
            columns = [series_of([record.get(name) for record in batch.values()]) for name in names]
            yield Block.of(np.array(list(batch)), columns)

    return _records(text.path, names, (float in kinds[name] for name in names), read)


def _json_objects(text: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each line's number and object. Polars' own reader would not name a faulty line."""
    with text.open() as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                if type(record) is not dict:
                    raise ValueError("it is no object")
                if "\\ud" in line or "\\uD" in line:  # This refuses half of a surrogate pair.
                    json.dumps(record, ensure_ascii=False).encode()
                yield number, flattened(record) if line.count("{") > 1 else record
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"cannot be read ({getattr(error, 'msg', error)}); each line must be one JSON "
                    'object, such as {"size": 1.5, "label": "a"}',
                    file=text.path,
                    place=f"line {number}",
                ) from None
