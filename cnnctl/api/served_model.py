"""A model as the server uses it: the answers of `predict`, and the pictures of `explain`."""

import base64
import io
import math
import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cnnctl.api.explain import AnomalyExplainer, Explainer, explained_output, output_named
from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array, all_true
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.masks.mask import resized_mask
from cnnctl.data.masks.writing import mask_png
from cnnctl.data.stream import ENOUGH_PICTURES, Batch, InputStream
from cnnctl.figures.heat_maps import oddness, original, overlay
from cnnctl.figures.masks import tinted
from cnnctl.inference.grad_cam import GradCam
from cnnctl.inference.predictor import DEFAULT_MAX_MEMORY, Predictions, Predictor, column_names
from cnnctl.inference.spec import Model
from cnnctl.network.network import OUTPUT
from cnnctl.runs.model_file import load_model
from cnnctl.runs.prediction_files import as_records
from cnnctl.serving.answerer import Options, Row
from cnnctl.serving.bodies import Upload
from cnnctl.serving.samples import SampleReader
from cnnctl.tasks import task_of

SHOWN_SIDE = 800
"""Of an explanation, which travels as text."""
BYTES_PER_VALUE = 12


class _Served:
    """What every served model has: a name, a reader of requests, and the columns of its answers."""

    why_no_explanation: str | None = None
    most_rows = 1

    def __init__(self, name: str, model: Model) -> None:
        self.name = name
        self.spec = model.spec
        self.reader = SampleReader(model.spec.preprocessing)
        # A back end has one set of threads, and a program one set of buffers.
        self._lock = threading.Lock()

    def columns(self, probabilities: bool) -> list[str]:
        return column_names(self.spec, probabilities)

    def _rows(self, predictions: Predictions, probabilities: bool) -> list[Row]:
        columns = predictions.columns(probabilities)
        for column in columns.values():
            if column.dtype.kind == "f" and not all_true(is_finite := np.isfinite(column)):
                message = "has values so large that its answer overflows; check its units"
                name = predictions.names[int(is_finite.argmin())]
                raise InputError(message, place=f"input {name}")
        return as_records(columns)


class ServedPredictor(_Served):
    """Serves a model whose samples are read first, and predicted in batches."""

    def __init__(self, name: str, model: Model, backend: Backend, tta: bool) -> None:
        super().__init__(name, model)
        self._new_predictor = partial(task_of(model.spec).predictor, model, backend, tta)
        self._predictors: dict[np.dtype[Any], Predictor] = {}
        form, takes_pictures = self.spec.preprocessing, self.reader.takes_pictures
        row_bytes = BYTES_PER_VALUE * math.prod(form.shape)
        rows = self._new_predictor().forward.rows_within(DEFAULT_MAX_MEMORY, row_bytes)
        self.most_rows = min(rows, ENOUGH_PICTURES) if form.resize else rows
        self._grad_cam: GradCam | None = None
        try:
            self.reader.require_pictures()
            if task_of(self.spec).has_gradients:
                any_label = next(iter(self.spec.targets.names), None)
                self._grad_cam = Explainer(model, backend, any_label).grad_cam
            else:
                AnomalyExplainer(model, backend)
        except InputError as error:
            reason = error.message if takes_pictures else "this model takes no pictures"
            self.why_no_explanation = reason
        self._warm_up()

    def answer(self, batch: Batch, probabilities: bool) -> list[Row]:
        rows = []
        for start in range(0, len(batch.names), self.most_rows):
            some = slice(start, start + self.most_rows)
            with self._lock:
                predictions = self._predict(Batch(batch.samples[some], batch.names[some]))
                rows += self._rows(predictions, probabilities)
        return rows

    def answer_alone(self, upload: Upload, options: Options, reporter: Reporter) -> Row:
        batch, form = self.reader.pictures([upload], reporter), self.spec.preprocessing
        with self._lock:
            predictions = self._predict(batch)
            heat = self._heat(predictions, options.label)
            (row,) = self._rows(predictions, options.probabilities)
        picture = overlay(_shown(upload), heat, form.input_shape, form.resize or "stretch")
        return row | {"explanation": _png(picture)}

    def _predict(self, batch: Batch) -> Predictions:
        """Predict with the predictor for this type of sample, which thus never plans again."""
        if (dtype := batch.samples.dtype) not in self._predictors:
            self._predictors[dtype] = self._new_predictor()
            self._predictors[dtype].forward.min_capacity = self.most_rows
        return self._predictors[dtype].predict_batch(batch)

    def _heat(self, predictions: Predictions, label: str | None) -> Array:
        spec = self.spec
        if self._grad_cam is None:
            if label is not None:
                raise InputError("an anomaly detector has one map to show", place="class")
            distances = predictions.outputs[OUTPUT].reshape(spec.network.output_shape[:2])
            return oddness(distances, spec.threshold or 1)
        try:
            named = output_named(spec, label)
        except InputError as error:
            raise InputError(error.message, place="class") from None
        index = explained_output(spec, predictions.values()[0], named)
        return self._grad_cam.heat(predictions.samples[0], index)

    def _warm_up(self) -> None:
        """Plan now, so that the first request is as quick as any, and a fault shows at once."""
        form, rows = self.spec.preprocessing, min(2, self.most_rows)
        samples = np.broadcast_to(form.mean_array, (rows, *form.shape))
        samples = samples.astype(self.reader.usual_dtype, order="C")
        for count in {1, rows}:
            self._predict(Batch(samples[:count], [""] * count))


class ServedSegmenter(_Served):
    """Serves a model that takes whole pictures, and answers with each one's mask as a PNG."""

    def __init__(self, name: str, model: Model, backend: Backend, tta: bool) -> None:
        super().__init__(name, model)
        self._predictor = task_of(model.spec).predictor(model, backend, tta)

    def answer(self, batch: Batch, probabilities: bool) -> list[Row]:
        return self._rows(self._predictor.predict_batch(batch), probabilities)

    def answer_alone(self, upload: Upload, options: Options, reporter: Reporter) -> Row:
        if options.label is not None:
            raise InputError("a mask shows every class", place="class")
        stream = InputStream(self.spec.preprocessing, [upload.file], reporter=Reporter())
        with self._lock:
            found = list(self._predictor.predict(stream, "masks"))
        if stream.failures:
            raise stream.failures[0]
        (mask,), targets = found[0].outputs["masks"], self.spec.targets
        assert targets.masks is not None
        file = _as_text(b"".join(mask_png(mask.shape[:2], [mask], targets.masks)))
        row = self._rows(found[0], options.probabilities)[0] | {"input": upload.name, "mask": file}
        if options.explain:
            shown = _shown(upload)
            shown = tinted(shown, resized_mask(mask, shown.size[::-1]), targets.outputs)
            row["explanation"] = _png(shown)
        return row


def open_served(
    path: Path, backend: Backend, tta: bool, threshold: float | None
) -> ServedPredictor | ServedSegmenter:
    model, whole = load_model(path, threshold), path.resolve()
    name = whole.name if whole.is_dir() else whole.stem
    kind = ServedSegmenter if task_of(model.spec).takes_masks else ServedPredictor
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
