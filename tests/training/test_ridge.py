from pathlib import Path

import numpy as np
import pytest

from cnnctl.training.solvers import leave_group_out, ridge_regression
from cnnctl.training.solvers.ridge_regression import Standardized, solve
from tests.project import CONV, arrays, assert_same_run, blobs, log, pictures

DENSE = {"type": "dense"}
RIDGE = ['training={"solver": "ridge"}']


def plain_ridge(features, targets, penalty):
    mean, offset = features.mean(axis=0), targets.mean(axis=0)
    centred = features - mean
    products = centred.T @ centred + penalty * np.eye(len(mean))
    weight = np.linalg.solve(products, centred.T @ (targets - offset))
    return lambda samples: (samples - mean) @ weight + offset


@pytest.mark.parametrize("width", [3, 20, 90])
@pytest.mark.parametrize("unit_size", [1, 2, 12])
def test_left_out_outputs_are_those_of_a_fit_without_the_unit(width, unit_size):
    random = np.random.default_rng(0)
    features = random.normal(5, np.arange(1, width + 1), (48, width))
    features[:, 1] = 7
    targets = features[:, :3] @ random.normal(size=(3, 2)) + random.normal(size=(48, 2))
    units = random.permutation(48) // unit_size
    weight, bias, left_out = solve(features, targets, units)
    standard = Standardized(features).take()
    whole = plain_ridge(standard, targets, left_out.penalty)
    np.testing.assert_allclose(features @ weight + bias, whole(standard), atol=1e-5)
    for unit in np.unique(units):
        out = units == unit
        without = plain_ridge(standard[~out], targets[~out], left_out.penalty)
        np.testing.assert_allclose(left_out.outputs[out], without(standard[out]), atol=1e-3)


def test_copies_do_not_pass_noise_off_as_signal():
    random = np.random.default_rng(0)
    features, targets = random.normal(size=(30, 100)), random.normal(size=(30, 1))
    twice = np.tile(np.arange(30), 2)
    assert solve(features[twice], targets[twice], twice)[2].error > 0.8 * targets.var()


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_a_lone_dense_layer_is_solved_and_resumes(project, task):
    x, labels = blobs()
    y = {"classification": labels, "multilabel": 1 * (x > 0), "regression": 9 + x @ [3, -2]}[task]
    project.config((x, y), [DENSE], task)
    result = project.train(*RIDGE)
    assert result["test"].get("accuracy", result["test"].get("r2")) > 0.85
    assert result["steps"] == len(log()) == 1
    project.train(*RIDGE, out="again")
    project.train(*RIDGE, out="again", options=["--resume"])
    assert_same_run("run", "again")


def test_a_flip_makes_the_fit_the_same_for_mirror_images(project):
    x, y = pictures()
    project.config((x, y), [DENSE], solver="ridge")
    project.train('data.augment=[{"type": "flip"}]')
    weight = arrays("run/model.npz")["layers.0.weight"].reshape(*x.shape[1:3], -1)
    assert weight.any()
    np.testing.assert_allclose(weight, weight[:, ::-1], atol=1e-4 * abs(weight).max())


def test_layers_before_the_last_stay_as_they_start(project):
    project.config(pictures(), [CONV | {"activation": "relu"}, DENSE])
    result = project.train(*RIDGE, "data.folds=2")
    assert result["folds"]["mean"]["accuracy"] == 1
    folds = [arrays(path) for path in Path("run").rglob("model.npz")]
    np.testing.assert_equal(folds[0]["layers.0.weight"], folds[1]["layers.0.weight"])
    assert project.json("evaluate", "run", "data.npz")["accuracy"] == 1


@pytest.mark.parametrize(
    ("setting", "place"),
    [
        ('data.augment=[{"type": "pad_crop", "padding": 1}]', "data.augment"),
        ('network.layers=[{"type": "dense", "bias": false}]', "network.layers[0]"),
    ],
)
def test_what_the_solver_cannot_do_is_refused(project, setting, place):
    project.config(pictures(), [DENSE], solver="ridge")
    assert place in project.refusal("train", "net.json", "--set", setting)


@pytest.mark.parametrize("width", [3, 90])
def test_a_few_samples_of_large_groups_are_scored_with_their_whole_group_left_out(
    width, monkeypatch
):
    monkeypatch.setattr(ridge_regression, "MAX_LEFT_OUT", 40)
    monkeypatch.setattr(leave_group_out, "BATCH", 50)
    random = np.random.default_rng(0)
    labels, units = random.integers(3, size=600), random.integers(-10, 12, 600).clip(0)
    features = random.normal(size=(600, width)) + labels[:, None]
    left_out = solve(features, labels, units, classes=4)[2]
    assert len(left_out.positions) == 40 and len(set(units[left_out.positions])) == 12
    standard, targets = Standardized(features).take(), np.eye(4)[labels]
    for position, outputs in zip(left_out.positions, left_out.outputs, strict=True):
        others = units != units[position]
        without = plain_ridge(standard[others], targets[others], left_out.penalty)
        np.testing.assert_allclose(outputs, without(standard[position]), atol=1e-6)


def test_a_sample_has_the_size_asked_for_and_draws_on_every_group_alike():
    groups = np.repeat([5, 9, 2, 7], [10_000, 300, 300, 4])
    chosen = leave_group_out.spread_over_groups(groups, 154)
    assert np.unique(groups[chosen], return_counts=True)[1].tolist() == [50, 50, 4, 50]
    assert leave_group_out.spread_over_groups(groups[-9:], 154).tolist() == list(range(9))
