"""Taking each picture's boxes from its annotation files, in pixels of the upright picture.

The files are parsed by `data/masks/formats/`, which gives a `Mask` of drawn shapes for each
picture. A frame is the height and width of the picture that the shapes were drawn on.
"""

from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.boxes.boxes import Boxes, areas
from cnnctl.data.collection import Collection
from cnnctl.data.config import SourceConfig
from cnnctl.data.discover.manifest import Samples
from cnnctl.data.discover.mask_pairs import NO_MASK
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.picture_files import read_header
from cnnctl.data.images.raster import turned_size
from cnnctl.data.labels import label_name
from cnnctl.data.masks.annotations import MALFORMED, is_annotation_name
from cnnctl.data.masks.assembly import MaskLayer, read_layers, report_faults, settle_unannotated
from cnnctl.data.masks.formats.yolo import is_description
from cnnctl.data.masks.mask import DrawnShape, Mask, Size
from cnnctl.data.masks.orientation import fit_masks
from cnnctl.data.masks.shapes import box_shape
from cnnctl.data.targets import RawTargets

UNNAMED = "object"
"""The class of a box that has no label."""
MAX_OVERSHOOT = 1.05
"""A box may reach this far past its frame's edge, as those drawn by hand do."""
MIN_TELLING_BOXES = 20
"""So many boxes do not all lie in one corner of their frames by chance."""
MAX_STRAYS = 0.05
MIRRORS = {2: (1, 0), 3: (1, 1), 4: (0, 1), 6: (0, 1), 7: (1, 1), 8: (1, 0)}
"""Whether each EXIF orientation reverses the stored x and y. From 5 on, the two then swap."""


@dataclass(frozen=True)
class MarkedPicture:
    """The objects that a person marked in one picture, before their classes are numbered."""

    boxes: Boxes
    labels: list[str]
    """The name of each box's class."""
    mask: Mask
    """The files that the boxes came from, and the picture's path and upright size."""


class _Drawing(NamedTuple):
    """A picture's boxes as its file has them."""

    mask: Mask
    corners: Array
    frame: Size
    """The frame that the file states, or else the picture's size."""
    size: Size
    """The picture's size as it is shown or as it is stored, whichever is more like the frame."""

    def lies_within(self, size: Size) -> bool:
        return bool((self.corners[:, 2:] <= MAX_OVERSHOOT * np.array(size[::-1])).all())


def collect_boxes(
    samples: Samples, source: SourceConfig, skip_unreadable: bool, reporter: Reporter
) -> Collection:
    """Return one split's pictures, with a `MarkedPicture` as the target of each."""
    images = samples.images
    read = zip(images.paths(), _read_files(samples, source), strict=True)
    drawings = [_drawing(path, mask) if isinstance(mask, Mask) else mask for path, mask in read]
    found = fit_masks(images, _in_picture_pixels(images, drawings, reporter), reporter)
    report_faults(images, found, reporter, skip_unreadable, "usable boxes")
    found = settle_unannotated(images, found, source.missing_targets, reporter)
    kept = {n: mask for n, mask in zip(images.names, found, strict=True) if isinstance(mask, Mask)}
    marked = list(map(_marked, kept.values()))
    lost = [len(each.mask.shapes or ()) - len(each.boxes) for each in marked]
    if any(lost):
        reporter.notice(
            f"{images}: left out {counted(sum(lost), 'annotation')} without an area in the picture "
            f"or given twice: in {listing(list(compress(kept, lost)), 3)}"
        )
    targets = RawTargets(np.array(marked, object)[:, None], str(images))
    if (groups := samples.groups()) is not None:
        groups = groups[np.isin(images.names, list(kept))]
    return Collection(replace(images, names=list(kept)), targets, groups)


def _read_files(samples: Samples, source: SourceConfig) -> list[Mask | str]:
    """Return the shapes in each picture's files, or why they cannot be read."""
    layers = [
        samples.faults.get(rows[0].image)
        or [MaskLayer(str(samples.root / row.mask), row.label) for row in rows if row.mask]
        for rows in samples.rows
    ]
    description = Path(str(source.boxes)) if is_description(source.boxes) else None
    # Labelling tools save no file for a picture in which nothing was drawn.
    bare = Mask((), (), is_upright=True, status="empty")
    found = read_layers(samples.images, layers, description)
    return [bare if each == NO_MASK else each for each in found]


def _drawing(path: str, mask: Mask) -> _Drawing | str:
    """Return the boxes around a picture's shapes, or why they cannot be used."""
    if not all(map(is_annotation_name, mask.files)):
        return "has a mask picture, which does not tell objects apart"
    try:
        header = read_header(path)
    except InputError as error:
        return error.message
    frame = mask.size if all(mask.size) and not mask.is_upright else header.size
    sizes = (header.size, turned_size(header.size, header.orientation))
    size = min(sizes, key=lambda size: abs(size[0] * frame[1] - size[1] * frame[0]))
    try:
        return _Drawing(mask, _corners(mask, frame), frame, size)
    except (*MALFORMED, OSError) as error:
        return f"{Path(mask.files[0]).name} has a shape that cannot be read: {error}"


def _corners(mask: Mask, frame: Size) -> Array:
    """Return the left, top, right and bottom of each shape."""
    corners = np.reshape([_box_around(shape, frame) for shape in mask.shapes or ()], (-1, 4))
    if not np.isfinite(corners).all():
        raise ValueError("a corner is not a number")
    return corners


def _box_around(shape: DrawnShape, frame: Size) -> Array:
    if shape.bounds:
        points = shape.bounds(frame)
    else:
        pixels = np.argwhere(shape.cover(frame))[:, ::-1]
        points = np.concatenate([pixels, pixels + 1])
    return np.concatenate([points.min(axis=0), points.max(axis=0)]) if len(points) else np.zeros(4)


def _in_picture_pixels(
    images: ImageFiles, drawings: list[_Drawing | str], reporter: Reporter
) -> list[Mask | str]:
    """Return the boxes as masks of their pictures' sizes, where files state other sizes."""
    odd = {
        name: each
        for name, each in zip(images.names, drawings, strict=True)
        if isinstance(each, _Drawing) and each.frame != each.size and len(each.corners)
    }
    were_resized = _were_resized(list(odd.values()))
    if odd:
        taken = "were scaled with them" if were_resized else "fit the pictures, and were kept"
        reporter.notice(
            f"{images}: the annotations state other sizes for {counted(len(odd), 'picture')} "
            f"({listing(list(odd), 3)}); the boxes {taken}"
        )
    _refuse_strays(images, [each for each in drawings if isinstance(each, _Drawing)])
    return [each if isinstance(each, str) else _as_mask(each, were_resized) for each in drawings]


def _refuse_strays(images: ImageFiles, drawings: list[_Drawing]) -> None:
    """Refuse boxes of which many lie outside their pictures, since the rest are wrong too."""
    outside = [each.corners[:, :2] >= max(*each.frame, *each.size) for each in drawings]
    strays, count = sum(int(each.any(axis=1).sum()) for each in outside), sum(map(len, outside))
    if strays > max(2, MAX_STRAYS * count):
        raise InputError(
            f"{strays:,} of its {count:,} boxes lie outside their pictures, which may have been "
            "resized since they were labelled; scale the boxes too, or use the original pictures",
            file=images.folder,
        )


def _were_resized(drawings: list[_Drawing]) -> bool:
    """Return whether pictures were resized after labelling, rather than stated with wrong sizes.

    The stated frames are believed, unless the boxes all fit the pictures and either pass the edge
    of a frame or are many and leave the rest of the frames empty.
    """
    if not all(each.lies_within(each.size) for each in drawings):
        return True
    if not all(each.lies_within(each.frame) for each in drawings):
        return False
    larger = [each for each in drawings if max(np.divide(each.frame, each.size)) > MAX_OVERSHOOT**4]
    return sum(len(each.corners) for each in larger) < MIN_TELLING_BOXES


def _as_mask(drawing: _Drawing, is_resized: bool) -> Mask | str:
    mask, corners, frame, size = drawing
    if is_resized and len(corners) and (frame[0] - frame[1]) * (size[0] - size[1]) < 0:
        return (
            f"is {size[1]} × {size[0]} pixels, but its boxes were drawn on {frame[1]} × {frame[0]}"
            "; it may have been turned since"
        )
    units = frame[::-1] if is_resized else None
    shapes = [
        box_shape(old.label, box[:2], box[2:] - box[:2], units)._replace(is_ignored=old.is_ignored)
        for old, box in zip(mask.shapes or (), corners, strict=True)
    ]
    return replace(mask, shapes=tuple(shapes), size=size)


def _marked(mask: Mask) -> MarkedPicture:
    """Return a mask's boxes upright and within the picture, without empty and repeated ones."""
    shapes, stored = mask.shapes or (), turned_size(mask.size, mask.turn)
    boxes = Boxes.of(_corners(mask, stored), 0, ignored=[each.is_ignored for each in shapes])
    mirrors = np.array(MIRRORS.get(mask.turn, (0, 0)))
    boxes = boxes.clipped(*stored).moved(1 - 2 * mirrors, mirrors * stored[::-1])
    if mask.turn > 4:
        boxes = replace(boxes, corners=boxes.corners[:, [1, 0, 3, 2]])
    labels = [label_name(each.label) or UNNAMED for each in shapes]
    visible = np.flatnonzero(areas(boxes.corners) > 0)
    rows = list({(labels[row], boxes.corners[row].tobytes()): row for row in visible}.values())
    boxes = boxes.select(np.array(rows, np.intp))
    return MarkedPicture(boxes, [labels[row] for row in rows], mask)
