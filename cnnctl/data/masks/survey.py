"""Learning from the training masks how they mark their classes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.parallel import map_ahead
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.images.raster import DEEP_PER_SHALLOW
from cnnctl.data.labels import natural_key
from cnnctl.data.masks.census import Census, census_of, tally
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
    mark_of,
)
from cnnctl.data.masks.instances import are_counted_off, are_marked_at_random
from cnnctl.data.masks.mask import Mask
from cnnctl.data.masks.palettes import by_index, void_keys
from cnnctl.data.masks.true_marks import true_marks

USUAL_VOID = 255
PHOTO_FLATNESS, PHOTO_SHARE = 0.01, 0.05
"""A photo has a smaller share of flat pixels, and of its commonest value."""


def survey_masks(
    masks: Sequence[Mask], void: Sequence[Mark] | None, reporter: Reporter
) -> MaskCoding:
    """The coding of these masks, whose `void` may be values, colours or the names of shapes.

    With None for `void`, 255 is void where the other marks are class numbers, as in Pascal VOC.
    """
    if masks[0].shapes is not None:
        return _survey_shapes(masks, void or [])
    paths = [path for mask in masks for path in mask.files]
    folder = Path(paths[0]).parent
    files, palette = by_index(_count_all(paths, reporter))
    voids = void_keys(void or [], palette)
    is_counted = are_counted_off(files, voids)
    keys, blurred = (tally(files).keys.tolist(), []) if is_counted else true_marks(files, voids)
    if blurred:
        reporter.notice(
            f"{folder}: {counted(len(blurred), 'mask')} with blurred edges, as JPEG or resizing "
            f"leaves them; each pixel counts as one of {_listed(sorted(keys))}"
        )
    blurred_paths = {file.path for file in blurred}
    crisp = [file for file in files if file.path not in blurred_paths]
    if void is None and _has_usual_void(crisp, keys):
        voids = {USUAL_VOID}
        reporter.notice(f"{folder}: took 255 for void, which is neither learnt nor scored")
    is_instances = is_counted or are_marked_at_random(files, set(keys) - voids)
    zero_is_class = is_instances or void is not None
    voids |= _declared_voids(files, set(keys) - voids, zero_is_class, folder, reporter)
    marks = set(keys) - voids
    if is_instances:
        reporter.notice(
            f"{folder}: the masks number their objects one by one ({len(marks) - 1:,} marks), so "
            "all objects count as one class; to tell kinds apart, save class numbers"
        )
        background = 0 if 0 in marks else next(key for key in keys if key in marks)
        ordered = [background, min(set(range(256)) - {0, background, *voids}, default=0)]
    else:
        ordered = sorted(_without_twins(crisp, marks, folder, reporter), key=_order)
        _name_specks(crisp if not blurred else [], ordered, folder, reporter)
    _check_marks(ordered, voids, folder)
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
    labels = {shape.label for mask in masks for shape in mask.shapes or ()}
    voids = sorted({str(name) for name in void})
    names = sorted(labels - {BACKGROUND, IGNORED, *voids}, key=natural_key)
    if not 0 < len(names) < MAX_CLASSES:
        raise InputError(
            f"the training shapes are of {counted(len(names), 'kind')}; segmentation needs 1 to "
            f"{MAX_CLASSES - 1}",
            file=masks[0].files[0],
        )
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


def _count_all(paths: list[str], reporter: Reporter) -> list[Census]:
    files = []
    for file in map_ahead(census_of, paths):
        _refuse_photo(file)
        files.append(file)
        reporter.progress("Reading masks", len(files), len(paths))
    return files


def _refuse_photo(file: Census) -> None:
    if sum(file.flat) < PHOTO_FLATNESS * file.area and max(file.pixels) < PHOTO_SHARE * file.area:
        raise InputError(
            "has no flat regions, so it is a picture and not a mask; are `inputs` and `masks` "
            "the wrong way round?",
            file=file.path,
        )


def _has_usual_void(files: Sequence[Census], keys: list[int]) -> bool:
    numbers = set(keys) - {USUAL_VOID}
    if len(numbers) in (0, 1, len(keys)) or max(numbers) > min(3 * len(numbers) + 16, 253):
        return False
    # Masks of 0/1 beside masks of 0/255 have two classes.
    return numbers != {0, 1} or any({1, USUAL_VOID} <= set(file.keys) for file in files)


def _declared_voids(
    files: Sequence[Census], marks: set[int], zero_is_class: bool, folder: Path, reporter: Reporter
) -> set[int]:
    """The marks that GeoTIFFs declare as no data, unless the masks show them to be classes.

    Rasterising shapes often declares the background so, and copying a header may declare any class.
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


def _without_twins(
    files: Sequence[Census], marks: set[int], folder: Path, reporter: Reporter
) -> set[int]:
    """One mark for a class that some files save in one way and some in another."""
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


def _name_specks(
    files: Sequence[Census], keys: list[int], folder: Path, reporter: Reporter
) -> None:
    counts = tally(files)
    if len(keys) > 2 and (lines := sorted(set(keys) & set(counts.keys[counts.flat == 0].tolist()))):
        reporter.notice(
            f"{folder}: {_listed(lines)} marks only thin lines or specks, yet counts as a class; "
            "if it is none, list it under `data.void`"
        )


def _order(key: int) -> int:
    """The background comes first."""
    return -1 if key == CLEAR else key


def _check_marks(keys: list[int], voids: set[int], folder: Path) -> None:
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


def _form_of(files: Sequence[Census], keys: list[int]) -> Form:
    if max(keys) >= COLOUR:
        return "colour"
    form = Counter(file.form for file in files).most_common(1)[0][0]
    is_fit = (form == "bit" and keys == [0, 255]) or (form == "colour" and max(keys) <= 255)
    return form if is_fit else "grey"


def _listed(keys: list[int]) -> str:
    return listing([mark_of(key) for key in keys])
