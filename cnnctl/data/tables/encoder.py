"""Turning a table's rows into the network's input features.

Missing values are imputed, text is one-hot encoded, and dates become features such as the weekday.
The `InputSpec` holds what was learnt about each column in training. A block is a batch of rows.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from cnnctl.core.arrays import Array, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.arrays.axes import arrange
from cnnctl.data.arrays.files import LARGEST_VALUE
from cnnctl.data.preprocessing import InputSpec
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.calendar import calendar_features
from cnnctl.data.tables.column import MAX_CATEGORIES, MISSING_CATEGORY, Column
from cnnctl.data.tables.dates import DateReader
from cnnctl.data.tables.numbers import INFINITIES
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.totals import blocks_to_answer
from cnnctl.data.tables.values import as_text


class TableEncoder:
    """Encodes blocks of one table, counting what it fills in and what it has never seen."""

    def __init__(self, table: Table, spec: InputSpec, skipped: int | None = None) -> None:
        """Match the columns. A model trained on arrays takes all but `skipped`, as numbers."""
        self._table, self._spec = table, spec
        self._columns = spec.columns or [
            Column(name=name) for position, name in enumerate(table.names) if position != skipped
        ]
        present = set(table.names)
        self._positions = {name: position for position, name in enumerate(table.names)} | {
            c.name: table.position(c.name) for c in self._columns if c.name not in present
        }
        widths = [len(column.features) for column in self._columns]
        self._starts = np.cumsum([0, *widths])
        if sum(widths) != math.prod(spec.shape):
            raise InputError(
                f"each row gives {counted(sum(widths), 'input')}, but the network's input "
                f"{format_shape(spec.input_shape)} takes {math.prod(spec.shape):,}",
                file=table.path,
            )
        self._numeric = [i for i, column in enumerate(self._columns) if column.is_number]
        self._fills = np.array([self._columns[i].fill for i in self._numeric], np.float64)
        self._filled = np.zeros(len(self._numeric), np.int64)
        self._coders = {c.name: c.coder() for c in self._columns if c.categories is not None}
        self._dates = {
            c.name: DateReader(table, self._positions[c.name], c.day_first)
            for c in self._columns
            if c.calendar
        }
        self._undated: Counter[str] = Counter()
        self._infinite: Counter[str] = Counter()
        self._unseen: dict[str, Counter[str]] = {}

    def encode(self, block: Block, max_rows: int) -> Iterator[Array]:
        """Yield the samples a few at a time, since one-hot columns can far outgrow the block."""
        numbers, order = self._numbers(block), self._spec.channels or "last"
        categories = [
            (start, self._codes(block, column.name))
            for column, start in zip(self._columns, self._starts, strict=False)
            if column.categories is not None
        ]
        calendars = [
            (start, self._calendar(block, column.name, column.calendar))
            for column, start in zip(self._columns, self._starts, strict=False)
            if column.calendar
        ]
        for first in range(0, len(block), max_rows):
            rows = slice(first, first + max_rows)
            features = numbers[rows]
            if categories or calendars:
                features = np.zeros((len(features), self._starts[-1]))
                features[:, self._starts[self._numeric]] = numbers[rows]
            for start, parts in calendars:
                features[:, start : start + parts.shape[1]] = parts[rows]
            for start, codes in categories:
                known = np.flatnonzero(codes[rows] >= 0)
                features[known, start + codes[rows][known]] = 1
            yield np.ascontiguousarray(arrange(features, self._spec.input_shape, order))

    def report(self, reporter: Reporter) -> None:
        """Say what was filled in or unknown, once all blocks are encoded."""
        names = [self._columns[index].name for index in self._numeric]
        counts_by_text: dict[str, dict[str, int]] = {
            "Infinity counts as missing": self._infinite,
            "missing numbers take the training mean": dict(zip(names, self._filled, strict=True)),
            "missing dates take the training mean": self._undated,
        }
        for text, counts in counts_by_text.items():
            if found := [f"{name} ({count:,})" for name, count in counts.items() if count]:
                reporter.notice(f"{self._table}: {text} in {listing(found)}")
        self._report_units(names, reporter)
        for name, unseen in self._unseen.items():
            reporter.notice(
                f"{self._table}: column {name!r} has categories that training never saw, each "
                f"taken as none of the known ones, in {counted(unseen.total(), 'row')}: "
                f"{listing(list(unseen), 5)}"
            )

    def _report_units(self, names: list[str], reporter: Reporter) -> None:
        """Warn of columns that name a unit only here or only in training, which may differ."""
        trained = self._spec.layout.notations if self._spec.layout else {}
        for name in filter(trained.__contains__, names):
            before, now = trained[name].unit, self._table.notation(self._positions[name]).unit
            if bool(before) != bool(now):
                reporter.notice(
                    f"{self._table}: column {name!r} is taken to be in {before or now} both here "
                    f"and in training, though {'here' if before else 'there'} it names no unit"
                )

    def _calendar(self, block: Block, name: str, parts: dict[str, float]) -> Array:
        seconds = self._dates[name].seconds(block)
        self._undated[name] += int(np.isnan(seconds).sum())
        return calendar_features(seconds, parts)

    def _count_infinite(self, block: Block, position: int) -> None:
        column = block.frame.to_series(position)
        if column.dtype.is_numeric():
            count = column.is_infinite().sum()
        else:
            count = as_text(column).str.to_lowercase().is_in(INFINITIES).sum()
        self._infinite[self._table.names[position]] += int(count)

    def _numbers(self, block: Block) -> Array:
        """Return the numeric columns with missing values imputed, and refuse text among them."""
        positions = [self._positions[self._columns[index].name] for index in self._numeric]
        values = block.numbers(positions)
        if values.max(initial=0) <= LARGEST_VALUE and values.min(initial=0) >= -LARGEST_VALUE:
            return values  # A NaN would have failed these comparisons too.
        missing = np.isnan(values)
        self._filled += missing.sum(axis=0)
        for index in np.flatnonzero(missing.any(axis=0)):
            self._count_infinite(block, positions[index])
        np.copyto(values, self._fills, where=missing)
        for row, index in np.argwhere(~(np.abs(values) <= LARGEST_VALUE))[:1]:
            raise self._table.fault_in(block, row, positions[index])
        return values

    def _codes(self, block: Block, name: str) -> Array:
        """Return each row's category index in a column, or -1 for one that training never saw."""
        cells, indices = block.distinct(self._positions[name])
        codes = list(map(self._coders[name], cells))
        for cell, code, count in zip(cells, codes, np.bincount(indices).tolist(), strict=True):
            if code < 0:
                unseen = self._unseen.setdefault(name, Counter())
                # The limit keeps a column of ever new texts from filling the memory.
                shown = cell or MISSING_CATEGORY
                unseen[shown if len(unseen) < MAX_CATEGORIES else "others"] += count
        return np.array(codes)[indices]


def table_batches(
    table: Table, spec: InputSpec, rows: int, label: int | None, reporter: Reporter
) -> Iterator[tuple[Array, Sequence[int] | list[str]]]:
    """Yield samples to predict on, with their rows' numbers or their cells in column `label`."""
    encoder = TableEncoder(table, spec, skipped=label)
    for block in blocks_to_answer(table, reporter):
        numbers = range(block.indices[0], block.indices[-1] + 1)
        names = numbers if label is None else block.text(label)
        for index, samples in enumerate(encoder.encode(block, rows)):
            yield samples, names[index * rows : (index + 1) * rows]
    encoder.report(reporter)
