"""Working out the task and the data entries of a config from the paths given to `init`.

A source is one such entry, like `data.train`. The results go into the `Draft`, the config being
built. For pictures, `discover` finds the folder's arrangement (its layout) and returns a manifest:
rows of picture, label, mask and split.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.archives import on_disk
from cnnctl.data.arrays.files import is_array_file
from cnnctl.data.arrays.series import SeriesFile, is_series_file
from cnnctl.data.arrays.source import open_arrays, series_files
from cnnctl.data.collection import Annotation
from cnnctl.data.config import SourceConfig
from cnnctl.data.discover.label_files import read_label_file
from cnnctl.data.discover.listing import Query
from cnnctl.data.discover.manifest_file import manifest_columns, write_manifest
from cnnctl.data.discover.refusal import NoLayoutError, none_found
from cnnctl.data.discover.search import Discovery, discover, discover_table, speaks_for_folder
from cnnctl.data.images.folders import all_files
from cnnctl.data.kinds import kind_of, require_present
from cnnctl.data.masks.formats.yolo import is_description
from cnnctl.data.opening import read_side
from cnnctl.data.tables.numbers import Notation
from cnnctl.data.tables.source import TargetCells
from cnnctl.drafting.draft import Draft, Fields
from cnnctl.drafting.table_source import describe_table
from cnnctl.drafting.targets import as_numbers_if_possible, settle_task
from cnnctl.tasks import TaskName, task_named
from cnnctl.tasks.choice import task_for_header, task_for_pictures, task_for_values


@dataclass(frozen=True)
class DataRequest:
    """The options of `init` that concern the data."""

    data: Path
    targets: list[str] = field(default_factory=list)
    task: TaskName | None = None
    test: Path | None = None
    masks: Path | None = None
    test_masks: Path | None = None
    void: tuple[str, ...] = ()
    reading: Fields = field(default_factory=dict)
    """Options for reading a table, such as `sheet`."""
    manifest: Path | None = None
    """Where to write the manifest as a CSV file."""
    boxes: Path | None = None
    test_boxes: Path | None = None


def find_data(draft: Draft, request: DataRequest) -> dict[str, Any]:
    """Fill in the draft's task and sources, and return the `layout` and the counts of `files`."""
    request = _on_disk(request, draft.reporter)
    wanted, path = _wanted(request), request.data
    source: Fields = {"inputs": str(path)}
    source |= {key: value for key, value in request.reading.items() if value is not None}
    if named := _named(request.masks, request.boxes):
        source |= named
    elif {"masks", "boxes"}.intersection(wanted):
        source |= speaks_for_folder(path, "masks" if "masks" in wanted else "boxes")
    draft.sources["train"] = source
    found: Discovery | None = None
    is_manifest = request.targets in ([], ["label"]) and manifest_columns(path)
    is_annotated = "masks" in source or "boxes" in source
    if is_annotated or kind_of(Path(source["inputs"])) == "images" or is_manifest:
        found = _describe_pictures(draft, source, request, wanted)
    elif wanted in (("masks",), ("boxes",)):
        raise InputError(none_found(wanted[0]), file=path)
    elif kind_of(path) == "table":
        describe_table(draft, source, request.targets, request.task, request.test is not None)
        found = discover_table(SourceConfig(**source)) if "file" in source else None
    else:
        _describe_arrays(draft, source, request)
    if request.test:
        draft.sources["test"] = _test_source(source, request.test)
        draft.sources["test"] |= _named(request.test_masks, request.test_boxes)
    if request.void:
        draft.data["void"] = [int(mark) if mark.isdecimal() else mark for mark in request.void]
    if found:
        return _account(draft, found, request.manifest)
    if request.manifest:
        raise InputError("is for pictures in files, which this data lacks", place="--manifest")
    names = all_files(path) if path.is_dir() else []
    others = sum(not (is_array_file(path / name) or is_series_file(path / name)) for name in names)
    files = {"inputs": max(len(names) - others, 1), "annotations": 0}
    return {"layout": kind_of(path), "files": files | ({"not an array": others} if others else {})}


def _on_disk(request: DataRequest, reporter: Reporter) -> DataRequest:
    """Make the paths absolute and unpack their zips. The written config names the zips again."""
    paths: Fields = {}
    for key in ("data", "test", "masks", "test_masks", "boxes", "test_boxes"):
        if path := getattr(request, key):
            require_present(unpacked := on_disk(path, reporter))
            paths[key] = unpacked.resolve()
    return replace(request, **paths)


def _named(masks: Path | None, boxes: Path | None) -> Fields:
    """Return the keys of a source for the annotations that the user has named."""
    return {key: str(path) for key, path in {"masks": masks, "boxes": boxes}.items() if path}


def _wanted(request: DataRequest) -> tuple[Annotation, ...]:
    """Return the kinds of annotation that the user's options allow the data to have."""
    if not request.test and (named := _named(request.test_masks, request.test_boxes)):
        option = f"--test-{min(named)}"
        raise InputError("needs --test, the pictures that they belong to", place=option)
    wanted = ("labels",) if request.targets else tuple(Query().wanted)
    if request.task:
        wanted = task_named(request.task).targets.annotations
    if request.boxes or request.test_boxes or wanted == ("boxes",):
        is_mixed = request.masks or request.test_masks or request.void or request.targets
        if is_mixed or "boxes" not in wanted:
            raise InputError(
                "boxes are for detection, which takes no masks, --void, --target or other --task"
            )
        return ("boxes",)
    if request.masks or request.test_masks or request.void or wanted == ("masks",):
        if request.targets or "masks" not in wanted:
            raise InputError("masks are for segmentation, which takes no --target or other --task")
        return ("masks",)
    return wanted


def _describe_pictures(
    draft: Draft, source: Fields, request: DataRequest, wanted: tuple[Annotation, ...]
) -> Discovery:
    """Find the layout of a folder or read a manifest, and choose the task."""
    if request.targets:
        source["target"] = request.targets[0].split(",")[0]
    try:
        found = discover(Query(wanted, SourceConfig(**source)), draft.reporter)
        choice = task_for_pictures(found.manifest, found.annotation)
        if not (choice or request.task or found.manifest.tables):
            labels, is_manifest = _labels_of(found), found.layout == "manifest"
            choice = task_for_values(labels, is_named_class=True, is_manifest=is_manifest)
    except NoLayoutError as error:
        if request.manifest:
            write_manifest(request.manifest, error.template, error.columns)
            draft.reporter.notice(f"Wrote {request.manifest}, to fill in")
        raise
    if found.layout == "manifest":
        source.pop("target", None)
    if found.annotation == "boxes" and "masks" in source:  # The user gave only a file.
        source["boxes"] = source.pop("masks")
    elif is_description(source.get("masks")):  # Segmentation finds its `data.yaml` by itself.
        del source["masks"]
    if "train" in found.manifest.tables:
        _describe_label_table(draft, source, request, found, choice and choice.task)
    if choice or request.task:
        settle_task(draft, request.task, choice)
    return found


def _labels_of(found: Discovery) -> Array:
    """Return the training labels, and refuse a folder in which they do not settle the task."""
    labels = [row.label for row in found.manifest.rows if row.split == "train" and row.label]
    if len(set(labels)) < 2:
        raise NoLayoutError(found.listing, [])
    if marked := sorted({str(row.label) for row in found.manifest.rows if row.mask}):
        reason = (
            f"only the pictures in {listing(marked, 3)} have masks; give --task classification if "
            "the folders are classes, --task anomaly if the others are good, or one with --masks"
        )
        raise NoLayoutError(found.listing, [reason])
    return as_numbers_if_possible(np.array(labels)[:, None], [Notation()])


def _describe_label_table(
    draft: Draft, source: Fields, request: DataRequest, found: Discovery, task: TaskName | None
) -> None:
    """Settle the target, the task and the split from the table of the training pictures."""
    table, splits = found.manifest.tables["train"], {row.split for row in found.manifest.rows}
    own: Fields = source | {"inputs": table.inputs}
    typed = [str(table.target)] if found.layout == "manifest" else request.targets
    has_test = request.test is not None or len(splits) > 1
    describe_table(draft, own, typed, request.task or task, has_test)
    if found.layout == "manifest":
        keys = ("missing_targets",) if table.group else ("missing_targets", "group", "time")
        source |= {key: own[key] for key in keys if key in own}
    elif len(splits) == 1:
        source |= own
    else:  # The folder stands for the table of each split.
        source |= {key: own[key] for key in own.keys() - {"inputs", "file", "folder", "sheet"}}
        if isinstance(source.get("target"), list) and not request.targets:
            del source["target"]  # A split need not have a column for every class.


def _describe_arrays(draft: Draft, source: Fields, request: DataRequest) -> None:
    """Choose the task for arrays, for which `--target` names a file."""
    path, targets = request.data, request.targets
    parts = open_arrays(SourceConfig(inputs=str(path)), with_targets=not targets)
    first = parts.get("train") or next(iter(parts.values()))
    values = first.targets.values if first.targets else None
    if targets:
        if len(targets) > 1 or not Path(targets[0]).is_file():
            raise InputError("has no columns; for arrays, --target names a file", file=path)
        source["targets"] = str(Path(targets[0]).resolve())
        values = read_side(Path(targets[0]), TargetCells(), Reporter()).values
        if values.dtype.kind == "U":
            values = as_numbers_if_possible(values, [Notation()] * values.shape[1])
    if values is not None and isinstance(first.inputs, SeriesFile) and not targets:
        choice = task_for_header(values)
    else:
        choice = task_for_values(values, values is not None and values.dtype.kind in "iu")
    settle_task(draft, request.task, choice)
    files = series_files(path.parent, path.stem) if is_series_file(path) else {}
    if not request.test and files.get("train") == path and "test" in files:
        draft.sources["test"] = {"inputs": str(files["test"])}
        draft.explain("split", f"the set's own, with {files['test'].name} to test on")


def _test_source(train: Fields, path: Path) -> Fields:
    """Return the source for `--test`. A table finds its columns by the training table's names."""
    source: Fields = {"inputs": str(path)}
    if "file" in train and kind_of(path) == "table":
        query = Query(source=SourceConfig(inputs=str(path), file=train["file"]))
        if file := read_label_file(path, query, "test"):
            source["folder"] = file.source.folder
    return source


def _account(draft: Draft, found: Discovery, destination: Path | None) -> dict[str, Any]:
    """Record the layout and the number of files in each role, and write the manifest if asked."""
    counts = {role: len(names) for role, names in found.files.items()}
    inputs, annotations, *others = counts.items()
    lines = [f"{counted(inputs[1], 'input')}, {counted(annotations[1], 'annotation')}"]
    lines += [f"{count:,} left out ({reason})" for reason, count in others]
    draft.explain("layout", found.layout)
    draft.explain("files", "\n".join(lines))
    if destination:
        manifest = draft.task_object.targets.for_writing(found.manifest, draft.sources["train"])
        write_manifest(destination, manifest)
        draft.explain("manifest", str(destination))
    return {"layout": found.layout, "files": counts}
