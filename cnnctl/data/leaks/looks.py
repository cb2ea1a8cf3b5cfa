"""How alike two pictures look, in the ways in which those of one patient or one film do."""

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.leaks.neighbours import layouts_in_any_turn
from cnnctl.data.leaks.sketches import SIDE

COLOURS = 6
"""A picture's colours are the mean and the deviation of its brightness and of two hues."""
OPPONENTS = np.array([[1, 1, 1], [1, -1, 0], [0.5, 0.5, -1]], np.float32)
AT_ONCE = 512


def measure_colours(pictures: Array) -> Array:
    """float32 [picture, COLOURS], of [picture, height, width, channels]."""
    channels = np.linspace(0, pictures.shape[3] - 1, 3).astype(int)
    pixels = pictures[:, ::2, ::2, channels].reshape(len(pictures), -1, 3).astype(np.float32)
    planes = OPPONENTS @ pixels.mT
    return np.concatenate([planes.mean(2), planes.std(2)], axis=1)


class Looks:
    """Squared distances in four aspects: colour, texture, both together, and layout."""

    def __init__(self, colours: Array, sketches: Array, rows: Array) -> None:
        """The pictures are these rows of both arrays."""
        pieces = np.array_split(rows, -(-len(rows) // AT_ONCE))
        textures = np.concatenate([_textures(sketches[some]) for some in pieces])
        layouts = np.concatenate([layouts_in_any_turn(sketches[some]) for some in pieces])
        self._features = _standardised(colours[rows]), _standardised(textures), layouts

    def distances(self, first: Array, second: Array) -> Array:
        """[aspect, ...] between the pictures with these indices, which are broadcast."""
        gaps = (features[first] - features[second] for features in self._features)
        colour, texture, layout = (np.vecdot(gap, gap) for gap in gaps)
        return np.stack([colour, texture, colour + texture, layout])


def _textures(sketches: Array) -> Array:
    """How strong the edges are at three scales, and how the grey levels are spread."""
    grey: Array = sketches.astype(np.float32)
    pixels = grey.reshape(-1, SIDE**2)
    mean = pixels.mean(1)
    features = [mean, np.sqrt(np.maximum(np.vecdot(pixels, pixels) / SIDE**2 - mean**2, 0))]
    for _ in range(3):
        edges = [np.abs(np.diff(grey, axis=axis)).mean((1, 2)) for axis in (1, 2)]
        features += [np.log1p(np.minimum(*edges)), np.log1p(np.maximum(*edges))]
        rows = grey[:, ::2] + grey[:, 1::2]
        grey = (rows[..., ::2] + rows[..., 1::2]) / 4
    return np.column_stack(features)


def _standardised(features: Array) -> Array:
    """Scaled so that every set of features has the same spread, however many it has."""
    spread = features.std(0, dtype=np.float64) * np.sqrt(features.shape[1])
    return np.asarray(features / np.where(spread > 0, spread, 1), np.float32)
