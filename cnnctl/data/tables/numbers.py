"""Reading numbers as spreadsheets write them: `1.5`, `1,5`, `1,234.5`, `$3`, `6 kg` or `12%`."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.strict import StrictModel
from cnnctl.data.labels import category_key
from cnnctl.data.tables.values import factorize_texts, series_of

CURRENCY_SIGNS = "$€£¥₹"
SIGNS = {"€": "EUR", "£": "GBP", "₹": "INR", "¥": "JPY", "$": "USD", "US$": "USD", "R$": "BRL"}
CODES = (
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|MXN|MYR|"
    "NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
CURRENCY = rf"(?:[A-Z]{{0,2}}\$|[€£¥₹₩₽₺₪₫฿]|{CODES}|Rs\.?|Rp|kr\.?|Fr\.|zł|Kč)"
"""Only these may stand before a number, where other letters make a code such as `A12`."""
WORD = r"(?:°\s?|(?:sq|cu|fl)\.? )?[^\W\d_]{1,12}[23]?|°"
AMOUNT = (
    rf"([(+−-]?)\s*({CURRENCY})?\s*(\(?[+−-]?[.,]?\d(?:[\d.,'\u2019]|\s(?=\d{{3}}))*(?:[eE][+-]?\d+)?\)?-?)"
    rf"\s*({CURRENCY}|/?(?:{WORD})(?:[/·]\d*(?:{WORD}))*\.?)?(\)?)"
)
"""This pattern is compiled on first use, which saves 2 ms at the start of every command."""
NO_AMOUNT = rf"({CURRENCY})\s*-|-\s*({CURRENCY})"
"""A spreadsheet's accounting format writes zero as a currency sign and a dash."""
NOT_UNITS = re.compile(
    r"st|nd|rd|th|[ap]m|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?",
    re.IGNORECASE,
)
MAX_CODES, MAX_MIXED_CATEGORIES = 10, 30
"""Up to this many values such as `2WD`, or in mixed units, are categories and not amounts."""
if TYPE_CHECKING:
    from polars import Series

Decimal = Literal[".", ","]
Scale = Literal["plain", "fraction", "percent"]

NOT_A_NUMBER = math.inf
"""This value stands for a cell of text. A cell that says `inf` counts as missing, which is NaN."""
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
ACCOUNTING = re.compile(rf"\( *(\d[\d.,{SPACERS}]*)\)|(\d[\d.,]+)-")
"""Accountants write negative amounts as `(0.66)` or `0.66-`. A `2-` is more likely a grade."""
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""This matches numbers such as `1,234`, whose mark could set off decimals or thousands."""
MAY_BE_NUMBER = r"^[^\p{L}:/]*([eE][^\p{L}]*)?$"


def split_unit(cell: str) -> tuple[str, str | None]:
    """Return the number and its unit, or the cell as it is and None if it has no unit."""
    if match := re.fullmatch(AMOUNT, cell):
        opening, before, number, after, closing = match.groups()
        is_file_name = f".{after}" in cell  # 12.png is no amount.
        if (before or after) and not (after and (is_file_name or NOT_UNITS.fullmatch(after))):
            return opening + number + closing, " ".join(filter(None, (before, after)))
    elif match := re.fullmatch(NO_AMOUNT, cell):
        return "0", match[1] or match[2]
    return cell, None


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(CURRENCY, unit))


@lru_cache(maxsize=1000)
def unit_key(unit: str) -> str:
    """Return a key that joins `KG` to `kg`, `days` to `day` and `€` to `EUR`, not `MW` to `mW`."""
    key = category_key(SIGNS.get(unit, unit).replace(" ", ""))
    return key.removesuffix("s") if len(key) > 2 else key


def column_unit(amounts: Sequence[tuple[str, str | None]]) -> str | None:
    """Return the commonest unit of a column's distinct amounts, unless they are categories."""
    units = Counter(unit for _, unit in amounts if unit)
    if not units:
        return None
    unit = max(sorted(units), key=units.__getitem__)
    if is_currency(unit):
        return unit
    if 2 * units.total() <= len(amounts):
        return None  # These are codes such as 2, 3, 5more.
    has_fractions = any("." in number or "," in number for number, _ in amounts)
    if len(set(map(unit_key, units))) > 1:
        # Sizes such as 512 MB and 1 GB are good categories, and so are seats such as 12A.
        are_codes = not has_fractions and all(len(each) == 1 for each in units)
        return unit if len(amounts) > MAX_MIXED_CATEGORIES and not are_codes else None
    # A few whole numbers with capitals, such as 2WD and 4WD, are codes too.
    is_code = unit.isupper() and not has_fractions and len(amounts) <= MAX_CODES
    return None if is_code else unit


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

    @property
    def takes_bare_numbers(self) -> bool:
        """Whether a number without a unit or a percent sign is right in this column."""
        return self.scale != "percent" and self._accepts_unit(None)

    def parse(self, texts: "Series") -> Array:
        """Parse a column's cells. Text, or a number that `fault` rejects, gives NOT_A_NUMBER."""
        if self.unit:
            names, codes = factorize_texts(texts)
            pairs = list(map(split_unit, names))
            bare = self.model_copy(update={"unit": None})
            values = bare.parse(series_of([number for number, _ in pairs]))
            is_other = np.array([not self._accepts_unit(unit) for _, unit in pairs], bool)
            values[is_other & (np.abs(values) > 0)] = NOT_A_NUMBER
            return np.asarray(values[codes])
        values = parse_column(texts, self.decimal)
        # Few cells can have a fault, and polars finds those, so that Python need not see the rest.
        patterns = [f"[{CURRENCY_SIGNS}]", "^[^%]+$" if self.scale == "percent" else "%"]
        patterns += [r"[.,]\d{3}"] if self.decimal is None else []
        is_suspect = texts.str.contains("|".join(patterns)).to_numpy() & np.isfinite(values)
        if is_suspect.any():
            names, codes = factorize_texts(texts.filter(is_suspect))
            has_fault = np.array([bool(self.fault(name)) for name in names])[codes]
            values[np.flatnonzero(is_suspect)[has_fault]] = NOT_A_NUMBER
        return values

    def without_units(self, texts: list[str]) -> list[str]:
        """Strip any unit, right or wrong, in order to tell what kind of column this is."""
        return [split_unit(text)[0] for text in texts] if self.unit else texts

    def _accepts_unit(self, unit: str | None) -> bool:
        """Return whether a cell's unit fits. Only a currency may be left out of some cells."""
        if unit is None:
            return not self.unit or is_currency(self.unit)
        return unit_key(unit) == unit_key(self.unit or "")

    def fault(self, cell: str) -> str | None:
        """Return why a cell that holds a number cannot be read in this column, if it cannot."""
        cell, unit = split_unit(cell) if self.unit or is_number(cell) else (cell, None)
        if is_number(cell) and not self._accepts_unit(unit):
            return f"but the column is in {self.unit or 'bare numbers'}; write all in one unit"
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
    """Return the cell's value, NaN if it is missing, or NOT_A_NUMBER."""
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


def parse_column(cells: "Series | Sequence[str]", decimal: Decimal | None) -> Array:
    """Apply `parse_number` to each cell. Polars reads the plain numbers, and Python the others."""
    texts = series_of(cells) if isinstance(cells, Sequence) else cells
    pointed = texts.str.replace_many([".", ","], [",", "."]) if decimal == "," else texts
    plain = pointed.cast(float, strict=False)
    values = plain.fill_null(NOT_A_NUMBER).to_numpy(writable=True)
    if len(unread := np.flatnonzero(np.isinf(values))):
        rest = texts.gather(unread)
        is_missing = rest.str.strip_chars().str.to_lowercase().is_in(MISSING_NUMBERS)
        is_candidate = rest.str.contains(MAY_BE_NUMBER) & ~is_missing
        values[unread] = np.where(is_missing.to_numpy(), math.nan, NOT_A_NUMBER)
        if is_candidate.any():
            names, codes = factorize_texts(rest.filter(is_candidate))
            numbers = np.array([parse_number(name, decimal) for name in names])
            values[unread[is_candidate.to_numpy()]] = numbers[codes]
    return values


def is_number(cell: str) -> bool:
    """Return whether the cell is a number under either decimal mark."""
    return math.isfinite(parse_number(cell, ".")) or math.isfinite(parse_number(cell, ","))


def is_text(cell: str) -> bool:
    """Return whether a cell is neither a number nor missing."""
    return not is_number(cell) and cell.strip().casefold() not in MISSING_NUMBERS


def is_ambiguous(cell: str) -> bool:
    """Return whether a cell's comma or point could mean decimals or thousands, as in `1,234`."""
    return bool(AMBIGUOUS.fullmatch(_bare(cell)))


def _bare(cell: str) -> str:
    """Strip a cell of currency and percent signs, and turn an accountant's `(5)` into `-5`."""
    text = cell.translate(DECORATIONS).strip()
    negative = ACCOUNTING.fullmatch(text)
    return f"-{(negative[1] or negative[2]).strip()}" if negative else text
