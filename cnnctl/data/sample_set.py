"""Decoding a `Collection` (undecoded inputs and targets) into samples that the network can take.

The `InputSpec` says how to convert them, and a `Store` holds the result in memory or on disk. A
`TargetCoding` says how targets become numbers, such as the order of the classes.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.arrays.conversion import array_store, row_hashes
from cnnctl.data.arrays.files import ArrayFile
from cnnctl.data.collection import Collection, TableRows
from cnnctl.data.images.raster import Level
from cnnctl.data.preprocessing import InputSpec
from cnnctl.data.splits.split import Split
from cnnctl.data.store import HASH_BYTES, Store, chunk_rows, collect, quick_digests, sample_digests
from cnnctl.data.tables.encoder import TableEncoder
from cnnctl.data.tables.table import LineNames
from cnnctl.data.target_reader import TargetReader
from cnnctl.data.targets import RawTargets, TargetCoding, Targets

VIEW_SIDE = 96
"""Pictures that will be tiled are split, compared and measured by a view of this size."""


@dataclass(frozen=True, eq=False)
class SampleSet:
    """The samples of one source, from which splits take their rows."""

    store: Store
    identities: Array
    """A uint64 per sample, equal for identical samples."""
    names: Sequence[object]
    targets: RawTargets | None
    groups: Array | None
    origin: str
    kept: Array | slice
    """Which of the collection's samples these are, as images may be unreadable."""
    contents: Array | ArrayFile
    """The content hashes, or the array file that is read again only if they are needed."""
    levels: Mapping[int, Level] = field(default_factory=dict)
    """The value range of each image file with more than 8 bits, by its place in the collection."""
    numbers: Array | None = None
    """The row number that `predict` shows for each sample, if they come from a table."""

    @cached_property
    def content_hashes(self) -> Array:
        """A uint64 per sample: a hash of its picture file's bytes, or of its row as it is stored.

        Unlike `identities`, these do not depend on the network's input.
        """
        return row_hashes(self.contents) if isinstance(self.contents, ArrayFile) else self.contents

    def as_split(self, target_reader: TargetReader, coding: TargetCoding) -> Split:
        """Return the split of all its samples, with coded targets."""
        count, raw = self.store.count, self.targets
        targets = target_reader.encode(coding, raw) if raw else Targets.empty(count)
        rows = np.arange(count, dtype=np.int32)
        return Split(self.store, rows, targets, self.names, all_numbers=self.numbers)

    def fingerprint(self, targets: Targets) -> str:
        """Return a hash of the samples and their coded targets, in order."""
        return hashlib.sha256(self.identities.tobytes() + targets.digest()).hexdigest()[:32]


def make_sample_set(
    collection: Collection, spec: InputSpec, skip_unreadable: bool, cache: Path, reporter: Reporter
) -> SampleSet:
    """Convert a collection's inputs to samples as `spec` says."""
    inputs, targets, groups = collection.inputs, collection.targets, collection.groups
    names: Sequence[object] = range(len(collection))
    levels: Mapping[int, Level] = {}
    identities = numbers = None
    readable: Array | slice = slice(None)
    contents: Array | ArrayFile
    if isinstance(inputs, ArrayFile):
        store, contents = array_store(inputs, spec, cache, reporter), inputs
    elif isinstance(inputs, TableRows):
        store, contents = _table_store(inputs, spec, cache, reporter), inputs.identities
        names, numbers = LineNames(inputs.lines), inputs.numbers
        if spec.quick_digests:
            identities = quick_digests(store.chunks(item_bytes=HASH_BYTES), np.float64)
    else:
        from cnnctl.data.images.image_sets import image_store

        if spec.zoom:
            spec = spec.model_copy(update={"shape": [VIEW_SIDE, VIEW_SIDE, *spec.shape[2:]]})
        stored = image_store(inputs, spec, skip_unreadable, cache, reporter)
        store, readable, levels, contents, identities = stored
        names = list(compress(inputs.paths(), readable))
        targets = targets.select(readable) if targets else None
        groups = None if groups is None else groups[readable]
    if identities is None:
        chunks = reporter.track("comparing samples", store.chunks(), store.count)
        identities = sample_digests(chunks)
        store.vouch(identities)
    return SampleSet(
        store, identities, names, targets, groups, str(inputs), readable, contents, levels, numbers
    )


def _table_store(rows: TableRows, spec: InputSpec, spill: Path, reporter: Reporter) -> Store:
    """Encode a table's rows into a store, which moves to the folder `spill` if it is large."""
    encoder, shape, count = TableEncoder(rows.table, spec), spec.input_shape, len(rows.lines)
    samples = (
        each for block in rows.table.blocks() for each in encoder.encode(block, chunk_rows(shape))
    )
    tracked = reporter.track("reading rows", samples, count)
    store = collect(tracked, count, shape, np.dtype(np.float64), spill)
    encoder.report(reporter)
    return store
