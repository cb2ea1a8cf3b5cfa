"""What the report and `explain` show of anomaly detection. A sample's `severity` is its score."""

from dataclasses import replace

import numpy as np
from PIL.Image import Image

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted, format_number
from cnnctl.figures.overlays import oddness, oddness_scale, overlay
from cnnctl.figures.sections import Histograms, Section
from cnnctl.figures.thumbnails import Thumbnail, as_thumbnail
from cnnctl.figures.trade_off import trade_off
from cnnctl.inference.predictor import Predictions
from cnnctl.inference.spec import Model
from cnnctl.metrics.scores import Scores
from cnnctl.network.network import OUTPUT
from cnnctl.tasks.explainers import Explainer, Explanation
from cnnctl.tasks.good_labels import FAULTY, GOOD
from cnnctl.tasks.reports.base import Report, Review

BINS_TO_THRESHOLD = 16
SHOWN = 8
MAX_THRESHOLDS = 3
"""Scores above this multiple of the threshold share the histogram's last bar."""


class AnomalyReport(Report):
    """Shows a histogram of the scores in the place of curves, and samples beside their maps."""

    def in_words(self, scores: Scores) -> str:
        faulty, good = scores["faulty"], scores["samples"] - scores["faulty"]
        missed = round((1 - (scores["recall"] or 0)) * faulty)
        flagged = round((scores["false_alarm_rate"] or 0) * good)
        misses = f"misses {missed:,} of {counted(faulty, 'fault')}"
        alarms = f"flags {flagged:,} of {counted(good, 'good sample')}"
        if not faulty:
            return f"The model {alarms}. With no faulty sample to test on, its misses are unknown."
        return f"The model {misses}, and {alarms}." if good else f"The model {misses}."

    def remarks(self, scores: Scores) -> dict[str, str]:
        """Return the text that is printed beside the sample count."""
        return {"samples": f"{scores['faulty']:,} of them faulty"}

    def decision_rule(self, scores: Scores) -> str:
        return f"A sample is anomalous above a score of {scores['threshold']:.4g}."

    def notes(self, review: Review) -> list[str]:
        return ["Each training sample is scored without its own patches, and those of its copies."]

    def curves(self, review: Review) -> None:
        return None

    def sections(self, review: Review) -> list[Section]:
        split, _, results = review.measured
        order = np.argsort(-results.severity, kind="stable")
        is_faulty = split.targets.values[order] == 1
        good, faulty = order[~is_faulty], order[is_faulty]
        threshold = review.spec.threshold or 1
        note = "A sample is flagged if its score is above the threshold."
        sections: list[Section] = [_histograms(review)]
        sections += trade_off(results.severity, split.targets.values == 1, threshold, note)

        def add(title: str, note: str, positions: Array, total: int) -> None:
            gallery = self.gallery(review, title, note, positions, total)
            if len(review.spec.preprocessing.shape) > 1 and total:
                scale = oddness_scale(threshold)
                gallery = replace(gallery, captions=("sample", "where it is odd"), scale=scale)
            sections.append(gallery)

        if len(faulty):
            is_missed = results.errors[faulty] > 0
            found, missed = faulty[~is_missed], faulty[is_missed][::-1]
            faults = counted(len(faulty), "faulty sample")
            note = f"{len(missed):,} of {faults}, lowest score first."
            add("Faults missed", note, missed[:SHOWN], len(missed))
            note = f"{len(found):,} of {faults}, from plain to faint."
            steps = np.linspace(0, len(found) - 1, min(SHOWN, len(found)))
            add("Faults found", note, found[steps.round().astype(int)], len(found))
        alarms = f"{results.errors[good].sum():,.0f} of {counted(len(good), 'good sample')}"
        note = f"The threshold flags {alarms}. Where one is flagged, check that it is good."
        add("Oddest good samples", note, good[:SHOWN], len(good))
        return sections

    def pictures(self, review: Review, position: int) -> list[Thumbnail]:
        shape = review.spec.preprocessing.shape
        if len(shape) == 1:
            return super().pictures(review, position)
        picture, resize = review.picture(position)
        heat = oddness(review.measured.results.maps[position], review.spec.threshold or 1)
        heated = overlay(picture, np.atleast_2d(heat), tuple(shape), resize)
        return [as_thumbnail(picture), as_thumbnail(heated)]

    def facts(self, review: Review, position: int) -> dict[str, str]:
        """Return the caption of one sample in a gallery."""
        split, _, results = review.measured
        true = FAULTY if split.targets.values[position] else GOOD
        return {"score": format_number(results.severity[position]), "true": true}


def _histograms(review: Review) -> Histograms:
    """Return histograms of the good and the faulty samples' scores, with the threshold."""
    split, _, results = review.measured
    scores = np.nan_to_num(results.severity)
    threshold = review.spec.threshold or 1
    # The threshold lies between two bars, so that each bar is wholly right or wholly wrong.
    width = threshold / BINS_TO_THRESHOLD
    bins = int(np.clip(scores.max() / threshold, 1.1, MAX_THRESHOLDS) * BINS_TO_THRESHOLD) + 1
    end, series = bins * width, []
    for name, is_faulty in ((GOOD, False), (FAULTY, True)):
        if len(own := scores[split.targets.values == is_faulty]):
            counts = np.histogram(own.clip(0, end), bins, (0, end))[0]
            series.append((name, is_faulty, (counts / counts.max()).tolist()))
    ticks = [(place, f"{place * end:.3g}") for place in (0, 0.25, 0.5, 0.75, 1)]
    if scores.max() > end:
        ticks[-1] = (1, f"≥ {ticks[-1][1]}")
    return Histograms(f"Scores of the {review.split_name} part", series, ticks, threshold / end)


class AnomalyExplainer(Explainer):
    """Draws the distances as heat, on a scale that the model's threshold sets."""

    suffix = "anomaly"
    columns = ("score", "anomalous")

    def __init__(self, model: Model, backend: Backend, layer: str | None = None) -> None:
        super().__init__(model, backend, layer)
        if len(self.shape) != 3:
            raise InputError("explain draws over pictures, and this model does not take any")
        self.scale = oddness_scale(self.spec.threshold or 1)

    def explain(
        self, predictions: Predictions, row: int, picture: Image, output: int | None
    ) -> Explanation:
        distances = predictions.outputs[OUTPUT][row].reshape(self.shape[:2])
        heat = oddness(distances, self.spec.threshold or 1)
        table = predictions.columns()
        facts = {name: table[name][row].item() for name in self.columns}
        return Explanation(self._under_heat(picture, heat), facts)
