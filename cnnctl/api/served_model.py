"""A model as the server uses it: the answers of `predict`, and the pictures of `explain`."""

import base64
import io
import math
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cnnctl.api.answer_files import Columns
from cnnctl.api.explain import AnomalyExplainer, Explainer, explained_output, output_named
from cnnctl.api.predict import Answers, predict
from cnnctl.api.segment import MaskColumns
from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.masks.writing import mask_png
from cnnctl.data.stream import ENOUGH_PICTURES, Batch, InputStream
from cnnctl.data.tiles.geometry import resized_mask
from cnnctl.data.tiles.pictures import open_picture
from cnnctl.inference.file import load_model
from cnnctl.inference.grad_cam import GradCam
from cnnctl.inference.predictor import DEFAULT_MAX_MEMORY, Predictor
from cnnctl.inference.spec import Model
from cnnctl.inference.tiler import Tiler
from cnnctl.reporting.heat import oddness, original, overlay
from cnnctl.serving.answerer import Options, Row
from cnnctl.serving.bodies import Upload
from cnnctl.serving.samples import SampleReader
from cnnctl.tasks.segmentation import pixels_by_class

SHOWN_SIDE = 800
"""Of an explanation, which travels as text."""
BYTES_PER_VALUE = 12


class _ReadyStream(InputStream):
    """Samples that have been read and checked already."""

    def __init__(self, batch: Batch, most_rows: int) -> None:
        self._inputs, self._batch, self._most_rows = [], batch, most_rows

    @property
    def total(self) -> int:
        return len(self._batch.names)

    @property
    def bytes_per_row(self) -> int:
        return BYTES_PER_VALUE * math.prod(self._batch.samples.shape[1:])

    def batches(self, rows: int, reading_share: int = 0) -> Iterator[Batch]:
        samples, names = self._batch.samples, self._batch.names
        for start in range(0, len(names), rows := min(rows, self._most_rows)):
            yield Batch(samples[start : start + rows], names[start : start + rows])


class _SteadyPredictor(Predictor):
    """Plans once for the largest batch, and not again whenever one is larger than the last."""

    most_rows = 1

    def _replace_runner(self, dtype: np.dtype[Any], rows: int) -> None:
        super()._replace_runner(dtype, rows if rows == 1 else max(rows, self.most_rows))


class _Served:
    why_no_explanation: str | None = None
    most_rows = 1
    _columns: dict[bool, Columns]

    def __init__(self, name: str, model: Model) -> None:
        self.name, self.spec = name, model.spec
        self.reader = SampleReader(model.spec.preprocessing)
        # A back end has one set of threads, and a program one set of buffers.
        self._lock = threading.Lock()

    def columns(self, probabilities: bool) -> list[str]:
        return self._columns[probabilities].header

    def _rows(self, answers: Answers, probabilities: bool) -> list[Row]:
        columns = self._columns[probabilities]
        header, cells = columns.header, columns.cells(answers)
        for column in cells:
            if type(column[0]) is float and not all(map(math.isfinite, column)):
                name = answers.names[int(np.isfinite(column).argmin())]
                message = "has values so large that its answer overflows; check its units"
                raise InputError(message, place=f"input {name}")
        return [dict(zip(header, row, strict=True)) for row in zip(*cells, strict=True)]


class ServedPredictor(_Served):
    def __init__(self, name: str, model: Model, backend: Backend, tta: bool) -> None:
        super().__init__(name, model)
        self._model, self._backend, self._tta = model, backend, tta
        self._columns = {each: Columns(model.spec, each) for each in (False, True)}
        self._predictors: dict[np.dtype[Any], Predictor] = {}
        form, takes_pictures = self.spec.preprocessing, self.reader.takes_pictures
        row_bytes = BYTES_PER_VALUE * math.prod(form.shape)
        rows = Predictor(model, backend, tta).rows_within(DEFAULT_MAX_MEMORY, row_bytes)
        self.most_rows = min(rows, ENOUGH_PICTURES) if form.resize else rows
        self._grad_cam: GradCam | None = None
        try:
            self.reader.require_pictures()
            if self.spec.task.has_gradients:
                any_label = next(iter(self.spec.targets.names), None)
                self._grad_cam = Explainer(model, backend, any_label).grad_cam
            else:
                AnomalyExplainer(model, backend)
        except InputError as error:
            reason = error.message if takes_pictures else "this model takes no pictures"
            self.why_no_explanation = reason
        self._warm_up()

    def answer(self, batch: Batch, probabilities: bool) -> list[Row]:
        return [row for each in self._predict(batch) for row in self._rows(each, probabilities)]

    def answer_alone(self, upload: Upload, options: Options, reporter: Reporter) -> Row:
        (answers,) = self._predict(self.reader.pictures([upload], reporter))
        heat, form = self._heat(answers, options.label), self.spec.preprocessing
        picture = overlay(_shown(upload), heat, form.input_shape, form.resize or "stretch")
        return self._rows(answers, options.probabilities)[0] | {"explanation": _png(picture)}

    def _predict(self, batch: Batch) -> list[Answers]:
        with self._lock:
            # One for each type of sample, since a predictor plans anew when that changes.
            if (dtype := batch.samples.dtype) not in self._predictors:
                predictor = _SteadyPredictor(self._model, self._backend, self._tta)
                predictor.most_rows, self._predictors[dtype] = self.most_rows, predictor
            return list(predict(self._predictors[dtype], _ReadyStream(batch, self.most_rows)))

    def _heat(self, answers: Answers, label: str | None) -> Array:
        spec = self.spec
        if self._grad_cam is None:
            if label is not None:
                raise InputError("an anomaly detector has one map to show", place="class")
            distances = answers.outputs[0].reshape(spec.network.output_shape[:2])
            return oddness(distances, spec.threshold or 1)
        try:
            named = output_named(spec, label)
        except InputError as error:
            raise InputError(error.message, place="class") from None
        index = explained_output(spec, spec.task.values(answers.outputs)[0], named)
        with self._lock:
            return self._grad_cam.heat(answers.samples[0], index)

    def _warm_up(self) -> None:
        """Plan now, so that the first request is as quick as any, and a fault shows at once."""
        form, rows = self.spec.preprocessing, min(2, self.most_rows)
        samples = np.broadcast_to(form.mean_array, (rows, *form.shape))
        samples = samples.astype(self.reader.usual_dtype, order="C")
        for count in {1, rows}:
            self._predict(Batch(samples[:count], [""] * count))


class ServedSegmenter(_Served):
    def __init__(self, name: str, model: Model, backend: Backend, tta: bool) -> None:
        super().__init__(name, model)
        self._tiler = Tiler(model, backend, tta)
        self._columns = dict.fromkeys((False, True), MaskColumns(model.spec, probabilities=True))

    def answer(self, batch: Batch, probabilities: bool) -> list[Row]:
        raise InputError("a mask is made for a whole picture; send an image file")

    def answer_alone(self, upload: Upload, options: Options, reporter: Reporter) -> Row:
        if options.label is not None:
            raise InputError("a mask shows every class", place="class")
        picture, targets = open_picture(upload.file, self.spec.preprocessing), self.spec.targets
        with self._lock:
            mask = self._tiler.mask(picture)
        assert targets.masks is not None
        file = _as_text(b"".join(mask_png(mask.shape[:2], [mask], targets.masks)))
        counts = pixels_by_class(mask, targets.outputs)
        answers = Answers([upload.name], np.array([file], object), counts[None] / counts.sum())
        (row,) = self._rows(answers, probabilities=True)
        if options.explain:
            from cnnctl.reporting.report.overlays import tinted

            shown = _shown(upload)
            shown = tinted(shown, resized_mask(mask, shown.size[::-1]), targets.outputs)
            row["explanation"] = _png(shown)
        return row


def open_served(
    path: Path, backend: Backend, tta: bool, threshold: float | None
) -> ServedPredictor | ServedSegmenter:
    model, whole = load_model(path, threshold), path.resolve()
    name = whole.name if whole.is_dir() else whole.stem
    kind = ServedSegmenter if model.spec.task.takes_masks else ServedPredictor
    return kind(name, model, backend, tta)


def _shown(upload: Upload) -> Image.Image:
    picture = original(upload.file)
    picture.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
    return picture


def _png(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return _as_text(file.getvalue())


def _as_text(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")
