"""A request's pictures, arrays or rows, which the predictor reads as it reads those of files."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from cnnctl.core.arrays import Array, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.arrays.conversion import ArrayInMemory, is_one_sample
from cnnctl.data.arrays.series import fit_series
from cnnctl.data.images.in_memory import PictureInMemory
from cnnctl.data.images.reader import PictureReader, in_stored_units
from cnnctl.data.normalization import is_whole
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.stream import ENOUGH_PICTURES, InputStream
from cnnctl.serving import limits
from cnnctl.serving.bodies import Body, Uploads
from cnnctl.serving.limits import UNSUPPORTED, RefusedError, require_few
from cnnctl.serving.rows import ORIGIN, Cells, cells_of, table_of

WHITE = 255
BYTES_PER_CELL = 32


@dataclass
class Inputs(ABC):
    """Inputs that are predicted together. A request has one or more of these."""

    count: int
    batch_key: Hashable | None
    """Inputs with the same key can be joined without changing an answer. None joins nothing."""

    pictures: Sequence[PictureInMemory] = field(default=(), kw_only=True)
    file_names: Sequence[str] = field(default=(), kw_only=True)
    """The client's name for each picture, which may be empty."""

    @property
    def nbytes(self) -> int:
        """The memory that they take besides the request's body."""
        return 0

    @abstractmethod
    def open(self, preprocessing: Preprocessing, reporter: Reporter) -> InputStream:
        """Return the stream that the predictor reads."""

    @abstractmethod
    def joined(self, others: Sequence[Self]) -> "Inputs":
        """Return these inputs followed by the others, for `open` to read."""

    @abstractmethod
    def refusal(self, error: InputError) -> InputError:
        """Return a reader's error as the client should get it."""


@dataclass
class Pictures(Inputs):
    """Image files, which share a limit on pixels with the rest of their request."""

    budget: limits.PixelBudget

    def open(self, preprocessing: Preprocessing, reporter: Reporter) -> InputStream:
        return InputStream(preprocessing, self.pictures, None, reporter)

    def joined(self, others: Sequence[Self]) -> Inputs:
        return replace(self, pictures=[file for each in (self, *others) for file in each.pictures])

    def refusal(self, error: InputError) -> InputError:
        return RefusedError(limits.TOO_LARGE, str(error)) if self.budget.is_exceeded else error


@dataclass
class Arrays(Inputs):
    """Samples of numbers, from an .npy file or from nested lists."""

    samples: Array
    position: int | None = None
    """The sample's place in the request, if that has several that differ in size."""

    @property
    def nbytes(self) -> int:
        return self.samples.nbytes

    def open(self, preprocessing: Preprocessing, reporter: Reporter) -> InputStream:
        return InputStream(preprocessing, self.samples, None, reporter)

    def joined(self, others: Sequence[Self]) -> Inputs:
        return replace(self, samples=np.concatenate([each.samples for each in (self, *others)]))

    def refusal(self, error: InputError) -> InputError:
        if self.position is not None:
            error.file, error.place = f"input {self.position}", None
        return error


@dataclass
class Rows(Inputs):
    """The rows of a table."""

    cells: Cells
    delimiter: str
    """That of the CSV file which they come from. It bears on what a number such as 1,234 means."""

    @property
    def nbytes(self) -> int:
        return BYTES_PER_CELL * len(self.cells) * self.count

    def open(self, preprocessing: Preprocessing, reporter: Reporter) -> InputStream:
        assert preprocessing.layout is not None
        table = table_of(self.cells, preprocessing.layout, self.delimiter, reporter)
        return InputStream(preprocessing, table, None, reporter)

    def joined(self, others: Sequence[Self]) -> Inputs:
        tables = [each.cells for each in (self, *others)]
        cells = {name: list(chain(*(each[name] for each in tables))) for name in self.cells}
        return replace(self, cells=cells)

    def refusal(self, error: InputError) -> InputError:
        if error.place and error.place.startswith("line "):
            error.file, error.place = None, error.place.replace("line", "input")
        return error


class InputReader:
    """Turns parsed bodies into one model's inputs. It has no state, so any thread may use it."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        fitting = limits.MAX_SAMPLE_VALUES // math.prod(preprocessing.shape)
        self.max_inputs = max(1, min(limits.MAX_INPUTS, fitting))
        self.layout = preprocessing.layout if preprocessing.columns else None
        """The layout of the training table, if its rows were the samples."""
        self.takes_arrays = all(column.is_number for column in preprocessing.columns)
        self.takes_pictures = False
        self.usual_dtype: np.dtype[Any] = np.dtype(np.float64)
        """The type of the samples that most requests give."""
        with suppress(InputError):
            pixel = np.zeros(1, PictureReader(preprocessing, ORIGIN).rule.dtype)
            self.takes_pictures = True
            if not self.layout:
                self.usual_dtype = in_stored_units(pixel, preprocessing).dtype
        self._categorical = {
            each.name for each in preprocessing.columns if each.categories is not None
        }

    def read(self, body: Body, reporter: Reporter, delimiter: str = ",") -> Sequence[Inputs]:
        """Return a body's inputs in order, in the pieces in which they are predicted."""
        if isinstance(body, Uploads):
            return self._pictures(body)
        if isinstance(body, np.ndarray):
            return [self._array(body)]
        # Where all columns are numbers, a row may also come in the network's own shape.
        first = body[0]
        is_nested = type(first) is list and bool(first) and type(first[0]) is list
        if self.layout and not (self.takes_arrays and (is_nested or type(first) in (int, float))):
            return [self._rows(body, delimiter)]
        with suppress(ValueError, TypeError, OverflowError):
            whole = np.array(body, np.float64)
            if not (self.preprocessing.series and np.isnan(whole).any()):
                return [self._array(self._as_pixels(whole))]
        require_few(len(body), self.max_inputs, "inputs")
        return [self._one_input(values, index, reporter) for index, values in enumerate(body)]

    def _pictures(self, uploads: Uploads) -> list[Pictures]:
        """Cut a request's pictures into batches, so that other requests get turns in between."""
        if not self.takes_pictures:
            shape = format_shape(self.preprocessing.input_shape)
            each = "a row" if self.layout else f"numbers of {shape}"
            raise RefusedError(
                UNSUPPORTED,
                'this model takes no pictures, files or bare text; send JSON {"inputs": [...]}, '
                f"where each input is {each}",
            )
        pieces = []
        for start in range(0, len(uploads.names), ENOUGH_PICTURES):
            some = slice(start, start + ENOUGH_PICTURES)
            files, names = uploads.files[some], uploads.names[some]
            pieces.append(
                Pictures(len(files), "any", uploads.budget, pictures=files, file_names=names)
            )
        return pieces

    def _rows(self, rows: list[Any], delimiter: str) -> Rows:
        """Wrap a request's rows. They may share a batch unless a number or date comes as text."""
        assert self.layout is not None
        cells = cells_of(rows, self.layout)
        has_notation = any(
            str in map(type, values)
            for name, values in cells.items()
            if name not in self._categorical
        )
        is_joinable = not has_notation and self.preprocessing.white is None
        return Rows(len(rows), tuple(cells) if is_joinable else None, cells, delimiter)

    def _array(self, array: Array) -> Arrays:
        """Wrap a request's array. It may share a batch, unless its pixel scale needs checking."""
        has_rows = array.size and array.ndim
        if not has_rows or is_one_sample(ArrayInMemory(array), self.preprocessing):
            return Arrays(1, None, array)
        require_few(len(array), self.max_inputs, "inputs")
        has_plain_scale = self.preprocessing.white is None or array.dtype == np.uint8
        is_joinable = has_plain_scale and not self.preprocessing.picture_scale
        is_joinable &= array.shape[1:] == tuple(self.preprocessing.input_shape)
        return Arrays(len(array), array.dtype.str if is_joinable else None, array)

    def _one_input(self, values: Any, index: int, reporter: Reporter) -> Arrays:
        """Read one of several inputs that may differ in size, or have gaps."""
        try:
            array = np.array(values, np.float64)
        except (ValueError, TypeError, OverflowError):
            other = ", or else all inputs as image files in base64" if self.takes_pictures else ""
            raise InputError(
                "is not numbers in lists of equal lengths; the model takes "
                f"{format_shape(self.preprocessing.input_shape)}{other}",
                file=f"input {index}",
            ) from None
        sample = self._as_pixels(self._without_gaps(array, reporter))
        return Arrays(1, None, sample[None], index)

    def _without_gaps(self, series: Array, reporter: Reporter) -> Array:
        """Fill a series' gaps as in a .ts file, if the model was trained on one."""
        rule, shape = self.preprocessing.series, self.preprocessing.input_shape
        if not (rule and series.ndim and np.isnan(series).any() and not np.isinf(series).any()):
            return series
        if (series.shape[1:] or (1,)) != shape[1:]:
            return series
        reporter.notice(f"{ORIGIN}: missing values are filled in")
        length = shape[0] if rule.were_unequal else len(series)
        return fit_series(list(series.reshape(len(series), -1).T), length, rule)

    def _as_pixels(self, array: Array) -> Array:
        """Turn whole numbers from 0 to 255 into bytes, since only those pictures can be resized."""
        if self.preprocessing.white != WHITE or not array.size:
            return array
        is_bytes = array.min() >= 0 and array.max() <= WHITE and array.max() != 1
        return array.astype(np.uint8) if is_bytes and is_whole(array) else array
