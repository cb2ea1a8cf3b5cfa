"""Reading pictures that each have a LabelMe file, beside them or in another folder.

`read` turns the folder's file names (`Listing`) into rows of picture and mask (`Manifest`).
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cnnctl.core.arrays import thinned
from cnnctl.core.errors import InputError
from cnnctl.data.discover.layout import Layout
from cnnctl.data.discover.listing import Listing, parent
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.discover.mask_detection import find_masks
from cnnctl.data.discover.mask_pairs import pair_by_name
from cnnctl.data.discover.names import split_in
from cnnctl.data.masks.annotations import format_of, read_annotations
from cnnctl.data.scans.pictures import embeds_picture

SAMPLED_FILES = 5
MAX_TRIED = 200
"""This many files are searched for a shape that is no rectangle."""


class LabelMe(Layout):
    """Reads `a.jpg` with `a.json`, or `a.json` alone if the picture is embedded in it."""

    name = "LabelMe"
    annotation = "boxes"

    def read(self, listing: Listing) -> Manifest | None:
        files = listing.annotation_files(".json")
        sample = thinned(files, SAMPLED_FILES)
        if not any(format_of(listing.root / name) == "LabelMe" for name in sample):
            return None
        masks = set(find_masks(listing))
        photos = [name for name in listing.pictures if name not in masks]
        manifest = pair_by_name(listing, photos, files) if photos else Manifest(listing.root, [])
        paired = set(manifest.annotations)
        for name in (name for name in files if name not in paired):
            if format_of(path := listing.root / name) != "LabelMe":
                manifest.left_out.pop(name, None)  # Another layout may read it.
            elif embeds_picture(path):
                manifest.rows.append(Row(name, mask=name, split=split_in(parent(name)) or "train"))
        if not (used := [row.mask for row in manifest.rows if row.mask]):
            return None
        # Rectangles are filled as masks only for a user who asks for segmentation.
        is_asked = "boxes" not in listing.query.wanted
        paths = (listing.root / name for name in thinned(used, MAX_TRIED))
        return replace(manifest, has_outlines=is_asked or any(map(_has_outlines, paths)))


def _has_outlines(path: Path) -> bool:
    with suppress(InputError):  # A broken file is reported later.
        masks = read_annotations(path).values()
        return not all(shape.is_rectangle for mask in masks for shape in mask.shapes or ())
    return False
