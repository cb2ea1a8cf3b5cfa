"""Pictures whose labels are in tables, as Hugging Face, Roboflow and Label Studio write them.

`read` turns the folder's file names (`Listing`) into rows of picture, label and split (`Manifest`).
A `LabelFile` is such a table with its config entry (`source`), whose `target` names the label
columns. A table is well known if it has one of those tools' names, such as `metadata.csv`.
"""

import re
from dataclasses import replace
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.text import listing as listed
from cnnctl.data.collection import SPLIT_NAMES, SplitName, letter_words, split_of
from cnnctl.data.discover.label_columns import LABEL_NAMES
from cnnctl.data.discover.label_files import WELL_KNOWN, LabelFile, read_label_file
from cnnctl.data.discover.layout import Layout, NearMissError
from cnnctl.data.discover.layouts.class_folders import add_classes, class_parent
from cnnctl.data.discover.listing import (
    Listing,
    Query,
    basename,
    below,
    inside,
    joined,
    parent,
    stem,
)
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.discover.name_matching import find_names
from cnnctl.data.discover.names import split_folders
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.masks.annotations import format_of
from cnnctl.data.tables.table import is_table_file

TELLING_NAME = re.compile("label|annot|class|truth|target|train|val|test")
MAX_TRIED = 8
UNNAMED = "not named in the labels"


class LabelTables(Layout):
    """Reads a table in the folder, one for each split, or a `metadata.csv` in every subfolder."""

    name = "pictures with a table of labels"
    annotation = "labels"

    def read(self, listing: Listing) -> Manifest | None:
        if listing.named_masks is not None or not any(map(_may_label, listing.others)):
            return None
        splits, query = split_folders(listing), listing.query
        files = _in_or_below(listing, "", "train", query)
        are_above_splits = bool(files)
        for split in () if files else filter(splits.__contains__, SPLIT_NAMES):
            own = _in_or_below(listing, splits[split], split, query).get("train")
            if own := own or _in_subfolders(listing, splits[split], query):
                files[split] = own
                query = _asking_for(own[0], query) if split == "train" else query
        if "train" in files and (first := files["train"][0]).source.target is None:
            raise NearMissError(
                f"{first.table.path.name} has no column that is plainly the label; name one of "
                f'{listed(first.table.names, 30)} with --target, or as the source\'s "target"'
            )
        files = {split: own for split, own in files.items() if own[0].source.target is not None}
        if not files:
            return None
        manifest = manifest_of_tables(listing, files)
        if are_above_splits:
            return _split_by_folders(manifest, splits)
        for split in splits.keys() - files:
            add_classes(manifest, listing.pictures, class_parent(listing, splits, split), split)
        return manifest


def manifest_of_tables(listing: Listing, files: dict[SplitName, list[LabelFile]]) -> Manifest:
    """Return the rows of each split's label files. All other pictures are left out."""
    manifest = Manifest(listing.root, [], left_out=dict.fromkeys(listing.pictures, UNNAMED))
    for split, own in files.items():
        for file in own:
            folder = listing.name_of(Path(file.source.folder or file.table.path.parent))
            present = [below(folder, name) for name in listing.pictures_below(folder)]
            names = find_names(listing.root / folder, file.names(), present)
            labels = file.labels() if file.source.target is not None else [""] * len(names)
            manifest.rows.extend(
                Row(name if Path(name).is_absolute() else joined(folder, name), label, split=split)
                for name, label in zip(names, labels, strict=True)
            )
            manifest.annotations.append(listing.name_of(Path(file.source.inputs)))
        if len(own) == 1:
            manifest.tables[split], manifest.folders[split] = own[0].source, folder
    return manifest


def _split_by_folders(manifest: Manifest, folders: dict[SplitName, str]) -> Manifest:
    """Split one table's rows by folder, if all its pictures lie in `train/`, `test/` and such."""
    if list(manifest.tables) != ["train"] or manifest.tables["train"].split_column is not None:
        return manifest
    splits = {name: split for split in folders for name in inside(folders[split], manifest.inputs)}
    if len(splits) < len(manifest.inputs) or "train" not in splits.values():
        return manifest
    return replace(
        manifest,
        rows=[row._replace(split=splits[row.image]) for row in manifest.rows],
        tables=dict.fromkeys(splits.values(), manifest.tables["train"]),
        folders=dict.fromkeys(splits.values(), manifest.folders["train"]),
    )


def _asking_for(training: LabelFile, query: Query) -> Query:
    """Make the other splits look for the same target as the training split has."""
    if isinstance(target := training.source.target, list):
        return replace(query, trained_targets=query.trained_targets or list(map(str, target)))
    return replace(query, source=query.source.model_copy(update={"target": target}))


def _may_label(name: str) -> bool:
    """Return whether a file's name allows it to be a table of labels."""
    if name.lower().endswith(".txt"):  # Most of these are notes, or the caption of one picture.
        return _is_telling(name)
    return is_table_file(Path(name))


def _is_telling(name: str) -> bool:
    """Return whether a file's name has a word such as `label` or `train`."""
    return bool(TELLING_NAME.search(basename(name).lower()))


def _is_well_known(name: str) -> bool:
    return bool(WELL_KNOWN.fullmatch(basename(name).lower()))


def _in_or_below(
    listing: Listing, folder: str, split: SplitName, query: Query
) -> dict[SplitName, list[LabelFile]]:
    """Return each split's label files in a folder, descending through single subfolders."""
    while not (found := _label_files_in(listing, folder, split, query)):
        if len(listing.subfolders(folder)) != 1 or listing.pictures_in(folder):
            return {}
        folder = listing.subfolders(folder)[0]
    found = {name: file for name, file in found.items() if file.source.target is not None} or found
    named = [(own, file) for name, file in found.items() if (own := split_of(stem(name)))]
    by_split = dict(named)
    if "train" in by_split and len(by_split) == len(named):
        asked = set(by_split["train"].source.target_columns)
        return {
            own: [file]
            for own, file in named
            if own == "train" or asked.intersection(file.source.target_columns)
        }
    if len(found) > 1:
        names = listed(list(map(basename, found)))
        raise InputError(
            f"holds the tables {names}; name the one to use", file=listing.root / folder
        )
    return {"train": list(found.values())}


def _label_files_in(
    listing: Listing, folder: str, split: SplitName, query: Query
) -> dict[str, LabelFile]:
    """Read the label files that lie directly in a folder.

    For a task that needs no labels, only well-known files are read, unless the user names a target.
    """
    names = [name for name in listing.by_folder.get(folder, ()) if not is_image_name(name)]
    names = sorted(filter(_may_label, names), key=lambda name: not _is_telling(name))
    is_asked = query.source.target is not None
    has_classes = not is_asked and _has_class_folders(listing, folder)
    known = list(filter(_is_well_known, names))
    if not known and not is_asked and "nothing" in query.wanted:
        return {}
    found = {}
    for name in known or names[:MAX_TRIED]:
        marks_regions = query.is_open and format_of(listing.root / name)
        if marks_regions or (has_classes and not known and not _is_telling(name)):
            continue
        try:
            file = read_label_file(listing.root / name, query, split)
        except InputError:
            if known and not has_classes:
                raise
            continue
        if file and (not has_classes or _says_more_than_folders(file, bool(known))):
            found[name] = file
    return found


def _says_more_than_folders(file: LabelFile, is_well_known: bool) -> bool:
    """Return whether a table shows that the folders beside it are not the classes."""
    if file.source.target is None:
        return False
    is_varied = len(set(file.labels())) > 1
    return (is_varied and file.is_about_one_folder()) or (
        is_well_known and not file.follows_folders()
    )


def _has_class_folders(listing: Listing, folder: str) -> bool:
    splits = split_folders(listing, folder)
    inner = listing.subfolders(class_parent(listing, splits, "train"))
    names = [basename(each) for each in inner if split_of(basename(each)) is None]
    return len(names) > 1 or (len(splits) > 1 and names == ["good"])  # MVTec AD has this one class.


def _in_subfolders(listing: Listing, folder: str, query: Query) -> list[LabelFile]:
    """Read Hugging Face's metadata files below a folder, if they have a column named as labels."""
    deeper = [name for name in inside(folder, listing.others) if parent(name) != folder]
    names = [name for name in deeper if stem(name) == "metadata"]
    files = [read_label_file(listing.root / name, query) for name in filter(_is_well_known, names)]
    labelled = [file for file in files if file and len(file.source.target_columns) == 1]
    if query.source.target is None:
        words = (letter_words(str(file.source.target)) for file in labelled)
        return labelled if all(map(LABEL_NAMES.intersection, words)) else []
    return labelled
