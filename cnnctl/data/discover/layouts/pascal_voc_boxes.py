"""Reading pictures that each have a Pascal VOC file of boxes, beside them or in another folder.

`read` turns the folder's file names (`Listing`) into rows of picture, file and split (`Manifest`).
"""

import re

from cnnctl.core.arrays import thinned
from cnnctl.data.collection import SPLIT_NAMES, SPLIT_WORDS, SplitName
from cnnctl.data.discover.layout import Layout
from cnnctl.data.discover.listing import Listing, stem
from cnnctl.data.discover.manifest import Manifest
from cnnctl.data.discover.mask_detection import find_masks
from cnnctl.data.discover.mask_pairs import pair_by_name, pair_splits
from cnnctl.data.discover.name_matching import find_names, listed_names
from cnnctl.data.masks.annotations import format_of

SAMPLED_FILES = 5
LIST_NAMES: dict[str, SplitName] = {**SPLIT_WORDS, "trainval": "train"}
"""The names of the lists. Those such as `cat_train.txt` are for classification."""
OTHER_LISTS = re.compile("ImageSets/(?!Main/).+/")


class PascalVocBoxes(Layout):
    """Reads `a.jpg` with `a.xml`. The splits are folders, or lists in `ImageSets/Main/`."""

    name = "Pascal VOC"
    annotation = "boxes"

    def read(self, listing: Listing) -> Manifest | None:
        files = listing.annotation_files(".xml")
        if not any(format_of(listing.root / name) for name in thinned(files, SAMPLED_FILES)):
            return None
        masks = set(find_masks(listing))
        if not (photos := [name for name in listing.pictures if name not in masks]):
            return None
        lists = list(filter(_is_list, listing.annotation_files(".txt")))
        splits = _listed_splits(listing, lists, photos)
        if "train" in splits:
            manifest = pair_splits(listing, splits, files)
            manifest.annotations.extend(lists)
            manifest.left_out.update(dict.fromkeys(photos, "in no list of a split"))
        else:
            manifest = pair_by_name(listing, photos, files)
        return manifest if any(row.mask for row in manifest.rows) else None


def _is_list(name: str) -> bool:
    return stem(name).lower() in LIST_NAMES and not OTHER_LISTS.search(name)


def _listed_splits(
    listing: Listing, lists: list[str], photos: list[str]
) -> dict[SplitName, list[str]]:
    """Return each split's pictures. One that is listed twice stays in the earlier split."""
    listed: dict[str, SplitName] = {}
    # `trainval.txt` gives training only the pictures that `val.txt` leaves.
    order = ["test", "trainval", "validation", "train"]
    kinds = {name: SPLIT_WORDS.get(stem(name).lower(), "trainval") for name in lists}
    for name in sorted(lists, key=lambda name: order.index(kinds[name])):
        # A line may go on to name the picture's XML file.
        lines = [re.sub(r"\s+\S+\.xml$", "", line) for line in listed_names(listing.root / name)]
        found = find_names(listing.root, lines, photos)
        listed |= dict.fromkeys(found, LIST_NAMES[stem(name).lower()])
    splits = {split: [n for n in photos if listed.get(n) == split] for split in SPLIT_NAMES}
    return {split: own for split, own in splits.items() if own}
