"""What turns a network's outputs into the values and decisions that users see."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.network.layer import OnnxBuilder
from cnnctl.network.network import OUTPUT, Network

Outputs = Mapping[str, Array]
"""A batch's outputs by name, each with a flat row for each sample."""


class OnnxOutput(NamedTuple):
    """An output of an ONNX graph."""

    tensor: str
    dtype: type[np.generic]
    shape: Shape
    """The shape for one sample."""


@dataclass(frozen=True)
class Postprocessing:
    """The meaning of one model's outputs. Each task has a subclass."""

    preprocessing: Preprocessing
    threshold: float | None = None
    """The probability from which a class or a label is chosen, or the score above which a sample
    is anomalous."""
    miss_cost: float | None = None
    """How many false alarms cost as much as one missed sample of the positive class."""

    meaning: ClassVar[str]
    """What `values` gives, in words, for those who run the model elsewhere."""
    decision_columns: ClassVar[tuple[str, ...]] = ()
    """The columns that `predict` prints before those of the values."""
    why_no_tta: ClassVar[str | None] = None
    """Why outputs cannot be averaged over flipped and shifted inputs, if they cannot."""
    why_no_labels: ClassVar[str] = "this model gives values, not labels; use predict"
    """What Python's `predict_labels` says, if `python_results` has no labels."""
    file_result: ClassVar[str | None] = None
    """The key of `python_results` that `files` and the task's explainer read, if they need one."""

    @property
    def names(self) -> list[str]:
        """The class or target of each output."""
        return self.preprocessing.targets.names

    @property
    def classes(self) -> list[str]:
        """The same names if the outputs are probabilities, and otherwise none."""
        return []

    @property
    def shape(self) -> Shape:
        """The shape of one sample's `values`."""
        return (len(self.names),)

    @property
    def closing_columns(self) -> list[str]:
        """The columns that `predict` prints after those of the values."""
        return []

    def describe_outputs(self) -> str:
        """Say how many outputs are needed, for a message about a network that has others."""
        raise NotImplementedError

    def values(self, outputs: Array) -> Array:
        """Turn the main output into probabilities, or into values in the user's units."""
        return outputs.reshape(len(outputs), *self.shape)

    def decide(self, outputs: Array) -> Array:
        """Turn the main output into each sample's class, or into a flag for each of its labels."""
        raise NotImplementedError

    def value_columns(self, probabilities: bool) -> list[str]:
        """Return the names of the values that `predict` prints, with or without that option."""
        return self.names if probabilities or not self.decision_columns else []

    def check_probabilities(self, place: str) -> None:
        """Refuse the option named `place`, if the model has no probabilities to print."""
        raise InputError("this model gives values, not classes", place=place)

    def decisions(self, outputs: Outputs) -> list[Array]:
        """Return an array with each sample's value for each of the `decision_columns`."""
        return []

    def cells(self, outputs: Outputs, probabilities: bool = False) -> list[Array]:
        """Return a batch's part of `predict`'s table: its decision, value and closing columns."""
        if not self.value_columns(probabilities):
            return self.decisions(outputs)
        return [*self.decisions(outputs), *self.values(outputs[OUTPUT]).T]

    def files(self, outputs: Outputs, row: int) -> dict[str, bytes]:
        """Return the content of each file that `predict` can write for a sample, by its column."""
        return {}

    def python_results(self, network: Network) -> dict[str, Callable[[Outputs], Any]]:
        """Return what a loaded model offers in Python, each as a function of a batch's outputs.

        The keys are "values" and any of "labels", "masks", "objects", "counts", "anomaly_scores"
        and "anomaly_maps".
        """
        return {"values": lambda outputs: np.array(self.values(outputs[OUTPUT]), np.float32)}

    def check_threshold(self, threshold: float, place: str) -> None:
        """Refuse a threshold that the model cannot decide by."""
        task = self.preprocessing.targets.task
        raise InputError(f"does not apply to {task}; remove it", place=place)

    def onnx_facts(self) -> dict[str, Any]:
        """Return what an ONNX file's metadata says of the outputs. None stands for nothing."""
        return {"targets": self.names or None}

    def onnx_outputs(
        self, graph: OnnxBuilder, network: Network, outputs: str
    ) -> dict[str, OnnxOutput]:
        """Add what `values` does to the tensor `outputs`, and return the graph's outputs."""
        return {"output": OnnxOutput(outputs, np.float32, self.shape)}
