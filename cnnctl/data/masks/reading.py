"""From a mask to the class of each pixel."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.parallel import map_ahead
from cnnctl.core.text import listing
from cnnctl.data.images.raster import DEEP_PER_SHALLOW, FIRST_SIDEWAYS, upright
from cnnctl.data.masks import edges
from cnnctl.data.masks.coding import CLEAR, IGNORED, WHITES, Mark, MaskCoding, key_of, mark_of
from cnnctl.data.masks.mask import Mask, Shape, Size
from cnnctl.data.masks.mask_files import Stored, load
from cnnctl.program.primitives import VOID

Known = dict[int, int]
"""The class index of each key."""


def read_mask(mask: Mask, coding: MaskCoding) -> Array:
    """uint8 [height, width], lying as the upright picture does: class indices, or `VOID`."""
    if mask.shapes is not None:
        classes = _draw(mask, coding)
    else:
        classes = _read_file(mask.files[0], coding)
        for path in mask.files[1:]:
            classes = np.maximum(classes, _read_file(path, coding))
    return np.ascontiguousarray(upright(classes, mask.turn))


def read_masks(masks: Iterable[Mask], coding: MaskCoding) -> Iterator[Array]:
    """In order, on all cores, a few ahead of the caller."""
    return map_ahead(partial(read_mask, coding=coding), masks)


def _draw(mask: Mask, coding: MaskCoding) -> Array:
    indices = {name: index for index, name in enumerate(coding.classes)}
    indices |= {str(name): VOID for name in (IGNORED, *coding.void)}
    classes = np.zeros(_drawn_size(mask), np.uint8)
    for shape in mask.shapes or ():
        if shape.is_box and not coding.boxes_are_void:
            continue
        if shape.label not in indices:
            raise _unknown([shape.label], coding, mask.files[0])
        classes[cover_of(shape, mask)] = indices[shape.label]
    return classes


def cover_of(shape: Shape, mask: Mask) -> Array:
    """Flags the pixels of one of the mask's shapes, before the mask is turned."""
    try:
        return shape.cover(_drawn_size(mask))
    except (ValueError, TypeError, LookupError, OSError, OverflowError) as error:
        raise InputError(
            f"a shape of {shape.label!r} cannot be drawn: {error}", file=mask.files[0]
        ) from error


def _drawn_size(mask: Mask) -> Size:
    height, width = mask.size
    return (width, height) if mask.turn >= FIRST_SIDEWAYS else (height, width)


def _read_file(path: str, coding: MaskCoding) -> Array:
    stored = load(path, coding.read_as_numbers)
    if stored.no_data is not None and not _is_known(stored, stored.no_data, coding):
        stored = stored.with_gaps(stored.pixels == stored.no_data)
    if stored.gaps is None:
        return _classes(stored, coding, path)
    if stored.gaps.all():
        return np.full(stored.gaps.shape, VOID, np.uint8)
    return np.where(stored.gaps, np.uint8(VOID), _classes(stored, coding, path))


def _is_known(stored: Stored, value: int, coding: MaskCoding) -> bool:
    """Whether this value of the file is a class, or void, in the training masks."""
    by_mark, by_colour = _known(coding)
    keys = stored.keys[stored.values == value].tolist()
    return (bool(coding.palette) and value in by_mark) or all(key in by_colour for key in keys)


def _classes(stored: Stored, coding: MaskCoding, path: str) -> Array:
    by_mark, by_colour = _known(coding)
    keys, values = stored.keys.tolist(), stored.values.tolist()
    if coding.instances:
        held = values if coding.palette and stored.palette is not None else keys
        table = [by_mark.get(key, key not in (0, CLEAR)) for key in held]
        return stored.translate(np.array(table, np.uint8))
    readings = [(keys, by_mark), (keys, by_colour)]
    if stored.palette is not None:
        # Programs reorder a palette, so its colours come first if they tell the classes apart.
        readings = [(keys, by_colour), (values, by_mark)]
        has_void_index = VOID in values and by_mark.get(VOID) == VOID and bool(coding.palette)
        if has_void_index or any(len(set(each)) < len(each) for each in (keys, coding.palette)):
            readings.reverse()
    for held, known in readings:
        if (indices := _translated(held, known)) is not None:
            return stored.translate(np.array(indices, np.uint8))
    is_numbered = coding.palette and stored.form == "grey" and stored.keys.max() < edges.MIN_SPAN
    return _snapped(stored, by_mark if is_numbered else by_colour, coding, path)


def _known(coding: MaskCoding) -> tuple[Known, Known]:
    """By marks and by colours, which differ only where the marks are indices in a palette."""
    by_mark = {key_of(mark): index for index, mark in enumerate(coding.marks)}
    by_colour = {key_of(colour): index for index, colour in enumerate(coding.palette)} or by_mark
    for mark in coding.void:
        with suppress(ValueError):  # the name of a shape
            (by_mark if isinstance(mark, int) else by_colour)[key_of(mark)] = VOID
    return by_mark, by_colour


def _translated(keys: list[int], known: Known) -> list[int] | None:
    """The index of each key, which may be another way to save a known one; None if any is not."""
    indices = [known.get(key) for key in keys]
    for place, key in enumerate(keys):
        if indices[place] is None:
            spellings = [known[other] for other in _other_spellings(key, known) if other in known]
            if not spellings or spellings[0] in indices:
                return None
            indices[place] = spellings[0]
    return [index or 0 for index in indices]


def _other_spellings(key: int, known: Known) -> list[int]:
    if key in (0, CLEAR):
        return [0, CLEAR]
    spellings = [key * DEEP_PER_SHALLOW]
    if not key % DEEP_PER_SHALLOW:
        spellings.append(key // DEEP_PER_SHALLOW)
    objects = [other for other, index in known.items() if other not in (0, CLEAR) and index != VOID]
    return objects + spellings if key in WHITES and len(objects) == 1 else spellings


def _snapped(stored: Stored, known: Known, coding: MaskCoding, path: str) -> Array:
    """Each pixel as the nearest mark, provided that only edges hold the unknown ones."""
    keys = stored.keys
    is_soft = stored.is_lossy or len(keys) >= 2 + edges.MIN_BLENDS
    if is_soft and known == {0: 0, 1: 1} and keys.max() >= edges.MIN_SPAN:
        known = {0: 0, 255: 1}
    marks = edges.points_of(np.array(list(known)))
    lengths = edges.distances(edges.points_of(keys), marks)
    is_close = lengths.min(axis=1) <= max(edges.NOISE * edges.span_of(marks), stored.is_lossy)
    if (is_foreign := _are_foreign(stored, marks, lengths, is_close)).any():
        raise _unknown([mark_of(key) for key in keys[is_foreign].tolist()], coding, path)
    nearest = stored.translate(lengths.argmin(axis=1).astype(np.int16))
    if len(marks) > 2:
        reach = edges.LOSSY_REACH if stored.is_lossy else edges.REACH
        pixels = stored.translate(is_close), stored.translate(keys)
        nearest = edges.without_false_edges(nearest, *pixels, marks, reach)
    return np.asarray(np.array(list(known.values()), np.uint8)[nearest])


def _are_foreign(stored: Stored, marks: Array, lengths: Array, is_close: Array) -> Array:
    """Flags the keys that neither blurring nor rounding explains, given their way to each mark."""
    flat, total = stored.count(edges.is_flat(stored.pixels)), stored.count()
    if stored.is_lossy:
        return np.asarray(~is_close & (flat >= edges.MIN_REGION) & (2 * flat > total))
    span, is_unknown = edges.span_of(marks), lengths.min(axis=1) > 0
    if span < edges.MIN_SPAN:  # class numbers have nothing between them
        return np.asarray(is_unknown)
    is_rounded = lengths.min(axis=1) <= edges.ROUNDING * span
    is_region = 4 * flat > total
    if is_unknown.sum() <= edges.MANY_BLENDS:
        is_held = lengths.min(axis=0) == 0
        is_rounded &= ~is_region | ~is_held[lengths.argmin(axis=1)]
        if is_unknown.sum() < edges.MIN_BLENDS:
            is_region |= ~edges.are_blends(edges.points_of(stored.keys), marks, span)
    return np.asarray(is_unknown & is_region & ~is_rounded)


def _unknown(found: list[Mark], coding: MaskCoding, path: str) -> InputError:
    return InputError(
        f"marks {listing(found, 5)}, which no training mask does (their classes: "
        f"{listing(coding.classes)}); correct the mask, or list that under `data.void`",
        file=path,
    )
