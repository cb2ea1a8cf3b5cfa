"""Prediction, one batch of bounded size at a time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnnctl.backends.base import Backend, Executable
from cnnctl.core.arrays import Array
from cnnctl.model import runner as engine
from cnnctl.model.spec import Model
from cnnctl.network.builder import Feed, build_prediction
from cnnctl.program.program import Program, Step

BYTES_PER_OUTPUT = 64
"""What an output value takes on its way out: copies, float64 units, text."""


class Compiled(NamedTuple):
    capacity: int
    executable: Executable


class Predictor:
    def __init__(self, model: Model, backend: Backend) -> None:
        self.model, self.backend = model, backend
        self._dtype = np.dtype(np.float32)
        self._program = self._build()
        # One for a single sample, whose work a back end divides differently, and one for more.
        self._compiled: dict[bool, Compiled] = {}
        self._rows: dict[tuple[int, int], int] = {}

    def rows_within(self, budget: int, input_bytes: int) -> int:
        """How many samples to take at once, if reading one takes `input_bytes`."""
        program, key = self._program, (budget, input_bytes)
        # Remembered, since planning memory can take longer than predicting one sample.
        if key not in self._rows:
            per_row = input_bytes + BYTES_PER_OUTPUT * program.ports["outputs"].size
            most = engine.useful_rows(program)
            self._rows[key] = engine.rows_within(self.backend, program, most, budget, per_row)
        return self._rows[key]

    def run(self, samples: Array) -> Array:
        """Float32 [samples, outputs] as the network gives them, for samples in stored units."""
        rows = len(samples)
        executable = self._executable(samples.dtype, rows)
        executable.bind("samples", np.ascontiguousarray(samples))
        executable.run(Step(rows))
        return executable.read("outputs")[:rows].copy()

    def _build(self) -> Program:
        spec = self.model.spec
        return build_prediction(spec.network, Feed(1, self._dtype.name), spec.objective)

    def _executable(self, dtype: np.dtype, rows: int) -> Executable:
        if dtype != self._dtype:
            self._compiled.clear()
            self._dtype = dtype
            self._program = self._build()
        single = rows == 1
        if single not in self._compiled or self._compiled[single].capacity < rows:
            self._compiled.pop(single, None)
            self._compiled[single] = Compiled(rows, self._compile(rows))
        return self._compiled[single].executable

    def _compile(self, rows: int) -> Executable:
        program = replace(self._program, capacity=rows)
        engine.require_memory(self.backend, program)
        executable = engine.start(self.backend, program, self.model.spec)
        engine.load_weights(executable, self.model.weights)
        executable.write("indices", np.arange(rows, dtype=np.int32))
        return executable
