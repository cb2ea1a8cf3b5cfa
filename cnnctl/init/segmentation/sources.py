"""The `data` sources for pictures with masks."""

from pathlib import Path
from typing import NamedTuple

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.images.mask_detection import SegmentationError
from cnnctl.data.images.source import open_folders
from cnnctl.data.masks.layouts import Layout, find_layout, layout_with
from cnnctl.data.masks.pairing import MaskSource
from cnnctl.data.opening import require_present
from cnnctl.init.draft import Draft, Fields
from cnnctl.tasks import TaskName, task_named


class MaskOptions(NamedTuple):
    train: Path | None = None
    test: Path | None = None
    void: tuple[str, ...] = ()


def choose_masks(
    draft: Draft,
    path: Path,
    targets: list[str],
    task: TaskName | None,
    test: Path | None,
    options: MaskOptions,
) -> bool:
    """Fill in the draft's task and sources if the job is segmentation, and say whether it is."""
    is_asked = any(options) or bool(task and task_named(task).takes_masks)
    if targets or (task and not task_named(task).takes_masks):
        if is_asked:
            raise InputError("masks are for segmentation, which takes no --target or other --task")
        return False
    if options.test and not test:
        raise InputError("needs --test, the pictures that they belong to", place="--test-masks")
    layout = _layout(path, options.train, draft.reporter) if is_asked else _unasked(path, draft)
    if not layout:
        if is_asked:
            raise InputError("has no masks that could be found; name them with --masks", file=path)
        return False
    if "validation" in layout and "test" not in layout and not test:
        layout["test"] = layout.pop("validation")
    if test:
        if not (other := _layout(test, options.test, draft.reporter)):
            raise InputError("has no masks that could be found; give --test-masks", file=test)
        layout["test"] = other.get("test") or other["train"]
    draft.task = "segmentation"
    draft.sources = {role: _fields(source) for role, source in layout.items()}
    draft.explain("task", f"{draft.task} (with the masks in {layout['train'].masks.name})")
    if options.void:
        draft.data["void"] = [int(mark) if mark.isdecimal() else mark for mark in options.void]
    return True


def _layout(path: Path, masks: Path | None, reporter: Reporter) -> Layout | None:
    for place in filter(None, (path, masks)):
        require_present(place)
    if masks:
        return layout_with(path.resolve(), masks.resolve())
    return find_layout(path.resolve(), reporter) if path.is_dir() else None


def _unasked(path: Path, draft: Draft) -> Layout | None:
    """Class folders stay classes, even with masks beside their pictures."""
    if not path.is_dir() or not (layout := find_layout(path.resolve(), said := Reporter())):
        return None
    source = layout["train"]
    if source.inputs == source.masks and _has_classes(path):
        draft.explain("not tried", "segmentation by the masks, which --task segmentation does")
        return None
    for line in said.lines:
        draft.reporter.notice(line)
    return layout


def _has_classes(path: Path) -> bool:
    try:
        targets = open_folders(path, True, Reporter())["train"].targets
    except SegmentationError:
        return False
    return targets is not None and len(set(targets.values[:, 0])) > 1


def _fields(source: MaskSource) -> Fields:
    return {key: str(path) for key, path in vars(source).items() if path}
