"""Working out how the pictures of a data folder are arranged.

The folder's file names form a `Listing`. Each `Layout` recognises one arrangement, such as class
folders or YOLO, and returns a `Manifest`: rows of picture, label, mask and split. Exactly one
layout must fit, unless the user has written the manifest as a CSV file. A source is the config's
entry for the data.
"""

import gc
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.core.text import listing as listed
from cnnctl.data.collection import Annotation
from cnnctl.data.config import SourceConfig
from cnnctl.data.discover.label_files import LabelFile
from cnnctl.data.discover.layout import Layout, NearMissError
from cnnctl.data.discover.layouts.label_tables import LabelTables, manifest_of_tables
from cnnctl.data.discover.layouts.yolo import described_folder
from cnnctl.data.discover.listing import Listing, Query, joined, name_from
from cnnctl.data.discover.manifest import Manifest
from cnnctl.data.discover.manifest_file import FILE_NAME, manifest_columns, read_manifest
from cnnctl.data.discover.mask_detection import find_masks
from cnnctl.data.discover.name_matching import find_names, listed_names
from cnnctl.data.discover.refusal import NoLayoutError, none_found
from cnnctl.data.discover.registry import LAYOUTS
from cnnctl.data.images.folders import all_files, is_image_name, is_picture
from cnnctl.data.kinds import require_present
from cnnctl.data.masks.annotations import format_of
from cnnctl.data.masks.formats.yolo import is_description
from cnnctl.data.masks.legends import is_legend
from cnnctl.data.tables.dialect import open_table

INPUTS, ANNOTATIONS = "inputs", "annotations"


@dataclass(frozen=True)
class Discovery:
    """The layout that was found, its manifest, and the role of every file."""

    layout: str
    annotation: Annotation
    manifest: Manifest
    listing: Listing

    @cached_property
    def files(self) -> dict[str, list[str]]:
        """The files in each role: `inputs`, `annotations`, or the reason for leaving them out."""
        files: dict[str, list[str]] = defaultdict(list, {INPUTS: [], ANNOTATIONS: []})
        manifest, has_legends = self.manifest, self.annotation in ("masks", "boxes")
        for name in self.listing.names:
            if name in manifest.inputs:
                files[INPUTS].append(name)
            elif name in manifest.annotation_files or (has_legends and is_legend(name)):
                files[ANNOTATIONS].append(name)
            else:
                files[manifest.left_out.get(name, "not a picture")].append(name)
        return dict(files)

    def report(self, reporter: Reporter) -> None:
        """Give a notice for each reason for which files were left out."""
        for reason, names in self.files.items():
            if reason not in (INPUTS, ANNOTATIONS):
                count, root = counted(len(names), "file"), self.manifest.root
                reporter.notice(f"{root}: left out {count} ({reason}): {listed(names, 3)}")


class _Fit(NamedTuple):
    layout: Layout
    manifest: Manifest
    annotation: Annotation


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Pause Python's search for reference cycles, which would visit every row again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_cycle_collection()
def discover(query: Query, reporter: Reporter) -> Discovery:
    """Find the samples of a folder or a manifest. Raises `NoLayoutError` rather than guess."""
    path = Path(query.source.inputs)
    if query.source.boxes and "boxes" not in query.wanted:
        message = 'only detection takes boxes; set "task": "detection", or remove them'
        raise InputError(message, file=query.source.boxes)
    table = path / FILE_NAME if path.is_dir() else path
    is_about_other = query.named or query.source.target not in (None, "label")
    columns = [] if is_about_other else manifest_columns(table)
    if columns and (table == path or {"mask", "left"} & set(columns) or "labels" in query.wanted):
        listing = Listing(table.parent, all_files(table.parent), query=query)
        manifest = read_manifest(listing, table, reporter)
        named = sorted(manifest.inputs | manifest.annotation_files)  # Some may lie elsewhere.
        listing = replace(listing, names=list(dict.fromkeys([*listing.names, *named])))
        files = {row.mask for row in manifest.rows if row.mask}
        kind: Annotation = "boxes" if table.name in files else query.sought
        return Discovery("manifest", kind if files else "labels", manifest, listing)
    listing = list_files(query)
    layout, manifest, annotation = _only_fit(listing)
    return Discovery(layout.name, annotation, manifest, listing)


def discover_table(source: SourceConfig) -> Discovery:
    """Return the discovery for a label table whose column of image names is already known."""
    root = Path(source.inputs).parent
    listing = Listing(root, all_files(root))
    file = LabelFile(source, open_table(source, Reporter()))
    manifest = manifest_of_tables(listing, {"train": [file]})
    return Discovery(LabelTables.name, LabelTables.annotation, manifest, listing)


def speaks_for_folder(path: Path, key: str) -> dict[str, str]:
    """Return a source's keys if `path` is a file like `data.yaml` that describes its folder.

    `key` is "masks" or "boxes".
    """
    if not path.is_file() or manifest_columns(path):
        return {}
    if is_description(path):
        return {"inputs": str(described_folder(path)), key: str(path)}
    if format_of(path):
        return {"inputs": str(path.parent), key: str(path)}
    return {"inputs": str(path.parent)} if path.name == "dataset.json" else {}


def list_files(query: Query) -> Listing:
    """List a source's files, including its `masks` or `boxes`.

    The source is a folder, a single picture, or a text file that lists pictures.
    """
    source, named = query.source, query.named
    root = path = Path(source.inputs)
    if path.is_dir():
        names = all_files(root)
    elif is_picture(path.parent, path.name):
        if not named:
            raise InputError("is one image; give a folder of them, or its mask", file=path)
        root, names = path.parent, [path.name]
    elif not named:
        raise InputError(none_found(query.sought), file=path)
    else:
        root = Path(source.folder or path.parent)
        names = find_names(root, listed_names(path), list(filter(is_image_name, all_files(root))))
    if named:
        require_present(Path(named))
    if not named or is_description(named):  # Then the annotations lie among the pictures.
        return Listing(root, names, query=query)
    place = name_from(root, Path(named))
    masks = [place]
    if is_image_name(place) and Path(named).is_file() and not path.is_file():
        raise InputError("is one mask; give its picture, or a folder of masks", file=named)
    if Path(named).is_dir():
        masks = [joined(place, name) for name in all_files(Path(named))]
        # The folder of the masks may hold that of the pictures.
        masks = [name for name in masks if not name.startswith(f"{root.absolute().as_posix()}/")]
    return Listing(root, list(dict.fromkeys([*names, *masks])), masks, query)


def _only_fit(listing: Listing) -> _Fit:
    """Return the one layout that gives every picture a role.

    Layouts with boxes or masks are preferred to those with labels, which may overrule only masks.
    Unlabelled pictures are the last resort.
    """
    reasons: list[str] = []
    fits = _masks_or_boxes(listing, reasons)
    try:
        labelled = _fullest(_recognised(listing, "labels", reasons))
    except InputError:
        if not fits:
            raise
        labelled = []
    if fits and fits[0].annotation == "boxes":
        _refuse_few_boxes(listing, fits[0].manifest, labelled)
    elif not fits or any(each.overrules(own, fits[0].manifest) for each, own, _ in labelled):
        fits = labelled
    if not fits and not reasons:
        fits = _recognised(listing, "nothing", reasons)
    if not fits and not listing.pictures:
        raise InputError(
            f"holds no images or arrays (found: {listed(listing.names, 5) or 'nothing'}); give a "
            "folder of pictures or of idx files, or any other file by its own path",
            file=listing.root,
        )
    if len(whole := [fit for fit in fits if _explains_all(fit, listing, reasons)]) > 1:
        read = [f"{each.name} ({min(own.annotation_files, default='.')})" for each, own, _ in whole]
        reasons = [f"fits several layouts: {listed(read)}; name one with --{listing.query.sought}"]
    if len(whole) != 1:
        raise NoLayoutError(listing, reasons)
    return whole[0]


def _masks_or_boxes(listing: Listing, reasons: list[str]) -> list[_Fit]:
    """Return the fitting layouts that have masks, if those are wanted, or else those with boxes."""
    wanted = listing.query.wanted
    masks, drawn = (_recognised(listing, kind, reasons) for kind in ("masks", "boxes"))
    masks += [fit._replace(annotation="masks") for fit in drawn if fit.manifest.has_outlines]
    if "masks" in wanted and masks:
        return _fullest(masks)
    if drawn and "boxes" not in wanted:
        reasons.append("holds boxes alone, which cannot teach segmentation; give --task detection")
        return []
    for fit in drawn:
        fit.manifest.left_out.update(dict.fromkeys(find_masks(listing), "a mask"))
    return _fullest(drawn)


def _refuse_few_boxes(listing: Listing, boxes: Manifest, labelled: list[_Fit]) -> None:
    """Refuse to choose between the classes of many pictures and the boxes of a few."""
    count = len({row.image for row in boxes.rows if row.mask})
    if any(len(fit.manifest.inputs) > 2 * count for fit in labelled):
        reason = (
            f"only {counted(count, 'picture')} have boxes; give --task detection to learn those, "
            "or --task classification to learn the classes of all"
        )
        raise NoLayoutError(listing, [reason])


def _fullest(fits: list[_Fit]) -> list[_Fit]:
    """Return the fits, except any that ignores files which another reads."""
    return [fit for fit in fits if not any(_reads_more(own, fit.manifest) for _, own, _ in fits)]


def _recognised(listing: Listing, annotation: Annotation, reasons: list[str]) -> list[_Fit]:
    """Return the fitting layouts of one kind. Why others nearly fit is appended to `reasons`."""
    wanted = listing.query.wanted
    is_wanted = annotation in wanted or (annotation == "boxes" and "masks" in wanted)
    fits = []
    for layout in LAYOUTS:
        if layout.annotation == annotation and is_wanted:
            try:
                if manifest := layout.read(listing):
                    fits.append(_Fit(layout, manifest, annotation))
            except NearMissError as error:
                reasons.append(str(error))
    return fits


def _explains_all(fit: _Fit, listing: Listing, reasons: list[str]) -> bool:
    """Return whether a layout gives every picture a role, and add the reason if it does not."""
    if strays := [name for name in listing.pictures if not fit.manifest.explains(name)]:
        reasons.append(
            f"as {fit.layout.name}, it has {counted(len(strays), 'picture')} with no role "
            f"({listed(strays, 3)}); move them away, or give the pictures' folder with "
            f"--{listing.query.sought}"
        )
    return not strays


def _reads_more(one: Manifest, other: Manifest) -> bool:
    """Return whether `one` covers all annotation files of `other`, and uses further ones too."""
    reads_all_of_other = all(map(one.explains, other.annotation_files))
    return reads_all_of_other and not all(map(other.explains, one.annotation_files))
