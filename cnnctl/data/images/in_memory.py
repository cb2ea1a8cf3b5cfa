"""PIL images and the bytes of image files, saved as files so that they are read as files are."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnctl.core.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
TIFF_MODES = ("CMYK", "F", "I", "I;16B")


def pictures_among(inputs: Any, or_paths: bool = False) -> list[Any] | None:
    """The inputs as a list, if they are a picture in memory or a list that has any."""
    if type(inputs) is np.ndarray and not inputs.dtype.hasobject:
        return None
    is_series = getattr(inputs, "ndim", 0) == 1 and getattr(inputs.dtype, "hasobject", False)
    items = inputs if is_series or isinstance(inputs, list | tuple) else [inputs]
    is_possible = any(
        isinstance(item, str | PathLike) or _is_picture(item) for item in islice(items, 1)
    )
    return list(items) if is_possible and (or_paths or any(map(_is_picture, items))) else None


def _is_picture(item: Any) -> bool:
    # Not isinstance, for which every caller would wait for Pillow.
    return isinstance(item, bytes | bytearray | memoryview | io.IOBase) or hasattr(item, "getexif")


@contextmanager
def saved_pictures(pictures: list[Any]) -> Iterator[Path]:
    """A folder in which they lie in their order. Errors call them `image 0`, `image 1` and on."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="cnnctl-", ignore_cleanup_errors=True) as temporary:
        folder = _save(pictures, Path(temporary), "image")
        try:
            yield folder
        except InputError as error:
            error.file = error.file and without_folder(str(error.file), folder)
            error.message = without_folder(error.message, folder)
            raise


def _save(pictures: list[Any], parent: Path, name: str) -> Path:
    (folder := parent / f"{name}s").mkdir()
    for index, picture in enumerate(pictures):
        try:
            (folder / _file_name(index)).write_bytes(_encoded(picture))
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise InputError(f"cannot be read: {error}", file=f"{name} {index}") from error
    return folder


def save_masks(folder: Path, masks: Any) -> Path:
    """In a folder beside that of their pictures."""
    if not (pictures := pictures_among(masks, or_paths=True)):
        raise InputError("must be a mask for each image, as a PIL image or bytes", place="targets")
    return _save(pictures, folder.parent, "mask")


def _file_name(index: int) -> str:
    return f"{index}.png"  # a format is told by a file's first bytes


def without_folder(text: str, folder: Path) -> str:
    if str(folder.parent) not in text:
        return text
    text = text.replace(f"{folder}{os.sep}", f"{folder.name[:-1]} ").replace(
        str(folder), folder.name
    )
    return text.replace(f"{folder.parent}{os.sep}", "").replace(".png", "").replace(".jsonl", "")


def save_labels(
    folder: Path, count: int, targets: Any, names: list[str]
) -> tuple[Path, dict[str, Any]]:
    """A table beside the folder, and the keys of its source. `names` are the model's outputs."""
    rows = targets.to_numpy() if hasattr(targets, "to_numpy") else targets
    rows = [rows] if isinstance(rows, str) or not hasattr(rows, "__len__") else list(rows)
    if len(rows) != count:
        raise InputError(f"there are {count:,} images and {len(rows):,} targets; give one for each")
    rows = [np.asarray(sorted(row) if isinstance(row, set) else row) for row in rows]
    is_wide = all(row.shape == (len(names),) and row.dtype.kind in "biuf" for row in rows)
    columns = names if is_wide and len(names) > 1 else ["target"]
    path = folder.with_name("targets.jsonl")
    with path.open("w", encoding="utf-8") as file:
        for index, row in enumerate(rows):
            cells = row.astype(float).tolist() if len(columns) > 1 else [row.tolist()]
            record = {"image file": _file_name(index)} | dict(zip(columns, cells, strict=True))
            file.write(json.dumps(record, default=str) + "\n")
    return path, {"file": "image file", "target": columns, "folder": str(folder)}


def _encoded(picture: Any) -> bytes:
    if isinstance(picture, bytes | bytearray | memoryview):
        return bytes(picture)
    if isinstance(picture, io.BytesIO):
        return picture.getvalue()
    if isinstance(picture, io.IOBase):
        return bytes(picture.read())
    if not _is_picture(picture):
        return Path(picture).read_bytes()
    return _own_file(picture) or _lossless(picture)


def _own_file(image: "Image") -> bytes | None:
    """That of an image that is just as it was opened. A file may hold more than Pillow keeps."""
    from PIL import Image

    with suppress(OSError, ValueError, AttributeError):
        if file := getattr(image, "fp", None):
            place = file.tell()
            file.seek(0)
            data: bytes = file.read()
            file.seek(place)
        else:
            data = Path(getattr(image, "filename", "")).read_bytes()
        fresh = Image.open(io.BytesIO(data))
        is_unread = bool(getattr(image, "tile", None))
        if (image.size, image.mode, image.tell()) == (fresh.size, fresh.mode, fresh.tell()) and (
            is_unread or _looks(image) == _looks(fresh)
        ):
            return data
    return None


def _looks(image: "Image") -> tuple[object, ...]:
    return image.tobytes(), image.getpalette(), dict(image.getexif())


def _lossless(image: "Image") -> bytes:
    from PIL import ExifTags, Image

    from cnnctl.data.images.colour_spaces import profile_of
    from cnnctl.data.images.picture_files import exif_orientation

    image.load()
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = exif_orientation(image)
    if image.mode in TIFF_MODES:
        image.copy().save(file, "TIFF", exif=exif, compression="raw")
    else:
        plain = "RGBA" if image.has_transparency_data else "RGB"
        saved = image if image.mode in PNG_MODES else image.convert(plain)
        saved.save(file, "PNG", exif=exif, icc_profile=profile_of(image), compress_level=0)
    return file.getvalue()
