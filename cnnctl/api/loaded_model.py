"""A model that Python has loaded, and the inputs that it takes."""

import os
import threading
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, partial
from importlib import import_module
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Union

import numpy as np
from numpy.typing import ArrayLike

from cnnctl.api.warner import Warner, warn
from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.images.in_memory import (
    PictureSource,
    pictures_among,
    saved_pictures,
    without_folder,
)
from cnnctl.data.in_memory import DataWriter, as_numbers, has_names, is_frame
from cnnctl.data.stream import InputStream
from cnnctl.data.tables.formats.records import open_frame
from cnnctl.data.tables.source import TableLayout
from cnnctl.inference.predictor import DEFAULT_MAX_MEMORY, Columns, Options, Predictions, Predictor
from cnnctl.runs.model_file import load_model
from cnnctl.tasks import task_of

if TYPE_CHECKING:
    from PIL.Image import Image

PathLike = str | os.PathLike[str]
Inputs = Union[ArrayLike, PathLike, "Image", bytes, Sequence[Union[PathLike, "Image", bytes]]]

EMBEDDING = "embedding output"
NO_OBJECTS = "only a model that detects or segments finds objects; use predict"


class LoadedModel:
    """A model, ready to predict. Inputs are an array, a frame, or paths, PIL images or bytes."""

    def __init__(
        self, path: Path, backend: Backend, tta: bool = False, threshold: float | None = None
    ) -> None:
        self._path = path
        self._model = load_model(path, threshold)
        self._spec = spec = self._model.spec
        self._backend = backend
        self._tta = tta
        self._predictor = task_of(spec).predictor(self._model, backend, tta)
        self._results = spec.postprocessing.python_results(spec.network)
        # The predictor has one set of buffers, and a server may call from many threads.
        self._lock = threading.Lock()
        self.max_memory = DEFAULT_MAX_MEMORY
        """The bytes that one batch may take."""

    @property
    def classes(self) -> list[str]:
        """The label of each column of `predict`; empty if the model gives values."""
        return list(self._spec.postprocessing.classes)

    @property
    def threshold(self) -> float | None:
        """The score above which a sample is anomalous, or the positive class's probability."""
        return self._spec.threshold

    def predict(self, inputs: Inputs) -> Array:
        """Return float32 probabilities in the order of `classes`, or values in the target's units.

        A model that segments gives [pictures, height, width, classes], for pictures of one size.
        """
        self._require("values", "this model finds objects; use predict_objects or predict_counts")
        batches: list[Array] = self._batches(inputs, "values")
        if len(batches) == 1:
            return batches[0]
        if len({batch.shape[1:] for batch in batches}) > 1:
            raise InputError(
                "the pictures differ in size; give one at a time, or use predict_masks"
            )
        return np.concatenate(
            batches or [np.empty((0, *self._spec.postprocessing.shape), np.float32)]
        )

    def predict_frame(
        self,
        inputs: Any,
        *,
        probabilities: bool = False,
        objects: bool = False,
        counts: bool = False,
        min_area: int | None = None,
        interval: float | None = None,
        id_column: str | None = None,
        library: Literal["polars", "pandas"] | None = None,
    ) -> Any:
        """Return the table that `cnnctl predict` prints with these options, as a frame.

        It is a polars frame by default. For pandas inputs it is a pandas frame, with their index.
        """
        is_pandas = hasattr(inputs, "iloc") and is_frame(inputs)
        library = library or ("pandas" if is_pandas else "polars")
        if library not in ("polars", "pandas"):
            raise InputError(f"found {library!r}; use polars or pandas", place="library")
        predictor = copy(self._predictor)  # It shares the compiled network, but not the options.
        predictor.use_options(Options(probabilities, objects, counts, min_area, interval=interval))

        def read(predictions: Predictions) -> Columns:
            return {name: cells.copy() for name, cells in predictor.table(predictions).items()}

        tables = self._read(inputs, read, predictor=predictor, id_column=id_column)
        columns = {name: _joined([table[name] for table in tables]) for name in predictor.header()}
        frame = import_module(library).DataFrame(columns)
        if is_pandas and library == "pandas" and not objects and len(frame) == len(inputs):
            frame.index = inputs.index
        return frame

    def embed(self, inputs: Inputs) -> Array:
        """Return a float32 row of features for each sample, for searching, clustering or plots.

        They are what the last dense layer reads, or an autoencoder's bottleneck. A network that
        gives maps sees the whole picture at its input's size, and gives its widest map's means.
        """
        rows = self._read(inputs, lambda each: each.outputs[EMBEDDING].copy(), None, self._embedder)
        return np.concatenate(rows) if rows else np.empty((0, 0), np.float32)

    @cached_property
    def _embedder(self) -> Predictor:
        network = self._spec.network
        outputs = {EMBEDDING: task_of(self._spec).embedding(network)}
        model = self._model.with_spec(network=network.with_outputs(outputs), detector=None)
        return Predictor(model, self._backend, self._tta)

    def predict_intervals(self, inputs: Inputs, level: float = 0.9) -> tuple[Array, Array]:
        """Return the lower and upper bounds between which this share of true values lie."""
        if not task_of(self._spec).fit_intervals:
            raise InputError("only a regression model gives intervals; use predict")
        reach = self._spec.half_widths(level, "level").astype(np.float32)
        values = self.predict(inputs)
        return values - reach, values + reach

    def importances(self, table: PathLike | None = None) -> dict[str, float]:
        """Return what shuffling each column adds to the loss, on a table or on the test split."""
        from cnnctl.api.importance import importances
        from cnnctl.runs.provenance import read_provenance

        provenance = read_provenance(self._path, self._spec.lineage)
        with self._lock:
            return importances(
                self._model, provenance, optional_path(table), self._backend, Warner()
            )

    def predict_masks(self, inputs: Inputs) -> list[Array]:
        """Return each picture's mask at its own size, as uint8 indices into `classes`."""
        self._require("masks", "only a model that segments gives masks; use predict")
        return list(chain.from_iterable(self._batches(inputs, "masks")))

    def predict_objects(self, inputs: Inputs) -> list[list[dict[str, Any]]]:
        """Return each picture's objects, as dictionaries with the columns that `predict` prints.

        Each has a `label` and a box: `left`, `top`, `right` and `bottom`, in the picture's pixels.
        A detector adds its `confidence`, and a model that segments adds `area`, `x` and `y`.
        """
        self._require("objects", NO_OBJECTS)
        return list(chain.from_iterable(self._batches(inputs, "objects")))

    def predict_counts(self, inputs: Inputs) -> Array:
        """Return the number of objects as [pictures, classes], in the order of `classes`."""
        self._require("counts", NO_OBJECTS)
        none = np.empty((0, len(self.classes)), int)
        return np.concatenate([none, *self._batches(inputs, "counts")])

    def predict_labels(self, inputs: Inputs) -> list[str] | list[list[str]]:
        """Return each sample's label, by the threshold if there is one; a list for multilabel."""
        self._require("labels", self._spec.postprocessing.why_no_labels)
        return list(chain.from_iterable(self._batches(inputs, "labels")))

    def unfamiliar(self, inputs: Inputs) -> Array:
        """Return True for each sample that is unlike all that the model was trained on."""
        if not task_of(self._spec).fit_detector:
            raise InputError(
                "only a classifier or a regression model tells unfamiliar inputs; use predict"
            )
        if not self._spec.detector:
            raise InputError(
                "records nothing of what it is familiar with; use a model.npz that this version "
                "of `cnnctl train` wrote",
                file=self._path,
            )
        return np.concatenate([np.empty(0, bool), *self._read(inputs, attrgetter("unfamiliar"))])

    def anomaly_scores(self, inputs: Inputs) -> Array:
        """Return each sample's anomaly score, which for an autoencoder is its error."""
        refusal = "only an autoencoder or an anomaly detector gives anomaly scores; use predict"
        self._require("anomaly_scores", refusal)
        return np.concatenate([np.empty(0), *self._batches(inputs, "anomaly_scores")])

    def anomaly_maps(self, inputs: Inputs) -> Array:
        """Return an anomaly detector's distance for each patch, in the units of its scores."""
        self._require("anomaly_maps", "only an anomaly detector gives anomaly maps; use predict")
        return np.concatenate(self._batches(inputs, "anomaly_maps"))

    def evaluate(self, data: Any = None, targets: Any = None) -> dict[str, Any]:
        """Return what `evaluate --json` prints, for paths or for `x` and `y` as in `train`."""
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
            reader, names = task_of(self._spec).targets, self._spec.targets.names
            return self._evaluate(*reader.source_for(folder, len(pictures), targets, names), warner)

    def _layout_for(self, inputs: Any) -> TableLayout | None:
        """Return the training table's layout, if the inputs are a frame that can match it."""
        layout = self._spec.preprocessing.layout
        if layout is None or not is_frame(inputs):
            return None
        is_named = has_names(inputs) or set(layout.features) <= set(map(str, inputs.columns))
        return layout if is_named or not layout.has_header else None

    def _evaluate(
        self, data: Path | None, targets: Path | None, reading: dict[str, Any], warner: Reporter
    ) -> dict[str, Any]:
        """Score the data at these paths, and issue the score's caveats as warnings."""
        from cnnctl.api.evaluate import evaluate
        from cnnctl.reporting.headline import headline_of
        from cnnctl.reporting.scores import caveats
        from cnnctl.runs.provenance import read_provenance

        provenance = read_provenance(self._path, self._spec.lineage)
        with self._lock:
            scores = evaluate(
                self._model, provenance, data, targets, self._backend, warner, self._tta, reading
            )
        warn(caveats(headline_of("", scores)))
        return scores

    def _require(self, result: str, refusal: str) -> None:
        """Raise with the message `refusal` unless the model's task offers this result."""
        if result not in self._results:
            raise InputError(refusal)

    def _batches(self, inputs: Inputs, result: str) -> list[Any]:
        """Return one of the results that the task offers, for each batch of the inputs."""
        read = self._results[result]
        return self._read(inputs, lambda predictions: read(predictions.outputs), result)

    def _read(
        self,
        inputs: Inputs,
        read: Callable[[Predictions], Any],
        result: str | None = None,
        predictor: Predictor | None = None,
        id_column: str | None = None,
    ) -> list[Any]:
        """Predict on the inputs, and return what `read` makes of each batch."""
        warner, predictor = Warner(), predictor or self._predictor
        layout = None if type(inputs) is np.ndarray else self._layout_for(inputs)
        given = (
            layout.open_records(open_frame(inputs, warner), warner)
            if layout
            else _paths_or_array(inputs)
        )
        stream = InputStream(self._spec.preprocessing, given, id_column, warner)
        with self._lock:
            predictor.memory = self.max_memory
            batches = list(map(read, predictor.predict(stream, result)))
        if stream.failures:
            raise stream.failures[0]
        return batches


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _joined(batches: list[Array]) -> Array | list[Any]:
    """Return a column's batches as one. Text becomes a list, in which frames recognise it."""
    column = np.concatenate(batches or [np.empty(0, object)])
    return column.tolist() if column.dtype == object else column


def _paths_or_array(inputs: Any) -> Sequence[Path | PictureSource] | Array:
    """Return a caller's inputs as pictures, paths or an array of numbers."""
    if type(inputs) is np.ndarray and not inputs.dtype.hasobject:
        return inputs
    if pictures := pictures_among(inputs):
        return pictures
    if isinstance(inputs, str | os.PathLike):
        return [Path(inputs)]
    if isinstance(inputs, list | tuple) and inputs and isinstance(inputs[0], str | os.PathLike):
        return [Path(path) for path in inputs]
    return as_numbers(inputs)
