"""What tells a sample again, in another part or in a later run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.collection import Collection, TableRows
from cnnctl.data.leaks.near_copies import find_matches, pairs_of
from cnnctl.data.leaks.sketches import sketch_pictures
from cnnctl.data.sample_set import SampleSet
from cnnctl.data.split import link_units
from cnnctl.data.store import digests, sample_digests

NO_GROUP = 0


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Each array has an entry for each sample."""

    cells: Array
    """A hash of a table's row as it is written, which no encoding changes; else as `values`."""
    values: Array
    """A hash of the sample."""
    groups: Array
    """A hash of its group."""
    sketches: Array
    """What near copies of a picture share; of no width for other samples."""

    def __len__(self) -> int:
        return len(self.cells)

    def select(self, rows: Array | slice) -> "Fingerprints":
        return Fingerprints(*(array[rows] for array in vars(self).values()))


def plain_fingerprints(cells: Array, groups: Array | None = None) -> Fingerprints:
    """Of a table's rows, before they can be encoded."""
    hashes = np.full(len(cells), NO_GROUP, np.uint64)
    if groups is not None:
        names, codes = np.unique(groups, return_inverse=True)
        hashes = digests(ascii(str(name)).encode() for name in names)[codes]
    return Fingerprints(cells, cells, hashes, np.zeros((len(cells), 0), np.uint8))


def take_fingerprints(
    collection: Collection, loaded: SampleSet, reporter: Reporter
) -> Fingerprints:
    store, values, plain = (
        loaded.store,
        loaded.identities,
        plain_fingerprints(loaded.identities, loaded.groups),
    )
    chunks, sketches = (
        reporter.track("looking for copies", store.chunks(item_bytes=2), store.count),
        plain.sketches,
    )
    if loaded.sketches is not None:
        sketches = loaded.sketches
    elif len(store.shape) == 3:
        sketches = sketch_pictures(chunks)
    elif store.dtype != np.float32:  # so that a sample is the same in whichever type it is saved
        values = sample_digests(chunk.astype(np.float32) for chunk in chunks)
    inputs = collection.inputs
    cells = inputs.identities if isinstance(inputs, TableRows) else values
    return Fingerprints(cells, values, plain.groups, sketches)


def joined(sets: Sequence[Fingerprints]) -> Fingerprints:
    sets = [each for each in sets if len(each)] or sets[:1]
    if len(sets) == 1:
        return sets[0]
    shape = max(each.sketches.shape[1:] for each in sets)
    sketches = [
        each.sketches if each.sketches.size else np.zeros((len(each), *shape), np.uint8)
        for each in sets
    ]
    columns = zip(*((each.cells, each.values, each.groups) for each in sets), strict=True)
    cells, values, groups = map(np.concatenate, columns)
    return Fingerprints(cells, values, groups, np.concatenate(sketches))


def find_copies(prints: Fingerprints, near: bool = True) -> Array:
    """Give each sample the first that it is a copy of, directly or through others."""
    copies = link_units(len(prints), [prints.cells, prints.values])
    if not near or not prints.sketches.size:
        return copies
    distinct = np.flatnonzero(copies == np.arange(len(prints)))
    sketches = prints.sketches if len(distinct) == len(prints) else prints.sketches[distinct]
    return link_units(len(prints), [copies], distinct[pairs_of(find_matches(sketches))])


def tie_groups(copies: Array, groups: Array) -> Array:
    """Equal numbers for the samples that no split may part: copies, and those of one group."""
    alone = np.arange(len(groups), dtype=np.uint64)
    if (groups == NO_GROUP).all():
        return copies
    return link_units(len(copies), [copies, np.where(groups == NO_GROUP, alone, groups)])
