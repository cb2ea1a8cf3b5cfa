"""Whether masks with a palette mean their indices or their colours."""

from collections.abc import Sequence
from dataclasses import replace

from cnnctl.core.errors import InputError
from cnnctl.data.masks.census import Census
from cnnctl.data.masks.coding import COLOUR, Mark, key_of
from cnnctl.data.masks.edges import MANY_BLENDS


def by_index(files: list[Census]) -> tuple[list[Census], dict[int, int]]:
    """If indices in a palette are the marks: the files with those as keys, and their colours."""
    entries = {
        entry
        for file in files
        if file.form == "palette"
        for entry in zip(file.indices, file.keys, strict=True)
    }
    palette = dict(sorted(entries))
    colours = {colour for _, colour in entries}
    # A palette made to fit each file gives an index several colours; but so does a random one.
    is_random = len(files) > 3 and len(colours) >= len(palette) + len(files) - 1
    is_reordered = len(palette) < len(entries) and not is_random
    is_shades = all(index == colour for index, colour in entries)
    is_blurred = any(
        len(file.keys) > MANY_BLENDS and 2 * file.flat.count(0) > len(file.keys) for file in files
    )
    if is_reordered or is_shades or is_blurred:
        return files, {}
    indices = {colour: index for index, colour in palette.items()}
    renamed = []
    for file in files:
        if file.form == "palette":
            renamed.append(replace(file, keys=file.indices))
        elif file.form != "colour" and not file.is_lossy and palette.keys() >= set(file.keys):
            renamed.append(file)
        elif colours.issuperset(file.keys):
            renamed.append(replace(file, keys=[indices[key] for key in file.keys]))
        else:
            return files, {}
    return renamed, palette


def void_keys(void: Sequence[Mark], palette: dict[int, int]) -> set[int]:
    """With a palette, a colour stands for the indices that have it."""
    keys = set()
    for mark in void:
        try:
            key = key_of(mark)
        except ValueError as error:
            raise InputError(str(error), place="data.void") from None
        is_shade = key not in palette and max(palette.values(), default=0) < COLOUR
        is_colour = is_shade or not str(mark).strip().isdigit()
        indices = {index for index, colour in palette.items() if is_colour and colour == key}
        keys |= indices or {key}
    return keys
