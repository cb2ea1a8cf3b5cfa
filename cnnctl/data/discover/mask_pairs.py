"""Giving each picture the mask files that are named after it, split by split.

The result is a `Manifest`: rows of picture, mask and split, with a reason for each file that is
left out and for each picture without a usable mask (its `faults`). A `Listing` holds the data
folder's file names, and its `named_masks` are those that the user gave as masks.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from cnnctl.core.text import listing as listed
from cnnctl.data.collection import SPLIT_NAMES, SplitName
from cnnctl.data.discover.layers import layer_labels
from cnnctl.data.discover.listing import Listing, basename, below, common_folder, parent, stem
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.discover.names import OUTSIDE_SPLITS, names_pictures, split_in
from cnnctl.data.discover.pairing import Pairs, match_by_name
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.scans.pictures import NIFTI

NO_MASK = "no mask is named after it"
Splits = Mapping[SplitName, Sequence[str]]


def pair_by_name(listing: Listing, photos: list[str], masks: list[str]) -> Manifest:
    """Pair photos with mask files by name, within the splits that their folders name."""
    left_out: dict[str, str] = {}
    is_found = listing.named_masks is None
    if is_found and (named := [name for name in photos if lies_among_pictures(name)]):
        # Pictures in other subfolders get no role, unless they share a name, as overlays do.
        stems = set(map(stem, named))
        others = set(photos).difference(named)
        left_out = {name: "another version of a picture" for name in others if stem(name) in stems}
        left_out |= {name: "beside the folders of pictures" for name in others if not parent(name)}
        photos = named
    splits = by_split(photos, parent)
    if not is_found and sum(map(len, splits.values())) < len(photos):
        splits = {"train": photos}
    manifest = pair_splits(listing, splits, masks)
    outside = {name: OUTSIDE_SPLITS for name in photos if not manifest.explains(name)}
    manifest.left_out.update(left_out | outside)
    return manifest


def lies_among_pictures(name: str) -> bool:
    """Return whether a file lies in or below a folder with a name such as `images`."""
    return any(map(names_pictures, parent(name).split("/")))


def by_split(names: list[str], telling: Callable[[str], str]) -> Splits:
    """Sort files into splits by the part of each name that `telling` returns, such as its folder.

    Unless there is a training split and another, all are for training.
    """
    found: dict[SplitName | None, list[str]] = defaultdict(list)
    for name in names:
        found[split_in(telling(name))].append(name)
    splits = {split: found[split] for split in SPLIT_NAMES if split in found}
    return splits if "train" in splits and len(splits) > 1 else {"train": names}


def pair_splits(listing: Listing, photos: Splits, masks: list[str]) -> Manifest:
    """Pair each split's photos with that split's masks, or else with unused masks of no split."""
    matches: dict[SplitName, Pairs] = {}
    left_out: dict[str, str] = {}
    free = _splits_of_masks(listing, photos, masks)
    for split, own in photos.items():
        offered = [name for name in free if free[name] == split]
        found = match_by_name(own, offered or [name for name in free if free[name] is None])
        if split == "train" or any(found.values()):
            matches[split] = found
        else:
            left_out |= dict.fromkeys(own, "in a split without masks")
        taken = {name for names in found.values() for name in names}
        free = {name: free[name] for name in free if name not in taken}
    left_out |= dict.fromkeys(free, "a mask that is named after no picture")
    rows, faults, used = _rows(listing, matches)
    folders = {
        split: common_folder(photos[split])
        for split in matches
        if len(photos) > 1 or listing.named_masks is None
    }
    return Manifest(listing.root, rows, used, left_out, faults, folders)


def _splits_of_masks(
    listing: Listing, photos: Splits, masks: list[str]
) -> dict[str, SplitName | None]:
    """Return the split of each mask, or None if it is unknown.

    The mask's folder either names the split, or has the name of a photo folder that only one split
    has.
    """
    if len(photos) == 1:
        return dict.fromkeys(masks)
    users: dict[str, set[SplitName]] = defaultdict(set)
    for split, own in photos.items():
        for folder in set(map(parent, own)):
            users[basename(folder)].add(split)
    only = {name: min(splits) for name, splits in users.items() if len(splits) == 1}
    # The folders above masks that the user has named say nothing about the splits.
    outer = "" if listing.named_masks is None else parent(common_folder(masks))
    splits = {}
    for folder in set(map(parent, masks)):
        path = below(outer, folder)
        splits[folder] = split_in(path) or next(filter(None, map(only.get, path.split("/"))), None)
    return {name: splits[parent(name)] for name in masks}


def _rows(
    listing: Listing, matches: dict[SplitName, Pairs]
) -> tuple[list[Row], dict[str, str], list[str]]:
    """Return the rows, why some pictures have no usable mask, and every mask that was matched."""
    taken = Counter(mask for found in matches.values() for own in found.values() for mask in own)
    paired = {name: own for found in matches.values() for name, own in found.items() if own}
    if all(map(is_image_name, taken)):
        labels = layer_labels(listing.root, paired)
    else:
        labels = {own[0]: None for own in paired.values() if len(own) == 1}
    rows, faults = [], {}
    for split, found in matches.items():
        for name, own in found.items():
            is_own = own and (taken[own[0]] == 1 or _is_slice_of(name, own[0]))
            if is_own and own[0] in labels:
                rows += [Row(name, labels[mask], mask, split=split) for mask in own]
                continue
            rows.append(Row(name, split=split))
            faults[name] = _fault(own, taken)
    return rows, faults, list(taken)


def _is_slice_of(picture: str, mask: str) -> bool:
    """Return whether a picture is one of the slices that a volume's mask covers."""
    return mask.lower().endswith(NIFTI) and not picture.lower().endswith(NIFTI)


def _fault(masks: list[str], taken: Counter[str]) -> str:
    """Say why a picture has no usable mask, given the `masks` that match its name."""
    if not masks:
        return NO_MASK
    names = [below(common_folder(masks), name) for name in masks]
    if taken[masks[0]] > 1:
        return f"another picture has its name, so {names[0]} may be the mask of either"
    return (
        f"{listed(names, 4)} are all named after it; keep one, or say what each marks in a manifest"
    )
