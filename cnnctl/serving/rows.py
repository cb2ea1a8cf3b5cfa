"""Turning a request's JSON objects or lists into a table, which is then read as a file is."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.dialect import record_table
from cnnctl.data.tables.formats.records import records_of_frame
from cnnctl.data.tables.source import TableLayout
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.values import cell_text, flattened, series_of
from cnnctl.serving.limits import MAX_JSON_VALUES, TOO_LARGE, RefusedError, require_few

ORIGIN = "inputs"
MAX_OTHER_COLUMNS = 1000
MAX_CELL_CHARACTERS, CHARACTERS_PER_NUMBER = 1000, 32
SCALARS = {str, int, float, bool, type(None)}

Cells = dict[str, list[Any]]
"""This maps each column's name to its values."""


def cells_of(rows: list[Any], layout: TableLayout) -> Cells:
    """Collect the model's columns, or all columns if some go by other names or are nested."""
    kinds = set(map(type, rows))
    if kinds == {list}:
        return _by_position(rows, layout)
    if kinds != {dict}:
        raise InputError(
            "each input is a row: give all as objects by column name, or all as lists of "
            f"{listing(layout.features, 30)}",
            file=ORIGIN,
        )
    with suppress(KeyError):
        return {name: [row[name] for row in rows] for name in layout.features}
    rows = list(map(flattened, rows))
    names = dict.fromkeys(chain.from_iterable(rows))
    if not names:
        raise InputError(f"has no columns; give {listing(layout.features, 30)}", file=ORIGIN)
    require_few(len(names), len(layout.names) + MAX_OTHER_COLUMNS, "columns")
    require_few(len(names) * len(rows), MAX_JSON_VALUES, "cells")
    return {name[:MAX_CELL_CHARACTERS]: [row.get(name) for row in rows] for name in names}


def _by_position(rows: list[list[Any]], layout: TableLayout) -> Cells:
    """Name the values in lists, which hold the inputs or all columns, targets optional."""
    untargeted = [name for name in layout.names if name not in layout.targets]
    choices = {len(names): names for names in (layout.names, untargeted, layout.features)}
    names = choices.get(len(rows[0]), layout.features)
    for index, row in enumerate(rows):
        if len(row) != len(names):
            raise InputError(
                f"has {counted(len(row), 'value')}; give {len(names):,}, for {listing(names, 30)}",
                file=f"input {index}",
            )
    columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    return {name: columns[name] for name in layout.features}


def table_of(cells: Cells, layout: TableLayout, delimiter: str, reporter: Reporter) -> Table:
    """Make a table whose line numbers are the inputs' positions in the request."""
    features = set(layout.features)
    for name, values in cells.items():
        kinds = set(map(type, values))
        if name in features and not kinds <= SCALARS:
            raise InputError(
                f"column {name!r} holds a list or an object; give a number, text or null",
                file=f"input {[type(value) in SCALARS for value in values].index(False)}",
            )
        # Any other cell may hold all of the model's numbers, as a column of pixels does.
        limit = MAX_CELL_CHARACTERS + CHARACTERS_PER_NUMBER * len(features) * (name not in features)
        if kinds != {float} and max(map(len, map(cell_text, values))) > limit:
            raise RefusedError(
                TOO_LARGE, f"column {name!r} has a cell past the limit of {limit:,} characters"
            )
    columns = list(map(series_of, cells.values()))
    block = Block.of(np.arange(len(columns[0])), columns)
    records = records_of_frame(Path(ORIGIN), list(cells), block)
    records = replace(records, file=replace(records.file, delimiter=delimiter))
    table = record_table(records, reporter, layout.expected_schema)
    present = set(table.names)
    for name in layout.features:
        if name not in present:
            table.position(name)  # This refuses at once, before near names are sought for many.
    # The cells have their names by now, even if those are only the training table's positions.
    return layout.model_copy(update={"has_header": True, "targets": []}).matched(table)
