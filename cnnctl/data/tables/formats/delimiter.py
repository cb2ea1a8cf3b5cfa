"""Detecting the delimiter from a table's first lines."""

import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.tables.formats.delimited import RowReader
from cnnctl.data.tables.formats.text import TextFile
from cnnctl.data.tables.numbers import is_number, is_text

DELIMITERS = ("\t", ";", ",", "|", " ")
"""If two delimiters fit equally well, the earlier one in this list is taken."""
ONE_COLUMN = "\t"
"""A table of one column gets this delimiter, which splits no number and implies no mark."""
MAX_LINES, MAX_CHARACTERS, MAX_CELLS = 60, 20_000, 100
RUN_OF_NUMBERS = re.compile(r"(?<![\w.+-])(?:[0-9.eE+-]++,? ++){31,}+[0-9.eE+-]*")
BARE_CELL = re.compile(r'^([^\s,;]*[,;])"?(?:[0-9.]++ ){31,}+[0-9.]++"?\s*$')
"""This matches a first row that is no header, but a label followed by its pixels."""


def detect_delimiter(text: TextFile, skip: int, known: str | None, names: list[str]) -> str:
    """Return the delimiter that fits best.

    `known` and `names` are the delimiter and the column names to expect, as from a model's training
    table.
    """
    lines: list[str] = []
    with text.open() as file:
        for line in islice(filter(str.strip, islice(file, skip, None)), MAX_LINES):
            line = _without_packed_cell(line, lines[0]) if lines else BARE_CELL.sub(r"\g<1>0", line)
            lines.append(line.strip("\r\n ")[:MAX_CHARACTERS])
            if len(lines) >= 5 and sum(map(len, lines)) > MAX_CHARACTERS:
                break
    sample = "\n".join(lines)
    if "\0" in sample:
        raise InputError("holds NUL bytes, so it is no text; save it as CSV", file=text.path)
    if known and known not in DELIMITERS and known in sample:
        return known
    is_lone_name = bool(known and lines) and [lines[0].strip('"')] == names
    is_lone_name |= bool(lines) and lines[0].strip('"') + "[0]" in names[:1]
    if is_lone_name or _is_one_column(lines, known):
        return known if known == ";" or (known and "," not in sample) else ONE_COLUMN
    fits = {each: _fit(lines, each, text.path) for each in DELIMITERS if each in sample}
    return max(filter(lambda each: fits[each][0], fits), key=fits.__getitem__, default=",")


def _without_packed_cell(line: str, header: str) -> str:
    """Shorten a cell of many numbers, such as pixels, to one, if the line then fits the header."""
    marks = [mark for mark in ",;\t|" if mark in header]
    if not marks or line.count(" ") <= header.count(" "):
        return line
    short = RUN_OF_NUMBERS.sub("0", line, count=1)
    return short if any(short.count(mark) == header.count(mark) for mark in marks) else line


def _is_one_column(lines: list[str], known: str | None) -> bool:
    """Tell if each line is one number, so that its commas are decimal marks and not delimiters."""
    if not lines or any(is_text(line.strip('"')) or " " in line for line in lines[1:]):
        return False
    if known and known != "," and is_number(lines[0]) and " " not in lines[0]:
        return known == ";"
    is_one_name = len(lines) > 1 and not any(delimiter in lines[0] for delimiter in ",;|\t")
    return is_one_name and (known is not None or any("," in line for line in lines))


def _fit(lines: list[str], delimiter: str, path: Path) -> tuple[float, float]:
    """Score how well a delimiter gives equal rows of clean cells. More numbers break a tie."""
    reader, rows, read = RowReader(lines, delimiter, path), [], 0
    with suppress(InputError):
        for _, cells in reader:
            rows.append([cell.strip() for cell in cells[:MAX_CELLS]])
            read = reader.last_line
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda each: (widths[each], each), default=0)
    if width < 2:
        return 0, 0
    usual = [row for row in rows if len(row) == width]
    starts_alike = len(rows[0]) == width
    agreement = (len(usual) + (not starts_alike)) / (len(rows) + len(lines) - read)
    values = sum(len(cell) for cell in usual[-1] if is_number(cell) or is_image_name(cell))
    if delimiter == " " and len(usual) < len(rows) and not values:
        return 0, 0  # These are the words of a single column.
    leftovers = sum(_leftovers(cell, delimiter) for row in usual for cell in row) / len(usual)
    if delimiter == " " and "\t" in lines[-1]:
        leftovers += 2  # Spaces also split at tabs, but then the tab is the better choice.
    # A row that does not agree counts for much. The first may be a title, or else the header.
    return agreement**4 * (1 if starts_alike else 0.5) / (1 + leftovers), values


def _leftovers(cell: str, delimiter: str) -> int:
    """Count the hints that a cell is really several cells, such as other delimiters in it."""
    signs = sum(cell.count(sign) for sign in '\t;,|"' if sign != delimiter)
    words = cell.split()
    if len(words) > 1 and all(map(is_number, words)):
        signs += len(words) - 1
    return signs if signs and (cell.endswith(",") or not is_number(cell)) else 0
