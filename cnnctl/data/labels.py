"""Labels are names: `1`, `1.0` and `b"1"` are one class, and `007` is another than `7`."""

import re
import unicodedata

import numpy as np

from cnnctl.core.arrays import Array

DIGITS = re.compile(r"([0-9]{1,100})")
DECIMAL = re.compile(r"[+-]?[0-9]+\.[0-9]*([eE][+-]?[0-9]{1,2})?")
SHORT_WORD = re.compile(r"(?<![^\W\d_])[^\W\d_]{2,4}(?![^\W\d_])")
CASED_PAIR = re.compile(r"(.)\1|mg|[kmgt]b", re.IGNORECASE)
"""Genotypes and units, in which even `Aa` and `aa`, or `Mb` and `MB`, differ."""


def label_name(value: object) -> str:
    """Return the standard spelling of a label."""
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    # macOS stores the accents of folder names apart from their letters.
    text = unicodedata.normalize("NFC", text.strip())
    if DECIMAL.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def look_alike_key(name: str) -> str:
    """Return a key that `Yes`, `yes.` and `YES` share. A single letter keeps its case."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".") if len(name) > 1 else name


def category_key(name: str) -> str:
    """Return a `look_alike_key` that keeps the case of symbols such as `mW`, where it matters."""
    symbols = filter(_is_symbol, SHORT_WORD.findall(unicodedata.normalize("NFKC", name)))
    return "\0".join([look_alike_key(name), *symbols])


def _is_symbol(word: str) -> bool:
    """Return whether a short word's case carries meaning, as in a unit or a genotype."""
    if CASED_PAIR.fullmatch(word):
        return not word.islower()
    # There is no prefix K, so `KW` can only mean `kW`.
    return word not in (word.lower(), word.upper(), word.title()) and word[0] not in "kK"


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Return a key that sorts 2 before 10, also inside a name."""
    pieces: list[str | int] = list(DIGITS.split(name.casefold()))
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def in_natural_order(labels: set[str]) -> list[str]:
    """Sort labels as a model's classes are: by value if all are numbers, and else naturally."""
    names = sorted(labels, key=natural_key)
    if all(DECIMAL.fullmatch(name) or name.removeprefix("-").isdecimal() for name in names):
        names.sort(key=float)
    return names


def factorize(values: Array) -> tuple[list[str], Array]:
    """Return label names, which may repeat, and for each value the index of its name."""
    distinct, codes = np.unique(values, return_inverse=True)
    return [label_name(value) for value in distinct], codes.reshape(-1)
