"""Image files to samples."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter, Skipped
from cnnctl.core.text import counted, listing
from cnnctl.data.form import InputSpec
from cnnctl.data.images.cache import cached_pixels
from cnnctl.data.images.cache_entry import is_intact
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.pictures import PictureFacts, PictureRule, inspect
from cnnctl.data.images.raster import DEEP_WHITE, Level
from cnnctl.data.images.scales import require_scale
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.store import DiskStore, Store, collect, fits_in_memory

SURVEYED_FILES, MIN_SURVEYED = 200, 10
SURVEYED_VALUES = 50_000_000
"""Files of many bands or bits are decoded to be surveyed, so fewer of the large ones are."""
LARGEST_DEFAULT_SIDE = 224
MAX_INPUT_PIXELS = 4096 * 4096

MAX_HELD_PIXEL_BYTES = 64 << 20
"""Decoded images are in a file already, so a second copy in memory gains little."""


class UnreadableImagesError(InputError):
    """Lists the images that cannot be read, which are `share` of their set."""

    def __init__(self, message: str, folder: Path, share: float) -> None:
        super().__init__(message, file=folder)
        self.share = share


@dataclass(frozen=True)
class ImageSurvey:
    """What some files, spread over a set, say of it."""

    shape: Shape
    """The size that most have, or else the median; one channel if all are grey."""
    is_uniform: bool
    levels: list[Level]
    """Of those that hold more than 8 bits."""
    has_bands: bool
    """Whether most are neither grey nor colour, so that each band is a channel."""

    def shape_within(self, side: int) -> Shape:
        """That shape, shrunk if its area passes a square of this side."""
        height, width, channels = self.shape
        factor = min(1, side / math.sqrt(height * width))
        return (max(1, round(height * factor)), max(1, round(width * factor)), channels)


def survey_images(images: ImageFiles) -> ImageSurvey:
    facts: list[PictureFacts] = []
    paths, decoded = images.paths(), 0
    paths = paths[:: math.ceil(len(paths) / SURVEYED_FILES)]
    for index in np.random.default_rng(0).permutation(len(paths)):
        with suppress(InputError):  # decoding lists every such file
            facts.append(fact := inspect(paths[index]))
            decoded += fact.height * fact.width * fact.bands * bool(fact.level or not fact.shown)
        if decoded > SURVEYED_VALUES and len(facts) >= MIN_SURVEYED:
            break
    facts = facts or [PictureFacts(1, 1, bands=1, shown=1)]
    size, count = Counter((fact.height, fact.width) for fact in facts).most_common(1)[0]
    if count <= len(facts) // 2:
        size = (int(median(f.height for f in facts)), int(median(f.width for f in facts)))
    bands = Counter(fact.bands for fact in facts).most_common(1)[0][0]
    shown = [fact.shown for fact in facts if fact.bands == bands]
    has_bands = shown.count(0) >= len(shown) / 2
    channels = bands if has_bands else 3 if any(fact.shown == 3 for fact in facts) else 1
    levels = [fact.level for fact in facts if fact.level]
    return ImageSurvey((*size, channels), count == len(facts), levels, has_bands)


def picture_rule(form: InputSpec, origin: str) -> PictureRule:
    """What this model needs a picture made into."""
    shape = form.input_shape
    if len(shape) != 3 or math.prod(shape[:2]) * max(3, shape[2]) > 3 * MAX_INPUT_PIXELS:
        raise InputError(
            f"images need an input of [height, width, channels], of at most {MAX_INPUT_PIXELS:,} "
            f"pixels of 3 channels, but the network's is {format_shape(shape)}",
            file=origin,
        )
    if form.white is None and form.resize is None:
        raise InputError(
            "the model's training data were not pixels of 0–1, 0–255 or 0–65535, so a picture "
            "cannot be put on their scale; give it arrays like them",
            file=origin,
        )
    return PictureRule(
        shape,
        form.resize or "stretch",
        deep=form.white == DEEP_WHITE,
        measured=form.white is None,
        bands=form.bands or shape[2] not in (1, 3),
        colour_profiles=form.colour_profiles,
    )


def note_gaps(names: Sequence[str], levels: Mapping[int, Level], reporter: Reporter) -> None:
    if filled := [names[index] for index, level in levels.items() if level.has_gaps]:
        reporter.notice(
            "pixels that are NaN, infinite or marked as no data take their band's mean in "
            f"{counted(len(filled), 'image')}: {listing(filled, 3)}"
        )


def in_stored_units(pixels: Array, form: InputSpec) -> Array:
    """Decoded pixels, on the scale of a model that was trained on arrays of 0–1."""
    return pixels / np.float32(255) if form.white == 1 else pixels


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
