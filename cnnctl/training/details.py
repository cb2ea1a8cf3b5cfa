"""The scores of a part in full: per class or target."""

from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.part import Part
from cnnctl.evaluation.metrics import LabelTally, ValueTally
from cnnctl.evaluation.scorer import Scorer
from cnnctl.evaluation.verdict import Judgement

MOST_CONFUSED_CLASSES = 1000
"""With more classes there is no confusion matrix."""


def detailed_scores(scorer: Scorer, part: Part) -> dict[str, Any]:
    """One pass over the part, by a scorer that shares it with no other rank."""
    spec = scorer.spec
    judgement, positive = Judgement(scorer, part), spec.targets.positive
    exclusive = spec.targets.task == "classification"
    chosen, ranking = np.zeros(len(part), np.int64), np.zeros(len(part))
    for batch in scorer.batches(part):
        judgement.add(batch)
        positions, outputs = batch.positions, batch.outputs
        if exclusive:
            chosen[positions] = spec.decide(outputs)
        if positive is not None:
            # The odds still tell apart samples whose probabilities both round to 1.
            ranking[positions] = np.arctan2(*outputs.T[[positive, 1 - positive]], dtype=np.float64)
    scores, tally = judgement.scores(), judgement.tally
    if isinstance(tally, ValueTally):
        return scores | _value_details(tally)
    assert isinstance(tally, LabelTally) and part.targets is not None
    scores |= _label_details(tally)
    if exclusive:
        scores["confusion"] = confusion_matrix(part.targets, chosen, len(spec.classes))
    if positive is not None:
        scores["positive"] = spec.classes[positive]
        scores |= {key: scores["classes"][positive][key] for key in ("precision", "recall")}
        scores["roc_auc"] = roc_auc(ranking, part.targets == positive)
    return scores


def _label_details(tally: LabelTally) -> dict[str, Any]:
    classes = [
        {
            "label": label,
            "samples": int(actual),
            "precision": hits / max(predicted, 1),
            "recall": hits / max(actual, 1),
            "f1": 2 * hits / max(predicted + actual, 1),
        }
        for label, (hits, predicted, actual) in zip(
            tally.spec.classes, tally.table.T.tolist(), strict=True
        )
    ]
    return {
        "threshold": tally.spec.threshold,
        "classes": classes,
    }


def _value_details(tally: ValueTally) -> dict[str, Any]:
    columns = tally.by_column()
    targets = [
        {"target": name} | {key: float(columns[key][index]) for key in ("rmse", "mae", "r2")}
        for index, name in enumerate(tally.spec.targets.names)
    ]
    return {"targets": targets}


def confusion_matrix(actual: Array, chosen: Array, classes: int) -> list[list[int]] | None:
    """A row for each true class and a column for each predicted one."""
    if classes > MOST_CONFUSED_CLASSES:
        return None
    counts = np.bincount(actual * classes + chosen, minlength=classes**2)
    return list(counts.reshape(classes, classes).tolist())


def roc_auc(scores: Array, is_positive: Array) -> float | None:
    """The chance that a positive outscores a negative, ties counting half."""
    positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
    if not len(positives) or not len(negatives):
        return None
    beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(beaten.mean() / 2 / len(negatives))
