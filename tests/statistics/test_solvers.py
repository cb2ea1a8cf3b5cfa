"""The ridge solver and temperature scaling, against scikit-learn's."""

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.linear_model import Ridge, RidgeClassifierCV, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.preprocessing import StandardScaler

import cnnctl
from tests.project import blobs

PENALTIES = np.logspace(3, -6, 19)
"""Those that the solver chooses among, as multiples of the number of samples or features."""


def solved(project, task, x, y, **more):
    """A linear model that the ridge solver has fitted to all of the samples."""
    project.config((x, y), [{"type": "dense"}], task, {"train_rate": 1})
    np.savez("data.npz", x=x, y=y, **more)
    source = [f"data.train.group={name}" for name in more]
    project.train('training={"solver": "ridge"}', *source)
    return cnnctl.load("run")


def samples(width):
    """60 samples to fit, 40 new ones, and two noisy targets of one size for the first."""
    random = np.random.default_rng(0)
    x = random.normal(size=(100, width))
    y = x[:60] @ random.normal(size=(width, 2)) / np.sqrt(width) + random.normal(0, 0.5, (60, 2))
    x = x * random.uniform(0.5, 20, width) + 5
    return x[:60], x[60:], StandardScaler().fit_transform(y)


@pytest.mark.parametrize("width", [5, 40, 90])
def test_ridge_chooses_its_penalty_by_leaving_one_out(project, width):
    x, new, y = samples(width)
    scaler = StandardScaler().fit(x)
    theirs = RidgeCV(PENALTIES * max(x.shape)).fit(scaler.transform(x), y)
    ours = solved(project, "regression", x, y).predict(new)
    np.testing.assert_allclose(ours, theirs.predict(scaler.transform(new)), atol=1e-3)


def test_ridge_leaves_whole_groups_out(project):
    x, new, y = samples(30)
    groups = np.arange(60) // 4
    x, y = x[groups] + 0.1 * x, y[groups]
    scaler = StandardScaler().fit(x)

    def error(ridge):
        folds = {"groups": groups, "cv": LeaveOneGroupOut()}
        return np.square(cross_val_predict(ridge, scaler.transform(x), y, **folds) - y).mean()

    theirs = min(map(Ridge, PENALTIES * 60), key=error).fit(scaler.transform(x), y)
    ours = solved(project, "regression", x, y, batch=groups).predict(new)
    np.testing.assert_allclose(ours, theirs.predict(scaler.transform(new)), atol=1e-3)


def test_a_ridge_classifier_chooses_the_same_classes(project):
    x, new, y = samples(20)
    labels, scaler = np.digitize(y[:, 0], [-0.5, 0.5]), StandardScaler().fit(x)
    theirs = RidgeClassifierCV(PENALTIES * 60).fit(scaler.transform(x), labels)
    ours = solved(project, "classification", x, labels).predict(new).argmax(axis=1)
    assert ours.tolist() == theirs.predict(scaler.transform(new)).tolist()


def test_temperature_scaling_minimises_the_validation_loss(project):
    x, labels = blobs(300, spread=2, seed=1)
    np.savez("validation.npz", x=x, y=labels)
    project.config(blobs(spread=1), data={"validation": "validation.npz"})
    project.train("training.calibrate=false", out="plain")
    project.train()
    logits = np.log(cnnctl.load("plain").predict(x).astype(float))

    def scaled(factor):
        return special.softmax(factor * logits, axis=1)

    best = optimize.minimize_scalar(lambda factor: log_loss(labels, scaled(factor)), (0.1, 1)).x
    assert best < 0.7
    # Ours smooths the labels by one sample's worth, so it is slightly less confident.
    np.testing.assert_allclose(cnnctl.load("run").predict(x), scaled(best), atol=0.005)
