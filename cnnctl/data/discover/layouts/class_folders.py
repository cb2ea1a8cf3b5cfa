"""Reading a folder of pictures for each class, including MVTec AD's good and defective ones.

`read` turns the folder's file names (`Listing`) into rows of picture, label and split (`Manifest`).
A case is a folder for one patient or scene, which must not be taken for a class.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from itertools import product
from pathlib import Path
from statistics import median

from cnnctl.core.text import listing as listed
from cnnctl.data.collection import SplitName, split_of
from cnnctl.data.discover.fault_masks import class_folder, with_fault_masks
from cnnctl.data.discover.layout import Layout, NearMissError
from cnnctl.data.discover.listing import Listing, basename, below, inside, joined, parent, stem
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.discover.mask_detection import are_flat, find_masks, have_one_shape, is_flat
from cnnctl.data.discover.names import OUTSIDE_SPLITS, names_masks, names_pictures, split_folders
from cnnctl.data.discover.pairing import match_by_name

NO_CLASS = re.compile(
    "test|val(id|idation)?|unlabell?ed|unsorted|backups?|tmp|thumbnails|previews?|overlays?"
    "|duplicates|outputs?|predictions"
)
SELDOM_CLASS = re.compile("temp|docs|figures|thumbs|results|runs")
"""A folder of such a name is a class only if it is like the others in size and kind of file."""
MAX_COMPARED_CLASSES = 8
MAX_NUMBERED_CLASSES = 5
"""More folders than this with numbers in their names and masks inside are cases, not classes."""


class ClassFolders(Layout):
    """Reads `cat/` and `dog/`, also inside `train/` and `test/`, or several such data sets."""

    name = "class folders"
    annotation = "labels"

    def read(self, listing: Listing) -> Manifest | None:
        masks = find_masks(listing)
        is_mask = set(masks).__contains__
        photos = [name for name in listing.pictures if not is_mask(name)]
        manifest = Manifest(listing.root, [], left_out=dict.fromkeys(masks, "a mask"))
        sets = _sets(listing)
        for splits in sets:
            for split in splits:
                add_classes(manifest, photos, class_parent(listing, splits, split), split)
        if len(sets) > 1:
            manifest.folders.update(dict.fromkeys(manifest.folders, listing.unwrapped()))
        classes = {row.label for row in manifest.rows} - {None}
        # One folder of pictures beside masks is no class, unless the task needs no labels.
        if len(classes) < (2 if masks and "nothing" not in listing.query.wanted else 1):
            return None
        if listing.query.is_open:
            _require_plausible_classes(listing, manifest)
        known = {row.image for row in manifest.rows}.union(manifest.left_out)
        manifest.left_out.update({name: OUTSIDE_SPLITS for name in photos if name not in known})
        return with_fault_masks(listing, manifest, masks)

    def overrules(self, own: Manifest, masked: Manifest) -> bool:
        """Prefer the classes if the masks lie inside their folders, or only some have masks."""
        folders = {row.image: class_folder(row) for row in own.rows if row.label}
        classes = set(map(basename, folders.values()))
        if len(classes) < 2 or _are_cases(classes):
            return False
        marked = [(row.mask, folders[row.image]) for row in masked.rows if row.image in folders]
        are_inside = all(mask.startswith(f"{folder}/") for mask, folder in marked if mask)
        are_faults = 0 < len({row.label for row in own.rows if row.mask}) < len(classes)
        return are_inside or are_faults


def _are_cases(names: Collection[str]) -> bool:
    """Return whether folders with masks in them are named as patients or scenes are."""
    numbered = [name for name in names if re.search(r"\d", name)]
    words = {re.sub(r"\d", "", name) for name in names}
    is_series = len(names) > 2 and len(words) == 1 and words != {""}
    return is_series or len(numbered) > MAX_NUMBERED_CLASSES


def _sets(listing: Listing) -> list[dict[SplitName, str]]:
    """Return the folder of each split, once for each data set that the folder holds."""
    whole = split_folders(listing)
    if whole != {"train": listing.unwrapped()}:
        return [whole]
    sets = {each: split_folders(listing, each) for each in listing.subfolders(whole["train"])}
    classes = {
        each: {basename(name) for name in listing.subfolders(class_parent(listing, own, "train"))}
        for each, own in sets.items()
        if len(own) > 1 and any(_has_classes(listing, folder) for folder in own.values())
    }
    if not classes:
        return [whole]
    if len(classes) < len(sets) or len(set(map(frozenset, classes.values()))) > 1:
        names = listed([basename(each) for each in classes], 3)
        raise NearMissError(f"it holds sets with their own tests ({names}); give one of them")
    return list(sets.values())


def _has_classes(listing: Listing, folder: str) -> bool:
    return any(not names_pictures(basename(each)) for each in listing.subfolders(folder))


def class_parent(listing: Listing, splits: dict[SplitName, str], split: SplitName) -> str:
    """Return the folder that holds a split's class folders.

    It descends into a single subfolder, unless that is a class (another split has it too, or it is
    MVTec AD's `good`). It also descends into an `images/` that has only masks beside it.
    """
    inner = listing.subfolders(splits[split])
    others = [listing.subfolders(each) for each in splits.values()]
    classes = {basename(name) for own in others if len(own) > 1 for name in own}
    if len(inner) == 1 and basename(inner[0]) in classes:
        return splits[split]
    folder = listing.unwrapped(splits[split])
    if basename(folder) == "good":
        return parent(folder)
    rest = [
        each
        for each in listing.subfolders(folder)
        if not (names_masks(basename(each)) and listing.pictures_below(each))
    ]
    if len(rest) == 1 and names_pictures(basename(rest[0])):
        names = [basename(each) for each in listing.subfolders(rest[0])]
        return rest[0] if len(names) > 1 and not any(map(split_of, names)) else folder
    return folder


def add_classes(manifest: Manifest, photos: list[str], folder: str, split: SplitName) -> None:
    """Add the photos of a split, each with the name of the subfolder that it lies in."""
    own = inside(folder, photos)
    labels = [parent(below(folder, name)).partition("/")[0] for name in own]
    manifest.folders[split] = folder
    if any(label and not names_pictures(label) for label in set(labels)):
        for name, label in zip(own, labels, strict=True):
            if label:
                manifest.rows.append(Row(name, label, split=split))
            else:
                manifest.left_out[name] = "in no class folder"
    elif split == "train":
        manifest.rows.extend(Row(name) for name in own)
    else:
        manifest.left_out.update(dict.fromkeys(own, "in a split without labels"))


def _require_plausible_classes(listing: Listing, manifest: Manifest) -> None:
    """Refuse class folders that seem to be something else, such as backups, patients or masks."""
    classes: dict[str, list[str]] = defaultdict(list)
    for row in manifest.rows:
        if row.label and row.split == "train":
            classes[row.label].append(row.image)

    def inner(label: str) -> set[str]:
        return set(map(basename, listing.subfolders(joined(manifest.folders["train"], label))))

    if odd := [name for name in classes if _has_other_role(name, classes)]:
        doubt = f"{odd[0]}/ is not named as a class is"
    elif copies := [name for name in classes if len(inner(name) & classes.keys()) > 1]:
        doubt = f"{copies[0]}/ holds folders for the other classes"
    elif len(classes) > 1 and len(shared := _shared_classes(list(map(inner, classes)))) > 1:
        doubt = f"every folder holds {listed(shared, 3)}, which may be the classes instead"
    elif "a mask" in manifest.left_out.values() and _are_cases(classes):
        doubt = "the folders seem to be cases, but their masks do not each fit one picture"
    elif len(classes) > 2 and median(map(len, classes.values())) == 1:
        doubt = "most folders hold only one picture"
    elif outlines := _folder_of_outlines(manifest, classes):
        doubt = f"{outlines}/ seems to hold masks of the other pictures; name it with --masks"
    else:
        return
    raise NearMissError(f"{doubt}. If the folders are classes, give --task classification")


def _shared_classes(subfolders: list[set[str]]) -> list[str]:
    """Return the subfolders that all folders have, except those such as `test` or `batch1`."""
    return [
        name
        for name in sorted(set.intersection(*subfolders))
        if not (split_of(name) or names_masks(name) or re.search(r"\D\d+$", name))
    ]


def _has_other_role(label: str, classes: dict[str, list[str]]) -> bool:
    """Return whether a folder such as `backup` or `results` is probably not a class."""
    if NO_CLASS.fullmatch(word := label.lower()):  # `valid` is a class beside `invalid`.
        return not any(re.fullmatch(f"(in|un|no[nt]?)[ _-]?{word}", n.lower()) for n in classes)
    if not SELDOM_CLASS.fullmatch(word):
        return names_pictures(label)
    own, others = classes[label], [names for name, names in classes.items() if name != label]
    suffixes = {Path(names[0]).suffix for names in others}
    return Path(own[0]).suffix not in suffixes or 2 * len(own) < min(map(len, others))


def _folder_of_outlines(manifest: Manifest, classes: dict[str, list[str]]) -> str | None:
    """Return a supposed class that really holds the masks of another class's pictures, if any.

    Its files are flat (mostly regions of one value) and named after those pictures. Names that
    share only a number, as `page_1` and `photo_1` do, count if the aspect ratios agree too.
    """
    some = list(classes)[:MAX_COMPARED_CLASSES]
    flat = [label for label in some if is_flat(manifest.root / classes[label][0])]
    others = [label for label in some if label not in flat] or some[:2]
    for label, other in product(flat[:2], others):
        masks, photos = classes[label], classes[other]
        if are_flat(manifest.root, list(zip(masks, photos, strict=False))):
            pairs = [(own[0], name) for name, own in match_by_name(photos, masks).items() if own]
            named = sum(stem(mask).startswith(stem(photo)) for mask, photo in pairs)
            if 2 * len(pairs) > len(photos) and (
                2 * named > len(pairs) or have_one_shape(manifest.root, pairs)
            ):
                return label
    return None
