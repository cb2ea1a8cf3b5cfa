"""Learning from a training table whether each column holds numbers, categories or dates.

The result says how each column becomes features. `source` is the config's entry for the table, and
a `TableLayout` names its input columns. A block is a batch of rows.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.arrays.axes import possible_orders
from cnnctl.data.collection import TableRows
from cnnctl.data.config import DataConfig, SourceConfig
from cnnctl.data.preprocessing import InputSpec
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.calendar import choose_parts
from cnnctl.data.tables.column import MAX_CATEGORIES, Column, choose_categories, spelling
from cnnctl.data.tables.dates import DateReader, are_dates
from cnnctl.data.tables.notation import unit_of
from cnnctl.data.tables.source import TableLayout
from cnnctl.data.tables.table import Table


@dataclass
class Survey:
    """What some columns hold. `numbers` and `texts` count each column's cells of either kind."""

    numbers: Array
    texts: Array
    first_text: dict[int, tuple[int, str]]
    """The line and the content of the first cell of text in each column that has any."""
    means: Array
    """The means over the training rows, or NaN for a column that has no number there."""
    unclear: set[int]
    """The columns whose first text is a number that could be read in two ways."""
    words: dict[int, Counter[str]]
    """How often each text occurs in the training rows, for the columns that start with text."""

    def is_numeric(self, index: int) -> bool:
        """Return whether at least half of the filled cells are numbers."""
        return bool(self.numbers[index] >= self.texts[index]) or index in self.unclear


def survey(table: Table, positions: Sequence[int], training: Array | None = None) -> Survey:
    """Survey these columns in one pass. `training` flags the rows that may be learnt from."""
    numbers, texts, counts, sums = np.zeros((4, len(positions)))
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
        numbers += _count(is_number)
        texts += _count(is_text)
        counts += _count(is_number & chosen[:, None])
        values = values if is_number.all() else np.where(is_number, values, 0)
        sums += values.T.take(np.flatnonzero(chosen), axis=1).sum(axis=1)
    unclear = {
        index
        for index, (_, cell) in first_text.items()
        if positions[index] not in (words or {}) and table.notation(positions[index]).fault(cell)
    }
    means = sums / np.where(counts, counts, np.nan)
    return Survey(numbers, texts, first_text, means, unclear, words or {})


def _count(flags: Array) -> Array:
    """Count each column's flags, which is far quicker than adding them up."""
    return np.array(list(map(np.count_nonzero, flags.T)))


def fit_columns(
    table: Table, names: Sequence[str], source: SourceConfig, training: Array, reporter: Reporter
) -> list[Column]:
    """Choose each column's type from all rows, and its mean or categories from training rows."""
    positions = [table.position(name) for name in names]
    found = survey(table, positions, training)
    as_text, dates = (set(map(table.position, keys)) for keys in (source.text, source.dates))
    dates |= {p for p, cells in found.words.items() if p not in as_text and are_dates(cells)}
    text = [p for i, p in enumerate(positions) if p in as_text or not found.is_numeric(i)]
    text = [position for position in text if position not in dates]
    categories = _categories(table, text, found.words, training, reporter)
    for index, position in enumerate(positions):
        if position in categories and position not in as_text and found.numbers[index]:
            _refuse_late_unit(table, position, categories[position], *found.first_text[index])
    columns = []
    for index, (name, position) in enumerate(zip(names, positions, strict=True)):
        if position in dates:
            columns.append(_date_column(table, position, training))
        elif position in categories:
            columns.append(Column(name=name, categories=categories[position], as_written=True))
        elif index in found.first_text:
            line, cell = found.first_text[index]
            advice = ', or list the column under the source\'s "text" or "ignore"'
            raise table.not_a_number(line, position, cell, advice)
        elif math.isnan(found.means[index]):
            reporter.notice(f"{table}: column {name!r} is not used: it has no training values")
        else:
            # Rounding hides the order of adding, which depends on where the blocks end.
            columns.append(Column(name=name, fill=float(f"{found.means[index]:.12g}")))
    if not columns:
        raise InputError("has no column with any input in it", file=table.path)
    return columns


def _refuse_late_unit(table: Table, position: int, values: list[str], line: int, cell: str) -> None:
    """Refuse a column that starts with bare numbers and goes on with amounts in a unit."""
    if unit_of(values):
        advice = ', write the whole column in one unit, or list it under the source\'s "text"'
        raise table.not_a_number(line, position, cell, advice)


def _date_column(table: Table, position: int, training: Array) -> Column:
    """Return the encoding of a date column, chosen from its training rows."""
    name, reader = table.names[position], DateReader(table, position)
    seconds = np.concatenate([reader.seconds(block) for block in table.blocks()])[training]
    if not len(seconds := seconds[~np.isnan(seconds)]):
        raise InputError(f"column {name!r} has no date in the training part", file=table.path)
    return Column(name=name, calendar=choose_parts(seconds), day_first=reader.day_first)


def _with_flags(table: Table, flags: Array | None) -> Iterator[tuple[Block, Array]]:
    """Yield each block with its slice of `flags`, which default to all true."""
    start = 0
    for block in table.blocks():
        end = start + len(block)
        yield block, np.ones(end - start, bool) if flags is None else flags[start:end]
        start = end


def _count_words(block: Block, chosen: Array, words: dict[int, Counter[str]]) -> None:
    """Add how often each text occurs in a block's `chosen` rows to the counts in `words`."""
    for position, counts in words.items():
        # The limit bounds the memory, yet leaves room for several spellings of each category.
        if len(counts) <= 20 * MAX_CATEGORIES:
            names, codes = block.distinct(position)
            for name, count in zip(names, np.bincount(codes[chosen]).tolist(), strict=False):
                counts.update({name: count} if count else {})


def _categories(
    table: Table,
    positions: list[int],
    words: dict[int, Counter[str]],
    training: Array,
    reporter: Reporter,
) -> dict[int, list[str]]:
    """Return each text column's categories in the training rows, refusing too many."""
    uncounted: dict[int, Counter[str]] = {p: Counter() for p in positions if p not in words}
    for block, chosen in _with_flags(table, training) if uncounted else ():
        _count_words(block, chosen, uncounted)
    categories = {}
    for position in positions:
        spellings: Counter[str] = Counter()
        for cell, count in (words | uncounted)[position].items():
            spellings[spelling(cell)] += count
        categories[position] = values = choose_categories(spellings)
        if len(values) > MAX_CATEGORIES:
            raise InputError(
                f"column {table.names[position]!r} has more than {MAX_CATEGORIES:,} different "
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


def table_spec(
    inputs: TableRows,
    layout: TableLayout,
    config: DataConfig,
    shape: Shape | None,
    rows: Array,
    reporter: Reporter,
    resumed: InputSpec | None = None,
) -> InputSpec:
    """Learn from the training `rows` how a row becomes a sample. `resumed` is a stored spec."""
    table, training = inputs.table, np.zeros(len(inputs.lines), bool)
    training[rows] = True
    columns = fit_columns(table, layout.features, config.train, training, reporter)
    stored = {column.name: column for column in resumed.columns} if resumed else {}
    columns = [_as_stored(column, stored.get(column.name)) for column in columns]
    width = sum(len(column.features) for column in columns)
    shape, channels = shape or (width,), config.channels
    if channels is None and len(possible_orders((width,), shape)) > 1:
        channels = "last"
        reporter.notice(
            f"{table}: each row is read as {format_shape(shape)}, the channels side by side; "
            'if it holds one whole channel after another, set data.channels to "first"'
        )
    is_quick = resumed.quick_digests if resumed else True
    return InputSpec(shape=list(shape), channels=channels, columns=columns, quick_digests=is_quick)


def _as_stored(column: Column, stored: Column | None) -> Column:
    """Return a resumed run's own column if only rounding differs, so that no sample changes."""
    if stored and column.fill is not None and stored.fill is not None:
        is_same = math.isclose(column.fill, stored.fill, rel_tol=1e-9, abs_tol=1e-9)
        return stored if is_same else column
    return column
