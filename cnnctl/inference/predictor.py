"""Prediction, one batch of bounded size at a time."""

from dataclasses import replace
from typing import Any

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.inference.runner import Runner, rows_within, useful_rows
from cnnctl.inference.spec import Model
from cnnctl.inference.views import runner_class
from cnnctl.network.builder import Feed, build_prediction
from cnnctl.program.program import Program, Step

DEFAULT_MAX_MEMORY = 256_000_000
BYTES_PER_OUTPUT = 64
"""What an output value takes on its way out: copies, float64 units, text."""


class Predictor:
    def __init__(self, model: Model, backend: Backend, tta: bool = False) -> None:
        self.model, self.backend = model, backend
        self._tta, self._runner_class = tta, runner_class(model.spec, tta)
        self._programs: dict[np.dtype[Any], Program] = {}
        # One for a single sample, whose work a back end divides differently, and one for more.
        self._runners: dict[tuple[np.dtype[Any], bool], Runner] = {}
        self._rows: dict[tuple[int, int], int] = {}

    def rows_within(self, budget: int, input_bytes: int, total: int | None = None) -> int:
        """How many of `total` samples to take at once, if reading one takes `input_bytes`."""
        if total == 1:
            return 1
        # Remembered, since planning memory can take longer than predicting a few samples.
        if (key := (budget, input_bytes)) not in self._rows:
            program = self._program(np.dtype(np.float32))
            per_row = input_bytes + BYTES_PER_OUTPUT * program.ports["outputs"].size
            most = useful_rows(program)
            self._rows[key] = rows_within(self.backend, program, most, budget, per_row)
        return self._rows[key]

    def run(self, samples: Array) -> Array:
        """Float32 [samples, outputs] as the network gives them, for samples in stored units."""
        rows = len(samples)
        key = samples.dtype, rows == 1
        if key not in self._runners or self._runners[key].program.capacity < rows:
            self._replace_runner(samples.dtype, rows)
        runner = self._runners[key]
        runner.lend(samples)
        runner.run(Step(rows))
        return runner.read("outputs")[:rows].copy()

    def unfamiliar(self, samples: Array) -> Array | None:
        """Flags for the samples that have just run; None if the model cannot tell."""
        spec, rows = self.model.spec, len(samples)
        if spec.familiarity is None:
            return None
        runner = self._runners[samples.dtype, rows == 1]
        return spec.unfamiliar(samples, runner.read)

    def _replace_runner(self, dtype: np.dtype[Any], rows: int) -> None:
        """Those that it makes needless go first, since each holds a packed copy of the weights."""
        self._runners = {
            key: each for key, each in self._runners.items() if key == (dtype, rows != 1)
        }
        program, model = replace(self._program(dtype), capacity=rows), self.model
        runner = self._runner_class(program, model.spec, self.backend, fixed=model.weights)
        self._runners[dtype, rows == 1] = runner

    def _program(self, dtype: np.dtype[Any]) -> Program:
        if dtype not in self._programs:
            spec, feed = self.model.spec, Feed(1, dtype.name, self._tta)
            self._programs[dtype] = build_prediction(
                spec.network, feed, spec.objective, tapped=spec.tapping.tapped
            )
        return self._programs[dtype]
