from pathlib import Path

import numpy as np
import pytest

from cnnctl.training.ridge_regression import Standardized, solve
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
        ('data.augment=[{"type": "flip"}]', "data.augment"),
        ('network.layers=[{"type": "dense", "bias": false}]', "network.layers[0]"),
    ],
)
def test_what_the_solver_cannot_do_is_refused(project, setting, place):
    project.config(pictures(), [DENSE], solver="ridge")
    assert place in project.refusal("train", "net.json", "--set", setting)
