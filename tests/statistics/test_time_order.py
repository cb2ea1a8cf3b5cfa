"""Neighbours in time are alike, so they count for less in intervals and cannot score each other."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cnnctl.data.held_out import in_time
from cnnctl.data.splits.split import Split
from cnnctl.metrics.intervals import split_worth, wilson_interval
from tests.project import blobs


def coverage(spell, count=400):
    """How often the interval holds the true 30%, if errors come in spells of that mean length."""
    random, held = np.random.default_rng(0), []
    split = in_time(Split.of(np.zeros((count, 1))), times := random.permutation(count))
    for _ in range(500):
        spells = np.cumsum(random.random(count) < 1 / spell)
        errors = (random.random(count + 1) < 0.3)[spells][times] * 1.0
        low, high = wilson_interval(errors.mean(), split_worth(errors, split))
        held.append(low <= 0.3 <= high)
    return np.mean(held)


@pytest.mark.parametrize("spell", [1, 5, 10])
def test_an_interval_holds_where_errors_come_in_spells(spell):
    assert 0.9 < coverage(spell) < 0.99


def test_a_stretch_keeps_groups_whole():
    split = replace(Split.of(np.zeros((300, 1))), all_group_ids=np.arange(300) // 3)
    assert in_time(split, None).stretches().tolist() == [row // 30 for row in range(300)]


def test_every_command_counts_a_shuffled_log_by_its_stretches_of_time(project):
    random = np.random.default_rng(0)
    x, y = blobs(2000, 2, spread=0.1)
    y = y ^ np.repeat(random.random(100) < 0.3, 20)
    rows = [f"{time},{x[time, 0]},{x[time, 1]},{y[time]}" for time in random.permutation(2000)]
    Path("log.csv").write_text("\n".join(["time,a,b,y", *rows]))
    project.config(data={"train": {"inputs": "log.csv", "target": "y", "time": "time"}}, epochs=1)
    low, high = project.train()["test"]["accuracy_interval"]
    assert high - low > 0.3
    assert project.json("evaluate", "run")["accuracy_interval"] == pytest.approx([low, high])
    project.train("training.seed=1", out="other")
    assert "400 samples (10 independent" in project.run("compare", "run", "other").stdout


def test_a_ridge_regression_does_not_calibrate_on_neighbours_in_time(project):
    random = np.random.default_rng(0)
    x = np.repeat(random.normal(size=(150, 200)), 10, axis=0) + random.normal(0, 0.1, (1500, 200))
    y = np.repeat(random.integers(2, size=150), 10)
    layers = [{"type": "dense", "units": 2}]
    project.config((x, y), layers, data={"split": "ordered"}, solver="ridge")
    assert project.train()["test"]["mean_confidence"] < 0.75
