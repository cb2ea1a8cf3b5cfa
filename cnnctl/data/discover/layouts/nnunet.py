"""Reading the folders of nnU-Net and of the Medical Segmentation Decathlon.

`read` turns the folder's file names (`Listing`) into rows of picture and mask (`Manifest`). A case
is one sample, which has a file for each channel.
"""

import re
from collections import defaultdict

from cnnctl.core.errors import InputError
from cnnctl.data.collection import SplitName
from cnnctl.data.discover.layout import Layout
from cnnctl.data.discover.listing import Listing, joined, stem
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.discover.mask_pairs import NO_MASK

SPLITS: dict[SplitName, str] = {"train": "Tr", "test": "Ts"}
CHANNEL = re.compile(r"_\d{4}$")
STACKED = (".nii", ".nii.gz")
"""The channels of a case are stacked when it is read, if they are files of these kinds."""


class NnUNet(Layout):
    """Reads `imagesTr/CASE_0000.png` with `labelsTr/CASE.png`, and the same with `Ts` to test."""

    name = "nnU-Net"
    annotation = "masks"

    def read(self, listing: Listing) -> Manifest | None:
        root = listing.unwrapped()
        description = joined(root, "dataset.json")
        if listing.named_masks is not None or description not in listing.by_folder.get(root, ()):
            return None
        manifest = Manifest(listing.root, [], [description])
        for split, ending in SPLITS.items():
            manifest.folders[split] = joined(root, f"images{ending}")
            photos = listing.pictures_in(manifest.folders[split])
            if masks := listing.pictures_in(joined(root, f"labels{ending}")):
                _add_cases(manifest, photos, masks, split)
            else:
                manifest.left_out.update(dict.fromkeys(photos, "in a split without masks"))
        return manifest if manifest.rows else None


def _add_cases(manifest: Manifest, photos: list[str], masks: list[str], split: SplitName) -> None:
    """Add a row for each case, which names the file of its first channel."""
    by_case = {stem(name): name for name in masks}
    cases = defaultdict(list)
    for name in photos:
        cases[stem(name) if stem(name) in by_case else CHANNEL.sub("", stem(name))].append(name)
    for case, (first, *others) in cases.items():
        if others and not first.endswith(STACKED):
            raise InputError(
                f"each channel has a file of its own ({first}, {others[0]}); save the channels of "
                "a case as the bands of one TIFF",
                file=manifest.root,
            )
        manifest.rows.append(Row(first, mask=by_case.get(case), split=split))
        manifest.further_inputs.extend(others)
        if case not in by_case:
            manifest.faults[first] = NO_MASK
    unused = [name for case, name in by_case.items() if case not in cases]
    manifest.left_out.update(dict.fromkeys(unused, "a mask that is named after no picture"))
