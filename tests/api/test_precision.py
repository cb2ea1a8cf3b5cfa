"""bfloat16 through the commands."""

import numpy as np
import pytest

import cnnctl
from tests.project import CONV, arrays, assert_same_run, flat, pictures

WIDE = CONV | {"filters": 16, "activation": "relu"}
LAYERS = [WIDE, WIDE | {"stride": 2}, {"type": "dense"}]


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_training_learns_and_scores_as_evaluate_does(project, backend):
    project.config(pictures(), LAYERS, optimizer="adam", epochs=6)
    options = ["--backend", backend]
    result = project.train("training.precision=bfloat16", options=options)
    project.train(out="plain", options=options)
    rounded, plain = arrays("run/model.npz"), arrays("plain/model.npz")
    assert {each.dtype for each in rounded.values()} == {np.dtype(np.float32)}
    assert 0 < max(np.abs(rounded[name] - plain[name]).max() for name in plain) < 0.02
    assert result["test"]["accuracy"] == 1
    scores = project.json("evaluate", "run", *options)
    assert flat(result["test"]) == pytest.approx(flat({key: scores[key] for key in result["test"]}))


def test_a_run_repeats_and_resumes_exactly(project):
    project.config(pictures(), LAYERS, precision="bfloat16")
    project.train()
    project.train("training.epochs=2", out="resumed")
    project.train(out="resumed", options=["--resume"])
    assert_same_run("run", "resumed")


def test_prediction_is_in_float32_unless_asked(project):
    project.config(pictures(), LAYERS, precision="bfloat16", optimizer="adam", epochs=1)
    project.train()
    samples = pictures()[0]
    np.save("x.npy", samples)
    assert "bfloat16" not in project.run("predict", "run", "x.npy", "-o", "plain.npy").stderr
    asked = project.run("predict", "run", "x.npy", "-o", "rounded.npy", "--precision=bfloat16")
    assert "in bfloat16" in asked.stderr
    rounded = np.load("rounded.npy")
    assert 0 < np.abs(rounded - np.load("plain.npy")).max() < 0.01
    np.testing.assert_allclose(
        cnnctl.load("run", precision="bfloat16").predict(samples), rounded, 1e-5
    )
    losses = [
        project.json("evaluate", "run", *more)["loss"] for more in ([], ["--precision=bfloat16"])
    ]
    assert 0 < abs(losses[0] - losses[1]) < 0.01


def test_profile_names_its_precision(project):
    project.config(pictures(), LAYERS, precision="bfloat16")

    def precision(*options):
        return project.json("profile", "net.json", "--seconds=0", *options)["precision"]

    assert (precision(), precision("--precision=float32")) == ("bfloat16", "float32")
    assert precision("--precision=auto", "--backend=reference") == "float32"
