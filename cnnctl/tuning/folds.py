"""Dealing the training part into what a trial learns from and what it is scored on."""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.leaks.history import TRAINED
from cnnctl.data.loading import Dataset
from cnnctl.data.splits.assignment import choose_splitter
from cnnctl.data.splits.splitter import Splitter
from cnnctl.init.trials import FOLDS
from cnnctl.runs.setup import Setup

ENOUGH_SCORED = 2000
MIN_SAMPLES, MIN_UNITS = 10, 3
STOPPING_SHARE = 0.1


class Fold(NamedTuple):
    """Rows of the training part."""

    learnt: Array
    stopping: Array | None
    """For early stopping and the like, which would flatter the rows that they choose on."""
    scored: Array


def make_folds(setup: Setup) -> list[Fold]:
    """As many as it takes to score enough samples. No unit is on two sides of one."""
    dataset, train = setup.dataset, setup.dataset.train
    classes = train.all_targets.values if setup.config.kind.has_classes else None
    group_ids = np.asarray(train.all_group_ids)
    splitter = choose_splitter(dataset.config, group_ids, classes, dataset.times, Reporter())
    unseen = _unseen_rows(dataset)
    if dataset.config.split == "ordered":
        pairs = _forward_in_time(splitter, train.rows, unseen)
    else:
        count = min(FOLDS, len(np.unique(group_ids[unseen])))
        shares = [fold.held_out for fold in splitter.k_fold(unseen, count)]
        pairs = [(np.setdiff1d(train.rows, share), share) for share in shares]
    folds: list[Fold] = []
    for learnt, scored in pairs:
        stopping = None
        if setup.config.training.needs_validation:
            learnt, stopping = splitter.cut(learnt, 1 - STOPPING_SHARE, "validation_rate")
        folds.append(Fold(learnt, stopping, scored))
        if sum(len(fold.scored) for fold in folds) >= ENOUGH_SCORED:
            break
    return folds


def _unseen_rows(dataset: Dataset) -> Array:
    """Those that the starting weights have not learnt, which alone can score a trial."""
    train = dataset.train
    is_unseen = dataset.earlier_splits[train.rows] != TRAINED
    count, group_ids = int(is_unseen.sum()), len(np.unique(train.group_ids[is_unseen]))
    if count >= MIN_SAMPLES and group_ids >= MIN_UNITS:
        return np.asarray(train.rows[is_unseen])
    if not is_unseen.all():
        raise InputError(
            "have learnt the training part already, so none of it can score a trial; "
            "tune the config without them",
            place="network.weights",
        )
    raise InputError(
        f"the training part is too small to score trials on, which takes {MIN_SAMPLES} samples "
        f"in {MIN_UNITS} separate groups; it has {count} in {group_ids}",
        place="data.train",
    )


def _forward_in_time(splitter: Splitter, rows: Array, unseen: Array) -> list[tuple[Array, Array]]:
    """Each tenth of the later half, the latest first, is scored after learning all before it."""
    pairs: list[tuple[Array, Array]] = []
    size = len(rows) / (2 * FOLDS)
    while len(pairs) < FOLDS and len(np.unique(splitter.group_ids[rows])) >= MIN_UNITS:
        rows, later = splitter.cut(rows, 1 - size / len(rows), "split")
        pairs.append((rows, np.intersect1d(later, unseen)))
    if pairs := [(earlier, later) for earlier, later in pairs if len(later)]:
        return pairs
    raise InputError(
        "have learnt the latest rows already, so none can score a trial; tune without them",
        place="network.weights",
    )
