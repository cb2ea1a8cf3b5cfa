"""Reading pictures whose annotations are all in one file: COCO, Label Studio or a CSV file.

`read` turns the folder's file names (`Listing`) into rows of picture and mask (`Manifest`). The
listing's `named_masks` are the files that the user gave with `--masks`.
"""

import re

from cnnctl.core.text import listing as listed
from cnnctl.data.discover.layout import Layout, NearMissError, are_outlines
from cnnctl.data.discover.listing import (
    Listing,
    basename,
    below,
    common_folder,
    inside,
    joined,
    parent,
    stem,
)
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.discover.manifest_file import splits_named
from cnnctl.data.discover.mask_detection import find_masks
from cnnctl.data.discover.mask_pairs import by_split
from cnnctl.data.discover.name_matching import find_names
from cnnctl.data.discover.names import split_in
from cnnctl.data.masks.annotations import format_of, read_annotations
from cnnctl.data.masks.formats.box_table import open_box_table
from cnnctl.data.masks.mask import Mask

FORMATS = ("COCO", "Label Studio", "run-length", "table of boxes")
OTHER_USE = re.compile("submission|keypoints|panoptic", re.IGNORECASE)
"""Such files lie beside the outlines in Kaggle's sets and in COCO itself."""
MAX_TRIED = 30


class AnnotationFiles(Layout):
    """Reads one such file, or one for each split, with the pictures that it names."""

    name = "pictures with a file of annotations"
    annotation = "boxes"

    def read(self, listing: Listing) -> Manifest | None:
        if not (files := _outline_files(listing)):
            return None
        # Mask images get no role here, so that the layout which reads them wins if there are both.
        masks = set(find_masks(listing))
        photos = [name for name in listing.pictures if name not in masks]
        masks_in = {name: read_annotations(listing.root / name) for name in files}
        every_mask = (mask for own in masks_in.values() for mask in own.values())
        shapes = (shape for mask in every_mask for shape in mask.shapes or ())
        manifest = Manifest(listing.root, [], has_outlines=are_outlines(shapes, listing))
        for split, own in by_split(files, str).items():
            rows = [row for name in own for row in _rows(listing, name, masks_in[name], photos)]
            if len({row.image for row in rows}) < len(rows) and len(own) > 1:
                option = f"--{listing.query.sought}"
                raise NearMissError(
                    f"{listed(own, 4)} mark the same pictures; name one with {option}"
                )
            # A table's own column `split` may send some rows elsewhere.
            manifest.rows.extend(r._replace(split=split) if r.split == "train" else r for r in rows)
            if listing.named_masks is None:
                manifest.folders[split] = common_folder([row.image for row in rows])
        unnamed = photos if listing.named_masks is None else listing.pictures
        manifest.left_out.update(dict.fromkeys(unnamed, "not named in the annotations"))
        return manifest if manifest.rows else None


def _outline_files(listing: Listing) -> list[str]:
    """Return the JSON and CSV files that are in one of the `FORMATS`."""
    if not (files := listing.annotation_files(".json", ".csv")):
        return []
    stems = set(map(stem, listing.pictures))
    files = [name for name in files if stem(name) not in stems or len(files) == 1]
    files = [name for name in files if not OTHER_USE.search(basename(name)) or len(files) == 1]
    return [name for name in files[:MAX_TRIED] if format_of(listing.root / name) in FORMATS]


def _rows(listing: Listing, file: str, masks: dict[str, Mask], photos: list[str]) -> list[Row]:
    """Return a row for each picture that a file names, preferring pictures of the file's split."""
    folder = ""
    if listing.named_masks is None:
        photos = inside(parent(file), photos) or photos
        if split := split_in(file):
            photos = [name for name in photos if split_in(parent(name)) == split] or photos
        folder = common_folder(photos)
    if listing.named_masks is None and not any(mask.shapes for mask in masks.values()):
        return []  # A test split's answers may be withheld.
    present = [below(folder, name) for name in photos]
    found = [
        joined(folder, name) for name in find_names(listing.root / folder, list(masks), present)
    ]
    if (kind := format_of(listing.root / file)) == "table of boxes":
        table, cells = open_box_table(listing.root / file)
        marks = zip(cells["group"], splits_named(table, cells["split"]), strict=True)
        by_name = dict(zip(cells["image"], marks, strict=True))
        return [
            Row(name, None, file, group or None, split)
            for name, (group, split) in zip(found, by_name.values(), strict=True)
        ]
    if kind == "run-length":  # Such a table may omit the empty pictures.
        folders = dict.fromkeys(map(parent, found))
        found = list(dict.fromkeys(found + [name for name in photos if parent(name) in folders]))
    return [Row(name, mask=file) for name in found]
