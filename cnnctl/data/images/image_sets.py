"""A whole set of image files: surveying it to choose the network's input, and loading it.

A band is a channel as the file stores it, and `shown` counts those that are grey or colour. A
`Level` is the value range of a file with more than 8 bits. A `Store` holds the decoded samples.
"""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape, thinned
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter, Skipped
from cnnctl.core.text import counted
from cnnctl.data.images.cache import cached_pixels, is_intact
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.pictures import PictureFacts, inspect
from cnnctl.data.images.raster import Level
from cnnctl.data.images.reader import in_stored_units, note_gaps, picture_rule
from cnnctl.data.images.scales import require_scale
from cnnctl.data.preprocessing import InputSpec, Preprocessing
from cnnctl.data.store import DiskStore, Store, collect, fits_in_memory

LARGEST_DEFAULT_SIDE = 224
MAX_SURVEYED_FILES = 200
MIN_SURVEYED_FILES = 10
MAX_DECODED_VALUES = 50_000_000
"""Files of many bands or bits must be decoded to be surveyed, so the survey stops after this."""
MAX_HELD_BYTES = 64 << 20
"""Larger sets are read from the cache's file, since a second copy in memory gains little."""


@dataclass(frozen=True)
class ImageSurvey:
    """The size, channels and depth that are typical of a set of pictures."""

    shape: Shape
    """The size that most pictures have, or else the median, with one channel if all are grey."""
    is_uniform: bool
    """Whether all surveyed pictures have the same size."""
    levels: list[Level]
    """The value range of each surveyed file that holds more than 8 bits."""
    has_bands: bool
    """Whether most pictures are neither grey nor colour, so that each band is a channel."""

    def shape_within(self, side: int) -> Shape:
        """Return the shape, shrunk in proportion if its area exceeds a square of this side."""
        height, width, channels = self.shape
        factor = min(1, side / math.sqrt(height * width))
        return (max(1, round(height * factor)), max(1, round(width * factor)), channels)


def survey_images(images: ImageFiles) -> ImageSurvey:
    """Survey files that are spread evenly over a set."""
    facts = _inspect_some(images.paths()) or [PictureFacts(1, 1, bands=1, shown=1)]
    size, count = Counter((fact.height, fact.width) for fact in facts).most_common(1)[0]
    if count <= len(facts) // 2:
        size = (int(median(f.height for f in facts)), int(median(f.width for f in facts)))
    bands = Counter(fact.bands for fact in facts).most_common(1)[0][0]
    shown = [fact.shown for fact in facts if fact.bands == bands]
    has_bands = shown.count(0) >= len(shown) / 2
    channels = bands if has_bands else 3 if any(fact.shown == 3 for fact in facts) else 1
    levels = [fact.level for fact in facts if fact.level]
    return ImageSurvey((*size, channels), count == len(facts), levels, has_bands)


def _inspect_some(paths: Sequence[str]) -> list[PictureFacts]:
    """Return the facts of a sample of the files, stopping early if they are costly to decode."""
    paths = thinned(paths, MAX_SURVEYED_FILES)
    facts: list[PictureFacts] = []
    decoded_values = 0
    for index in np.random.default_rng(0).permutation(len(paths)):
        with suppress(InputError):  # Unreadable files are listed when the whole set is decoded.
            facts.append(fact := inspect(paths[index]))
            if fact.level or not fact.shown:
                decoded_values += fact.height * fact.width * fact.bands
        if decoded_values > MAX_DECODED_VALUES and len(facts) >= MIN_SURVEYED_FILES:
            break
    return facts


class UnreadableImagesError(InputError):
    """Some images cannot be read. They make up `share` of their set."""

    def __init__(self, message: str, folder: Path, share: float) -> None:
        super().__init__(message, file=folder)
        self.share = share


class StoredImages(NamedTuple):
    """The samples of a set's readable images."""

    store: Store
    readable: Array
    """Whether each file could be read, and so is in the store."""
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
