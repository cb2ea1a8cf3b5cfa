"""Finding the columns whose numbers are written with a unit."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

from cnnctl.data.tables.cells import Cells
from cnnctl.data.tables.numbers import MISSING_NUMBERS, Notation, is_number, is_text
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.units import (
    CURRENCY_SIGNS,
    MAY_HAVE_UNIT,
    column_unit,
    is_currency,
    split_unit,
)

JUDGED_ROWS, JUDGED_CELLS, MEMORY = 1000, 100, 3_000_000


def find_units(table: Table, trained: Mapping[int, Notation]) -> dict[int, str]:
    """By each column's first values. A model's unit holds for any column that has units at all."""
    units, known = {}, {position: each.unit for position, each in trained.items()}
    waiting = list(range(len(table.names)))
    for block in replace(table, memory=MEMORY).blocks():
        blank = []
        for position in waiting:
            cells = block.column(position)
            start, stop = cells.offsets[0], cells.offsets[min(len(cells), JUDGED_ROWS)]
            if start < stop and not MAY_HAVE_UNIT.search(cells.data, start, stop):
                continue
            filled = (n for n in cells.distinct()[0] if n.casefold() not in MISSING_NUMBERS)
            if not (names := list(islice(filled, JUDGED_CELLS))):
                blank.append(position)
            elif unit := unit_of(names, known.get(position)):
                units[position] = unit
        if not (waiting := [position for position in blank if not known or known.get(position)]):
            break
    return units


def unit_of(names: Iterable[str], known: str | None = None) -> str | None:
    """That of a column with these distinct cells, if they are mostly amounts."""
    pairs = list(map(split_unit, names))
    if not any(unit for _, unit in pairs):
        return None
    amounts = [(number, unit) for number, unit in pairs if is_number(number)]
    if len(amounts) <= sum(is_text(number) for number, _ in pairs):
        return None
    return known or column_unit(amounts)


def first_currency(cells: Cells) -> str | None:
    """A sign would pass unseen among bare numbers, so it counts however far down it comes."""
    if not any(map(cells.holds, CURRENCY_SIGNS)):
        return None
    pairs = map(split_unit, cells.distinct()[0])
    return next((u for number, u in pairs if u and is_currency(u) and is_number(number)), None)
