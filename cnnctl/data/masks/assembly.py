"""Making one segmentation mask for each picture from its mask images or annotation files.

Each such file is a layer, and a picture's layers are merged. Void pixels are neither learnt nor
scored. The source is the config's entry for the data, and a `Collection` holds the pictures with
their masks.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter, Skipped
from cnnctl.core.text import counted, listing
from cnnctl.data.collection import Collection
from cnnctl.data.config import MissingTargets
from cnnctl.data.discover.name_matching import match_names
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.masks.annotations import ANY_PICTURE, is_annotation_name, read_annotations
from cnnctl.data.masks.coding import CLEAR
from cnnctl.data.masks.edges import points_of
from cnnctl.data.masks.formats.yolo import class_names
from cnnctl.data.masks.mask import DrawnShape, Mask, Size
from cnnctl.data.masks.mask_files import load
from cnnctl.data.masks.orientation import fit_masks
from cnnctl.data.targets import RawTargets

LISTED_FILES = 10
UNANNOTATED_CHOICES = (
    'give the source "missing_targets": "drop" to leave them out, or "class" to keep them as '
    "background"
)


class UnannotatedError(InputError):
    """Some pictures look unfinished, and the source does not say what to do with them."""


class MaskLayer(NamedTuple):
    """One of the files that make up a picture's mask: a mask image or an annotation file."""

    path: str
    label: str | None = None
    """If this is given, all that the file marks is of this class."""


def assemble_masks(
    images: ImageFiles,
    layers: Sequence[Sequence[MaskLayer] | str],
    reporter: Reporter,
    skip_unreadable: bool = False,
    missing: MissingTargets = "stop",
) -> Collection:
    """Return pictures with their masks, which are checked but not decoded yet.

    Each picture has its layers from the bottom to the top, or a string that says why it has none.
    Pictures without a usable mask are listed in an error, or with `skip_unreadable` in a notice.
    `missing` says what becomes of those that nobody has annotated.
    """
    found = fit_masks(images, read_layers(images, layers), reporter)
    report_faults(images, found, reporter, skip_unreadable)
    found = settle_unannotated(images, found, missing, reporter)
    kept = {n: mask for n, mask in zip(images.names, found, strict=True) if isinstance(mask, Mask)}
    if layered := [name for name, mask in kept.items() if len(mask.files) > 1]:
        reporter.notice(
            f"{images}: laid the several masks of {counted(len(layered), 'picture')} over each "
            f"other: {listing(layered, 3)}"
        )
    if boxes := sum(shape.is_box for mask in kept.values() for shape in mask.shapes or ()):
        reporter.notice(
            f"{images}: took {counted(boxes, 'annotation')} without an outline or a label for "
            "void, which is neither learnt nor scored"
        )
    masks = [mask for mask in found if isinstance(mask, Mask)]
    names = [name for name in images.names if name in kept]
    targets = RawTargets(np.array(masks, object)[:, None], str(images))
    return Collection(replace(images, names=names), targets)


def read_layers(
    images: ImageFiles, layers: Sequence[Sequence[MaskLayer] | str], description: Path | None = None
) -> list[Mask | str]:
    """Return the mask that each picture's layers make, or a string that says why it has none.

    YOLO's classes are named by the `description`, or else by the nearest `data.yaml`.
    """
    pictures = dict(zip(images.paths(), layers, strict=True))
    return list(map(_Assembler(pictures, description).mask_of, images.paths()))


class _Assembler:
    """Lays the layers of each picture over each other, and reads each annotation file once."""

    def __init__(
        self, pictures: dict[str, Sequence[MaskLayer] | str], description: Path | None
    ) -> None:
        self._pictures = pictures
        self._yolo_names = cache(partial(class_names, given=description))
        self._files: dict[str, dict[str, Mask]] = {}
        self._users: dict[str, set[str]] = defaultdict(set)
        for picture, layers in pictures.items():
            for layer in () if isinstance(layers, str) else layers:
                self._users[layer.path].add(picture)

    def mask_of(self, picture: str) -> Mask | str:
        """Return the mask of the picture at a path, or a string that says why it has none."""
        if isinstance(layers := self._pictures[picture], str):
            return layers
        try:
            masks = [self._read_layer(layer, picture) for layer in layers]
        except InputError as error:
            if any(len(self._users[layer.path]) > 1 for layer in layers):
                raise  # The fault is not this picture's, since others share the file.
            return f"{Path(error.file or '').name} {error.message}"
        if not masks:
            return Mask((), (), is_upright=True)
        files = tuple(layer.path for layer in layers)
        if all(mask.shapes is None for mask in masks):
            return Mask(files)
        if any(mask.shapes is None for mask in masks):
            return "only some of its masks have a label; give each one"
        shapes = tuple(shape for mask in masks for shape in mask.shapes or ())
        fullest = max(masks, key=lambda mask: len(mask.shapes or ()))
        return replace(fullest, files=tuple(dict.fromkeys(files)), shapes=shapes)

    def _read_layer(self, layer: MaskLayer, picture: str) -> Mask:
        path, label = layer
        if not is_annotation_name(path):
            cover = partial(_cover_marked, path)
            return Mask((path,), (DrawnShape(label, cover),) if label else None)
        if path not in self._files:
            self._files[path] = self._read_file(path)
        masks = self._files[path]
        mask = masks.get(ANY_PICTURE) or masks.get(os.path.abspath(picture))  # noqa: PTH100
        if mask is None:
            return Mask((path,), (), is_upright=True, status="empty")
        shapes = tuple(each._replace(label=label or each.label) for each in mask.shapes or ())
        return replace(mask, shapes=shapes)

    def _read_file(self, path: str) -> dict[str, Mask]:
        """Return the masks in an annotation file, by the paths of their pictures."""
        masks = read_annotations(Path(path), self._yolo_names)
        if ANY_PICTURE in masks:
            return masks
        exact = {os.path.normpath(Path(path).parent / name): masks[name] for name in masks}
        if exact.keys() >= set(map(os.path.abspath, self._users[path])):
            return exact
        folders = {Path(picture).absolute().parent for picture in self._users[path]}
        named = match_names(Path(os.path.commonpath(list(folders))), list(masks), Reporter())
        return dict(zip(map(os.path.normpath, named.paths()), masks.values(), strict=True))


def _cover_marked(path: str, size: Size) -> Array:
    """Flag the pixels of a mask picture that are not 0, black or transparent."""
    file = load(path)
    is_marked = (file.keys != 0) & (file.keys != CLEAR)
    if file.is_lossy:  # Compression adds faint specks, so only the brighter half counts.
        is_marked = points_of(file.keys)[:, :3].max(axis=1) >= 128
    flags = file.translate(is_marked)
    return flags if file.gaps is None else flags & ~file.gaps


def report_faults(
    images: ImageFiles,
    found: list[Mask | str],
    reporter: Reporter,
    skip_unreadable: bool,
    lacking: str = "a usable mask",
) -> None:
    """List the pictures that have no usable mask, in an error or else in a notice."""
    named = zip(images.names, found, strict=True)
    if not (faults := [f"\n  {name}: {fault}" for name, fault in named if isinstance(fault, str)]):
        return
    text = f"{counted(len(faults), 'picture')} without {lacking}"
    lines = "".join(faults[:LISTED_FILES])
    if len(faults) == len(found):
        raise InputError(f"has {text}:{lines}", file=images.folder)
    if not skip_unreadable:
        advice = 'to leave such pictures out, set "skip_unreadable": true'
        raise InputError(f"has {text}; {advice}:{lines}", file=images.folder)
    by_path = zip(images.paths(), found, strict=True)
    unusable = {path: fault for path, fault in by_path if isinstance(fault, str)}
    reporter.notice(Skipped.of(f"{images}: left out {text}:{lines}", unusable))


def settle_unannotated(
    images: ImageFiles, found: list[Mask | str], missing: MissingTargets, reporter: Reporter
) -> list[Mask | str]:
    """Leave out or keep the pictures without annotations, as the source says.

    If it says nothing, a minority of empty pictures is background. A majority counts as
    unfinished, which `require_finished` refuses before a new model is trained.
    """
    bare = {
        index: mask
        for index, mask in enumerate(found)
        if isinstance(mask, Mask) and mask.status != "annotated"
    }
    if not bare:
        return found
    names = listing([images.names[index] for index in bare], 3)
    text = f"{len(bare):,} of {counted(len(found), 'picture')} without annotations ({names})"
    settled: dict[int, Mask | str] = {}
    if missing == "drop":
        if len(bare) == sum(isinstance(mask, Mask) for mask in found):
            raise InputError("has no picture with annotations", file=images.folder)
        reporter.notice(f'{images}: left out {text}; "missing_targets": "class" keeps them')
        settled = dict.fromkeys(bare, "has no annotations")
    elif missing == "class":
        reporter.status(f"{images}: took {text} for background")
        settled = {index: replace(mask, status="empty") for index, mask in bare.items()}
    else:
        if 2 * len(bare) > len(found):
            settled = {index: replace(mask, status="unfinished") for index, mask in bare.items()}
        reporter.notice(f"{images}: has {text}; {UNANNOTATED_CHOICES}")
    return [settled.get(index, mask) for index, mask in enumerate(found)]


def require_finished(masks: list[Mask], origin: str) -> None:
    """Refuse to learn as background the pictures that probably nobody has looked at."""
    if names := [Path(mask.picture).name for mask in masks if mask.status == "unfinished"]:
        raise UnannotatedError(
            f"has {len(names):,} of {counted(len(masks), 'picture')} that nobody seems to have "
            f"annotated ({listing(names, 3)}); {UNANNOTATED_CHOICES}",
            file=origin,
        )
