"""Telling the marks of classes from the values that blurred edges add."""

from collections.abc import Sequence

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.parallel import map_ahead
from cnnctl.data.masks import edges
from cnnctl.data.masks.census import Census, Tally, count_marks, tally
from cnnctl.data.masks.mask_files import load

THIN_SHARE = 0.1
"""A mark with a smaller share of flat pixels forms only lines."""
SOLID_SHARE = 0.2
"""A blurred mask's value with a greater share is surely a mark."""
SAMPLED_FILES = 48
APART = 1 / 6
"""A class of small regions is found if it lies this share of the span from all others."""
MAX_CANDIDATES = 2000


def true_marks(files: Sequence[Census], void: set[int]) -> tuple[list[int], list[Census]]:
    """The keys of the classes, and the files whose edges are blurred."""
    exact = [file for file in files if not file.is_lossy]
    blends = _blends(tally(exact))
    blurred = [file for file in files if file.is_lossy or not blends.isdisjoint(file.keys)]
    paths = {file.path for file in blurred}
    marks: list[int] = tally(file for file in files if file.path not in paths).keys.tolist()
    if blurred:
        marks = _with_blurred(marks, blurred)
        # Compression shifts a colour a little from the one that the user wrote.
        points, voids = (edges.points_of(np.array(list(keys), int)) for keys in (marks, void))
        is_void = edges.distances(points, voids) <= edges.ROUNDING * edges.span_of(points)
        marks = [key for key, flags in zip(marks, is_void, strict=True) if not flags.any()]
    return marks, blurred


def _blends(counts: Tally) -> set[int]:
    """The keys that blurring made in files that compression did not touch."""
    points = edges.points_of(counts.keys)
    if len(points) < 3 or (span := edges.span_of(points)) < edges.MIN_SPAN:
        return set()
    is_thin = counts.flat < THIN_SHARE * counts.pixels
    thin, solid = points[is_thin], points[~is_thin]
    if len(thin) > max(edges.MANY_BLENDS, len(solid)):
        return set(counts.keys[is_thin].tolist())
    are_numbers = np.ptp(np.sort(counts.keys)[:-1]) < edges.MIN_SPAN  # but for a void of 255
    if are_numbers or not len(thin) or not len(solid):
        return set()
    ends, fewest = solid, edges.MIN_BLENDS
    if len(solid) == 1:  # all else is thin, as vessels are
        ends = points[[is_thin.argmin(), edges.distances(points, solid).argmax()]]
        fewest *= 2
    is_blend = edges.are_blends(thin, ends[: edges.MANY_BLENDS], span)
    if is_blend.sum() < fewest:  # these may well be outlines that were drawn
        is_blend = edges.distances(thin, solid).min(axis=1) <= edges.ROUNDING * span
    return set(counts.keys[is_thin][is_blend].tolist())


def _with_blurred(marks: list[int], files: Sequence[Census]) -> list[int]:
    counts = tally(files)
    points = edges.points_of(counts.keys)
    span = edges.span_of(points)
    is_solid = (counts.flat > SOLID_SHARE * counts.pixels) & (counts.flat >= edges.MIN_REGION)
    marks = _with_apart(marks, counts.keys[is_solid], edges.ROUNDING * span)
    if span >= edges.MIN_SPAN:
        some = files[:: -(-len(files) // SAMPLED_FILES)]
        marks = _with_apart(marks, _calm_keys(some, span), APART * span)
    marks = marks or [int(counts.keys[0])]
    if len(marks) == 1:  # thin lines have no inside, but their middles are furthest from the rest
        lengths = edges.distances(points, edges.points_of(np.array(marks)))[:, 0]
        is_far = lengths >= (1 - edges.NOISE) * lengths.max()
        if lengths.max() > 0:
            marks.append(int(counts.keys[(counts.pixels * is_far).argmax()]))
    return marks


def _with_apart(marks: list[int], keys: Array, least: float) -> list[int]:
    """The marks, and each key in turn that is not within `least` of one."""
    marks, points = list(marks), edges.points_of(keys)
    is_open = (edges.distances(points, edges.points_of(np.array(marks, int))) > least).all(axis=1)
    while is_open.any():
        first = is_open.argmax()
        marks.append(int(keys[first]))
        is_open &= edges.distances(points, points[first, None])[:, 0] > least
    return marks


def _calm_keys(files: Sequence[Census], span: float) -> Array:
    """The keys of regions too small for compression to leave them flat, the commonest first."""

    def with_calm(file: Census) -> Census:
        stored = load(file.path)
        points = stored.translate(
            edges.points_of(stored.keys)[:, : 1 if stored.form == "grey" else 3]
        )
        ranges = edges.around(points, np.maximum) - edges.around(points, np.minimum)
        is_calm = ranges.max(axis=2) <= edges.NOISE * span
        return count_marks(file.path, stored, is_calm)

    counts = tally(map_ahead(with_calm, files))
    points = edges.points_of(counts.keys[:MAX_CANDIDATES])
    lengths = edges.distances(points, points) / (edges.ROUNDING * span)
    calm, wider = ((lengths <= reach) @ counts.flat[: len(points)] for reach in (1, 3))
    pixels = (lengths <= 1) @ counts.pixels[: len(points)]
    # A gentle slope is calm too, but holds all its values alike.
    is_region = (calm >= edges.MIN_REGION) & (calm >= THIN_SHARE * pixels) & (2 * calm > wider)
    return np.asarray(counts.keys[: len(points)][is_region])
