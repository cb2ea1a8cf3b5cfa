"""Hashes of a table's rows, which depend on nothing but their values and their columns' names.

Runs store these hashes and splits are ordered by them, so they are computed here and not by polars,
whose hashes may change between its versions.
"""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.labels import category_key, label_name
from cnnctl.data.store import chunk_rows, digests
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.numbers import parse_number
from cnnctl.data.tables.table import Table

HASH_BYTES = 32
"""Hashing a value takes this much memory, which decides how many rows fit in the cache."""


def hash_rows(table: Table, inputs: Sequence[int], others: Sequence[int]) -> tuple[Array, Array]:
    """Return a hash of each row's `inputs`, and one of its content, which adds the `others`.

    Rows that make the same sample have the same first hash, though one has `1.0` and `Red` where
    the other has `1` and `red`. The second takes texts as they are spelt, which is far quicker for
    a column of identifiers. Both add up their cells' hashes, so the order of the columns does not
    count, and neither does a missing cell.
    """
    salts = digests(name.casefold().encode() for name in table.names)
    identities, contents = [], []
    for block in table.blocks():
        numbers = block.numbers(inputs)
        has_text = np.isinf(numbers).any(axis=0)
        textual = np.compress(has_text, inputs).tolist()
        numbers[:, has_text] = np.nan
        shared = _add_hashes(numbers, salts[list(inputs)])
        categories = _as_numbers(block, textual, _category_number)
        identities.append(shared + _add_hashes(categories, salts[textual]))
        spellings = _as_numbers(block, rest := [*textual, *others], _checksum)
        contents.append(shared + _add_hashes(spellings, salts[rest]))
    return np.concatenate(identities), np.concatenate(contents)


def _as_numbers(block: Block, positions: list[int], convert: Callable[[str], float]) -> Array:
    """Read these columns as numbers, and `convert` each cell of text to one."""
    values = block.numbers(positions)
    for index in np.flatnonzero(np.isinf(values).any(axis=0)):
        (names, codes), column = block.distinct(positions[index]), values[:, index]
        numbers = np.array(list(map(convert, names)), np.float64)
        np.copyto(column, numbers[codes], where=np.isinf(column))
    return values


def _add_hashes(values: Array, salts: Array) -> Array:
    hashes, step = np.zeros(len(values), np.uint64), chunk_rows((len(salts) or 1,), HASH_BYTES)
    for start in range(0, len(values), step):
        rows = values[start : start + step] + 0.0  # Adding zero turns -0 into 0.
        is_missing, bits = np.isnan(rows), _mix(rows.view(np.uint64))
        bits ^= salts
        _mix(bits)
        if is_missing.any():
            bits *= ~is_missing
        hashes[start : start + step] = bits.sum(axis=1)
    return hashes


def _checksum(cell: str) -> float:
    """Formats differ in how they write a date and its time, which must not count."""
    return zlib.crc32(cell.replace("T", " ").removesuffix(" 00:00:00").encode())


def _category_number(cell: str) -> float:
    """The number in a cell that its column does not read, or else a hash of its category."""
    value = parse_number(cell, None)
    if math.isfinite(value):
        return value
    return float(digests([category_key(label_name(cell)).encode()])[0])


def _mix(bits: Array) -> Array:
    """Apply the finaliser of SplitMix64 in place, after which each bit depends on all."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits
