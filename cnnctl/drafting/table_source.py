"""Deciding for `init` what each column of a table is: a target, an input, a split key, or unused.

The decisions go into `source`, the config's entry for the table, and their reasons into the
`Draft`, the config being built. `Suspects` are the columns that could leak the target: serial
numbers, group ids, times and a column that names the split.
"""

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.collection import TRAIN_ONLY
from cnnctl.data.config import SourceConfig
from cnnctl.data.discover.label_columns import find_file_column, obvious_labels
from cnnctl.data.discover.manifest_file import manifest_columns
from cnnctl.data.normalization import flat_picture
from cnnctl.data.shortcuts.search import ShortcutError
from cnnctl.data.tables.dialect import ExpectedSchema, open_table
from cnnctl.data.tables.picture_rows import has_row_per_label
from cnnctl.data.tables.suspects import Suspects, find_suspects, sample_columns
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.totals import without_totals
from cnnctl.data.tables.uses import Uses, choose_uses, label_columns
from cnnctl.drafting.dates import choose_dates
from cnnctl.drafting.draft import Draft, Fields
from cnnctl.drafting.targets import (
    ask_for_target,
    describe_targets,
    settle_task,
    target_positions,
)
from cnnctl.tasks import TaskName, task_named
from cnnctl.tasks.choice import WITH_ROW_PER_LABEL


def describe_table(
    draft: Draft, source: Fields, typed: list[str], task: TaskName | None, has_test: bool
) -> None:
    """Fill in the target, the split, the dates and the columns to ignore, and explain each.

    `typed` holds the values of `--target`.
    """
    named = [name for name in typed if not name.removeprefix("-").isdecimal()]
    known = ExpectedSchema(named, unique=named)
    table = open_table(SourceConfig(**source), Reporter(), known, hold=True)
    if table.file.sheet:
        source["sheet"] = table.file.sheet
        draft.explain("sheet", table.file.sheet)
    table = without_totals(table, Reporter())
    columns = sample_columns(table)
    targets = target_positions(table, typed)
    if not targets and not (task and "nothing" in task_named(task).targets.annotations):
        pictures = find_file_column(table, columns, range(len(columns)), "train")
        if not (targets := obvious_labels(table, columns, pictures[0]) if pictures else []):
            raise InputError(ask_for_target(table, columns), file=table.path)
        draft.explain("target", listing(_keys(table, targets)))
    if targets:
        keys = _keys(table, targets)
        source["target"] = keys if len(keys) > 1 else keys[0]
    describe_targets(draft, source, table, targets, task)
    inputs = [position for position in range(len(table.names)) if position not in targets]
    suspects = find_suspects(table, columns, inputs, targets[0] if targets else None)
    packed = table.file.spread_columns
    if found := None if packed else find_file_column(table, columns, inputs, "train"):
        source |= {"file": _keys(table, [found[0]])[0], "folder": str(found[1])}
        draft.explain("images", f"named by column {table.names[found[0]]}, in {found[1]}")
        inputs.remove(found[0])
        other = None if task or len(targets) != 1 else WITH_ROW_PER_LABEL.get(draft.task)
        if other and has_row_per_label(columns[found[0]], columns[targets[0]]):
            settle_task(draft, None, other)
    marking = _describe_split(draft, source, table, suspects, has_test)
    if not has_test and any(set(cells) == {TRAIN_ONLY} for cells in columns):
        draft.data["train_rate"] = 1
        draft.explain("split", f'none is tested on, since every row says "{TRAIN_ONLY}"')
    inputs = [position for position in inputs if position not in marking]
    if found:
        used = {"split"} if manifest_columns(table.path) else set()
        if inputs := [position for position in inputs if table.names[position] not in used]:
            draft.explain("ignored", f"{listing(_keys(table, inputs))} (the images are the input)")
        return
    if packed and flat_picture((len(packed),)):
        if others := _keys(table, [position for position in inputs if position not in packed]):
            source["ignore"] = others
            draft.explain("ignored", f"{listing(others)} (the pixels are the input)")
        return
    time = [table.position(source["time"])] if "time" in source else []
    dates, unused = choose_dates(draft, table, columns, [*time, *inputs], suspects)
    lists = {"dates": dates, "ignore": [position for position in unused if position not in time]}
    source |= {key: _keys(table, positions) for key, positions in lists.items() if positions}
    inputs = [position for position in inputs if position not in (*dates, *unused)]
    uses = choose_uses(table, columns, inputs)
    unfit = {
        *suspects.serials,
        *suspects.groups,
        suspects.split_column,
        suspects.time,
        *uses.ignore,
    }
    uses.ignore = [position for position in inputs if position in unfit]
    uses.text = [position for position in uses.text if position not in unfit]
    _describe_inputs(draft, source, table, uses)
    usable = [position for position in inputs if position not in unfit]
    if not targets and (labels := label_columns(table, columns, usable)):
        source["ignore"] = [*source.get("ignore", []), *_keys(table, labels)]
        hint = draft.task_object.targets.use_of_labels
        draft.explain("labels", f"{listing(_keys(table, labels))}: not among the inputs{hint}")


def leave_out_giveaways(draft: Draft, error: ShortcutError) -> None:
    """Ignore the columns that give the target away, or raise the error again if it names none."""
    if not error.columns:
        raise error
    source, names = draft.sources["train"], [each.by for each in error.columns]
    source["ignore"] = [*source.get("ignore", []), *names]
    lines = [f"{each.by}, left out since it {each.giveaway}" for each in error.columns]
    earlier = draft.choices.get("giveaways", "").splitlines()
    draft.explain("giveaways", "\n".join([*earlier, *lines]))


def _describe_split(
    draft: Draft, source: Fields, table: Table, found: Suspects, has_test: bool
) -> list[int]:
    """Choose how to split the table, and return the columns that the split uses."""
    marking, reasons = {}, []
    if found.split_column is not None and not has_test:
        marking["split_column"] = found.split_column
        reasons.append(f"the table's own, from column {table.names[found.split_column]}")
    if found.groups:
        marking["group"] = found.groups[0]
        name = table.names[found.groups[0]]
        by_group = f"by {name}, so that none is both trained and tested on"
        reasons.append(f"any further one by {name}" if reasons or has_test else by_group)
    if found.time is not None and (found.groups_drift or not found.groups):
        marking["time"] = found.time
        reasons.append(
            f"in the order of {table.names[found.time]}: the past trains, the future tests"
        )
    elif found.drifts and not found.groups:
        draft.data["split"] = "ordered"
        reasons.append("in the rows' order, as they follow in time: the first train, the last test")
    source |= dict(zip(marking, _keys(table, list(marking.values())), strict=True))
    if reasons:
        draft.explain("split", "; ".join(reasons))
    return list(marking.values())


def _describe_inputs(draft: Draft, source: Fields, table: Table, uses: Uses) -> None:
    """Record which columns are ignored, and which hold numbers that are really categories."""
    if uses.ignore or uses.mixed:
        ignored = _keys(table, sorted([*uses.ignore, *uses.mixed]))
        source["ignore"] = [*source.get("ignore", []), *ignored]
    if uses.ignore:
        names = listing(_keys(table, sorted(uses.ignore)))
        draft.explain("ignored", f"{names} (identifiers, serial numbers or free text)")
    if uses.mixed:
        mixed = [f"{table.names[position]} ({cell[:20]})" for position, cell in uses.mixed.items()]
        draft.explain(
            "also ignored" if uses.ignore else "ignored",
            f"{listing(mixed)}: numbers mixed with text or other units; correct those to use them",
        )
    if uses.text:
        source["text"] = _keys(table, sorted(uses.text))
        draft.explain("categories", f"{listing(source['text'])} (although they hold numbers)")


def _keys(table: Table, positions: list[int]) -> list[str | int]:
    """Return columns as a config refers to them: by name, or by position if there is no header."""
    return [table.names[position] if table.has_header else position for position in positions]
