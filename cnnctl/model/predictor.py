"""Prediction, one batch of bounded size at a time."""

from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.model.runner import Runner, rows_within, useful_rows
from cnnctl.model.spec import Model
from cnnctl.model.views import runner_class
from cnnctl.network.builder import Feed, build_prediction
from cnnctl.program.program import Program, Step

BYTES_PER_OUTPUT = 64
"""What an output value takes on its way out: copies, float64 units, text."""


class Predictor:
    def __init__(self, model: Model, backend: Backend, tta: bool = False) -> None:
        self.model, self.backend = model, backend
        self._tta, self._runner_class = tta, runner_class(model.spec, tta)
        self._dtype = np.dtype(np.float32)
        self._program = self._build()
        # One for a single sample, whose work a back end divides differently, and one for more.
        self._runners: dict[bool, Runner] = {}
        self._rows: dict[tuple[int, int], int] = {}

    def rows_within(self, budget: int, input_bytes: int) -> int:
        """How many samples to take at once, if reading one takes `input_bytes`."""
        program, key = self._program, (budget, input_bytes)
        # Remembered, since planning memory can take longer than predicting one sample.
        if key not in self._rows:
            per_row = input_bytes + BYTES_PER_OUTPUT * program.ports["outputs"].size
            most = useful_rows(program)
            self._rows[key] = rows_within(self.backend, program, most, budget, per_row)
        return self._rows[key]

    def run(self, samples: Array) -> Array:
        """Float32 [samples, outputs] as the network gives them, for samples in stored units."""
        rows, single = len(samples), len(samples) == 1
        if samples.dtype != self._dtype:
            self._runners.clear()
            self._dtype = samples.dtype
            self._program = self._build()
        if single not in self._runners or self._runners[single].program.capacity < rows:
            self._runners.pop(single, None)
            program = replace(self._program, capacity=rows)
            runner = self._runner_class(program, self.model.spec, self.backend)
            self._runners[single] = runner.load(self.model.weights)
        runner = self._runners[single]
        runner.lend(samples)
        runner.run(Step(rows))
        return runner.read("outputs")[:rows].copy()

    def _build(self) -> Program:
        spec = self.model.spec
        return build_prediction(spec.network, Feed(1, self._dtype.name, self._tta), spec.objective)
