"""Folders of pictures whose labels are in files."""

from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.config import SourceConfig
from cnnctl.data.images.folders import unwrap
from cnnctl.data.images.source import part_folders
from cnnctl.data.opening import kind_of
from cnnctl.data.tables.label_files import find_label_files, possible_label_files
from cnnctl.init.draft import Draft, Fields
from cnnctl.tasks import TaskName, task_named


def training_labels(
    draft: Draft, path: Path, task: TaskName | None, targets: list[str]
) -> tuple[Path | None, bool]:
    """The label file of a folder's training part, and whether the folder has more to it."""
    kind = task_named(task or "classification")
    if not kind.has_targets or not path.is_dir() or kind_of(path) != "images":
        return None, False
    source = SourceConfig(inputs=str(path), target=next(iter(targets), None))
    found = find_label_files(
        source, [], Reporter(), bool(kind.targets.default_label) and not targets
    )
    tables = {role: Path(each.inputs) for role, each in found.items() if each.file is not None}
    if tables:
        draft.explain(
            "labels", f"from {listing([each.relative_to(path) for each in tables.values()])}"
        )
    return tables.get("train"), len(found) > 1


def spans_parts(source: Fields) -> bool:
    """Whether one table's pictures lie in `train/` and `test/`."""
    return "folder" in source and len(part_folders(unwrap(Path(source["folder"])), Reporter())) > 1


def as_whole_folder(source: Fields, folder: Path, has_target: bool) -> None:
    """Let the training table's source stand for each part's own."""
    source["inputs"] = str(folder)
    for key in ("file", "folder", "sheet"):
        source.pop(key, None)
    if isinstance(source.get("target"), list) and not has_target:
        del source["target"]  # a part need not have a column for every class


def refuse_unread_labels(folder: Path) -> None:
    if names := possible_label_files(folder):
        raise InputError(
            f"has no class folders, and no labels could be read from {listing(names, 3)}; give a "
            "table of image names and labels with --target, or, to learn without labels, "
            "--task autoencoder or --task anomaly",
            file=folder,
        )
