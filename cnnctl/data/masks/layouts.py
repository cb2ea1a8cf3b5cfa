"""Recognising the ways in which people arrange pictures and their masks in a folder."""

import re
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.collection import ROLES, Role, role_of
from cnnctl.data.images.folders import (
    ImageFiles,
    all_files,
    entries,
    is_image_name,
    unwrap,
)
from cnnctl.data.images.masks import MASK_FOLDER, PICTURE_FOLDER, are_flat, find_masks
from cnnctl.data.masks.coco import has_outlines
from cnnctl.data.masks.labelme import is_labelme
from cnnctl.data.masks.mask import Mask
from cnnctl.data.masks.pairing import MaskSource, find_pairs

Layout = dict[Role, MaskSource]
PREFERRED = re.compile("manual|class|semantic|truth|gt")
"""Beside these, `mask` is a field of view, and `SegmentationObject` numbers objects."""
SPLIT_LISTS = "ImageSets/Segmentation"


def find_layout(folder: Path, reporter: Reporter) -> Layout | None:
    """The parts of a folder of pictures with masks, by the roles that their names give.

    None for any other folder, MVTec AD's among them. Class folders with masks beside their
    pictures do have a layout, so a caller that prefers classes must look for those first.
    """
    folder = unwrap(folder)
    if (folder / "train" / "good").is_dir():
        return None
    if layout := _by_part(folder, reporter):
        return layout
    if source := _source_in(folder, reporter):
        return _by_list(folder, source) or _by_subfolder(source) or {"train": source}
    return None


def _by_part(folder: Path, reporter: Reporter) -> Layout | None:
    """`train/` with `trainannot/`, with its masks inside, or with a COCO file named for it."""
    names = entries(folder)[0]
    layout: Layout = {}
    for role in ROLES:
        own = [name for name in names if _role(name) == role]
        pictures = [folder / name for name in sorted(own, key=len) if not _is_of_masks(name)]
        masks = [folder / name for name in own if _is_of_masks(name)]
        for shared in (folder / name for name in names if _is_of_masks(name) and not _role(name)):
            masks += [path for path in _places(shared) if _role(path.name) == role] or [shared]
        masks += [path for path in _json_files(folder) if _role(path.name) == role]
        source = _first_pair(pictures[:1], masks, reporter)
        # `seg_train` may be a part too.
        for name in sorted(own, key=len):
            source = source or _source_in(unwrap(folder / name), reporter)
        if source and (role == "train" or _is_like(source, layout["train"])):
            layout[role] = source
        elif role == "train":
            return None
        elif own:
            reporter.notice(f"{folder / own[0]}: not used, as it has no masks like the training's")
    return layout


def _is_like(source: MaskSource, train: MaskSource) -> bool:
    """A test part may have kept its fields of view when its true masks were withheld."""
    names = source.masks.name.lower(), train.masks.name.lower()
    return bool(PREFERRED.search(names[0]) or not PREFERRED.search(names[1]))


def _source_in(folder: Path, reporter: Reporter) -> MaskSource | None:
    """`images/` with `masks/` or with a COCO file, or pictures with all else beside them."""
    names = entries(folder)[0]
    others = [name for name in names if not _is_of_masks(name)]
    named = [name for name in others if PICTURE_FOLDER.fullmatch(name.lower())]
    masks = [folder / name for name in names if _is_of_masks(name)]
    files = [path for place in (folder, *masks) for path in _json_files(place)[: len(ROLES) * 3]]
    pictures = [folder / name for name in named or others[: len(ROLES)]] or [folder]
    if source := _first_pair(pictures, masks + files, reporter):
        return source
    for place in [*(folder / name for name in named), folder]:
        if source := _first_pair([place], _json_files(place)[:1], reporter) or _beside(place):
            return source
    return None


def _beside(folder: Path) -> MaskSource | None:
    names = all_files(folder)
    has_json = any(name.lower().endswith(".json") for name in names)
    images = ImageFiles(folder, [name for name in names if is_image_name(name)])
    source = MaskSource(folder, folder)
    return source if (has_json or find_masks(images)) and _holds_pairs(source) else None


def _first_pair(pictures: list[Path], masks: list[Path], reporter: Reporter) -> MaskSource | None:
    masks = sorted(
        masks, key=lambda path: (path.is_file(), not PREFERRED.search(path.name.lower()))
    )
    for inputs in pictures:
        for place in masks:
            if _holds_pairs(source := MaskSource(inputs, place)):
                if others := [path.name for path in masks if path != place and path.is_dir()]:
                    reporter.notice(f"{place}: taken for the masks, and not {listing(others)}")
                return source
    return None


def _holds_pairs(source: MaskSource) -> bool:
    """Whether masks are named after pictures. Faults in single pairs are for pairing to name."""
    if source.masks.is_file() and not has_outlines(source.masks):
        return False
    try:
        images, masks = find_pairs(source, Reporter())
    except InputError:
        return False
    named = zip(map(Path, images.paths()), masks, strict=True)
    pairs = [(Path(mask.files[0]), picture) for picture, mask in named if isinstance(mask, Mask)]
    if source.masks.is_file():
        return any(picture.is_file() for _, picture in pairs)
    if pairs and not is_image_name(pairs[0][0].name):
        return is_labelme(pairs[0][0])
    if PICTURE_FOLDER.fullmatch(source.inputs.name.lower()) and source.inputs != source.masks:
        return any(map(is_image_name, all_files(source.masks)))
    return bool(pairs) and are_flat(pairs)


def _by_list(folder: Path, source: MaskSource) -> Layout | None:
    """Pascal VOC names the pictures of each part in a text file."""
    layout: Layout = {}
    for name in ("train", "val", "test"):
        part = MaskSource(folder / SPLIT_LISTS / f"{name}.txt", source.masks, source.inputs)
        if (role := role_of(name)) and part.inputs.is_file() and _holds_pairs(part):
            layout[role] = part
    return layout if "train" in layout else None


def _by_subfolder(source: MaskSource) -> Layout | None:
    """`images/train` with `annotations/train`, or with `annotations/train.json`."""
    masks = _places(source.masks.parent if source.masks.is_file() else source.masks)
    layout: Layout = {}
    for name in sorted(entries(source.inputs)[0], key=len, reverse=True):
        if role := _role(name):
            own = [path for path in masks if _role(path.name) == role] or [source.masks]
            if part := _first_pair([source.inputs / name], own, Reporter()):
                layout[role] = part
    return {role: layout[role] for role in ROLES if role in layout} if "train" in layout else None


def _places(folder: Path) -> list[Path]:
    """Its folders, and the JSON files that are named for a part."""
    files = [path for path in _json_files(folder) if _role(path.name)]
    return [folder / name for name in entries(folder)[0]] + files[: len(ROLES) * 3]


def _json_files(folder: Path) -> list[Path]:
    return [folder / name for name in entries(folder)[1] if name.lower().endswith(".json")]


def _is_of_masks(name: str) -> bool:
    return bool(MASK_FOLDER.search(name.lower()))


def _role(name: str) -> Role | None:
    """Also of `trainannot` and `testimages`."""
    start = re.match("train|test|val", name.lower())
    is_joined = _is_of_masks(name) or PICTURE_FOLDER.fullmatch(name.lower())
    return role_of(name) or (role_of(start[0]) if start and is_joined else None)
