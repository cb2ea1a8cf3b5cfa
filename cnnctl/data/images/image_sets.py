"""Image files to samples."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter, Skipped
from cnnctl.core.text import counted
from cnnctl.data.form import InputSpec
from cnnctl.data.images.cache import cached_pixels
from cnnctl.data.images.cache_entry import is_intact
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.raster import Level
from cnnctl.data.images.reader import in_stored_units, note_gaps, picture_rule
from cnnctl.data.images.scales import require_scale
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.store import DiskStore, Store, collect, fits_in_memory

MAX_HELD_PIXEL_BYTES = 64 << 20
"""Decoded images are in a file already, so a second copy in memory gains little."""


class UnreadableImagesError(InputError):
    """Lists the images that cannot be read, which are `share` of their set."""

    def __init__(self, message: str, folder: Path, share: float) -> None:
        super().__init__(message, file=folder)
        self.share = share


class StoredImages(NamedTuple):
    store: Store
    readable: Array
    """For each file, whether the store has it."""
    levels: dict[int, Level]
    file_hashes: Array
    identities: Array | None
    """The samples' digests, if the cache knows them."""


def image_store(
    images: ImageFiles, form: InputSpec, skip_unreadable: bool, cache: Path, reporter: Reporter
) -> StoredImages:
    """Decode through the cache, reporting every file that cannot be read."""
    rule = picture_rule(form, str(images))
    entry = cached_pixels(images, rule, cache, reporter)
    failures, levels = entry.contents.failures, dict(sorted(entry.contents.levels.items()))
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
    convert, check = partial(in_stored_units, form=form), partial(is_intact, entry.file)
    store: Store = DiskStore(entry.file, 0, count, rule.stored, convert, check)
    if fits_in_memory(count, store.shape, store.dtype, MAX_HELD_PIXEL_BYTES):
        store = collect(store.chunks(), count, store.shape, store.dtype, cache)
    readable = np.ones(len(images.names), bool)
    readable[list(failures)] = False
    if isinstance(form, Preprocessing):  # any other form is still being learnt from these images
        require_scale(images, readable, levels, form)
    note_gaps(images.names, levels, reporter)
    rows = readable if failures else slice(None)  # a slice spares a copy
    identities = entry.contents.identities[rows] if store.dtype == rule.dtype else None
    return StoredImages(store, readable, levels, entry.contents.file_hashes[rows], identities)
