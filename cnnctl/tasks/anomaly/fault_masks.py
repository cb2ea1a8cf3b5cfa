"""The pixel-level ROC AUC of anomaly maps, against masks that mark the faulty pixels."""

import math
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.images.pictures import inspect
from cnnctl.data.masks.coding import CLEAR
from cnnctl.data.masks.mask_files import load
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.splits.split import Split
from cnnctl.metrics.formulas import roc_auc
from cnnctl.program.primitives import VOID
from cnnctl.tasks.anomaly.targets import FaultTargets

LEVELS = 2**14
"""Distances are counted in a histogram of this many levels."""
ROUNDING = 0.05
"""The proportions of a mask that was resized may differ from its picture's by this share."""
MAX_PIXELS = 512**2
"""A picture with more pixels is scored on this many, spread evenly."""


def pixel_roc_auc(split: Split, maps: Array, preprocessing: Preprocessing) -> float | None:
    """Return the ROC AUC over the pixels of good pictures, and of faulty ones that have a mask."""
    targets = split.targets
    assert isinstance(targets, FaultTargets)
    if targets.masks is None or not any(targets.masks[targets.values == 1]):
        return None
    if not np.isfinite(highest := maps.max()):
        return None
    counts = np.zeros(2 * LEVELS)
    samples = zip(split.names(slice(None)), targets.values, targets.masks, maps, strict=True)
    for path, is_faulty, masks, distances in samples:
        if is_faulty and not masks:
            continue
        size = (facts := inspect(path)).height, facts.width
        step = math.ceil(math.sqrt(math.prod(size) / MAX_PIXELS))
        down, across = (np.arange(0, side, step) for side in size)
        truth = np.zeros((len(down), len(across)), int)
        for mask in masks if is_faulty else ():
            truth = np.maximum(truth, _truth(Path(mask), size, down, across))
        shares = _shares((down + 0.5, across + 0.5), size, preprocessing)
        rows, columns = map(_interpolation, shares, distances.shape)
        levels = (rows @ (distances * ((LEVELS - 1) / (highest or 1))) @ columns.T).astype(int)
        counts += step**2 * np.bincount(
            (levels + LEVELS * truth)[truth != VOID], minlength=len(counts)
        )
    are_faulty, levels = np.divmod(np.arange(2 * LEVELS), LEVELS)
    return roc_auc(levels, are_faulty == 1, counts)


def _truth(path: Path, size: tuple[int, int], down: Array, across: Array) -> Array:
    """Read a mask at these rows and columns of its picture.

    The result is 1 for a fault, which is whatever is not black, and `VOID` for no data.
    """
    stored = load(str(path))
    height, width = stored.pixels.shape
    if not math.isclose(height * size[1], width * size[0], rel_tol=ROUNDING):
        raise InputError(
            f"is {height} × {width}, but its picture is {size[0]} × {size[1]}; save the mask in "
            "those proportions",
            file=path,
        )
    # A value that is declared as no data is still the fault's mark if there is no other.
    if stored.no_data and np.count_nonzero(stored.values != stored.no_data) > 1:
        stored = stored.with_gaps(stored.pixels == stored.no_data)
    keys = np.where(stored.keys == CLEAR, 0, stored.keys)
    # Of a white mark's blurred edges, the brighter half counts.
    truth = stored.translate(keys > (127 if 200 < keys.max() <= 255 else 0)).astype(np.uint8)
    if stored.gaps is not None:
        truth[stored.gaps] = VOID
    return np.asarray(truth[np.ix_(down * height // size[0], across * width // size[1])])


def _shares(
    centres: tuple[Array, Array], size: tuple[int, int], preprocessing: Preprocessing
) -> list[Array]:
    """Return where pixel centres of the picture lie in the network's input, from 0 to 1."""
    ratios = np.divide(size, preprocessing.shape[:2])
    if preprocessing.resize in ("crop", "pad"):
        ratios[:] = ratios.min() if preprocessing.resize == "crop" else ratios.max()
    axes = zip(centres, size, ratios * preprocessing.shape[:2], strict=True)
    return [(places - side / 2) / span + 0.5 for places, side, span in axes]


def _interpolation(shares: Array, cells: int) -> Array:
    """Return the [places, cells] weights by which a map is interpolated at these places."""
    places = np.clip(shares * cells - 0.5, 0, cells - 1)
    return np.asarray(np.maximum(1 - abs(places[:, None] - np.arange(cells)), 0), np.float32)
