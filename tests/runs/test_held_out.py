"""held_out.csv has what `predict` says of each held-out sample, beside its target."""

import csv
from pathlib import Path

import numpy as np
import pytest

from tests.labelled import save_rows, train_on
from tests.project import MLP, blobs
from tests.scenes import write_config, write_scenes

POINTS, LABELS = blobs()
FLAGS = (POINTS > 0).astype(np.uint8)
CASES = {
    "classification": (LABELS, MLP, list(map(str, LABELS))),
    "regression": (LABELS * 2.5 + 100, MLP, [f"{100 + 2.5 * each:g}" for each in LABELS]),
    "multilabel": (FLAGS, MLP, [";".join(map(str, np.flatnonzero(row))) for row in FLAGS]),
    "autoencoder": (None, MLP, [""] * len(POINTS)),
    "anomaly": (None, [{"type": "nearest", "size": 32}], ["good"] * len(POINTS)),
}


def held_out(folder="run"):
    with Path(folder, "held_out.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def as_value(cell):
    try:
        return pytest.approx(float(cell), rel=1e-4, abs=1e-6)
    except ValueError:
        return cell


def assert_as_predicted(project, rows, *inputs):
    table = csv.DictReader(project.run("predict", "run", *inputs).stdout.splitlines())
    predicted = {row["input"]: row for row in table}
    keys = ["output_target" if key == "target" else key for key in table.fieldnames]
    assert rows and list(rows[0]) == ["input", "split", "target", *keys[1:]]
    for row in rows:
        for key, cell in zip(keys, predicted[row["input"]].values(), strict=True):
            assert row[key] == cell or float(row[key]) == as_value(cell), (row, key)


@pytest.mark.parametrize("task", CASES)
def test_each_task_lists_its_held_out_samples(project, task):
    targets, layers, texts = CASES[task]
    project.config((POINTS, targets), layers, task, {"validation_rate": 0.2})
    result, rows = project.train(), held_out()
    splits = [row["split"] for row in rows]
    assert splits == [
        name for name in ("validation", "test") for _ in range(result[name]["samples"])
    ]
    assert [row["target"] for row in rows] == [texts[int(row["input"])] for row in rows]
    assert_as_predicted(project, rows, "data.npz")


def test_segmentation_lists_its_pictures(project):
    write_scenes()
    write_config(epochs=1)
    result, rows = project.train(), held_out()
    assert len(rows) == result["test"]["samples"]
    assert_as_predicted(project, rows, *(row["input"] for row in rows))


def test_the_folds_together_list_every_sample_once(project):
    project.config(data={"folds": 3})
    project.train()
    rows = [row for fold in (1, 2, 3) for row in held_out(f"run/fold-{fold}")]
    assert sorted(int(row["input"]) for row in rows) == list(range(len(POINTS)))


def test_a_tables_rows_keep_their_numbers_and_labels_stay_text(project):
    labels = [["=1+1", "b", "c"][each] for each in LABELS]
    labels[0] = ""  # this row is left out of training, but `predict` counts it
    save_rows("t.csv", zip(*POINTS.T, labels, strict=True), "x,y,kind")
    train_on(project, {"inputs": "t.csv", "target": "kind", "missing_targets": "drop"})
    rows = held_out()
    assert {row["target"] for row in rows} == {"'=1+1", "b", "c"}
    assert all(row["target"].lstrip("'") == labels[int(row["input"])] for row in rows)
    assert_as_predicted(project, rows, "t.csv")
