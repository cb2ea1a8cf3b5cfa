"""Predicts each picture's mask, a band of rows at a time, and its classes' shares or objects."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.files import make_folder, replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.archives import in_archive
from cnnctl.data.images.in_memory import PictureSource
from cnnctl.data.masks.coding import MaskCoding, key_of
from cnnctl.data.masks.writing import mask_png, write_mask_bands
from cnnctl.data.range_check import RangeCheck
from cnnctl.data.stream import Batch, InputStream
from cnnctl.inference.postprocessing import OnnxOutput, Outputs, Postprocessing
from cnnctl.inference.predictor import (
    DEFAULT_MAX_MEMORY,
    Columns,
    Options,
    Predictions,
    Predictor,
    counts_header,
    counts_table,
)
from cnnctl.inference.spec import Model
from cnnctl.network.layer import OnnxBuilder
from cnnctl.network.network import Network
from cnnctl.tasks.segmentation.mask_files import plan_mask_files
from cnnctl.tasks.segmentation.objects import (
    OBJECT_COLUMNS,
    USUAL_MIN_AREA,
    ObjectFinder,
    min_areas,
    object_columns,
)
from cnnctl.tasks.segmentation.targets import pixels_by_class
from cnnctl.tasks.segmentation.tiler import Tiler
from cnnctl.tasks.tiling.pictures import Picture, open_picture, pictures_in

PIXELS = "pixels"
"""The output that counts the pixels that each class was given."""
MASK_FILE = "mask_file"
"""The output that holds the path of the mask, if one was written."""
OBJECTS = "objects"
"""The output that holds the regions of the picture's objects, if they were asked for."""
BANDS_BEFORE_PROGRESS = 3
"""A picture of no more bands than this gets no progress bar of its own."""


class MaskPostprocessing(Postprocessing):
    """Defines `predict`'s table: a row has a picture's mask file and each class's share of it."""

    meaning = "for each pixel of a tile, the probability of each of `classes`"
    decision_columns = ("mask",)
    why_no_labels = "this model labels each pixel; use predict_masks"
    file_result = "masks"

    @property
    def classes(self) -> list[str]:
        return self.names

    @property
    def shape(self) -> Shape:
        return (*self.preprocessing.shape[:2], len(self.names))

    def describe_outputs(self) -> str:
        return f"{len(self.names):,} classes ({listing(self.names, 5)}) for each pixel of a tile"

    def value_columns(self, probabilities: bool) -> list[str]:
        return self.names

    def onnx_facts(self) -> dict[str, Any]:
        coding = self.preprocessing.targets.masks
        return {"classes": self.names, "masks": coding and coding.model_dump(exclude={"borders"})}

    def onnx_outputs(
        self, graph: OnnxBuilder, network: Network, outputs: str
    ) -> dict[str, OnnxOutput]:
        """Add the probability of each border to that of its class."""
        if (coding := self.preprocessing.targets.masks) and coding.borders:
            sums = np.eye(len(self.names))[coding.channel_classes]
            outputs = graph.add("MatMul", outputs, graph.constant("classes", sums))
        return super().onnx_outputs(graph, network, outputs)

    def check_probabilities(self, place: str) -> None:
        raise InputError("each pixel has its own; Python's predict gives them", place=place)

    def cells(self, outputs: Outputs, probabilities: bool = False) -> list[Array]:
        counts = outputs[PIXELS]
        files = outputs.get(MASK_FILE, np.full(len(counts), "", object))
        return [files, *counts.T / counts.sum(axis=1)]

    def files(self, outputs: Outputs, row: int) -> dict[str, bytes]:
        """Return one picture's mask as the bytes of a PNG file."""
        mask, coding = outputs["masks"][row], self.preprocessing.targets.masks
        assert coding is not None
        return {"mask": b"".join(mask_png(mask.shape[:2], [mask], coding))}

    def python_results(self, network: Network) -> dict[str, Callable[[Outputs], Any]]:
        results = {result: itemgetter(result) for result in ("values", "masks")}
        return results | {"objects": self._object_records, "counts": _object_counts}

    def _object_records(self, outputs: Outputs) -> list[list[dict[str, Any]]]:
        columns = object_columns(outputs[OBJECTS][0], self.names)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [[dict(zip(columns, row, strict=True)) for row in rows]]


class TiledPredictor(Predictor):
    """Segments one whole picture at a time. It holds a mask only for a caller who will read it."""

    own_options = frozenset({"objects", "counts", "min_area"})

    def __init__(
        self, model: Model, backend: Backend, tta: bool = False, memory: int = DEFAULT_MAX_MEMORY
    ) -> None:
        self.spec = model.spec
        self.memory = memory
        self._tiler = Tiler(model, backend, tta)
        self.forward = self._tiler.forward
        self._folder: Path | None = None
        self._check: RangeCheck | None = None

    def use_options(self, options: Options) -> None:
        super().use_options(options)
        if options.objects and options.counts:
            raise InputError("prints another table than --objects; give one", place="--counts")
        if options.min_area is not None and not (options.objects or options.counts):
            raise InputError("applies to objects; add --objects or --counts", place="--min-area")

    def header(self) -> list[str]:
        if self.options.objects:
            return ["input", *OBJECT_COLUMNS]
        return counts_header(self.spec) if self.options.counts else super().header()

    def table(self, predictions: Predictions) -> Columns:
        if self.options.objects:
            objects = predictions.outputs[OBJECTS][0]
            names = np.full(len(objects), predictions.names[0], object)
            return {"input": names} | object_columns(objects, self.spec.targets.names)
        if self.options.counts:
            return counts_table(self.spec, predictions.names, _object_counts(predictions.outputs))
        return super().table(predictions)

    def use_output(self, path: Path | None, reporter: Reporter) -> Path | None:
        """Take `--output` as the folder for the masks, or as the CSV file for the objects."""
        has_objects = self.options.objects or self.options.counts
        if has_objects and path and path.suffix.lower() == ".csv" and not path.is_dir():
            return path
        self._folder = path
        if path is None and not has_objects:
            reporter.notice("To write the masks too, name a folder with -o.")
        return None

    def predict(self, inputs: InputStream, result: str | None = None) -> Iterator[Predictions]:
        preprocessing, reporter = self.spec.preprocessing, inputs.reporter
        self._tiler.memory = self.memory
        coding = self.spec.targets.masks
        knows_areas = (coding and coding.min_areas) or self.options.min_area is not None
        if self._finds_objects(result) and not knows_areas:
            reporter.notice(
                f"This older model has learnt no least size, so an object needs {USUAL_MIN_AREA} "
                f"pixels, and {self.spec.targets.names[0]} is the background. Give --min-area, or "
                "train it again."
            )
        if inputs.array is not None:
            for picture in pictures_in(inputs.array, preprocessing, reporter):
                yield self._segment(picture, result, None, reporter)
            return
        paths = inputs.picture_paths()
        self._check = RangeCheck(preprocessing, "the images", reporter)
        if not self._folder:
            yield from self._segment_files(paths, result, None, inputs)
            return
        for stack, file in plan_mask_files(list(map(str, paths)), self._folder):
            if stack.mask_file:
                yield from self._segment_volume(stack.pictures, stack.mask_file, file, inputs)
            else:
                yield from self._segment_files(stack.pictures, result, file, inputs)

    def predict_batch(self, batch: Batch) -> Predictions:
        raise InputError("a mask is made for a whole picture; send an image file")

    def _finds_objects(self, result: str | None) -> bool:
        return self.options.objects or self.options.counts or result in ("objects", "counts")

    def _segment_files(
        self,
        paths: Sequence[PictureSource],
        result: str | None,
        file: Path | None,
        inputs: InputStream,
    ) -> Iterator[Predictions]:
        """Segment each picture that can be read, and add the others to the inputs' failures."""
        for path in paths:
            try:
                picture = open_picture(path, self.spec.preprocessing, self._check)
                yield self._segment(picture, result, file, inputs.reporter)
            except InputError as error:
                if str(error.file) != str(path):
                    raise
                inputs.failures.append(error)

    def _segment_volume(
        self, paths: list[str], mask_file: Callable[[Array], bytes], file: Path, inputs: InputStream
    ) -> list[Predictions]:
        """Segment a volume's slices, and write their masks as one file if all could be read."""
        slices = list(self._segment_files(paths, "masks", None, inputs))
        if len(slices) == len(paths) and (coding := self.spec.targets.masks):
            classes = np.concatenate([each.outputs["masks"] for each in slices])
            make_folder(file.parent)
            with replace_atomically(file) as written:
                written.write(mask_file(_class_values(coding)[classes]))
            for each in slices:
                each.outputs[MASK_FILE][0] = str(file)
        return slices

    def _segment(
        self, picture: Picture, result: str | None, file: Path | None, reporter: Reporter
    ) -> Predictions:
        """Segment a picture once, writing its mask to `file` or keeping the `result` asked for."""
        coding = self.spec.targets
        counts = np.zeros(coding.outputs)
        outputs = {PIXELS: counts[None], MASK_FILE: np.array([str(file or "")], object)}
        observe = None
        if result == "values":
            values = outputs[result] = np.empty((1, *picture.size, coding.outputs), np.float32)

            def observe(place: tuple[slice, slice], probabilities: Array, chosen: Array) -> None:
                values[0][place] = probabilities

        channels = self._tiler.bands(picture, observe)
        if coding.masks and self._finds_objects(result):
            least = min_areas(coding.masks, self.options.min_area)
            finder = ObjectFinder(picture, coding.masks, least, self.memory)
            channels = _finding(channels, finder, outputs)
        bands = _counting(map(self._tiler.classes, channels), counts, picture.size, reporter)
        if file and coding.masks:
            make_folder(file.parent)
            write_mask_bands(file, (picture.size[0], picture.size[1]), bands, coding.masks)
        elif result == "masks":
            outputs[result] = np.concatenate(list(bands))[None]
        else:
            for _ in bands:
                pass
        return Predictions(self.spec, [in_archive(picture.name)], np.empty((1, 0)), outputs)


def _class_values(coding: MaskCoding) -> Array:
    """Return each class's number in a volume: that of the training masks, unless it is a colour."""
    marks = coding.marks
    values = range(len(marks)) if coding.form == "colour" else list(map(key_of, marks))
    return np.array(values, np.min_scalar_type(max(values)))


def _finding(
    bands: Iterable[Array], finder: ObjectFinder, outputs: dict[str, Array]
) -> Iterator[Array]:
    """Pass a mask's bands on, and at the end add its objects to the `outputs`."""
    for band in bands:
        finder.add(band)
        yield band
    outputs[OBJECTS] = finder.objects()[None]


def _object_counts(outputs: Outputs) -> Array:
    """Return how many objects of each class a picture has. The background has none."""
    return np.bincount(outputs[OBJECTS][0]["label"], minlength=outputs[PIXELS].shape[1])[None]


def _counting(
    bands: Iterable[Array], counts: Array, size: Shape, reporter: Reporter
) -> Iterator[Array]:
    """Pass a mask's bands on, adding their pixels to `counts` by class."""
    for number, band in enumerate(bands):
        counts += pixels_by_class(band, len(counts))
        if number >= BANDS_BEFORE_PROGRESS:
            reporter.progress("Segmenting rows", int(counts.sum()) // size[1], size[0])
        yield band
