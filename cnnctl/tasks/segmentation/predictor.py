"""Predicts each picture's mask, a band of rows at a time, and each class's share of it."""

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
from cnnctl.inference.postprocessing import Outputs, Postprocessing
from cnnctl.inference.predictor import DEFAULT_MAX_MEMORY, Predictions, Predictor
from cnnctl.inference.spec import Model
from cnnctl.network.network import Network
from cnnctl.tasks.segmentation.mask_files import plan_mask_files
from cnnctl.tasks.segmentation.targets import pixels_by_class
from cnnctl.tasks.segmentation.tiler import Tiler
from cnnctl.tasks.tiling.pictures import Picture, open_picture, pictures_in

PIXELS = "pixels"
"""The output that counts the pixels that each class was given."""
MASK_FILE = "mask_file"
"""The output that holds the path of the mask, if one was written."""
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
        return {"classes": self.names, "masks": coding and coding.model_dump()}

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
        return {result: itemgetter(result) for result in ("values", "masks")}


class TiledPredictor(Predictor):
    """Segments one whole picture at a time. It holds a mask only for a caller who will read it."""

    def __init__(
        self, model: Model, backend: Backend, tta: bool = False, memory: int = DEFAULT_MAX_MEMORY
    ) -> None:
        self.spec = model.spec
        self.memory = memory
        self._tiler = Tiler(model, backend, tta)
        self.forward = self._tiler.forward
        self._folder: Path | None = None
        self._check: RangeCheck | None = None

    def use_output(self, path: Path | None, reporter: Reporter) -> None:
        """Take the command's `--output` as the folder for the masks."""
        self._folder = path
        if path is None:
            reporter.notice("To write the masks too, name a folder with -o.")

    def predict(self, inputs: InputStream, result: str | None = None) -> Iterator[Predictions]:
        preprocessing, reporter = self.spec.preprocessing, inputs.reporter
        self._tiler.memory = self.memory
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

        bands = _counting(self._tiler.bands(picture, observe), counts, picture.size, reporter)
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


def _counting(
    bands: Iterable[Array], counts: Array, size: Shape, reporter: Reporter
) -> Iterator[Array]:
    """Pass a mask's bands on, adding their pixels to `counts` by class."""
    for number, band in enumerate(bands):
        counts += pixels_by_class(band, len(counts))
        if number >= BANDS_BEFORE_PROGRESS:
            reporter.progress("Segmenting rows", int(counts.sum()) // size[1], size[0])
        yield band
