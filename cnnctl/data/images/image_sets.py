"""Loading a whole set of image files, through the cache, as a store of samples."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter, Skipped
from cnnctl.core.text import counted
from cnnctl.data.images.cache import cached_pixels, is_intact
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.raster import Level
from cnnctl.data.images.reader import in_stored_units, note_gaps, picture_rule
from cnnctl.data.images.scales import require_scale
from cnnctl.data.preprocessing import InputSpec, Preprocessing
from cnnctl.data.store import DiskStore, Store, collect, fits_in_memory

MAX_HELD_BYTES = 64 << 20
"""Larger sets are read from the cache's file, since a second copy in memory gains little."""


class UnreadableImagesError(InputError):
    """Some images cannot be read. They make up `share` of their set."""

    def __init__(self, message: str, folder: Path, share: float) -> None:
        super().__init__(message, file=folder)
        self.share = share


class StoredImages(NamedTuple):
    """The samples of a set's readable images."""

    store: Store
    readable: Array
    """For each file, whether the store has it."""
    levels: dict[int, Level]
    """The value range of each file of more than 8 bits, by its index among all files."""
    file_hashes: Array
    identities: Array | None
    """A hash of each sample, if the cache knows it."""


def image_store(
    images: ImageFiles, spec: InputSpec, skip_unreadable: bool, cache: Path, reporter: Reporter
) -> StoredImages:
    """Decode a set through the cache, and report every file that cannot be read."""
    rule = picture_rule(spec, str(images))
    entry = cached_pixels(images, rule, cache, reporter)
    failures = entry.failures
    count = len(images.names) - len(failures)
    if failures:
        heading = f"{counted(len(failures), 'image')} cannot be read"
        lines = "".join(f"\n  {images.names[i]}: {fault}" for i, fault in failures.items())
        if not skip_unreadable or not count:
            entry.file.close()
            raise UnreadableImagesError(
                f"{heading}; repair or remove them, or set data.skip_unreadable to true:{lines}",
                images.folder,
                len(failures) / len(images.names),
            )
        paths = images.paths()
        faults = {paths[index]: fault for index, fault in failures.items()}
        reporter.notice(Skipped.of(f"{images}: skipped, since {heading}:{lines}", faults))
    convert = partial(in_stored_units, spec=spec)
    store: Store = DiskStore(
        entry.file, 0, count, rule.stored, convert, partial(is_intact, entry.file)
    )
    if fits_in_memory(count, store.shape, store.dtype, MAX_HELD_BYTES):
        store = collect(store.chunks(), count, store.shape, store.dtype, cache)
    readable = np.ones(len(images.names), bool)
    readable[list(failures)] = False
    levels = dict(sorted(entry.levels.items()))
    if isinstance(spec, Preprocessing):  # Otherwise the scale is being learnt from these images.
        require_scale(images, readable, levels, spec)
    note_gaps(images.names, levels, reporter)
    identities = entry.records["pixel_hash"][readable] if store.dtype == rule.dtype else None
    return StoredImages(store, readable, levels, entry.records["file_hash"][readable], identities)
