"""The files of a source, which are listed once and then shown to every layout."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cnnctl.data.images.folders import is_image_name


@dataclass(frozen=True)
class Listing:
    """The visible files in and below a folder, in natural order.

    A name is a path from `root` with forward slashes, or an absolute path if it lies elsewhere.
    """

    root: Path
    names: list[str]
    named_masks: list[str] | None = None
    """The files among `names` that the user gave as `masks`, or None if none were given."""

    @cached_property
    def pictures(self) -> list[str]:
        """The names of the picture files, which include any masks that are pictures."""
        return list(filter(is_image_name, self.names))

    @cached_property
    def by_folder(self) -> dict[str, list[str]]:
        """The names of the files that lie directly in each folder. The root is called ""."""
        folders = defaultdict(list)
        for name in self.names:
            folders[parent(name)].append(name)
        return dict(folders)

    def annotation_files(self, *suffixes: str) -> list[str]:
        """Return the files with these endings, but only the named masks if the user gave any."""
        names = self.names if self.named_masks is None else self.named_masks
        return [name for name in names if name.lower().endswith(suffixes)]


def parent(name: str) -> str:
    """Return the folder of a name, which is "" for the root."""
    return name.rpartition("/")[0]


def basename(name: str) -> str:
    """Return a name without its folders."""
    return name.rpartition("/")[2]


def stem(name: str) -> str:
    """Return a name without its folders and its last extension."""
    return basename(name).rpartition(".")[0]


def joined(folder: str, name: str) -> str:
    """Return the name of a file in a folder, which may be the root."""
    return f"{folder}/{name}" if folder else name


def inside(folder: str, names: list[str]) -> list[str]:
    """Return the names that lie in or below a folder."""
    prefix = joined(folder, "")
    return [name for name in names if name.startswith(prefix)]
