"""Numbers as spreadsheets write them: `1.5`, `1,5`, `1,234.5`, `$3`, `12%`, or missing."""

import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.strict import StrictModel
from cnnctl.data.tables.cells import Cells

Decimal = Literal[".", ","]
Scale = Literal["plain", "fraction", "percent"]

NOT_A_NUMBER = math.inf
"""Stands for a cell of text. Infinity is no valid input either, and NaN means missing."""
MISSING_LABELS = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?"}
FORMULA_ERRORS = {"#div/0!", "#value!", "#num!", "#null!", "#ref!", "#name?"}
MISSING_NUMBERS = {*map(str.casefold, MISSING_LABELS), *FORMULA_ERRORS, "none", "-", "–", "."}

DECORATIONS = str.maketrans("−", "-", "$€£¥₹%")
SPACERS = " \u00a0\u202f'\u2019"
NUMBER = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other}{SPACERS}]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
TO_PLAIN = {mark: str.maketrans(mark, ".", other + SPACERS) for mark, other in (".,", ",.")}
SWAP_MARKS = bytes.maketrans(b".,", b",.")
ACCOUNTING = re.compile(r"\((\d[\d.,]*[.,]\d\d)\)|(\d[\d.,]*[.,]\d\d)-")
"""Negative amounts, as in `(0.66)` and `0.66-`."""
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class Notation(StrictModel):
    """How the numbers of one column are written."""

    decimal: Decimal | None = None
    """The decimal mark. Without one, a number is read only if it shows its own."""
    scale: Scale | None = None
    """Whether all have a percent sign, or none. Fractions, which stay within 1, may have one."""
    has_lists: bool = False
    """Whether a cell such as `1,2` seems to be a list."""

    def parse(self, texts: Sequence[str]) -> Array:
        """`parse_cells`, with the faults marked."""
        cells = Cells.of(texts)
        values = parse_cells(cells, self.decimal)
        self.mark_faults(cells, values)
        return values

    def mark_faults(self, cells: Cells, values: Array) -> None:
        """Put NOT_A_NUMBER among the cells' values for those that have a `fault`."""
        is_open = self.decimal is None and (cells.holds(".") or cells.holds(","))
        signs = {"plain": 0, "percent": len(cells)}.get(self.scale or "")
        if is_open or signs not in (None, cells.count("%")):
            names, codes = cells.distinct()
            values[np.array([bool(self.fault(name)) for name in names], bool)[codes]] = NOT_A_NUMBER

    def fault(self, cell: str) -> str | None:
        """Why a cell that is a number cannot be read in this column."""
        if self.decimal is None and is_ambiguous(cell):
            return (
                'which has decimals or thousands; give the source "decimal": "," or ".", or '
                "save the numbers with other than three decimals and no thousands separators"
            )
        value = parse_number(cell, self.decimal)
        if not math.isfinite(value) or not value:
            return None
        if self.scale == ("plain" if "%" in cell else "percent"):
            sign = "no" if "%" in cell else "a"
            return f"but the column is trained with {sign} % sign (90% is 0.9); write all alike"
        return None


def parse_number(cell: str, decimal: Decimal | None) -> float:
    """The cell's value, NaN if it is missing, or NOT_A_NUMBER."""
    if cell.strip().casefold() in MISSING_NUMBERS:
        return math.nan
    text = _bare(cell)
    if decimal is None and "," in text and is_ambiguous(text):
        return NOT_A_NUMBER
    marks = (mark for mark in decimal or ".," if NUMBER[mark].fullmatch(text))
    if (mark := next(marks, None)) is None:
        return NOT_A_NUMBER
    try:
        value = float(text.translate(TO_PLAIN[mark]))
    except ValueError:
        return NOT_A_NUMBER
    return value / 100 if "%" in cell else value


def parse_cells(cells: Cells, decimal: Decimal | None) -> Array:
    """`parse_number` of each cell. Arrow reads plain numbers, and leaves the rest as infinite."""
    values = (cells.translated(SWAP_MARKS) if decimal == "," else cells).floats()
    if len(unread := np.flatnonzero(np.isinf(values))):
        names, codes = cells.take(unread).distinct()
        values[unread] = np.array([parse_number(name, decimal) for name in names])[codes]
    return values


def parse_column(texts: Sequence[str], decimal: Decimal | None) -> Array:
    return parse_cells(Cells.of(texts), decimal)


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return math.isfinite(parse_number(cell, ".")) or math.isfinite(parse_number(cell, ","))


def is_text(cell: str) -> bool:
    return not is_number(cell) and cell.strip().casefold() not in MISSING_NUMBERS


def is_ambiguous(cell: str) -> bool:
    """Whether the mark could set off decimals or thousands, as in `1,234`."""
    return bool(EITHER_WAY.fullmatch(_bare(cell)))


def are_mostly_numbers(cells: Cells, columns: int) -> list[bool]:
    """For equal columns, one after another: whether at most half of the filled cells are text."""
    values = parse_cells(cells, ".")
    unread = np.flatnonzero(np.isinf(values))
    values[unread] = parse_cells(cells.take(unread), ",")
    numbers, texts = (test(values).reshape(columns, -1).sum(1) for test in (np.isfinite, np.isinf))
    return list(map(bool, numbers >= texts))


def _bare(cell: str) -> str:
    text = cell.translate(DECORATIONS).strip()
    negative = ACCOUNTING.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text
