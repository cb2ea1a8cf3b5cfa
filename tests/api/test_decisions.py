"""What helps to act on a model: intervals, importances, sorting, and scoring on new classes."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnctl
from cnnctl.runs.sorting import folder_names
from tests.project import MLP, blobs, meta, pictures, rewrite

LINEAR = [{"type": "dense"}]


def table(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def noisy(count, seed, width=40):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, width))
    return x, 100 + x[:, 0] + random.standard_t(5, count)


@pytest.mark.parametrize("solver", ["ridge", "gradient"])
def test_intervals_cover_their_share_of_new_rows(project, solver):
    project.config(noisy(500, 0), LINEAR if solver == "ridge" else MLP, "regression", epochs=20)
    project.train(f"training.solver={solver}")
    x, y = noisy(3000, 1)
    lower, upper = cnnctl.load("run").predict_intervals(x, 0.9)
    assert 0.87 <= np.mean((lower[:, 0] <= y) & (y <= upper[:, 0])) <= 0.93
    np.save("new.npy", x[:1])
    (row,) = table(project.run("predict", "run", "new.npy", "--interval", 0.9))
    assert [float(row["lower"]), float(row["upper"])] == pytest.approx([lower[0, 0], upper[0, 0]])
    for level, message in [(90, "between 0 and 1"), (0.9999, "at most 0.995")]:
        assert (
            message in project.run("predict", "run", "new.npy", "--interval", level, code=2).stderr
        )
    older = meta("run/model.npz")
    del older["errors"]
    rewrite("run/model.npz", meta=json.dumps(older))
    refusal = project.run("predict", "run", "new.npy", "--interval", 0.9, code=2).stderr
    assert "train it again" in refusal


def test_intervals_are_measured_on_whole_groups(project):
    """The rows of a group are alike, so a model learns their targets by heart. Those are noise."""
    random = np.random.default_rng(0)
    rows = np.c_[np.arange(40), random.normal(size=(40, 61))].repeat(5, axis=0)
    rows[:, 2:] += random.normal(0, 0.01, (200, 60))
    header = ",".join(["patient", "y", *(f"x{index}" for index in range(60))])
    np.savetxt("t.csv", rows, delimiter=",", header=header, comments="")
    data = {"train": {"inputs": "t.csv", "target": "y", "group": "patient"}}
    project.config(None, LINEAR, "regression", data | {"allow_leaks": ["shortcuts"]}, epochs=20)
    assert project.train()["train"]["rmse"] < 0.5
    lower, upper = cnnctl.load("run").predict_intervals(rows[:1, 2:])
    assert upper - lower > 3


def test_importance_ranks_the_users_columns(project):
    random = np.random.default_rng(0)
    size, noise, kind = *random.normal(size=(2, 200)), random.choice(list("abc"), 200)
    rows = zip(noise, kind, size, 3 * size + 2 * (kind == "a") + noise / 100, strict=True)
    Path("t.csv").write_text(
        "noise,kind,size,y\n" + "".join(f"{a},{b},{c},{d}\n" for a, b, c, d in rows)
    )
    data = {"train": {"inputs": "t.csv", "target": "y"}, "allow_leaks": ["shortcuts"]}
    project.config(None, LINEAR, "regression", data, solver="ridge")
    project.train()
    result = project.run("explain", "run")
    found = {row["column"]: float(row["importance"]) for row in table(result)}
    assert list(found) == ["size", "kind", "noise"]
    assert found["noise"] < 0.001 < 0.05 < found["kind"]
    assert "among 40 rows" in project.run("explain", "run", "t.csv").stderr
    assert cnnctl.load("run").importances("t.csv") == pytest.approx(found, rel=1e-5)


def test_sorting_copies_and_never_overwrites(project):
    images, labels = pictures()
    project.config((images, np.array(["../up", "down"])[labels]), LINEAR, solver="ridge")
    project.train()
    for path, index in [("new/a.png", 0), ("new/more/a.png", 2), ("new/b.png", 1)]:
        Path(path).parent.mkdir(exist_ok=True)
        Image.fromarray(images[index]).save(path)
    Path("out/down").mkdir(parents=True)
    Path("out/down/b.png").write_text("mine")
    for copied in (3, 0):
        assert (
            f"Copied {copied} new" in project.run("predict", "run", "new", "--sort", "out").stderr
        )
    found = {path.as_posix(): path.read_bytes() for path in Path("out").glob("*/*")}
    assert found == {
        "out/_._up/a.png": Path("new/a.png").read_bytes(),
        "out/_._up/a-2.png": Path("new/more/a.png").read_bytes(),
        "out/down/b.png": b"mine",
        "out/down/b-2.png": Path("new/b.png").read_bytes(),
    }
    assert "not an image" in project.run("predict", "run", "data.npz", "--sort", "x", code=2).stderr


def test_every_class_gets_a_safe_folder_of_its_own():
    names = folder_names(["a/b", "a_b", "A_B", "..", "nul", "", "x" * 300])
    assert [names[label] for label in ("a_b", "A_B", "a/b")] == ["a_b", "A_B-2", "a_b-3"]
    assert [names[label] for label in ("..", "nul", "", "x" * 300)] == ["__", "_nul", "_", "x" * 50]


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_evaluate_leaves_out_the_classes_that_a_model_lacks(project, task):
    def targets(labels):
        return labels if task == "classification" else np.eye(labels.max() + 1)[labels]

    x, labels = blobs(60, classes=2)
    project.config((x, targets(labels)), task=task)
    project.train()
    x, labels = blobs(30, seed=1)
    np.savez("new.npz", x=x, y=targets(labels))
    scores = project.json("evaluate", "run", "new.npz")
    assert scores["unknown_classes"] == {"2": 10}
    assert scores["samples"] == (20 if task == "classification" else 30)
    assert "does not know: 2 (10)" in project.run("evaluate", "run", "new.npz").stdout


def test_many_quick_epochs_print_few_lines(project):
    project.config(blobs(20), LINEAR, epochs=105)
    lines = project.run("train", "net.json").stderr.splitlines()
    epochs = [line.split()[1] for line in lines if line.startswith("epoch")]
    assert len(epochs) < 20
    assert (epochs[0], epochs[-1]) == ("1/105", "105/105")
