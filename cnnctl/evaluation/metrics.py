"""Scores from sums, which batches, ranks and a resumed run can all add to."""

import math
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.model.spec import ModelSpec

Scores = dict[str, Any]

LOGGED = {
    "classification": ("loss", "accuracy", "f1"),
    "multilabel": ("loss", "accuracy", "f1"),
    "regression": ("loss", "rmse", "mae", "r2"),
    "autoencoder": ("loss",),
}
"""The scores that each epoch reports."""

SAMPLES, LOSS, CORRECT = range(3)
HEAD = 3


class Tally:
    """`sums` holds three totals, then a table with a column per class, target or channel."""

    def __init__(self, spec: ModelSpec, rows: int, columns: int) -> None:
        self.spec = spec
        self.sums = np.zeros(HEAD + rows * columns)
        self.table = self.sums[HEAD:].reshape(rows, columns)

    def add_loss(self, samples: int, loss: float) -> None:
        self.sums[SAMPLES] += samples
        self.sums[LOSS] += loss

    def add(self, outputs: Array, targets: Array) -> None:
        raise NotImplementedError

    def scores(self) -> Scores:
        samples, loss, _ = self.sums[:HEAD].tolist()
        return {"samples": int(samples), "loss": loss / samples}


class LabelTally(Tally):
    """Counts each label's hits, and how often it was predicted and was true."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, 3, spec.targets.outputs)
        self.hits, self.predicted, self.actual = self.table

    def add(self, outputs: Array, targets: Array) -> None:
        chosen = self.spec.decide(outputs)
        if targets.ndim == 1:
            classes, hits = len(self.hits), targets[chosen == targets]
            self.sums[CORRECT] += len(hits)
            self.hits += np.bincount(hits, minlength=classes)
            self.predicted += np.bincount(chosen, minlength=classes)
            self.actual += np.bincount(targets, minlength=classes)
        else:
            true = targets > 0
            self.sums[CORRECT] += (chosen == true).all(axis=1).sum()
            self.table += [flags.sum(axis=0) for flags in (chosen & true, chosen, true)]

    def scores(self) -> Scores:
        scores, positive = super().scores(), self.spec.targets.positive
        mentions = self.predicted + self.actual
        f1 = 2 * self.hits / np.maximum(mentions, 1)
        # A label that is neither true nor predicted anywhere has no F1 to average.
        macro = f1.sum() / max(np.count_nonzero(mentions), 1)
        scores["accuracy"] = float(self.sums[CORRECT]) / scores["samples"]
        scores["f1"] = float(macro if positive is None else f1[positive])
        return scores


class ValueTally(Tally):
    """Sums errors in normalised units, and reports them in the user's."""

    def __init__(self, spec: ModelSpec) -> None:
        if spec.targets.task == "regression":
            self.units = np.array(spec.targets.deviation)
        else:
            self.units = 1 / spec.preprocessing.scale_array
        super().__init__(spec, 5, len(self.units))

    def add(self, outputs: Array, targets: Array) -> None:
        wanted = targets.reshape(-1, len(self.units)).astype(np.float64)
        errors = outputs.reshape(wanted.shape) - wanted
        self.table[0] += len(wanted)
        self.table[1:] += [each.sum(axis=0) for each in (errors**2, abs(errors), wanted, wanted**2)]

    def by_column(self) -> dict[str, Array]:
        count, squared, absolute, total, squares = self.table
        spread = squares - total**2 / count
        varies = spread > 1e-12 * squares
        return {
            "rmse": np.sqrt(squared / count) * self.units,
            "mae": absolute / count * self.units,
            "r2": np.where(varies, 1 - squared / np.where(varies, spread, 1), squared == 0),
            "baseline_rmse": np.sqrt(np.maximum(spread, 0) / count) * self.units,
        }

    def scores(self) -> Scores:
        if not self.table[0, 0]:
            return super().scores()
        columns = self.by_column()
        return super().scores() | {
            "rmse": root_mean_square(columns["rmse"]),
            "mae": float(columns["mae"].mean()),
            "r2": float(columns["r2"].mean()),
        }


def root_mean_square(values: Array) -> float:
    return math.sqrt(np.square(values).mean())


def new_tally(spec: ModelSpec) -> Tally:
    return LabelTally(spec) if spec.classes else ValueTally(spec)
