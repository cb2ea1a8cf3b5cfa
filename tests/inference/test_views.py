import numpy as np
import pytest

import cnnctl
from tests.project import CONV, DROPOUT_NET, pictures

FLIP, SHIFT = {"type": "flip"}, {"type": "pad_crop", "padding": 2}


def test_tta_is_the_mean_over_the_flips_and_shifts_of_training(project):
    x, y = pictures()
    project.config((x, y), DROPOUT_NET, data={"augment": [FLIP, {"type": "cutout"}, SHIFT]})
    project.train()
    plain, padded = cnnctl.load("run"), np.pad(x, ((0, 0), (1, 1), (1, 1)))
    mirrors = (padded, padded[..., ::-1])
    views = [each[:, at : at + 8, at : at + 8] for each in mirrors for at in range(3)]
    wanted = np.mean([plain.predict(view) for view in views], axis=0)
    np.save("x.npy", x)
    project.run("predict", "run", "x.npy", "--tta", "-o", "out.npy", "--max-memory", "50kB")
    np.testing.assert_allclose(np.load("out.npy"), wanted, atol=1e-5)
    np.testing.assert_allclose(cnnctl.load("run", tta=True).predict(x), wanted, atol=1e-5)


def test_evaluate_scores_the_mean_answer(project):
    x, y = pictures()
    project.config((x, y * 1.5), DROPOUT_NET, "regression", data={"augment": [FLIP]})
    project.train()
    plain = cnnctl.load("run")
    errors = (plain.predict(x) + plain.predict(x[..., ::-1]))[:, 0] / 2 - y * 1.5
    scores = project.json("evaluate", "run", "data.npz", "--tta")
    assert scores["mae"] == pytest.approx(abs(errors).mean(), rel=1e-4)


def test_tta_is_refused_where_it_would_mean_nothing(project):
    project.config(pictures(), DROPOUT_NET, epochs=1)
    project.train()
    assert "no flips or shifts" in project.refusal("evaluate", "run", "--tta")
    layers = [CONV | {"filters": 1}]
    project.config((pictures()[0], None), layers, "autoencoder", {"augment": [FLIP]}, epochs=1)
    project.train(out="other")
    assert "autoencoder" in project.refusal("evaluate", "other", "--tta")
