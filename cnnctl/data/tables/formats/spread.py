"""Spreading a cell that holds a whole picture or signal, as a row of numbers, over many columns."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.numbers import is_number
from cnnctl.data.tables.table import Table, TableFile, require_few_columns

MIN_NUMBERS, JUDGED_ROWS = 32, 10
MAX_BLOCK_CELLS, BYTES_PER_CELL = 4_000_000, 100
WORD = r"[^\s,;\[\]()]+"
DECIMAL_COMMAS = re.compile(r"[\[( ]*(-?\d+(,\d+)?[;\s]+)+-?\d+(,\d+)?[;\s)\]]*")
"""This matches `0,5 1,25`, which would otherwise pass for four numbers."""


def with_spread_cell(table: Table, head: Sequence[Sequence[str]], named: Collection[str]) -> Table:
    """Turn a column `pixels` of number lists into `pixels[0]`, `pixels[1]` and so on.

    `head` holds the first rows. A column that the caller has `named` is left as it is.
    """
    rows = [row for row in head[:JUDGED_ROWS] if len(row) >= len(table.names) and any(row)]
    long = (p for row in rows[:1] for p, cell in enumerate(row) if len(cell) > MIN_NUMBERS)
    for position in long:
        if position >= len(table.names) or (name := table.names[position]) in named:
            continue
        if not table.has_header and position < len(table.names) - 1:
            continue  # The columns after it are known by their positions, which must not move.
        words = [re.findall(WORD, row[position]) for row in rows]
        count = len(words[0])
        is_usual = 2 * sum(len(each) == count for each in words) > len(words)
        if count < MIN_NUMBERS or not is_usual or not all(map(is_number, words[0])):
            continue
        if any("," in row[position] and DECIMAL_COMMAS.fullmatch(row[position]) for row in rows):
            raise InputError(
                f"the commas in column {name!r} could be decimal marks or part its numbers; write "
                "decimals with points, and part all numbers alike",
                file=table.path,
            )
        width, spread = len(table.names) + count - 1, range(position, position + count)
        require_few_columns(width, table.path)
        floats = {each + (count - 1) * (each > position) for each in table.file.float_columns}
        file = replace(
            table.file,
            blocks=partial(_spread_blocks, table.file, spread),
            float_columns=frozenset({*floats, *spread}),
            spread_columns=spread,
        )
        names = list(table.names)
        names[position : position + 1] = [f"{name}[{index}]" for index in range(count)]
        names = names if table.has_header else list(map(str, range(width)))
        return replace(table, file=file, names=names)
    return table


def _spread_blocks(file: TableFile, spread: range, memory: int) -> Iterator[Block]:
    """Yield blocks in which a cell of many numbers is spread over the columns in `spread`."""
    count = len(spread)
    step = max(1, min(MAX_BLOCK_CELLS, memory // BYTES_PER_CELL) // count)
    for block in filter(len, (block.without_empty_rows() for block in file.blocks(memory))):
        whole = block.text_columns(range(block.frame.width))
        for start in range(0, len(block), step):
            lines = block.lines[start : start + step]
            columns = [column.slice(start, step) for column in whole]
            words = columns[spread.start].str.extract_all(WORD)
            counts = words.list.len().to_numpy()
            for row in np.flatnonzero(counts != count)[:1]:
                raise InputError(
                    f"a cell holds {counts[row]:,} numbers where the first rows hold {count:,}; "
                    "correct or remove the row",
                    file=file.path,
                    place=f"line {lines[row]}",
                )
            texts = words.explode()
            numbers = texts.cast(float, strict=False)
            cells = (texts if numbers.has_nulls() else numbers).reshape((len(lines), count))
            columns[spread.start : spread.start + 1] = cells.arr.to_struct().struct.unnest()
            yield Block.of(lines, columns)
