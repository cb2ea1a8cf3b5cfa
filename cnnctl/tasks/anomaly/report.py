"""What the report and `explain` show of anomaly detection. A sample's `severity` is its score."""

import numpy as np
from PIL.Image import Image

from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted, format_number
from cnnctl.figures.overlays import oddness
from cnnctl.figures.sections import Histograms, Section
from cnnctl.figures.thumbnails import Thumbnail, heated
from cnnctl.inference.predictor import Predictions
from cnnctl.inference.spec import Model
from cnnctl.metrics.scores import Scores
from cnnctl.network.network import OUTPUT
from cnnctl.tasks.explainers import Explainer, Explanation
from cnnctl.tasks.good_labels import FAULTY, GOOD
from cnnctl.tasks.reports.base import Report, Review

BINS = 48
TICKS = 5
SHOWN = 8
MAX_THRESHOLDS = 3
"""Scores above this multiple of the threshold share the histogram's last bar."""


class AnomalyReport(Report):
    """Shows a histogram of the scores in the place of curves, and samples beside their maps."""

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
        sections: list[Section] = [_histograms(review)]
        if len(faulty):
            is_missed = results.errors[faulty] > 0
            found, missed = faulty[~is_missed], faulty[is_missed][::-1]
            faults = counted(len(faulty), "faulty sample")
            note = f"{len(found):,} of {faults}, from plain to faint."
            steps = np.linspace(0, len(found) - 1, min(SHOWN, len(found)))
            shown = found[steps.round().astype(int)]
            sections.append(self.gallery(review, "Faults found", note, shown))
            note = f"{len(missed):,} of {faults}, lowest score first."
            sections.append(self.gallery(review, "Faults missed", note, missed[:SHOWN]))
        alarms = f"{results.errors[good].sum():,.0f} of {counted(len(good), 'good sample')}"
        note = f"The threshold flags {alarms}. Where one is flagged, check that it is good."
        return [*sections, self.gallery(review, "Oddest good samples", note, good[:SHOWN])]

    def pictures(self, review: Review, position: int) -> list[Thumbnail]:
        pictures, preprocessing = super().pictures(review, position), review.spec.preprocessing
        if len(preprocessing.shape) > 1:
            heat = oddness(review.measured.results.maps[position], review.spec.threshold or 1)
            pictures.append(heated(review.sample(position), heat, preprocessing))
        return pictures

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
    end = float(np.clip(scores.max(), 1.1 * threshold, MAX_THRESHOLDS * threshold))
    series = []
    for name, is_faulty in ((GOOD, False), (FAULTY, True)):
        if len(own := scores[split.targets.values == is_faulty]):
            counts = np.histogram(own.clip(0, end), BINS, (0, end))[0]
            series.append((name, is_faulty, (counts / counts.max()).tolist()))
    ticks = [(place, format_number(place * end)) for place in np.linspace(0, 1, TICKS).tolist()]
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

    def explain(
        self, predictions: Predictions, row: int, picture: Image, output: int | None
    ) -> Explanation:
        distances = predictions.outputs[OUTPUT][row].reshape(self.shape[:2])
        heat = oddness(distances, self.spec.threshold or 1)
        table = predictions.columns()
        facts = {name: table[name][row].item() for name in self.columns}
        return Explanation(self._under_heat(picture, heat), facts)
