"""Samples as a page shows them: as small pictures, or as the values of a row."""

import base64
import io
from statistics import fmean
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from cnnctl.core.arrays import Array
from cnnctl.data.normalization import flat_picture
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.tables.column import MISSING_CATEGORY

SIDE = 224
LARGEST_COARSE_SIDE = 64
LINE_COLOURS = ("#333333", "#009e73", "#8e5bc4", "#b5a000")
DIM = 0.25
"""Pixels that never reach this share of white are brightened."""


class Thumbnail(NamedTuple):
    """A small picture in a `data:` URL."""

    address: str
    is_coarse: bool
    """Whether its pixels should show as squares when it is enlarged."""


def data_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def is_picture(preprocessing: Preprocessing) -> bool:
    """Return whether the samples are pictures, even if they are stored as rows of pixels."""
    shape = preprocessing.input_shape
    return len(shape) == 3 or bool(preprocessing.white and flat_picture(shape))


def thumbnail(sample: Array, preprocessing: Preprocessing, like: Array | None = None) -> Thumbnail:
    return as_thumbnail(drawn(sample, preprocessing, like))


def drawn(sample: Array, preprocessing: Preprocessing, like: Array | None = None) -> Image.Image:
    """Draw a picture, or a signal or a row as a line, on the scale of `like` if that is given."""
    like = sample if like is None else like
    if is_picture(preprocessing):
        return as_image(sample, preprocessing)
    if sample.ndim == 1:
        # Features have units of their own, so only their normalised values share an axis.
        return _lines(*(preprocessing.normalize(each)[:, None] for each in (sample, like)))
    return _lines(sample, like)


def row_values(row: Array, preprocessing: Preprocessing) -> dict[str, str]:
    """Return a row's numbers and categories by their columns' names, or else by position."""
    if not preprocessing.columns:
        return {str(index): f"{value:.6g}" for index, value in enumerate(row.tolist())}
    cells, start = {}, 0
    for column in preprocessing.columns:
        values = row[start : start + len(column.features)]
        start += len(values)
        if column.is_number:
            # A missing number has become the mean, which a true one equals only if that is round.
            fill = column.fill or 0
            is_missing = fill != round(fill, 3) and np.float32(fill) == np.float32(values[0])
            cells[column.name] = MISSING_CATEGORY if is_missing else f"{values[0]:.6g}"
        elif column.categories:
            cells[column.name] = column.categories[values.argmax()] if values.any() else "(other)"
    return cells


def as_thumbnail(image: Image.Image) -> Thumbnail:
    """Encode a picture, as PNG if it is tiny or a line drawing, and else as JPEG."""
    is_coarse = max(image.size) <= LARGEST_COARSE_SIDE
    kind, file = "png" if is_coarse or image.mode == "P" else "jpeg", io.BytesIO()
    image.save(file, kind, quality=80)
    return Thumbnail(data_address(file.getvalue(), kind), is_coarse)


def as_image(sample: Array, preprocessing: Preprocessing) -> Image.Image:
    """Return a sample as a picture, with the range of the training data from black to white."""
    sample = sample.reshape(flat_picture(sample.shape) or sample.shape)
    low, high, white = min(preprocessing.low), max(preprocessing.high), preprocessing.white
    if white and high > DIM * white:
        low, high = 0, white
    values = sample if sample.shape[2] == 3 else sample.mean(axis=2)
    if sample.shape[2] not in (1, 3):
        # Bands differ in range, and their mean spans less than they do.
        low, high = fmean(preprocessing.low), fmean(preprocessing.high)
    image = Image.fromarray(np.interp(values, (low, high), (0, 255)).round().astype(np.uint8))
    image.thumbnail((SIDE, SIDE))
    return image


def _lines(signal: Array, like: Array) -> Image.Image:
    """Plot a signal's first four channels as lines, on the vertical scale of `like`."""
    image = Image.new("P", (SIDE, SIDE), "white")
    low, high = float(like.min()), float(like.max())
    margin = (high - low) / 8 or 1
    down = np.interp(signal, (low - margin, high + margin), (SIDE - 2, 1))
    across, pen = np.linspace(4, SIDE - 5, len(signal)), ImageDraw.Draw(image)
    for channel, colour in zip(down.T, LINE_COLOURS, strict=False):
        pen.line(np.stack([across, channel], axis=1).ravel().tolist(), colour, width=2)
    return image
