"""Numbers as spreadsheets write them: `1.5`, `1,5`, `1,234.5`, `$3`, `6 kg`, `12%`, or missing."""

import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.strict import StrictModel
from cnnctl.data.tables.cells import Cells
from cnnctl.data.tables.units import CURRENCY_SIGNS, is_currency, split_unit, unit_key

Decimal = Literal[".", ","]
Scale = Literal["plain", "fraction", "percent"]

NOT_A_NUMBER = math.inf
"""Stands for a cell of text. A cell that says `inf` is missing, which is NaN."""
MISSING_LABELS = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?"}
FORMULA_ERRORS = {"#div/0!", "#value!", "#num!", "#null!", "#ref!", "#name?"}
INFINITIES = {sign + word for sign in ("", "+", "-", "−") for word in ("inf", "infinity", "∞")}
MISSING_NUMBERS = {*map(str.casefold, MISSING_LABELS), *FORMULA_ERRORS, "none", "-", "–", "."}
MISSING_NUMBERS |= INFINITIES

DECORATIONS = str.maketrans("−\uff0d\uff0e\uff0c", "--.,", f"{CURRENCY_SIGNS}%")
SPACERS = " \u00a0\u202f'\u2019"
NUMBER = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other}{SPACERS}]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
TO_PLAIN = {mark: str.maketrans(mark, ".", other + SPACERS) for mark, other in (".,", ",.")}
SWAP_MARKS = bytes.maketrans(b".,", b",.")
ACCOUNTING = re.compile(rf"\( *(\d[\d.,{SPACERS}]*)\)|(\d[\d.,]+)-")
"""Negative amounts, as in `(0.66)` and `0.66-`. A `2-` is rather a grade."""
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class Notation(StrictModel):
    """How the numbers of one column are written."""

    decimal: Decimal | None = None
    """The decimal mark. Without one, a number is read only if it shows its own."""
    scale: Scale | None = None
    """Whether all have a percent sign, or none. Fractions, which stay within 1, may have one."""
    has_lists: bool = False
    """Whether a cell such as `1,2` seems to be a list."""
    unit: str | None = None
    """What its numbers are written with, such as `kg` or `EUR`."""

    def parse(self, texts: Sequence[str]) -> Array:
        return self.read(Cells.of(texts))

    def read(self, cells: Cells) -> Array:
        """`parse_cells`, with the faults marked."""
        if self.unit:
            names, codes = cells.distinct()
            pairs = list(map(split_unit, names))
            values = self.model_copy(update={"unit": None}).parse([number for number, _ in pairs])
            fits = {unit: self._takes(unit) for unit in {unit for _, unit in pairs}}
            is_other = np.array([not fits[unit] for _, unit in pairs], bool)
            values[is_other & (np.abs(values) > 0)] = NOT_A_NUMBER
            return np.asarray(values[codes])
        values = parse_cells(cells, self.decimal)
        self.mark_faults(cells, values)
        return values

    def without_units(self, texts: list[str]) -> list[str]:
        """Whichever they are, so this is only for telling what kind of column it is."""
        return [split_unit(text)[0] for text in texts] if self.unit else texts

    def _takes(self, unit: str | None) -> bool:
        """Beside `1.2 kg` a bare `500` may be grams, but people do leave out a currency."""
        own = self.unit or ""
        return is_currency(own) if unit is None else unit_key(unit) == unit_key(own)

    def mark_faults(self, cells: Cells, values: Array) -> None:
        """Put NOT_A_NUMBER among the cells' values for those that have a `fault`."""
        is_open = self.decimal is None and (cells.holds(".") or cells.holds(","))
        signs = {"plain": 0, "percent": len(cells)}.get(self.scale or "")
        if is_open or signs not in (None, cells.count("%")):
            names, codes = cells.distinct()
            values[np.array([bool(self.fault(name)) for name in names], bool)[codes]] = NOT_A_NUMBER

    def fault(self, cell: str) -> str | None:
        """Why a cell that is a number cannot be read in this column."""
        cell, unit = split_unit(cell) if self.unit else (cell, None)
        if self.unit and is_number(cell) and not self._takes(unit):
            return f"but the column is in {self.unit}; write all in one unit"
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
    return f"-{(negative[1] or negative[2]).strip()}" if negative else text
