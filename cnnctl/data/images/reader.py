"""Turning a picture's path, bytes or PIL image into a model's input sample.

The model's `InputSpec` gives the `PictureRule`: the size and channels to decode to. A `Level` is
the value range of a file with more than 8 bits, and gaps are pixels without a value.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.archives import in_archive
from cnnctl.data.images.decoding import decode_all
from cnnctl.data.images.in_memory import PictureSource
from cnnctl.data.images.pictures import PictureRule, decode
from cnnctl.data.images.raster import DEEP_WHITE, Level
from cnnctl.data.images.rows import PictureRows
from cnnctl.data.images.scales import scale_fault, scale_faults
from cnnctl.data.preprocessing import InputSpec

MAX_INPUT_PIXELS = 4096 * 4096


class PictureReader:
    """Reads pictures as one model's samples. It keeps no state, so threads may share it."""

    def __init__(self, spec: InputSpec, origin: str = "the images") -> None:
        """Raise an error that names `origin` if the model takes no pictures."""
        self._spec = spec
        self.rule = picture_rule(spec, origin)

    def read(self, source: PictureSource, reporter: Reporter) -> Array:
        """Return one picture's sample, or raise an error that names the picture."""
        pixels, level = decode(source, self.rule)
        self._require_scale(level, source)
        note_gaps([source], {0: level} if level else {}, reporter)
        return in_stored_units(pixels, self._spec)

    def read_all(
        self, sources: Sequence[PictureSource], failures: list[InputError], reporter: Reporter
    ) -> Iterator[tuple[int, Array]]:
        """Yield the index and the sample of each picture, decoding ahead on all cores.

        A picture that cannot be read is skipped, and its error is added to `failures`.
        """
        with_gaps: dict[int, Level] = {}
        for decoded in decode_all(sources, self.rule):
            faults = decoded.failures | scale_faults(decoded.indices, decoded.levels, self._spec)
            for index in sorted(faults):
                failures.append(InputError(faults[index], file=in_archive(str(sources[index]))))
            with_gaps |= {index: level for index, level in decoded.levels.items() if level.has_gaps}
            samples = zip(decoded.indices, in_stored_units(decoded.pixels, self._spec), strict=True)
            yield from ((index, sample) for index, sample in samples if index not in faults)
        note_gaps(sources, with_gaps, reporter)

    def open_rows(self, source: PictureSource, size: Shape) -> PictureRows:
        """Open a whole picture, stretched to a height and width, to be read in bands of rows."""
        rows = PictureRows(source, replace(self.rule, shape=(*size, self.rule.shape[2])))
        self._require_scale(rows.level, source)
        return rows

    def _require_scale(self, level: Level | None, source: PictureSource) -> None:
        if fault := scale_fault(level, self._spec):
            raise InputError(fault, file=str(source))


def picture_rule(spec: InputSpec, origin: str) -> PictureRule:
    """Return the rule by which pictures are decoded for a model."""
    shape = spec.input_shape
    if len(shape) != 3 or math.prod(shape[:2]) * max(3, shape[2]) > 3 * MAX_INPUT_PIXELS:
        raise InputError(
            f"images need an input of [height, width, channels], of at most {MAX_INPUT_PIXELS:,} "
            f"pixels of 3 channels, but the network's is {format_shape(shape)}",
            file=origin,
        )
    if spec.white is None and spec.resize is None:
        raise InputError(
            "the model's training data were not pixels of 0–1, 0–255 or 0–65535, so a picture "
            "cannot be put on their scale; give it arrays like them",
            file=origin,
        )
    return PictureRule(
        shape,
        spec.resize or "stretch",
        deep=spec.white == DEEP_WHITE,
        measured=spec.white is None,
        bands=spec.bands or shape[2] not in (1, 3),
        colour_profiles=spec.colour_profiles,
    )


def in_stored_units(pixels: Array, spec: InputSpec) -> Array:
    """Scale decoded pixels to 0–1 if the model was trained on arrays of that range."""
    return pixels / np.float32(255) if spec.white == 1 else pixels


def note_gaps(
    names: Sequence[PictureSource], levels: Mapping[int, Level], reporter: Reporter
) -> None:
    """Tell the user which pictures had pixels without a value. `levels` is keyed by index."""
    if filled := [str(names[index]) for index, level in levels.items() if level.has_gaps]:
        reporter.notice(
            "pixels that are NaN, infinite or marked as no data take their band's mean in "
            f"{counted(len(filled), 'image')}: {listing(filled, 3)}"
        )
