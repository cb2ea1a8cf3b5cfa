"""Finding the column of a table that names images, and the folder that they are in."""

import os
from collections.abc import Sequence
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.data.collection import Role, letter_words, role_of
from cnnctl.data.images.folders import entries, is_image_name
from cnnctl.data.tables.table import Table

SEARCHED_COLUMNS = 50
SEARCHED_FOLDERS = 60
SAMPLED_NAMES = 1000
IMAGE_WORDS = {"image", "images", "img", "imgs", "photos", "pictures"}


def find_file_column(
    table: Table, columns: list[list[str]], inputs: Sequence[int], role: Role
) -> tuple[int, Path] | None:
    """The column that names images near the table of this part, and their folder."""
    home = table.path.parent
    listings = _image_listings(home)
    for position in inputs[:SEARCHED_COLUMNS]:
        step = 1 + len(columns[position]) // SAMPLED_NAMES
        cells = [cell.replace("\\", "/") for cell in columns[position][::step]]
        has_suffixes = sum(map(is_image_name, cells)) > len(cells) / 2
        if has_suffixes and sum("/" in cell for cell in cells) > len(cells) / 2:
            if sum(map(os.path.isfile, (home / cell for cell in cells))) > len(cells) / 2:
                return position, home
            cells = [cell.rpartition("/")[2] for cell in cells]
        wanted = {cell.casefold() for cell in cells}
        held = {folder: wanted & names for folder, names in listings.items()}
        found = set().union(*held.values())
        # Bare numbers match by chance, so they must be distinct and nearly all be found.
        is_bare = len(found) > 0.9 * len(cells) and (len(inputs) <= 3 or not cells[0].isdecimal())
        if is_bare or (has_suffixes and listings):
            return position, _choose_folder(held, found, table.path, role)
        if has_suffixes and len(inputs) == 1:
            raise InputError(
                f"names images, such as {cells[0]}, but there are none in or below its folder; "
                "move it next to their folder, or write their paths from where it is",
                file=table.path,
            )
    return None


def _choose_folder(held: dict[Path, set[str]], found: set[str], table: Path, role: Role) -> Path:
    """The one folder with most of the names, or the table's own if they are spread below it."""
    ranks = {
        folder: _likeness(folder, table, role)
        for folder, names in held.items()
        if len(names) > len(found) / 2
    }
    best = [folder for folder, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise InputError(
            f"names images that are in each of {listing(best, 4)}; write their folder before "
            "each name, or move the table into the one that is meant",
            file=table,
        )
    if not best or any(names - held[best[0]] for each, names in held.items() if each not in ranks):
        return table.parent
    return best[0]


def _likeness(folder: Path, table: Path, role: Role) -> tuple[bool, ...]:
    """`train/1.png` and `test/1.png` may both be there, and only one has this table's labels."""
    path = str(folder.relative_to(table.parent))
    words, own_role = set(letter_words(path)), role_of(table.stem) or role
    return (
        role_of(path) == own_role,
        role_of(path) is None,
        bool(words & set(letter_words(table.stem))),
        folder == table.parent,
        bool(words) and words <= IMAGE_WORDS,
    )


def _image_listings(home: Path) -> dict[Path, set[str]]:
    """The names, with and without their extension, of the images in the folders near `home`."""
    listings, waiting = {}, [home]
    for folder in waiting:
        folders, files = entries(folder)
        if images := [name.casefold() for name in files if is_image_name(name)]:
            listings[folder] = {*images, *(name.rpartition(".")[0] for name in images)}
        readable = (folder / name for name in folders if _can_list(folder / name))
        waiting += list(readable)[: SEARCHED_FOLDERS - len(waiting)]
    return listings


def _can_list(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)
