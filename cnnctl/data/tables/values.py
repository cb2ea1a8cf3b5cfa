"""Conversions between Python's values, polars' columns and the text of a table's cells.

A column of a block (a batch of rows) holds text, int64, float64 or dates. Polars takes long to
import, so each function that needs it imports it.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnctl.core.arrays import Array

if TYPE_CHECKING:
    from polars import Series

MAX_EXACT_INTEGER = 2**53
LIST_SEPARATOR = ";"
"""A list's items are joined by this, so that a list of labels is a multilabel target."""


def cell_text(value: Any) -> str:
    """Write a value as a clean CSV file would have it."""
    if type(value) is str:
        return value
    if isinstance(value, float):  # A workbook stores whole numbers as floats too.
        is_whole = value.is_integer() and abs(value) < MAX_EXACT_INTEGER
        return str(int(value) if is_whole else value)
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return cell_text(value.total_seconds())
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return LIST_SEPARATOR.join(map(cell_text, value))
    return str(value)


def flattened(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn `{"size": {"width": 2}}` into `{"size.width": 2}`."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        is_nested = type(value) is dict
        flat |= flattened(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return flat


def series_of(values: Sequence[Any]) -> "Series":
    """Make a column of numbers if all values are numbers or None, and otherwise one of text."""
    import polars as pl

    kinds = set(map(type, values)) - {type(None)}
    with suppress(TypeError, OverflowError):  # An integer may have more than 64 bits.
        if kinds and kinds <= {int, float}:
            return pl.Series(values, dtype=pl.Float64 if float in kinds else pl.Int64)
    return pl.Series(values if kinds <= {str} else list(map(cell_text, values)), dtype=pl.String)


def with_block_type(column: "Series") -> "Series":
    """Convert a column of any polars type to one of the types that a block holds."""
    import polars as pl

    dtype = column.dtype
    if dtype in (pl.String, pl.Int64, pl.Float64, pl.Date, pl.Datetime):
        return column
    if dtype.is_float() or dtype.is_decimal():
        # Going through its digits makes a 32-bit 0.1 the same sample as the 0.1 in a CSV file.
        return column.cast(pl.String).cast(pl.Float64)
    if dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128):
        return column.cast(pl.Int64)
    if dtype == pl.Binary:
        return column.bin.encode("hex")
    if dtype in (pl.Categorical, pl.Enum):
        return column.cast(pl.String)
    return series_of(column.to_list()).alias(column.name)


def as_text(column: "Series") -> "Series":
    """Return the cells as text without surrounding space. A missing cell is empty."""
    import polars as pl

    if column.dtype == pl.Datetime:
        has_zone = getattr(column.dtype, "time_zone", None)
        column = column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if has_zone else ""))
        column = column.str.replace("+00:00", "Z", literal=True)
    elif column.dtype.is_float():
        column = column.cast(pl.String).str.strip_suffix(".0")
    texts = column.cast(pl.String)
    return (texts.fill_null("") if texts.has_nulls() else texts).str.strip_chars()


def factorize_texts(texts: "Series") -> tuple[list[str], Array]:
    """Return the distinct texts in order of first use, and each cell's index among them."""
    import polars as pl

    names = texts.unique(maintain_order=True)
    if len(names) == len(texts):
        return names.to_list(), np.arange(len(texts))
    return names.to_list(), texts.cast(pl.Enum(names)).to_physical().cast(pl.Int64).to_numpy()
