"""A class for each pixel."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.randomness import stream_key, uniform
from cnnctl.core.reporter import Reporter, Status
from cnnctl.core.text import listing
from cnnctl.data.config import DataConfig
from cnnctl.data.labels import label_name
from cnnctl.data.targets import RawTargets, TargetCoding
from cnnctl.tasks.base import Z_95, Outcome, Scores, Tally, Task, class_mean

RESAMPLINGS, MIN_RESAMPLED = 1000, 3


class Segmentation(Task):
    """Its tally has each class's pixels that were hit, predicted and true.

    An outcome's `answers` has such a table for each picture.
    """

    name = "segmentation"
    has_targets = takes_masks = True
    losses = ("cross_entropy",)
    target, link = "mask", "softmax"
    logged = ("loss", "mean_iou")
    meaning = "for each pixel of a tile, the probability of each of `classes`"
    sections = ("regions", "overlays")
    remark = (
        "Pixels are pooled over whole pictures at their own size, and classes count alike. "
        "The curves, and the score of a large training part, are of a sample."
    )
    answer_columns = ("mask",)

    @classmethod
    def survey(
        cls, config: DataConfig, sources: Sequence[RawTargets], reporter: Reporter
    ) -> TargetCoding:
        from cnnctl.data.masks.survey import survey_masks

        masks = [mask for raw in sources for mask in raw.values[:, 0]]
        alike = [mask for mask in masks if (mask.shapes is None) == (masks[0].shapes is None)]
        coding = survey_masks(alike, config.void, reporter)
        if config.positive is not None:
            raise InputError("does not apply to masks; remove it", place="data.positive")
        renames = {label_name(old): label_name(new) for old, new in config.labels.items()}
        names = [renames.get(name, name) for name in coding.classes]
        if set(renames) - set(coding.classes) or len(set(names)) < len(names):
            raise InputError(
                f"must give some of the classes {listing(coding.classes, 30)} a name each",
                place="data.labels",
            )
        return TargetCoding(task=cls.name, names=names, masks=coding)

    @classmethod
    def encode(cls, coding: TargetCoding, raw: RawTargets) -> Array:
        from cnnctl.data.masks.reading import read_masks

        assert coding.masks is not None
        masks = read_masks(raw.values[:, 0], coding.masks)
        return np.array([pixels_by_class(mask, coding.outputs) for mask in masks])

    @classmethod
    def audit(cls, coding: TargetCoding, parts: Mapping[str, Array]) -> Iterator[str]:
        train = parts["train"].sum(axis=0)
        shares = zip(coding.names, 100 * train / max(train.sum(), 1), strict=True)
        pairs = [f"{name} ({share:.3g}%)" for name, share in shares]
        yield Status(f"training pixels per class: {listing(pairs, 12)}")
        for role, counts in parts.items():
            if absent := [coding.names[each] for each in np.flatnonzero(~counts.any(axis=0))]:
                yield f"classes missing from the {role} part: {listing(absent)}"

    @property
    def output_shape(self) -> Shape:
        return (*self.preprocessing.shape[:2], len(self.names))

    def describe_outputs(self) -> str:
        return f"{len(self.names):,} classes ({listing(self.names, 5)}) for each pixel of a tile"

    def new_tally(self) -> Tally:
        return Tally(3, len(self.names))

    def scores(self, tally: Tally) -> Scores:
        hits, _, actual = tally.table
        return tally.scores() | {
            "mean_iou": mean_iou(tally.table),
            "dice": float(class_mean(2 * hits, tally.table[1:].sum(axis=0))),
            "pixel_accuracy": float(hits.sum() / max(actual.sum(), 1)),
            "classes": self._classes(tally),
        }

    def verdict(self, outcome: Outcome, samples: float) -> Scores:
        """Pixels of a picture, and pictures of a group, err together, so groups are resampled."""
        unit = np.unique(outcome.part.group_ids, return_inverse=True)[1]
        tables = np.zeros((count := unit.max() + 1, *outcome.tally.table.shape))
        np.add.at(tables, unit, outcome.answers)
        key, interval = stream_key(0, "resampling"), None
        if count >= MIN_RESAMPLED:
            draws = ((count * uniform(key, n, count)).astype(int) for n in range(RESAMPLINGS))
            scores = [
                mean_iou(np.einsum("i,ijk", np.bincount(each, minlength=count), tables))
                for each in draws
            ]
            whole = mean_iou(outcome.tally.table)
            low, high = widening(count) * (np.quantile(scores, [0.025, 0.975]) - whole)
            interval = np.clip([whole + min(low, 0), whole + max(high, 0)], 0, 1).tolist()
        actual = outcome.tally.table[2]
        baseline = actual.max() / max(actual.sum(), 1) / max(np.count_nonzero(actual), 1)
        return {"mean_iou_interval": interval, "baseline_mean_iou": float(baseline)}

    def details(self, outcome: Outcome) -> Scores:
        return {"classes": self._classes(outcome.tally)}

    def facts(self, outcome: Outcome, position: int) -> dict[str, str]:
        hits, _, actual = table = outcome.answers[position]
        return {
            "mean IoU": f"{mean_iou(table):.3f}",
            "pixels right": f"{hits.sum() / max(actual.sum(), 1):.1%}",
        }

    def _classes(self, tally: Tally) -> list[Scores]:
        return [
            {
                "label": label,
                "pixels": int(actual),
                "iou": hits / (predicted + actual - hits) if predicted + actual else None,
                "dice": 2 * hits / (predicted + actual) if predicted + actual else None,
                "precision": hits / max(predicted, 1),
                "recall": hits / max(actual, 1),
            }
            for label, (hits, predicted, actual) in zip(
                self.names, tally.table.T.tolist(), strict=True
            )
        ]


def mean_iou(table: Array) -> float:
    hits, predicted, actual = table
    return float(class_mean(hits, predicted + actual - hits))


def widening(count: int) -> float:
    """Resampling few things understates their spread. This is Student's t over z, by its series."""
    square, freedom = Z_95**2, count - 1
    series = (
        1 + (square + 1) / (4 * freedom) + (5 * square**2 + 16 * square + 3) / (96 * freedom**2)
    )
    return series * math.sqrt(count / freedom)


def pixels_by_class(mask: Array, classes: int) -> Array:
    from PIL import Image  # whose count, unlike NumPy's, makes no copy of 8 bytes a pixel

    return np.array(Image.fromarray(mask).histogram()[:classes])
