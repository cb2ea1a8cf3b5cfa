"""Writing columns as CSV in which a spreadsheet will not run any cell as a formula."""

import re
from collections.abc import Sequence

import numpy as np

from cnnctl.core.arrays import Array

FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")
PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
NEEDS_QUOTES = (",", '"', "\n", "\r")


def csv_rows(columns: Sequence[Array | Sequence[str]], digits: int = 7) -> bytes:
    """Return CSV lines for these columns. Floats keep `digits` digits, and booleans are 0 or 1."""
    formats = []
    cells: list[object] = [None] * (len(columns) * len(columns[0]))
    for position, column in enumerate(columns):
        kind = column.dtype.kind if isinstance(column, np.ndarray) else "U"
        values = column.tolist() if isinstance(column, np.ndarray) else column
        cells[position :: len(columns)] = values if kind in "biuf" else safe_cells(values)
        formats.append(f"%.{digits}g" if kind == "f" else "%d" if kind in "biu" else "%s")
    # One template for all rows is filled far more quickly than one for each.
    template = f"{','.join(formats)}\n" * len(columns[0])
    return (template % tuple(cells)).encode(errors="surrogateescape")


def safe_cells(texts: Sequence[str]) -> Sequence[str]:
    """Quote the cells that need it and disarm formulas. One quick scan rules out most columns."""
    joined = "\0" + "\0".join(texts)
    has_formula = any(mark in joined and f"\0{mark}" in joined for mark in FORMULA_MARKS)
    if not has_formula and not any(mark in joined for mark in NEEDS_QUOTES):
        return texts
    safe = {text: _quoted(without_formula(text)) for text in set(texts)}
    return list(map(safe.__getitem__, texts))


def without_formula(cell: str) -> str:
    """Put `'` before a cell that a spreadsheet would otherwise run as a formula."""
    if cell.startswith(FORMULA_MARKS) and not PLAIN_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def as_typed(cell: str) -> str:
    """Undo `without_formula`."""
    return cell[1:] if without_formula(cell[1:]) == cell else cell


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if any(map(cell.count, NEEDS_QUOTES)) else cell
