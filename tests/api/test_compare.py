"""`compare`, on runs that differ in each way that could pair the wrong samples."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnctl
from cnnctl.config.contrast import contrast
from cnnctl.config.source import read_config
from tests import scenes
from tests.project import CONV, MLP, ROOT, blobs

SLOW = "training.optimizer.learning_rate=1e-7"
SAMPLES = blobs(300, spread=0.9)


def second(project, *runs):
    return project.json("compare", *(runs or ("a", "b")))["runs"][1]


def sides(run):
    with np.load(f"{run}/fingerprints.npz") as file:
        return file["sides"]


def write_table(x, y, path="rows.csv", **extra):
    columns = {"u": x[:, 0], "v": x[:, 1], "y": y, **extra}
    lines = [columns, *zip(*columns.values(), strict=True)]
    Path(path).write_text("".join(",".join(map(str, line)) + "\n" for line in lines))


def test_settings_scores_and_the_verdict(project):
    project.config(SAMPLES)
    good = project.train(out="a")
    bad = project.train(SLOW, "data.split_seed=0", "network.layers[0].units=8", out="b")
    result = project.json("compare", "a", "b", "a/model.npz")
    assert result["settings"] == {
        "network.layers[0].units": [16, 8, 16],
        "training.optimizer.learning_rate": [0.02, 1e-7, 0.02],
    }
    first, worse, same = result["runs"]
    assert first["scores"]["accuracy"] == good["test"]["accuracy"]
    assert (first["train_seconds"], first["parameters"]) == (good["train_seconds"], 99)
    assert worse["difference"] == pytest.approx(bad["test"]["accuracy"] - good["test"]["accuracy"])
    assert worse["interval"][0] < worse["difference"] < worse["interval"][1] < 0
    assert (worse["verdict"], worse["adjusted_p_value"]) == ("worse", 2 * worse["p_value"])
    assert (same["difference"], same["p_value"], same["verdict"]) == (0, 1, "unclear")
    text = project.run("compare", "a", "b", "a").stdout
    assert "b is worse than a by more than chance, even allowing for 2 comparisons" in text
    assert "not the training seed" in text
    assert cnnctl.compare("a", Path("b"), "a/model.npz") == result


def test_one_layer_more_is_one_row(project):
    project.config()
    project.train(out="a")
    project.config(layers=[MLP[0], {"type": "dropout", "rate": 0.1}, MLP[1]])
    project.train(out="b")
    settings = project.json("compare", "a", "b")["settings"]
    assert settings == {"network.layers[1]": [None, "dropout rate=0.1"]}


def test_a_default_that_is_written_out_is_no_difference():
    def config(conv, pool, optimizer):
        layers = [CONV | conv, {"type": "max_pool", "size": 2} | pool]
        fields = {"network": {"layers": layers}, "training": {"optimizer": optimizer}}
        return read_config(fields).config

    plain = config({}, {}, {})
    assert not contrast([plain, config({"kernel": [3, 3]}, {"stride": 2}, {"weight_decay": 0})])
    assert contrast([plain, config({}, {"stride": 1}, {"type": "sgd", "learning_rate": 0.5})]) == {
        "network.layers[1].stride": [2, 1],
        "training.optimizer.type": ["adam", "sgd"],
        "training.optimizer.learning_rate": [0.001, 0.5],
    }


def test_other_splits_share_what_both_tested(project):
    project.config(SAMPLES, data={"train_rate": 0.5})
    project.train(out="a")
    project.train("data.split_seed=1", "data.normalize=none", out="b")
    both = (sides("a") == 2) & (sides("b") == 2)
    shared = second(project)["shared"]
    assert shared["samples"] == both.sum() > 30
    for run, key in (("a", "first"), ("b", "this")):
        right = cnnctl.load(run).predict(SAMPLES[0][both]).argmax(axis=1) == SAMPLES[1][both]
        assert shared["scores"]["accuracy"][key] == pytest.approx(right.mean())
    project.train("data.split_seed=1", "data.train_rate=0.97", out="c")
    assert second(project, "a", "c")["p_value"] is None
    assert "share too few" in project.run("compare", "a", "c").stdout


def test_data_that_is_reordered_renumbered_moved_or_gone(project):
    project.config(SAMPLES, data={"train_rate": 0.5})
    project.train(out="a")
    np.savez("other.npz", x=SAMPLES[0][::-1], y=(SAMPLES[1][::-1] + 1) % 3)
    tested = project.train("data.train=other.npz", out="b")["test"]
    both = (sides("a") == 2) & (sides("b")[::-1] == 2)
    shared = second(project)["shared"]
    assert shared["samples"] == both.sum()
    assert shared["scores"]["accuracy"]["this"] == pytest.approx(tested["accuracy"], abs=0.1)
    project.train("training.seed=1", out="c")
    before = second(project, "a", "c")
    Path("data.npz").rename("moved.npz")
    gone = second(project, "a", "c")
    assert gone["p_value"] is None and "--data" in gone["reason"]
    assert gone["scores"] == before["scores"]
    assert second(project, "a", "c", "--data", "moved.npz") == before


def test_a_class_that_was_added_later_is_left_out(project):
    x, y = SAMPLES
    project.config((x[y < 2], y[y < 2]), data={"train_rate": 0.5})
    project.train(out="a")
    project.config(SAMPLES, data={"train_rate": 0.5})
    project.train(out="b")
    shared = second(project)["shared"]
    assert shared["samples"] == ((sides("a") == 2) & (sides("b")[y < 2] == 2)).sum()
    assert "other classes" in shared["notes"][-1]


def test_a_table_with_other_columns_groups_and_targets(project):
    write_table(*SAMPLES, patient=np.arange(300) // 5, merged=SAMPLES[1] // 2)
    source = {"inputs": "rows.csv", "target": "y", "group": "patient", "ignore": ["merged"]}
    project.config(data={"train": source})
    tested = project.train(out="a")["test"]["samples"]
    project.train('data.train.ignore=["merged", "v"]', out="b")
    shared = second(project)["shared"]
    assert (shared["samples"], shared["units"]) == (tested, tested // 5)
    project.train(
        "data.train.group=null",
        'data.allow_leaks=["groups"]',
        'data.train.ignore=["merged", "patient"]',
        "data.train_rate=0.5",
        out="d",
    )
    assert (
        "flatter d: it has learnt from the same groups" in project.run("compare", "d", "a").stdout
    )
    rates = "data.train.target=merged", 'data.train.ignore=["y"]', "data.train_rate=0.2"
    project.train(*rates, out="c")
    assert "other targets" in second(project, "a", "c")["reason"]


def test_pictures_at_other_sizes_leave_out_what_either_has_a_copy_of(project):
    for number in range(40):
        path = Path("set", "test" if number < 16 else "train", "ab"[number % 2], f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(number).integers(0, 256, (12, 12), np.uint8)
        Image.fromarray(noise).resize((48, 48), Image.BICUBIC).save(path)
    project.config(data={"train": "set"}, epochs=1)
    project.train("network.input=[48,48,1]", out="a")
    Image.open("set/test/a/0.png").resize((40, 40)).save("set/train/a/copy.png")
    project.train("network.input=[32,32,1]", out="b")
    shared = second(project)["shared"]
    assert shared["samples"] == 15
    assert shared["notes"] == ["Left out 1 sample that b has learnt a copy of."]


def test_what_a_warm_start_has_learnt_is_left_out(project):
    x, y = SAMPLES
    for name, rows in {"train": slice(200), "test": slice(200, 300), "old": slice(240)}.items():
        np.savez(f"{name}.npz", x=x[rows], y=y[rows])
    project.config(data={"train": "train.npz", "test": "test.npz"})
    project.train(out="a")
    project.train("data.train=old.npz", out="old")
    project.train("network.weights=old/model.npz", out="b")
    assert second(project)["shared"]["samples"] == 60


def test_folds_and_the_validation_part(project):
    project.config(SAMPLES, epochs=1)
    folds = project.train("data.folds=3", out="a")["folds"]
    project.train("data.folds=2", out="b")
    shared = second(project)["shared"]
    assert shared["samples"] == 300
    assert shared["scores"]["accuracy"]["first"] == pytest.approx(folds["mean"]["accuracy"], 0.01)
    for run in ("c", "d"):
        project.train("data.train_rate=1", "data.validation_rate=0.2", out=run)
    assert second(project, "a", "c")["shared"]["samples"] == 60
    with pytest.warns(cnnctl.CnnctlWarning, match="validation samples count too"):
        assert cnnctl.compare(["c", "d"])["runs"][1]["shared"]["part"] == "validation"


@pytest.mark.parametrize("task", ["regression", "autoencoder", "multilabel", "anomaly"])
def test_each_task_is_tested_on_the_score_that_training_gave(project, task):
    x, y = SAMPLES
    targets = {"regression": 50 * x[:, 0] + y, "multilabel": (x > 0) * 1, "anomaly": (y == 0) * 1}
    project.config((x * [1, 30], targets.get(task)), task=task)
    if task == "anomaly":
        config = json.loads(Path("net.json").read_text())
        config |= {"network": {"layers": [{"type": "nearest"}]}, "training": {}}
        Path("net.json").write_text(json.dumps(config))
    runs = [project.train(out="a"), project.train("data.normalize=none", out="b")]
    scores = second(project)["shared"]["scores"]
    keys = {"multilabel": ["accuracy", "f1"], "anomaly": ["roc_auc"]}.get(task, ["rmse"])
    assert list(scores) == keys
    for key, score in scores.items():
        assert [score["first"], score["this"]] == pytest.approx([run["test"][key] for run in runs])


def test_segmentation(project):
    scenes.write_scenes(count=20)
    scenes.write_config(data={"train_rate": 0.5}, epochs=1)
    first, other = project.train(out="a")["test"], project.train(SLOW, out="b")["test"]
    assert second(project)["difference"] == pytest.approx(other["mean_iou"] - first["mean_iou"])


def test_runs_that_cannot_be_tested_are_still_shown(project):
    project.config(SAMPLES)
    project.train(out="a")
    project.train("task=regression", out="b")
    result = project.json("compare", "a", "b")
    assert result["settings"]["task"] == ["classification", "regression"]
    assert "tasks differ" in result["runs"][1]["reason"]
    shutil.copy("a/model.npz", "alone.npz")
    assert "apart from its run folder" in project.run("compare", "a", "alone.npz").stdout
    project.config(blobs(seed=1))
    project.train(out="c")
    assert "too few held-out samples: none" in second(project, "a", "c")["reason"]
    assert "two runs" in project.refusal("compare", "a")
    assert "holds no model.npz" in project.refusal("compare", "a", ".")


def test_a_test_part_that_was_learnt_gets_no_test(project):
    project.config(SAMPLES, data={"test": "data.npz"})
    project.train(out="a")
    entry = second(project, "a", "a")
    assert entry["p_value"] is None and "Copies of training samples" in entry["reason"]


def test_a_killed_run_is_compared_by_its_checkpoint(project):
    project.config(SAMPLES)
    project.train(out="a")
    shutil.copytree("a", "b", ignore=shutil.ignore_patterns("model.npz", "result.json"))
    run = second(project)
    assert (run["finished"], run["p_value"], run["train_seconds"]) == (False, 1, None)


def test_arrays_from_python_move_with_their_run(project):
    config = {"network": {"layers": MLP}, "training": {"epochs": 1}}
    runs = [cnnctl.train(config, *SAMPLES, out=name) for name in "ab"]
    assert cnnctl.compare(*runs)["runs"][1]["p_value"] == 1
    result = cnnctl.compare(*(run.run.rename(f"moved-{run.run.name}") for run in runs))
    assert (result["settings"], result["runs"][1]["shared"]["samples"]) == ({}, 60)


def test_resuming_adds_to_the_time(project):
    project.config()
    seconds = project.train(out="a")["train_seconds"]
    seconds += project.train("training.epochs=5", out="a", options=["--resume"])["train_seconds"]
    assert second(project, "a", "a")["train_seconds"] == pytest.approx(seconds)


def test_a_model_of_format_1_shares_the_rows_that_it_lists(project):
    old = ROOT / "tests" / "inference" / "format-1" / "table"
    run = second(project, old, old, "--data", old / "data.csv")
    assert run["shared"]["samples"] == run["samples"] > 0


def test_samples_that_repeat_are_told_apart_by_position(project):
    x = np.random.default_rng(0).integers(0, 2, (200, 3)).astype(float)
    project.config((x, (x.sum(axis=1) > 1) * 1))
    tested = project.train(out="a")["test"]["samples"]
    project.train(SLOW, out="b")
    assert second(project)["shared"]["units"] == tested
