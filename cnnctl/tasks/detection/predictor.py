"""Predicts each picture's objects, for the command, Python and the server."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.archives import in_archive
from cnnctl.data.boxes.writing import Annotated
from cnnctl.data.range_check import RangeCheck
from cnnctl.data.stream import Batch, InputStream
from cnnctl.inference.predictor import (
    DEFAULT_MAX_MEMORY,
    Columns,
    Predictions,
    Predictor,
    counts_header,
    counts_table,
)
from cnnctl.inference.spec import Model
from cnnctl.tasks.detection.box_files import BoxFiles
from cnnctl.tasks.detection.finder import Finder
from cnnctl.tasks.detection.postprocessing import BOXES, OBJECT_COLUMNS, SIZE, BoxPostprocessing
from cnnctl.tasks.tiling.pictures import Picture, open_picture, pictures_in


class BoxPredictor(Predictor):
    """Searches one whole picture at a time."""

    own_options = frozenset({"objects", "counts", "draw", "format"})

    def __init__(
        self, model: Model, backend: Backend, tta: bool = False, memory: int = DEFAULT_MAX_MEMORY
    ) -> None:
        self.spec = model.spec
        self._postprocessing = cast(BoxPostprocessing, model.spec.postprocessing)
        self._finder = Finder(model, backend, tta)
        self.forward = self._finder.forward
        self._place: Path | None = None

    def use_output(self, path: Path | None, reporter: Reporter) -> Path | None:
        """Take `--output` as the place for the files of `--format`, or else for the table."""
        suffix = path.suffix.lower() if path and not path.is_dir() else ""
        if self.options.format is None:
            if path and suffix != ".csv":
                message = f"found {path}; name a .csv file, or add --format yolo or --format coco"
                raise InputError(message, place="--output")
            return path
        if path is None or (self.options.format == "yolo" and suffix in (".csv", ".json", ".txt")):
            raise InputError("needs -o: a folder for yolo, a .json file for coco", place="--format")
        is_folder_for_coco = self.options.format == "coco" and suffix != ".json"
        self._place = path / "annotations.json" if is_folder_for_coco else path
        return None

    def header(self) -> list[str]:
        return counts_header(self.spec) if self.options.counts else ["input", *OBJECT_COLUMNS]

    def table(self, predictions: Predictions) -> Columns:
        names, outputs = predictions.names, predictions.outputs
        if self.options.counts:
            return counts_table(self.spec, names, self._postprocessing.counts(outputs))
        (boxes,) = outputs[BOXES]
        inputs = np.full(len(boxes), names[0], object)
        return {"input": inputs, **self._postprocessing.object_columns(boxes)}

    def predict(self, inputs: InputStream, result: str | None = None) -> Iterator[Predictions]:
        preprocessing, reporter = self.spec.preprocessing, inputs.reporter
        if inputs.array is not None:
            for picture in pictures_in(inputs.array, preprocessing, reporter):
                yield self._predictions(self._search(picture, reporter))
            return
        paths, files = inputs.picture_paths(), None
        if self.options.draw or self._place:
            files = BoxFiles(list(map(str, paths)), self.options, self._place, preprocessing)
        check = RangeCheck(preprocessing, "the images", reporter)
        for path in files.paths if files else paths:
            try:
                found = self._search(open_picture(path, preprocessing, check), reporter)
            except InputError as error:
                if str(error.file) != str(path):
                    raise
                inputs.failures.append(error)
                continue
            if files:
                files.add(found)
            yield self._predictions(found)
        if files:
            files.finish(reporter)

    def predict_batch(self, batch: Batch) -> Predictions:
        raise InputError("objects are found in a whole picture; send an image file")

    def _search(self, picture: Picture, reporter: Reporter) -> Annotated:
        boxes = self._finder.find(picture, self._postprocessing.min_confidence, reporter)
        return Annotated(picture.name, picture.size, boxes)

    def _predictions(self, found: Annotated) -> Predictions:
        outputs = {BOXES: np.fromiter([found.boxes], object), SIZE: np.array([found.size])}
        return Predictions(self.spec, [in_archive(found.name)], np.empty((1, 0)), outputs)
