"""Turning a mask into the class index of each pixel.

A *mark* is a value or colour in a mask file, and its *key* is that mark as one integer. The
`MaskCoding` lists the mark of each class, as learnt from the training masks. *Void* pixels have no
class, and *gaps* are pixels for which the file has no value.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import cycle

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.parallel import map_ahead
from cnnctl.core.text import listing
from cnnctl.data.images.raster import DEEP_PER_SHALLOW, turned_size, upright
from cnnctl.data.masks import edges
from cnnctl.data.masks.coding import (
    BACKGROUND,
    CLEAR,
    IGNORED,
    WHITES,
    Mark,
    MaskCoding,
    key_of,
    mark_of,
)
from cnnctl.data.masks.mask import DrawnShape, Mask
from cnnctl.data.masks.mask_files import MaskFile, load
from cnnctl.program.primitives import VOID

ClassOfKey = dict[int, int]
"""The class index of each key."""


def read_mask(mask: Mask, coding: MaskCoding) -> Array:
    """Return the uint8 class index of each pixel of the upright picture, or `VOID`."""
    if mask.shapes is not None:
        classes = _draw(mask, coding)
    else:
        classes = _read_file(mask.files[0], coding)
        for path in mask.files[1:]:
            classes = np.maximum(classes, _read_file(path, coding))
    return np.ascontiguousarray(upright(classes, mask.turn))


def read_masks(masks: Iterable[Mask], coding: MaskCoding) -> Iterator[Array]:
    """Read masks in order, on all cores, a few ahead of the caller."""
    return map_ahead(partial(read_mask, coding=coding), masks)


def read_instances(mask: Mask, coding: MaskCoding) -> list[Array]:
    """Return upright pictures in which neighbouring objects differ, if the mask tells them apart.

    Objects are told apart by their shapes, by their numbers, or by a file for each.
    """
    layers = []
    if mask.shapes is not None:
        numbers = cycle(range(1, 256))
        layers.append(mask.draw(lambda shape: next(numbers)))
    elif mask.files[1:]:
        layers.append(np.zeros(turned_size(mask.size, mask.turn), np.uint16))
        for number, path in enumerate(mask.files, 1):
            layers[0][_read_file(path, coding) > 0] = number
    elif coding.instances:
        layers.append(load(mask.files[0]).pixels)
    return [np.ascontiguousarray(upright(layer, mask.turn)) for layer in layers]


def _draw(mask: Mask, coding: MaskCoding) -> Array:
    indices = {BACKGROUND: 0} | {name: index for index, name in enumerate(coding.classes)}
    indices |= {str(name): VOID for name in (IGNORED, *coding.void)}

    def class_of(shape: DrawnShape) -> int | None:
        if shape.is_box:
            return VOID if coding.boxes_are_void else None
        if shape.label not in indices:
            raise _unknown_marks_error([shape.label], coding, mask.files[0])
        return indices[shape.label]

    return mask.draw(class_of)


def _read_file(path: str, coding: MaskCoding) -> Array:
    file = load(path, coding.read_as_numbers)
    if file.no_data is not None and not _is_known(file, file.no_data, coding):
        file = file.with_gaps(file.pixels == file.no_data)
    if file.gaps is None:
        return _classes(file, coding, path)
    if file.gaps.all():
        return np.full(file.gaps.shape, VOID, np.uint8)
    return np.where(file.gaps, np.uint8(VOID), _classes(file, coding, path))


def _is_known(file: MaskFile, value: int, coding: MaskCoding) -> bool:
    """Return whether this value of the file is a class, or void, in the training masks."""
    by_mark, by_colour = _class_tables(coding)
    keys = file.keys[file.values == value].tolist()
    return (bool(coding.palette) and value in by_mark) or all(key in by_colour for key in keys)


def _classes(file: MaskFile, coding: MaskCoding, path: str) -> Array:
    """Return the class of each pixel, by an exact match of all marks or else by the nearest."""
    by_mark, by_colour = _class_tables(coding)
    keys = file.keys.tolist()
    values = file.values.tolist()
    if coding.instances:
        held = values if coding.palette and file.palette is not None else keys
        table = [by_mark.get(key, key not in (0, CLEAR)) for key in held]
        return file.translate(np.array(table, np.uint8))
    # Each reading pairs what the file holds with a table of classes. The first that fits is used.
    readings = [(keys, by_mark), (keys, by_colour)]
    if file.palette is not None:
        # Programs reorder a palette, so its colours come first if they tell the classes apart.
        readings = [(keys, by_colour), (values, by_mark)]
        has_void_index = VOID in values and by_mark.get(VOID) == VOID and bool(coding.palette)
        if has_void_index or any(len(set(each)) < len(each) for each in (keys, coding.palette)):
            readings.reverse()
    for held, known in readings:
        if (indices := _translated(held, known)) is not None:
            return file.translate(np.array(indices, np.uint8))
    is_numbered = coding.palette and file.form == "grey" and file.keys.max() < edges.MIN_SPAN
    return _nearest_classes(file, by_mark if is_numbered else by_colour, coding, path)


def _class_tables(coding: MaskCoding) -> tuple[ClassOfKey, ClassOfKey]:
    """Return the classes by mark and by colour, which differ only if marks are palette indices."""
    by_mark = {key_of(mark): index for index, mark in enumerate(coding.marks)}
    by_colour = {key_of(colour): index for index, colour in enumerate(coding.palette)} or by_mark
    for mark in coding.void:
        with suppress(ValueError):  # The label of a shape has no key.
            (by_mark if isinstance(mark, int) else by_colour)[key_of(mark)] = VOID
    return by_mark, by_colour


def _translated(keys: list[int], known: ClassOfKey) -> list[int] | None:
    """Return the class of each key, or None if one is unknown and equivalent to no known one."""
    indices = [known.get(key) for key in keys]
    for place, key in enumerate(keys):
        if indices[place] is None:
            equivalents = [known[other] for other in _equivalent_keys(key, known) if other in known]
            if not equivalents or equivalents[0] in indices:
                return None
            indices[place] = equivalents[0]
    return [index or 0 for index in indices]


def _equivalent_keys(key: int, known: ClassOfKey) -> list[int]:
    """Return the other ways in which programs save the same mark, such as 1 or 65535 for 255."""
    if key in (0, CLEAR):
        return [0, CLEAR]
    equivalents = [key * DEEP_PER_SHALLOW]
    if not key % DEEP_PER_SHALLOW:
        equivalents.append(key // DEEP_PER_SHALLOW)
    objects = [other for other, index in known.items() if other not in (0, CLEAR) and index != VOID]
    return objects + equivalents if key in WHITES and len(objects) == 1 else equivalents


def _nearest_classes(file: MaskFile, known: ClassOfKey, coding: MaskCoding, path: str) -> Array:
    """Give each pixel the class of its nearest mark, if only blurred edges hold unknown ones."""
    keys = file.keys
    is_soft = file.is_lossy or len(keys) >= 2 + edges.MIN_BLENDS
    if is_soft and known == {0: 0, 1: 1} and keys.max() >= edges.MIN_SPAN:
        known = {0: 0, 255: 1}  # Training had masks of 0 and 1, and this one has white objects.
    marks = edges.points_of(np.array(list(known)))
    lengths = edges.distances(edges.points_of(keys), marks)
    noise = max(edges.MAX_NOISE * edges.span_of(marks), 1 if file.is_lossy else 0)
    is_close = lengths.min(axis=1) <= noise
    if (is_foreign := _are_foreign(file, marks, lengths, is_close)).any():
        foreign = [mark_of(key) for key in keys[is_foreign].tolist()]
        raise _unknown_marks_error(foreign, coding, path)
    nearest = file.translate(lengths.argmin(axis=1).astype(np.int16))
    if len(marks) > 2:
        reach = edges.JPEG_REACH if file.is_lossy else edges.BLUR_REACH
        pixels = file.translate(is_close), file.translate(keys)
        nearest = edges.without_false_edges(nearest, *pixels, marks, reach)
    return np.asarray(np.array(list(known.values()), np.uint8)[nearest])


def _are_foreign(file: MaskFile, marks: Array, lengths: Array, is_close: Array) -> Array:
    """Flag the keys that neither blurring nor rounding explains.

    `lengths` holds the distance from each of the file's keys to each mark.
    """
    flat = file.count(edges.is_flat(file.pixels))
    total = file.count()
    if file.is_lossy:
        return np.asarray(~is_close & (flat >= edges.MIN_REGION) & (2 * flat > total))
    span = edges.span_of(marks)
    is_unknown = lengths.min(axis=1) > 0
    if span < edges.MIN_SPAN:  # Class numbers have nothing between them.
        return np.asarray(is_unknown)
    is_rounded = lengths.min(axis=1) <= edges.MAX_SHIFT * span
    is_region = 4 * flat > total
    if is_unknown.sum() <= edges.MANY_BLENDS:  # The mask may be sharp, so look more strictly.
        is_held = lengths.min(axis=0) == 0
        is_rounded &= ~is_region | ~is_held[lengths.argmin(axis=1)]
        if is_unknown.sum() < edges.MIN_BLENDS:
            is_region |= ~edges.are_blends(edges.points_of(file.keys), marks, span)
    return np.asarray(is_unknown & is_region & ~is_rounded)


def _unknown_marks_error(found: list[Mark], coding: MaskCoding, path: str) -> InputError:
    return InputError(
        f"marks {listing(found, 5)}, which no training mask does (their classes: "
        f"{listing(coding.classes)}); correct the mask, or list that under `data.void`",
        file=path,
    )
