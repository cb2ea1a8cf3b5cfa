"""A model that Python has loaded, and the inputs that it takes."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import numpy as np
from numpy.typing import ArrayLike

from cnnctl.api.predict import predict, predict_plain
from cnnctl.api.warner import Warner, warn
from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.images.in_memory import (
    PictureSource,
    pictures_among,
    save_labels,
    save_masks,
    saved_pictures,
    without_folder,
)
from cnnctl.data.in_memory import DataWriter, as_numbers, has_names, is_frame
from cnnctl.data.plain_arrays import PlainArrays
from cnnctl.data.stream import InputStream
from cnnctl.data.tables.formats.records import open_frame
from cnnctl.data.tables.source import TableLayout
from cnnctl.data.tables.table import Table
from cnnctl.inference.file import load_model
from cnnctl.inference.predictor import DEFAULT_MAX_MEMORY, Predictor

if TYPE_CHECKING:
    from PIL.Image import Image

    from cnnctl.data.tiles.pictures import Picture

PathLike = str | os.PathLike[str]
Inputs = Union[ArrayLike, PathLike, "Image", bytes, Sequence[Union[PathLike, "Image", bytes]]]


class LoadedModel:
    """A model, ready to predict. Inputs are an array, a frame, or paths, PIL images or bytes."""

    def __init__(
        self, path: Path, backend: Backend, tta: bool = False, threshold: float | None = None
    ) -> None:
        self._path, self._model, self._backend = path, load_model(path, threshold), backend
        self._task, self._tta = self._model.spec.task, tta
        self._predictor = Predictor(self._model, backend, tta and not self._task.takes_masks)
        self._tiler = None
        if self._task.takes_masks:
            from cnnctl.inference.tiler import Tiler

            self._tiler = Tiler(self._model, backend, tta)
        self._plain = PlainArrays(self._model.spec.preprocessing)
        # The predictor has one set of buffers, and a server may call from many threads.
        self._lock = threading.Lock()
        self.max_memory = DEFAULT_MAX_MEMORY
        """The bytes that one batch may take."""

    @property
    def classes(self) -> list[str]:
        """The label of each column of `predict`; empty if the model gives values."""
        return list(self._task.classes)

    @property
    def threshold(self) -> float | None:
        """The score above which a sample is anomalous, or the positive class's probability."""
        return self._task.threshold

    def predict(self, inputs: Inputs) -> Array:
        """Float32 probabilities in the order of `classes`, or values in the target's units.

        A model that segments gives [pictures, height, width, classes], for pictures of one size.
        """
        if self._tiler:
            maps = self._segmented(inputs, self._tiler.probabilities)
            if len({each.shape for each in maps}) > 1:
                raise InputError(
                    "the pictures differ in size; give one at a time, or use predict_masks"
                )
            return np.stack(maps)
        batches: list[Array] = self._each(inputs, self._values)
        if len(batches) == 1:
            return batches[0]
        return np.concatenate([np.empty((0, *self._task.output_shape), np.float32), *batches])

    def predict_masks(self, inputs: Inputs) -> list[Array]:
        """For each picture, at its own size, the uint8 index in `classes` of each pixel's class."""
        if not self._tiler:
            raise InputError("only a model that segments gives masks; use predict")
        return self._segmented(inputs, self._tiler.mask)

    def predict_labels(self, inputs: Inputs) -> list[str] | list[list[str]]:
        """Each sample's label, by the model's threshold if it has one; a list for multilabel."""
        if self._tiler:
            raise InputError("this model labels each pixel; use predict_masks")
        if not self._task.classes:
            raise InputError("this model gives values, not labels; use predict")
        chosen, classes = self._task.decide(self.predict(inputs)), np.array(self.classes, object)
        if chosen.ndim == 1:
            return [str(label) for label in classes[chosen]]
        return [list(classes[flags]) for flags in chosen]

    def unfamiliar(self, inputs: Inputs) -> Array:
        """For each sample, True if it is unlike all that the model was trained on."""
        if not self._task.flags_unfamiliar:
            raise InputError(
                "only a classifier or a regression model tells unfamiliar inputs; use predict"
            )
        if not self._model.spec.familiarity:
            raise InputError(
                "records nothing of what it is familiar with; use a model.npz that this version "
                "of `cnnctl train` wrote",
                file=self._path,
            )
        flags = self._each(inputs, lambda samples, _: self._predictor.unfamiliar(samples))
        return np.concatenate([np.empty(0, bool), *flags])

    def anomaly_scores(self, inputs: Inputs) -> Array:
        """Each sample's anomaly score, which for an autoencoder is its reconstruction error."""
        if not {"score", "error"}.intersection(self._task.answer_columns):
            raise InputError(
                "only an autoencoder or an anomaly detector gives anomaly scores; use predict"
            )
        errors = self._each(inputs, lambda samples, outputs: self._task.answer(samples, outputs)[0])
        return np.concatenate([np.empty(0), *errors])

    def anomaly_maps(self, inputs: Inputs) -> Array:
        """An anomaly detector's distance for each patch, in the units of its scores."""
        if self._task.has_gradients:
            raise InputError("only an anomaly detector gives anomaly maps; use predict")
        shape = self._model.spec.network.output_shape[:-1]
        maps = self._each(inputs, lambda _, outputs: outputs.reshape(len(outputs), *shape))
        return np.concatenate([np.empty((0, *shape), np.float32), *maps])

    def evaluate(self, data: Any = None, targets: Any = None) -> dict[str, Any]:
        """The scores of `cnnctl evaluate --json`, for paths, or for `x` and `y` as in `train`."""
        from tempfile import TemporaryDirectory

        from cnnctl.api.given_data import blaming_arguments

        if data is None or isinstance(data, str | os.PathLike):
            if not isinstance(targets, str | os.PathLike | None):
                raise InputError("must be a path, unless the data is in memory", place="targets")
            return self._evaluate(optional_path(data), optional_path(targets), {}, Warner())
        if pictures := pictures_among(data, or_paths=True):
            return self._evaluate_pictures(pictures, targets)
        with TemporaryDirectory(prefix="cnnctl-", ignore_cleanup_errors=True) as folder:
            writer = DataWriter(Path(folder))
            if layout := self._layout_for(data):
                source = writer.frame("train", data, targets, layout.targets)
            else:
                source = writer.arrays("train", data, targets)
            paths = Path(source.pop("inputs")), optional_path(source.pop("targets", None))
            with blaming_arguments(writer):
                return self._evaluate(*paths, source, Warner(writer.renamed))

    def _evaluate_pictures(self, pictures: list[Any], targets: Any) -> dict[str, Any]:
        with saved_pictures(pictures) as folder:
            warner = Warner(partial(without_folder, folder=folder))
            if targets is None:
                return self._evaluate(folder, None, {}, warner)
            if self._tiler:
                return self._evaluate(folder, save_masks(folder, targets), {}, warner)
            names = self._task.preprocessing.targets.names
            table, keys = save_labels(folder, len(pictures), targets, names)
            return self._evaluate(table, None, keys, warner)

    def _layout_for(self, inputs: Any) -> TableLayout | None:
        """The training table, if the inputs are a frame whose columns can be matched with it."""
        layout = self._model.spec.preprocessing.layout
        if layout is None or not is_frame(inputs):
            return None
        is_named = has_names(inputs) or set(layout.features) <= set(map(str, inputs.columns))
        return layout if is_named or not layout.has_header else None

    def _frame_table(self, frame: Any, layout: TableLayout) -> Table:
        warner = Warner()
        return layout.open_records(open_frame(frame, warner), warner)

    def _evaluate(
        self, data: Path | None, targets: Path | None, reading: dict[str, Any], warner: Reporter
    ) -> dict[str, Any]:
        from cnnctl.api.evaluate import evaluate
        from cnnctl.reporting.headline import headline_of
        from cnnctl.reporting.scores import caveats
        from cnnctl.runs.provenance import read_provenance

        provenance = read_provenance(self._path, self._model.spec.lineage)
        with self._lock:
            scores = evaluate(
                self._model, provenance, data, targets, self._backend, warner, self._tta, reading
            )
        warn(caveats(headline_of("", scores)))
        return scores

    def _segmented(self, inputs: Inputs, answer: Callable[["Picture"], Array]) -> list[Array]:
        from cnnctl.data.tiles.pictures import open_picture, pictures_in

        assert self._tiler is not None
        given, form = _paths_or_array(inputs), self._task.preprocessing
        if isinstance(given, np.ndarray):
            pictures = pictures_in(given, form, Warner())
        else:
            paths = InputStream(form, given, None, Warner()).picture_paths()
            pictures = (open_picture(path, form) for path in paths)
        with self._lock:
            self._tiler.memory = self.max_memory
            return list(map(answer, pictures))

    def _values(self, samples: Array, outputs: Array) -> Array:
        return self._task.values(outputs).astype(np.float32, copy=False)

    def _each(self, inputs: Inputs, read: Callable[[Array, Array], Any]) -> list[Any]:
        """What `read` makes of each batch's samples and outputs."""
        layout = None if type(inputs) is np.ndarray else self._layout_for(inputs)
        given = self._frame_table(inputs, layout) if layout else _paths_or_array(inputs)
        predictor = self._predictor
        if isinstance(given, np.ndarray):
            with self._lock:
                results = predict_plain(predictor, self._plain, given, self.max_memory, read)
            if results:
                return results
        stream = InputStream(self._model.spec.preprocessing, given, None, Warner())
        with self._lock:
            batches = predict(predictor, stream, self.max_memory, with_flags=False)
            results = [read(each.samples, each.outputs) for each in batches]
        if stream.failures:
            raise stream.failures[0]
        return results


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _paths_or_array(inputs: Any) -> Sequence[Path | PictureSource] | Array:
    if type(inputs) is np.ndarray and not inputs.dtype.hasobject:
        return inputs
    if pictures := pictures_among(inputs):
        return pictures
    if isinstance(inputs, str | os.PathLike):
        return [Path(inputs)]
    if isinstance(inputs, list | tuple) and inputs and isinstance(inputs[0], str | os.PathLike):
        return [Path(path) for path in inputs]
    return as_numbers(inputs)
