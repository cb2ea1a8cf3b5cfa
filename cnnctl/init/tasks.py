"""Telling the task from the targets."""

from collections import Counter

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.text import counted
from cnnctl.data.labels import factorize
from cnnctl.data.targets import LABEL_END, LABEL_SEPARATORS
from cnnctl.tasks import TaskName

FEW_VALUES = 20
MIN_PER_CLASS = 3


def infer_task(targets: Array, are_codes: bool) -> tuple[TaskName, str]:
    """The task for targets of [samples, columns], and why.

    `are_codes` says that whole numbers are likelier to be classes than amounts, as in an array of
    integers and unlike in a table.
    """
    if targets.dtype.kind in "US":
        return _task_for_text(targets)
    if targets.shape[1] > 1:
        if not np.isin(targets, (0, 1)).all():
            return "regression", f"there are {targets.shape[1]} numeric targets"
        if (targets.sum(axis=1) == 1).all():
            return "classification", "the targets are one-hot"
        return "multilabel", f"there are {targets.shape[1]} targets of 0 or 1"
    values, counts = np.unique(targets.astype(np.float64), return_counts=True)
    found = f"the target takes {counted(len(values), 'value')}"
    if len(values) <= 2:
        return "classification", found
    if (values == np.rint(values)).all() and len(targets) >= 2 * len(values):
        is_run = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values)
        is_even = counts.max() <= 2 * counts.min()
        are_few = len(values) <= FEW_VALUES and np.median(counts) >= MIN_PER_CLASS
        if are_few or (is_run and (are_codes or is_even)):
            return "classification", f"{found}, all whole; --task regression takes them as amounts"
    return "regression", f"{found}, from {values[0]:g} to {values[-1]:g}"


def _task_for_text(targets: Array) -> tuple[TaskName, str]:
    cells = set(factorize(targets)[0])
    if most := max(cell.count(LABEL_END) for cell in cells):  # The file says where labels end.
        task: TaskName = "multilabel" if most > 1 else "classification"
        return task, f"a sample has up to {counted(most, 'label')}"
    lists = [{word.strip() for word in LABEL_SEPARATORS.split(cell)} for cell in cells]
    # `red,round` is a list if both also come in other cells; `Yes, often` is just a name.
    uses = Counter(label for labels in lists for label in labels)
    is_marked = max(uses.values()) > 1 and any(mark in cell for cell in cells for mark in ";|")
    if is_marked or any(
        len(labels) > 1 and min(map(uses.__getitem__, labels)) > 1 for labels in lists
    ):
        return "multilabel", "the targets are lists of labels"
    words = [set(cell.split()) for cell in cells]
    if len(cells) > 2 * len(set().union(*words)):
        return "multilabel", "the targets are lists of words"
    return "classification", "the targets are labels"
