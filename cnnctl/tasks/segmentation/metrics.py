"""The scores of segmentation, measured on whole pictures without their void (unlabelled) pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.data.targets import Targets
from cnnctl.inference.postprocessing import Outputs
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.metrics.base import Measurement, Metrics, MetricState, SampleResults
from cnnctl.metrics.evaluation import Evaluation, Evaluator
from cnnctl.metrics.formulas import mean_f1, mean_iou
from cnnctl.metrics.intervals import bootstrap_interval
from cnnctl.metrics.scores import Scores
from cnnctl.network.objective import LOSSES
from cnnctl.tasks.segmentation.objective import COUNTS
from cnnctl.tasks.segmentation.predictor import PIXELS
from cnnctl.tasks.segmentation.targets import masks_of, pixels_by_class
from cnnctl.tasks.segmentation.tiler import Tiler
from cnnctl.tasks.tiling.pictures import open_picture

MIN_PROBABILITY = 1e-30


@dataclass(frozen=True, eq=False)
class MaskResults(SampleResults):
    """The results of each picture, whose error is 1 minus its mean IoU."""

    tables: Array
    """Each picture's count table: the correct, predicted and true pixels of each class."""
    pixels: Array
    """How many of each picture's pixels, labelled or not, were given each class."""


class MaskMetrics(Metrics[MaskResults]):
    """IoU and Dice over all pixels together. The state's table is a count table of pixels."""

    logged = ("loss", "mean_iou")
    training_outputs = (COUNTS,)

    def new_state(self) -> MetricState:
        return MetricState(3, len(self.names))

    def update(self, state: MetricState, outputs: Outputs, targets: Targets) -> None:
        """Add a batch. While training, a pixel that is wrongly taken for a border is a miss."""
        table = outputs[COUNTS].sum(axis=0, dtype=np.float64).reshape(3, -1)
        coding, channels = self.spec.targets.masks, table.shape[1]
        classes = coding.channel_classes[:channels] if coding else range(channels)
        np.add.at(state.table.T, classes, table.T)

    def compute(self, state: MetricState) -> Scores:
        counts = zip(self.names, *state.table.tolist(), strict=True)
        classes = [
            {
                "label": label,
                "pixels": int(actual),
                "iou": hits / (predicted + actual - hits) if predicted + actual else None,
                "dice": 2 * hits / (predicted + actual) if predicted + actual else None,
                "precision": hits / max(predicted, 1),
                "recall": hits / max(actual, 1),
            }
            for label, hits, predicted, actual in counts
        ]
        return state.mean_loss() | {
            "mean_iou": float(mean_iou(state.table)),
            "dice": float(mean_f1(state.table)),
            "pixel_accuracy": pixel_accuracy(state.table),
            "classes": classes,
        }

    def observe(self, outputs: Outputs, targets: Targets) -> MaskResults:
        """Return each picture's results, ranked for the report by 1 minus its mean IoU."""
        tables = outputs[COUNTS].reshape(-1, 3, len(self.names))
        errors = np.where(tables.any(axis=(1, 2)), 1 - mean_iou(tables), 0)
        return MaskResults(errors, np.where(errors, errors, -1), tables, outputs[PIXELS])

    def summarize(self, measured: Measurement[MaskResults]) -> Scores:
        """Return the mean IoU's 95% interval, and its value if one class were always given."""
        interval = bootstrap_interval(mean_iou, measured.results.tables, measured.split.stretches())
        actual = measured.state.table[2]
        baseline = actual.max() / max(actual.sum(), 1) / max(np.count_nonzero(actual), 1)
        return {"mean_iou_interval": interval, "baseline_mean_iou": float(baseline)}

    def details(self, measured: Measurement[MaskResults]) -> Scores:
        return {"classes": self.compute(measured.state)["classes"]}

    def predictions(self, results: MaskResults) -> list[Array]:
        return self.postprocessing.cells({PIXELS: results.pixels})


def pixel_accuracy(table: Array) -> float:
    """Return the share of the labelled pixels in a count table that are right."""
    hits, _, actual = table
    return float(hits.sum() / max(actual.sum(), 1))


class PictureEvaluator(Evaluator):
    """Segments each picture in tiles, as `predict` does, and compares the result with its mask."""

    def __init__(
        self,
        model: Model,
        metrics: type[Metrics[Any]],
        backend: Backend,
        ranks: Ranks = ALONE,
        tta: bool = False,
    ) -> None:
        super().__init__(model, metrics, backend, ranks)
        self._tiler = Tiler(model, backend, tta)

    def evaluate(self, split: Split, reporter: Reporter, detailed: bool = False) -> Evaluation:
        if detailed and not masks_of(split).pixel_counts.any():
            raise InputError("its masks are all void, which leaves nothing to score")
        return super().evaluate(split, reporter, detailed)

    def batches(self, split: Split) -> Iterator[tuple[slice, Outputs]]:
        spec, masks = self.metrics.spec, masks_of(split)
        for position, path in enumerate(split.names(slice(None))):
            sums = _PictureSums(masks.read(position), spec)
            bands = self._tiler.bands(open_picture(path, spec.preprocessing), sums.add)
            classes = map(self._tiler.classes, bands)
            pixels = np.sum([pixels_by_class(each, spec.targets.outputs) for each in classes], 0)
            outputs = {COUNTS: sums.table.ravel(), LOSSES: np.array([sums.loss()]), PIXELS: pixels}
            yield slice(position, position + 1), {name: row[None] for name, row in outputs.items()}


class _PictureSums:
    """Adds up a picture's counts and its loss, as `MaskLoss` defines it, block by block."""

    def __init__(self, mask: Array, spec: ModelSpec) -> None:
        classes = spec.targets.outputs
        self._mask = mask
        self._objective = spec.objective
        self._weights = np.array(spec.class_weights or [1.0] * classes)
        self.table = np.zeros((3, classes))
        self._entropy, self._shared, self._claimed = np.zeros((3, classes))

    def add(self, place: tuple[slice, slice], probabilities: Array, chosen: Array) -> None:
        """Add one block, whose rows and columns in the picture are `place`."""
        classes, smoothing = len(self._weights), self._objective.smoothing
        true, probabilities = self._mask[place].ravel(), probabilities.reshape(-1, classes)
        labelled = np.flatnonzero(true < classes)
        self._claimed += np.einsum("i,ij->j", (true < classes).astype(np.float32), probabilities)
        true, chosen = true[labelled].astype(int), chosen.ravel()[labelled]
        pairs = np.bincount(true * classes + chosen, minlength=classes**2).reshape(classes, -1)
        self.table += pairs.diagonal(), pairs.sum(axis=0), pairs.sum(axis=1)
        right = probabilities.take(labelled * classes + true)
        entropy = _negative_log(right)
        if smoothing:
            entropy += smoothing * (_negative_log(probabilities[labelled]).mean(axis=1) - entropy)
        self._entropy += np.bincount(true, entropy, classes)
        self._shared += np.bincount(true, right, classes)

    def loss(self) -> float:
        actual = self.table[2]
        misses = (1 - (2 * self._shared + 1) / (self._claimed + actual + 1))[actual > 0]
        dice = actual.sum() * self._objective.dice * misses.sum() / max(len(misses), 1)
        return float((self._weights @ self._entropy + dice) / self._mask.size)


def _negative_log(probabilities: Array) -> Array:
    return np.asarray(-np.log(np.maximum(probabilities, MIN_PROBABILITY)))
