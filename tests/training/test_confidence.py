import numpy as np
import pytest

from cnnctl.metrics.formulas import calibration_error
from cnnctl.training.calibration import likeliest_scaling, probabilities
from tests.project import arrays, blobs


def test_the_true_scaling_is_found():
    random = np.random.default_rng(0)
    scores = random.normal(size=(3000, 3))
    labels = (2 * scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    assert likeliest_scaling(scores, labels, "softmax")[0] == pytest.approx(2, abs=0.15)
    flags = random.random(scores.shape) < probabilities(3 * scores + [-2, 0, 1], "sigmoid")
    scale, offsets = likeliest_scaling(scores, flags, "sigmoid", with_offsets=True)
    assert [scale, *offsets] == pytest.approx([3, -2, 0, 1], abs=0.2)


def test_gaps_of_opposite_sign_do_not_cancel():
    confidence, is_right = np.array([1, 1, 0.5, 0.5]), np.array([1, 0, 1, 1])
    assert calibration_error(confidence, is_right) == 0.5


def test_only_the_last_layer_is_scaled_and_confidence_then_fits(project):
    samples, data = blobs(900, spread=1.2), {"validation_rate": 0.3}
    project.config(samples, data=data, loss={"label_smoothing": 0.5})
    plain = project.train("training.calibrate=false", out="plain")["test"]
    scores = project.train()["test"]
    assert scores["accuracy"] == plain["accuracy"] > plain["mean_confidence"] + 0.2
    assert scores["mean_confidence"] == pytest.approx(scores["accuracy"], abs=0.06)
    assert scores["calibration_error"] < plain["calibration_error"] / 2
    before, after = arrays("plain/model.npz"), arrays("run/model.npz")
    changed = {name for name in before if (before[name] != after[name]).any()}
    assert changed == {"layers.1.weight", "layers.1.bias"}


def test_the_ridge_solver_is_calibrated_without_a_validation_part(project):
    random = np.random.default_rng(0)
    labels = np.arange(1000) % 2
    x = random.normal(size=(1000, 300)) + 0.1 * labels[:, None]
    project.config((x, labels), [{"type": "dense"}], data={"train_rate": 0.3}, solver="ridge")
    scores = project.train()["test"]
    assert scores["mean_confidence"] == pytest.approx(scores["accuracy"], abs=0.05)


def test_ridge_on_weights_that_know_the_training_part_is_calibrated_on_the_validation_part(project):
    random = np.random.default_rng(0)
    noise = random.normal(size=(300, 100)), np.arange(300) % 2
    project.config(noise, data={"validation_rate": 0.4}, epochs=20)
    project.train(out="first")
    result = project.train("network.weights=first", "training.solver=ridge")
    assert result["train"]["accuracy"] > 0.95 and result["test"]["mean_confidence"] < 0.65
