"""Learning from the training masks how they mark their classes.

A *mark* is the value or colour that stands for a class in a mask file, and its *key* is that mark
as one integer. *Void* pixels have no class. A pixel is *flat* if it equals its neighbours.

The result is a `MaskCoding`, which lists the mark of each class.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cnnctl.core.arrays import thinned
from cnnctl.core.errors import InputError
from cnnctl.core.parallel import map_ahead
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.images.raster import DEEP_PER_SHALLOW
from cnnctl.data.labels import natural_key
from cnnctl.data.masks.class_marks import (
    MarkCounts,
    are_numbered_at_random,
    are_numbered_in_order,
    count_file,
    find_class_marks,
    keyed_by_index,
    total_counts,
)
from cnnctl.data.masks.coding import (
    BACKGROUND,
    CLEAR,
    COLOUR,
    IGNORED,
    MAX_CLASSES,
    WHITES,
    Form,
    Mark,
    MaskCoding,
    colour_of,
    distinct_colour,
    key_of,
    mark_of,
)
from cnnctl.data.masks.mask import DrawnShape, Mask

USUAL_VOID = 255
MAX_DRAWN = 20
"""This many masks of shapes are drawn to see that they cover something."""
PHOTO_FLATNESS = 0.01
PHOTO_SHARE = 0.05
"""A file is a photo if its flat pixels and its commonest value stay below these two shares."""


def survey_masks(
    masks: Sequence[Mask], void: Sequence[Mark] | None, reporter: Reporter
) -> MaskCoding:
    """Learn the coding of some masks. `void` may hold values, colours or the labels of shapes.

    If `void` is None, 255 is void where the other marks are class numbers, as in Pascal VOC.
    """
    # The first mask that marks anything decides whether the classes are labels or marks.
    first = next((mask for mask in masks if mask.shapes != ()), masks[0])
    if first.shapes is not None:
        return _survey_shapes(masks, void or [])
    paths = [path for mask in masks if mask.shapes is None for path in mask.files]
    folder = Path(paths[0]).parent
    files, palette = keyed_by_index(_count_all(paths, reporter))
    voids = _void_keys(void or [], palette)
    is_numbered = are_numbered_in_order(files, voids)
    blurred: list[MarkCounts] = []
    if is_numbered:
        keys = total_counts(files).keys.tolist()
    else:
        keys, blurred = find_class_marks(files, voids)
    if blurred:
        reporter.notice(
            f"{folder}: {counted(len(blurred), 'mask')} with blurred edges, as JPEG or resizing "
            f"leaves them; each pixel counts as one of {_listed(sorted(keys))}"
        )
    blurred_paths = {file.path for file in blurred}
    sharp = [file for file in files if file.path not in blurred_paths]
    if void is None and _has_usual_void(sharp, keys):
        voids = {USUAL_VOID}
        reporter.notice(f"{folder}: took 255 for void, which is neither learnt nor scored")
    is_instances = is_numbered or are_numbered_at_random(files, set(keys) - voids)
    zero_is_class = is_instances or void is not None
    voids |= _declared_voids(files, set(keys) - voids, zero_is_class, folder, reporter)
    marks = set(keys) - voids
    if is_instances:
        reporter.notice(
            f"{folder}: the masks number their objects one by one ({len(marks) - 1:,} marks), so "
            "all objects count as one class; to tell kinds apart, save class numbers"
        )
        background = 0 if 0 in marks else next(key for key in keys if key in marks)
        # The objects are written with the lowest value that is free.
        ordered = [background, min(set(range(256)) - {0, background, *voids}, default=0)]
    else:
        ordered = sorted(_without_equivalents(sharp, marks, folder, reporter), key=_clear_first)
        _note_specks(sharp if not blurred else [], ordered, folder, reporter)
    _check_marks(ordered, voids, folder)
    return _coding(files, ordered, voids, palette, is_instances)


def _coding(
    files: Sequence[MarkCounts],
    ordered: list[int],
    voids: set[int],
    palette: dict[int, int],
    is_instances: bool,
) -> MaskCoding:
    """Return the coding whose classes have the `ordered` keys."""
    # A void index's colour is void too, unless a class has the same colour.
    colours = {palette[key] for key in voids & palette.keys()} - set(map(palette.get, ordered))
    has_colours = any(COLOUR <= key < CLEAR for key in ordered)
    names = [str(colour_of(key) if has_colours else mark_of(key)) for key in ordered]
    return MaskCoding(
        form="palette" if palette else _form_of(files, ordered),
        classes=[BACKGROUND, "object"] if is_instances else names,
        marks=[mark_of(key) for key in ordered],
        palette=[mark_of(palette.get(key, 255)) for key in ordered if palette],
        void=[mark_of(key) for key in sorted(voids)] + [colour_of(key) for key in sorted(colours)],
        instances=is_instances,
        read_as_numbers=True,
    )


def _survey_shapes(masks: Sequence[Mask], void: Sequence[Mark]) -> MaskCoding:
    """Return the coding of masks that are drawn shapes, whose labels name the classes."""
    labels = {shape.label for mask in masks for shape in mask.shapes or () if not shape.is_box}
    voids = sorted({str(name) for name in void})
    names = sorted(labels - {BACKGROUND, IGNORED, *voids}, key=natural_key)
    if not 0 < len(names) < MAX_CLASSES:
        raise InputError(
            f"the training shapes outline objects of {counted(len(names), 'kind')}; segmentation "
            f"needs 1 to {MAX_CLASSES - 1}, and boxes alone cannot teach it",
            file=next((path for mask in masks for path in mask.files), None),
        )
    _require_coverage(masks, set(names))
    indices = range(len(names) + 1)
    return MaskCoding(
        form="shapes",
        classes=[BACKGROUND, *names],
        marks=list(indices),
        palette=[distinct_colour(index) for index in indices],
        void=list(voids),
        boxes_are_void=True,
        read_as_numbers=True,
    )


def _require_coverage(masks: Sequence[Mask], labels: set[str]) -> None:
    """Refuse outlines that mostly cover no pixel, as when they are given in the wrong units."""

    def is_outline(shape: DrawnShape) -> bool:
        return shape.label in labels and not shape.is_box

    outlined = [mask for mask in masks if any(map(is_outline, mask.shapes or ()))]
    sample = thinned(outlined, MAX_DRAWN)
    blank = [mask for mask in sample if not mask.draw(lambda s: is_outline(s) or None).any()]
    if 2 * len(blank) > len(sample):
        raise InputError(
            f"its outlines cover no pixel of {Path(blank[0].picture).name} and most others; "
            "are they given in other units than the format has?",
            file=blank[0].files[0],
        )


def _count_all(paths: list[str], reporter: Reporter) -> list[MarkCounts]:
    files = []
    for file in map_ahead(count_file, paths):
        _refuse_photo(file)
        files.append(file)
        reporter.progress("Reading masks", len(files), len(paths))
    return files


def _void_keys(void: Sequence[Mark], palette: dict[int, int]) -> set[int]:
    """Return the keys of `data.void`. With a palette, a colour means the indices that have it."""
    keys = set()
    for mark in void:
        try:
            key = key_of(mark)
        except ValueError as error:
            raise InputError(str(error), place="data.void") from None
        is_shade = key not in palette and max(palette.values(), default=0) < COLOUR
        is_colour = is_shade or not str(mark).strip().isdigit()
        indices = {index for index, colour in palette.items() if is_colour and colour == key}
        keys |= indices or {key}
    return keys


def _refuse_photo(file: MarkCounts) -> None:
    if sum(file.flat) < PHOTO_FLATNESS * file.area and max(file.pixels) < PHOTO_SHARE * file.area:
        raise InputError(
            "has no flat regions, so it is a picture and not a mask; are `inputs` and `masks` "
            "the wrong way round?",
            file=file.path,
        )


def _has_usual_void(files: Sequence[MarkCounts], keys: list[int]) -> bool:
    """Return whether 255 stands far above marks that are small, densely used class numbers."""
    numbers = set(keys) - {USUAL_VOID}
    if len(numbers) in (0, 1, len(keys)) or max(numbers) > min(3 * len(numbers) + 16, 253):
        return False
    # Masks of 0/1 beside masks of 0/255 have two classes.
    return numbers != {0, 1} or any({1, USUAL_VOID} <= set(file.keys) for file in files)


def _declared_voids(
    files: Sequence[MarkCounts],
    marks: set[int],
    zero_is_class: bool,
    folder: Path,
    reporter: Reporter,
) -> set[int]:
    """Return the marks that GeoTIFFs declare as no data, unless the masks use them as classes.

    Rasterising shapes often declares the background as no data, and copying a header may declare
    any class.
    """
    declared = marks & {key for file in files for key in file.no_data_keys}
    voids = declared - {key for file in files for key in set(file.keys) - file.no_data_keys}
    if zero_is_class:
        voids.discard(0)
    if len(marks - voids) < 2:
        voids.clear()
    if voids:
        remedy = "; if 0 is the background, set `data.void` to []" if 0 in voids else ""
        reporter.notice(
            f"{folder}: took {_listed(sorted(voids))} for void, which the masks declare as no "
            f"data{remedy}"
        )
    if classes := sorted(declared - voids):
        reporter.notice(
            f"{folder}: the masks declare {_listed(classes)} as no data, but use it as a class; if "
            "it is none, list it under `data.void`"
        )
    return voids


def _without_equivalents(
    files: Sequence[MarkCounts], marks: set[int], folder: Path, reporter: Reporter
) -> set[int]:
    """Keep one mark for each class that some files save in one way and some in another."""
    held = [marks.intersection(file.keys) for file in files]
    uses = Counter(key for keys in held for key in keys)
    groups = [{0, CLEAR}] + [{key, key * DEEP_PER_SHALLOW} for key in marks if 1 < key < 256]
    if marks <= {0, CLEAR, *WHITES}:
        groups.insert(0, set(WHITES))
    for group in groups:
        twins = sorted(group & marks, key=lambda key: (-uses[key], key))
        if len(twins) > 1 and not any(len(group & keys) > 1 for keys in held):
            reporter.notice(
                f"{folder}: took {_listed(twins)} for one class saved in different ways, as no "
                "mask holds two of them"
            )
            marks = marks - set(twins[1:])
    return marks


def _note_specks(
    files: Sequence[MarkCounts], keys: list[int], folder: Path, reporter: Reporter
) -> None:
    """Tell the user of classes that fill no region, since they may be stray values."""
    counts = total_counts(files)
    if len(keys) > 2 and (lines := sorted(set(keys) & set(counts.keys[counts.flat == 0].tolist()))):
        reporter.notice(
            f"{folder}: {_listed(lines)} marks only thin lines or specks, yet counts as a class; "
            "if it is none, list it under `data.void`"
        )


def _clear_first(key: int) -> int:
    """Sort transparency first, since it is the background."""
    return -1 if key == CLEAR else key


def _check_marks(keys: list[int], voids: set[int], folder: Path) -> None:
    """Refuse masks with fewer than two classes, or with values that cannot be stored."""
    if len(keys) < 2:
        beside = f" beside the void {_listed(sorted(voids))}" if voids else ""
        raise InputError(
            f"the training masks hold only {_listed(keys) or 'nothing'}{beside}; segmentation "
            "needs two classes, counting the background",
            file=folder,
        )
    most = 255 if max(keys) >= COLOUR else WHITES[-1]
    if odd := [key for key in keys if key < 0 or most < key < COLOUR]:
        raise InputError(
            f"the masks hold {_listed(odd)}, but a class's value must be 0 to {most}; renumber "
            "it, or list it under `data.void`",
            file=folder,
        )


def _form_of(files: Sequence[MarkCounts], keys: list[int]) -> Form:
    """Return the form in which most masks are saved, if these marks can be written in it."""
    if max(keys) >= COLOUR:
        return "colour"
    form = Counter(file.form for file in files).most_common(1)[0][0]
    is_fit = (form == "bit" and keys == [0, 255]) or (form == "colour" and max(keys) <= 255)
    return form if is_fit else "grey"


def _listed(keys: list[int]) -> str:
    return listing([mark_of(key) for key in keys])
