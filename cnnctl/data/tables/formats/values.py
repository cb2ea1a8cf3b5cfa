"""Python's values as a table's cells."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

LARGEST_EXACT = 2**53
LIST_SEPARATOR = ";"
"""A list of labels is then a multilabel target."""


def cell_text(value: Any) -> str:
    """As a clean CSV file would have it."""
    if type(value) is str:
        return value
    if isinstance(value, float):  # a workbook has no other numbers
        is_whole = value.is_integer() and abs(value) < LARGEST_EXACT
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
    """`{"size": {"width": 2}}` as `{"size.width": 2}`."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        is_nested = type(value) is dict
        flat |= flattened(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return flat
