"""Setting aside the rows of tables and arrays at which training would stop, so as to list them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.arrays.files import LARGEST_VALUE, ArrayFile
from cnnctl.data.collection import SPLIT_NAMES, Collection, SplitName, TableRows
from cnnctl.data.config import DataConfig
from cnnctl.data.store import chunk_rows
from cnnctl.data.tables.samples import survey
from cnnctl.data.tables.source import TableLayout

Faults = dict[int, str]
"""What is wrong with each, by its row or line."""


def in_part(role: SplitName, name: str) -> str:
    return name if role == "train" else f"{role} {name}"


class Screen(Reporter):
    """It hears of faulty targets while a source is opened, and then looks at the inputs."""

    def __init__(self, data: DataConfig, progress_to: Reporter) -> None:
        super().__init__(progress_to)
        self._data = data
        self.faults: dict[str, str] = {}
        """By the samples' names."""
        self.rows: dict[SplitName, Array] = {}
        """For an array that lost some rows, the place in its file of each that is left."""

    def faulty_row(self, error: InputError) -> None:
        sources = ((role, getattr(self._data, role)) for role in SPLIT_NAMES)
        roles = (role for role, each in sources if each and Path(each.inputs) == error.file)
        self.faults.setdefault(in_part(next(roles, "train"), str(error.place)), error.message)

    def sound(
        self, parts: dict[SplitName, Collection], layout: TableLayout | None
    ) -> dict[SplitName, Collection]:
        """A part with nothing but faulty rows stays as it is, for loading to refuse."""
        rows, sound = parts["train"].inputs, dict(parts)
        names = self._number_columns(rows, layout) if isinstance(rows, TableRows) and layout else []
        for role, part in parts.items():
            if isinstance(inputs := part.inputs, TableRows):
                word, faults = "line", _cell_faults(inputs, names)
                flags = ~np.isin(inputs.lines, list(faults))
            elif type(inputs) is ArrayFile:  # a series has its own rule for gaps
                word, faults = "row", _array_faults(inputs, part)
                flags = ~np.isin(np.arange(len(part)), list(faults))
            else:
                continue
            if not faults or not flags.any():
                continue
            self.faults |= {in_part(role, f"{word} {at}"): faults[at] for at in sorted(faults)}
            if isinstance(inputs, ArrayFile):
                self.rows[role], sound[role] = np.flatnonzero(flags), _select(inputs, part, flags)
            else:
                sound[role] = part.select(flags)
        return sound

    def _number_columns(self, rows: TableRows, layout: TableLayout) -> list[str]:
        table, source = rows.table, self._data.train
        others = set(map(table.position, [*source.text, *source.dates]))
        names = [name for name in layout.features if table.position(name) not in others]
        found = survey(table, list(map(table.position, names)))
        return [name for i, name in enumerate(names) if found.numbers[i] >= found.texts[i]]


def _cell_faults(rows: TableRows, names: list[str]) -> Faults:
    table, faults = rows.table, Faults()
    positions = list(map(table.position, names))
    for block in table.blocks():
        for row, index in np.argwhere(np.abs(block.numbers(positions)) > LARGEST_VALUE).tolist():
            line, position = int(block.lines[row]), positions[index]
            error = table.not_a_number(line, position, block.cell(row, position))
            faults.setdefault(line, error.message)
    return faults


def _array_faults(array: ArrayFile, part: Collection) -> Faults:
    faults, start = Faults(), 0
    if part.targets:
        faults |= _not_finite(part.targets.values, 0, "its target is")
    for chunk in array.chunks(chunk_rows(array.shape[1:])) if array.dtype.kind == "f" else ():
        faults |= _not_finite(chunk, start, "holds")
        start += len(chunk)
    return faults


def _not_finite(values: Array, start: int, verb: str) -> Faults:
    if values.dtype.kind != "f":
        return {}
    flat = values.reshape(len(values), -1)
    is_bad = ~(np.abs(flat) <= np.float64(LARGEST_VALUE))
    rows = np.flatnonzero(is_bad.any(axis=1)).tolist()
    found = {start + row: str(flat[row, is_bad[row].argmax()]) for row in rows}
    return {row: f"{verb} {value.replace('nan', 'NaN')}" for row, value in found.items()}


@dataclass(frozen=True)
class _SomeRows(ArrayFile):
    whole: ArrayFile
    flags: Array

    def chunks(self, rows: int) -> Iterator[Array]:
        for index, chunk in enumerate(self.whole.chunks(rows)):
            if len(kept := chunk[self.flags[index * rows :][:rows]]):
                yield kept


def _select(array: ArrayFile, part: Collection, flags: Array) -> Collection:
    # With no offset, nothing tries to read a row at its place in the file.
    fewer = replace(array, shape=(int(flags.sum()), *array.shape[1:]), offset=None)
    return Collection(
        _SomeRows(**vars(fewer), whole=array, flags=flags),
        part.targets and part.targets.select(flags),
        None if part.groups is None else part.groups[flags],
    )
