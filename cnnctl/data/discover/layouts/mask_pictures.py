"""Reading pictures whose masks are image files, in a folder of their own or among the pictures.

`read` turns the folder's file names (`Listing`) into rows of picture and mask (`Manifest`).
"""

import re
from collections import Counter, defaultdict

from cnnctl.core.text import listing as listed
from cnnctl.data.collection import SPLIT_WORDS, words
from cnnctl.data.discover.layout import Layout, NearMissError
from cnnctl.data.discover.listing import Listing, basename, inside, parent
from cnnctl.data.discover.manifest import Manifest
from cnnctl.data.discover.mask_detection import are_flat, named_as_masks
from cnnctl.data.discover.mask_pairs import NO_MASK, lies_among_pictures, pair_by_name
from cnnctl.data.discover.names import split_in
from cnnctl.data.images.folders import is_image_name

PREFERRED = re.compile("manual|class|semantic|truth|gt")
"""Of several mask folders, one with such a name wins, as DRIVE's `1st_manual` does over `mask`."""


class MaskPictures(Layout):
    """Reads `images/` with `masks/`, `a.png` with `a_mask.png`, and `a.jpg` with `a.png`."""

    name = "pictures with masks"
    annotation = "masks"

    def read(self, listing: Listing) -> Manifest | None:
        if listing.named_masks is not None:
            return _with_named_masks(listing)
        kinds = _kinds_of_masks(listing.pictures)
        every_mask = {name for masks in kinds.values() for name in masks}
        photos = [name for name in listing.pictures if name not in every_mask]
        found = {kind: pair_by_name(listing, photos, kinds[kind]) for kind in kinds if photos}
        fits = [kind for kind, manifest in found.items() if _are_pairs(manifest, kinds[kind])]
        if not fits:
            return None
        preferred = list(filter(PREFERRED.search, fits))
        if len(fits) > 1 and not preferred:
            raise NearMissError(
                f"there are several kinds of masks ({listed([kinds[each][0] for each in fits], 4)})"
                "; name the folder to learn from with --masks"
            )
        chosen = (preferred or fits)[0]
        others = every_mask.difference(kinds[chosen])
        found[chosen].left_out.update(dict.fromkeys(others, "another kind of mask"))
        return found[chosen]


def _with_named_masks(listing: Listing) -> Manifest | None:
    """Pair the pictures with the masks that the user gave with `--masks`."""
    masks = list(filter(is_image_name, listing.named_masks or ()))
    if len(masks) == len(listing.pictures):  # The pictures lie in the same folder.
        masks = [name for own in _kinds_of_masks(masks).values() for name in own]
    taken = set(masks)
    photos = [name for name in listing.pictures if name not in taken]
    return pair_by_name(listing, photos, masks) if photos and masks else None


def _kinds_of_masks(pictures: list[str]) -> dict[str, list[str]]:
    """Group the likely masks by their folder's name, ignoring words such as `train` in it."""
    kinds: dict[str, list[str]] = defaultdict(list)
    for root, names in named_as_masks(pictures).items():
        own = [word for word in words(basename(root)) if word not in SPLIT_WORDS]
        kinds[re.sub("^(train|test|val)|s$", "", " ".join(own))] += names
    if kinds:
        return kinds
    stems = Counter(name.rpartition(".")[0] for name in pictures)
    twins = [name for name in pictures if name.lower().endswith(".png") and stems[name[:-4]] > 1]
    return {"": twins} if twins else {}


def _are_pairs(manifest: Manifest, masks: list[str]) -> bool:
    """Return whether these masks belong to the pictures. A few missing ones are reported later."""
    training = {row.image for row in manifest.rows if row.split == "train"}
    paired = sum(manifest.faults.get(name) != NO_MASK for name in training)
    first = manifest.rows[0].image
    are_apart = not inside(parent(first), masks)
    if are_apart and (lies_among_pictures(first) or split_in(basename(parent(masks[0])))):
        return paired > 0 or len(masks) == len(training)  # The folders' names settle it.
    pairs = [(row.mask, row.image) for row in manifest.rows if row.mask]
    return 2 * paired >= len(training) and bool(pairs) and are_flat(manifest.root, pairs)
