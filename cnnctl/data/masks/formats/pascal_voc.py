"""Reading the boxes in the XML file that Pascal VOC and LabelImg save for each picture."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from cnnctl.data.masks.formats.text import read_text
from cnnctl.data.masks.mask import DrawnShape, Mask
from cnnctl.data.masks.shapes import box_shape, is_set


def read_pascal_voc(path: Path) -> Mask:
    """Return the boxes of a file. Its `<filename>` is not read, since it is often out of date."""
    try:
        root = fromstring(read_text(path).lstrip())
    except ParseError as error:
        raise ValueError(str(error)) from error
    height, width = (int(_number(root, f"size/{key}", "0")) for key in ("height", "width"))
    return Mask((str(path),), tuple(map(_shape, root.findall("object"))), (height, width))


def _shape(entry: Element) -> DrawnShape:
    sides = [_number(entry, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
    start, end = np.reshape(sides, (2, 2))
    shape = box_shape(entry.findtext("name", "").strip(), start, end - start)
    return shape._replace(is_ignored=is_set(entry.findtext("difficult")))


def _number(parent: Element, key: str, default: str = "") -> float:
    if not (text := parent.findtext(key, "").strip() or default):
        raise KeyError(key)
    return float(text.replace(",", "."))
