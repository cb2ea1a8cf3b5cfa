"""Choosing the task from the targets, or from a manifest: a list of pictures with their labels."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.text import counted
from cnnctl.data.collection import Annotation
from cnnctl.data.discover.manifest import Manifest
from cnnctl.data.labels import factorize
from cnnctl.data.targets import LABEL_END, LABEL_SEPARATORS
from cnnctl.tasks import TaskName
from cnnctl.tasks.good_labels import is_good_name

FEW_VALUES = 20
MIN_PER_CLASS = 3
MIN_USED_CODES = 0.8
"""Class numbers fill at least this share of their range, since a rare class may be missing."""


class Choice(NamedTuple):
    """A task, and why it suits the data."""

    task: TaskName
    reason: str


WITH_ROW_PER_LABEL = {
    "classification": Choice("multilabel", "a picture has a row for each of its labels")
}
"""What a chosen task becomes if a table names its pictures again with other labels."""


def task_for_pictures(manifest: Manifest, annotation: Annotation) -> Choice | None:
    """Return the task that a manifest's form calls for, or None if its labels' values decide."""
    if annotation == "boxes":
        return Choice("detection", "the pictures have boxes")
    training = {row.label for row in manifest.rows if row.split == "train"}
    good = {
        label for label in {row.label for row in manifest.rows} if label and is_good_name(label)
    }
    marked = {row.label for row in manifest.rows if row.mask}
    if good and marked.isdisjoint(good | {None}):
        if len(training) == 1 and training <= good | {None}:
            return Choice("anomaly", "there are only good pictures to train on")
        if marked:
            return Choice("anomaly", "there are good pictures, and masks of the others' faults")
    if annotation == "masks":
        return Choice("segmentation", "the pictures have masks")
    if not manifest.annotations and not marked and len(training) > 1:
        return Choice("classification", "a folder for each class")
    return None


def task_for_header(targets: Array) -> Choice:
    """Return the task for a file of series, whose header says whether it has labels or numbers."""
    is_text = targets.dtype.kind == "U"
    return Choice("classification" if is_text else "regression", "as the file's header says")


def task_for_values(
    targets: Array | None,
    are_codes: bool = False,
    is_named_class: bool = False,
    unit: str = "",
    is_manifest: bool = False,
) -> Choice:
    """Return the task for targets of [samples, columns].

    Whole numbers are likelier to be classes than amounts if they `are_codes`, as in an array of
    integers, and more so if their column `is_named_class`. Numbers with a `unit` are amounts.
    If the source `is_manifest`, commas mark a list only if one of its labels also stands alone.
    """
    if targets is None:
        return Choice("autoencoder", "the data has no targets")
    if targets.dtype.kind in "US":
        return _task_for_text(targets, is_manifest)
    if targets.shape[1] > 1:
        if not np.isin(targets, (0, 1)).all():
            return Choice("regression", f"there are {targets.shape[1]} numeric targets")
        if (targets.sum(axis=1) == 1).all():
            return Choice("classification", "the targets are one-hot")
        return Choice("multilabel", f"there are {targets.shape[1]} targets of 0 or 1")
    values, counts = np.unique(targets.astype(np.float64), return_counts=True)
    found = f"the target takes {counted(len(values), 'value')}"
    if len(values) <= 2:
        return Choice("classification", found)
    if unit:
        return Choice("regression", f"the target is an amount in {unit}")
    if (values == np.rint(values)).all() and len(targets) >= 2 * len(values):
        used = len(values) / (values[-1] - values[0] + 1) if values[0] in (0, 1) else 0
        is_even = counts.max() <= 2 * counts.min()
        are_few = len(values) <= FEW_VALUES and np.median(counts) >= MIN_PER_CLASS
        is_run = used == 1 and (are_codes or is_even)
        if are_few or is_run or (is_named_class and used >= MIN_USED_CODES):
            reason = f"{found}, all whole; --task regression takes them as amounts"
            return Choice("classification", reason)
    return Choice("regression", f"{found}, from {values[0]:g} to {values[-1]:g}")


def _task_for_text(targets: Array, is_manifest: bool) -> Choice:
    """Choose multilabel if the cells look like lists of labels, and else classification."""
    cells = set(factorize(targets)[0])
    if most := max(cell.count(LABEL_END) for cell in cells):  # The file says where labels end.
        task: TaskName = "multilabel" if most > 1 else "classification"
        return Choice(task, f"a sample has up to {counted(most, 'label')}")
    lists = [{word.strip() for word in LABEL_SEPARATORS.split(cell)} for cell in cells]
    # `red,round` is a list if both also come in other cells; `Yes, often` is just a name.
    uses = Counter(label for labels in lists for label in labels)
    is_marked = max(uses.values()) > 1 and any(mark in cell for cell in cells for mark in ";|")
    shared = [
        labels for labels in lists if len(labels) > 1 and all(uses[each] > 1 for each in labels)
    ]
    if is_manifest:  # Its classes may be named `crack, small` and `crack, large`.
        shared = [labels for labels in shared if labels & cells]
    if is_marked or shared:
        return Choice("multilabel", "the targets are lists of labels")
    words = [set(cell.split()) for cell in cells]
    if len(cells) > 2 * len(set().union(*words)):
        return Choice("multilabel", "the targets are lists of words")
    return Choice("classification", "the targets are labels")
