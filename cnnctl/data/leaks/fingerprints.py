"""What tells a sample again, in another part or in a later run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.collection import Collection, TableRows
from cnnctl.data.form import InputSpec
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.leaks.looks import measure_colours
from cnnctl.data.leaks.name_keys import spell_out
from cnnctl.data.leaks.sketches import SIDE, sketch_pictures
from cnnctl.data.sample_set import SampleSet
from cnnctl.data.splits.splitter import link_groups
from cnnctl.data.store import Store, digests, sample_digests

NO_GROUP = 0
FEW_TARGETS = 6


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

    colours: Array
    """With the sketch, these say how a picture file looks; of no width for other samples."""
    folders: Array
    """The absolute folder of a picture file's part, as bytes; empty for other samples."""
    names: Array
    """Its path from that folder, likewise."""
    classes: Array
    """Its class, likewise; or another kind of target, if it has few values or is in the names."""

    def __len__(self) -> int:
        return len(self.cells)

    def select(self, rows: Array | slice) -> "Fingerprints":
        return Fingerprints(*(array[rows] for array in vars(self).values()))

    def path(self, row: int) -> str:
        folder, name = as_texts(np.array([self.folders[row], self.names[row]]))
        return ImageFiles(Path(folder), [name]).paths()[0]


def as_bytes(texts: Sequence[str]) -> Array:
    """An array of text would take four times the room."""
    return np.array([text.encode(errors="surrogatepass") for text in texts], bytes)


def as_texts(array: Array) -> list[str]:
    return [each.decode(errors="surrogatepass") for each in array.tolist()]


def _hash_groups(groups: Array) -> Array:
    names, codes = np.unique(groups, return_inverse=True)
    return np.asarray(digests(ascii(str(name)).encode() for name in names)[codes])


def groups_by_pattern(prints: Fingerprints, pattern: str) -> Array:
    """Their groups, where picture files that have none get what the pattern finds in their name."""
    groups, rows = prints.groups.copy(), np.flatnonzero(prints.groups == NO_GROUP)
    names = zip(rows, as_texts(prints.names[rows]), strict=True)
    matches = {row: match for row, name in names if name and (match := re.search(pattern, name))}
    found = [str(match[min(1, match.re.groups)]) for match in matches.values()]
    groups[list(matches)] = _hash_groups(np.array(found))
    return groups


def plain_fingerprints(cells: Array, groups: Array | None = None) -> Fingerprints:
    """Of a table's rows, before they can be encoded."""
    count = len(cells)
    hashes = np.full(count, NO_GROUP, np.uint64) if groups is None else _hash_groups(groups)
    sketches, colours = np.zeros((count, 0), np.uint8), np.zeros((count, 0), np.float32)
    return Fingerprints(cells, cells, hashes, sketches, colours, *np.zeros((3, count), "S1"))


def take_fingerprints(
    collection: Collection,
    loaded: SampleSet,
    form: InputSpec,
    has_classes: bool,
    cache: Path,
    reporter: Reporter,
) -> Fingerprints:
    inputs, store = collection.inputs, loaded.store
    prints = plain_fingerprints(loaded.identities, loaded.groups)
    if isinstance(inputs, ImageFiles):
        views, rows = _views(inputs, loaded, form, cache, reporter)
        names, targets = as_bytes(inputs.names)[loaded.kept], prints.classes
        if loaded.targets and not collection.has_masks:
            targets = as_bytes([" ".join(map(str, row)) for row in loaded.targets.values.tolist()])
        step = 1 + len(names) // 200
        some_names, some_targets = as_texts(names[::step]), as_texts(targets[::step])
        is_class = has_classes or len(set(some_targets)) <= FEW_TARGETS
        is_class = is_class or spell_out(some_names, some_targets)
        return replace(
            prints,
            sketches=sketch_pictures(views.chunks(rows, item_bytes=2)),
            colours=np.concatenate(list(map(measure_colours, views.chunks(rows)))),
            folders=as_bytes([str(inputs.folder.absolute())]).repeat(len(rows)),
            names=names,
            classes=targets if is_class else prints.classes,
        )
    chunks = reporter.track("looking for copies", store.chunks(item_bytes=2), store.count)
    values = prints.values
    if len(store.shape) == 3:
        prints = replace(prints, sketches=sketch_pictures(chunks))
    elif store.dtype != np.float32:  # so that a sample is the same in whichever type it is saved
        values = sample_digests(chunk.astype(np.float32) for chunk in chunks)
    cells = inputs.identities if isinstance(inputs, TableRows) else values
    return replace(prints, cells=cells, values=values)


def as_in_format_2(prints: Fingerprints, store: Store) -> Fingerprints:
    """That format sketched the network's inputs, which may be cropped or padded, not the files."""
    return replace(prints, sketches=sketch_pictures(store.chunks(item_bytes=2)))


def _views(
    images: ImageFiles, loaded: SampleSet, form: InputSpec, cache: Path, reporter: Reporter
) -> tuple[Store, Array]:
    """A store of the files in one small size, and the row in it of each loaded sample.

    The network's input plays no part, so that the split does not depend on it.
    """
    from cnnctl.data.images.image_sets import image_store
    from cnnctl.data.images.reader import picture_rule

    channels = form.shape[2] if picture_rule(form, str(images)).bands else 3
    fixed = {"shape": [SIDE, SIDE, channels], "resize": "stretch", "colour_profiles": True}
    small = form.model_copy(update=fixed)
    if small == form and not form.zoom:
        return loaded.store, np.arange(loaded.store.count)
    views = image_store(images, small, True, cache, Reporter(progress_to=reporter))
    return views.store, (np.cumsum(views.readable) - 1)[loaded.kept]


def joined(sets: Sequence[Fingerprints]) -> Fingerprints:
    sets = [each for each in sets if len(each)] or sets[:1]
    if len(sets) == 1:
        return sets[0]
    columns = ([getattr(each, field.name) for each in sets] for field in fields(Fingerprints))
    return Fingerprints(*map(_concatenated, columns))


def _concatenated(arrays: list[Array]) -> Array:
    """An array of no width counts as zeros."""
    shape = max(array.shape[1:] for array in arrays)
    return np.concatenate(
        [array if array.size else np.zeros((len(array), *shape), array.dtype) for array in arrays]
    )


def tie_groups(copies: Array, groups: Array) -> Array:
    """Equal numbers for the samples that no split may part: copies, and those of one group."""
    alone = np.arange(len(groups), dtype=np.uint64)
    if (groups == NO_GROUP).all():
        return copies
    return link_groups(len(copies), [copies, np.where(groups == NO_GROUP, alone, groups)])
