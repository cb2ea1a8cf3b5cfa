"""Numbers as spreadsheets write them: `1.5`, `1,5`, `1,234.5`, `$3`, `12%`, or missing."""

import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.strict import StrictModel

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

    def parse_plain(self, cells: Sequence[str]) -> Array | None:
        """The values, quickly, if every cell is a plain number that can have no `fault`."""
        if self.scale == "percent" or (self.decimal is None and "." in "".join(cells)):
            return None
        return parse_plain(cells, self.decimal)

    def parse(self, cells: Sequence[str]) -> Array:
        """`parse_column`, with NOT_A_NUMBER also for the numbers that have a `fault`."""
        if (plain := self.parse_plain(cells)) is not None:
            return plain
        values = parse_column(cells, self.decimal)
        text = "".join(cells)
        is_open = self.decimal is None and ("." in text or "," in text)
        signs = {"plain": 0, "percent": len(cells)}.get(self.scale or "")
        if is_open or signs not in (None, text.count("%")):
            faulty = {cell for cell in set(cells) if self.fault(cell)}
            values[[cell in faulty for cell in cells]] = NOT_A_NUMBER
        return values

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


def parse_plain(cells: Sequence[str], decimal: Decimal | None) -> Array | None:
    """The values, quickly, if every cell is a plain number."""
    joined = "\0".join(cells)
    # float() would read the code `1_2` as 12.
    if "_" in joined or (decimal == "," and "." in joined):
        return None
    plain = joined.replace(",", ".").split("\0") if decimal == "," else cells
    if len(plain) != len(cells):
        return None
    try:
        return np.fromiter(map(float, plain), np.float64, len(cells))
    except ValueError:
        return None


def parse_column(cells: Sequence[str], decimal: Decimal | None) -> Array:
    """`parse_number` of each cell."""
    plain = parse_plain(cells, decimal)
    if plain is not None:
        return plain
    values = {cell: parse_number(cell, decimal) for cell in set(cells)}
    return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return math.isfinite(parse_number(cell, ".")) or math.isfinite(parse_number(cell, ","))


def is_text(cell: str) -> bool:
    return not is_number(cell) and cell.strip().casefold() not in MISSING_NUMBERS


def is_ambiguous(cell: str) -> bool:
    """Whether the mark could set off decimals or thousands, as in `1,234`."""
    return bool(EITHER_WAY.fullmatch(_bare(cell)))


def is_mostly_numbers(cells: Sequence[str]) -> bool:
    """Whether at most half of the filled cells are text, judged by a few."""
    sample = cells[:: 1 + len(cells) // 32]
    if parse_plain(sample, ".") is not None:
        return True
    return sum(map(is_number, sample)) >= sum(map(is_text, sample))


def _bare(cell: str) -> str:
    text = cell.translate(DECORATIONS).strip()
    negative = ACCOUNTING.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text
