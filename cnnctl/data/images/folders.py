"""Finding image files: in a folder, in class folders, or by the names in a table."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.labels import natural_key

READABLE = ("jpg", "jpeg", "jpe", "jfif", "png", "tif", "tiff", "bmp", "webp", "gif", "avif")
NETPBM = ("pgm", "ppm", "pbm", "pnm")
# Pictures that Pillow cannot read are still pictures: they must be reported, not passed over.
UNREADABLE = ("heic", "heif", "jxl", "jp2", "svg", "psd", "dcm", "dng", "cr2", "cr3", "nef", "arw")
SUFFIXES = tuple(f".{suffix}" for suffix in READABLE + NETPBM + UNREADABLE)
SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}


@dataclass(frozen=True)
class ImageFiles:
    """Images named by their paths from `folder`, with forward slashes."""

    folder: Path
    names: list[str]

    def __str__(self) -> str:
        return str(self.folder)

    def paths(self) -> list[str]:
        # Joining text, because making 60,000 Path objects takes longer than reading the cache.
        prefix = "" if self.folder == Path() else f"{str(self.folder).rstrip('/')}/"
        return [name if name.startswith("/") else prefix + name for name in self.names]


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def entries(folder: Path) -> tuple[list[str], list[str]]:
    """The visible folders and files in a folder, in natural order."""
    folders: list[str] = []
    files: list[str] = []
    try:
        with os.scandir(folder) as found:
            for entry in found:
                if not entry.name.startswith(".") and entry.name.lower() not in SYSTEM_FILES:
                    (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise InputError(f"cannot be listed: {error.strerror}", file=folder) from error
    return sorted(folders, key=natural_key), sorted(files, key=natural_key)


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # a link that leads back up
        return
    folders, files = entries(folder)
    yield from (prefix + name for name in files)
    for name in folders:
        yield from _walk(folder / name, f"{prefix}{name}/", above | {real})


def all_files(folder: Path) -> list[str]:
    """The visible files in and below a folder, in natural order."""
    return list(_walk(folder, "", frozenset()))


def find_images(folder: Path, reporter: Reporter) -> ImageFiles:
    """Every image in and below a folder, in natural order."""
    images: list[str] = []
    others: list[str] = []
    for name in all_files(folder):
        (images if is_image_name(name) else others).append(name)
    if images and others:
        reporter.notice(
            f"{folder}: passed over {counted(len(others), 'file')} not named as an image: "
            f"{listing(others, 3)}"
        )
    return ImageFiles(folder, images)


def unwrap(folder: Path) -> Path:
    """Step into the lone folder that unpacking an archive leaves around the folders of data."""
    for _ in range(8):
        folders, files = entries(folder)
        if len(folders) != 1 or any(map(is_image_name, files)):
            break
        if not entries(folder / folders[0])[0]:
            break
        folder /= folders[0]
    return folder


def class_folders(images: ImageFiles, reporter: Reporter) -> tuple[ImageFiles, list[str]]:
    """The images that lie in a subfolder, and the name of that subfolder for each."""
    names = [name for name in images.names if "/" in name]
    labels = [name.partition("/")[0] for name in names]
    if loose := [name for name in images.names if "/" not in name]:
        reporter.notice(
            f"{images.folder}: left out {counted(len(loose), 'image')} in no class folder: "
            f"{listing(loose, 3)}"
        )
    if empty := sorted(set(entries(images.folder)[0]) - set(labels)):
        reporter.notice(f"{images.folder}: no images, so no class, in {listing(empty)}")
    return ImageFiles(images.folder, names), labels


def match_names(folder: Path, wanted: Sequence[str], reporter: Reporter) -> ImageFiles:
    """Join a table's file names to the images in and below `folder`.

    A name may lack its extension or its folders, or differ in case, as long as one file fits.
    A name that fits none is kept, to be reported with the unreadable images.
    """
    present = find_images(folder, Reporter()).names
    exact = set(present)
    loose: dict[str, list[str]] = defaultdict(list)
    if not exact.issuperset(wanted):
        for name in present:
            spellings = {folded(name), folded(name.rpartition("/")[2])}
            for spelling in spellings | {text.rpartition(".")[0] for text in spellings}:
                loose[spelling].append(name)
    names = [name if name in exact else _match(folder, name, loose) for name in wanted]
    if unused := sorted(exact.difference(names), key=natural_key):
        reporter.notice(
            f"{folder}: left out {counted(len(unused), 'image')} that the table does not name: "
            f"{listing(unused, 3)}"
        )
    return ImageFiles(folder, names)


def _match(folder: Path, name: str, loose: dict[str, list[str]]) -> str:
    name = name.replace("\\", "/").removeprefix("./")
    fits = loose.get(folded(name), [])
    if not fits and not os.path.isfile(folder / name):  # noqa: PTH113 (never raises)
        # Written from a folder above, or on another machine: `C:/me/train/1.png` for `train`.
        fits = loose.get(folded(f"/{name}".rpartition(f"/{folder.name}/")[2]), [])
    if name in fits or not fits:
        return name
    if len(fits) > 1:
        raise InputError(
            f"the name {name!r} fits {listing(fits, 4)}; write the whole path in the table, or "
            'name the folder that is meant, as the source\'s "folder" or on the command line',
            file=folder,
        )
    return fits[0]


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
