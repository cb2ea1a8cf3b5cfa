"""The error message for a folder of pictures whose arrangement (its layout) is not recognised.

It says why, shows what the folder holds, and proposes a manifest: a CSV file in which the user
gives each picture's label or mask.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cnnctl.core.arrays import thinned
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted
from cnnctl.core.text import listing as listed
from cnnctl.data.discover.listing import Listing, basename, parent
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.discover.manifest_file import FILE_NAME, format_manifest
from cnnctl.data.discover.mask_detection import find_masks
from cnnctl.data.discover.mask_pairs import by_split
from cnnctl.data.discover.pairing import match_by_name
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.tables.table import is_table_file

SHOWN_FOLDERS = 12
SHOWN_ROWS = 4
OTHER_LABEL_SUFFIXES = (".xml", ".mat", ".pkl", ".yaml", ".yml", ".arff", ".feather")
CHOICES = (
    "Label the pictures, with `cnnctl label`, a folder for each class or a manifest; or give "
    "--task anomaly to learn what is usual and flag the rest; or --task autoencoder to learn to "
    "reproduce them"
)


class NoLayoutError(InputError):
    """No layout fits a folder, or several do. `template` is a manifest for the user to fill in."""

    def __init__(self, listing: Listing, reasons: Sequence[str]) -> None:
        masks = find_masks(listing) if listing.named_masks is None else listing.named_masks
        self.template = _template(listing, masks)
        self.columns = (
            ("label", "mask") if masks or "labels" not in listing.query.wanted else ("label",)
        )
        rows = self.template.rows
        shown = format_manifest(thinned(rows, SHOWN_ROWS), self.columns)
        lines = [
            ".\nAlso, ".join(reasons or [_missing(listing, masks)]) + ".",
            "It holds:",
            *_contents(listing),
            f"A manifest can describe any data. Save one like this as {FILE_NAME} in that folder, "
            "with a row for each picture or mask and the empty cells filled in:",
            *(f"  {line}" for line in shown.splitlines()),
            "`cnnctl init DATA --manifest FILE` writes all of its rows.",
        ]
        super().__init__("\n".join(lines), file=listing.root)


def none_found(kind: str) -> str:
    """Return the message for data in which no "masks" or no "boxes" were found."""
    return (
        f"has no {kind} that could be found; name them with --{kind} or --test-{kind}, or as the "
        f'source\'s "{kind}"'
    )


def _missing(listing: Listing, masks: list[str]) -> str:
    """Say what the folder lacks. This is used when no layout has given a reason of its own."""
    if "labels" not in listing.query.wanted:
        return none_found(listing.query.sought)
    if masks and not listing.query.is_open:
        return (
            f"holds pictures with their masks ({listed(masks, 2)}), which are not a class, and "
            "only the task segmentation learns from them"
        )
    if masks:
        return f"holds masks ({listed(masks, 2)}), but not every picture is accounted for"
    if unread := [name for name in listing.others if _may_hold_labels(listing.root / name)]:
        return f"no labels, outlines or boxes could be read from {listed(unread, 3)}. {CHOICES}"
    return f"has neither two classes nor masks. {CHOICES}"


def _may_hold_labels(path: Path) -> bool:
    if path.suffix.lower() == ".txt":
        return _mentions_pictures(path)
    return is_table_file(path) or path.suffix.lower() in OTHER_LABEL_SUFFIXES


def _mentions_pictures(path: Path) -> bool:
    """Return whether a text file has the names of pictures near its start."""
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return any(map(is_image_name, re.split(r"[\s,;\"?]", file.read(65_536))))
    return False


def _contents(listing: Listing) -> list[str]:
    """Return a line for each folder, with the kinds of its files and the name of the first."""
    lines = []
    for folder, names in list(listing.by_folder.items())[:SHOWN_FOLDERS]:
        kinds = Counter(
            Path(name).suffix.lower() or "without an extension" for name in names
        ).most_common()
        counts = listed([f"{count:,} {kind}" for kind, count in kinds], 4)
        lines.append(f"  {folder or '.'}/: {counts}, such as {basename(names[0])}")
    if (more := len(listing.by_folder) - SHOWN_FOLDERS) > 0:
        lines.append(f"  and {counted(more, 'more folder')}")
    return lines


def _template(listing: Listing, masks: list[str]) -> Manifest:
    """Return a row for each picture, with its split and with the masks that are named after it."""
    masks = list(filter(is_image_name, masks))
    taken = set(masks)
    photos = [name for name in listing.pictures if name not in taken] or listing.pictures
    splits = {name: split for split, own in by_split(photos, parent).items() for name in own}
    rows = [
        Row(name, mask=mask or None, split=splits.get(name, "train"))
        for name, own in match_by_name(photos, masks).items()
        for mask in own or [""]
    ]
    return Manifest(listing.root, rows)
