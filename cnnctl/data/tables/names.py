"""From a header's cells to a name for each column."""

from collections.abc import Collection, Sequence
from itertools import count
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing


def column_names(
    cells: Sequence[str], unique: Collection[str], path: Path, reporter: Reporter
) -> list[str]:
    """A name that comes again gets `.1`, as in pandas, unless it is one that must be `unique`."""
    given = [" ".join(cell.split()) or f"column {index}" for index, cell in enumerate(cells)]
    taken, names, renamed = set(given), dict[str, None](), []
    numbers = {name: count(1) for name in taken}
    folded = {name.casefold() for name in unique}
    for name in given:
        if name in names:
            if name.casefold() in folded:
                raise InputError(
                    f"names {given.count(name)} columns {name!r}, and either could be meant; "
                    "rename or remove one",
                    file=path,
                )
            name = next(new for number in numbers[name] if (new := f"{name}.{number}") not in taken)
            renamed.append(repr(name))
        names[name] = None
    if renamed:
        reporter.notice(f"{path}: columns that repeat a name are called {listing(renamed)}")
    return list(names)
