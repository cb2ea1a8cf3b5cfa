"""Listing the files in a folder, and telling which of them are pictures."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.labels import natural_key
from cnnctl.data.scans.pictures import is_bare_dicom

READABLE = ("jpg", "jpeg", "jpe", "jfif", "png", "tif", "tiff", "bmp", "webp", "gif", "avif")
HEIF = ("heic", "heif", "hif")
NETPBM = ("pgm", "ppm", "pbm", "pnm")
SCANS = ("dcm", "dicom", "ima", "nii", "nii.gz")
# Pictures that Pillow cannot read are still pictures: they must be reported, not passed over.
UNREADABLE = ("jxl", "jp2", "svg", "psd", "dng", "cr2", "cr3", "nef", "arw")
SUFFIXES = tuple(f".{suffix}" for suffix in READABLE + HEIF + NETPBM + SCANS + UNREADABLE)
SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}
SYSTEM_FILES |= {"$recycle.bin", "system volume information"}
HIDDEN = (".", "~$")
"""The prefixes of hidden files. Excel keeps `~$book.xlsx` beside a workbook that is open."""
_ROOTED = re.compile(r"\\|[A-Za-z]:" if os.name == "nt" else "/")


@dataclass(frozen=True)
class ImageFiles:
    """Image files, named by their paths from `folder` with forward slashes."""

    folder: Path
    names: list[str]

    def __str__(self) -> str:
        return str(self.folder)

    def paths(self) -> list[str]:
        """Return the path by which each file can be opened."""
        # Making 60,000 Path objects would take longer than reading the cache, so text is joined.
        prefix = "" if self.folder == Path() else str(self.folder).rstrip(os.sep) + os.sep
        names = (name.replace("/", os.sep) for name in self.names)
        return [name if _ROOTED.match(name) else prefix + name for name in names]


def is_image_name(name: str) -> bool:
    """Return whether a name has the extension of a picture, even of one that cannot be read."""
    return name.lower().endswith(SUFFIXES)


def is_picture(folder: Path, name: str) -> bool:
    """Return whether a file is named as a picture, or is DICOM without an extension."""
    return is_image_name(name) or is_bare_dicom(os.path.join(folder, name))  # noqa: PTH118


def entries(folder: Path | str) -> tuple[list[str], list[str]]:
    """Return the visible folders and files in a folder, in natural order."""
    folders: list[str] = []
    files: list[str] = []
    try:
        with os.scandir(folder) as found:
            for entry in found:
                if not entry.name.startswith(HIDDEN) and entry.name.lower() not in SYSTEM_FILES:
                    (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise InputError(f"cannot be listed: {error.strerror}", file=folder) from error
    return _in_natural_order(folders), _in_natural_order(files)


def _in_natural_order(names: list[str]) -> list[str]:
    # Two quick sorts bring most names nearly into order, and so spare the slow one its work.
    return sorted(sorted(sorted(names), key=len), key=natural_key)


def _walk(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
    """Yield the files below a folder. The last of `above` is its real path."""
    folders, files = entries(folder)
    yield from (prefix + name for name in files)
    for name in folders:
        # Paths are kept as text here, since a set may have a folder for every picture.
        real = os.path.join(above[-1], name)  # noqa: PTH118
        real = os.path.realpath(real) if os.path.islink(real) else real  # noqa: PTH114
        if real not in above:  # A link may lead back to a folder above.
            yield from _walk(f"{folder}{os.sep}{name}", f"{prefix}{name}/", (*above, real))


def all_files(folder: Path) -> list[str]:
    """Return the visible files in and below a folder, in natural order."""
    return list(_walk(str(folder), "", (os.path.realpath(folder),)))


def find_images(folder: Path, reporter: Reporter) -> ImageFiles:
    """Return every image in and below a folder, in natural order."""
    images: list[str] = []
    others: list[str] = []
    for name in all_files(folder):
        (images if is_picture(folder, name) else others).append(name)
    if images and others:
        reporter.notice(
            f"{folder}: passed over {counted(len(others), 'file')} not named as an image: "
            f"{listing(others, 3)}"
        )
    return ImageFiles(folder, images)
