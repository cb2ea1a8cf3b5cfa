"""Converting the rows of arrays to samples: their axes, size, length and dtype.

The `InputSpec` describes the network's input. A `Store` holds converted samples, in memory or on
disk.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array, Shape, all_true
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.arrays.axes import (
    MAX_IMAGE_CHANNELS,
    arrange,
    choose_order,
    infer_input,
    possible_orders,
)
from cnnctl.data.arrays.files import LARGEST_VALUE, ArrayFile
from cnnctl.data.arrays.series import SeriesFile, fit_series, series_samples
from cnnctl.data.images.scales import on_scale, scale_fault
from cnnctl.data.preprocessing import InputSpec
from cnnctl.data.store import (
    DiskStore,
    MemoryStore,
    Store,
    chunk_rows,
    collect,
    digests,
    fits_in_memory,
    sample_digests,
)

ENGINE_DTYPES = (np.uint8, np.uint16, np.float32, np.float64)
FORTRAN_CHUNK_BYTES = 1 << 25


@dataclass(frozen=True)
class ArrayInMemory:
    """An array that was given in Python, with the methods of an `ArrayFile`."""

    values: Array
    origin: str = "the array"

    def __str__(self) -> str:
        return self.origin

    @property
    def shape(self) -> Shape:
        return tuple(self.values.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def chunks(self, rows: int) -> Iterator[Array]:
        return (self.values[start : start + rows] for start in range(0, len(self.values), rows))


@cache
def engine_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """Return the smallest dtype that the engine takes and that holds these values."""
    return np.dtype(next((kind for kind in ENGINE_DTYPES if np.can_cast(stored, kind)), np.float64))


def from_series(file: SeriesFile, spec: InputSpec, reporter: Reporter) -> ArrayInMemory:
    """Return a .ts file's series as an array, with the length of the model's input."""
    return ArrayInMemory(series_samples(file, spec, reporter), str(file))


def array_samples(array: ArrayFile | ArrayInMemory, spec: InputSpec, rows: int) -> Iterator[Array]:
    """Yield an array's checked samples in order, at most `rows` at a time."""
    samples = _converted(array, spec, rows)
    return on_scale(samples, spec.picture_scale, str(array)) if spec.picture_scale else samples


def _converted(array: ArrayFile | ArrayInMemory, spec: InputSpec, rows: int) -> Iterator[Array]:
    convert = converter(array.shape[1:], array.dtype, spec, str(array))
    start = 0
    for chunk in array.chunks(rows):
        yield check_finite(convert(chunk), start, str(array))
        start += len(chunk)


def array_store(array: ArrayFile, spec: InputSpec, spill: Path, reporter: Reporter) -> Store:
    """Return a store of all samples. One too large for memory reads the file in place if it can."""
    count = array.shape[0]
    sample = array.shape[1:]
    if isinstance(array, SeriesFile):
        return MemoryStore(next(array_samples(from_series(array, spec, reporter), spec, count)))
    rows = _rows_per_read(array)
    convert = converter(sample, array.dtype, spec, str(array))
    dtype = convert(np.zeros((1, *sample), array.dtype)).dtype
    samples = reporter.track("reading samples", array_samples(array, spec, rows), count)
    in_place = not array.fortran_order and possible_orders(sample, spec.input_shape)
    if fits_in_memory(count, spec.input_shape, dtype) or not in_place or array.offset is None:
        return collect(samples, count, spec.input_shape, dtype, spill)
    for _ in samples:  # Reading them once checks their values.
        pass
    stored = np.dtype((array.dtype, sample))
    store = DiskStore(array.path.open("rb"), array.offset, count, stored, convert)
    array.require_unchanged()
    return store


def row_hashes(array: ArrayFile) -> Array:
    """Return a uint64 hash of each row as its file stores it, before it is made into a sample."""
    if isinstance(array, SeriesFile):
        return digests(map(np.concatenate, array.series))
    return sample_digests(map(np.ascontiguousarray, array.chunks(_rows_per_read(array))))


def _rows_per_read(array: ArrayFile) -> int:
    if array.fortran_order:  # Each chunk costs one read for each feature.
        return max(1, FORTRAN_CHUNK_BYTES // array.row_bytes)
    return chunk_rows(array.shape[1:])


def converter(
    sample: Shape, dtype: np.dtype[Any], spec: InputSpec, origin: str
) -> Callable[[Array], Array]:
    """Return the function that makes samples of stored rows of this shape and dtype."""
    if dtype.kind in "US":
        raise InputError("holds text, but inputs must be numbers", file=origin)
    if dtype.kind == "b" and spec.white not in (None, 1):
        raise InputError(
            f"holds true and false, but the model's training data are pixels of 0–{spec.white:g}; "
            "scale them to that range",
            file=origin,
        )
    if text := [column.name for column in spec.columns if not column.is_number]:
        raise InputError(
            f"the model was trained on text or dates in {listing(text)}; give it a table",
            file=origin,
        )
    shape = spec.input_shape
    if not possible_orders(sample, shape) and can_resize(sample, dtype, spec):
        return _resizer(sample, spec, origin)
    if (rule := spec.series) and _has_other_length(sample, spec):
        return lambda rows: np.stack(
            [fit_series(list(row.reshape(len(row), -1).T), shape[0], rule) for row in rows]
        )
    order = choose_order(sample, shape, spec.channels, origin)
    return lambda rows: np.ascontiguousarray(arrange(rows, shape, order), engine_dtype(dtype))


def _has_other_length(sample: Shape, spec: InputSpec) -> bool:
    """Return whether this is a series of another length, for a model trained on various lengths."""
    is_free = bool(spec.series and spec.series.were_unequal) and bool(sample)
    has_channels = is_free and (sample[1:] or (1,)) == spec.input_shape[1:]
    return has_channels and not possible_orders(sample, spec.input_shape)


def can_resize(sample: Shape, dtype: np.dtype[Any], spec: InputSpec) -> bool:
    """Return whether these are 8-bit pictures, and the model's training pictures were resized."""
    has_channels = len(sample) == 3 and min(sample[0], sample[2]) <= MAX_IMAGE_CHANNELS
    is_picture = has_channels or (len(sample) == 2 and min(sample) > MAX_IMAGE_CHANNELS)
    if spec.bands:
        is_picture = len(sample) == 3 and spec.shape[2] in (sample[0], sample[2])
    return bool(spec.resize and spec.white) and dtype == np.uint8 and is_picture


def _resizer(sample: Shape, spec: InputSpec, origin: str) -> Callable[[Array], Array]:
    """Return the function that resizes rows of pictures to the model's input."""
    from cnnctl.data.images.pictures import resize_pixels
    from cnnctl.data.images.reader import picture_rule

    if spec.bands:
        own = sample if sample[2] == spec.shape[2] else (*sample[1:], sample[0])
    else:
        own = (*sample, 1) if len(sample) == 2 else infer_input(sample, None, origin)
    if fault := scale_fault(None, spec):
        raise InputError(fault, file=origin)
    order = choose_order(sample, own, None, origin)
    rule = picture_rule(spec, origin)
    return lambda rows: np.stack([resize_pixels(row, rule) for row in arrange(rows, own, order)])


def is_one_sample(array: ArrayFile | ArrayInMemory, spec: InputSpec) -> bool:
    """Return whether an array is a single sample without a batch axis."""
    if possible_orders(array.shape[1:], spec.input_shape):
        return False
    if possible_orders(array.shape, spec.input_shape) or _has_other_length(array.shape, spec):
        return True
    return can_resize(array.shape, array.dtype, spec) and array.shape[0] > MAX_IMAGE_CHANNELS


def check_finite(samples: Array, start: int, origin: str) -> Array:
    """Refuse NaN, infinity and what float32 cannot hold, naming the row."""
    if samples.dtype.kind != "f" or all_true(is_finite := np.abs(samples) <= LARGEST_VALUE):
        return samples
    first = int(is_finite.argmin())
    value = float(samples.flat[first])
    raise InputError(
        f"holds {'NaN' if math.isnan(value) else value}; every input must be a finite number, so "
        "fill it in or remove the row (rows count from 0)",
        file=origin,
        place=f"row {start + first // samples[0].size}",
    )
