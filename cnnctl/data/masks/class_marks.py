"""Counting the values in mask files, and deciding which of them are classes.

A *mark* is a value or colour in a mask, and its *key* is that mark as one integer. Not every mark
is a class: blurred edges add *blends* of two marks, and some masks number each object. A pixel is
*flat* if it equals its neighbours. *Void* marks are ignored in training, and the *span* is the
marks' widest range in any channel.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, thinned
from cnnctl.core.parallel import map_ahead
from cnnctl.data.masks import edges
from cnnctl.data.masks.coding import MAX_CLASSES, Form
from cnnctl.data.masks.mask_files import MaskFile, load

MAX_BLENDS_COUNTED = 256
"""Blurring makes thousands of colours. Of those without flat pixels, only the commonest count."""
THIN_SHARE = 0.1
"""A mark with a smaller share of flat pixels forms only lines."""
SOLID_SHARE = 0.2
"""A value in a blurred mask is surely a mark if more than this share of its pixels are flat."""
MAX_SMOOTHED_FILES = 48
MIN_SEPARATION = 1 / 6
"""A class of small regions is found only if it lies this share of the span from all others."""
MAX_CANDIDATES = 2000

MIN_OBJECTS = 4
MANY_OBJECTS = 30
"""Sets seldom have more classes than this that are each a single piece."""
NEARLY_ALL = 0.9
MAX_CHECKED_FILES = 8


@dataclass(frozen=True)
class MarkCounts:
    """The marks in one mask file. The lists have one entry for each."""

    path: str
    form: Form
    is_lossy: bool
    area: int
    keys: list[int]
    indices: list[int]
    """Each key's index in the palette, or without a palette the number that the file holds."""
    pixels: list[int]
    flat: list[int]
    """How many of each key's pixels equal all their neighbours."""
    no_data: int | None
    """The one of `indices` that the file declares as no data."""

    @property
    def no_data_keys(self) -> set[int]:
        pairs = zip(self.keys, self.indices, strict=True)
        return {key for key, index in pairs if index == self.no_data}


class MarkTotals(NamedTuple):
    """The pixel counts of each key in several files, with the most flat pixels first."""

    keys: Array
    pixels: Array
    flat: Array


def count_file(path: str) -> MarkCounts:
    """Read a mask file and count its marks."""
    file = load(path)
    return count_marks(path, file, edges.is_flat(file.pixels))


def count_marks(path: str, file: MaskFile, flat_pixels: Array) -> MarkCounts:
    """Count a file's marks, given flags for the pixels that count as flat."""
    pixels = file.count()
    flat = file.count(flat_pixels)
    kept = np.flatnonzero(pixels)  # A mask may be nothing but gaps.
    if file.form == "colour":
        commonest = kept[np.argsort(-pixels[kept].astype(int))[:MAX_BLENDS_COUNTED]]
        kept = np.union1d(commonest, np.flatnonzero(flat))
    columns = (each[kept].astype(int).tolist() for each in (file.keys, file.values, pixels, flat))
    keys, indices, counts, flat_counts = columns
    area = int(pixels.sum())
    return MarkCounts(
        path, file.form, file.is_lossy, area, keys, indices, counts, flat_counts, file.no_data
    )


def total_counts(files: Iterable[MarkCounts]) -> MarkTotals:
    """Add up the counts of several files."""
    pixels: Counter[int] = Counter()
    flat: Counter[int] = Counter()
    for file in files:
        for key, count, flat_count in zip(file.keys, file.pixels, file.flat, strict=True):
            pixels[key] += count
            flat[key] += flat_count
    keys = sorted(pixels, key=lambda key: (-flat[key], -pixels[key]))
    return MarkTotals(
        np.array(keys, np.int64),
        np.array([pixels[key] for key in keys]),
        np.array([flat[key] for key in keys]),
    )


def keyed_by_index(files: list[MarkCounts]) -> tuple[list[MarkCounts], dict[int, int]]:
    """Return the files with palette indices as their keys, and the colour of each index.

    If the colours and not the indices mark the classes, the files are unchanged and the palette is
    empty.
    """
    with_palette = [file for file in files if file.form == "palette"]
    entries = {pair for file in with_palette for pair in zip(file.indices, file.keys, strict=True)}
    palette = dict(sorted(entries))
    colours = {colour for _, colour in entries}
    # An index has several colours if each file's palette was fitted to it, as in GIFs. It also has
    # if each file got random colours, but then hardly any colour recurs.
    is_random = len(files) > 3 and len(colours) >= len(palette) + len(files) - 1
    is_reordered = len(palette) < len(entries) and not is_random
    is_plain_grey = all(index == colour for index, colour in entries)
    is_blurred = any(
        len(file.keys) > edges.MANY_BLENDS and 2 * file.flat.count(0) > len(file.keys)
        for file in files
    )
    if is_reordered or is_plain_grey or is_blurred:
        return files, {}
    index_of = {colour: index for index, colour in palette.items()}
    rekeyed = []
    for file in files:
        if file.form == "palette":
            rekeyed.append(replace(file, keys=file.indices))
        elif file.form != "colour" and not file.is_lossy and palette.keys() >= set(file.keys):
            rekeyed.append(file)
        elif colours.issuperset(file.keys):
            rekeyed.append(replace(file, keys=[index_of[key] for key in file.keys]))
        else:
            return files, {}
    return rekeyed, palette


def find_class_marks(
    files: Sequence[MarkCounts], void: set[int]
) -> tuple[list[int], list[MarkCounts]]:
    """Return the keys that mark classes, and the files whose edges are blurred."""
    exact = [file for file in files if not file.is_lossy]
    blends = _blends(total_counts(exact))
    blurred = [file for file in files if file.is_lossy or not blends.isdisjoint(file.keys)]
    paths = {file.path for file in blurred}
    marks: list[int] = total_counts(file for file in files if file.path not in paths).keys.tolist()
    if blurred:
        marks = _with_blurred(marks, blurred)
        # Compression shifts a colour a little from the one that the user wrote.
        points, voids = (edges.points_of(np.array(list(keys), int)) for keys in (marks, void))
        is_void = edges.distances(points, voids) <= edges.MAX_SHIFT * edges.span_of(points)
        marks = [key for key, flags in zip(marks, is_void, strict=True) if not flags.any()]
    return marks, blurred


def _blends(counts: MarkTotals) -> set[int]:
    """Return the keys that resizing or feathering added to losslessly saved files."""
    points = edges.points_of(counts.keys)
    if len(points) < 3 or (span := edges.span_of(points)) < edges.MIN_SPAN:
        return set()
    is_thin = counts.flat < THIN_SHARE * counts.pixels
    thin = points[is_thin]
    solid = points[~is_thin]
    if len(thin) > max(edges.MANY_BLENDS, len(solid)):
        return set(counts.keys[is_thin].tolist())
    # The largest key is left out, since it may be a void of 255 beside class numbers.
    are_numbers = np.ptp(np.sort(counts.keys)[:-1]) < edges.MIN_SPAN
    if are_numbers or not len(thin) or not len(solid):
        return set()
    ends = solid
    min_blends = edges.MIN_BLENDS
    if len(solid) == 1:  # The object itself is thin, as vessels are.
        ends = points[[is_thin.argmin(), edges.distances(points, solid).argmax()]]
        min_blends *= 2
    is_blend = edges.are_blends(thin, ends[: edges.MANY_BLENDS], span)
    if is_blend.sum() < min_blends:  # So few may be outlines that were drawn on purpose.
        is_blend = edges.distances(thin, solid).min(axis=1) <= edges.MAX_SHIFT * span
    return set(counts.keys[is_thin][is_blend].tolist())


def _with_blurred(marks: list[int], files: Sequence[MarkCounts]) -> list[int]:
    """Return the marks together with the keys that fill regions in these blurred files."""
    counts = total_counts(files)
    points = edges.points_of(counts.keys)
    span = edges.span_of(points)
    is_solid = (counts.flat > SOLID_SHARE * counts.pixels) & (counts.flat >= edges.MIN_REGION)
    marks = _with_distinct(marks, counts.keys[is_solid], edges.MAX_SHIFT * span)
    if span >= edges.MIN_SPAN:
        some = thinned(files, MAX_SMOOTHED_FILES)
        marks = _with_distinct(marks, _smooth_region_keys(some, span), MIN_SEPARATION * span)
    marks = marks or [int(counts.keys[0])]
    if len(marks) == 1:  # Thin lines have no inside, but their middles differ most from the rest.
        lengths = edges.distances(points, edges.points_of(np.array(marks)))[:, 0]
        is_far = lengths >= (1 - edges.MAX_NOISE) * lengths.max()
        if lengths.max() > 0:
            marks.append(int(counts.keys[(counts.pixels * is_far).argmax()]))
    return marks


def _with_distinct(marks: list[int], keys: Array, min_distance: float) -> list[int]:
    """Return the marks, adding in turn each key that is not within `min_distance` of one."""
    marks = list(marks)
    points = edges.points_of(keys)
    lengths = edges.distances(points, edges.points_of(np.array(marks, int)))
    is_distinct = (lengths > min_distance).all(axis=1)
    while is_distinct.any():
        first = is_distinct.argmax()
        marks.append(int(keys[first]))
        is_distinct &= edges.distances(points, points[first, None])[:, 0] > min_distance
    return marks


def _smooth_region_keys(files: Sequence[MarkCounts], span: float) -> Array:
    """Return the keys of regions that are too small for compression to leave them exactly flat."""

    def count_smooth(path: str) -> MarkCounts:
        file = load(path)
        points = file.translate(edges.points_of(file.keys)[:, : 1 if file.form == "grey" else 3])
        ranges = edges.over_window(points, np.maximum) - edges.over_window(points, np.minimum)
        is_smooth = ranges.max(axis=2) <= edges.MAX_NOISE * span
        return count_marks(path, file, is_smooth)

    counts = total_counts(map_ahead(count_smooth, [file.path for file in files]))
    points = edges.points_of(counts.keys[:MAX_CANDIDATES])
    lengths = edges.distances(points, points) / (edges.MAX_SHIFT * span)
    # Noise spreads a region over similar keys, so each key is counted together with those.
    smooth, wider = ((lengths <= reach) @ counts.flat[: len(points)] for reach in (1, 3))
    pixels = (lengths <= 1) @ counts.pixels[: len(points)]
    is_region = (smooth >= edges.MIN_REGION) & (smooth >= THIN_SHARE * pixels)
    is_region &= 2 * smooth > wider  # A gentle slope is smooth too, but has no peak at one key.
    return np.asarray(counts.keys[: len(points)][is_region])


def are_numbered_in_order(files: Sequence[MarkCounts], void: set[int]) -> bool:
    """Return whether masks number their objects 1, 2, 3 and so on, up to a count that varies."""
    held = [sorted(set(file.keys) - {0, *void}) for file in files]
    counts = {len(keys) for keys in held} - {0}
    most = max(counts, default=0)
    # If nearly all masks have the same few numbers, those are classes.
    if most < MIN_OBJECTS or (len(counts) <= 2 and most <= MANY_OBJECTS):
        return False
    return sum(map(_counts_up, held)) >= NEARLY_ALL * len(files) and _marks_are_single_pieces(files)


def are_numbered_at_random(files: Sequence[MarkCounts], marks: set[int]) -> bool:
    """Return whether the marks are too many to be classes, or hardly any is used twice."""
    if len(marks) > MAX_CLASSES:
        return True
    uses = Counter(key for file in files for key in marks.intersection(file.keys))
    is_random = len(files) > 2 and sum(n == 1 for n in uses.values()) >= NEARLY_ALL * len(uses)
    return is_random and len(marks) > MANY_OBJECTS and _marks_are_single_pieces(files)


def _counts_up(keys: list[int]) -> bool:
    """Return whether sorted keys are 1, 2, 3 and so on, perhaps followed by a border of 255."""
    return all(key in (number, 255) for number, key in enumerate(keys, 1))


def _marks_are_single_pieces(files: Sequence[MarkCounts]) -> bool:
    """Return whether nearly every mark is one piece, in the files that have the most marks."""
    fullest = sorted(files, key=lambda file: -len(file.keys))[:MAX_CHECKED_FILES]
    flags = [flag for file in fullest for flag in _single_piece_flags(file.path)]
    return sum(flags) >= NEARLY_ALL * len(flags)


def _single_piece_flags(path: str) -> list[bool]:
    """Flag each mark of a file whose pixels lie in consecutive rows and consecutive columns."""
    file = load(path)
    count = len(file.values)
    places = file.translate(np.arange(count))
    is_single = np.ones(count, bool)
    for lines in (places, places.T):
        is_in = np.zeros((len(lines) + 1, count), bool)
        is_in[np.arange(1, len(lines) + 1)[:, None], lines] = True
        is_single &= (is_in[1:] & ~is_in[:-1]).sum(axis=0) == 1
    return list(is_single.tolist())
