"""The `data` sources and the task for the paths that a user names."""

from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.arrays.series import SeriesFile, is_series_file
from cnnctl.data.arrays.source import open_arrays, series_parts
from cnnctl.data.collection import Collection, role_of
from cnnctl.data.config import SourceConfig
from cnnctl.data.images.folders import entries, is_image_name
from cnnctl.data.images.source import open_folders
from cnnctl.data.normalization import flat_picture
from cnnctl.data.opening import kind_of, read_side
from cnnctl.data.tables.dialect import Precedent, open_table
from cnnctl.data.tables.formats.spread import SpreadFile
from cnnctl.data.tables.image_names import find_file_column, obvious_labels
from cnnctl.data.tables.numbers import MISSING_LABELS, MISSING_NUMBERS, Notation, parse_column
from cnnctl.data.tables.picture_rows import has_row_per_label
from cnnctl.data.tables.suspects import Suspects, find_suspects, sample_columns
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.totals import without_totals
from cnnctl.data.tables.uses import Uses, choose_uses, label_columns
from cnnctl.init.dates import choose_dates
from cnnctl.init.draft import Draft, Fields
from cnnctl.init.labelled_folders import (
    as_whole_folder,
    refuse_unread_labels,
    spans_parts,
    training_labels,
)
from cnnctl.init.tasks import infer_task
from cnnctl.tasks import TaskName, task_named
from cnnctl.tasks.good_labels import is_good_name

LABEL_TABLES = (".csv", ".tsv")


def choose_sources(
    draft: Draft,
    path: Path,
    targets: list[str],
    task: TaskName | None,
    test: Path | None,
    reading: Fields | None = None,
) -> None:
    """Fill in the draft's task and sources. `reading` has keys such as `sheet`."""
    folder = path.resolve()
    labels, has_parts = training_labels(draft, folder, task, targets)
    path = labels or _label_table(folder, bool(targets))
    source: Fields = {"inputs": str(path)}
    source |= {key: value for key, value in (reading or {}).items() if value is not None}
    draft.sources["train"] = source
    if kind_of(path) == "table":
        _describe_table(draft, source, targets, task, test is not None or has_parts)
        if has_parts or (labels and spans_parts(source)):
            as_whole_folder(source, folder, bool(targets))
    else:
        _describe_other(draft, source, targets, task)
    if test is not None:
        draft.sources["test"] = _test_source(source, _label_table(test.resolve(), "file" in source))
    elif is_series_file(path):
        parts = series_parts(path.parent, path.stem)
        if parts.get("train") == path and "test" in parts:
            draft.sources["test"] = {"inputs": str(parts["test"])}
            draft.explain("split", f"the set's own, with {parts['test'].name} to test on")


def _label_table(path: Path, is_wanted: bool) -> Path:
    """The table in a folder whose images are labelled by it, or else the path itself."""
    if kind_of(path) != "images" or not path.is_dir():
        return path
    folders, files = entries(path)
    tables = [name for name in files if name.lower().endswith(LABEL_TABLES)]
    if not tables or (not is_wanted and _has_class_folders(path, folders)):
        return path
    if len(tables) > 1:
        raise InputError(f"holds the tables {listing(tables)}; name the one to use", file=path)
    return path / tables[0]


def _has_class_folders(path: Path, folders: list[str]) -> bool:
    parts = [name for name in folders if role_of(name) == "train"]
    if parts and not any(map(is_image_name, entries(path / parts[0])[1])):
        return True
    return sum(role_of(name) is None for name in folders) > 1


def _wants_targets(stated: TaskName | None) -> bool:
    return stated is None or task_named(stated).has_targets


def _settle_task(
    draft: Draft, stated: TaskName | None, values: Array | None, are_codes: bool
) -> None:
    if stated:
        draft.task, reason = stated, "as asked"
    elif values is None:
        draft.task, reason = "autoencoder", "the data has no targets"
    else:
        draft.task, reason = infer_task(values, are_codes)
    draft.explain("task", f"{draft.task} ({reason})")


def _describe_other(
    draft: Draft, source: Fields, targets: list[str], task: TaskName | None
) -> None:
    """Arrays, for which `--target` names a file, and folders of images."""
    path = Path(source["inputs"])
    if kind_of(path) == "images":
        if targets or not path.is_dir():
            raise InputError(
                "give a folder of class folders, or a table of image names with --target", file=path
            )
        parts = open_folders(path, _wants_targets(task), Reporter())
    else:
        parts = open_arrays(SourceConfig(inputs=str(path)), with_targets=not targets)
    first = parts.get("train") or next(iter(parts.values()))
    raw = first.targets
    if targets:
        if len(targets) > 1 or not Path(targets[0]).is_file():
            raise InputError("has no columns; for arrays, --target names a file", file=path)
        source["targets"] = str(Path(targets[0]).resolve())
        raw = read_side(Path(targets[0]), task_named("classification"), Reporter())
    values = None if raw is None else raw.values
    if kind_of(path) == "images" and not task and _are_good(first, parts.get("test")):
        draft.task = "anomaly"
        draft.explain("task", "anomaly (there are only good pictures to train on)")
        return
    if kind_of(path) == "images" and not task and (values is None or len(np.unique(values)) < 2):
        refuse_unread_labels(path)
    if values is not None and kind_of(path) == "images" and not task:
        draft.explain("task", "classification (a folder for each class)")
        return
    if values is not None and isinstance(first.inputs, SeriesFile) and not (task or targets):
        draft.task = "classification" if values.dtype.kind == "U" else "regression"
        draft.explain("task", f"{draft.task} (as the file's header says)")
        return
    if values is not None and values.dtype.kind == "U" and targets:
        values = _as_numbers_if_possible(values, [Notation()] * values.shape[1])
    _settle_task(draft, task, values, values is not None and values.dtype.kind in "iu")


def _are_good(train: Collection, test: Collection | None) -> bool:
    """By their folder's name or, if they lie loose, by that of a folder in the test part."""
    if train.targets:
        return all(map(is_good_name, train.targets.labels({})[0]))
    return bool(test and test.targets and any(map(is_good_name, test.targets.labels({})[0])))


def _describe_table(
    draft: Draft, source: Fields, typed: list[str], task: TaskName | None, has_test: bool
) -> None:
    named = [name for name in typed if not name.removeprefix("-").isdecimal()]
    known = Precedent(named, unique=named)
    table = open_table(SourceConfig(**source), Reporter(), known, hold=True)
    if table.file.sheet:
        source["sheet"] = table.file.sheet
        draft.explain("sheet", table.file.sheet)
    table = without_totals(table, Reporter())
    columns = sample_columns(table)
    targets = _target_positions(table, typed)
    if not targets and _wants_targets(task) and not (task and task_named(task).usual_label):
        pictures = find_file_column(table, columns, range(len(columns)), "train")
        if not (targets := obvious_labels(table, columns, pictures[0]) if pictures else []):
            raise InputError(_ask_for_target(table, columns), file=table.path)
        draft.explain("target", listing(_keys(table, targets)))
    if targets:
        keys = _keys(table, targets)
        source["target"] = keys if len(keys) > 1 else keys[0]
    _describe_targets(draft, source, table, targets, task)
    inputs = [position for position in range(len(table.names)) if position not in targets]
    suspects = find_suspects(table, columns, inputs, targets[0] if targets else None)
    packed = table.file.positions if isinstance(table.file, SpreadFile) else None
    if found := None if packed else find_file_column(table, columns, inputs, "train"):
        source |= {"file": _keys(table, [found[0]])[0], "folder": str(found[1])}
        draft.explain("images", f"named by column {table.names[found[0]]}, in {found[1]}")
        inputs.remove(found[0])
        is_single = not task and draft.kind.has_classes and len(targets) == 1
        if is_single and has_row_per_label(columns[found[0]], columns[targets[0]]):
            draft.task = "multilabel"
            draft.explain("task", "multilabel (a picture has a row for each of its labels)")
    marking = _describe_split(draft, source, table, suspects, has_test)
    inputs = [position for position in inputs if position not in marking]
    if found:
        if inputs:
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
        hint = (
            "; as --target it keeps faulty rows out of training" if draft.kind.usual_label else ""
        )
        draft.explain("labels", f"{listing(_keys(table, labels))}: not among the inputs{hint}")


def _describe_split(
    draft: Draft, source: Fields, table: Table, found: Suspects, has_test: bool
) -> list[int]:
    """Give the columns that it uses."""
    marking, reasons = {}, []
    if found.split_column is not None and not has_test:
        marking["split_column"] = found.split_column
        reasons.append(f"the table's own, from column {table.names[found.split_column]}")
    if found.groups:
        marking["group"] = found.groups[0]
        name = table.names[found.groups[0]]
        by_group = f"by {name}, so that none is both trained and tested on"
        reasons.append(f"any further one by {name}" if reasons or has_test else by_group)
    elif found.time is not None:
        marking["time"] = found.time
        reasons.append(
            f"in the order of {table.names[found.time]}: the past trains, the future tests"
        )
    elif found.drifts:
        draft.data["split"] = "ordered"
        reasons.append("in the rows' order, as they follow in time: the first train, the last test")
    source |= dict(zip(marking, _keys(table, list(marking.values())), strict=True))
    if reasons:
        draft.explain("split", "; ".join(reasons))
    return list(marking.values())


def _describe_inputs(draft: Draft, source: Fields, table: Table, uses: Uses) -> None:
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


def _target_positions(table: Table, typed: list[str]) -> list[int]:
    """`--target a --target b` and `--target a,b` both name two columns."""
    names = [
        name for text in typed for name in ([text] if text in table.names else text.split(","))
    ]
    return list(dict.fromkeys(map(table.typed_position, names)))


def _keys(table: Table, positions: list[int]) -> list[str | int]:
    return [table.names[position] if table.has_header else position for position in positions]


def _ask_for_target(table: Table, columns: list[list[str]]) -> str:
    lines = [
        f"  {name}: {listing([cell[:20] for cell in list(dict.fromkeys(cells))[:4]])}"
        for name, cells in zip(table.names, columns, strict=False)
    ]
    if len(lines) > 60:
        lines[20:-20] = [f"  ({len(lines) - 40:,} more)"]
    heading = "name the column to predict with --target; the columns and their first values are"
    return "\n".join([heading, *lines])


def _describe_targets(
    draft: Draft, source: Fields, table: Table, positions: list[int], task: TaskName | None
) -> None:
    if not positions or not _wants_targets(task):
        _settle_task(draft, task, None, are_codes=False)
        return
    cells = np.concatenate([np.array([b.text(p) for p in positions]).T for b in table.blocks()])
    missing = np.isin(cells, list(MISSING_LABELS)).any(axis=1)
    if missing.all():
        raise InputError("the target is missing in every row; name another", file=table.path)
    values = _as_numbers_if_possible(cells[~missing], list(map(table.notation, positions)))
    _settle_task(draft, task, values, are_codes=False)
    unit = table.notation(positions[0]).unit
    if unit and not task and values.dtype.kind == "f" and len(np.unique(values)) > 2:
        draft.task = "regression"
        draft.explain("task", f"regression (the target is an amount in {unit})")
    if draft.kind.takes_empty and len(positions) == 1:
        missing &= cells[:, 0] != ""
    elif draft.kind.takes_numbers or len(positions) > 1:
        missing = np.isin(np.strings.lower(cells), list(MISSING_NUMBERS)).any(axis=1)
    if missing.any():
        source["missing_targets"] = "drop"
        could_be_class = draft.kind.has_classes and (cells[missing] != "").any()
        hint = f'; if {max(cells[missing, 0])} is a class, set "missing_targets": "class"'
        dropped = f"{counted(int(missing.sum()), 'row')} without a target"
        draft.explain("dropped", dropped + hint * bool(could_be_class))


def _as_numbers_if_possible(cells: Array, notations: list[Notation]) -> Array:
    """Numbers, if nearly all cells are; a stray text among them is for loading to report."""
    texts = cells.reshape(-1).tolist()
    if any(len(text) > 1 and text[0] == "0" and text.isdecimal() for text in set(texts)):
        return cells  # codes such as 007
    if any(notation.has_lists for notation in notations):
        return cells
    columns = zip(cells.T.tolist(), notations, strict=True)
    numbers = np.column_stack(
        [parse_column(each.without_units(column), each.decimal) for column, each in columns]
    )
    is_finite = np.isfinite(numbers).all(axis=1)
    are_numbers = is_finite.sum() > 0.95 * (~np.isnan(numbers).any(axis=1)).sum()
    return numbers[is_finite] if are_numbers or cells.shape[1] > 1 else cells


def _test_source(train: Fields, path: Path) -> Fields:
    """A test table finds its columns by the training table's names, so it needs just its images."""
    source: Fields = {"inputs": str(path)}
    if "file" in train and kind_of(path) == "table":
        table = open_table(SourceConfig(inputs=str(path)), Reporter())
        position = table.position(train["file"])
        if found := find_file_column(table, sample_columns(table), [position], "test"):
            source["folder"] = str(found[1])
    return source
