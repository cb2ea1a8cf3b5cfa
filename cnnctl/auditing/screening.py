"""Setting aside the faulty rows of tables and arrays, so that `audit` can list them and go on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.arrays.files import LARGEST_VALUE, ArrayFile
from cnnctl.data.collection import SPLIT_NAMES, Collection, SplitName, TableRows
from cnnctl.data.config import DataConfig, SourceConfig
from cnnctl.data.store import chunk_rows
from cnnctl.data.tables.fitting import survey
from cnnctl.data.tables.source import TableLayout

Faults = dict[int, str]
"""What is wrong with each faulty row, by its index or its line."""


def qualified(split: SplitName, name: str) -> str:
    """Return a row's name with its split in front, unless that is the training split."""
    return name if split == "train" else f"{split} {name}"


class Screen:
    """Takes the faulty rows out of the splits before they are read, and remembers them."""

    def __init__(self, data: DataConfig) -> None:
        self._data = data
        self._input_faults: dict[str, str] = {}
        self.target_faults: list[InputError] = []
        """The target reader adds to this list the cells of tables that it cannot read."""
        self.kept_rows: dict[SplitName, list[int]] = {}
        """The original indices of the remaining rows, for each array that lost some."""

    def faults(self) -> dict[str, str]:
        """Return what is wrong with each row that was left out, by the row's name."""
        sources = {name: getattr(self._data, name) for name in reversed(SPLIT_NAMES)}
        split_of = {Path(source.inputs): name for name, source in sources.items() if source}
        faults: dict[str, str] = {}
        for error in self.target_faults:
            split = split_of.get(Path(error.file or ""), "train")
            faults.setdefault(qualified(split, str(error.place)), error.message)
        return faults | self._input_faults

    def without_faults(
        self, splits: dict[SplitName, Collection], layout: TableLayout | None
    ) -> dict[SplitName, Collection]:
        """Return the sound rows. A split that has none stays as it is, for loading to refuse."""
        columns = _number_columns(splits["train"], layout, self._data.train)
        sound = dict(splits)
        for name, split in splits.items():
            if isinstance(inputs := split.inputs, TableRows):
                noun, places, faults = "line", inputs.lines, _cell_faults(inputs, columns)
            elif type(inputs) is ArrayFile:  # Series, a subclass, have their own rule for gaps.
                noun, places, faults = "row", np.arange(len(split)), _array_faults(inputs, split)
            else:
                continue
            is_sound = ~np.isin(places, list(faults))
            if is_sound.all() or not is_sound.any():
                continue
            for place in sorted(faults):
                self._input_faults[qualified(name, f"{noun} {place}")] = faults[place]
            if isinstance(inputs, ArrayFile):
                self.kept_rows[name] = places[is_sound].tolist()
                sound[name] = _select_from_array(inputs, split, is_sound)
            else:
                sound[name] = split.select(is_sound)
        return sound


def _number_columns(
    split: Collection, layout: TableLayout | None, source: SourceConfig
) -> list[str]:
    """Return the names of a table's input columns that hold no more text than numbers."""
    if not (isinstance(split.inputs, TableRows) and layout):
        return []
    table = split.inputs.table
    declared = set(map(table.position, [*source.text, *source.dates]))
    names = [name for name in layout.features if table.position(name) not in declared]
    counts = survey(table, list(map(table.position, names)))
    return [name for at, name in enumerate(names) if counts.numbers[at] >= counts.texts[at]]


def _cell_faults(rows: TableRows, columns: list[str]) -> Faults:
    """Find the lines that have text, or too large a number, in one of these columns."""
    table = rows.table
    positions = list(map(table.position, columns))
    faults = Faults()
    for block in table.blocks():
        for row, index in np.argwhere(np.abs(block.numbers(positions)) > LARGEST_VALUE).tolist():
            error = table.fault_in(block, row, positions[index])
            faults.setdefault(int(block.lines[row]), error.message)
    return faults


def _array_faults(array: ArrayFile, split: Collection) -> Faults:
    """Find the rows whose target or input is not finite."""
    faults = _not_finite(split.targets.values, 0, "its target is") if split.targets else {}
    if array.dtype.kind == "f":
        start = 0
        for chunk in array.chunks(chunk_rows(array.shape[1:])):
            faults |= _not_finite(chunk, start, "holds")
            start += len(chunk)
    return faults


def _not_finite(values: Array, first_row: int, verb: str) -> Faults:
    """Describe the first value of each row that is NaN or too large, as in `holds NaN`."""
    if values.dtype.kind != "f":
        return {}
    flat = values.reshape(len(values), -1)
    is_bad = ~(np.abs(flat) <= np.float64(LARGEST_VALUE))
    return {
        first_row + row: f"{verb} {flat[row, is_bad[row].argmax()]!s}".replace("nan", "NaN")
        for row in np.flatnonzero(is_bad.any(axis=1)).tolist()
    }


@dataclass(frozen=True)
class _ArraySubset(ArrayFile):
    """The rows of an array file that `is_kept` flags."""

    whole: ArrayFile
    is_kept: Array

    def chunks(self, rows: int) -> Iterator[Array]:
        for index, chunk in enumerate(self.whole.chunks(rows)):
            if len(kept := chunk[self.is_kept[index * rows :][:rows]]):
                yield kept


def _select_from_array(array: ArrayFile, split: Collection, is_kept: Array) -> Collection:
    """Return the split with only the flagged rows of its array file."""
    # With no offset, nothing tries to read a row at its place in the file.
    smaller = replace(array, shape=(int(is_kept.sum()), *array.shape[1:]), offset=None)
    return Collection(
        _ArraySubset(**vars(smaller), whole=array, is_kept=is_kept),
        split.targets and split.targets.select(is_kept),
        None if split.groups is None else split.groups[is_kept],
    )
