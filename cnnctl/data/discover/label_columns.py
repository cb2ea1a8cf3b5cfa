"""Finding a table's column of image names, the folder of those images, and the label columns.

Throughout, `columns` holds sampled cells of each column, and a column is known by its position.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.files import folded
from cnnctl.core.text import listing
from cnnctl.data.collection import SplitName, letter_words, split_of
from cnnctl.data.discover.name_matching import names_picture, readings, without_zeros
from cnnctl.data.images.folders import entries, is_image_name
from cnnctl.data.tables.numbers import is_number
from cnnctl.data.tables.suspects import ID_WORDS, SUBJECT_WORDS
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.uses import LABEL_WORDS

SEARCHED_COLUMNS = 50
SEARCHED_FOLDERS = 60
SAMPLED_NAMES = 1000
IMAGE_WORDS = {"image", "images", "img", "imgs", "photos", "pictures"}
LABEL_NAMES = {*LABEL_WORDS, "classes", "category", "categories", "choice", "tag", "tags"}
BOOKKEEPING_WORDS = {"width", "height", "fold", "index", "column", "unnamed"}
NO_LABEL_WORDS = ID_WORDS | SUBJECT_WORDS | BOOKKEEPING_WORDS


def find_file_column(
    table: Table, columns: list[list[str]], inputs: Sequence[int], split: SplitName
) -> tuple[int, Path] | None:
    """Return the column among `inputs` that names images, with their folder, or else None."""
    home = table.path.parent
    listings = _image_listings(home)
    # Row numbers match `0.png`, `1.png` by chance, so whole names come first.
    for position in sorted(
        inputs[:SEARCHED_COLUMNS], key=lambda p: not any(map(names_picture, columns[p][:1]))
    ):
        step = 1 + len(columns[position]) // SAMPLED_NAMES
        cells = [cell.replace("\\", "/") for cell in columns[position][::step]]
        has_suffixes = sum(map(names_picture, cells)) > len(cells) / 2
        has_folders = sum("/" in cell for cell in cells) > len(cells) / 2
        are_there = (os.path.isfile(home / cell) for cell in cells)  # noqa: PTH113 (never raises)
        if has_suffixes and has_folders and sum(are_there) > len(cells) / 2:
            return position, home
        held = _held(cells, listings)
        found = set().union(*held.values())
        if has_folders and found:
            parents = {folded(f"/{readings(cell)[-1]}".split("/")[-2]) for cell in cells}
            named = {each: held[each] for each in held if folded(each.name) in parents}
            if len(parents) > 1 and len(named) > 1:  # The paths tell their folders apart.
                return position, home
            held = named if set().union(*named.values()) == found else held
        # Names without extensions match by chance, so they must be distinct and nearly all found.
        is_bare = len(found) > 0.9 * len(cells) and (len(inputs) <= 3 or not cells[0].isdecimal())
        if is_bare or (has_suffixes and listings):
            return position, _choose_folder(held, found, table.path, split)
        if has_suffixes and len(inputs) == 1:
            raise InputError(
                f"names images, such as {cells[0]}, but there are none in or below its folder; "
                "move it next to their folder, or write their paths from where it is",
                file=table.path,
            )
    return None


def _held(cells: list[str], listings: dict[Path, set[str]]) -> dict[Path, set[str]]:
    """Return, for each folder, the cells that name one of the images in it."""
    ends = {
        cell: {without_zeros(folded(path.rpartition("/")[2])) for path in readings(cell)}
        for cell in set(cells)
    }
    return {
        folder: {cell for cell in ends if not ends[cell].isdisjoint(names)}
        for folder, names in listings.items()
    }


def _choose_folder(
    held: dict[Path, set[str]], found: set[str], table: Path, split: SplitName
) -> Path:
    """Choose the folder that holds most named images, or the table's own if they are scattered."""
    ranks = {
        folder: _rank(folder, table, split)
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


def _rank(folder: Path, table: Path, split: SplitName) -> tuple[bool, ...]:
    """Score how well a folder's name suits the table, as `train/` suits `train.csv`."""
    path = str(folder.relative_to(table.parent))
    words, own_split = set(letter_words(path)), split_of(table.stem) or split
    return (
        split_of(path) == own_split,
        split_of(path) is None,
        bool(words & set(letter_words(table.stem))),
        folder == table.parent,
        bool(words) and words <= IMAGE_WORDS,
    )


def _image_listings(home: Path) -> dict[Path, set[str]]:
    """List the images in the folders near `home`, by name with and without the extension."""
    listings, waiting = {}, [home]
    for folder in waiting:
        folders, files = entries(folder)
        if images := [without_zeros(folded(name)) for name in files if is_image_name(name)]:
            listings[folder] = {*images, *(name.rpartition(".")[0] for name in images)}
        readable = (folder / name for name in folders if _can_list(folder / name))
        waiting += list(readable)[: SEARCHED_FOLDERS - len(waiting)]
    return listings


def _can_list(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


def obvious_labels(table: Table, columns: list[list[str]], file: int) -> list[int]:
    """Return the columns that label the images named in column `file`, or none if in doubt."""
    others = [p for p, cells in enumerate(columns) if p != file and any(cells)]
    if answers := table.file.answer_columns:  # Only Label Studio's answers can be labels.
        others = [position for position in others if position in answers]
    words = {position: letter_words(table.names[position]) for position in others}
    if len(others) > 1 and all(set(columns[position]) <= {"0", "1"} for position in others):
        return [p for p in others if words[p] != ["unlabeled"] or "1" in columns[p]]
    if not table.has_header:  # The four numbers of a bounding box may follow the label.
        return others[:1] if len(others) == 1 or (len(others) == 5 and file == 0) else []
    named = [position for position in others if LABEL_NAMES.intersection(words[position])]
    plain = [position for position in named if words[position] in (["label"], ["labels"])]
    if answers and len(named) > 1:
        return []
    spelt = [position for position in named if "id" not in words[position]]
    rest = [
        position
        for position in others
        if not NO_LABEL_WORDS.intersection(words[position])
        and not all(map(split_of, set(columns[position])))
        and (
            len(set(columns[position])) <= len(columns[file]) / 2 or is_number(columns[position][0])
        )
    ]
    return next((each for each in (plain, named, spelt, named or rest) if len(each) == 1), [])
