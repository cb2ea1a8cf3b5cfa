"""Tables whose rows name image files. In multilabel data, an image may have a row per label."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from cnnctl.data.collection import Collection
from cnnctl.data.discover.name_matching import names_picture
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.labels import label_name
from cnnctl.data.tables.table import Table
from cnnctl.data.targets import LABEL_END

MAX_MISTAKE_SHARE = 0.02
"""This share of the pictures may have two labels by mistake."""


def column_of_pictures(table: Table) -> int | None:
    """Find the first column whose first cell is plainly the name of an image."""
    cells = (cell for block in islice(table.blocks(), 1) for (cell,) in block.head(1))
    return next((position for position, cell in enumerate(cells) if names_picture(cell)), None)


def has_row_per_label(names: Sequence[str], labels: Sequence[str]) -> bool:
    """Return whether more pictures have several labels than mistakes would explain."""
    sets: dict[str, set[str]] = defaultdict(set)
    for name, label in zip(names, labels, strict=True):
        sets[name] |= {label_name(label)} - {""}
    return sum(len(each) > 1 for each in sets.values()) > max(1, MAX_MISTAKE_SHARE * len(sets))


def one_row_each(rows: Collection, is_known: bool) -> Collection | None:
    """Merge the rows of each picture into one sample that has all their labels.

    `rows` holds a file name and a target for each row. The result is None if no picture's rows
    differ, unless `is_known` says that the table has a row for each label.
    """
    if not isinstance(rows.inputs, ImageFiles) or (raw := rows.targets) is None:
        return None
    _, firsts, pictures = np.unique(rows.inputs.names, return_index=True, return_inverse=True)
    owners, values = firsts[pictures], raw.values.copy()
    if not is_known and (values[owners] == values).all():
        return None
    if values.dtype.kind == "U":
        cells, joined = values[:, 0].tolist(), [""] * len(rows)
        for owner, cell in zip(owners.tolist(), cells, strict=True):
            joined[owner] += cell + LABEL_END
        values = np.array(joined)[:, None]
    else:
        np.maximum.at(values, owners, raw.values)
    return replace(rows, targets=replace(raw, values=values)).select(owners == np.arange(len(rows)))
