"""Finding the masks that show where the faults are, for pictures that lie in class folders."""

from collections import defaultdict
from dataclasses import replace

from cnnctl.data.discover.listing import Listing, basename, below, joined, parent
from cnnctl.data.discover.manifest import Manifest
from cnnctl.data.discover.mask_detection import mask_root
from cnnctl.data.discover.names import names_masks
from cnnctl.data.discover.pairing import match
from cnnctl.data.images.folders import all_files, entries, is_image_name


def with_fault_masks(listing: Listing, manifest: Manifest, masks: list[str]) -> Manifest:
    """Give rows their masks, such as `ground_truth/crack/1_mask.png` to `test/crack/1.png`."""
    if "nothing" in listing.query.wanted:
        masks = masks + _masks_beside_root(listing)
    places: dict[str, list[str]] = defaultdict(list)
    for name in masks:
        if root := mask_root(parent(name)):
            places[joined(root, parent(below(root, name)).partition("/")[0])].append(name)
    if not places:
        return manifest
    classes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row in manifest.rows:
        if row.label:
            classes[f"/{row.image}".rpartition(f"/{row.label}/")[0][1:], row.label].append(
                row.image
            )
    found: dict[str, list[str]] = {}
    for place, names in places.items():
        found |= _best_pairs(place, names, classes)
    rows = [
        row._replace(mask=mask) for row in manifest.rows for mask in found.get(row.image, [None])
    ]
    return replace(manifest, rows=rows)


def _best_pairs(
    place: str, masks: list[str], classes: dict[tuple[str, str], list[str]]
) -> dict[str, list[str]]:
    """Pair a folder of masks with the class of its name, or else with the one that it fits best."""
    root = mask_root(parent(masks[0])) or ""
    near = [key for key in classes if f"{key[0]}/".startswith(joined(parent(root), ""))]
    named = [key for key in near or classes if key[1] == basename(place)]
    scored = []
    for key in named or (near if place == joined(root, "") else []):
        photos, folder = classes[key], joined(*key)
        full = {below(place.rstrip("/"), name): name for name in masks}
        matches = zip(
            photos, match([below(folder, name) for name in photos], list(full)), strict=True
        )
        pairs = {name: [full[each] for each in own] for name, own in matches if own}
        scored.append(((len(pairs), len(pairs) / len(photos)), pairs))
    best = [pairs for score, pairs in scored if score == max(each[0] for each in scored)]
    return best[0] if len(best) == 1 else {}


def _masks_beside_root(listing: Listing) -> list[str]:
    """List `../ground_truth/CLASS/`, so that a test folder that is given alone has its masks."""
    outer = listing.root.resolve().parent
    classes = [basename(each) for each in listing.subfolders("")]
    folders = [outer / name for name in entries(outer)[0] if names_masks(name)] if classes else []
    places = [each / name for each in folders for name in classes if (each / name).is_dir()]
    return [
        f"{place.as_posix()}/{name}"
        for place in places
        if not place.is_relative_to(listing.root.resolve())
        for name in filter(is_image_name, all_files(place))
    ]
