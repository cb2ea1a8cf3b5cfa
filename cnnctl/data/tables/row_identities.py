"""A hash of a table's row that depends on nothing but its named values."""

import math

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.labels import category_key, label_name
from cnnctl.data.store import digests
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.numbers import parse_number


def row_identities(block: Block, positions: list[int], salts: Array) -> Array:
    """Equal for rows that make the same sample, though one has `1.0` and `Red` for `1`, `red`.

    `salts` has a hash of each column's name. The cells' hashes are added up, so the order of the
    columns does not count, and neither does a missing cell. Runs store these, so they are fixed.
    """
    values = block.numbers(positions)
    for index in np.flatnonzero(np.isinf(values).any(axis=0)):
        (names, codes), column = block.column(positions[index]).distinct(), values[:, index]
        stand_ins = np.array([_stand_in(name) for name in names])
        np.copyto(column, stand_ins[codes], where=np.isinf(column))
    bits = (values + 0.0).view(np.uint64)  # so that -0 is 0
    hashes = _mix(_mix(bits) ^ salts)
    return np.asarray(hashes.sum(axis=1, where=~np.isnan(values), dtype=np.uint64))


def _stand_in(cell: str) -> float:
    """The number in a cell that its column does not read, or else a hash of its text."""
    value = parse_number(cell, None)
    if math.isfinite(value):
        return value
    return float(digests([category_key(label_name(cell)).encode()])[0])


def _mix(bits: Array) -> Array:
    """The finaliser of SplitMix64, in place. After it each bit depends on all."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits
