"""Looking at a sample of a set's image files to choose the network's input."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import numpy as np

from cnnctl.core.arrays import Shape, thinned
from cnnctl.core.errors import InputError
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.pictures import PictureFacts, inspect
from cnnctl.data.images.raster import Level

LARGEST_DEFAULT_SIDE = 224
MAX_SURVEYED_FILES = 200
MIN_SURVEYED_FILES = 10
MAX_DECODED_VALUES = 50_000_000
"""Files of many bands or bits must be decoded to be surveyed, so the survey stops after this."""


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
