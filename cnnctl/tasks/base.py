"""All that differs from one task to another."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.splits.split import Split
from cnnctl.data.targets import TargetReader
from cnnctl.network.layer import OnnxBuilder
from cnnctl.network.network import Network
from cnnctl.network.objective import Link, check_output
from cnnctl.program.primitives import LossKind
from cnnctl.tasks import networks

Scores = dict[str, Any]
Z_95 = 1.959963984540054
SAMPLES, LOSS, CORRECT, HEAD = range(4)


class Tally:
    """Scores from sums, which batches, ranks and a resumed run can all add to.

    `sums` holds three totals, then a table with a column per class, target or channel.
    """

    def __init__(self, rows: int, columns: int) -> None:
        self.sums = np.zeros(HEAD + rows * columns)
        self.table = self.sums[HEAD:].reshape(rows, columns)

    def add_loss(self, samples: int, loss: float) -> None:
        self.sums[SAMPLES] += samples
        self.sums[LOSS] += loss

    def add_counts(self, tables: Array) -> None:
        """A table for each sample."""
        self.table += tables.reshape(-1, *self.table.shape).sum(axis=0, dtype=np.float64)

    def scores(self) -> Scores:
        samples, loss, _ = self.sums[:HEAD].tolist()
        return {"samples": int(samples), "loss": loss / samples}


class Outcome(NamedTuple):
    """How a model did on a part. Each array has an entry for each sample."""

    part: Split
    tally: Tally
    errors: Array
    """What the headline score is a mean of."""
    badness: Array
    """What ranks samples for the report; below 0 where nothing is wrong."""
    answers: Array
    """Shaped like the targets."""
    odds: Array
    """Of two classes, the probability of each."""
    confidence: Array
    """The probability that the model gives its own answer."""
    unfamiliar: Array | None = None
    """1 for a sample that is unlike the training data, if the model can tell."""

    def worst(self, count: int) -> Array:
        """The positions of the most confident mistakes or the largest errors, worst first."""
        positions = np.argsort(-self.badness, kind="stable")[:count]
        return positions[self.badness[positions] >= 0]


class OnnxOutput(NamedTuple):
    """The type of an output of an ONNX graph, and the shape of one sample's."""

    dtype: type[np.generic]
    shape: Shape


@dataclass(frozen=True)
class Task(TargetReader):
    """The class reads targets and drafts a recipe; an instance speaks for one model."""

    preprocessing: Preprocessing
    threshold: float | None = None
    """The probability from which the positive class, or each of several labels, is chosen;
    or the score above which a sample is anomalous."""
    miss_cost: float | None = None
    """How many false alarms cost as much as a sample of the positive class that is missed."""

    losses: ClassVar[tuple[LossKind, ...]]
    """The first is the default."""
    target: ClassVar[Literal["label", "values", "input", "mask"]] = "values"
    link: ClassVar[Link | None] = None
    logged: ClassVar[tuple[str, ...]]
    """The scores that each epoch reports."""
    meaning: ClassVar[str]
    """Of the outputs, for those who run the model elsewhere."""
    sections: ClassVar[tuple[str, ...]]
    """Its part of the report."""
    remark: ClassVar[str] = ""
    """On how to read its scores."""
    answer_columns: ClassVar[tuple[str, ...]] = ()
    """What `predict` prints before the outputs."""
    takes_backbone: ClassVar[Literal["always", "for photos", "never"]] = "always"
    bears_shifts: ClassVar[bool] = True
    """Whether a picture that is shifted keeps its target."""
    has_gradients: ClassVar[bool] = True
    """If not, its network stays as it starts, but for a bank of samples in the last layer."""
    flags_unfamiliar: ClassVar[bool] = False
    """Whether `predict` tells which inputs are unlike the training data."""

    @classmethod
    def draft_network(cls, shape: Shape, outputs: int, count: int) -> tuple[networks.Stack, str]:
        """What `init` trains from scratch on `count` samples, and that in words."""
        return networks.by_shape(shape, outputs, count, is_regression=not cls.bears_shifts)

    @property
    def names(self) -> list[str]:
        return self.preprocessing.targets.names

    @property
    def classes(self) -> list[str]:
        """The label of each output; empty where outputs are values."""
        return self.names if self.link else []

    @property
    def output_shape(self) -> Shape:
        """Of one sample's `values`."""
        return (len(self.names),)

    def describe_outputs(self) -> str:
        """For a message on a network that ends in other ones."""
        raise NotImplementedError

    def check_network(self, network: Network) -> None:
        """Refuse one that cannot give what the task needs."""
        check_output(network, self.link, self.output_shape, self.describe_outputs())

    @property
    def units(self) -> tuple[Array, Array] | None:
        """The factor and the offset that bring outputs to the user's units."""
        return None

    def values(self, outputs: Array) -> Array:
        """Probabilities, or targets or reconstructions in the user's units."""
        outputs = outputs.reshape(len(outputs), *self.output_shape)
        return outputs if self.units is None else outputs * self.units[0] + self.units[1]

    def finish_onnx(self, graph: OnnxBuilder, outputs: str, count: int) -> str:
        """What `values` does to `count` flat outputs, besides bringing them to `units`."""
        return outputs

    def label_onnx(self, graph: OnnxBuilder, values: str) -> OnnxOutput | None:
        """Add what `decide` does to `values`, if an export needs that as an output of its own."""
        return None

    def check_threshold(self, threshold: float, place: str) -> None:
        """Refuse a threshold that the model cannot decide by."""
        raise InputError(f"does not apply to {self.name}; remove it", place=place)

    def check_threshold_goal(self, place: str) -> None:
        """Refuse to search for a threshold, unless there is one positive class to search for."""
        raise InputError(
            f"needs exactly two classes, but this is {self.name}; remove it",
            place=place,
        )

    def error_costs(self, targets: Array) -> Array | None:
        """What a mistake on each sample would cost, if the model was given a `miss_cost`."""
        return None

    def clusters(self, targets: Array | None) -> Array | None:
        """What samples that should look alike have in common, if their targets tell that."""
        return None

    def decide(self, outputs: Array) -> Array:
        """Each row's class or, if it may have several labels, a flag for each."""
        raise NotImplementedError

    def answer(self, samples: Array, outputs: Array) -> list[list[Any]]:
        """The cells of each of `answer_columns`."""
        return []

    def leaked(self, part: Split) -> Array | None:
        """Flags the samples that the clean scores leave out; None if that is not known."""
        return part.learnt

    def new_tally(self) -> Tally:
        raise NotImplementedError

    def count(self, tally: Tally, outputs: Array, targets: Array) -> None:
        """Add a batch to the tally."""
        raise NotImplementedError

    def scores(self, tally: Tally) -> Scores:
        raise NotImplementedError

    def observe(self, outcome: Outcome, positions: slice, outputs: Array, targets: Array) -> None:
        """Fill in a batch's entries of the outcome."""
        raise NotImplementedError

    def verdict(self, outcome: Outcome, samples: float) -> Scores:
        """The headline's interval and baseline, where the part is worth that many `samples`."""
        raise NotImplementedError

    def details(self, outcome: Outcome) -> Scores:
        """What `evaluate` and the report add: the scores of each class or target."""
        raise NotImplementedError

    def facts(self, outcome: Outcome, position: int) -> dict[str, str]:
        """What the report says beneath a sample."""
        raise NotImplementedError


def class_mean(shared: Array, whole: Array) -> Array:
    """Of the classes' ratios, along the last axis.

    A class that is neither true nor predicted anywhere has no score to average.
    """
    present = np.maximum(np.count_nonzero(whole, axis=-1), 1)
    return np.asarray((shared / np.where(whole, whole, 1)).sum(axis=-1) / present)
