"""The sample itself, through a narrow code."""

from typing import Any

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.text import format_number
from cnnctl.tasks import networks
from cnnctl.tasks.base import Outcome
from cnnctl.tasks.values import ValueTask


class Autoencoder(ValueTask):
    name = "autoencoder"
    target = "input"
    logged = ("loss",)
    meaning = "the reconstruction, in the input's units"
    sections = ("reconstructions",)
    answer_columns = ("error",)
    takes_backbone = "never"

    @classmethod
    def draft_network(cls, shape: Shape, outputs: int, count: int) -> tuple[networks.Stack, str]:
        return networks.autoencoder(shape), "an encoder and a decoder around a narrow code"

    @property
    def output_shape(self) -> Shape:
        return self.preprocessing.input_shape

    def describe_outputs(self) -> str:
        return f"inputs of {list(self.output_shape)} to reconstruct"

    @property
    def units(self) -> tuple[Array, Array]:
        return 1 / self.preprocessing.scale_array, self.preprocessing.mean_array

    def answer(self, samples: Array, outputs: Array) -> list[list[Any]]:
        """Each sample's mean squared error, normalised."""
        wanted = self.preprocessing.normalize(samples).reshape(outputs.shape)
        return [np.square(outputs - wanted, dtype=np.float64).mean(axis=1).tolist()]

    def facts(self, outcome: Outcome, position: int) -> dict[str, str]:
        return {"error": format_number(outcome.badness[position])}
