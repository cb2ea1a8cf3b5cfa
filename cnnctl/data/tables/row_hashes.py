"""Hashes of a table's rows, which depend on nothing but their values and their columns' names.

Runs store these hashes and splits are ordered by them, so they are computed here and not by polars,
whose hashes may change between its versions.
"""

import zlib
from collections.abc import Callable, Sequence

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.labels import category_key, label_name
from cnnctl.data.store import HASH_BYTES, chunk_rows, digests, mix_bits
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.numbers import parse_column
from cnnctl.data.tables.table import Table


def hash_rows(table: Table, inputs: Sequence[int], others: Sequence[int]) -> tuple[Array, Array]:
    """Return two hashes of each row: one of its `inputs` columns, and one of the `others` too.

    Rows that give the network the same input have the same first hash, even if one has `1.0` and
    `Red` where the other has `1` and `red`. The second hash takes text as it is spelt, which is far
    quicker for a column of identifiers. Both are sums over the cells, so neither the order of the
    columns nor a missing cell changes them.
    """
    salts = digests(name.casefold().encode() for name in table.names)
    identities, contents = [], []
    for block in table.blocks():
        numbers = block.numbers(inputs)
        has_text = np.isinf(numbers).any(axis=0)
        textual = np.compress(has_text, inputs).tolist()
        numbers[:, has_text] = np.nan
        shared = _add_hashes(numbers, salts[list(inputs)])
        categories = _as_numbers(block, textual, _category_numbers)
        identities.append(shared + _add_hashes(categories, salts[textual]))
        spellings = _as_numbers(block, rest := [*textual, *others], _checksums)
        contents.append(shared + _add_hashes(spellings, salts[rest]))
    return np.concatenate(identities), np.concatenate(contents)


def _as_numbers(block: Block, positions: list[int], convert: Callable[[list[str]], Array]) -> Array:
    """Read these columns as numbers, and `convert` the cells of text to numbers too."""
    values = block.numbers(positions)
    for index in np.flatnonzero(np.isinf(values).any(axis=0)):
        (names, codes), column = block.distinct(positions[index]), values[:, index]
        np.copyto(column, convert(names)[codes], where=np.isinf(column))
    return values


def _add_hashes(values: Array, salts: Array) -> Array:
    """Return each row's sum of its cells' hashes, each salted by its column. NaN adds nothing."""
    hashes, step = np.zeros(len(values), np.uint64), chunk_rows((len(salts) or 1,), HASH_BYTES)
    for start in range(0, len(values), step):
        rows = values[start : start + step] + 0.0  # Adding zero turns -0 into 0.
        is_missing, bits = np.isnan(rows), mix_bits(rows.view(np.uint64))
        bits ^= salts
        mix_bits(bits)
        if is_missing.any():
            bits *= ~is_missing
        hashes[start : start + step] = bits.sum(axis=1)
    return hashes


def _checksums(cells: list[str]) -> Array:
    """Return each text's CRC-32, ignoring how formats differ in writing a date and its time."""
    spellings = (cell.replace("T", " ").removesuffix(" 00:00:00") for cell in cells)
    return np.array([zlib.crc32(spelling.encode()) for spelling in spellings], np.float64)


def _category_numbers(cells: list[str]) -> Array:
    """Return each cell's number in any notation, or else the hash of its category."""
    numbers = parse_column(cells, None)
    hashes = digests(category_key(label_name(cell)).encode() for cell in cells)
    return np.where(np.isfinite(numbers), numbers, hashes.astype(np.float64))
