"""Telling whether a table's first row names its columns, by the rows below it."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from cnnctl.core.arrays import thinned
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.tables.numbers import is_number, is_text, parse_number

ROWS_BELOW = 200
MIN_BELOW = 4
"""Fewer rows than this do not show what is usual in a column."""
MANY_NUMBERS = 6
"""This many numbers are seldom in order by chance."""
YEAR_STEPS = {1, 2, 3, 4, 5, 10, 15, 20, 25, 50}
"""The usual gaps between years that head columns."""
UNEVEN_STEP = 0.05
"""Rounding may change the steps between the numbers of a header by this share."""


def is_header(rows: list[list[str]], names: Collection[str], is_expected: bool) -> bool | None:
    """Return whether the first row is a header, or None if that is unclear.

    `names` are the column names that the caller expects, and `is_expected` says whether it expects
    a header at all.
    """
    first = [cell.strip() for cell in rows[0]]
    below = [row for row in rows[1:ROWS_BELOW] if len(row) >= len(first)]
    named = set(names) & set(first)
    if any(map(is_text, named)) or 0 < len(named) == len(names):
        return True
    columns = [[row[position].strip() for row in below] for position in range(len(first))]
    texts = [pair for pair in zip(first, columns, strict=True) if is_text(pair[0])]
    for cell, column in texts:
        if len(column) >= MIN_BELOW and all(map(is_image_name, column)) and not is_image_name(cell):
            return True
    titles = sum(holds_numbers(column[:30]) for _, column in texts)
    numbers = _numbers(first)
    if not numbers:
        recurs = any(cell and cell in column for cell, column in zip(first, columns, strict=True))
        return bool(titles) or (is_expected and not recurs and not any(map(is_image_name, first)))
    is_ordered = len(numbers) > 1 and _is_ordered(numbers)
    recurs = any(cell in column for cell, column in texts)
    if titles:
        # A lone word in a row like the others may be a typing error in the first sample.
        is_typo = titles == 1 and (recurs or (len(numbers) > 2 and not is_ordered))
        return None if is_typo and not _stands_out(first, columns) else True
    if recurs or not is_ordered or not below or any(map(is_image_name, first)):
        return False
    if is_expected or len(below) >= MIN_BELOW:
        are_names = _names_in_order(first, below, columns)
        return are_names if is_expected else bool(are_names) and _counts_up(numbers)
    return False


def holds_numbers(cells: Sequence[str]) -> bool:
    """Return whether more than nine in ten of the filled cells are numbers."""
    return sum(map(is_number, cells)) > 9 * sum(map(is_text, cells))


def _names_in_order(
    first: list[str], below: list[list[str]], columns: list[list[str]]
) -> bool | None:
    """Return whether a first row of sorted numbers is a header, as years or wavelengths can be.

    The result is None if that is unclear.
    """
    numbers, others = _numbers(first), [_numbers(row) for row in below[:30]]
    are_years = _are_years(numbers)
    counts_up, are_many = _counts_up(numbers), len(numbers) >= MANY_NUMBERS
    if len(numbers) < 3 and not are_years and numbers != [0, 1]:
        return False
    stands_out = _stands_out(first, columns)
    if any(map(_counts_up, others)) and not (stands_out and len(below) >= MIN_BELOW):
        return False
    if len(below) < MIN_BELOW:
        return counts_up and (stands_out or None)
    has_new_word = any(
        is_text(cell) and len(set(column)) <= len(column) / 2
        for cell, column in zip(first, columns, strict=True)
    )
    if are_years and 2 * sum(map(_are_years, others)) < len(others):
        steps = {abs(after - before) for before, after in pairwise(numbers)}
        if steps <= YEAR_STEPS:
            return True if len(numbers) > 2 or stands_out else None
    is_rare = not any(map(_is_ordered, others))
    if stands_out or has_new_word:
        if counts_up or are_years or (are_many and (is_rare or has_new_word)):
            return True
        if stands_out and (numbers == [0, 1] or are_many):
            return None
        return None if stands_out and has_new_word else False
    if counts_up and are_many and is_rare and numbers[:2] == [0, 1]:
        return True
    return None if counts_up else False


def _numbers(cells: Sequence[str]) -> list[float]:
    return [
        min(parse_number(cell, "."), parse_number(cell, ","), key=abs)
        for cell in filter(is_number, cells)
    ]


def _stands_out(first: list[str], columns: list[list[str]]) -> bool:
    """Return whether most numbers in the first row are unlike the rest of their columns.

    Such a number lies far outside its column's range, or is the column's only integer.
    """
    pairs = [pair for pair in zip(first, columns, strict=True) if is_number(pair[0])]
    unusual = []
    for cell, column in thinned(pairs, 30):
        number, values = _numbers([cell])[0], _numbers(column)
        low, high = min(values, default=number), max(values, default=number)
        is_far = not values or not 2 * low - high <= number <= 2 * high - low
        is_whole = cell.isdecimal() and not any(other.isdecimal() for other in column)
        unusual.append(is_far or is_whole)
    return 2 * sum(unusual) > len(unusual)


def _are_years(numbers: list[float]) -> bool:
    return all(1800 < number < 2200 and number.is_integer() for number in numbers)


def _is_ordered(numbers: list[float]) -> bool:
    return len(set(numbers)) == len(numbers) and sorted(numbers) in (numbers, numbers[::-1])


def _counts_up(numbers: list[float]) -> bool:
    """Return whether the numbers run like 0, 1, 2 or 2019, 2020, 2021, or are many even steps."""
    steps = [after - before for before, after in pairwise(numbers)]
    if len(numbers) >= MANY_NUMBERS:
        return all(abs(step - steps[0]) < UNEVEN_STEP * abs(steps[0]) for step in steps)
    return len(numbers) > 2 and (numbers[0] == 0 or numbers[0] > 1900) and set(steps) == {1}
