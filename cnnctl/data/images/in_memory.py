"""Pictures that are given in memory: PIL images, open files and the bytes of image files."""

import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnctl.core.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True, eq=False)
class PictureInMemory:
    """A picture that can be read wherever the path of an image file can."""

    name: str
    """What messages and results call the picture."""
    content: "bytes | Image"
    admit: Callable[[int], None] | None = None
    """This is called with the number of pixels before decoding, and may raise to refuse them."""

    def __str__(self) -> str:
        return self.name


PictureSource = str | PictureInMemory
"""The path of an image file, or a picture in memory."""


def pictures_among(inputs: Any, or_paths: bool = False) -> list[PictureSource] | None:
    """Return a Python caller's inputs as picture sources, or None if no picture is in memory.

    The pictures are named `image 0`, `image 1` and so on. With `or_paths`, a list that holds only
    paths is accepted too.
    """
    if type(inputs) is np.ndarray and not inputs.dtype.hasobject:
        return None
    is_series = getattr(inputs, "ndim", 0) == 1 and getattr(inputs.dtype, "hasobject", False)
    items = inputs if is_series or isinstance(inputs, list | tuple) else [inputs]
    if not any(isinstance(x, str | os.PathLike) or _is_picture(x) for x in islice(items, 1)):
        return None
    if not or_paths and not any(map(_is_picture, items)):
        return None
    return [_as_source(item, f"image {index}") for index, item in enumerate(items)]


def _is_picture(item: Any) -> bool:
    # An isinstance check for PIL images would make every caller wait for Pillow's import.
    return isinstance(item, bytes | bytearray | memoryview | io.IOBase) or hasattr(item, "getexif")


def _as_source(item: Any, name: str) -> PictureSource:
    try:
        if not _is_picture(item):
            return os.fsdecode(item)
        if isinstance(item, io.IOBase):
            item = item.getvalue() if isinstance(item, io.BytesIO) else item.read()
        return PictureInMemory(name, item if hasattr(item, "getexif") else bytes(item))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot be read: {error}", file=name) from error


@contextmanager
def saved_pictures(pictures: list[PictureSource]) -> Iterator[Path]:
    """Yield a temporary folder of the pictures, so that they can be evaluated as a data set."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="cnnctl-", ignore_cleanup_errors=True) as temporary:
        folder = _save(pictures, Path(temporary), "image")
        try:
            yield folder
        except InputError as error:
            error.file = error.file and without_folder(str(error.file), folder)
            error.message = without_folder(error.message, folder)
            raise


def save_masks(folder: Path, masks: Any) -> Path:
    """Save masks beside the `folder` of their pictures, and return their own folder."""
    if not (pictures := pictures_among(masks, or_paths=True)):
        raise InputError("must be a mask for each image, as a PIL image or bytes", place="targets")
    return _save(pictures, folder.parent, "mask")


def save_labels(
    folder: Path, count: int, targets: Any, names: list[str]
) -> tuple[Path, dict[str, Any]]:
    """Save the targets of `count` saved pictures as a table, and return its path and config keys.

    `names` are the model's outputs, which become the columns if each target is a row of numbers.
    """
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
            record = {"image file": f"{index}.png"} | dict(zip(columns, cells, strict=True))
            file.write(json.dumps(record, default=str) + "\n")
    return path, {"file": "image file", "target": columns, "folder": str(folder)}


def without_folder(text: str, folder: Path) -> str:
    """Return a message with names such as `image 0` in place of the temporary files' paths."""
    if str(folder.parent) not in text:
        return text
    text = text.replace(f"{folder}{os.sep}", f"{folder.name.removesuffix('s')} ")
    text = text.replace(str(folder), folder.name).replace(f"{folder.parent}{os.sep}", "")
    return text.replace(".png", "").replace(".jsonl", "")


def _save(pictures: list[PictureSource], parent: Path, noun: str) -> Path:
    from cnnctl.data.images.picture_files import reading

    folder = parent / f"{noun}s"
    folder.mkdir()
    for index, picture in enumerate(pictures):
        with reading(picture, f"{noun} {index}") as file:
            # The extension need not be true, since a file's first bytes tell its format.
            (folder / f"{index}.png").write_bytes(file.read())
    return folder
