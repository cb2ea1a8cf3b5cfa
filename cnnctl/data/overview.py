"""The summary that is printed before training: the splits, the targets, and any leaks.

`SampleRelations` knows which samples are copies of each other or share a group.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from cnnctl.core.arrays import Array, format_shape
from cnnctl.core.reporter import Status
from cnnctl.core.text import counted
from cnnctl.data.collection import SplitName
from cnnctl.data.leaks.fingerprints import NO_GROUP
from cnnctl.data.leaks.relations import SampleRelations
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.splits.split import Split
from cnnctl.data.target_reader import TargetReader


def overview(
    splits: dict[SplitName, Split],
    numbers: dict[SplitName, Array],
    relations: SampleRelations,
    target_reader: TargetReader,
    preprocessing: Preprocessing,
) -> list[str]:
    """Return the overview's lines. `numbers` has each sample's index in `relations`, by split."""
    coding = preprocessing.targets
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items())
    where = "" if splits["train"].array is not None else ", read from the disk as needed"
    shape = format_shape(preprocessing.input_shape)
    each = "each with its annotations" if preprocessing.zoom else f"each of shape {shape}{where}"
    lines: list[str] = [Status(f"samples: {sizes}, {each}")]
    lines += target_reader.describe(coding, {name: split.targets for name, split in splits.items()})
    lines += _shared_samples(splits, numbers, relations)
    lines += _shared_groups({name: relations.groups[each] for name, each in numbers.items()})
    if splits["train"].targets.labels is not None:
        lines += _contradictions(splits, numbers, relations)
    return lines


def _sample_name(split: Split, position: int) -> str:
    name = split.names(slice(position, position + 1))[0]
    return f"row {name}" if name.isdecimal() else name


def _shared_samples(
    splits: dict[SplitName, Split], numbers: dict[SplitName, Array], relations: SampleRelations
) -> Iterator[str]:
    """Yield a line for each pair of splits that hold copies of the same sample."""
    for first, second in combinations(splits, 2):
        originals = relations.originals(numbers[first])[numbers[second]]
        shared = np.flatnonzero(originals >= 0)
        if len(shared):
            twin = int((numbers[first] == originals[shared[0]]).argmax())
            yield (
                f"copies and near copies: {len(shared):,} of the {second} part also in the {first} "
                f"part (such as {_sample_name(splits[second], shared[0])} and "
                f"{_sample_name(splits[first], twin)})"
            )


def _shared_groups(groups: dict[SplitName, Array]) -> Iterator[str]:
    """Yield a line for each held-out split that shares groups with the training split."""
    for name in list(groups)[1:]:
        if shared := len(set(np.intersect1d(groups["train"], groups[name])) - {NO_GROUP}):
            yield (
                f"the given split puts {counted(shared, 'group')} in both the train and the {name} "
                "part, so the scores do not hold for new groups"
            )


def _contradictions(
    splits: dict[SplitName, Split], numbers: dict[SplitName, Array], relations: SampleRelations
) -> Iterator[str]:
    """Yield a line if copies of one sample have different labels."""
    samples = np.concatenate([numbers[name] for name in splits])
    targets = np.concatenate([split.targets.values for split in splits.values()])
    labels = np.zeros((len(relations.fingerprints), *targets.shape[1:]), targets.dtype)
    labels[samples] = targets
    hashes = relations.copies(differing=labels)[samples]
    if np.bincount(hashes).max() == 1:
        return
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    differs = (targets != targets[first[group]]).reshape(len(hashes), -1).any(axis=1)
    if not differs.any():
        return
    count = np.isin(group, group[differs]).sum()
    pair = (int(first[group[differs.argmax()]]), int(differs.argmax()))
    yield (
        f"copies with different labels: {counted(int(count), 'sample')} "
        f"(such as {' and '.join(_name_among(splits, index) for index in pair)})"
    )


def _name_among(splits: dict[SplitName, Split], index: int) -> str:
    """Return the name of a sample, counting through the splits one after another."""
    for split in splits.values():
        if index < len(split):
            break
        index -= len(split)
    return _sample_name(split, index)
