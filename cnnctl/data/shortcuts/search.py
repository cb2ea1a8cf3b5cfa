"""Searching a sample of the data for shortcuts, and refusing to train on the clearest ones.

A shortcut is something incidental that predicts the target by itself, such as the files' format or
a column that was filled in afterwards. One that is clear enough to refuse is a giveaway.
"""

import json
import math
from collections.abc import Mapping, Sequence

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.collection import SplitName
from cnnctl.data.config import DataConfig
from cnnctl.data.normalization import flat_picture
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.shortcuts.columns import column_shortcuts
from cnnctl.data.shortcuts.scoring import FOLDS, MIN_SAMPLES, Outcomes, Shortcut
from cnnctl.data.splits.split import Split
from cnnctl.data.target_reader import TargetReader

MAX_SAMPLES, MIN_SAMPLED_ROWS, MAX_VALUES = 2000, 300, 1_000_000
"""The size of the sample. A wide table gives fewer rows, to stay near `MAX_VALUES`."""


class ShortcutError(InputError):
    """Refuses data in which something gives the target away."""

    def __init__(self, config: DataConfig, giveaways: list[Shortcut], are_columns: bool) -> None:
        self.columns = giveaways if are_columns else []
        """The columns to leave out; none if the pictures are at fault."""
        if are_columns:
            faults = [f"column {_json(each.by)} {each.giveaway}" for each in giveaways]
            ignored = [*config.train.ignore, *(each.by for each in giveaways)]
            line = f'"ignore": {_json(ignored)}'
            advice = f"New rows will not tell their target; add {line} to data.train"
        else:
            faults = [str(each.giveaway) for each in giveaways]
            advice = (
                "A model would learn that and fail on new pictures. Collect every class in the "
                "same way, since converting the files leaves traces"
            )
        allowed = _json([*config.allow_leaks, "shortcuts"])
        super().__init__(
            f'{"; ".join(faults)}. {advice}. If you mean it, add "allow_leaks": {allowed} to '
            "data, as init --allow-shortcuts does",
            file=config.train.inputs,
        )


def find_shortcuts(
    splits: Mapping[SplitName, Split],
    target_reader: TargetReader,
    preprocessing: Preprocessing,
    config: DataConfig,
) -> list[Shortcut]:
    """Return the shortcuts, strongest first. A giveaway that `config` does not allow is refused."""
    used = target_reader.shortcut_splits(splits)
    found = sorted(_search(used, preprocessing), key=lambda each: -each.score) if used else []
    giveaways = [each for each in found if each.giveaway]
    if (
        len(giveaways) == len(preprocessing.columns) > 0
    ):  # No other input is left, so they are the task.
        return []
    if giveaways and "shortcuts" not in config.allow_leaks:
        raise ShortcutError(config, giveaways, are_columns=bool(preprocessing.columns))
    return found


def _search(splits: Sequence[Split], preprocessing: Preprocessing) -> list[Shortcut]:
    """Score each fact of the files, or each column of the table, on a sample of the splits."""
    are_files = not preprocessing.columns and isinstance(splits[0].all_names[0], str)
    if not (are_files or _has_separate_columns(preprocessing)):
        return []
    targets = type(splits[0].targets)(np.concatenate([split.targets.values for split in splits]))
    group_ids = np.concatenate([split.group_ids for split in splits])
    width = math.prod(preprocessing.shape) if preprocessing.columns else 1
    count = min(MAX_SAMPLES, max(MIN_SAMPLED_ROWS, MAX_VALUES // width))
    chosen = _sample(targets.labels, group_ids, count)
    starts = np.cumsum([0, *map(len, splits)])
    positions = [
        (split, chosen[(chosen >= start) & (chosen < start + len(split))] - start)
        for split, start in zip(splits, starts, strict=False)
    ]
    positions = [(split, each) for split, each in positions if len(each)]
    targets = targets.select(chosen)
    group_ids = np.unique(group_ids[chosen], return_inverse=True)[1]
    folds = np.random.default_rng(0).permutation(group_ids.max() + 1)[group_ids] % FOLDS
    outcomes = Outcomes(
        *targets.questions(preprocessing.targets), folds, len(preprocessing.columns) or 2
    )
    if are_files:
        from cnnctl.data.shortcuts.pictures import picture_shortcuts

        paths = [path for split, each in positions for path in split.names(each)]
        return list(picture_shortcuts(paths, outcomes))
    samples = np.concatenate([split.take(each) for split, each in positions])
    rows = samples.reshape(len(chosen), -1)
    return list(column_shortcuts(rows, preprocessing.columns, outcomes, targets.values))


def _has_separate_columns(preprocessing: Preprocessing) -> bool:
    """Return whether the input is a table of features, and not a picture's pixels in a row."""
    are_numbers = all(column.is_number for column in preprocessing.columns)
    is_picture = math.prod(preprocessing.shape[1:]) > 1 or (
        are_numbers and flat_picture(preprocessing.input_shape)
    )
    return bool(preprocessing.columns) and not is_picture


def _sample(targets: Array | None, group_ids: Array, count: int) -> Array:
    """Choose about `count` samples, giving rare labels their share if `targets` holds labels."""
    # Sorting first gives the same sample however the validation split was chosen.
    order = np.random.default_rng(0).permutation(np.argsort(group_ids, kind="stable"))
    if targets is None:
        return np.sort(order[:count])
    if targets.ndim == 1:
        classes = targets[order]
        by_class = order[np.argsort(classes, kind="stable")]
        strata = np.split(by_class, np.cumsum(np.bincount(classes))[:-1])
    else:
        strata = [order, *(order[flags[order] > 0] for flags in targets.T)]
    each = max(2 * MIN_SAMPLES, count // len(strata))
    return np.unique(np.concatenate([stratum[:each] for stratum in strata]))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
