"""Table rows to samples: numbers imputed, text one-hot encoded."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.arrays.axes import arrange, possible_orders
from cnnctl.data.arrays.files import LARGEST_VALUE
from cnnctl.data.collection import TableRows
from cnnctl.data.config import DataConfig
from cnnctl.data.form import SampleForm
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.column import MISSING_CATEGORY, Column, choose_categories, spelling
from cnnctl.data.tables.means import Means
from cnnctl.data.tables.source import TableLayout
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.totals import blocks_to_answer

MOST_CATEGORIES = 1000


@dataclass
class Survey:
    """What some columns of a table hold."""

    numbers: Array
    texts: Array
    first_text: dict[int, tuple[int, str]]
    """For each column with text, its first line and cell."""
    means: Array
    """Over the training rows; NaN for a column with no number there."""
    unclear: set[int] = field(default_factory=set)
    """The columns whose first text is a number that could be read in two ways."""
    words: dict[int, Counter[str]] = field(default_factory=dict)
    """The training cells of the columns that start with text, by position."""

    def is_numeric(self, index: int) -> bool:
        """Whether at least half of the filled cells are numbers."""
        return bool(self.numbers[index] >= self.texts[index]) or index in self.unclear


def survey(table: Table, positions: Sequence[int], training: Array | None = None) -> Survey:
    """One pass over a table. `training` flags the rows that may be learnt from."""
    numbers, texts = np.zeros((2, len(positions)))
    means = Means(table.file, len(positions))
    first_text: dict[int, tuple[int, str]] = {}
    words: dict[int, Counter[str]] | None = None
    for block, chosen in _with_flags(table, training):
        if words is None:
            are_numeric = block.are_numeric()
            words = {position: Counter() for position in positions if not are_numeric[position]}
        _count_words(block, chosen, words)
        values = block.numbers(positions)
        is_number, is_text = np.isfinite(values), np.isinf(values)
        for index in np.flatnonzero(is_text.any(axis=0) & (texts == 0)).tolist():
            row = int(is_text[:, index].argmax())
            first_text[index] = (int(block.lines[row]), block.cell(row, positions[index]))
        numbers += is_number.sum(axis=0)
        texts += is_text.sum(axis=0)
        means.add(block.lines[chosen], values[chosen])
    unclear = {
        index
        for index, (_, cell) in first_text.items()
        if positions[index] not in (words or {}) and table.notation(positions[index]).fault(cell)
    }
    return Survey(numbers, texts, first_text, means.result(), unclear, words or {})


def fit_columns(
    table: Table, names: Sequence[str], as_text: set[int], training: Array, reporter: Reporter
) -> list[Column]:
    """Decide each column's kind on all rows, and its fill or categories on the training rows."""
    positions = [table.position(name) for name in names]
    found = survey(table, positions, training)
    text = [p for i, p in enumerate(positions) if p in as_text or not found.is_numeric(i)]
    categories = _categories(table, text, found.words, training, reporter)
    columns = []
    for index, (name, position) in enumerate(zip(names, positions, strict=True)):
        if position in categories:
            columns.append(Column(name=name, categories=categories[position], as_written=True))
        elif index in found.first_text:
            line, cell = found.first_text[index]
            advice = ', or list the column under the source\'s "text" or "ignore"'
            raise table.not_a_number(line, position, cell, advice)
        elif math.isnan(found.means[index]):
            reporter.notice(f"{table}: column {name!r} is not used: it has no training values")
        else:
            columns.append(Column(name=name, fill=float(found.means[index])))
    if not columns:
        raise InputError("has no column with any input in it", file=table.path)
    return columns


def _with_flags(table: Table, flags: Array | None) -> Iterator[tuple[Block, Array]]:
    start = 0
    for block in table.blocks():
        end = start + len(block)
        yield block, np.ones(end - start, bool) if flags is None else flags[start:end]
        start = end


def _count_words(block: Block, chosen: Array, words: dict[int, Counter[str]]) -> None:
    for position, counts in words.items():
        # Bounded, yet with room for several spellings of each category.
        if len(counts) <= 20 * MOST_CATEGORIES:
            names, codes = block.column(position).distinct()
            for name, count in zip(names, np.bincount(codes[chosen]).tolist(), strict=False):
                counts.update({name: count} if count else {})


def _categories(
    table: Table,
    positions: list[int],
    words: dict[int, Counter[str]],
    training: Array,
    reporter: Reporter,
) -> dict[int, list[str]]:
    uncounted: dict[int, Counter[str]] = {p: Counter() for p in positions if p not in words}
    for block, chosen in _with_flags(table, training) if uncounted else ():
        _count_words(block, chosen, uncounted)
    categories = {}
    for position in positions:
        spellings: Counter[str] = Counter()
        for cell, count in (words | uncounted)[position].items():
            spellings[spelling(cell)] += count
        categories[position] = values = choose_categories(spellings)
        if len(values) > MOST_CATEGORIES:
            raise InputError(
                f"column {table.names[position]!r} has more than {MOST_CATEGORIES:,} different "
                f"texts ({listing(values[:3])}), too many for categories; list it "
                'under the source\'s "ignore", or make it numbers',
                file=table.path,
            )
        if len(values) > max(20, training.sum() // 2):
            reporter.notice(
                f"{table}: column {table.names[position]!r} has {len(values)} different texts; "
                'if it identifies rows, list it under "ignore"'
            )
    return categories


class TableEncoder:
    """Encodes blocks of one table, counting what it fills in and what it has never seen."""

    def __init__(self, table: Table, form: SampleForm, skipped: int | None = None) -> None:
        """A model trained on arrays takes all columns, but the `skipped` one, as numbers."""
        self._table, self._form = table, form
        self._columns = form.columns or [
            Column(name=name) for position, name in enumerate(table.names) if position != skipped
        ]
        present = set(table.names)
        self._positions = {name: position for position, name in enumerate(table.names)} | {
            c.name: table.position(c.name) for c in self._columns if c.name not in present
        }
        widths = [len(column.features) for column in self._columns]
        self._starts = np.cumsum([0, *widths])
        if sum(widths) != math.prod(form.shape):
            raise InputError(
                f"each row gives {counted(sum(widths), 'input')}, but the network's input "
                f"{format_shape(form.input_shape)} takes {math.prod(form.shape):,}",
                file=table.path,
            )
        self._numeric = [i for i, column in enumerate(self._columns) if column.categories is None]
        self._fills = np.array([self._columns[i].fill for i in self._numeric], np.float64)
        self._filled = np.zeros(len(self._numeric), np.int64)
        self._coders = {c.name: c.coder() for c in self._columns if c.categories is not None}
        self._unseen: dict[str, Counter[str]] = {}

    def encode(self, block: Block, most_rows: int) -> Iterator[Array]:
        """Its samples, a few at a time, since categories can make them far larger than it is."""
        numbers, order = self._numbers(block), self._form.channels or "last"
        categories = [
            (start, self._codes(block, column.name))
            for column, start in zip(self._columns, self._starts, strict=False)
            if column.categories is not None
        ]
        for first in range(0, len(block), most_rows):
            rows = slice(first, first + most_rows)
            features = numbers[rows]
            if categories:
                features = np.zeros((len(features), self._starts[-1]))
                features[:, self._starts[self._numeric]] = numbers[rows]
            for start, codes in categories:
                known = np.flatnonzero(codes[rows] >= 0)
                features[known, start + codes[rows][known]] = 1
            yield np.ascontiguousarray(arrange(features, self._form.input_shape, order))

    def report(self, reporter: Reporter) -> None:
        """Say what was filled in or unknown, once all blocks are encoded."""
        names = [self._columns[index].name for index in self._numeric]
        filled = [f"{name} ({n:,})" for name, n in zip(names, self._filled, strict=True) if n]
        if filled:
            reporter.notice(
                f"{self._table}: missing numbers take the training mean in {listing(filled)}"
            )
        for name, counts in self._unseen.items():
            reporter.notice(
                f"{self._table}: column {name!r} has categories that training never saw, each "
                f"taken as none of the known ones, in {counted(counts.total(), 'row')}: "
                f"{listing(list(counts), 5)}"
            )

    def _numbers(self, block: Block) -> Array:
        positions = [self._positions[self._columns[index].name] for index in self._numeric]
        values = block.numbers(positions)
        if values.max(initial=0) <= LARGEST_VALUE and values.min(initial=0) >= -LARGEST_VALUE:
            return values  # nor is any NaN
        missing = np.isnan(values)
        self._filled += missing.sum(axis=0)
        np.copyto(values, self._fills, where=missing)
        for row, index in np.argwhere(~(np.abs(values) <= LARGEST_VALUE))[:1]:
            position = positions[index]
            raise self._table.not_a_number(block.lines[row], position, block.cell(row, position))
        return values

    def _codes(self, block: Block, name: str) -> Array:
        cells, indices = block.column(self._positions[name]).distinct()
        codes = list(map(self._coders[name], cells))
        for cell, code, count in zip(cells, codes, np.bincount(indices).tolist(), strict=True):
            if code < 0:
                unseen = self._unseen.setdefault(name, Counter())
                # Bounded, so that a column of ever new texts cannot fill the memory.
                shown = cell or MISSING_CATEGORY
                unseen[shown if len(unseen) < MOST_CATEGORIES else "others"] += count
        return np.array(codes)[indices]


def table_form(
    inputs: TableRows,
    layout: TableLayout,
    config: DataConfig,
    shape: Shape | None,
    rows: Array,
    reporter: Reporter,
) -> SampleForm:
    """The form of a table's rows, learnt from the training `rows`."""
    table, training = inputs.table, np.zeros(len(inputs.lines), bool)
    training[rows] = True
    as_text = {table.position(key) for key in config.train.text}
    columns = fit_columns(table, layout.features, as_text, training, reporter)
    width = sum(len(column.features) for column in columns)
    shape, channels = shape or (width,), config.channels
    if channels is None and len(possible_orders((width,), shape)) > 1:
        channels = "last"
        reporter.notice(
            f"{table}: each row is read as {format_shape(shape)}, the channels side by side; "
            'if it holds one whole channel after another, set data.channels to "first"'
        )
    return SampleForm(shape=list(shape), channels=channels, columns=columns)


def table_batches(
    table: Table, form: SampleForm, rows: int, label: int | None, reporter: Reporter
) -> Iterator[tuple[Array, Sequence[int] | list[str]]]:
    """Samples to predict on, each with its row's number or its cell in the column `label`."""
    encoder, start = TableEncoder(table, form, skipped=label), 0
    for block in blocks_to_answer(table, reporter):
        numbers = range(start, start := start + len(block))
        names = numbers if label is None else block.text(label)
        for index, samples in enumerate(encoder.encode(block, rows)):
            yield samples, names[index * rows : (index + 1) * rows]
    encoder.report(reporter)
