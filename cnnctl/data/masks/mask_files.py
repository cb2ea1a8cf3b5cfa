"""Decoding a mask file into one number for each pixel, however the file is saved.

A *mark* is a value or colour in a mask, and its *key* is that mark as one integer, the same in
every file format. *Gaps* are pixels without a value, such as NaN. A `Raster` is a decoded image
that is not plain 8-bit grey or colour.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted
from cnnctl.data.images.picture_files import opened, orientation_of
from cnnctl.data.images.raster import DEEP_WHITE, USUAL_NO_DATA, Raster, are_gaps, upright
from cnnctl.data.masks.coding import CLEAR, COLOUR, GREY_STEP, Form
from cnnctl.data.masks.edges import is_flat

LOSSY_FORMATS = ("JPEG", "MPO", "AVIF")
CLEAR_PIXEL = 1 << 24
"""This stands for a transparent pixel, and lies beyond every 0xRRGGBB."""
MAX_PAINTS = 128
"""A cut-out with more colours than this is a photo, and not a painted mask."""


@dataclass(frozen=True)
class MaskFile:
    """A decoded mask file.

    Masks are mostly flat, so their pixels are counted and translated by runs of equal ones.
    """

    pixels: Array
    """The upright [height, width] of values, palette indices or 0xRRGGBB."""
    form: Form
    palette: Array | None = None
    """The key of each index's colour."""
    is_lossy: bool = False
    gaps: Array | None = None
    """Flags for the pixels without a value. In `pixels` they repeat a value of the others."""
    no_data: int | None = None
    """The value in `pixels` that the file declares as no data, though it might be a class."""

    def with_gaps(self, gaps: Array) -> "MaskFile":
        """Return the mask with these further pixels flagged as having no value."""
        all_gaps = gaps if self.gaps is None else gaps | self.gaps
        return replace(self, pixels=_covered(self.pixels, gaps), gaps=all_gaps)

    @cached_property
    def _runs(self) -> tuple[Array, Array, Array]:
        """The distinct values, each run's index among them, and the bounds of the runs."""
        flat = self.pixels.ravel()
        bounds = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
        held = flat[bounds[:-1]]
        if held.dtype == np.uint8:  # Counting is quicker than sorting.
            is_used = np.bincount(held) > 0
            return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[held], bounds
        return *np.unique(held, return_inverse=True), bounds

    @property
    def values(self) -> Array:
        """The different numbers in `pixels`, ascending."""
        return self._runs[0].astype(np.int64)

    @property
    def keys(self) -> Array:
        """The key of the colour or grey that each of `values` shows."""
        if self.palette is not None:
            return np.asarray(self.palette[self.values])
        return _colour_keys(self.values) if self.form == "colour" else self.values

    def count(self, flags: Array | None = None) -> Array:
        """Return how many pixels, or how many flagged ones, hold each of `values`."""
        _, places, bounds = self._runs
        if self.gaps is not None:
            flags = ~self.gaps if flags is None else flags & ~self.gaps
        if flags is None:
            return np.bincount(places, np.diff(bounds))
        return np.bincount(places, np.add.reduceat(flags.ravel(), bounds[:-1], dtype=np.int32))

    def translate(self, table: Array) -> Array:
        """Return the pixels, with each of `values` replaced by its entry in the table."""
        _, places, bounds = self._runs
        rows = np.repeat(table[places], np.diff(bounds), axis=0)
        return rows.reshape(*self.pixels.shape, *table.shape[1:])


def load(path: str, as_numbers: bool = True) -> MaskFile:
    """Decode a mask file. Without `as_numbers` it is read as a picture, as older models need."""
    with opened(path, indexed=True, as_numbers=as_numbers) as picture:
        if isinstance(picture, Raster):
            return _from_numbers(picture) if as_numbers else _from_raster(picture)
        orientation = orientation_of(picture)
        is_lossy = picture.format in LOSSY_FORMATS
        if picture.mode == "P":
            pixels = upright(np.asarray(picture), orientation)
            no_data = _possible_mark(picture.info.get("no_data")) if as_numbers else None
            return MaskFile(pixels, "palette", _palette(picture), no_data=no_data)
        if picture.mode in ("1", "L"):
            pixels = upright(np.asarray(picture.convert("L")), orientation)
            return MaskFile(pixels, "bit" if picture.mode == "1" else "grey", None, is_lossy)
        pixels = upright(_packed(np.asarray(picture.convert("RGBA"))), orientation)
        return MaskFile(pixels, "colour", None, is_lossy)


def _colour_keys(colours: Array) -> Array:
    keys = np.where(colours % GREY_STEP, colours | COLOUR, colours // GREY_STEP)
    return np.where(colours == CLEAR_PIXEL, CLEAR, keys)


def _palette(image: Image.Image) -> Array:
    """Return the key of each of the 256 entries of an image's palette."""
    swatch = image.crop((0, 0, 256, 1))
    swatch.frombytes(bytes(range(256)))
    rgba = np.asarray(swatch.convert("RGBA"))[0]
    colours = rgba.view(">u4")[:, 0].astype(np.int64) >> 8
    return _colour_keys(np.where(rgba[:, 3], colours, CLEAR_PIXEL))


def _packed(rgba: Array) -> Array:
    """Return 0xRRGGBB for each pixel, or `CLEAR_PIXEL` if it has under half the full opacity."""
    colours: Array = np.ascontiguousarray(rgba).view(">u4")[..., 0] >> 8
    alpha = rgba[..., 3]
    if alpha.min() == alpha.max() and (alpha.max() or colours.min() < colours.max()):
        return colours
    if _has_alpha_classes(alpha) and np.ptp(colours[alpha > 0]) == 0:
        return alpha * np.uint32(GREY_STEP)
    is_painted = alpha > alpha.max() // 2
    paint = colours[is_painted]
    is_busy = 2 * np.count_nonzero(paint[1:] != paint[:-1]) > len(paint)
    if is_busy and len(np.unique(paint)) > min(MAX_PAINTS, len(paint) // 8):
        colours[:] = 255 * GREY_STEP  # This is a photo with its background cut away.
    return np.where(is_painted, colours, np.uint32(CLEAR_PIXEL))


def _has_alpha_classes(alpha: Array) -> bool:
    """Return whether whole regions, and not just edges, are partly transparent."""
    is_partial = (alpha > 0) & (alpha < alpha.max())
    return bool(is_partial.any()) and 4 * (is_partial & is_flat(alpha)).sum() > is_partial.sum()


def _from_numbers(raster: Raster) -> MaskFile:
    """Make a mask of a raster's stored numbers, in which NaN and marks for no data are gaps."""
    if raster.values.dtype == bool:
        return MaskFile(raster.values[..., 0].astype(np.uint8) * np.uint8(255), "bit")
    no_data = _possible_mark(raster.no_data)
    marks = [float(mark) for mark in USUAL_NO_DATA]
    if no_data is None and raster.no_data is not None:
        marks.append(raster.no_data)
    gaps = np.asarray(are_gaps(raster.values, marks).any(axis=2))
    if gaps.any():
        file = _from_raster(replace(raster, values=_covered(raster.values, gaps)))
        file = replace(file, gaps=gaps)
    else:
        file = _from_raster(raster)
    if no_data is not None and file.form == "colour":
        no_data *= GREY_STEP
    return replace(file, no_data=no_data)


def _possible_mark(no_data: float | None) -> int | None:
    """Return a declared no-data value if it is 0–255, since it may then be a class all the same.

    Programs often declare such a value only because they copied the picture's header.
    """
    return int(no_data) if no_data is not None and no_data in range(256) else None


def _covered(values: Array, gaps: Array) -> Array:
    """Return the values, with the first pixel that is no gap copied into the gaps."""
    covered = values.copy()
    covered[gaps] = 0 if gaps.all() else values[np.unravel_index(gaps.argmin(), gaps.shape)]
    return covered


def _from_raster(raster: Raster) -> MaskFile:
    """Read a raster of one band as class numbers, and any other as colours."""
    values = _whole_numbers(raster.values)
    if raster.bands == 1:
        return MaskFile(values[..., 0], "grey")
    if not raster.shown or raster.bands > raster.shown + 1:
        raise InputError(
            f"has {counted(raster.bands, 'band')}, counting pages; save a mask as one band of "
            "class numbers, or in colours"
        )
    if values.dtype != np.uint8:
        values = values >> 8 if values.max() > 255 else values
    rgba = np.full((*values.shape[:2], 4), 255, np.uint8)
    rgba[..., :3] = values[..., : raster.shown]
    if raster.bands > raster.shown and raster.extra != "unnamed":
        rgba[..., 3] = values[..., -1]
    return MaskFile(_packed(rgba), "colour")


def _whole_numbers(values: Array) -> Array:
    """Return floats as the whole numbers that they are, or scale fractions of 0–1 to 0–255."""
    if values.dtype.kind != "f":
        return values
    if (values == np.rint(values)).all() and np.abs(values).max() <= DEEP_WHITE * DEEP_WHITE:
        return values.astype(np.int64)
    if values.min() >= 0 and values.max() <= 1:
        return np.asarray(np.rint(values * 255), np.uint8)
    raise InputError("holds numbers that are not whole; save a mask as class numbers, or 0 and 1")
