"""Prediction: from a stream of inputs to a record for each batch.

The command, Python, the server and the report all predict this way.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array, all_true
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.stream import Batch, InputStream, Names
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.postprocessing import Outputs
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.network.network import OUTPUT

DEFAULT_MAX_MEMORY = 256_000_000
BYTES_PER_OUTPUT = 64
"""What an output value takes on its way out, as copies, float64 units and text."""
OVERFLOW = "has values so large that the model's outputs overflow; check its units"

Columns = dict[str, Array]
"""A table of predictions by column. Text is in arrays of objects."""


class Options(NamedTuple):
    """The options of `predict` that choose what is printed or written. `--help` describes them."""

    probabilities: bool = False
    objects: bool = False
    counts: bool = False
    min_area: int | None = None
    draw: Path | None = None
    format: str | None = None
    interval: float | None = None


@dataclass
class Predictions:
    """What a model says of one batch. Its arrays last only until the next batch is predicted."""

    spec: ModelSpec
    names: Names
    """What to call each input: its file, its id or its number."""
    samples: Array
    outputs: Outputs

    def values(self) -> Array:
        """Return each sample's probabilities, or its values in the user's units."""
        return self.spec.postprocessing.values(self.outputs[OUTPUT])

    @cached_property
    def unfamiliar(self) -> Array | None:
        """Flags for the samples that are unlike the training data, if the model can tell."""
        detector = self.spec.detector
        return detector.flags(self.outputs, self.samples) if detector else None

    def columns(self, probabilities: bool = False) -> Columns:
        """Return the table that `predict` prints."""
        names = self.names
        inputs = (
            np.arange(names.start, names.stop)
            if isinstance(names, range)
            else np.array(names, object)
        )
        cells = [inputs, *self.spec.postprocessing.cells(self.outputs, probabilities)]
        if (flags := self.unfamiliar) is not None:
            cells.append(flags.view(np.uint8))
        return dict(zip(column_names(self.spec, probabilities), cells, strict=True))


def column_names(
    spec: ModelSpec, probabilities: bool = False, first: Sequence[str] = ("input",)
) -> list[str]:
    """Return the header of a table of predictions that starts with the columns `first`."""
    before = [*first, *spec.postprocessing.decision_columns]
    values = spec.postprocessing.value_columns(probabilities)
    after = spec.postprocessing.closing_columns + (["unfamiliar"] if spec.detector else [])
    if not {*before, *after}.isdisjoint(values):  # as for a class that is called "label"
        values = [f"output_{name}" for name in values]
    return [*before, *values, *after]


def counts_header(spec: ModelSpec) -> list[str]:
    """Return the header of `predict --counts`, which has a column for each class."""
    names = spec.targets.names
    return ["input", *(f"output_{name}" if "input" in names else name for name in names)]


def counts_table(spec: ModelSpec, names: Names, counts: Array) -> Columns:
    """Return the rows of `predict --counts`, given the objects by input and class."""
    return dict(zip(counts_header(spec), [np.array(names, object), *counts.T], strict=True))


class Predictor:
    """Predicts on samples of the network's input size, in batches that fit in `memory`."""

    own_options: ClassVar[frozenset[str]] = frozenset()
    """The names of the `Options` that it takes. The postprocessing decides on `probabilities`."""
    options = Options()

    def __init__(
        self, model: Model, backend: Backend, tta: bool = False, memory: int = DEFAULT_MAX_MEMORY
    ) -> None:
        self.spec = model.spec
        self.memory = memory
        self.forward = ForwardPass(
            model, backend, tta=tta, bytes_per_output=BYTES_PER_OUTPUT, shares_weights=True
        )

    def predict(self, inputs: InputStream, result: str | None = None) -> Iterator[Predictions]:
        """Yield the predictions for all inputs, in order.

        `result` is the key of `Postprocessing.python_results` that the caller will read, if any.
        """
        reading, rows = inputs.reading_share(self.memory), 1
        if inputs.total != 1:
            rows = self.forward.rows_within(self.memory - reading, inputs.bytes_per_row)
        return map(self.predict_batch, inputs.batches(rows, reading))

    def predict_batch(self, batch: Batch) -> Predictions:
        """Return the predictions for samples that have been read and checked already."""
        outputs = self.forward.run(batch.samples)
        if not all_true(is_finite := np.isfinite(outputs[OUTPUT])):
            name = batch.names[int(is_finite.all(axis=1).argmin())]
            raise InputError(OVERFLOW, place=f"input {name}")
        return Predictions(self.spec, batch.names, batch.samples, outputs)

    def use_options(self, options: Options) -> None:
        """Take note of the command's options, refusing any that this task does not take."""
        if options.probabilities:
            self.spec.postprocessing.check_probabilities("--probabilities")
        for name, value in options._asdict().items():
            is_given = value is not Options._field_defaults[name]
            if is_given and name not in {"probabilities", *self.own_options}:
                message = f"does not apply to {self.spec.targets.task}; remove it"
                raise InputError(message, place=f"--{name.replace('_', '-')}")
        self.options = options

    def header(self) -> list[str]:
        """Return the names of the columns that the command prints."""
        return column_names(self.spec, self.options.probabilities)

    def table(self, predictions: Predictions) -> Columns:
        """Return what the command prints for a batch. An input may have any number of rows."""
        return predictions.columns(self.options.probabilities)

    def use_output(self, path: Path | None, reporter: Reporter) -> Path | None:
        """Take note of the command's `--output`, and return the file for the table, if any.

        A predictor that writes files of its own takes the path as their folder.
        """
        return path
