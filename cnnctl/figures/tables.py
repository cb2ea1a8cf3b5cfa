"""Tables, for a terminal or a page."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import ClassVar

from cnnctl.metrics.scores import SCORES, Scores, format_score


@dataclass(frozen=True)
class TextTable:
    """Rows of text, of which the first is the header. `str` lays them out for a terminal."""

    kind: ClassVar[str] = "table"
    rows: list[list[str]]
    title: str = ""
    left: Container[int] = (0,)
    """The columns that are flush left."""
    bars: Sequence[float] = ()
    """A share from 0 to 1 for each row, which a page draws as a bar after it."""
    colours: Sequence[Sequence[int]] = ()
    """An RGB colour for each row, which a page draws before it."""

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.title, format_table(self.rows, self.left)]))


def score_rows(
    heading: str,
    items: Mapping[str, Scores],
    keys: Sequence[str],
    counts: Sequence[str] = ("samples",),
    write: Callable[[str, float | None], str] = format_score,
) -> list[list[str]]:
    """Return a header and a row for each item, with its name, its `counts` and its scores."""
    rows = [
        [name, *(f"{item[key]:,}" for key in counts), *(write(key, item.get(key)) for key in keys)]
        for name, item in items.items()
    ]
    return [[heading, *counts, *(SCORES[key].title for key in keys)], *rows]


def format_table(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> str:
    """Lay out rows of text in columns, which are flush right except for those in `left`."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - _width(cell))
            cells.append(cell + gap if index in left else gap + cell)
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def printable(text: str) -> str:
    """Spell out the control characters in a text, so that it cannot steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def short_names(names: Sequence[str], length: int) -> list[str]:
    """Cut long names to about `length` characters, in such a way that they stay distinct."""

    def cut(name: str) -> str:
        tail = length // 2
        return name if len(name) <= length else f"{name[: length - tail - 1]}…{name[-tail:]}"

    alike = defaultdict(list)
    for name in names:
        alike[cut(name)].append(name)
    short = {}
    for shared, group in alike.items():
        # Names that would look alike are shown from just before where they differ.
        start = max(0, len(commonprefix(group)) - length // 6)  # noqa: RUF071
        for name in group:
            short[name] = f"…{cut(name[start:])}" if len(group) > 1 else shared
    is_distinct = len(set(short.values())) == len(short)
    return [short[name] if is_distinct else name for name in names]


def format_count(count: float) -> str:
    """Write a large count with a metric prefix, as in `1.25 M`."""
    for unit in ("", " k", " M", " G"):
        if count < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:,.1f} T"


def _width(text: str) -> int:
    """Count a text's cells in a terminal, where a Chinese or Japanese character takes two."""
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)
