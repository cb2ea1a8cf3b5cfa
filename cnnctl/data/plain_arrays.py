"""Arrays from Python that the network can take as they are.

Opening an `InputStream` takes longer than a small network does for a row. Most arrays need nothing
of it: no conversion, no notice and no refusal.
"""

import math

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.arrays.conversion import ENGINE_DTYPES
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.range_check import RangeCheck

DTYPES = {np.dtype(each) for each in ENGINE_DTYPES}


class PlainArrays:
    def __init__(self, form: Preprocessing) -> None:
        self._shape = form.input_shape
        has_text = not all(column.is_number for column in form.columns)
        may_be_turned = form.channels == "first" and len(set(self._shape)) == 1
        self._are_possible = not (has_text or may_be_turned or form.picture_scale)
        self.is_usual = RangeCheck(form, "the array", Reporter()).is_usual
        self.bytes_per_row = 3 * np.float64().nbytes * math.prod(self._shape)
        """At most: a contiguous copy, and the comparisons with training's range."""

    def as_samples(self, array: Array) -> Array | None:
        """The array with a batch axis, if it has the shape and a dtype that the network takes."""
        if not (self._are_possible and array.dtype in DTYPES and array.size):
            return None
        if array.shape[1:] == self._shape:
            return array
        return array[None] if array.shape == self._shape else None
