"""Attaching defect masks to pictures that lie in class folders, as anomaly data sets have them.

A `Listing` holds the data folder's file names, and a `Manifest` has a row for each picture with its
label and mask. A task that wants the annotation "nothing" can train without labels.
"""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import PurePath

from cnnctl.data.discover.layout import NearMissError
from cnnctl.data.discover.listing import Listing, basename, below, joined, parent, stem
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.discover.mask_detection import mask_root
from cnnctl.data.discover.names import names_masks
from cnnctl.data.discover.pairing import Pairs, match_by_name
from cnnctl.data.images.folders import all_files, entries, is_image_name


def with_fault_masks(listing: Listing, manifest: Manifest, masks: list[str]) -> Manifest:
    """Fill in each row's mask, such as `ground_truth/crack/1_mask.png` for `test/crack/1.png`."""
    if "nothing" in listing.query.wanted:
        masks = masks + _masks_beside_root(listing)
    places: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in masks:
        if root := mask_root(parent(name)):
            places[root, parent(below(root, name)).partition("/")[0]].append(name)
    if not places:
        return manifest
    classes: dict[str, list[str]] = defaultdict(list)
    for row in manifest.rows:
        if row.label:
            classes[class_folder(row)].append(row.image)
    named = defaultdict(list)
    for folder in classes:
        named[basename(folder)].append(folder)
    found: Pairs = {}
    for (root, label), own in places.items():
        if not classes.keys().isdisjoint(map(PurePath.as_posix, PurePath(root).parents)):
            continue  # Masks inside a class's own folder outline its subject, and not a fault.
        folders = named[label] if label else list(classes)
        if len(folders) > 1:
            folders = [each for each in folders if f"{each}/".startswith(joined(parent(root), ""))]
        candidates = [match_by_name(classes[each], own) for each in folders]
        found |= (best := _best(candidates))
        if not best and listing.query.is_open and any(any(each.values()) for each in candidates):
            raise NearMissError(
                f"the masks in {root}/ fit several folders; move them into a subfolder with the "
                "name of the one that they belong to"
            )
    rows = []
    for row in manifest.rows:
        rows += [row._replace(mask=mask) for mask in found.get(row.image, ())] or [row]
    return replace(manifest, rows=rows)


def class_folder(row: Row) -> str:
    """Return the path of the folder that gives a row its label."""
    above = f"/{row.image}".rpartition(f"/{row.label}/")[0]
    return f"{above}/{row.label}"[1:]


def _best(candidates: list[Pairs]) -> Pairs:
    """Return the pairs of the one class that a folder of masks fits best, or none in a tie."""

    def score(pairs: Pairs) -> tuple[int, int, int]:
        paired = {name: own for name, own in pairs.items() if own}
        named_alike = sum(stem(name) in own[0] for name, own in paired.items())
        return len(paired), named_alike, -len(pairs)

    scores = list(map(score, candidates))
    is_clear = scores and scores.count(max(scores)) == 1
    return candidates[scores.index(max(scores))] if is_clear else {}


def _masks_beside_root(listing: Listing) -> list[str]:
    """List the masks in `../ground_truth/CLASS/`, for a user who gives only the test folder."""
    outer = listing.root.resolve().parent
    classes = [basename(each) for each in listing.subfolders("") if os.access(outer, os.R_OK)]
    folders = [outer / name for name in entries(outer)[0] if names_masks(name)] if classes else []
    places = [each / name for each in folders for name in classes if (each / name).is_dir()]
    return [
        f"{place.as_posix()}/{name}"
        for place in places
        if not place.is_relative_to(listing.root.resolve())
        for name in filter(is_image_name, all_files(place))
    ]
