"""Muon, the moving average, blends and whitening."""

from pathlib import Path

import numpy as np
import pytest

from cnnctl.config.source import read_config
from cnnctl.core.reporter import Reporter
from cnnctl.data.augment import Augmenter
from cnnctl.data.mixing import Cutmix, Mixup
from cnnctl.runs.model_file import load_model
from cnnctl.runs.setup import prepare
from tests.project import MLP, NORM_NET, arrays, blobs, log, pictures

STEP = {"iterations": 1, "batch_size": 64, "data": {"train_rate": 1}}


def starting_arrays():
    network = prepare(read_config(Path("net.json")).config, Reporter()).plan.spec.network
    return network.name_arrays(network.initialize(0))


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_muon_orthogonalises_hidden_weights_and_leaves_the_rest_to_adamw(project, backend):
    x = np.random.default_rng(0).normal(size=(64, 25))
    layers = [{"type": "dense", "units": 9, "activation": "tanh"}, {"type": "dense"}]
    project.config((x, np.arange(64) % 10), layers, **STEP)
    found = {}
    for kind, decay in (("muon", 2), ("adamw", 2), ("sgd", 0)):
        settings = f'{{"type": "{kind}", "learning_rate": 0.01, "weight_decay": {decay}}}'
        project.train(f"training.optimizer={settings}", out=kind, options=["--backend", backend])
        found[kind] = arrays(f"{kind}/model.npz")
    start = starting_arrays()[name := "layers.0.weight"]
    left, _, right = np.linalg.svd(start - found["sgd"][name], full_matrices=False)
    step = (0.98 * start - found["muon"].pop(name)) / (0.01 * 0.2 * 25**0.5)
    np.testing.assert_allclose(left.T @ step @ right.T, 0.9 * np.eye(9), atol=0.31)
    for name, array in found["muon"].items():
        np.testing.assert_array_equal(array, found["adamw"][name])


def test_the_saved_weights_are_the_moving_average(project):
    project.config(average=0.5, **STEP)
    steps = []
    for count in (1, 2, 3):
        project.train(f"training.iterations={count}", out=f"run{count}")
        steps.append(arrays(f"run{count}/checkpoint.npz"))
    for name, array in arrays("run3/model.npz").items():
        wanted = np.average([step[name] for step in steps], axis=0, weights=[1, 2, 4])
        np.testing.assert_allclose(array, wanted, atol=1e-6)


@pytest.mark.parametrize(("alpha", "mean"), [(0.2, 0.1012), (1, 0.25), (2, 0.3125)])
def test_mixup_shares_follow_the_beta_distribution(alpha, mean):
    table = Augmenter([Mixup(type="mixup", alpha=alpha)], (4,), 0).mixing(0, range(20_000))
    assert 1 - table[:, 1].mean() == pytest.approx(mean, abs=0.004)
    assert (table[:, 1] == table[:, 6]).all() and table[:, 1].min() >= 0.5


@pytest.mark.parametrize("shape", [(30, 20, 3), (90, 2)])
def test_cutmix_blends_targets_by_the_area_of_its_box(shape):
    augmenter = Augmenter([Cutmix(type="cutmix")], shape, 0)
    table, extent = augmenter.mixing(3, range(2000)), (1, *shape[:-1])[-2:]
    assert table[:, 2:4].min() == 0 and tuple(table[:, 4:6].max(axis=0)) == extent
    areas = (table[:, 4:6] - table[:, 2:4]).prod(axis=1) / np.prod(extent)
    np.testing.assert_allclose(table[:, 6], 1 - areas, atol=1e-6)
    assert areas.mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(augmenter.mixing(3, range(5, 9))[:, 1:], table[5:9, 1:])


def test_mixup_blends_targets_as_it_does_samples(project):
    """So a linear relation stays exact."""
    x = blobs()[0]
    data = {"augment": [{"type": "mixup", "alpha": 4}]}
    project.config((x, x @ [2, -1]), MLP[1:], "regression", data, epochs=40)
    assert project.train()["test"]["r2"] > 0.9999 and log()[-1]["train_loss"] < 1e-4


@pytest.mark.parametrize("task", ["classification", "autoencoder"])
def test_blends_change_what_is_learnt_from(project, task):
    x, y = pictures()
    layers = [*NORM_NET[:-1], {"type": "dense"}]
    if task == "autoencoder":
        y, layers = None, [*layers, {"type": "reshape", "shape": [8, 8, 1]}]
    project.config((x, y), layers, task)
    project.train(out="plain")
    project.train('data.augment=[{"type": "mixup"}, {"type": "cutmix"}]')
    assert log()[0]["train_loss"] > log()[-1]["train_loss"] != log("plain")[-1]["train_loss"]


def test_whitening_leaves_uncorrelated_channels_and_does_not_learn(project):
    x, y = pictures(200)
    layers = [{"type": "whiten", "epsilon": 1e-9}, {"type": "relu"}, {"type": "dense"}]
    project.config((x, y), layers, data={"train_rate": 1})
    project.train()
    samples = load_model(Path("run")).spec.preprocessing.normalize(x[..., None])[..., 0]
    patches = np.lib.stride_tricks.sliding_window_view(samples, (1, 2, 2)).reshape(-1, 4)
    outputs = patches @ arrays("run/model.npz")["layers.0.weight"].reshape(4, 8)
    wanted = np.kron([[1, -1], [-1, 1]], np.eye(4))
    np.testing.assert_allclose(outputs.T @ outputs / len(outputs), wanted, atol=1e-4)
