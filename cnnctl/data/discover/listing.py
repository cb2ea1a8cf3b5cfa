"""The file names in a data folder, and helpers for working with them.

The folder is listed once, and each layout (a reader of one arrangement, such as a folder per class)
then inspects the same `Listing`.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from cnnctl.data.collection import Annotation
from cnnctl.data.config import SourceConfig
from cnnctl.data.images.folders import is_picture


@dataclass(frozen=True)
class Query:
    """What the caller wants to find in a data folder."""

    wanted: Sequence[Annotation] = ("labels", "masks", "boxes")
    """The kinds of annotation that the caller can use."""
    source: SourceConfig = field(default_factory=lambda: SourceConfig(inputs="."))
    """The config's entry for this data, with options such as the `target` of its label tables."""
    trained_targets: Sequence[str] = ()
    """The target columns of the table that a model was trained on."""

    @property
    def is_open(self) -> bool:
        """Whether both labels and masks would do, so that the files must decide the task."""
        return "labels" in self.wanted and "masks" in self.wanted

    @property
    def named(self) -> str | None:
        """The file or folder that the user gave as `masks` or `boxes`."""
        return self.source.masks or self.source.boxes

    @property
    def sought(self) -> Annotation:
        """What messages call the annotations, and the option and key that name them."""
        return "boxes" if self.wanted == ("boxes",) else "masks"


@dataclass(frozen=True)
class Listing:
    """The visible files in and below a folder, in natural order.

    A name is a path from `root` with forward slashes, or an absolute path if it lies elsewhere.
    """

    root: Path
    names: list[str]
    named_masks: list[str] | None = None
    """The files among `names` that the user gave as `masks` or `boxes`, if any were given."""
    query: Query = field(default_factory=Query)

    @cached_property
    def pictures(self) -> list[str]:
        """The names of the picture files, which include any masks that are pictures."""
        return [name for name in self.names if is_picture(self.root, name)]

    @cached_property
    def others(self) -> list[str]:
        """The names of the files that are not pictures."""
        return list(filterfalse(set(self.pictures).__contains__, self.names))

    @cached_property
    def by_folder(self) -> dict[str, list[str]]:
        """The names of the files that lie directly in each folder. The root is called ""."""
        return grouped_by_folder(self.names)

    @cached_property
    def _pictures_by_folder(self) -> dict[str, list[str]]:
        return grouped_by_folder(self.pictures)

    @cached_property
    def _subfolders(self) -> dict[str, dict[str, None]]:
        below: dict[str, dict[str, None]] = defaultdict(dict)
        for folder in filterfalse(os.path.isabs, self.by_folder):
            while folder and folder not in below[parent(folder)]:
                below[parent(folder)][folder] = None
                folder = parent(folder)
        return below

    def subfolders(self, folder: str) -> list[str]:
        """Return the folders that lie directly in a folder and hold any file."""
        return list(self._subfolders.get(folder, ()))

    def pictures_in(self, folder: str) -> list[str]:
        """Return the pictures that lie directly in a folder."""
        return self._pictures_by_folder.get(folder, [])

    def pictures_below(self, folder: str) -> list[str]:
        """Return the pictures in a folder and in all its subfolders."""
        inner = (name for each in self.subfolders(folder) for name in self.pictures_below(each))
        return [*self.pictures_in(folder), *inner]

    def unwrapped(self, folder: str = "") -> str:
        """Descend through folders that only wrap one other folder, as unpacked archives have."""
        while len(below := self.subfolders(folder)) == 1 and self.subfolders(below[0]):
            if self.pictures_in(folder):
                break
            folder = below[0]
        return folder

    def annotation_files(self, *suffixes: str) -> list[str]:
        """Return the files with these endings, but only the named masks if the user gave any."""
        names = self.names if self.named_masks is None else self.named_masks
        return [name for name in names if name.lower().endswith(suffixes)]

    def name_of(self, path: Path) -> str:
        """Return the name by which a file or folder is known in this listing."""
        return name_from(self.root, path)


def name_from(root: Path, path: Path) -> str:
    """Return a path relative to `root`, or as an absolute one if it lies outside."""
    # Links are not followed, since the listing has their own names.
    root, path = Path(os.path.normpath(root.absolute())), Path(os.path.normpath(path.absolute()))
    name = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
    return "" if name == "." else name


def parent(name: str) -> str:
    """Return the folder of a name, which is "" for the root."""
    return name.rpartition("/")[0]


def basename(name: str) -> str:
    """Return a name without its folders."""
    return name.rpartition("/")[2]


def stem(name: str) -> str:
    """Return a name without its folders and its extension, of which `.nii.gz` is one."""
    name = basename(name).removesuffix(".gz")
    return name.rpartition(".")[0] or name


def joined(folder: str, name: str) -> str:
    """Return the name of a file in a folder, which may be the root."""
    return f"{folder}/{name}" if folder else name


def inside(folder: str, names: Iterable[str]) -> list[str]:
    """Return the names that lie in or below a folder."""
    prefix = joined(folder, "")
    return [name for name in names if name.startswith(prefix)]


def below(folder: str, name: str) -> str:
    """Return a name relative to a folder that holds it."""
    return name.removeprefix(joined(folder, ""))


def common_folder(names: Sequence[str]) -> str:
    """Return the deepest folder that holds all of these files."""
    return parent(os.path.commonprefix(names))  # noqa: RUF071 (`parent` drops a partial name)


def grouped_by_folder(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the names that lie directly in each folder."""
    folders = defaultdict(list)
    for name in names:
        folders[parent(name)].append(name)
    return dict(folders)
