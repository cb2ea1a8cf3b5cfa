"""Reading a folder of pictures without labels, for tasks such as anomaly detection.

`read` turns the folder's file names (`Listing`) into rows of picture and split (`Manifest`).
"""

from cnnctl.data.discover.layout import Layout
from cnnctl.data.discover.listing import Listing, inside
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.discover.mask_detection import find_masks
from cnnctl.data.discover.names import OUTSIDE_SPLITS, split_folders


class Unlabelled(Layout):
    """Takes every picture that is not a mask. It is tried only for a task that needs no labels."""

    name = "unlabelled pictures"
    annotation = "nothing"

    def read(self, listing: Listing) -> Manifest | None:
        left_out = dict.fromkeys(find_masks(listing), "a mask")
        photos = [name for name in listing.pictures if name not in left_out]
        folders = {split: listing.unwrapped(each) for split, each in split_folders(listing).items()}
        rows = [
            Row(name, split=split) for split in folders for name in inside(folders[split], photos)
        ]
        left_out |= dict.fromkeys(set(photos) - {row.image for row in rows}, OUTSIDE_SPLITS)
        return Manifest(listing.root, rows, left_out=left_out, folders=folders) if rows else None
