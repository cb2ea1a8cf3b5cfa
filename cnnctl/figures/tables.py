"""Plain-text tables."""

import unicodedata
from collections.abc import Container, Sequence


def format_table(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> str:
    """Columns are flush right, but for those in `left`. The first row is the header."""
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
    """A label with its control characters spelt out, so that it cannot steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def format_count(count: float) -> str:
    """`1.25 M`."""
    for unit in ("", " k", " M", " G"):
        if count < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:,.1f} T"


def _width(text: str) -> int:
    """In a terminal's cells, of which Chinese and Japanese characters take two."""
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)
