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
from cnnctl.data.masks.coding import CLEAR, VOID, WHITES, MaskCoding, key_of, mark_of
from cnnctl.data.masks.mask import Mask
from cnnctl.data.masks.stored import Stored, load

LEAST_REGION = 32
"""Fewer flat pixels than this are an accident of compression."""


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
    height, width = mask.size
    size = (width, height) if mask.turn >= FIRST_SIDEWAYS else (height, width)
    indices = {name: index for index, name in enumerate(coding.classes)}
    indices |= {str(name): VOID for name in coding.void}
    classes = np.zeros(size, np.uint8)
    for shape in mask.shapes or ():
        if shape.label not in indices:
            raise _unknown([shape.label], coding, mask.files[0])
        try:
            classes[shape.cover(size)] = indices[shape.label]
        except (ValueError, TypeError, LookupError, OSError) as error:
            raise InputError(
                f"a shape of {shape.label!r} cannot be drawn: {error}", file=mask.files[0]
            ) from error
    return classes


def _read_file(path: str, coding: MaskCoding) -> Array:
    stored = load(path)
    void = _void_of(coding)
    by_mark = {key_of(mark): index for index, mark in enumerate(coding.marks)}
    by_colour = {key_of(colour): index for index, colour in enumerate(coding.palette)} or by_mark
    if coding.instances:
        held = stored.values if coding.palette and stored.palette is not None else stored.keys
        backgrounds = (0, CLEAR, key_of(coding.marks[0]))
        table = [void.get(key, key not in backgrounds) for key in held.tolist()]
        return stored.translate(np.array(table, np.uint8))
    keys = stored.keys.tolist()
    if stored.palette is None:
        readings = [(keys, by_mark), (keys, by_colour)]
    else:
        # A void index is void in any colour. Programs reorder a palette, so its colours come first.
        values = stored.values.tolist()
        if coding.palette:
            void |= {key: VOID for key, value in zip(keys, values, strict=True) if value in void}
        are_distinct = len(by_colour) == len(coding.classes) and len(set(keys)) == len(keys)
        readings = [(keys, by_colour), (values, by_mark)][:: 1 if are_distinct else -1]
    for held, known in readings:
        if (indices := _translated(held, known | void, known)) is not None:
            return stored.translate(np.array(indices, np.uint8))
    return _snapped(stored, by_colour | void, coding, path)


def _void_of(coding: MaskCoding) -> dict[int, int]:
    void = {}
    for mark in coding.void:
        with suppress(ValueError):  # the name of a shape
            void[key_of(mark)] = VOID
    return void


def _translated(
    keys: list[int], known: dict[int, int], classes: dict[int, int]
) -> list[int] | None:
    """The index of each key, which may be another way to save a known one; None if any is not."""
    indices = [known.get(key) for key in keys]
    for place, key in enumerate(keys):
        if indices[place] is None:
            spellings = [known[other] for other in _other_spellings(key, classes) if other in known]
            if not spellings or spellings[0] in indices:
                return None
            indices[place] = spellings[0]
    return [index or 0 for index in indices]


def _other_spellings(key: int, classes: dict[int, int]) -> list[int]:
    if key in (0, CLEAR):
        return [0, CLEAR]
    spellings = [key * DEEP_PER_SHALLOW]
    if not key % DEEP_PER_SHALLOW:
        spellings.append(key // DEEP_PER_SHALLOW)
    objects = [other for other in classes if other not in (0, CLEAR)]
    return objects + spellings if key in WHITES and len(objects) == 1 else spellings


def _snapped(stored: Stored, known: dict[int, int], coding: MaskCoding, path: str) -> Array:
    """Each pixel as the nearest mark, provided that only edges hold the unknown ones."""
    keys = stored.keys
    if len(coding.classes) == 2 and known.get(1) == 1 and keys.max() > 127 and 255 not in known:
        known = {255 if key == 1 else key: index for key, index in known.items()}
    marks = edges.points_of(np.array(list(known)))
    lengths = edges.distances(edges.points_of(keys), marks)
    span = edges.span_of(marks)
    is_close = lengths.min(axis=1) <= max(edges.NOISE * span, stored.is_lossy)
    is_unknown = ~np.isin(keys, list(known))
    flat, total = stored.count(edges.is_flat(stored.pixels)), stored.count()
    if stored.is_lossy:
        is_foreign = ~is_close & (flat >= LEAST_REGION) & (2 * flat > total)
    elif span < edges.LEAST_SPAN:  # class numbers, which have nothing between them
        is_foreign = is_unknown
    else:
        is_rounded = (lengths.min(axis=1) <= edges.ROUNDING * span) & ~np.isin(keys, WHITES[:1])
        is_foreign = is_unknown & ~is_rounded & (4 * flat > total)
        if not is_foreign.any() and len(keys) == 2:
            is_foreign = is_unknown & ~is_close
    if is_foreign.any():
        raise _unknown([mark_of(key) for key in keys[is_foreign].tolist()], coding, path)
    nearest = stored.translate(lengths.argmin(axis=1).astype(np.int16))
    if len(marks) > 2:
        nearest = edges.without_false_edges(
            nearest, stored.translate(is_close), stored.translate(keys), marks
        )
    return np.asarray(np.array(list(known.values()), np.uint8)[nearest])


def _unknown(found: list[str] | list[int | str], coding: MaskCoding, path: str) -> InputError:
    return InputError(
        f"marks {listing(found, 5)}, which no training mask does (their classes: "
        f"{listing(coding.classes)}); correct the mask, or list that under `data.void`",
        file=path,
    )
