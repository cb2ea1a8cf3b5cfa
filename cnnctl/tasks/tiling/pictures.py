"""Opening a whole picture, resized by the model's zoom factor as the network sees it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.arrays.files import check_array
from cnnctl.data.images.in_memory import PictureSource
from cnnctl.data.images.picture_files import read_header
from cnnctl.data.images.pictures import resize_pixels
from cnnctl.data.images.reader import PictureReader, picture_rule
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.range_check import RangeCheck
from cnnctl.tasks.tiling.geometry import zoomed_size


class Picture(NamedTuple):
    """A picture whose zoomed rows are read when they are needed."""

    name: str
    size: Shape
    """The height and width before zooming."""
    zoomed: Shape
    rows: Callable[[int, int], Array]
    """Reads the zoomed pixels from a top to a bottom row."""


def open_picture(
    path: PictureSource, preprocessing: Preprocessing, check: RangeCheck | None = None
) -> Picture:
    """Read a picture's size, and prepare to read its rows at the model's zoom.

    The `check` sees measured values, such as a scan's. The reader brings all others to one scale.
    """
    size = read_header(path).size
    zoomed = zoomed_size(size, preprocessing.zoom, preprocessing.input_shape)
    rows = PictureReader(preprocessing, str(path)).open_rows(path, zoomed)
    if check and preprocessing.white is None:
        return Picture(str(path), size, zoomed, lambda *band: check.add(rows.rows(*band)))
    return Picture(str(path), size, zoomed, rows.rows)


def pictures_in(
    array: Array, preprocessing: Preprocessing, reporter: Reporter
) -> Iterator[Picture]:
    """Yield the one or more pictures in an array. Channels come last, or grey ones have none."""
    check_array(array.shape or (1,), array.dtype, "the array")
    rule, channels = picture_rule(preprocessing, "the array"), preprocessing.shape[2]
    is_photo = array.dtype == np.uint8 and not (rule.bands or rule.measured)
    has_channels = array.ndim > 2 and array.shape[-1] in ((1, 3, 4) if is_photo else (channels,))
    pictures = array if has_channels else array[..., None]
    if pictures.ndim not in (3, 4) or not (is_photo or pictures.shape[-1] == channels):
        raise InputError(
            f"the array is {format_shape(array.shape)}; give [height, width, {channels}], or "
            "several such pictures"
        )
    if not is_photo:  # its values are in the training's units already
        rule = replace(rule, bands=True, measured=True)
    check = RangeCheck(preprocessing, "the array", reporter)
    for pixels in pictures.reshape(-1, *pictures.shape[-3:]):
        zoomed = zoomed_size(pixels.shape, preprocessing.zoom, preprocessing.input_shape)
        resized = resize_pixels(pixels, replace(rule, shape=(*zoomed, channels)))
        yield _held(pixels.shape[:2], check.add(resized[None])[0])


def _held(size: Shape, pixels: Array) -> Picture:
    return Picture("the array", size, pixels.shape[:2], lambda top, bottom: pixels[top:bottom])
