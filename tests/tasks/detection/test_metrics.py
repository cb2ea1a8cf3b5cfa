"""A detector's scores, its threshold and the paired test, on finds that are written by hand."""

import numpy as np
import pytest

from cnnctl.data.boxes.boxes import Boxes
from cnnctl.metrics.comparison import PairedSamples
from cnnctl.tasks.detection.comparison import BoxComparison
from cnnctl.tasks.detection.matching import Matching, mean_average_precision
from cnnctl.tasks.detection.threshold import best_threshold


def row(places: list[int], classes: object = 0, **more: object) -> Boxes:
    """Return squares at these places along a row."""
    return Boxes.of(10 * np.array(places)[:, None] * [1, 0, 1, 0] + [0, 0, 8, 8], classes, **more)


def test_the_threshold_lies_in_the_middle_of_a_gap() -> None:
    found = row([0, 1, 5, 6], confidences=[0.9, 0.8, 0.2, 0.1])
    assert best_threshold([Matching.of(row([0, 1]), found)], 1) == pytest.approx(0.5, abs=0.03)


def test_of_thresholds_with_the_same_f1_the_one_that_counts_right_is_chosen() -> None:
    # At 0.7 the F1 is 2 * 4 / (4 + 8), and at 0.3 it is 2 * 6 / (10 + 8). In between are 8 finds.
    confidences = [0.9] * 4 + [0.6] * 4 + [0.4] * 2
    found = row([0, 1, 2, 3, 4, 20, 21, 22, 5, 23], confidences=confidences)
    assert best_threshold([Matching.of(row(list(range(8))), found)], 1) < 0.45


def test_a_model_that_finds_nothing_gets_no_threshold() -> None:
    assert best_threshold([Matching.of(row([0]), row([3], confidences=0.9))], 1) is None


def detector(seed: int, skill: float) -> PairedSamples:
    """Return 30 pictures of 4 objects, whose finds are surer than 4 false ones by `skill`."""
    random, true = np.random.default_rng(seed), row([0, 1, 2, 3])
    logits = random.normal(size=(30, 8)) + np.repeat([skill, 0], 4)
    found = [row(list(range(8)), confidences=1 / (1 + np.exp(-each))) for each in logits]
    matchings = np.fromiter((Matching.of(true, each) for each in found), object)
    return PairedSamples(matchings, np.zeros(30), np.zeros(30))


def test_compare_tells_a_better_detector_from_a_lucky_one() -> None:
    first, comparison = detector(0, 1), BoxComparison()
    lucky, better = (
        comparison.scores(first, detector(1, skill), np.arange(30))["map50"] for skill in (1, 3)
    )
    assert lucky.p_value > 0.05 > 100 * better.p_value
    true, found = [each.true for each in first.truth], [each.found for each in first.truth]
    assert better.first == pytest.approx(mean_average_precision(true, found)["map50"])
