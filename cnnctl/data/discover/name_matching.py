"""Matching the names in a table to image files, even if they were written on another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import unquote

from cnnctl.core.errors import InputError
from cnnctl.core.files import folded
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.collection import split_of
from cnnctl.data.images.folders import ImageFiles, find_images, is_image_name
from cnnctl.data.labels import natural_key

Parts = tuple[str, ...]

LOCAL_FILE_QUERY = re.compile(r"/data/local-files/?\?d=([^&]*)")
UPLOAD_PREFIX = re.compile(r"(/upload/(?:[0-9]+/)?)[0-9a-f]{8}-(?=[^/]+$)")
"""Label Studio serves local files by that query, and gives uploaded files this prefix."""
NUMBER = re.compile(r"0*([0-9]+?)(?:\.0)?(\.[a-z]\w*)?")


def readings(name: str) -> list[str]:
    """Return the paths that a cell may mean, the most literal first. No URL is fetched."""
    found = [name := name.replace("\\", "/").removeprefix("./")]
    if query := LOCAL_FILE_QUERY.search(name):
        name = query[1]
    elif "://" in name:
        name = re.split("[?#]", name)[0]
    found.append(name := unquote(name).replace("\\", "/"))
    if UPLOAD_PREFIX.search(name):
        found.append(UPLOAD_PREFIX.sub(r"\1", name))
    return list(dict.fromkeys([*found, found[-1].replace("+", " ")]))


def names_picture(cell: str) -> bool:
    """Return whether a cell is the name, path or URL of an image file."""
    return any(map(is_image_name, readings(cell)))


def without_zeros(name: str) -> str:
    """Return `007.png` as `7.png` and `7.0` as `7`, since spreadsheets and pandas change IDs so."""
    return f"{number[1]}{number[2] or ''}" if (number := NUMBER.fullmatch(name)) else name


def _as_uploaded(name: str) -> str:
    """Return `part (1).png` as `part_1.png`, which is how Label Studio stores an upload."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def match_names(folder: Path, wanted: Sequence[str], reporter: Reporter) -> ImageFiles:
    """Return the image in or below `folder` that each of a table's file names refers to.

    A name that fits none is kept, to be reported with the unreadable images.
    """
    present = find_images(folder, Reporter()).names
    names = find_names(folder, wanted, present)
    if unused := sorted(set(present).difference(names), key=natural_key):
        reporter.notice(
            f"{folder}: left out {counted(len(unused), 'image')} that the table does not name: "
            f"{listing(unused, 3)}"
        )
    return ImageFiles(folder, names)


def find_names(folder: Path, wanted: Sequence[str], present: list[str]) -> list[str]:
    """Return the file among those `present` in a folder that each name means, or else the name."""
    exact = set(present)
    if exact.issuperset(wanted):
        return list(wanted)
    finder = _FileFinder(folder, present, exact.intersection(wanted))
    found = {name: finder.find(name) for name in dict.fromkeys(wanted) if name not in exact}
    return [found.get(name, name) for name in wanted]


def listed_names(path: Path) -> list[str]:
    """Read a text file that names a picture on each line."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise InputError("is neither a folder nor a list of names in UTF-8", file=path) from error
    return list(dict.fromkeys(line.strip() for line in lines if line.strip()))


class _FileFinder:
    """Finds the file whose path has the longest ending in common with a name."""

    def __init__(self, folder: Path, present: list[str], taken: set[str]) -> None:
        self._folder = folder
        self._present = set(present)
        self._folded = set(map(folded, present))
        self._above = _parts(folder.resolve().name)
        self._parts = {name: self._above + _parts(name) for name in present}
        self._folders = {part for parts in self._parts.values() for part in parts[:-1]}
        self._endings: dict[Callable[[str], str], dict[Parts, list[str]]] = {}
        self._named_as = {name: name for name in taken}

    def find(self, name: str) -> str:
        """Return the file that a name means, or the name itself if no file fits."""
        paths = readings(name)
        for path in paths:
            if path in self._present or self._is_unlisted(path):
                return path
        is_upload = any(map(UPLOAD_PREFIX.search, paths))
        for spelling in (str, without_zeros, _as_uploaded if is_upload else str):
            for path in paths:
                if fits := self._fits(_parts(path), spelling):
                    return self._claim(name, self._only_fit(name, path, fits))
        return paths[0]

    def _is_unlisted(self, path: str) -> bool:
        """Return whether a file exists but is not among the known files, in any letter case."""
        return folded(path) not in self._folded and os.path.isfile(self._folder / path)  # noqa: PTH113

    def _fits(self, parts: Parts, spelling: Callable[[str], str]) -> list[str]:
        """Return the files that share the longest ending with a path.

        `spelling` normalises the file names before they are compared.
        """
        endings = self._index(spelling)
        parts = (*parts[:-1], *map(spelling, parts[-1:]))
        for start in range(len(parts)):
            if fits := endings.get(parts[start:]):
                shared = len(parts) - start
                other = parts[start - 1] if start else None
                return [name for name in fits if not self._is_elsewhere(name, shared, other)]
        return []

    def _is_elsewhere(self, name: str, shared: int, other: str | None) -> bool:
        """Return whether the folders rule out a file that shares a name's last `shared` parts.

        `other` is the name's next folder. `cat/1.png` is not `dog/1.png` if there is a folder
        `cat`, and nothing in `test` is in `train`.
        """
        if other is None or len(own := self._parts[name]) <= shared:
            return False
        splits = {split_of(other), split_of(own[-shared - 1])}
        is_below = len(own) - shared > len(self._above)
        is_beside = is_below and other in self._folders and other not in own[:-shared]
        return is_beside or (len(splits) > 1 and None not in splits)

    def _index(self, spelling: Callable[[str], str]) -> dict[Parts, list[str]]:
        """Return the files by each ending of their paths, with and without the extension."""
        if spelling not in self._endings:
            endings = self._endings[spelling] = defaultdict(list)
            for name, (*folders, last) in self._parts.items():
                for end in {spelling(last), spelling(last.rpartition(".")[0])}:
                    for start in range(len(folders) + 1):
                        endings[(*folders[start:], end)].append(name)
        return self._endings[spelling]

    def _only_fit(self, name: str, path: str, fits: list[str]) -> str:
        """Return the one file among `fits` that a name means, and refuse an ambiguous name."""
        if len(fits) > 1:  # An exact match of a file's whole path beats a looser one.
            fits = [fit for fit in fits if f"/{path}".endswith(f"/{fit}")] or fits
        if len(fits) > 1:
            raise InputError(
                f"the name {name!r} fits {listing(fits, 4)}; write the whole path in the table, or "
                'name the folder that is meant, as the source\'s "folder" or on the command line',
                file=self._folder,
            )
        return fits[0]

    def _claim(self, name: str, file: str) -> str:
        """Record that a name means a file, and refuse if a different path already means it."""
        earlier = self._named_as.setdefault(file, name)
        if earlier != name:
            one, other = (_parts(readings(each)[0]) for each in (earlier, name))
            stems = {last.rpartition(".")[0] or last for last in (one[-1], other[-1])}
            folders = zip(one[-2::-1], other[-2::-1], strict=False)
            if len(stems) > 1 or any(first != second for first, second in folders):
                raise InputError(
                    f"the names {earlier!r} and {name!r} both fit only {file}; add the missing "
                    "image, or write the same path for both",
                    file=self._folder,
                )
        return file


def _parts(path: str) -> Parts:
    """Return the components of a path, normalised so that letter case does not matter."""
    return tuple(part for part in folded(path).split("/") if part not in ("", ".", ".."))
