"""Reading Pascal VOC's segmentation folders, in which CVAT also exports masks.

`read` turns the folder's file names (`Listing`) into rows of picture, mask and split (`Manifest`).
"""

from dataclasses import replace

from cnnctl.data.collection import SPLIT_NAMES, SplitName, split_of
from cnnctl.data.discover.layout import Layout
from cnnctl.data.discover.listing import Listing, below, inside, joined, stem
from cnnctl.data.discover.manifest import Manifest
from cnnctl.data.discover.mask_pairs import pair_splits
from cnnctl.data.discover.name_matching import find_names, listed_names

LISTS = "ImageSets/Segmentation"


class PascalVoc(Layout):
    """Reads `JPEGImages/` and `SegmentationClass/`, with a list of names for each split."""

    name = "Pascal VOC"
    annotation = "masks"

    def read(self, listing: Listing) -> Manifest | None:
        root = listing.unwrapped()
        lists = _lists(listing.by_folder.get(joined(root, LISTS), []))
        folder = joined(root, "JPEGImages")
        photos = [below(folder, name) for name in inside(folder, listing.pictures)]
        masks = inside(joined(root, "SegmentationClass"), listing.pictures)
        if listing.named_masks is not None or not (lists and photos and masks):
            return None
        splits = {}
        for split, name in lists.items():
            names = find_names(listing.root / folder, listed_names(listing.root / name), photos)
            splits[split] = [joined(folder, each) for each in names]
        manifest = pair_splits(listing, splits, masks)
        for name in inside(root, listing.pictures):
            if name not in manifest.inputs and name not in manifest.annotation_files:
                if below(root, name).startswith(("JPEGImages/", "SegmentationClass/")):
                    manifest.left_out.setdefault(name, f"in no list in {LISTS}")
                elif below(root, name).startswith("Segmentation"):
                    manifest.left_out[name] = "another kind of mask"
        return replace(
            manifest,
            annotations=[*manifest.annotations, *lists.values()],
            folders=dict.fromkeys(splits, folder),
        )


def _lists(files: list[str]) -> dict[SplitName, str]:
    """Return the list of each split. A lone list, such as CVAT's `default.txt`, is for training."""
    named = {split_of(stem(name)): name for name in sorted(files, key=len, reverse=True)}
    if "train" not in named:
        return {"train": files[0]} if len(files) == 1 else {}
    return {split: named[split] for split in SPLIT_NAMES if split in named}
