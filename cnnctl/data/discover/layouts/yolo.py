"""Reading YOLO's format: a text file of boxes or polygons per picture, and a `data.yaml`.

`read` turns the folder's file names (`Listing`) into rows of picture, mask and split (`Manifest`).
The description is the content of `data.yaml`.
"""

import os
from collections import defaultdict
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from cnnctl.core.arrays import thinned
from cnnctl.core.errors import InputError
from cnnctl.data.collection import SplitName
from cnnctl.data.discover.layout import Layout, NearMissError, are_outlines
from cnnctl.data.discover.listing import Listing, below, common_folder, inside, joined, parent, stem
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.discover.mask_detection import find_masks
from cnnctl.data.discover.mask_pairs import lies_among_pictures
from cnnctl.data.discover.names import names_masks, names_pictures, split_in
from cnnctl.data.masks.annotations import ANY_PICTURE, read_annotations
from cnnctl.data.masks.formats.text import read_text
from cnnctl.data.masks.formats.yolo import find_description, is_description, read_description
from cnnctl.data.masks.mask import DrawnShape

SPLIT_KEYS: dict[str, SplitName] = {"test": "test", "val": "validation", "train": "train"}
"""The last wins for a picture that is listed twice, as in sets whose `val` repeats `train`."""
MAX_TRIED = 500
"""This many label files are searched for a polygon."""


class Yolo(Layout):
    """Reads `images/train/a.jpg` with `labels/train/a.txt`, or with `a.txt` beside it."""

    name = "YOLO"
    annotation = "boxes"

    def read(self, listing: Listing) -> Manifest | None:
        labels = _label_files(listing)
        if not (shapes := _sampled_shapes(listing, list(labels.values()))):
            return None
        path, description = find_description((listing.root / min(labels.values())).parent)
        home = listing.name_of(path.parent) if path else ""
        if is_description(named := listing.query.named):
            path, home = Path(str(named)), ""
            description = read_description(path)
        if "kpt_shape" in description:
            raise NearMissError(f"{path} describes key points, which cannot be learnt")
        manifest = Manifest(listing.root, [], has_outlines=are_outlines(shapes, listing))
        listed = {}
        if path and listing.named_masks is None:
            listed = _listed_splits(listing, description, home, manifest)
        masks = set(find_masks(listing)) - labels.keys()
        splits, lists_training = defaultdict(list), "train" in listed.values()
        for name in (name for name in listing.pictures if name not in masks):
            split = listed.get(name) or split_in(parent(name)) or "train"
            if split == "train" and name not in listed and lists_training:
                manifest.left_out[name] = "in no split that the description lists"
            else:
                splits[split].append(name)
        for split, pictures in splits.items():
            _add_split(manifest, split, pictures, labels)
        return manifest


def _add_split(
    manifest: Manifest, split: SplitName, pictures: list[str], labels: dict[str, str]
) -> None:
    """Add a split's rows. A picture without a label file gets the name that its file would have."""
    if not (labelled := [name for name in pictures if name in labels]):
        manifest.left_out.update(dict.fromkeys(pictures, "in a split without masks"))
        return
    manifest.folders[split] = common_folder(labelled)
    label_folders = {parent(name): parent(labels[name]) for name in labelled}
    for name in pictures:
        if parent(name) in label_folders:
            missing = joined(label_folders[parent(name)], f"{stem(name)}.txt")
            manifest.rows.append(Row(name, mask=labels.get(name, missing), split=split))
        elif lies_among_pictures(name) and name.startswith(joined(manifest.folders[split], "")):
            manifest.rows.append(Row(name, mask=f"{name}.txt", split=split))


def _label_files(listing: Listing) -> dict[str, str]:
    """Return the label file of each picture that has one."""
    files = listing.annotation_files(".txt")
    outer = "" if listing.named_masks is None else common_folder(files)
    by_place = {_place(below(outer, name)): name for name in files}
    found = {name: by_place.get(_place(name)) for name in listing.pictures if files}
    return {name: file for name, file in found.items() if file}


def _place(name: str) -> tuple[str, ...]:
    """Return what the paths of a picture and of its label file have in common."""
    return (*_telling_folders(parent(name)), stem(name))


@lru_cache(maxsize=1024)
def _telling_folders(path: str) -> tuple[str, ...]:
    """Return the folders of a path without those that only say `images` or `labels`."""
    folders = [split_in(each) or each for each in path.split("/") if each]
    return tuple(each for each in folders if not (names_pictures(each) or names_masks(each)))


def _sampled_shapes(listing: Listing, files: list[str]) -> list[DrawnShape]:
    """Return the shapes in some of these files, up to the first file that has a polygon."""
    shapes: list[DrawnShape] = []
    fault = None
    for name in thinned(files, MAX_TRIED):
        try:
            own = read_annotations(listing.root / name, lambda _: {})[ANY_PICTURE].shapes or ()
        except InputError as error:  # It may be a caption. A broken label file is reported later.
            fault = fault or f"{name} {error.message}"
            continue
        shapes += own
        if not all(shape.is_box for shape in own):
            break
    if fault and not shapes and ("labels" not in listing.query.wanted or names_masks(files[0])):
        raise NearMissError(fault)
    return shapes


def _listed_splits(
    listing: Listing, description: dict[str, Any], home: str, manifest: Manifest
) -> dict[str, SplitName]:
    """Return the split of each picture that `data.yaml` names by a folder or by a list."""
    splits: dict[str, SplitName] = {}
    pictures = set(listing.pictures)
    for key, split in SPLIT_KEYS.items():
        for place in _places(description, key):
            for name in _endings(place, home):
                if name.endswith(".txt") and name in listing.names:
                    manifest.annotations.append(name)
                    lines = read_text(listing.root / name).splitlines()
                    tried = (_endings(line.strip(), home) for line in lines)
                    own = [next(filter(pictures.__contains__, each), "") for each in tried]
                else:
                    own = inside(name, listing.pictures)
                if own:
                    splits |= dict.fromkeys(own, split)
                    break
    return splits


def _places(description: dict[str, Any], key: str) -> list[str]:
    """Return the folders or the lists of pictures that `data.yaml` gives for a split."""
    places = description.get(key) or []
    return list(map(str, places if isinstance(places, list) else [places]))


def described_folder(path: Path) -> Path:
    """Return the folder of the data set that a `data.yaml` names, or its own if that is gone."""
    description = read_description(path)
    base = path.parent / str(description.get("path") or "")
    places = [base / place for key in SPLIT_KEYS for place in _places(description, key)]
    holders = [each.parent.resolve() for each in places if each != base and each.exists()]
    if not holders:
        return path.parent
    root = Path(os.path.commonpath(holders))
    return root.parent if names_pictures(root.name) else root


def _endings(path: str, home: str) -> list[str]:
    """Return a path's ever shorter endings, joined to `home`, as it may be another machine's."""
    parts = [part for part in PurePosixPath(path.replace("\\", "/")).parts if part.strip("./")]
    return [joined(home, "/".join(parts[start:])) for start in range(len(parts))]
