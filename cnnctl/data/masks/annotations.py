"""Telling which tool wrote an annotation file, and reading it."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from cnnctl.core.errors import InputError
from cnnctl.data.masks.formats.box_table import holds_boxes, read_box_table
from cnnctl.data.masks.formats.coco import read_coco
from cnnctl.data.masks.formats.label_studio import read_label_studio
from cnnctl.data.masks.formats.labelme import read_labelme
from cnnctl.data.masks.formats.pascal_voc import read_pascal_voc
from cnnctl.data.masks.formats.run_lengths import holds_run_lengths, read_run_lengths
from cnnctl.data.masks.formats.yolo import class_names, read_yolo
from cnnctl.data.masks.mask import Mask
from cnnctl.data.tables.formats.label_studio import decoded_cells

Format = Literal[
    "COCO", "LabelMe", "Label Studio", "Pascal VOC", "run-length", "table of boxes", "YOLO"
]

ANY_PICTURE = ""
"""A file about one picture has its mask under this name."""
REGION_KEYS = (
    b'"points"',
    b'"vertices"',
    b'"rle"',
    b'"imageDataURL"',
    b'"radiusX"',
    b'"original_width"',
    b'"rectanglelabels"',
)
"""A Label Studio export without any of these is a table of labels."""
SNIFFED_BYTES = {".json": -1, ".csv": 1 << 20, ".tsv": 1 << 20, ".xml": 1 << 12}
VOC_ROOT = re.compile(rb"<annotation[\s>]")
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)


def is_annotation_name(name: str) -> bool:
    """Return whether a mask's name is that of an annotation file, and not of a picture."""
    return name.lower().endswith((".json", ".txt", ".csv", ".tsv", ".xml"))


def format_of(path: Path) -> Format | None:
    """Return the format of a JSON, CSV or XML file of annotations, or None for any other file."""
    try:
        with path.open("rb") as file:
            text = file.read(SNIFFED_BYTES.get(path.suffix.lower(), 0))
    except OSError:
        return None
    text = text.removeprefix(BOM_UTF8).replace(b"\0", b"")  # UTF-16 then has the same keys.
    if path.suffix.lower() == ".xml":
        return "Pascal VOC" if VOC_ROOT.search(text) else None
    has_regions = any(key in text for key in REGION_KEYS)
    if path.suffix.lower() in (".csv", ".tsv"):
        if has_regions and b"annotation_id" in text:
            return "Label Studio"
        if holds_run_lengths(head := text.decode("utf-8-sig", "replace")):
            return "run-length"
        return "table of boxes" if holds_boxes(head) else None
    # Looking for keys is many times quicker than parsing, and `read_annotations` does the rest.
    if text.lstrip().startswith(b"["):
        is_export = any(key in text for key in (b'"from_name"', b'"annotation_id"'))
        return "Label Studio" if is_export and has_regions else None
    if all(key in text for key in (b'"images"', b'"annotations"', b'"category_id"')):
        return "COCO"
    return "LabelMe" if b'"shapes"' in text else None


def read_annotations(
    path: Path, yolo_names: Callable[[Path], dict[int, str]] = class_names
) -> dict[str, Mask]:
    """Return the mask of each picture in an annotation file, by the name that it has there.

    A caller that reads many files may pass a cached `yolo_names`.
    """
    name = "COCO, LabelMe or Label Studio"
    try:
        if path.suffix.lower() == ".txt":
            name = "YOLO"
            if not path.exists():  # YOLO needs no file for a picture that shows nothing.
                return {ANY_PICTURE: Mask((), (), is_upright=True, status="empty")}
            return {ANY_PICTURE: read_yolo(path, yolo_names(path.parent))}
        if path.suffix.lower() == ".xml":
            name = "Pascal VOC"
            return {ANY_PICTURE: read_pascal_voc(path)}
        if path.suffix.lower() in (".csv", ".tsv"):
            if (name := format_of(path) or "run-length") == "table of boxes":
                return read_box_table(path)
            rows = _read_csv(path)
            if name == "run-length":
                return read_run_lengths(rows, path)
            return read_label_studio([decoded_cells(row) for row in rows], path)
        content = _read_json(path)
        if isinstance(content, list):
            name = "Label Studio"
            return read_label_studio(content, path)
        if "shapes" in content:
            name = "LabelMe"
            return {ANY_PICTURE: read_labelme(content, path)}
        name = "COCO"
        return read_coco(content, path)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=path) from error
    except MALFORMED as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"is not a {name} file that can be read: {fault}", file=path) from error


def _read_csv(path: Path) -> list[dict[str, str]]:
    import polars

    try:
        table = polars.read_csv(path.read_bytes(), infer_schema=False)
    except polars.exceptions.PolarsError as error:
        raise ValueError(str(error).partition("\n")[0]) from error
    return table.fill_null("").rename(str.strip).to_dicts()


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not JSON in UTF-8: {error}", file=path) from error
