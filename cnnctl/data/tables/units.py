"""Recognising the unit or currency beside a number, as in `6.7 kg`, `EUR 60` or `($1.60)`."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from cnnctl.data.labels import category_key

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
