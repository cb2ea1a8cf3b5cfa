"""A detector's scores, its threshold and the paired test."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnctl
from cnnctl.data.boxes.boxes import Boxes
from cnnctl.metrics.comparison import PairedSamples
from cnnctl.reporting.run import draw_run
from cnnctl.tasks.detection import Detection
from cnnctl.tasks.detection.comparison import BoxComparison
from cnnctl.tasks.detection.finder import Finder
from cnnctl.tasks.detection.matching import Matching
from cnnctl.tasks.detection.threshold import best_threshold
from tests.tasks.detection.scenes import write_yolo
from tests.tasks.detection.test_matching import mean_average_precision
from tests.tasks.detection.test_predict import save_detector, squares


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


def test_a_flawless_score_on_few_objects_has_a_wide_interval(project) -> None:
    save_detector("model.npz")
    lines = ["image,label,left,top,right,bottom"]
    for number in range(3):
        greys = np.random.default_rng(number).integers(256, size=(32, 32), dtype=np.uint8)
        picture = Image.fromarray(greys).convert("RGB")
        picture.paste("red", box := (8 * number, 8, 8 * number + 8, 16))
        picture.save(f"{'abc'[number]}.png")
        lines.append(f"{'abc'[number]}.png,red,{','.join(map(str, box))}")
    Path("boxes.csv").write_text("\n".join(lines))
    scores = cnnctl.load("model.npz").evaluate("boxes.csv")
    assert scores["map50"] == 1 and scores["map50_interval"] == pytest.approx([0.44, 1], abs=0.01)


def test_a_wrong_class_is_one_confusion_and_two_count_errors(project) -> None:
    """The model finds a red and a blue box, but both are marked as red."""
    save_detector("model.npz")
    squares().save("x.png")
    rows = ["red,16,8,32,16", "red,48,24,64,32"]
    lines = ["image,label,left,top,right,bottom", *(f"x.png,{each}" for each in rows)]
    Path("boxes.csv").write_text("\n".join(lines))
    scores = cnnctl.load("model.npz").evaluate("boxes.csv")
    assert (scores["precision"], scores["recall"], scores["count_mae"]) == (0.5, 0.5, 2)
    assert scores["confusion"] == [[1, 1, 0], [0, 0, 0], [0, 0, 0]]
    text = project.run("evaluate", "model.npz", "boxes.csv").stdout
    assert "finds 1 of 2 objects (50%), and makes 1 false find." in text


def test_pictures_without_objects_are_scored_by_their_false_alarms(project) -> None:
    save_detector("model.npz")
    squares().save("x.png")
    Path("boxes.csv").write_text("image,label,left,top,right,bottom\nx.png,,,,,")
    text = project.run("evaluate", "model.npz", "boxes.csv").stdout
    assert text.startswith("False alarm rate 100.00%") and "makes 2 false finds" in text


@pytest.mark.filterwarnings("ignore::cnnctl.CnnctlWarning")
def test_training_searches_each_picture_once_and_leaves_leaks_out(project, monkeypatch) -> None:
    write_yolo(Path("data"), train=24, test=12)
    for name in ("images/0.png", "labels/0.txt"):
        shutil.copy(f"data/train/{name}", f"data/test/{name}")
    searched, find = [], Finder.find

    def counted_find(self, picture, *arguments):
        searched.append(picture.name)
        return find(self, picture, *arguments)

    monkeypatch.setattr(Finder, "find", counted_find)
    monkeypatch.setattr("cnnctl.api.train.draw_run", draw_run)
    monkeypatch.setattr("cnnctl.tasks.reports.base.Report.curves", lambda *arguments: None)
    layers = [
        {"type": "conv", "filters": 8, "kernel": 8, "stride": 8},
        {"type": "relu"},
        {"type": "conv", "filters": 58, "kernel": 3, "padding": "same"},
    ]
    config = {
        "task": "detection",
        "data": {"train": "data", "validation_rate": 0.25},
        "network": {"input": [64, 96, 3], "layers": layers},
        "training": {"epochs": 12, "batch_size": 2},
    }
    result = cnnctl.train(config, out="run", threads=1)
    assert len(searched) == len(set(searched)) == 12 + result.validation["samples"] + 13
    assert (result.test["leaked"], result.test["clean"]["samples"]) == (1, 12)

    model = cnnctl.load("run", threads=1)
    assert model.threshold == result.threshold is not None and result.test["hits"]
    assert model.evaluate()["map50"] == pytest.approx(result.test["map50"])
    rows = list(csv.DictReader(Path("run/held_out.csv").read_text().splitlines()))
    counts = model.predict_counts([each["input"] for each in rows])
    assert counts.tolist() == [[int(each["ball"]), int(each["brick"])] for each in rows]
    assert "Most misses and false finds" in result.report.read_text("utf-8")
    shutil.copytree("run", "twin")
    assert cnnctl.compare("run", "twin", threads=1)["runs"][1]["shared"]["samples"] == 12


def test_audit_flags_copies_that_are_marked_with_other_objects() -> None:
    targets = np.fromiter([row([0, 1]), row([1, 2]), row([0])], object)
    assert Detection().label_check().conflicting(targets, [[0, 1], [0, 2]]) == [[0, 2]]
