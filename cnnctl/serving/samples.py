"""A request's inputs as samples, by the readers and the checks that `predict` uses."""

from contextlib import suppress
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.arrays.conversion import ArrayInMemory, is_one_sample
from cnnctl.data.arrays.lengths import fit_series
from cnnctl.data.images.reader import PictureReader, in_stored_units
from cnnctl.data.normalization import is_whole
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.range_check import RangeCheck
from cnnctl.data.stream import Batch, InputStream
from cnnctl.data.tables.table import Table
from cnnctl.serving.bodies import Upload
from cnnctl.serving.limits import UNSUPPORTED, RefusedError, most_inputs, require_few
from cnnctl.serving.rows import ORIGIN, cells_of, table_of

WHITE = 255


class SampleReader:
    """It keeps nothing of a request, so any thread may use it."""

    def __init__(self, form: Preprocessing) -> None:
        self.form, self.most = form, most_inputs(form)
        self.layout = form.layout if form.columns else None
        """Of the training table, if its rows were the samples."""
        self._pictures: PictureReader | None = None
        with suppress(InputError):
            self._pictures = PictureReader(form, ORIGIN)

    @property
    def takes_pictures(self) -> bool:
        return self._pictures is not None

    @property
    def usual_dtype(self) -> np.dtype[Any]:
        """That of the samples which most requests give."""
        if self._pictures is None or self.layout:
            return np.dtype(np.float64)
        return in_stored_units(np.zeros(1, self._pictures.rule.dtype), self.form).dtype

    def require_pictures(self) -> PictureReader:
        if self._pictures is None:
            each = "a row" if self.layout else f"numbers of {format_shape(self.form.input_shape)}"
            raise RefusedError(
                UNSUPPORTED,
                'this model takes no pictures, files or bare text; send JSON {"inputs": [...]}, '
                f"where each input is {each}",
            )
        return self._pictures

    def pictures(self, uploads: list[Upload], reporter: Reporter) -> Batch:
        reader = self.require_pictures()
        samples = np.array([reader.read(upload.file, reporter) for upload in uploads])
        RangeCheck(self.form, "the images", reporter).add(samples)
        return Batch(samples, [upload.name for upload in uploads])

    def values(self, inputs: Array | list[Any], reporter: Reporter) -> Batch:
        """Of an array, or of JSON's rows or nested lists."""
        if isinstance(inputs, np.ndarray):
            samples = self._array(inputs, reporter)
        elif self.layout and self._are_rows(inputs):
            samples = self._rows(inputs, reporter)
        else:
            samples = self._lists(inputs, reporter)
        return Batch(samples, list(map(str, range(len(samples)))))

    def _are_rows(self, inputs: list[Any]) -> bool:
        """Where all columns are numbers, an input may also have the network's own shape."""
        first = inputs[0]
        is_array = type(first) in (int, float) or (
            type(first) is list and bool(first) and type(first[0]) is list
        )
        return not (is_array and all(column.is_number for column in self.form.columns))

    def _rows(self, rows: list[Any], reporter: Reporter) -> Array:
        assert self.layout is not None
        cells = cells_of(rows, self.layout)
        try:
            return self._read(table_of(cells, self.layout, reporter), reporter)
        except InputError as error:
            if error.place and error.place.startswith("line "):
                error.file, error.place = None, error.place.replace("line", "input")
            raise

    def _lists(self, inputs: list[Any], reporter: Reporter) -> Array:
        try:
            whole = np.array(inputs, np.float64)
        except (ValueError, TypeError, OverflowError):
            whole = None
        if whole is not None and not (self.form.series and np.isnan(whole).any()):
            return self._array(self._as_pixels(whole), reporter)
        require_few(len(inputs), self.most, "inputs")
        return np.concatenate([self._lone(each, i, reporter) for i, each in enumerate(inputs)])

    def _lone(self, values: Any, index: int, reporter: Reporter) -> Array:
        """One of several inputs that may differ in size, or have gaps."""
        try:
            array = np.array(values, np.float64)
        except (ValueError, TypeError, OverflowError):
            other = ", or else all inputs as image files in base64" if self._pictures else ""
            raise InputError(
                "is not numbers in lists of equal lengths; the model takes "
                f"{format_shape(self.form.input_shape)}{other}",
                file=f"input {index}",
            ) from None
        try:
            return self._array(self._as_pixels(self._without_gaps(array, reporter))[None], reporter)
        except InputError as error:
            error.file, error.place = f"input {index}", None
            raise

    def _without_gaps(self, series: Array, reporter: Reporter) -> Array:
        """Filled as in a .ts file, if the model was trained on one."""
        rule, shape = self.form.series, self.form.input_shape
        if not (rule and series.ndim and np.isnan(series).any() and not np.isinf(series).any()):
            return series
        if (series.shape[1:] or (1,)) != shape[1:]:
            return series
        reporter.notice(f"{ORIGIN}: missing values are filled in")
        length = shape[0] if rule.were_unequal else len(series)
        return fit_series(list(series.reshape(len(series), -1).T), length, rule)

    def _as_pixels(self, array: Array) -> Array:
        """JSON has no bytes, and only a picture of bytes can be resized."""
        if self.form.white != WHITE or not array.size:
            return array
        is_bytes = array.min() >= 0 and array.max() <= WHITE and array.max() != 1
        return array.astype(np.uint8) if is_bytes and is_whole(array) else array

    def _array(self, array: Array, reporter: Reporter) -> Array:
        if array.size and array.ndim and not is_one_sample(ArrayInMemory(array), self.form):
            require_few(len(array), self.most, "inputs")
        return self._read(array, reporter)

    def _read(self, inputs: Array | Table, reporter: Reporter) -> Array:
        batches = InputStream(self.form, inputs, None, reporter).batches(self.most)
        return np.concatenate([batch.samples for batch in batches])
