"""A mask file's marks, however it is saved."""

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
"""Beyond every 0xRRGGBB."""
MAX_PAINTS = 128


@dataclass(frozen=True)
class Stored:
    """Masks are mostly flat, so they are counted and translated by runs of equal pixels."""

    pixels: Array
    """[height, width], upright: values, indices in the palette, or 0xRRGGBB."""
    form: Form
    palette: Array | None = None
    """The key of each index's colour."""
    is_lossy: bool = False
    gaps: Array | None = None
    """Flags the pixels that have no value. In `pixels` they repeat one that the others hold."""
    no_data: int | None = None
    """The value in `pixels` that the file declares as no data, though it might be a class."""

    def with_gaps(self, gaps: Array) -> "Stored":
        pixels, gaps = _covered(self.pixels, gaps), gaps if self.gaps is None else gaps | self.gaps
        return replace(self, pixels=pixels, gaps=gaps)

    @cached_property
    def _runs(self) -> tuple[Array, Array, Array]:
        flat = self.pixels.ravel()
        bounds = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
        held = flat[bounds[:-1]]
        if held.dtype == np.uint8:  # spares the sorting
            is_used = np.bincount(held) > 0
            return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[held], bounds
        return *np.unique(held, return_inverse=True), bounds

    @property
    def values(self) -> Array:
        """The different numbers in `pixels`, ascending."""
        return self._runs[0].astype(np.int64)

    @property
    def keys(self) -> Array:
        """What each of `values` looks like."""
        if self.palette is not None:
            return np.asarray(self.palette[self.values])
        return _colour_keys(self.values) if self.form == "colour" else self.values

    def count(self, flags: Array | None = None) -> Array:
        """How many pixels, or how many flagged ones, hold each of `values`."""
        _, places, bounds = self._runs
        if self.gaps is not None:
            flags = ~self.gaps if flags is None else flags & ~self.gaps
        if flags is None:
            return np.bincount(places, np.diff(bounds))
        return np.bincount(places, np.add.reduceat(flags.ravel(), bounds[:-1], dtype=np.int32))

    def translate(self, table: Array) -> Array:
        """The pixels, with each of `values` replaced by its entry."""
        _, places, bounds = self._runs
        rows = np.repeat(table[places], np.diff(bounds), axis=0)
        return rows.reshape(*self.pixels.shape, *table.shape[1:])


def load(path: str, as_numbers: bool = True) -> Stored:
    """`as_numbers` is `MaskCoding.read_as_numbers`."""
    with opened(path, indexed=True, as_numbers=as_numbers) as picture:
        if isinstance(picture, Raster):
            return _from_numbers(picture) if as_numbers else _from_raster(picture)
        orientation, is_lossy = orientation_of(picture), picture.format in LOSSY_FORMATS
        if picture.mode == "P":
            pixels = upright(np.asarray(picture), orientation)
            no_data = _possible_mark(picture.info.get("no_data")) if as_numbers else None
            return Stored(pixels, "palette", _palette(picture), no_data=no_data)
        if picture.mode in ("1", "L"):
            pixels = upright(np.asarray(picture.convert("L")), orientation)
            return Stored(pixels, "bit" if picture.mode == "1" else "grey", None, is_lossy)
        pixels = upright(_packed(np.asarray(picture.convert("RGBA"))), orientation)
        return Stored(pixels, "colour", None, is_lossy)


def _colour_keys(colours: Array) -> Array:
    keys = np.where(colours % GREY_STEP, colours | COLOUR, colours // GREY_STEP)
    return np.where(colours == CLEAR_PIXEL, CLEAR, keys)


def _palette(image: Image.Image) -> Array:
    swatch = image.crop((0, 0, 256, 1))
    swatch.frombytes(bytes(range(256)))
    rgba = np.asarray(swatch.convert("RGBA"))[0]
    colours = rgba.view(">u4")[:, 0].astype(np.int64) >> 8
    return _colour_keys(np.where(rgba[:, 3], colours, CLEAR_PIXEL))


def _packed(rgba: Array) -> Array:
    """0xRRGGBB for each pixel, where half of the paint's opacity parts painted from clear."""
    colours: Array = np.ascontiguousarray(rgba).view(">u4")[..., 0] >> 8
    alpha = rgba[..., 3]
    if alpha.min() == alpha.max() and (alpha.max() or colours.min() < colours.max()):
        return colours
    if _has_levels(alpha) and np.ptp(colours[alpha > 0]) == 0:
        return alpha * np.uint32(GREY_STEP)
    is_painted = alpha > alpha.max() // 2
    paint = colours[is_painted]
    is_busy = 2 * np.count_nonzero(paint[1:] != paint[:-1]) > len(paint)
    if is_busy and len(np.unique(paint)) > min(MAX_PAINTS, len(paint) // 8):
        colours[:] = 255 * GREY_STEP  # a photo with its background cut away
    return np.where(is_painted, colours, np.uint32(CLEAR_PIXEL))


def _has_levels(alpha: Array) -> bool:
    """Whether whole regions, and not just edges, are half clear beside opaque ones."""
    is_partial = (alpha > 0) & (alpha < alpha.max())
    return bool(is_partial.any()) and 4 * (is_partial & is_flat(alpha)).sum() > is_partial.sum()


def _from_numbers(raster: Raster) -> Stored:
    if raster.values.dtype == bool:
        return Stored(raster.values[..., 0].astype(np.uint8) * np.uint8(255), "bit")
    no_data, marks = _possible_mark(raster.no_data), [float(mark) for mark in USUAL_NO_DATA]
    if no_data is None and raster.no_data is not None:
        marks.append(raster.no_data)
    gaps = np.asarray(are_gaps(raster.values, marks).any(axis=2))
    if gaps.any():
        stored = _from_raster(replace(raster, values=_covered(raster.values, gaps)))
        stored = replace(stored, gaps=gaps)
    else:
        stored = _from_raster(raster)
    if no_data is not None and stored.form == "colour":
        no_data *= GREY_STEP
    return replace(stored, no_data=no_data)


def _possible_mark(no_data: float | None) -> int | None:
    """A value of 0–255 is often declared only because the picture's header was copied."""
    return int(no_data) if no_data is not None and no_data in range(256) else None


def _covered(values: Array, gaps: Array) -> Array:
    """The values, with the first pixel that is no gap copied into the gaps."""
    covered = values.copy()
    covered[gaps] = 0 if gaps.all() else values[np.unravel_index(gaps.argmin(), gaps.shape)]
    return covered


def _from_raster(raster: Raster) -> Stored:
    values = _whole(raster.values)
    if raster.bands == 1:
        return Stored(values[..., 0], "grey")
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
    return Stored(_packed(rgba), "colour")


def _whole(values: Array) -> Array:
    if values.dtype.kind != "f":
        return values
    if (values == np.rint(values)).all() and np.abs(values).max() <= DEEP_WHITE * DEEP_WHITE:
        return values.astype(np.int64)
    if values.min() >= 0 and values.max() <= 1:
        return np.asarray(np.rint(values * 255), np.uint8)
    raise InputError("holds numbers that are not whole; save a mask as class numbers, or 0 and 1")
