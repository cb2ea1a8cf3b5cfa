"""Dividing the samples of `data.train`, the training source, among the configured splits.

A row is a sample's index in that source. `given` names the splits that the user has supplied. A
pinned row must stay on one side of a split, since an earlier run of the model used it there.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.data.collection import SPLIT_NAMES, SplitName
from cnnctl.data.config import DataConfig
from cnnctl.data.leaks.fingerprints import NO_GROUP
from cnnctl.data.leaks.history import NEW, TESTED, TRAINED, VALIDATED, ResumedRun
from cnnctl.data.leaks.relations import SampleRelations
from cnnctl.data.splits.splitter import Splitter
from cnnctl.data.target_reader import TargetReader


def with_defaults(
    config: DataConfig,
    target_reader: TargetReader,
    given: Collection[SplitName],
    has_groups: bool,
    validates: bool,
) -> DataConfig:
    """Fill in the rates and the kind of split, knowing which splits are `given`."""
    if config.split == "group" and not has_groups:
        raise InputError(
            'is "group", but data.train names none; give it "group" (a column, or an array in '
            'its .npz), "groups" (a file) or "group_pattern" (for image names)',
            place="data.split",
        )
    method = target_reader.split_method(config.split)
    if "validation" in given and config.validation_rate:
        raise InputError("the data has a validation part; remove it", place="data.validation_rate")
    if validates and "validation" not in given and config.validation_rate == 0:
        raise InputError(
            "is 0, but the training settings choose on a validation part; raise or remove it",
            place="data.validation_rate",
        )
    if config.train.time is not None and config.split not in (None, "ordered"):
        raise InputError(
            'must be "ordered", since data.train has a "time"; remove one', place="data.split"
        )
    usual_split = "group" if has_groups else method
    defaults = {
        "split": usual_split if config.train.time is None else "ordered",
        "train_rate": None if config.folds else 1.0 if "test" in given else 0.8,
        "validation_rate": 0.1 if validates and "validation" not in given else 0.0,
    }
    return config.model_copy(
        update={key: value for key, value in defaults.items() if getattr(config, key) is None}
    )


def partition(
    config: DataConfig,
    given: Collection[SplitName],
    relations: SampleRelations,
    classes: Array | None,
    times: Array | None,
    hashes: Array,
    fold: int,
    resumed: ResumedRun | None,
    reporter: Reporter,
) -> dict[SplitName, Array]:
    """Return the int32 rows of each split that comes from the training source.

    `relations` tells which rows belong together, and `hashes` has a hash of each row's content.
    """
    rows = np.arange(len(relations.sources[0]), dtype=np.int32)
    rate = config.train_rate or 1
    assigned: dict[SplitName, Array] = {"train": rows}
    if not config.is_split:
        return assigned
    splitter = choose_splitter(config, relations.group_ids[rows], classes, times, reporter)
    if not (resumed and resumed.is_split_by_position):
        # A group is shuffled by its name's hash, which stays the same when it gains samples.
        groups = relations.groups[rows]
        splitter = replace(splitter, hashes=np.where(groups == NO_GROUP, hashes, groups))
    earlier = relations.earlier_splits
    if met := int((earlier != NEW).sum()):
        reporter.status(
            f"{counted(met, 'sample')} were in earlier runs; any trained on are not tested"
        )

    def pinned(held_out: int) -> Array:
        """Pin the rows that earlier runs have used, given the split that is being held out."""
        # In a split by time, rows that were once held out may be trained on later.
        stays_out = (earlier == held_out) & (config.split != "ordered")
        return np.where(earlier < held_out, -1, stays_out)

    if config.folds:
        untrained = rows[earlier != TRAINED]
        enough = len(np.unique(splitter.group_ids[untrained])) >= config.folds
        folds = splitter.k_fold(untrained if enough else rows, config.folds)
        assigned["test"] = folds[fold].held_out
        assigned["train"] = np.setdiff1d(rows, assigned["test"])
        if "test" in given:
            reporter.notice("the data's own test part is not used: each fold is the test part")
    elif rate < 1:
        assigned["train"], rest = splitter.cut(rows, rate, "train_rate", pinned(TESTED))
        if "test" in given:
            reporter.notice(f"train_rate leaves {counted(len(rest), 'sample')} unused")
        else:
            assigned["train"], assigned["test"] = splitter.with_every_class(
                assigned["train"], rest, pinned(TESTED), kept=2 if config.validation_rate else 1
            )
    if config.validation_rate:
        assigned["train"], assigned["validation"] = splitter.cut(
            assigned["train"], 1 - config.validation_rate, "validation_rate", pinned(VALIDATED)
        )
    return _as_stored(assigned, resumed.splits[: len(rows)]) if resumed else assigned


def _as_stored(fresh: dict[SplitName, Array], splits: Array) -> dict[SplitName, Array]:
    """Return a resumed run's recorded splits, which this release might make differently."""
    stored = {
        split: np.flatnonzero(splits == SPLIT_NAMES.index(split)).astype(np.int32)
        for split in fresh
    }
    return stored if all(map(len, stored.values())) else fresh


def only_learnable(
    config: DataConfig,
    assigned: dict[SplitName, Array],
    flags: Array,
    group_ids: Array,
    reporter: Reporter,
) -> dict[SplitName, Array]:
    """Keep only the flagged rows for training, such as anomaly detection's good samples.

    The others move to the test split, unless they share a group with a training row.
    """
    kept, others = (assigned["train"][flags[assigned["train"]] == each] for each in (True, False))
    if not len(kept):
        raise InputError("has no good sample to train on", file=config.train.inputs)
    changed: dict[SplitName, Array] = {"train": kept}
    if "test" in assigned and not config.folds and config.split != "ordered":
        is_tied = np.isin(group_ids[others], group_ids[kept])
        changed["test"], others = np.union1d(assigned["test"], others[~is_tied]), others[is_tied]
    if len(others):
        reporter.notice(f"left out of training as faulty: {counted(len(others), 'sample')}")
    return assigned | changed


def choose_splitter(
    config: DataConfig,
    group_ids: Array,
    classes: Array | None,
    times: Array | None,
    reporter: Reporter,
) -> Splitter:
    """Return the splitter for the config's kind of split."""
    if config.split != "ordered":
        return Splitter(group_ids, None if config.split == "random" else classes, config.split_seed)
    if times is None or classes is None:
        return Splitter(group_ids, None, None, times)
    in_order = classes[np.argsort(times, kind="stable")]
    if np.count_nonzero(np.diff(in_order)) >= len(np.unique(classes)):
        return Splitter(group_ids, None, None, times)
    reporter.notice(
        "the classes were recorded one after another, so the latest rows of each are tested; "
        "whatever drifts with time can pass for the class"
    )
    return Splitter(group_ids, classes, None, times)
