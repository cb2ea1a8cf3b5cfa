"""A few lines on what is about to be trained on, and on what could make its scores mislead."""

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
    parts: dict[SplitName, Split],
    numbers: dict[SplitName, Array],
    relations: SampleRelations,
    target_reader: TargetReader,
    preprocessing: Preprocessing,
) -> list[str]:
    """`numbers` says which sample of the census each position of each part is."""
    coding = preprocessing.targets
    sizes = ", ".join(f"{len(part):,} {role}" for role, part in parts.items())
    where = "" if parts["train"].array is not None else ", read from the disk as needed"
    shape = format_shape(preprocessing.input_shape)
    each = "each with its mask" if preprocessing.zoom else f"each {shape}{where}"
    lines: list[str] = [Status(f"samples: {sizes}, {each}")]
    lines += target_reader.describe(coding, {role: part.targets for role, part in parts.items()})
    lines += _shared_samples(parts, numbers, relations)
    lines += _shared_groups({role: relations.groups[each] for role, each in numbers.items()})
    if parts["train"].targets.labels is not None:
        lines += _contradictions(parts, numbers, relations)
    return lines


def _name(part: Split, position: int) -> str:
    name = part.names(slice(position, position + 1))[0]
    return f"row {name}" if name.isdecimal() else name


def _shared_samples(
    parts: dict[SplitName, Split], numbers: dict[SplitName, Array], relations: SampleRelations
) -> Iterator[str]:
    for first, second in combinations(parts, 2):
        originals = relations.originals(numbers[first])[numbers[second]]
        shared = np.flatnonzero(originals >= 0)
        if len(shared):
            twin = int((numbers[first] == originals[shared[0]]).argmax())
            yield (
                f"copies and near copies: {len(shared):,} of the {second} part also in the {first} "
                f"part (such as {_name(parts[second], shared[0])} and "
                f"{_name(parts[first], twin)})"
            )


def _shared_groups(groups: dict[SplitName, Array]) -> Iterator[str]:
    for role in list(groups)[1:]:
        if shared := len(set(np.intersect1d(groups["train"], groups[role])) - {NO_GROUP}):
            yield (
                f"the given split puts {counted(shared, 'group')} in both the train and the {role} "
                "part, so the scores do not hold for new groups"
            )


def _contradictions(
    parts: dict[SplitName, Split], numbers: dict[SplitName, Array], relations: SampleRelations
) -> Iterator[str]:
    samples = np.concatenate([numbers[role] for role in parts])
    targets = np.concatenate([part.targets.values for part in parts.values()])
    labels = np.zeros((len(relations.fingerprints), *targets.shape[1:]), targets.dtype)
    labels[samples] = targets
    hashes = relations.copies(differing=labels)[samples]
    if np.bincount(hashes).max() == 1:
        return
    _, first, unit = np.unique(hashes, return_index=True, return_inverse=True)
    differs = (targets != targets[first[unit]]).reshape(len(hashes), -1).any(axis=1)
    if not differs.any():
        return
    count = np.isin(unit, unit[differs]).sum()
    pair = (int(first[unit[differs.argmax()]]), int(differs.argmax()))
    yield (
        f"copies with different labels: {counted(int(count), 'sample')} "
        f"(such as {' and '.join(_name_among(parts, index) for index in pair)})"
    )


def _name_among(parts: dict[SplitName, Split], index: int) -> str:
    for part in parts.values():
        if index < len(part):
            break
        index -= len(part)
    return _name(part, index)
