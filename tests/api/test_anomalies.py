"""Anomaly detection from `init` to `export`, on made-up parts and a tiny backbone."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import cnnctl
from cnnctl.metrics.formulas import roc_auc
from cnnctl.reporting.run import draw_run
from cnnctl.tasks.anomaly import bank, recipe
from cnnctl.tasks.recipes.backbones import BackboneOption
from tests.pretrained import write_dinov2_folder, write_timm_folder
from tests.project import flat

SPOT = np.s_[8:20, 40:52]
NEAREST = [{"type": "nearest", "size": 400}]


@pytest.fixture(autouse=True)
def offline(project, monkeypatch):
    """The usual backbone is one that a test may write. Until then, none is allowed."""
    available = BackboneOption.available
    monkeypatch.setattr(recipe, "BACKBONE", str(Path("backbone").resolve()))
    monkeypatch.setattr(
        BackboneOption, "available", lambda *a: available(*a) if Path("backbone").exists() else []
    )
    monkeypatch.setattr(recipe, "SIDES", {"normal": (96, 64)})
    monkeypatch.setattr(recipe, "BANK_VALUES", 1)
    monkeypatch.setattr(recipe, "BANK_SIZES", {"normal": 600})


def write_pictures(folder, count, seed, is_faulty=False, size=(48, 64)):
    Path(folder).mkdir(parents=True)
    for index, noise in enumerate(np.random.default_rng(seed).normal(120, 12, (count, *size, 3))):
        if is_faulty:
            noise[SPOT] = (250, 20, 20)
        Image.fromarray(noise.astype(np.uint8)).save(f"{folder}/{index}.png")


def write_parts():
    """As MVTec AD lays them out."""
    write_pictures("parts/train/good", 24, 0)
    write_pictures("parts/test/good", 8, 1)
    write_pictures("parts/test/spot", 6, 2, is_faulty=True)
    Path("parts/ground_truth/spot").mkdir(parents=True)
    mask = np.zeros((48, 64), np.uint8)
    mask[SPOT] = 255
    for index in range(6):
        Image.fromarray(mask).save(f"parts/ground_truth/spot/{index}_mask.png")


def fitted(project, *arguments):
    project.run("init", *arguments, "-o", "net.json")
    return project.train()


def rows(project, *arguments):
    return list(csv.DictReader(io.StringIO(project.run(*arguments).stdout)))


def exported_scores(project, samples):
    project.run("export", "run", "-o", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    return session.run(None, {"input": samples.astype(np.float32)})[0][:, 0]


@pytest.mark.parametrize("write_backbone", [write_dinov2_folder, write_timm_folder, None])
def test_a_fault_is_found_and_shown_with_any_backbone_or_none(project, write_backbone):
    write_parts()
    if write_backbone:
        write_backbone("backbone")
    result = fitted(project, "parts")
    config, test = json.loads(Path("net.json").read_text()), result["test"]
    assert config["task"] == "anomaly"
    assert ("pretrained" in config["network"]) == bool(write_backbone)
    assert (test["roc_auc"], test["recall"], test["faulty"]) == (1, 1, 6)
    assert test["pixel_roc_auc"] > 0.85 and test["false_alarm_rate"] < 0.3
    again = project.json("evaluate", "run")
    assert flat({key: again[key] for key in test}) == pytest.approx(flat(test), rel=1e-4)

    answers = rows(project, "predict", "run", "parts/test/spot", "parts/test/good")
    assert list(answers[0]) == ["input", "score", "anomalous"]
    scores, model = [float(each["score"]) for each in answers], cnnctl.load("run")
    assert [each["anomalous"] for each in answers] == [
        str(int(score > result["threshold"])) for score in scores
    ]
    assert model.anomaly_scores("parts/test/spot") == pytest.approx(scores[:6], rel=1e-5)

    (shown,) = rows(project, "explain", "run", "parts/test/spot/0.png")
    assert shown["anomalous"] == "1" and Path(shown["output"]).name == "0-anomaly.png"
    drawn, plain = (
        np.asarray(Image.open(shown[key]).resize((64, 48)))[..., 0] for key in ("output", "input")
    )
    glow = drawn - plain / 2
    assert glow[SPOT].mean() > glow[30:, :30].mean() + 10

    shape = config["network"]["input"]
    samples = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    wanted = model.predict(samples // 2 + 60)[:, 0]
    assert exported_scores(project, samples // 2 + 60) == pytest.approx(wanted, rel=1e-3)


def test_pixel_roc_auc_is_that_of_the_enlarged_maps(project):
    write_parts()
    first, second = (Path(f"parts/ground_truth/spot/{index}_mask.png") for index in (0, 1))
    Image.open(first).resize((32, 24), Image.NEAREST).convert("1").save(first)
    mask = Image.open(second)
    Image.merge("RGBA", [mask, mask.point(lambda _: 0), mask, mask]).save(second)
    found = fitted(project, "parts")["test"]["pixel_roc_auc"]
    maps = cnnctl.load("run").anomaly_maps(["parts/test/spot", "parts/test/good"])
    enlarged = np.array([Image.fromarray(each).resize((64, 48), Image.BILINEAR) for each in maps])
    is_marked = np.zeros(enlarged.shape, bool)
    is_marked[:6, *SPOT] = True
    assert found == pytest.approx(roc_auc(enlarged.ravel(), is_marked.ravel()), abs=1e-4)


def test_the_report_shows_the_scores_and_the_faults(project, monkeypatch):
    monkeypatch.setattr("cnnctl.api.train.draw_run", draw_run)
    write_parts()
    fitted(project, "parts")
    page = Path("run/report.html").read_text()
    assert "test ROC AUC" in page and "A histogram of the scores" in page
    assert "6 of 6 faulty samples" in page and page.count("<img") == 2 * (6 + 8)


def test_a_good_copy_is_a_leak_but_a_faulty_one_is_not(project):
    write_parts()
    shutil.copy("parts/train/good/0.png", "parts/test/good/copy.png")
    shutil.copy("parts/train/good/1.png", "parts/test/spot/copy.png")
    test = fitted(project, "parts")["test"]
    assert (test["leaked"], test["clean"]["samples"], test["clean"]["faulty"]) == (1, 15, 7)


def test_a_plain_folder_is_judged_by_its_false_alarms(project):
    write_pictures("parts/monday", 6, 0)
    write_pictures("parts/tuesday", 6, 1)
    project.run("init", "parts", "--task", "anomaly", "-o", "net.json")
    result = project.run("train", "net.json", "--out", "run")
    assert result.stdout.startswith("Test false alarm rate")
    assert "takes 19 good samples to measure" in result.stderr
    assert project.json("evaluate", "run")["roc_auc"] is None


@pytest.mark.parametrize(
    ("good", "faulty"),
    [("ok_front", "def_front"), ("FaultFree", "not_ok"), ("monday", "defects"), ("0", "1")],
)
def test_a_folder_of_faults_is_not_learnt_as_good(project, good, faulty):
    write_pictures(f"parts/{good}", 8, 0, size=(20, 52))
    write_pictures(f"parts/{faulty}", 3, 1, is_faulty=True, size=(20, 52))
    result = fitted(project, "parts", "--task", "anomaly")
    assert (result["test"]["faulty"], result["test"]["recall"]) == (3, 1)


def test_a_word_tells_the_good_test_folder(project):
    write_pictures("parts", 4, 0)
    write_pictures("new/ok_front", 2, 1)
    write_pictures("new/def_front", 3, 2, is_faulty=True)
    assert fitted(project, "parts", "--task", "anomaly", "--test", "new")["test"]["faulty"] == 3


def test_masks_count_beside_the_folders_of_faults_too(project):
    write_parts()
    Path("parts/ground_truth").rename("parts/test/ground_truth")
    assert fitted(project, "parts/test", "--task", "anomaly")["test"]["pixel_roc_auc"] > 0.85


def test_loose_pictures_are_good_if_the_test_part_says_so_and_sets_are_not_mixed(project):
    write_pictures("all/nuts/train", 4, 0)
    write_pictures("all/nuts/test/OK", 2, 1)
    write_pictures("all/bolts/train", 2, 2)
    assert project.json("init", "all/nuts")["task"] == "anomaly"
    refusal = project.refusal("init", "all", "--task", "anomaly", "-o", "all.json")
    assert "sets with their own tests (nuts)" in refusal


def test_pictures_in_an_array_get_the_backbone(project):
    write_dinov2_folder("backbone")
    np.save("good.npy", np.random.default_rng(0).integers(256, size=(9, 32, 32), dtype=np.uint8))
    assert fitted(project, "good.npy", "--task", "anomaly")["test"]["samples"] == 2
    assert "pretrained" in json.loads(Path("net.json").read_text())["network"]


def test_rows_in_time_take_their_threshold_from_the_latest(project):
    walk = np.random.default_rng(0).normal(size=(300, 3)).cumsum(axis=0)
    days = np.datetime64("2020-01-01") + np.arange(300)
    lines = [f"{day},{a},{b},{c}" for day, (a, b, c) in zip(days, walk, strict=True)]
    Path("log.csv").write_text("\n".join(["date,a,b,c", *lines]))
    result = fitted(project, "log.csv", "--task", "anomaly")
    assert result["validation"]["false_alarm_rate"] == 1 / 48
    assert result["train"]["false_alarm_rate"] == 0


def test_long_pictures_keep_their_proportions_and_their_short_side(project):
    write_dinov2_folder("backbone")
    write_pictures("strips", 4, 0, size=(40, 640))
    project.run("init", "strips", "--task", "anomaly", "-o", "net.json")
    assert json.loads(Path("net.json").read_text())["network"]["input"] == [40, 640, 3]
    project.train()
    model = cnnctl.load("run")
    oddest = model.anomaly_maps("strips").max(axis=(1, 2))  # of 400 patches, as of 50
    assert model.anomaly_scores("strips") == pytest.approx(oddest)


@pytest.mark.parametrize(("budget", "side"), [(1e12, 96), (1e6, 64)])
def test_a_small_budget_gets_smaller_pictures(project, monkeypatch, budget, side):
    monkeypatch.setattr(recipe, "BUDGETS", {"normal": budget})
    write_dinov2_folder("backbone")
    write_pictures("parts", 4, 0, size=(128, 128))
    project.run("init", "parts", "--task", "anomaly", "-o", "net.json")
    assert json.loads(Path("net.json").read_text())["network"]["input"] == [side, side, 3]


@pytest.mark.parametrize(("good", "faulty"), [("0", "1"), ("OK", "leak"), ("1", "-1")])
def test_a_table_s_faulty_rows_are_only_tested(project, good, faulty):
    values = np.random.default_rng(0).normal(size=(220, 3)) * (1, 10, 0.1)
    values[:20, 2] += 1
    lines = [f"{a},{b},{c},{faulty if c > 0.5 else good}" for a, b, c in values]
    Path("log.csv").write_text("\n".join(["a,b,c,state", *lines]))
    result = fitted(project, "log.csv", "--task", "anomaly", "--target", "state")
    assert (result["train"]["faulty"], result["test"]["faulty"]) == (0, 20)
    assert result["test"]["recall"] == 1
    wanted = [float(each["score"]) for each in rows(project, "predict", "run", "log.csv")]
    assert exported_scores(project, values) == pytest.approx(wanted, rel=1e-4, abs=1e-5)


def test_a_signal_is_odd_where_it_has_a_spike(project):
    phases = np.random.default_rng(0).uniform(0, 7, (41, 1))
    signals = np.sin(np.arange(64) / 3 + phases)[..., None].astype(np.float32)
    np.save("good.npy", signals[1:])
    fitted(project, "good.npy", "--task", "anomaly", "--input", "64,1")
    signals[0, 48:51] = [[1], [-1], [1]]
    model = cnnctl.load("run")
    assert model.anomaly_scores(signals[:1])[0] > 3 * model.threshold
    assert abs(model.anomaly_maps(signals[:1]).argmax() - 49) <= 8
    assert exported_scores(project, signals[:1]) == pytest.approx(
        model.predict(signals[:1])[0], 1e-4
    )


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("most_values", [1200, 2**20])
def test_new_good_samples_raise_the_alarms_asked_for(project, monkeypatch, copies, most_values):
    """With a bank that is a coreset, samples that repeat, and more of them than memory holds."""
    monkeypatch.setattr(bank, "MAX_VALUES", most_values * copies)
    good, new = np.random.default_rng(0).normal(size=(2, 1500, 4))
    project.config((good.repeat(copies, axis=0), None), NEAREST, "anomaly", false_alarm_rate=0.1)
    project.train()
    model = cnnctl.load("run")
    assert 0.03 < np.mean(model.anomaly_scores(new) > model.threshold) < 0.125


def test_folds_measure_the_false_alarms(project):
    good = np.random.default_rng(0).normal(size=(300, 4))
    project.config((good, None), NEAREST, "anomaly", {"folds": 3})
    assert project.train()["folds"]["mean"]["false_alarm_rate"] < 0.12
    assert "Cross-validated false alarm rate" in project.run("train", "net.json").stdout


def test_what_makes_no_sense_is_refused_in_a_line(project):
    project.config((np.random.default_rng(0).normal(size=(30, 4)), None), NEAREST, "anomaly")
    project.train()
    assert project.json("summary", "net.json")["layers"][0]["type"] == "nearest"
    refusals = {
        ("check", "net.json"): "fitted without gradients",
        ("profile", "net.json"): "no training steps",
        ("predict", "run", "data.npz", "--tta"): "no flipped or shifted",
        ("explain", "run", "data.npz"): "draws over pictures",
        ("train", "net.json", "--set", "training.threshold=0.5"): "false_alarm_rate",
        ("train", "net.json", "--set", 'network.layers=[{"type":"dense"}]'): '"nearest"',
    }
    for arguments, reason in refusals.items():
        assert reason in project.refusal(*arguments)
    project.config(layers=[{"type": "dense", "units": 3}, *NEAREST, {"type": "dense"}])
    assert "passes no gradient back" in project.refusal("train", "net.json")
    project.config(false_alarm_rate=0.1)
    assert "applies to anomaly detection" in project.refusal("train", "net.json")
