"""Reading and writing manifests: CSV files with the columns image, label, mask, group and split.

A manifest of boxes has left, top, right and bottom in place of the mask.

Users write one when their folder's arrangement is not recognised. A `Listing` holds the names of
the files in that folder.
"""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, zip_longest
from pathlib import Path

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.files import replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing as listed
from cnnctl.data.archives import in_archive, on_disk
from cnnctl.data.collection import SplitName, split_of
from cnnctl.data.discover.listing import Listing, name_from, parent
from cnnctl.data.discover.manifest import Manifest, Row
from cnnctl.data.discover.name_matching import find_names, names_picture
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.masks.coding import BACKGROUND
from cnnctl.data.masks.formats.box_table import SIDES
from cnnctl.data.scans.parquet import ROWS
from cnnctl.data.scans.pictures import embeds_picture
from cnnctl.data.tables.csv_writer import FORMULA_MARKS, without_formula
from cnnctl.data.tables.dialect import open_table
from cnnctl.data.tables.table import Table
from cnnctl.data.targets import RawTargets

FILE_NAME = "manifest.csv"
"""A manifest of this name is read when the user gives the folder that it lies in."""
COLUMNS = ("image", "label", "mask", *SIDES, "difficult", "group", "split")
HEAD_CHARACTERS = 4096
IN_ARCHIVE = re.compile(rf"\.zip[/\\]|/{ROWS}/", re.IGNORECASE)
"""Such a path leads into a zip, or to a picture inside Parquet."""
EMPTY_MASK = f"its mask is empty; if nothing is marked, give it the label {BACKGROUND}"


def manifest_columns(path: Path) -> list[str]:
    """Return the columns of a manifest, or none if the file is some other table.

    A table of labels without masks is a manifest if it is called `manifest.csv`, if it has a column
    `group`, or if it has only a manifest's columns and its paths are relative to its own folder.
    """
    if path.suffix.lower() not in (".csv", ".tsv") or not path.is_file():
        return []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = file.read(HEAD_CHARACTERS).replace("\0", "").splitlines()[:2]
    delimiter = next((mark for mark in ";\t" if lines and mark in lines[0]), ",")
    rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    first = dict(zip(map(_column, rows[0]), rows[1], strict=False)) if len(rows) == 2 else {}
    image = first.get("image", "").replace("\\", "/")
    if not (names_picture(image) or embeds_picture(path.parent / image)):
        return []
    if first.keys() >= set(SIDES):
        return list(first)
    if "mask" in first:  # A label may be called so too, and then it is no file name.
        return list(first) if not first["mask"] or "." in first["mask"] else []
    is_there = os.path.lexists(path.parent / image) or IN_ARCHIVE.search(image)
    is_plain = is_there and set(rows[0]) <= set(COLUMNS)
    is_meant = "label" in first and ("group" in first or path.name == FILE_NAME)
    return list(first) if is_plain or is_meant else []


def _column(heading: str) -> str:
    """Return the column that a heading such as `Mask` or `image_path` stands for."""
    return re.sub(r"^(image|mask)[ _]?(path|file)$", r"\1", heading.strip().lower())


def read_manifest(listing: Listing, path: Path, reporter: Reporter) -> Manifest:
    """Read a manifest that lies in the listing's root."""
    source = listing.query.source.model_copy(update={"inputs": str(path)})
    table = open_table(source, Reporter())
    headings = {_column(name): name for name in table.names if _column(name) in COLUMNS}
    cells = {key: table.texts(table.position(name)).tolist() for key, name in headings.items()}
    empty = [""] * len(cells["image"])
    names = [_listed_name(listing.root, name, reporter) for name in cells["image"]]
    images = find_names(listing.root, names, listing.pictures)
    masks = [_listed_name(listing.root, name, reporter) for name in cells.get("mask", empty)]
    drawn = list(filter(is_image_name, masks))
    found = dict(zip(drawn, find_names(listing.root, drawn, listing.pictures), strict=True))
    masks = [found.get(name, name) for name in masks]
    splits = splits_named(table, cells.get("split", empty))
    if cells.keys() >= set(SIDES) and "boxes" in listing.query.wanted and not any(masks):
        # The manifest is then its pictures' annotation file, which has the label of each box.
        masks, cells["label"] = [path.name] * len(images), empty
    columns = zip(images, cells.get("label", empty), masks, cells.get("group", empty), strict=True)
    rows = [
        Row(image, label or None, mask or None, group or None, split)
        for (image, label, mask, group), split in zip(columns, splits, strict=True)
    ]
    rows = list(dict.fromkeys(rows)) if path.name in masks else rows
    has_masks, wanted = any(masks), listing.query.wanted
    if not has_masks and wanted == ("boxes",):
        raise InputError(f"has no boxes; add the columns {listed(SIDES)}", file=path)
    if not has_masks and "masks" in wanted and "labels" not in wanted:
        raise InputError('names no masks; fill in the column "mask"', file=path)
    marked = {row.image for row in rows if row.mask or row.label == BACKGROUND}
    faults = {row.image: EMPTY_MASK for row in rows if has_masks and row.image not in marked}
    left_out = dict.fromkeys(listing.pictures, "not named in the manifest")
    manifest = Manifest(listing.root, rows, [path.name], left_out, faults)
    if "label" in cells and not has_masks and not any(map(IN_ARCHIVE.search, cells["image"])):
        keys = {"file": headings["image"], "target": headings["label"], "folder": str(listing.root)}
        keys |= {"group": headings["group"]} if any(cells.get("group", ())) else {}
        manifest.tables.update(dict.fromkeys(splits, source.model_copy(update=keys)))
    return manifest


def _listed_name(root: Path, name: str, reporter: Reporter) -> str:
    """Return a cell's path as the listing would name it, and unpack any zip on the way."""
    name = name.replace("\\", "/").removeprefix("./")
    if IN_ARCHIVE.search(name):
        return name_from(root, on_disk(root / name, reporter))
    return name_from(root, Path(name)) if os.path.isabs(name) else name  # noqa: PTH117 (speed)


def splits_named(table: Table, cells: list[str]) -> list[SplitName]:
    """Return the split that each cell of the column `split` names. An empty cell means train."""
    splits = {cell: split_of(cell or "train") for cell in set(cells)}
    if unknown := sorted(repr(cell) for cell, split in splits.items() if split is None):
        message = f"column 'split' holds {listed(unknown, 5)}; give each row train, val or test"
        raise InputError(message, file=table.path)
    return [splits[cell] or "train" for cell in cells]


def format_manifest(rows: Sequence[Row], columns: Sequence[str] = ()) -> str:
    """Return rows as CSV, with the given columns and any others in which a row has a value set."""
    usual, cells = _cells(Row("")), list(map(_cells, rows))
    columns = [
        name
        for name in COLUMNS
        if name in columns or any(row[name] != usual[name] for row in cells)
    ]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([columns, *([row[name] for name in columns] for row in cells)])
    return text.getvalue()


def _cells(row: Row) -> dict[str, object]:
    """Return a row's cell in each column."""
    sides = zip_longest(SIDES, (f"{round(side, 2):.10g}" for side in row.box))
    return {**row._asdict(), **dict(sides), "difficult": int(row.is_difficult)}


def with_label_lists(manifest: Manifest) -> Manifest:
    """Rewrite a multilabel manifest so that each picture's labels form a list like `red;round`.

    If a label holds a comma, at which a list would be split, each label gets a row instead.
    """
    cells = [row.label or "" for row in manifest.rows]
    raw = RawTargets(np.array(cells)[:, None], str(manifest.root))
    are_parted = len(manifest.inputs) < len(cells) or any(";" in cell for cell in cells)
    names, flags = raw.label_sets({}, ";|" if are_parted else raw.guess_separators())
    labels: dict[Row, list[str]] = defaultdict(list)
    for row, own in zip(manifest.rows, flags, strict=True):
        labels[row._replace(label=None)] += compress(names, own)
    if not any("," in name for name in names):
        labels = {row: [";".join(own)] for row, own in labels.items()}
    rows = [row._replace(label=label) for row, own in labels.items() for label in own or [""]]
    return replace(manifest, rows=rows)


def write_manifest(path: Path, manifest: Manifest, columns: Sequence[str] = ()) -> None:
    """Write a manifest to a new file, with paths that are relative to that file's folder."""
    if path.exists() or path.is_symlink():
        raise InputError("exists already and is never overwritten; name another", file=path)
    path.parent.mkdir(parents=True, exist_ok=True)
    home = path.parent.resolve()
    names = {name for row in manifest.rows for name in (row.image, row.mask) if name}
    folders = {each: _relative(manifest.root / each, home) for each in set(map(parent, names))}
    moved = {name: (folders[parent(name)] / Path(name).name).as_posix() for name in names}
    # A spreadsheet must not run a name or a label as a formula.
    moved = {
        old: f"./{new}" if new.startswith(FORMULA_MARKS) else new for old, new in moved.items()
    }
    rows = [
        row._replace(
            image=moved[row.image],
            label=row.label and without_formula(row.label),
            mask=row.mask and moved[row.mask],
            group=row.group and without_formula(row.group),
        )
        for row in manifest.rows
    ]
    with replace_atomically(path) as file:
        file.write(format_manifest(rows, columns).encode(errors="surrogateescape"))


def _relative(folder: Path, home: Path) -> Path:
    """Return a folder's path from `home`. The path names the zip if the folder came from one."""
    folder = Path(in_archive(str(folder.resolve() / "file"))).parent
    return Path(os.path.relpath(folder, home)) if folder.drive == home.drive else folder
