"""The hashes, thumbnails and names that identify a sample in another split or in a later run.

They serve to find leaks: copies of a training sample, or members of its group (such as a patient),
in the test data. A `Collection` is data before decoding, a `SampleSet` the same data after it, and
a `Store` holds its samples. Format 2 is an older file format of runs.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.collection import Collection, TableRows
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.leaks.name_keys import NO_GROUP as NO_GROUP
from cnnctl.data.leaks.name_keys import hash_values, names_hold_targets
from cnnctl.data.leaks.thumbnails import SIDE, make_thumbnails, measure_colours
from cnnctl.data.preprocessing import InputSpec
from cnnctl.data.sample_set import SampleSet
from cnnctl.data.splits.splitter import link_groups
from cnnctl.data.store import HASH_BYTES, Store, quick_digests, sample_digests

MAX_TARGETS_AS_CLASSES = 6
"""Other targets count as classes in the search for groups if they have this few values."""
SAMPLED_TARGETS = 200


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Arrays with an entry for each sample, which a run folder stores under these names.

    For samples that are no pictures or files, the fields about those have empty entries.
    """

    cells: Array
    """This hashes a table's row as written, before any encoding, and any other sample itself."""
    values: Array
    """This hashes the sample as the network gets it."""
    groups: Array
    """This hashes the group that the user gave, or is `NO_GROUP`."""
    sketches: Array
    """These are the pictures' grey thumbnails."""
    colours: Array
    """These are the colour statistics of picture files."""
    folders: Array
    """This is the absolute folder of a file's source, as bytes."""
    names: Array
    """This is a file's path from that folder, as bytes."""
    classes: Array
    """This is a picture's class as bytes, or another target that acts as one."""

    def __len__(self) -> int:
        return len(self.cells)

    def select(self, rows: Array | slice) -> "Fingerprints":
        """Return the fingerprints of these samples."""
        return Fingerprints(*(array[rows] for array in vars(self).values()))

    def path(self, row: int) -> str:
        """Return the path of a sample's file."""
        folder, name = as_texts(np.array([self.folders[row], self.names[row]]))
        return ImageFiles(Path(folder), [name]).paths()[0]


def as_bytes(texts: Sequence[str]) -> Array:
    """Pack texts into an array of bytes, which takes a quarter of the room of one of text."""
    return np.array([text.encode(errors="surrogatepass") for text in texts], bytes)


def as_texts(array: Array) -> list[str]:
    """Unpack what `as_bytes` has packed."""
    return [each.decode(errors="surrogatepass") for each in array.tolist()]


def hash_groups(groups: Array) -> Array:
    """Return the hash by which fingerprints hold each of these names of groups."""
    names, codes = np.unique(groups, return_inverse=True)
    return np.asarray(hash_values([ascii(str(name)) for name in names])[codes])


def groups_by_pattern(fingerprints: Fingerprints, pattern: str) -> Array:
    """Return the groups, where a file that has none gets what the pattern finds in its name."""
    groups, rows = fingerprints.groups.copy(), np.flatnonzero(fingerprints.groups == NO_GROUP)
    names = zip(rows, as_texts(fingerprints.names[rows]), strict=True)
    matches = {row: match for row, name in names if name and (match := re.search(pattern, name))}
    found = [str(match[min(1, match.re.groups)]) for match in matches.values()]
    groups[list(matches)] = hash_groups(np.array(found))
    return groups


def plain_fingerprints(cells: Array, groups: Array | None = None) -> Fingerprints:
    """Return fingerprints that hold only hashes, as a table's rows do before they are encoded."""
    count = len(cells)
    hashes = np.full(count, NO_GROUP, np.uint64) if groups is None else hash_groups(groups)
    sketches, colours = np.zeros((count, 0), np.uint8), np.zeros((count, 0), np.float32)
    return Fingerprints(cells, cells, hashes, sketches, colours, *np.zeros((3, count), "S1"))


def take_fingerprints(
    collection: Collection,
    loaded: SampleSet,
    spec: InputSpec,
    strata: Array | None,
    cache: Path,
    reporter: Reporter,
) -> Fingerprints:
    """Return the fingerprints of the samples that were loaded from a collection."""
    inputs, store = collection.inputs, loaded.store
    fingerprints = plain_fingerprints(loaded.identities, loaded.groups)
    if isinstance(inputs, ImageFiles):
        views, rows = _small_store(inputs, loaded, spec, cache, reporter)
        names = as_bytes(inputs.names)[loaded.kept]
        return replace(
            fingerprints,
            sketches=make_thumbnails(views.chunks(rows, item_bytes=2)),
            colours=np.concatenate(list(map(measure_colours, views.chunks(rows)))),
            folders=as_bytes([str(inputs.folder.absolute())]).repeat(len(rows)),
            names=names,
            classes=_classes(loaded, names, strata),
        )
    chunks = reporter.track("looking for copies", store.chunks(item_bytes=2), store.count)
    if len(store.shape) == 3:
        cells = inputs.identities if isinstance(inputs, TableRows) else fingerprints.cells
        classes = _classes(loaded, fingerprints.names, strata)
        return replace(fingerprints, cells=cells, sketches=make_thumbnails(chunks), classes=classes)
    # Both hashes take 32-bit floats, so that a sample is the same in whichever type it is saved.
    values = quick_digests(store.chunks(item_bytes=HASH_BYTES), np.float32)
    if isinstance(inputs, TableRows):
        return replace(fingerprints, cells=inputs.identities, values=values)
    if store.dtype != np.float32:
        cells = sample_digests(chunk.astype(np.float32) for chunk in chunks)
        return replace(fingerprints, cells=cells, values=values)
    return replace(fingerprints, values=values)


def _classes(loaded: SampleSet, names: Array, strata: Array | None) -> Array:
    """Return the targets as bytes if they act as classes, within which groups are looked for."""
    none = np.zeros(len(names), "S1")
    if not loaded.targets or loaded.targets.values.dtype == object:  # Masks are objects.
        return none
    targets = as_bytes([" ".join(map(str, row)) for row in loaded.targets.values.tolist()])
    if strata is not None:
        return targets
    step = 1 + len(names) // SAMPLED_TARGETS
    some = as_texts(targets[::step])
    are_few = len(set(some)) <= MAX_TARGETS_AS_CLASSES
    return targets if are_few or names_hold_targets(as_texts(names[::step]), some) else none


def as_in_format_2(fingerprints: Fingerprints, store: Store) -> Fingerprints:
    """Make the thumbnails from the network's inputs, as format 2 did, and not from the files."""
    return replace(fingerprints, sketches=make_thumbnails(store.chunks(item_bytes=2)))


def _small_store(
    images: ImageFiles, loaded: SampleSet, spec: InputSpec, cache: Path, reporter: Reporter
) -> tuple[Store, Array]:
    """Return a store of the files in one small size, and the row in it of each loaded sample.

    The network's input plays no part, so that the split does not depend on it.
    """
    from cnnctl.data.images.image_sets import image_store
    from cnnctl.data.images.reader import picture_rule

    channels = spec.shape[2] if picture_rule(spec, str(images)).bands else 3
    fixed = {"shape": [SIDE, SIDE, channels], "resize": "stretch", "colour_profiles": True}
    small = spec.model_copy(update=fixed)
    if small == spec and not spec.zoom:
        return loaded.store, np.arange(loaded.store.count)
    views = image_store(images, small, True, cache, Reporter(progress_to=reporter))
    return views.store, (np.cumsum(views.readable) - 1)[loaded.kept]


def join_fingerprints(sets: Sequence[Fingerprints]) -> Fingerprints:
    """Return the fingerprints of all the sets, one after another."""
    sets = [each for each in sets if len(each)] or sets[:1]
    if len(sets) == 1:
        return sets[0]
    columns = ([getattr(each, field.name) for each in sets] for field in fields(Fingerprints))
    return Fingerprints(*map(_concatenated, columns))


def _concatenated(arrays: list[Array]) -> Array:
    """Concatenate the arrays, filling those of no width with zeros."""
    shape = max(array.shape[1:] for array in arrays)
    return np.concatenate(
        [array if array.size else np.zeros((len(array), *shape), array.dtype) for array in arrays]
    )


def merge_groups(ids: Array, groups: Array) -> Array:
    """Return ids that are equal for samples that share an id or a group, directly or in a chain."""
    if (groups == NO_GROUP).all():
        return ids
    alone = np.arange(len(groups), dtype=np.uint64)
    return link_groups(len(ids), [ids, np.where(groups == NO_GROUP, alone, groups)])
