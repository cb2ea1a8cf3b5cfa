"""A model as the server uses it: the answers of `predict`, and the pictures of `explain`."""

import base64
import io
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import all_true
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.stream import ENOUGH_PICTURES
from cnnctl.figures.overlays import original
from cnnctl.inference.predictor import DEFAULT_MAX_MEMORY, OVERFLOW, Predictions
from cnnctl.runs.model_file import load_model, model_path
from cnnctl.runs.prediction_files import as_records
from cnnctl.serving.inputs import InputReader, Inputs
from cnnctl.tasks import task_of
from cnnctl.tasks.explainers import Explainer

MAX_EXPLANATION_SIDE = 800
BYTES_PER_INPUT_VALUE = 12
"""Reading holds about three float32 copies of each sample."""

Row = dict[str, Any]
"""One input's answer, with the columns of `predict` as keys."""


class Options(NamedTuple):
    """What a request asks for in its query."""

    probabilities: bool = False
    explain: bool = False
    output: int | None = None
    """The index of the class or target to explain, if one is named."""
    original: bool = False
    """Whether to add the picture as a PNG file, since browsers draw neither TIFF nor HEIC."""


class ServedModel:
    """Answers inputs with the task's predictor and explainer, on one thread at a time."""

    def __init__(self, path: Path, backend: Backend, tta: bool, threshold: float | None) -> None:
        self._file, self.tta = model_path(path).absolute(), tta
        self.file_stamp = self.stamp_now()
        model, path = load_model(path, threshold), path.resolve()
        self.name = path.name if path.is_dir() else path.stem
        self.spec = model.spec
        self.reader = InputReader(model.spec.preprocessing)
        task = task_of(model.spec)
        self._predictor = task.predictor(model, backend, tta)
        self.batch_size = self._warm_up()
        self.explainer: Explainer | None = None
        self.why_no_explainer = "this model takes no pictures"
        if self.reader.takes_pictures:
            try:
                self.explainer = task.explainer(model, backend)
            except InputError as error:
                self.why_no_explainer = error.message

    def stamp_now(self) -> str | None:
        """Return a text that changes whenever the model's file does, or None if that is gone."""
        try:
            status = self._file.stat()
        except OSError:
            return None
        return f"{status.st_size:x}-{status.st_mtime_ns:x}"

    def answer(self, inputs: Inputs, options: Options, reporter: Reporter) -> list[Row]:
        """Return a row for each input, or raise the fault of the first that is unfit."""
        postprocessing, rows = self.spec.postprocessing, list[Row]()
        stream = inputs.open(self.spec.preprocessing, reporter)
        for predictions in self._predictor.predict(stream, postprocessing.file_result):
            if stream.failures:
                break
            for index, row in enumerate(_rows(predictions, options.probabilities)):
                files = postprocessing.files(predictions.outputs, index)
                if options.explain or options.original:
                    picture = original(inputs.pictures[len(rows)])
                    files |= self._pictures(predictions, index, picture, options)
                row |= {key: base64.b64encode(data).decode() for key, data in files.items()}
                rows.append(row)
        if stream.failures:
            raise stream.failures[0]
        return rows

    def _pictures(
        self, predictions: Predictions, row: int, picture: Image, options: Options
    ) -> dict[str, bytes]:
        """Return those of a picture and its explanation that were asked for, as PNG files."""
        picture.thumbnail((MAX_EXPLANATION_SIDE, MAX_EXPLANATION_SIDE))
        files = {"original": _png(picture)} if options.original else {}
        if options.explain and self.explainer:
            explanation = self.explainer.explain(predictions, row, picture, options.output)
            files["explanation"] = _png(explanation.picture)
        return files

    def _warm_up(self) -> int:
        """Compile the network now, so that the first request is quick. Return the batch size."""
        preprocessing, forward = self.spec.preprocessing, self._predictor.forward
        size = forward.rows_within(
            DEFAULT_MAX_MEMORY, BYTES_PER_INPUT_VALUE * math.prod(preprocessing.shape)
        )
        forward.min_capacity = min(size, ENOUGH_PICTURES) if self.reader.takes_pictures else size
        for count in {1, min(2, size)}:
            forward.run(np.zeros((count, *preprocessing.shape), self.reader.usual_dtype))
        return forward.min_capacity


def _png(picture: Image) -> bytes:
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def _rows(predictions: Predictions, probabilities: bool) -> list[Row]:
    """Return a batch's rows, refusing any with a number that JSON cannot hold."""
    columns = predictions.columns(probabilities)
    for column in columns.values():
        if column.dtype.kind == "f" and not all_true(is_finite := np.isfinite(column)):
            raise InputError(OVERFLOW, place=f"input {predictions.names[int(is_finite.argmin())]}")
    return as_records(columns)
