"""Recognising the ways in which people arrange pictures and their masks in a folder."""

import re
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.collection import SPLIT_NAMES, SplitName, role_of
from cnnctl.data.images.folders import (
    all_files,
    entries,
    is_image_name,
    unwrap,
)
from cnnctl.data.images.mask_detection import MASK_FOLDER, PICTURE_FOLDER, are_flat, hint_at_masks
from cnnctl.data.masks.annotations import format_of
from cnnctl.data.masks.mask import Mask
from cnnctl.data.masks.pairing import MISSING, MaskSource, find_pairs

Layout = dict[SplitName, MaskSource]
PREFERRED = re.compile("manual|class|semantic|truth|gt")
"""Such folders are the targets if there are several, as `1st_manual` is beside DRIVE's `mask`."""
MAX_TRIED = 9
"""At most this many JSON files or folders are tried in one place."""
SPLIT_LISTS = "ImageSets/Segmentation"


def find_layout(folder: Path, reporter: Reporter) -> Layout | None:
    """Return the source of each split of a folder of pictures with masks, or None for any other.

    MVTec AD's folders have no layout. Class folders with masks beside their pictures do have one,
    so a caller that prefers classes must look for those first.
    """
    folder = unwrap(folder)
    if (folder / "train" / "good").is_dir():
        return None
    if layout := _layout_by_names(folder, reporter):
        return layout
    if source := _source_in(folder, reporter):
        return _layout_by_lists(folder, source) or {"train": source}
    return None


def layout_with(pictures: Path, masks: Path) -> Layout:
    """Return the layout for masks that the user named, keeping `train/` and `test/` as splits."""
    whole: Layout = {"train": MaskSource(pictures, masks)}
    if not (pictures.is_dir() and masks.is_dir()):
        return whole
    folders, files = entries(pictures)
    parts = {role: name for name in folders if (role := role_of(name))}
    if "train" not in parts or len(parts) < len(folders) or any(map(is_image_name, files)):
        return whole
    layout: Layout = {}
    for role in filter(parts.__contains__, SPLIT_NAMES):
        own = next(filter(Path.is_dir, _named_for(role, masks)), masks)
        if not _has_own_masks(source := MaskSource(pictures / parts[role], own), layout):
            return whole
        layout[role] = source
    return layout


def _layout_by_names(folder: Path, reporter: Reporter) -> Layout | None:
    """Find splits that are named by folders or by COCO files."""
    layout: Layout = {}
    for role in SPLIT_NAMES:
        pictures, masks = _places_of(role, folder)
        source = _first_pair(pictures, masks, reporter)
        for path in filter(Path.is_dir, _named_for(role, folder)):
            source = source or _source_in(unwrap(path), reporter)
        if source and _has_own_masks(source, layout):
            layout[role] = source
        elif role == "train":
            return None
        elif pictures and _split_of(pictures[0].name):
            reporter.notice(f"{pictures[0]}: not used, as it has no masks like the training's")
    return layout


def _places_of(role: SplitName, folder: Path) -> tuple[list[Path], list[Path]]:
    """Return where a split's pictures may be, such as `images/train/`, and where its masks may."""
    own = _named_for(role, folder)
    shared = [folder / name for name in entries(folder)[0] if not _split_of(name)]
    of_pictures = [path for path in shared if _names_pictures(path.name)]
    pictures = [path for path in own if not _names_masks(path.name)]
    pictures += [path for each in of_pictures for path in _named_for(role, each)]
    pictures = [path for path in pictures if path.is_dir()][:1]
    masks = [path for path in own if _names_masks(path.name) or path.is_file()]
    for each in (path for path in shared if _names_masks(path.name)):
        masks += _named_for(role, each)
        if pictures and set(entries(each)[0]) <= set(entries(pictures[0])[0]):
            masks.append(each)
    if pictures:
        return pictures, masks
    # The splits may share their pictures' folder, since each COCO file names its own.
    return of_pictures, [path for path in masks if path.is_file()]


def _has_own_masks(source: MaskSource, layout: Layout) -> bool:
    """Return whether a split has masks of the training's kind that are not the training's own.

    A test split whose masks were withheld must not get its fields of view in their place.
    """
    if not (train := layout.get("train")):
        return True
    if source.masks == train.masks and source.masks.is_dir():
        own, taken = (set(find_pairs(each, Reporter())[1]) - {MISSING} for each in (source, train))
        is_listed = source.inputs.is_file()  # Pictures in two lists are reported later, as a leak.
        return bool(own - taken) and (is_listed or own.isdisjoint(taken))
    return _is_preferred(source.masks) or not _is_preferred(train.masks)


def _source_in(folder: Path, reporter: Reporter) -> MaskSource | None:
    """Find `images/` with `masks/` or with a COCO file, or pictures with their masks among them."""
    names = entries(folder)[0]
    others = [folder / name for name in names if not _names_masks(name) and not _split_of(name)]
    named = [path for path in others if _names_pictures(path.name)]
    masks = [folder / name for name in names if _names_masks(name)]
    files = [path for place in (folder, *masks) for path in _json_files(place)[:MAX_TRIED]]
    pictures = named or (others if len(others) == 1 else [folder, *others[:MAX_TRIED]])
    if source := _first_pair(pictures, masks + files, reporter):
        return source
    for place in named:
        if source := _first_pair([place], _json_files(place)[:1], reporter) or _source_sharing(
            place
        ):
            return source
    return _source_sharing(folder)


def _source_sharing(folder: Path) -> MaskSource | None:
    """Return a folder as the source of both pictures and masks, if it holds pairs of them."""
    names = all_files(folder)
    suffixes = {name.rpartition(".")[2].lower() for name in names}
    if any("/train/good/" in name for name in names):  # These are several sets of MVTec AD.
        return None
    is_likely = "json" in suffixes or suffixes >= {"jpg", "png"} or hint_at_masks(names)
    source = MaskSource(folder, folder)
    return source if is_likely and _holds_pairs(source) else None


def _first_pair(pictures: list[Path], masks: list[Path], reporter: Reporter) -> MaskSource | None:
    """Return the first combination of a place of pictures and one of masks that holds pairs."""
    masks = sorted(masks, key=lambda path: (path.is_file(), not _is_preferred(path)))
    for inputs in pictures:
        for place in masks:
            if _holds_pairs(source := MaskSource(inputs, place)):
                if others := [path.name for path in masks if path != place and path.is_dir()]:
                    reporter.notice(f"{place}: taken for the masks, and not {listing(others)}")
                return source
    return None


def _holds_pairs(source: MaskSource) -> bool:
    """Return whether the masks are named after the pictures. Single faults are reported later."""
    if source.masks.is_file() and format_of(source.masks) != "COCO":
        return False
    try:
        images, masks = find_pairs(source, Reporter())
    except InputError:
        return False
    named = zip(map(Path, images.paths()), masks, strict=True)
    pairs = [(Path(mask.files[0]), picture) for picture, mask in named if isinstance(mask, Mask)]
    if source.masks.is_file():
        shapes = (shape for mask in masks if isinstance(mask, Mask) for shape in mask.shapes or ())
        return not all(shape.is_box for shape in shapes) and any(
            picture.is_file() for _, picture in pairs
        )
    if pairs and not is_image_name(pairs[0][0].name):
        return format_of(pairs[0][0]) == "LabelMe"
    count = len(masks) - masks.count(MISSING)
    is_named = _names_pictures(source.pictures.name) or _split_of(source.masks.name)
    if is_named and source.inputs != source.masks:
        return count > 0 or len(all_files(source.masks)) == len(masks) > 0
    return 2 * count >= len(masks) and bool(pairs) and are_flat(pairs)


def _layout_by_lists(folder: Path, source: MaskSource) -> Layout | None:
    """Find splits whose pictures are listed in text files, as in Pascal VOC."""
    layout: Layout = {}
    for name in ("train", "val", "test"):
        part = MaskSource(folder / SPLIT_LISTS / f"{name}.txt", source.masks, source.inputs)
        if (
            (role := role_of(name))
            and part.inputs.is_file()
            and _holds_pairs(part)
            and _has_own_masks(part, layout)
        ):
            layout[role] = part
    return layout if "train" in layout else None


def _named_for(role: SplitName, folder: Path) -> list[Path]:
    """Return the folders and JSON files named after a split, with `test` before `test_extra`."""
    folders = [
        folder / name for name in sorted(entries(folder)[0], key=len) if _split_of(name) == role
    ]
    return (
        folders + [path for path in _json_files(folder) if _split_of(path.name) == role][:MAX_TRIED]
    )


def _json_files(folder: Path) -> list[Path]:
    return [folder / name for name in entries(folder)[1] if name.lower().endswith(".json")]


def _names_masks(name: str) -> bool:
    return bool(MASK_FOLDER.search(name.lower()))


def _names_pictures(name: str) -> bool:
    return bool(PICTURE_FOLDER.fullmatch(name.lower()))


def _is_preferred(path: Path) -> bool:
    return bool(PREFERRED.search(path.name.lower()))


def _split_of(name: str) -> SplitName | None:
    """Return the split that a name speaks of, even in one word such as `trainannot`."""
    start = re.match("train|test|val", name.lower())
    is_joined = _names_masks(name) or _names_pictures(name)
    return role_of(name) or (role_of(start[0]) if start and is_joined else None)
