"""Inputs to predict on, a bounded batch at a time, however large the files are.

The model's `Preprocessing` says how to convert them. Its `layout` names the columns of the training
table, if there was one.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.archives import archive_of, on_disk, unpacked_root
from cnnctl.data.arrays.conversion import ArrayInMemory, array_samples, from_series, is_one_sample
from cnnctl.data.arrays.files import ArrayFile, check_array
from cnnctl.data.arrays.series import SeriesFile
from cnnctl.data.arrays.source import open_arrays
from cnnctl.data.config import SourceConfig
from cnnctl.data.images.folders import ImageFiles, all_files, find_images, is_image_name
from cnnctl.data.images.in_memory import PictureInMemory, PictureSource
from cnnctl.data.kinds import kind_of
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.range_check import RangeCheck
from cnnctl.data.scans.pictures import embeds_picture, is_bare_dicom
from cnnctl.data.scans.predicting import slices_for
from cnnctl.data.tables.dialect import ExpectedSchema, open_table
from cnnctl.data.tables.encoder import table_batches
from cnnctl.data.tables.picture_rows import column_of_pictures
from cnnctl.data.tables.source import named_images
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.totals import blocks_to_answer

ENOUGH_PICTURES = 32
"""The most pictures in a batch. A larger batch is no faster, and only takes memory."""


Names = Sequence[str] | Sequence[int]
"""What inputs are called in the output: their files or ids, or a range of row numbers."""


class Batch(NamedTuple):
    """Samples before normalisation, and what to call each in the output."""

    samples: Array
    names: Names


@dataclass(frozen=True)
class _Pictures:
    """Pictures to predict on, and what the output calls each."""

    paths: Sequence[PictureSource]
    names: list[str]

    def sliced(self, preprocessing: Preprocessing) -> "_Pictures":
        """Return the pictures with each volume replaced by its slices."""
        volumes = slices_for([path for path in self.paths if isinstance(path, str)], preprocessing)
        paths: list[PictureSource] = []
        names = []
        for path, name in zip(self.paths, self.names, strict=True):
            for each in volumes.get(str(path), [path]):
                paths.append(each)
                names.append(name + str(each).removeprefix(str(path)))
        return _Pictures(paths, names)


_Input = ArrayFile | ArrayInMemory | Table | _Pictures


class InputStream:
    """The inputs to predict on, in batches. All are opened first, so a wrong path fails early."""

    def __init__(
        self,
        preprocessing: Preprocessing,
        inputs: Sequence[Path | PictureSource] | Array | Table,
        id_column: str | None = None,
        reporter: Reporter | None = None,
        reading: dict[str, Any] | None = None,
    ) -> None:
        """Open the inputs. `reading` has keys of a table's source, such as `sheet`."""
        self._reading = reading or {}
        self._preprocessing, self._id_column = preprocessing, id_column
        self.reporter = reporter or Reporter()
        self.array = inputs if isinstance(inputs, np.ndarray) else None
        """The inputs as they were given, if they are an array in memory."""
        self.failures: list[InputError] = []
        """The error of each image that could not be read, and so is in no batch."""
        if isinstance(inputs, np.ndarray):
            check_array(inputs.shape or (1,), inputs.dtype, "the array")
            self._inputs: list[_Input] = [self._batched(ArrayInMemory(np.atleast_1d(inputs)))]
        elif isinstance(inputs, Table):
            self._inputs = [self._table_or_pictures(inputs, SourceConfig(inputs=str(inputs)))]
        else:
            self._inputs = _joined([self._open_as_named(path) for path in inputs])
        self._inputs = [
            each.sliced(preprocessing) if isinstance(each, _Pictures) else each
            for each in self._inputs
        ]

    @property
    def total(self) -> int | None:
        """The number of inputs, or None if one is a table, whose rows are not counted ahead."""
        counts = [
            len(found.paths) if isinstance(found, _Pictures) else found.shape[0]
            for found in self._inputs
            if not isinstance(found, Table)
        ]
        return sum(counts) if len(counts) == len(self._inputs) else None

    @property
    def bytes_per_row(self) -> int:
        """The memory that reading takes for each sample: as stored, as converted, and its name."""
        size = math.prod(self._preprocessing.shape)
        stored = [
            math.prod(found.shape[1:]) * found.dtype.itemsize
            for found in self._inputs
            if isinstance(found, ArrayFile | ArrayInMemory)
        ]
        return 3 * max([*stored, 4 * size]) + 100

    def picture_paths(self) -> list[PictureSource]:
        """Return the pictures, for a predictor that reads each one itself, at its own size."""
        for found in self._inputs:
            if not isinstance(found, _Pictures):
                raise InputError("is not an image or a folder of images", file=str(found))
        return [path for each in self._inputs if isinstance(each, _Pictures) for path in each.paths]

    def picture_names(self) -> list[str]:
        """Return what the output calls each of the `picture_paths`."""
        return [name for each in self._inputs if isinstance(each, _Pictures) for name in each.names]

    def reading_share(self, budget: int) -> int:
        """Return the bytes of a budget that go to the block of a table that is being read."""
        return budget // 2 if any(isinstance(found, Table) for found in self._inputs) else 0

    def batches(self, rows: int, reading_share: int = 0) -> Iterator[Batch]:
        """Yield all samples in the inputs' order, at most `rows` at a time."""
        for found in self._inputs:
            if isinstance(found, _Pictures):
                yield from self._picture_batches(found, rows)
            elif isinstance(found, Table):
                yield from self._table_batches(replace(found, memory=reading_share), rows)
            else:
                yield from self._array_batches(found, rows)

    def _open_as_named(self, source: Path | PictureSource) -> _Input:
        """Open an input, naming the pictures in an archive by the archive's path."""
        if isinstance(source, PictureInMemory):
            return _Pictures([source], [source.name])
        path = Path(source)
        found = self._open(real := on_disk(path, self.reporter))
        if not isinstance(found, _Pictures) or not (root := unpacked_root(real)):
            return found
        archive = str(archive_of(path) or root)
        return replace(found, names=[name.replace(str(root), archive, 1) for name in found.names])

    def _open(self, path: Path) -> _Input:
        """Open a path as a table, an array or pictures, by its kind."""
        # An image that is not there is one bad file among others, not the end of the run.
        is_picture = is_image_name(path.name) or is_bare_dicom(str(path)) or embeds_picture(path)
        kind = "images" if is_picture and not path.is_dir() else kind_of(path)
        source = SourceConfig(inputs=str(path), **self._reading)
        if kind == "table":
            return self._open_table(source)
        if self._id_column is not None:
            raise InputError("is not a table, so it has no column for --id", file=path)
        if kind == "arrays":
            splits = open_arrays(source, with_targets=False)
            split = next(split for split in ("test", "validation", "train") if split in splits)
            array = splits[split].inputs
            assert isinstance(array, ArrayFile)
            if len(splits) > 1:
                self.reporter.notice(f"{path}: predicting its {split} part")
            return self._batched(array)
        images = find_images(path, self.reporter) if path.is_dir() else None
        paths = (images or ImageFiles(Path(), [str(path)])).paths()
        paths = paths or [
            str(path / name) for name in all_files(path) if embeds_picture(path / name)
        ]
        if not paths:
            raise InputError(
                "holds no images; give arrays and tables by their own paths", file=path
            )
        return _Pictures(paths, paths)

    def _open_table(self, source: SourceConfig) -> Table | _Pictures:
        """Open a table, or the pictures that it names if the model takes pictures."""
        layout = self._preprocessing.layout
        if layout is None:
            named = [name for name in [self._id_column] if name and not name.isdecimal()]
            table = open_table(source, self.reporter, ExpectedSchema(named))
            if self._preprocessing.resize and (file := column_of_pictures(table)) is not None:
                return self._named_pictures(table, file, source)
            return table
        return self._table_or_pictures(layout.open(source, self.reporter), source)

    def _table_or_pictures(self, table: Table, source: SourceConfig) -> Table | _Pictures:
        layout = self._preprocessing.layout
        if layout is None or layout.file is None:
            return table
        return self._named_pictures(table, table.position(layout.file), source)

    def _named_pictures(self, table: Table, file: int, source: SourceConfig) -> _Pictures:
        """Return the pictures that a table names in the column at position `file`."""
        label = self._id_position(table)
        blocks = list(blocks_to_answer(table, self.reporter))
        files = [name for block in blocks for name in block.text(file)]
        if "" in files:  # Skipping it would misalign the predictions below.
            line = [line for block in blocks for line in block.lines][files.index("")]
            raise InputError(
                "names no image; remove the row", file=table.path, place=f"line {line}"
            )
        paths = named_images(source, files, Reporter()).paths()
        if label is None:
            return _Pictures(paths, paths)
        return _Pictures(paths, [name for block in blocks for name in block.text(label)])

    def _id_position(self, table: Table) -> int | None:
        if self._id_column is None:
            return None
        if not table.has_header:  # Its names may be the training table's positions.
            table = replace(table, names=[str(index) for index in range(len(table.names))])
        return table.typed_position(self._id_column)

    def _batched(self, array: ArrayFile | ArrayInMemory) -> ArrayFile | ArrayInMemory:
        """Return an array with samples along its first axis, even if it holds only one."""
        if isinstance(array, SeriesFile):
            return from_series(array, self._preprocessing, self.reporter)
        if is_one_sample(array, self._preprocessing):
            return ArrayInMemory(next(array.chunks(array.shape[0]))[None], str(array))
        return array

    def _row_names(self, origin: object, rows: Names) -> Names:
        """Name rows by their ids or numbers, and by their file too if there are several."""
        is_plain = len(self._inputs) == 1 or self._id_column is not None
        return rows if is_plain else [f"{origin}:{row}" for row in rows]

    def _array_batches(self, array: ArrayFile | ArrayInMemory, rows: int) -> Iterator[Batch]:
        check, start = RangeCheck(self._preprocessing, str(array), self.reporter), 0
        for samples in array_samples(array, self._preprocessing, rows):
            numbers = range(start, start := start + len(samples))
            yield Batch(check.add(samples), self._row_names(array, numbers))

    def _table_batches(self, table: Table, rows: int) -> Iterator[Batch]:
        preprocessing, label = self._preprocessing, self._id_position(table)
        check = RangeCheck(preprocessing, str(table), self.reporter)
        for samples, names in table_batches(table, preprocessing, rows, label, self.reporter):
            yield Batch(check.add(samples), self._row_names(table, names))

    def _picture_batches(self, pictures: _Pictures, rows: int) -> Iterator[Batch]:
        from cnnctl.data.images.reader import PictureReader

        reader = PictureReader(self._preprocessing, str(pictures.paths[0]))
        readable = reader.read_all(pictures.paths, self.failures, self.reporter)
        check = RangeCheck(self._preprocessing, "the images", self.reporter)
        while batch := dict(islice(readable, min(rows, ENOUGH_PICTURES))):
            samples = np.stack(list(batch.values()))
            yield Batch(check.add(samples), [pictures.names[index] for index in batch])


def _joined(inputs: list[_Input]) -> list[_Input]:
    """Merge neighbouring images, so that `*.jpg` is decoded in parallel as a folder is."""
    joined: list[_Input] = []
    for is_pictures, run in groupby(inputs, lambda found: isinstance(found, _Pictures)):
        if is_pictures:
            sets = [found for found in run if isinstance(found, _Pictures)]
            paths = [path for found in sets for path in found.paths]
            joined.append(_Pictures(paths, [name for found in sets for name in found.names]))
        else:
            joined += run
    return joined
