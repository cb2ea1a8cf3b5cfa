"""JSON Lines: an object on each line, whose keys are the columns."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.data.tables.block import Block
from cnnctl.data.tables.formats.base import require_few_columns
from cnnctl.data.tables.formats.records import RecordFile, block_of_values, record_file
from cnnctl.data.tables.formats.text import TextFile
from cnnctl.data.tables.formats.values import flattened


class _Fraction(str):
    """A number with a point, left as it is written: far quicker than a float made text again."""


def open_json_lines(text: TextFile) -> RecordFile:
    """The columns are the keys of all lines, in the order in which they first come."""
    kinds: dict[str, set[type]] = {}
    last_shape = None
    for _, record in _records(text, json.JSONDecoder(parse_float=_Fraction, parse_int=str)):
        if (shape := (*record, *map(type, record.values()))) != last_shape:
            last_shape = shape
            for key, value in record.items():
                kinds.setdefault(key, set()).add(type(value))
            require_few_columns(len(kinds), text.path)
    # A null in the place of a nested object is no column of its own.
    parents = {key.rpartition(".")[0] for key in kinds}
    names = [key for key in kinds if key not in parents or kinds[key] != {type(None)}]

    def read(rows: int) -> Iterator[Block]:
        records = _records(text, json.JSONDecoder(parse_float=str, parse_int=str))
        while batch := dict(islice(records, rows)):
            columns = [[record.get(name) for record in batch.values()] for name in names]
            yield block_of_values(np.array(list(batch)), columns)

    return record_file(text.path, names, [_Fraction in kinds[name] for name in names], read)


def _records(text: TextFile, decoder: json.JSONDecoder) -> Iterator[tuple[int, dict[str, Any]]]:
    with text.open() as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = decoder.decode(line)
                if type(record) is not dict:
                    raise ValueError("it is no object")
                if "\\ud" in line or "\\uD" in line:  # half of a pair is no character
                    json.dumps(record, ensure_ascii=False).encode()
                yield number, flattened(record) if line.count("{") > 1 else record
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"cannot be read ({getattr(error, 'msg', error)}); each line must be one JSON "
                    'object, such as {"size": 1.5, "label": "a"}',
                    file=text.path,
                    place=f"line {number}",
                ) from None
