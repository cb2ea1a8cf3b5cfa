"""Finding the notes at the end of a table file, such as a footnote or `Source: ...`.

They must be told from samples (rows of data) that have missing cells. Throughout, `rows` are the
file's last rows as text, and `width` is the table's number of columns.
"""

import re
from collections.abc import Sequence

from cnnctl.data.images.folders import is_image_name
from cnnctl.data.tables.header import holds_numbers
from cnnctl.data.tables.numbers import is_number, is_text, split_unit

PROSE = re.compile(r"[#*†©(\[].*[^\W\d]|[^\W\d][^:]*:(\s|$)|.*[^\W\d]{2}(\s+\S+){2}")
"""This matches text that starts like a footnote, like `Source:`, or with three or more words."""
MANY_CELLS = 30
"""A row with at least this many filled cells is not searched for units."""


def count_notes(rows: Sequence[list[str]], width: int) -> int:
    """Return how many rows to drop from the end: the first note and everything after it."""
    rows = [_without_units(row) for row in rows]
    start = len(rows)
    while start and not _is_sample(rows, start - 1, width):
        start -= 1
    samples = [row for row in rows[:start] if len(row) == width]
    for index in range(start, len(rows)) if samples else ():
        if _filled(rows[index]) and _is_note(rows, index, samples):
            return len(rows) - index
    return 0


def _without_units(row: list[str]) -> list[str]:
    """Turn cells such as `5 kg` into `5`, so that they count as numbers.

    A row with one filled cell is left alone, since `40 rows` is a note, and so is a very wide row.
    """
    return [split_unit(cell)[0] for cell in row] if 1 < len(_filled(row)) < MANY_CELLS else row


def _filled(row: list[str]) -> list[str]:
    """Return a row's non-empty cells, stripped of spaces."""
    return [cell.strip() for cell in row if cell.strip()]


def _follows_gap(rows: Sequence[list[str]], index: int) -> bool:
    """Return whether a blank row lies just above this one, in a table with few blank rows."""
    gaps = [not _filled(row) for row in rows[max(0, index - 20) : index]]
    return any(gaps[-3:]) and not any(gaps[:-5]) and not all(gaps[-2::-2])


def _is_sample(rows: Sequence[list[str]], index: int, width: int) -> bool:
    """Return whether a row looks like data. Totals count as data here, and are found later."""
    if not (filled := _filled(rows[index])):
        return False
    if not is_text(filled[0]) or is_image_name(filled[0]):
        return True
    if len(rows[index]) != width:
        return False
    if any(map(is_number, filled)):
        return not (len(filled) == 2 < width and _follows_gap(rows, index))
    is_prose = bool(PROSE.match(filled[0]))
    if len(filled) <= max(1, width // 2):
        return width == 1 and not is_prose
    # In CSV, a note with commas may fill every column, but has words where samples have numbers.
    if not (is_prose or _follows_gap(rows, index)):
        return True
    above = [row for row in rows[1:index] if len(row) == width and any(map(is_number, row))]
    columns = zip(rows[index], zip(*above, strict=True), strict=False)
    return not any(is_text(cell) and holds_numbers(column) for cell, column in columns)


def _is_note(rows: Sequence[list[str]], index: int, samples: list[list[str]]) -> bool:
    """Return whether a sparse row is a note, and not a sample with most of its cells missing."""
    row, width = rows[index], len(samples[0])
    position, first = next((i, cell.strip()) for i, cell in enumerate(row) if cell.strip())
    column = [sample[min(position, width - 1)].strip() for sample in samples]
    if any(cell.startswith(first) for cell in column):
        return False
    later = list(zip(row, *samples, strict=False))[position + 1 :]
    if len(row) == width and any(cell.strip() and cell in above for cell, *above in later):
        return False  # A later cell repeats a sample's value, such as a class label.
    if PROSE.match(first) and not any(map(PROSE.match, column[1:])):
        return width > 1 or holds_numbers(column[1:])
    is_alone = len(_filled(row)) == 1 and width > 2 and (len(row) == 1 or holds_numbers(column[1:]))
    return is_alone or _follows_gap(rows, index)
