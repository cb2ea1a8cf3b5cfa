"""All that is done to data before the network sees it. The model file stores it.

The input spec says how an input becomes a sample. The preprocessing adds how that is normalised.
"""

import operator

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.strict import StrictModel
from cnnctl.data.config import ChannelOrder, Lengths, Resize, Zoom
from cnnctl.data.images.raster import NumberKind
from cnnctl.data.tables.column import Column
from cnnctl.data.tables.source import TableLayout
from cnnctl.data.targets import TargetCoding


class PictureScale(StrictModel):
    """The range of the training pictures' values, in the units of samples."""

    kinds: list[NumberKind]
    """The kinds of number in which their files store them."""
    low: float
    high: float
    dimmest: float
    """The lowest maximum of any picture that is not blank."""


class SeriesRule(StrictModel):
    """How a series of any length, and with gaps, becomes a sample."""

    lengths: Lengths
    """What is done to a series that is too short."""
    were_unequal: bool
    """Whether the training series differed in length, so that another length is no mistake."""
    means: list[float]
    """The mean of each channel, which fills a channel that is missing altogether."""


class InputSpec(StrictModel):
    """How any supported input becomes a sample."""

    shape: list[int]
    """The shape of the network's input."""
    channels: ChannelOrder | None = None
    """Where stored samples have their channels, if their shape cannot tell."""
    resize: Resize | None = None
    """How pictures take the input's size; None if the model was not trained on resized ones."""
    zoom: Zoom | None = Field(default=None, exclude_if=lambda zoom: zoom is None)
    """How pictures are resized before they are cut into tiles; None if they are never cut."""
    white: float | None = None
    """The stored value of a white pixel; None if the samples are not pixels."""
    bands: bool = False
    """Whether the channels are the bands and pages of image files, and not grey or colours."""
    colour_profiles: bool = Field(default=False, exclude_if=operator.not_)
    """Whether image files of every format are converted to sRGB through their colour profiles."""
    picture_scale: PictureScale | None = None
    """The range that new image files are checked against; None for 8-bit or unknown ones."""
    series: SeriesRule | None = None
    """How series are padded and filled; None unless the model was trained on a .ts file."""
    layout: TableLayout | None = None
    """The layout of the training table, if there was one."""
    columns: list[Column] = Field(default=[])
    """That table's input columns."""
    quick_digests: bool = Field(default=False, exclude_if=operator.not_)
    """Whether samples are hashed by `quick_digests`. Model formats 1 and 2 used SHA-256."""

    @property
    def input_shape(self) -> Shape:
        return tuple(self.shape)

    @property
    def feature_names(self) -> list[str]:
        """A name for each input of a model trained on a table; empty for any other."""
        return [feature for column in self.columns for feature in column.features]

    @property
    def resize_rule(self) -> str:
        """How to prepare a picture, in words, for those who run the model elsewhere."""
        if self.resize is None:
            return "none"
        size = f"{self.shape[0]} high and {self.shape[1]} wide"
        sizing = {
            "stretch": f"stretch it to {size}",
            "pad": f"scale it to fit inside {size}, centred on black",
            "crop": f"scale it to cover {size} and crop the centre",
        }
        resized = sizing[self.resize]
        if self.zoom not in (None, "fit"):
            resized = (
                f"cut it into overlapping tiles {size}, once resized by a factor of {self.zoom:g}"
            )
        colours = "grey" if self.shape[2] == 1 else "RGB"
        channels = f"put transparency on white, convert to {colours}"
        if self.colour_profiles and self.white is not None:
            channels = f"convert to sRGB through the colour profile if there is one, {channels}"
        if self.bands:
            channels = f"take all {self.shape[2]} bands, page by page, as channels"
        units = "in the file's own numbers" if self.white is None else f"of 0-{self.white:g}"
        if self.white and self.picture_scale and "fractions" in self.picture_scale.kinds:
            units += f" (floats of 0-1 times {self.white:g})"
        return (
            f"Apply the EXIF orientation, {channels} {units}, and {resized} (antialiased bilinear)."
        )


class Preprocessing(InputSpec):
    """How inputs become samples, how samples are normalised, and what outputs mean."""

    mean: list[float]
    """What is subtracted from each channel or feature."""
    scale: list[float]
    """What each channel or feature is then multiplied by."""
    low: list[float]
    """The least training value of each channel or feature."""
    high: list[float]
    """The greatest training value of each channel or feature."""
    targets: TargetCoding
    """What the outputs mean."""

    @property
    def mean_array(self) -> Array:
        return np.array(self.mean, np.float64)

    @property
    def scale_array(self) -> Array:
        return np.array(self.scale, np.float64)

    @property
    def fill(self) -> Array:
        """The normalised value with which augmentation pads: black for pixels, else zero."""
        is_picture = self.white is not None and len(self.shape) == 3
        return self.normalize(np.zeros(len(self.mean)) if is_picture else self.mean_array)

    @property
    def normalized_range(self) -> tuple[float, float]:
        """The least and greatest normalised training value, which an autoencoder must reach."""
        low, high = self.normalize(np.array([self.low, self.high]))
        return float(low.min()), float(high.max())

    def normalize(self, samples: Array) -> Array:
        """Return samples in float32, as the first layer sees them."""
        normalized: Array = (samples - self.mean_array) * self.scale_array
        return normalized.astype(np.float32)
