"""Finding the files that label a folder's pictures, and their columns of names and labels."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.collection import SPLIT_NAMES, SplitName, role_of
from cnnctl.data.config import ColumnKey, SourceConfig
from cnnctl.data.images.folders import all_files, entries, is_image_name, unwrap
from cnnctl.data.images.name_matching import readings
from cnnctl.data.images.source import part_folders
from cnnctl.data.tables.dialect import open_table
from cnnctl.data.tables.image_names import IMAGE_WORDS, find_file_column, obvious_labels
from cnnctl.data.tables.numbers import MISSING_LABELS
from cnnctl.data.tables.suspects import sample_columns
from cnnctl.data.tables.table import Table, is_table_file

WELL_KNOWN = re.compile(r"metadata\.(csv|jsonl|parquet)|_classes\.csv|\w*annotations\.txt")
"""Hugging Face, Roboflow and Tiny ImageNet give their label files these names."""
TELLING_NAME = re.compile("label|annot|class|truth|target|train|val|test")
OTHER_LABEL_SUFFIXES = (".xml", ".mat", ".pkl", ".yaml", ".yml", ".arff", ".feather")
MAX_TRIED = 8
NO_LABELS = {*MISSING_LABELS, "-1"}
"""A test split whose labels are kept secret has nothing but these."""


class _Wanted(NamedTuple):
    """What a search for label files is looking for."""

    source: SourceConfig
    trained: list[str]
    """The targets of the training table, if there was one."""
    only_well_known: bool


def find_label_files(
    source: SourceConfig, trained: list[str], reporter: Reporter, only_well_known: bool = False
) -> dict[SplitName, SourceConfig]:
    """Return a source for each split of a folder that has label files, or one for such a file.

    The training source has no `target` where its labels could be in several columns.
    """
    wanted, folder = _Wanted(source, trained, only_well_known), Path(source.inputs)
    if not folder.is_dir():
        itself = _as_source(folder, "train", wanted, has_classes=False)
        return {"train": itself} if itself else {}
    if found := _in_or_below(folder, "train", wanted):
        return found
    folders = part_folders(unwrap(folder), said := Reporter())
    if list(folders.values()) == [unwrap(folder)]:
        return {}
    for role in filter(folders.__contains__, SPLIT_NAMES):
        if own := _in_or_below(folders[role], role, wanted):
            found[role] = own["train"]
            wanted = _asking_for(found[role].target, wanted) if role == "train" else wanted
    if not found:
        return {}
    for line in said.lines:
        reporter.notice(line)
    for role, part in folders.items():
        if role in found and (role == "train" or found[role].target is not None):
            continue
        found[role] = SourceConfig(inputs=str(part), group_pattern=source.group_pattern)
        names = {name.lower() for name in entries(unwrap(part))[0]}
        if role != "train" and not names - IMAGE_WORDS:
            reporter.notice(f"{part}: not used, as its images have no labels")
            del found[role]
    return found


def usual_columns(source: SourceConfig) -> dict[str, object]:
    """Choose `file` and `target`: as given, as a well-known file has them, or first and last."""
    if WELL_KNOWN.fullmatch(Path(source.inputs).name.lower()):
        with suppress(InputError):
            found = find_label_files(source, [], Reporter()).get("train", source)
            source = source if found.target is None else found
    return {
        "file": 0 if source.file is None else source.file,
        "target": -1 if source.target is None else source.target,
    }


def _asking_for(target: ColumnKey | list[ColumnKey] | None, wanted: _Wanted) -> _Wanted:
    """Make the other splits look for the same target as the training split has."""
    if isinstance(target, list):
        return wanted._replace(trained=wanted.trained or list(map(str, target)))
    return wanted._replace(source=wanted.source.model_copy(update={"target": target}))


def possible_label_files(folder: Path) -> list[str]:
    """List the files that could hold labels, whether or not their format can be read."""
    names = all_files(folder)
    stems = {Path(name).stem for name in names if is_image_name(name)}
    return [
        name
        for name in names
        if _may_label(name)
        or name.lower().endswith(OTHER_LABEL_SUFFIXES)
        or (is_table_file(Path(name)) and Path(name).stem in stems)
        or (name.lower().endswith(".txt") and _mentions_pictures(folder / name))
    ]


def _mentions_pictures(path: Path) -> bool:
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return sum(map(is_image_name, re.split(r"[\s,;\"]", file.read(4096)))) > 1
    return False


def _may_label(name: str) -> bool:
    name = name.rpartition("/")[2].lower()
    if name.endswith(".txt"):  # Most of these are notes, or the caption of one picture.
        return bool(TELLING_NAME.search(name))
    return is_table_file(Path(name))


def _in_or_below(folder: Path, role: SplitName, wanted: _Wanted) -> dict[SplitName, SourceConfig]:
    """Look for label files in the folder, or in a lone folder inside it."""
    for _ in range(8):
        folders, files = entries(folder)
        others = [name for name in files if not is_image_name(name)]
        paths = [folder / name for name in others if _may_label(name)]
        if paths and (found := _among(paths, role, wanted)):
            return found
        if len(folders) != 1 or len(others) < len(files):
            break
        folder /= folders[0]
    return {}


def _among(paths: list[Path], role: SplitName, wanted: _Wanted) -> dict[SplitName, SourceConfig]:
    has_classes = wanted.source.target is None and _has_class_folders(paths[0].parent)
    known = [path for path in paths if WELL_KNOWN.fullmatch(path.name.lower())]
    if not known and (has_classes or wanted.only_well_known):
        return {}
    found: dict[Path, SourceConfig] = {}
    likeliest = sorted(paths, key=lambda path: not TELLING_NAME.search(path.name.lower()))
    for path in known or likeliest[:MAX_TRIED]:
        try:
            if source := _as_source(path, role, wanted, has_classes):
                found[path] = source
        except InputError:
            if known and not has_classes:
                raise
    found = {path: each for path, each in found.items() if each.target is not None} or found
    by_role = {own: each for path, each in found.items() if (own := role_of(path.stem))}
    if "train" in by_role and len(by_role) == sum(bool(role_of(path.stem)) for path in found):
        asked = set(by_role["train"].target_columns)
        return {
            own: each
            for own, each in by_role.items()
            if own == "train" or asked.intersection(each.target_columns)
        }
    if len(found) > 1:
        names = listing([path.name for path in found])
        raise InputError(f"holds the tables {names}; name the one to use", file=paths[0].parent)
    return {"train": found.popitem()[1]} if found else {}


def _has_class_folders(folder: Path) -> bool:
    training = part_folders(unwrap(folder), Reporter())["train"]
    names = [name.lower() for name in entries(unwrap(training))[0] if role_of(name) is None]
    return len(names) > 1 or (
        training != unwrap(folder) and names == ["good"]
    )  # MVTec AD has this.


def _as_source(
    path: Path, role: SplitName, wanted: _Wanted, has_classes: bool
) -> SourceConfig | None:
    source = wanted.source.model_copy(update={"inputs": str(path)})
    table = open_table(source, Reporter())
    columns, positions = sample_columns(table), range(len(table.names))
    if table.names[0] == "input" and "confidence" in table.names:  # `predict` has written this.
        return None
    if source.file is not None:
        positions = range(first := table.position(source.file), first + 1)
    if not (found := find_file_column(table, columns, positions, role)):
        return None
    file, folder = found
    targets = _targets(table, columns, file, wanted)
    if has_classes and (not targets or _follow_folders(table, columns, file, targets)):
        return None
    target = targets if len(targets) > 1 else next(iter(targets), None)
    return source.model_copy(
        update={"file": file, "folder": source.folder or str(folder), "target": target}
    )


def _targets(table: Table, columns: list[list[str]], file: int, wanted: _Wanted) -> list[ColumnKey]:
    own = [table.names[position] for position in obvious_labels(table, columns, file)]
    if len(own) > 1 and len(wanted.trained) > 1 and wanted.source.target is None:
        # There is a column for each class, and a split need not have them all.
        return [name for name in table.names if name in own or name in wanted.trained]
    keys: list[ColumnKey] = wanted.source.target_columns or [*wanted.trained]
    with suppress(InputError):
        if keys:
            cells = set().union(*(columns[table.position(key)] for key in keys))
            return keys if cells - NO_LABELS else []
    is_another_question = wanted.source.target is not None
    return [] if is_another_question else [*own]


def _follow_folders(
    table: Table, columns: list[list[str]], file: int, targets: list[ColumnKey]
) -> bool:
    """Whether the pictures in each folder have one label, so that the folders say it all."""
    folders = [readings(cell)[0].rpartition("/")[0] for cell in columns[file]]
    labels = [columns[table.position(key)] for key in targets]
    return "" in folders or len(set(zip(folders, *labels, strict=True))) == len(set(folders))
