"""Reading YOLO's format: a text file of boxes or polygons per picture, and a `data.yaml`.

`read` turns the folder's file names (`Listing`) into rows of picture, mask and split (`Manifest`).
The description is the content of `data.yaml`.
"""

from collections import defaultdict
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from cnnctl.core.arrays import thinned
from cnnctl.core.errors import InputError
from cnnctl.data.collection import SplitName
from cnnctl.data.discover.layout import Layout, NearMissError
from cnnctl.data.discover.listing import Listing, below, common_folder, inside, joined, parent, stem
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.discover.mask_detection import find_masks
from cnnctl.data.discover.mask_pairs import lies_among_pictures
from cnnctl.data.discover.names import names_masks, names_pictures, split_in
from cnnctl.data.masks.annotations import ANY_PICTURE, read_annotations
from cnnctl.data.masks.formats.yolo import find_description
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
        if "kpt_shape" in description:
            raise NearMissError(f"{path} describes key points, which cannot be learnt")
        manifest = Manifest(listing.root, [], has_outlines=not all(each.is_box for each in shapes))
        listed = {}
        if path and listing.named_masks is None:
            listed = _listed_splits(listing, description, listing.name_of(path.parent), manifest)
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
        places = description.get(key) or []
        for place in places if isinstance(places, list) else [places]:
            for name in _endings(str(place), home):
                if name.endswith(".txt") and name in listing.names:
                    manifest.annotations.append(name)
                    lines = (listing.root / name).read_text("utf-8-sig", "replace").splitlines()
                    tried = (_endings(line.strip(), home) for line in lines)
                    own = [next(filter(pictures.__contains__, each), "") for each in tried]
                else:
                    own = inside(name, listing.pictures)
                if own:
                    splits |= dict.fromkeys(own, split)
                    break
    return splits


def _endings(path: str, home: str) -> list[str]:
    """Return a path's ever shorter endings, joined to `home`, as it may be another machine's."""
    parts = [part for part in PurePosixPath(path.replace("\\", "/")).parts if part.strip("./")]
    return [joined(home, "/".join(parts[start:])) for start in range(len(parts))]
