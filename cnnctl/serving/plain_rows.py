"""Rows whose cells need no reading: JSON's own numbers, known categories and ISO dates.

Opening a table takes far longer than a network does for a few rows, and most rows need nothing of
it: no notation, no notice and no refusal.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.arrays.axes import arrange
from cnnctl.data.form import InputSpec
from cnnctl.data.tables.calendar import calendar_features
from cnnctl.data.tables.dates import iso_seconds
from cnnctl.data.tables.formats.values import cell_text
from cnnctl.serving.rows import LONGEST_CELL, Cells

NUMBERS, LABELS = {int, float}, {str, int, bool, type(None)}


class PlainRows:
    def __init__(self, form: InputSpec) -> None:
        self._form = form
        notations = form.layout.notations.values() if form.layout else []
        self._are_possible = not any(each.unit or each.scale == "percent" for each in notations)
        starts = np.cumsum([0, *(len(column.features) for column in form.columns)]).tolist()
        self._width, placed = starts[-1], list(zip(form.columns, starts, strict=False))
        self._numbers = [column.name for column in form.columns if column.is_number]
        self._number_places = np.array([start for c, start in placed if c.is_number], int)
        self._categories = [(c.name, at, c.coder()) for c, at in placed if c.categories is not None]
        self._dates = [(c.name, start, c.calendar) for c, start in placed if c.calendar]

    def samples(self, cells: Cells) -> Array | None:
        """None if they have to be read as a table. The caller checks the values' range."""
        try:
            return self._encoded(cells) if self._are_possible else None
        except (KeyError, OverflowError, TypeError, ValueError):
            return None

    def _encoded(self, cells: Cells) -> Array:
        count = len(cells[self._form.columns[0].name])
        features = np.zeros((count, self._width))
        numbers = [value for name in self._numbers for value in cells[name]]
        if not NUMBERS.issuperset(map(type, numbers)):
            raise TypeError
        features[:, self._number_places] = np.array(numbers, np.float64).reshape(-1, count).T
        for name, start, coder in self._categories:
            features[range(count), start + _codes(cells[name], coder)] = 1
        for name, start, parts in self._dates:
            seconds = np.array(list(map(iso_seconds, cells[name])))
            features[:, start : start + len(parts)] = calendar_features(seconds, parts)
        order = self._form.channels or "last"
        return np.ascontiguousarray(arrange(features, self._form.input_shape, order))


def _codes(values: list[Any], coder: Callable[[str], int]) -> Array:
    if not LABELS.issuperset(map(type, values)):
        raise TypeError
    texts = list(map(cell_text, values))
    codes = {text: coder(text.strip()) for text in set(texts) if len(text) <= LONGEST_CELL}
    if -1 in codes.values():
        raise KeyError
    return np.array([codes[text] for text in texts])
