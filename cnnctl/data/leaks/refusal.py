"""Refusing a config under which a table would leak between splits and inflate the scores.

The causes are groups of rows, neighbours in time, serial numbers, and an unused column of splits.
"""

import json
from collections import Counter

from cnnctl.core.errors import InputError
from cnnctl.data.config import DataConfig, Leak
from cnnctl.data.tables.dates import are_dates
from cnnctl.data.tables.source import TableLayout
from cnnctl.data.tables.suspects import find_suspects, sample_columns
from cnnctl.data.tables.table import Table


def refuse_leaks(
    config: DataConfig, table: Table, layout: TableLayout, has_groups: bool, has_test: bool
) -> None:
    """Raise an error that says what to add to `config`, if the table would leak.

    `config` must have its defaults filled in. `layout` names the input and target columns.
    `has_test` says that the test part is given, by `data.test` or by the training source itself.
    """
    source, names = config.train, table.names
    marking = {names[table.position(key)] for key in source.marking_columns.values()}
    taken = {*layout.targets, *marking} - set(layout.features)
    target = table.position(layout.targets[0]) if layout.targets else None
    candidates = [position for position, name in enumerate(names) if name not in taken]
    columns = sample_columns(table)
    dated, as_text = (set(map(table.position, keys)) for keys in (source.dates, source.text))
    found = find_suspects(table, columns, candidates, target)

    def key(position: int) -> str:
        return json.dumps(names[position] if table.has_header else position, ensure_ascii=False)

    leaks: dict[Leak, str] = {}
    is_assigned = config.is_split and source.split_column is None
    if found.split_column is not None and is_assigned and not has_test and not config.folds:
        column = key(found.split_column)
        leaks["split_column"] = (
            f'column {column} gives the table\'s own split; add "split_column": {column}'
        )
    elif config.is_split and not has_groups and found.groups:
        column = key(found.groups[0])
        leaks["groups"] = (
            f"rows that share a value of column {column} would be both trained and tested on; "
            f'add "group": {column}'
        )
    elif config.is_split and not has_groups and found.drifts and config.split != "ordered":
        line = '"split": "ordered" to data, or "time": COLUMN'
        if found.time is not None:
            line = f'"time": {key(found.time)}'
        leaks["time"] = (
            f"neighbours in time are alike, and would be both trained and tested on; add {line}"
        )
    for position in found.leaking_times(has_groups and config.split != "ordered"):
        is_date = position in dated or (
            position not in as_text and are_dates(Counter(columns[position]))
        )
        if config.is_split and is_date and names[position] in layout.features:
            leaks.setdefault(
                "time",
                f"the dates in column {key(position)} give the target away in this split; take "
                'it out of "dates", and unless it is the "time", add it under "ignore"',
            )
    inputs = [position for position in found.serials if names[position] in layout.features]
    if inputs and len(inputs) < len(layout.features):
        ignored = [*map(table.position, source.ignore), *inputs]
        leaks["serial"] = (
            f"column {key(inputs[0])} is a serial number, which says nothing of new rows; "
            f'add "ignore": [{", ".join(map(key, ignored))}]'
        )
    if refused := {leak: text for leak, text in leaks.items() if leak not in config.allow_leaks}:
        allowed = json.dumps([*config.allow_leaks, *refused])
        raise InputError(
            " to data.train. Also, ".join(refused.values())
            + f' to data.train. If you mean it, add "allow_leaks": {allowed} to data',
            file=table.path,
        )
