"""The flag for inputs that are unlike a model's training data."""

import csv
import json
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cnnctl
from cnnctl.core.errors import InputError
from cnnctl.data.splits.split import Split
from cnnctl.data.store import MemoryStore
from cnnctl.inference.detector import Detector, FeatureOutput
from cnnctl.runs.model_file import load_model
from cnnctl.training.detector import fitting
from cnnctl.training.detector.gaussians import Capacity, fit_gaussians
from tests.cli.test_signals import signal_in_step_3
from tests.inference.write_format import data_in
from tests.pretrained import write_timm_folder
from tests.project import CONV, MLP, blobs, meta, rewrite

RELU_CONV = CONV | {"filters": 8, "batch_norm": True, "activation": "relu"}
POOL, DENSE = {"type": "max_pool"}, {"type": "dense"}
RIDGE = {"solver": "ridge"}


def bars(count, seed):
    """A bright bar, across or down, on a dark ground."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    images = random.integers(0, 30, (count, 12, 12), np.uint8)
    for image, label, place in zip(images, labels, random.integers(1, 9, count), strict=True):
        (image.T if label else image)[place : place + 3] += np.uint8(random.integers(150, 220))
    return images, labels


def waves(count, seed):
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    angles = np.linspace(0, 6, 40) * (1 + labels[:, None]) + random.uniform(0, 6, (count, 1))
    return (np.sin(angles) + random.normal(0, 0.05, angles.shape))[..., None], labels


def points(count, seed):
    return blobs(count, seed=seed)


RANDOM = np.random.default_rng(5)
NOISE = RANDOM.integers(0, 256, (60, 12, 12), np.uint8)
HISS = RANDOM.normal(0, 0.7, (60, 40, 1))
FAR = RANDOM.normal(5, 0.5, (60, 2))
CASES = {
    "table": (points, FAR, MLP, {}),
    "linear": (points, FAR, [DENSE], RIDGE),
    "pictures": (bars, NOISE, [RELU_CONV, POOL, RELU_CONV, DENSE], {}),
    "pooled": (bars, NOISE, [RELU_CONV, RELU_CONV, {"type": "global_mean_pool"}, DENSE], {}),
    "signals": (waves, HISS, [{"type": "random_convolutions", "features": 200}, DENSE], RIDGE),
}


@pytest.mark.parametrize("case", CASES)
def test_other_data_is_flagged_and_its_own_kind_seldom(project, case):
    make, other, layers, training = CASES[case]
    project.config(make(300, 0), layers, **training)
    project.train()
    own = make(400, 1)[0]
    for options in ({}, {"backend": "reference"}, {"precision": "bfloat16"}):
        model = cnnctl.load("run", **options)
        assert model.unfamiliar(own).mean() <= 0.08
        assert model.unfamiliar(other).mean() >= 0.9
    assert model.unfamiliar(other[0]).tolist() == [True]


@pytest.mark.parametrize("network", [{}, {"pooling": ["mean", "max"]}, {"freeze": 2}])
def test_a_pretrained_network_tells_whether_frozen_or_not(project, network):
    def coloured(images):
        return images.repeat(3, axis=1).repeat(3, axis=2)[..., None].repeat(3, axis=3)

    images, labels = bars(100, 0)
    np.savez("data.npz", x=coloured(images), y=labels)
    backbone = {
        "pretrained": write_timm_folder("net", "convnext_atto"),
        "input": [36, 36, 3],
    }
    training = {"epochs": 1} if "freeze" in network else RIDGE
    config = {"data": {"train": "data.npz"}, "network": backbone | network, "training": training}
    model = cnnctl.load(cnnctl.train(config, "run").model)
    assert model.unfamiliar(coloured(bars(100, 1)[0])).mean() <= 0.08
    assert model.unfamiliar(coloured(NOISE)).mean() >= 0.9


def test_a_stopped_run_tells_too_and_resumes_to_the_same(project, monkeypatch):
    project.config(bars(100, 0), [RELU_CONV, DENSE])
    project.train(out="whole")
    with monkeypatch.context() as patch:
        signal_in_step_3(patch, signal.SIGINT)
        project.run("train", "net.json", "--out", "run", code=130)
    assert cnnctl.load("run").unfamiliar(NOISE).mean() >= 0.9
    project.train(options=["--resume"])
    assert meta("run/model.npz")["familiarity"] == meta("whole/model.npz")["familiarity"]


def test_every_output_has_the_same_flags_last(project):
    flips = {"augment": [{"type": "flip"}, {"type": "pad_crop", "padding": 2}]}
    project.config(bars(200, 0), [RELU_CONV, POOL, RELU_CONV, DENSE], data=flips)
    project.train()
    inputs = np.concatenate([bars(150, 1)[0], NOISE[:10]])
    np.savez("new.npz", x=inputs, y=np.arange(160) % 2)
    flags = cnnctl.load("run").unfamiliar(inputs)
    assert flags.dtype == bool and flags[-10:].all()
    for options in ((), ("--probabilities",), ("--tta",), ("--max-memory", "1")):
        header, *rows = csv.reader(
            project.run("predict", "run", "new.npz", *options).stdout.split()
        )
        assert header[-1] == "unfamiliar" and [row[-1] for row in rows] == [f"{f:d}" for f in flags]
    rows = project.json("predict", "run", "new.npz")["predictions"]
    assert [json.dumps(row["unfamiliar"]) for row in rows] == [f"{flag:d}" for flag in flags]
    assert project.json("evaluate", "run", "new.npz")["unfamiliar"] == flags.mean()
    assert f"{flags.mean():.2%}" in project.run("evaluate", "run", "new.npz").stdout


def test_a_label_of_that_name_keeps_its_own_column(project):
    x, y = blobs()
    project.config((x, np.array(["a", "b", "unfamiliar"])[y]))
    project.train()
    header = project.run("predict", "run", "data.npz", "--probabilities").stdout.split()[0]
    assert header.endswith(",output_b,output_unfamiliar,unfamiliar")


def test_the_test_part_has_no_say(project):
    x, y = blobs()
    project.config(data={"test": "test.npz"})
    for out, shift in (("near", 0.01), ("far", 3)):
        np.savez("test.npz", x=x + shift, y=y)
        project.train(out=out)
    assert meta("near/model.npz")["familiarity"] == meta("far/model.npz")["familiarity"]


def test_a_validation_part_that_strays_further_raises_the_threshold(project):
    x, y = blobs(spread=1.2, seed=1)
    np.savez("wide.npz", x=x, y=y)
    project.config()
    project.train(out="alone")
    project.train('data.validation="wide.npz"')
    new = blobs(400, spread=1.2, seed=2)[0]
    assert cnnctl.load("run").unfamiliar(new).mean() <= 0.08
    assert cnnctl.load("alone").unfamiliar(new).mean() > 0.2


def test_copies_are_left_out_together():
    groups = np.arange(60) // 3
    split = Split(MemoryStore(np.zeros((60, 1))), np.arange(60), None, (), all_group_ids=groups)
    folds = fitting._folds(split)
    assert (np.sum(folds, axis=0) == 1).all()
    assert all(not np.isin(groups[out], groups[~out]).any() for out in folds)
    assert len(fitting._folds(replace(split, all_group_ids=0 * groups))) > 1


def test_no_row_is_stored_though_it_is_far_out_or_repeated(project):
    x = np.random.default_rng(0).normal(size=(120, 6))
    x[:10], x[10] = 9, -9
    project.config((x, np.arange(120) % 2), data={"train_rate": 1.0})
    project.train()
    spec = load_model(Path("run")).spec
    (gaussians,) = spec.detector.gaussians
    apart = spec.preprocessing.normalize(x)[:, None] - (gaussians.mean + gaussians.centres)
    assert np.linalg.norm(apart, axis=2).min() > 0.05


@pytest.mark.parametrize("count", [2, 3, 9])
def test_a_few_samples_or_constant_features_still_give_flags(project, count):
    x = np.stack([np.arange(count) / count, np.ones(count)], axis=1)
    project.config((x, np.arange(count) % 2), data={"train_rate": 1.0})
    project.train()
    assert cnnctl.load("run").unfamiliar([[0.3, 1], [0.3, 90]]).tolist() == [False, True]


def test_distances_are_those_of_mahalanobis():
    mixing = np.array([[3, 1, 0], [0, 1, 1], [0, 0, 1]])
    cloud = (np.random.default_rng(0).normal(size=(500, 3)) @ mixing).astype(np.float32)
    apart, covariance = cloud - cloud.mean(axis=0), np.cov(cloud.T)
    expected = (apart @ np.linalg.inv(covariance) * apart).sum(axis=1)
    gaussians = fit_gaussians(output_of(cloud, by_direction=False), cloud, Capacity(1, 2, 1))
    from_centre, from_mean = gaussians.distances(cloud).T
    found = from_centre / np.linalg.eigvalsh(covariance)[0]
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(from_mean, np.square(apart).sum(axis=1), rtol=1e-3)


def output_of(features, by_direction=True):
    width = features.shape[1]
    return FeatureOutput(
        layer="input", is_pooled=False, start=0, stop=width, step=1, by_direction=by_direction
    )


def concepts(chosen, seed):
    """Like a backbone's features: each thing in a picture adds its own pattern."""
    patterns = np.random.default_rng(0).normal(size=(8, 200))
    noise = np.random.default_rng(seed).normal(0, 0.7, (len(chosen), 200))
    return (np.array([patterns[each].sum(axis=0) for each in chosen]) + noise).astype(np.float32)


def flags_behind_a_backbone(features, classes, *others):
    folds = [np.arange(len(features)) % 4 == fold for fold in range(4)]
    output, gaussians, scores = fitting._fit_output(
        output_of(features), features, folds, fitting.PRETRAINED, classes
    )
    found = Detector(None, None, [output], [gaussians], fitting._threshold(scores))
    return [(found.scores([each]) > found.threshold).mean() for each in others]


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_what_strays_into_a_few_training_pictures_stays_unfamiliar(is_multilabel):
    classes = np.arange(300) % 3
    features = concepts([[own, 7] if at < 9 else [own] for at, own in enumerate(classes)], 1)
    targets = np.eye(3, dtype=np.float32)[classes] if is_multilabel else classes
    own, strays = concepts([[0], [1], [2]] * 50, 2), concepts([[0, 7], [1, 7]] * 50, 3)
    own_share, stray_share = flags_behind_a_backbone(features, targets, own, strays)
    assert own_share <= 0.08 and stray_share >= 0.9


def test_a_few_huge_features_do_not_hide_the_others():
    def loud(features, seed):
        features[:, :20] = np.random.default_rng(seed).normal(40, 15, (len(features), 20))
        return features

    classes = np.arange(300) % 3
    features, other = loud(concepts(classes[:, None], 1), 4), loud(concepts([[5]] * 100, 2), 5)
    assert flags_behind_a_backbone(features, classes, other)[0] >= 0.9


def test_features_that_are_always_zero_do_no_harm():
    classes = np.arange(300) % 3
    features, other = (
        np.pad(concepts(each, 1), ((0, 0), (0, 300))) for each in (classes[:, None], [[5]] * 100)
    )
    assert flags_behind_a_backbone(features, classes, other)[0] >= 0.9


def test_a_class_of_one_gets_no_centre_of_its_own():
    classes = np.append(np.arange(90) % 3, 3)
    features = concepts(classes[:, None], 1)
    gaussians = fit_gaussians(output_of(features), features, fitting.PRETRAINED, classes)
    assert len(gaussians.centres) == 3


@pytest.mark.parametrize("case", CASES)
def test_regression_flags_them_too(project, case):
    make, strange, layers, training = CASES[case]
    (x, y), (own, _) = make(300, 0), make(300, 1)
    project.config((x, y + 0.5), layers, "regression", **training)
    project.train()
    model = cnnctl.load("run")
    assert model.unfamiliar(own).mean() < 0.1 and model.unfamiliar(strange).mean() > 0.9
    np.savez("strange.npz", x=strange, y=np.ones(len(strange)))
    rows = project.json("predict", "run", "strange.npz")["predictions"]
    assert [row["unfamiliar"] for row in rows] == model.unfamiliar(strange).tolist()
    assert project.json("evaluate", "run", "strange.npz")["unfamiliar"] > 0.9
    assert "are unfamiliar" in project.run("predict", "run", "strange.npz", "-o", "a.npy").stderr


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("draw", ["uniform", "lognormal"])
def test_one_column_of_many_far_outside_its_range_flags_the_row(project, task, draw):
    x = getattr(np.random.default_rng(0), draw)(size=(800, 200))
    project.config((x[:400], np.arange(400) % 2), [DENSE], task, **RIDGE)
    project.train()
    model, new = cnnctl.load("run"), x[400:]
    assert model.unfamiliar(new).mean() < 0.1
    new[:, 7] = (2.5 if draw == "uniform" else 12) * x[:400, 7].max()
    assert model.unfamiliar(new).all()


def test_models_that_cannot_tell_have_no_column(project):
    old = Path(__file__).parent.parent / "inference" / "format-1" / "table"
    project.config((blobs()[0], None), task="autoencoder")
    project.train()
    for model, data, reason in (
        (old / "model.npz", data_in(old), "records nothing"),
        ("run", "data.npz", "only a classifier"),
    ):
        assert "unfamiliar" not in project.run("predict", model, data).stdout
        with pytest.raises(InputError, match=reason):
            cnnctl.load(model).unfamiliar(data)


@pytest.mark.parametrize("damage", [np.zeros((0, 2)), np.zeros((3, 5)), np.full((3, 2), np.nan)])
def test_damaged_centres_are_refused(project, damage):
    project.config()
    project.train()
    rewrite("run/model.npz", **{"familiarity.0.centres": damage})
    assert "familiarity.0" in project.refusal("predict", "run", "data.npz")
