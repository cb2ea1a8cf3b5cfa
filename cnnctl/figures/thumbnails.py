"""Samples as small pictures that a page can hold."""

import base64
import io
from statistics import fmean
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from cnnctl.core.arrays import Array
from cnnctl.data.normalization import flat_picture
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.figures.overlays import overlay

SIDE = 224
LARGEST_COARSE_SIDE = 64
LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")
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
    """Draw a picture, or a signal or a row as a line, on the scale of `like` if that is given."""
    like = sample if like is None else like
    if is_picture(preprocessing):
        image = as_image(sample, preprocessing)
    elif sample.ndim == 1:
        # Features have units of their own, so only their normalised values share an axis.
        image = _lines(*(preprocessing.normalize(each)[:, None] for each in (sample, like)))
    else:
        image = _lines(sample, like)
    return as_thumbnail(image)


def heated(sample: Array, heat: Array, preprocessing: Preprocessing) -> Thumbnail:
    """Draw the sample beneath a heat map from 0 to 1, which for a signal has one axis."""
    is_signal = sample.ndim == 2
    image = _lines(sample, sample) if is_signal else as_image(sample, preprocessing)
    return as_thumbnail(overlay(image, np.atleast_2d(heat), (image.height, image.width), "stretch"))


def as_thumbnail(image: Image.Image) -> Thumbnail:
    """Encode a picture, as PNG if it is tiny or a line drawing, and else as JPEG."""
    is_coarse = max(image.size) <= LARGEST_COARSE_SIDE
    kind, file = "png" if is_coarse or image.mode == "P" else "jpeg", io.BytesIO()
    image.save(file, kind, quality=85)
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
