"""Regression. The network learns standardised targets, whose statistics a `TargetCoding` keeps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter, Status
from cnnctl.core.text import counted, listing
from cnnctl.data.config import DataConfig
from cnnctl.data.tables.source import TargetCells
from cnnctl.data.target_reader import TargetReader
from cnnctl.data.targets import Questions, RawTargets, TargetCoding, Targets
from cnnctl.inference.postprocessing import Outputs
from cnnctl.inference.predictor import Columns, Options, Predictions, Predictor
from cnnctl.metrics.base import SampleResults
from cnnctl.network.network import OUTPUT
from cnnctl.tasks.base import Task, lazy
from cnnctl.tasks.label_checks.base import LabelCheck
from cnnctl.tasks.values import VALUE_LOSSES, ValueMetrics, ValuePostprocessing, check_reach
from cnnctl.training.detector.fitting import fit_detector
from cnnctl.training.plan import Plan

if TYPE_CHECKING:
    from cnnctl.data.discover.manifest import Manifest

BOUNDS = ("lower", "upper")
QUARTILES = (0.25, 0.5, 0.75)
COMMON_VALUE_SHARE = 0.1
"""The search for shortcuts also tries to predict any value this common, as 0 often is."""
CODED_DIGITS = 5
"""A standardised float32 keeps about this many digits, counted from the deviation."""


class NumberTargets(Targets):
    """A float32 row of standardised numbers for each sample."""

    def questions(self, coding: TargetCoding) -> Questions:
        """Recast the numbers as yes-or-no targets, for the check for spurious shortcuts."""
        answers = {}
        for name, values in zip(coding.names, self.values.T, strict=True):
            distinct, counts = np.unique(values, return_counts=True)
            if counts.max() >= len(values) * COMMON_VALUE_SHARE:
                answers[f"the commonest value of {name!r}"] = values == distinct[counts.argmax()]
            for share, limit in zip(QUARTILES, np.quantile(values, QUARTILES), strict=True):
                answers[f"the lowest {share:.0%} of {name!r}"] = values <= limit
        samples, indices = np.nonzero(np.column_stack(list(answers.values())))
        return Questions(samples, indices, list(answers))

    def numbers(self, coding: TargetCoding) -> Array:
        """Return the targets in the user's units, rounded to the digits that coding has kept."""
        columns = zip(self.values.T.astype(np.float64), coding.mean, coding.deviation, strict=True)
        rounded = [
            (values * deviation + mean).round(CODED_DIGITS - math.ceil(math.log10(deviation)))
            for values, mean, deviation in columns
        ]
        return np.asarray(np.column_stack(rounded) + 0.0)  # Adding 0 turns -0 into 0.

    def texts(self, coding: TargetCoding) -> list[str]:
        """Return each sample's targets as one text, in the user's units."""
        return [";".join(map("{:.15g}".format, row)) for row in self.numbers(coding).tolist()]


class NumberReader(TargetReader):
    """Reads columns of numbers, and standardises each by the training split."""

    task = "regression"
    cells = TargetCells(as_numbers=True)

    def for_writing(self, manifest: "Manifest", source: Mapping[str, Any]) -> "Manifest":
        """Check that the list of pictures can be saved, which allows one target for each."""
        if isinstance(source.get("target"), list):
            raise InputError("holds one number for each picture, not several", place="--manifest")
        return manifest

    def coding(
        self, config: DataConfig, sources: Sequence[RawTargets], reporter: Reporter
    ) -> TargetCoding:
        width = sources[0].values.shape[1]
        unnamed = ["target"] if width == 1 else [f"target_{index}" for index in range(width)]
        return TargetCoding(task=self.task, names=sources[0].columns or unnamed)

    def measure(self, coding: TargetCoding, raw: RawTargets, training: Array) -> TargetCoding:
        """Add each target's mean and deviation over the `training` rows to the coding."""
        numbers = raw.numbers()[training]
        deviation = np.where(np.ptp(numbers, axis=0) > 0, numbers.std(axis=0), 1.0)
        update = {"mean": numbers.mean(axis=0).tolist(), "deviation": deviation.tolist()}
        return coding.model_copy(update=update)

    def encode(self, coding: TargetCoding, raw: RawTargets) -> Targets:
        if raw.values.shape[1] != coding.outputs:
            raise raw.fault(f"has {raw.values.shape[1]} targets per sample, not {coding.outputs}")
        standardised = (raw.numbers() - coding.mean) / coding.deviation
        return NumberTargets(np.ascontiguousarray(standardised, np.float32))

    def describe(self, coding: TargetCoding, splits: Mapping[str, Targets]) -> list[str]:
        measures = zip(coding.names, coding.mean, coding.deviation, strict=True)
        described = [f"{name} {mean:.4g} ± {deviation:.3g}" for name, mean, deviation in measures]
        return [Status(f"training targets, mean ± deviation: {listing(described, 5)}")]


class NumberPostprocessing(ValuePostprocessing):
    """Undoes the standardisation of the targets."""

    meaning = "each of `targets`, in its own units"

    def describe_outputs(self) -> str:
        return counted(len(self.names), "target")

    @cached_property
    def units(self) -> tuple[Array, Array]:
        """The factor and the offset that undo the standardisation."""
        coding = self.preprocessing.targets
        return np.array(coding.deviation), np.array(coding.mean)


class NumberPredictor(Predictor):
    """Adds each target's prediction interval to the table, if that is asked for."""

    own_options = frozenset({"interval"})

    def use_options(self, options: Options) -> None:
        super().use_options(options)
        if options.interval is not None:
            self._half_widths = self.spec.half_widths(options.interval, "--interval")

    def use_output(self, path: Path | None, reporter: Reporter) -> Path | None:
        if self.options.interval and path and path.suffix.lower() == ".npy":
            raise InputError("adds columns to a table; write a .csv file", place="--interval")
        return path

    def header(self) -> list[str]:
        names = self.spec.targets.names if self.options.interval else []
        if len(names) == 1 and names[0] not in BOUNDS:
            return [*super().header(), *BOUNDS]
        return [*super().header(), *(f"{name}_{bound}" for name in names for bound in BOUNDS)]

    def table(self, predictions: Predictions) -> Columns:
        cells = list(super().table(predictions).values())
        if self.options.interval:
            for values, reach in zip(predictions.values().T, self._half_widths, strict=True):
                cells += [values - reach, values + reach]
        return dict(zip(self.header(), cells, strict=True))


@dataclass(frozen=True, eq=False)
class NumberResults(SampleResults):
    """The per-sample results of regression, whose `errors` are squared errors."""

    outputs: Array
    """The standardised predictions."""


class NumberMetrics(ValueMetrics[NumberResults]):
    """Scores a regression by RMSE, MAE and R²."""

    logged = ("loss", "rmse", "mae", "r2")

    def observe(self, outputs: Outputs, targets: Targets) -> NumberResults:
        return NumberResults(*self.squared_errors(outputs, targets), outputs[OUTPUT])

    def predictions(self, results: NumberResults) -> list[Array]:
        return self.postprocessing.cells({OUTPUT: results.outputs})


class Regression(Task):
    """The task of predicting one or more numbers for each sample."""

    targets = NumberReader()
    losses = VALUE_LOSSES
    postprocessing = NumberPostprocessing
    predictor = NumberPredictor
    metrics = NumberMetrics
    fit_detector = staticmethod(fit_detector)
    fit_intervals = lazy("intervals.fit_intervals")
    recipe = lazy("recipes.supervised.RegressionRecipe")
    report = lazy("reports.values.NumberReport")
    explainer = lazy("explainers.NumberExplainer")
    comparison = lazy("comparisons.NumberComparison")

    def check_plan(self, plan: Plan) -> None:
        """Refuse a last activation whose range does not cover the training targets."""
        values = plan.train.targets.values
        low, high = float(values.min()), float(values.max())
        check_reach(plan.spec.network, low, high, "standardised targets", "remove it")

    def label_check(self) -> LabelCheck:
        from cnnctl.tasks.label_checks.numbers import NumberCheck

        return NumberCheck(self.targets)

    def check_coding(self, coding: TargetCoding) -> bool:
        """Return whether a model file has a mean and a positive deviation for each target."""
        has_each = len(coding.mean) == len(coding.deviation) == coding.outputs
        return has_each and min(coding.deviation, default=0) > 0 and not coding.masks
