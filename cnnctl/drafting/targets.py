"""Finding a table's target columns for `init`, and the task that their values call for.

The results go into the `Draft`, the config being built, and into `source`, its entry for the table.
"""

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted
from cnnctl.data.collection import letter_words
from cnnctl.data.discover.manifest_file import manifest_columns
from cnnctl.data.tables.numbers import MISSING_LABELS, MISSING_NUMBERS, Notation, parse_column
from cnnctl.data.tables.table import Table
from cnnctl.drafting.draft import Draft, Fields
from cnnctl.tasks import TaskName, task_named
from cnnctl.tasks.choice import Choice, task_for_values

CLASS_WORDS = {"label", "labels", "class", "category"}


def settle_task(draft: Draft, stated: TaskName | None, choice: Choice | None) -> None:
    """Set the task that the user stated, or else the one that was chosen from the data."""
    settled = Choice(stated, "as asked") if stated else choice
    assert settled is not None
    draft.task = settled.task
    draft.explain("task", f"{settled.task} ({settled.reason})")


def target_positions(table: Table, typed: list[str]) -> list[int]:
    """Return the columns that `--target a --target b` or `--target a,b` names."""
    names = [
        name for text in typed for name in ([text] if text in table.names else text.split(","))
    ]
    return list(dict.fromkeys(map(table.typed_position, names)))


def ask_for_target(table: Table, columns: list[list[str]]) -> str:
    """Return a request for `--target` that shows each column's first values."""
    lines = [
        f"  {name}: {' | '.join(cell[:20] for cell in list(dict.fromkeys(cells))[:4])}"
        for name, cells in zip(table.names, columns, strict=False)
    ]
    if len(lines) > 60:
        lines[20:-20] = [f"  ({len(lines) - 40:,} more)"]
    heading = "name the column to predict with --target; the columns and their first values are"
    return "\n".join([heading, *lines])


def describe_targets(
    draft: Draft, source: Fields, table: Table, positions: list[int], task: TaskName | None
) -> None:
    """Settle the task from the target columns, and what becomes of rows without a target."""
    if not positions or (task and "labels" not in task_named(task).targets.annotations):
        settle_task(draft, task, task_for_values(None))
        return
    cells = np.concatenate([np.array([b.text(p) for p in positions]).T for b in table.blocks()])
    missing = np.isin(cells, list(MISSING_LABELS)).any(axis=1)
    if missing.all():
        raise InputError("the target is missing in every row; name another", file=table.path)
    values = as_numbers_if_possible(cells[~missing], list(map(table.notation, positions)))
    is_named_class = bool(CLASS_WORDS.intersection(letter_words(table.names[positions[0]])))
    unit = table.notation(positions[0]).unit or ""
    is_manifest = bool(manifest_columns(table.path))
    choice = task_for_values(
        values, is_named_class=is_named_class, unit=unit, is_manifest=is_manifest
    )
    settle_task(draft, task, choice)
    reading = draft.task_object.targets.cells
    assert reading is not None
    if reading.may_be_empty and len(positions) == 1:
        missing &= cells[:, 0] != ""
    elif reading.as_numbers or len(positions) > 1:
        missing = np.isin(np.strings.lower(cells), list(MISSING_NUMBERS)).any(axis=1)
    if missing.any():
        source["missing_targets"] = "drop"
        could_be_class = not reading.as_numbers and (cells[missing] != "").any()
        hint = f'; if {max(cells[missing, 0])} is a class, set "missing_targets": "class"'
        dropped = f"{counted(int(missing.sum()), 'row')} without a target"
        draft.explain("dropped", dropped + hint * bool(could_be_class))


def as_numbers_if_possible(cells: Array, notations: list[Notation]) -> Array:
    """Parse the cells if nearly all are numbers. Loading will report a stray text among them.

    `notations` says how each column writes numbers, such as its decimal mark and unit.
    """
    texts = cells.reshape(-1).tolist()
    if any(len(text) > 1 and text[0] == "0" and text.isdecimal() for text in set(texts)):
        return cells  # These are codes such as 007.
    if any(notation.has_lists for notation in notations):
        return cells
    columns = zip(cells.T.tolist(), notations, strict=True)
    numbers = np.column_stack(
        [parse_column(each.without_units(column), each.decimal) for column, each in columns]
    )
    is_finite = np.isfinite(numbers).all(axis=1)
    are_numbers = is_finite.sum() > 0.95 * (~np.isnan(numbers).any(axis=1)).sum()
    return numbers[is_finite] if are_numbers or cells.shape[1] > 1 else cells
