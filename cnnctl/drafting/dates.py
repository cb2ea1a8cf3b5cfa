"""Choosing which of a table's columns of dates become inputs."""

from collections import Counter

from cnnctl.core.errors import InputError
from cnnctl.data.collection import letter_words
from cnnctl.data.tables.dates import DateReader, are_compact_dates, are_dates
from cnnctl.data.tables.suspects import Suspects
from cnnctl.data.tables.table import Table
from cnnctl.drafting.draft import Draft


def choose_dates(
    draft: Draft, table: Table, columns: list[list[str]], candidates: list[int], found: Suspects
) -> tuple[list[int], list[int]]:
    """Return the date columns to use and those to leave out, and record why in the draft config.

    `columns` holds sampled cells, `candidates` the positions to consider, and `found` the columns
    that could leak the target, such as times and group ids.
    """
    usable, reasons = [], {}
    for position in candidates:
        name, cells = table.names[position], columns[position]
        is_compact = "date" in letter_words(name) and are_compact_dates(cells)
        if not (is_compact or are_dates(Counter(cells))):
            continue
        if "nothing" in draft.task_object.targets.annotations:
            reasons[position] = f"column {name!r}: every new date would be unusual"
        elif position in found.leaking_times(has_groups=bool(found.groups)):
            reasons[position] = f"column {name!r}: it would give the target away in this split"
        elif fault := _fault(table, position):
            reasons[position] = fault
        else:
            usable.append(position)
    if usable:
        names = ", ".join(table.names[position] for position in usable)
        draft.explain("dates", f"{names}: the calendar is an input")
    if reasons:
        draft.explain("unused dates", "\n".join(reasons.values()))
    return usable, list(reasons)


def _fault(table: Table, position: int) -> str | None:
    """Return why a column cannot be read as dates, or None if it can."""
    reader = DateReader(table, position)
    try:
        for block in table.blocks():
            reader.seconds(block)
    except InputError as error:
        return ": ".join(filter(None, [error.place, error.message]))
    return None
