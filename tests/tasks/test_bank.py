"""The `nearest` layer, the coreset and the threshold, each against its plain definition."""

import json
from pathlib import Path

import numpy as np
import pytest

from cnnctl.backends.select import select_backend
from cnnctl.config.whole import Config
from cnnctl.core.ranks import ALONE
from cnnctl.core.reporter import Reporter
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.spec import Model
from cnnctl.metrics.threshold import threshold_for_false_alarms
from cnnctl.network.network import OUTPUT
from cnnctl.runs.without_data import spec_without_data
from cnnctl.tasks.anomaly.coreset import PatchSearch, choose_coreset
from tests.project import arrays


def spec_of(shape, **settings):
    network = {"input": list(shape), "layers": [{"type": "nearest", **settings}]}
    return spec_without_data(Config.model_validate({"task": "anomaly", "network": network}))


def distances(patches, bank):
    return np.square(patches[..., None, :] - bank).mean(axis=-1).min(axis=-1)


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((7,), {"size": 1}),
        ((11, 2), {"size": 33, "kernel": 4, "stride": 2}),
        ((4, 5, 6), {"size": 1300}),
        ((7, 9, 3), {"size": 600, "kernel": [3, 2], "stride": [2, 3]}),
    ],
)
def test_the_layer_gives_the_distance_to_the_nearest_patch(backend, shape, settings):
    spec, random = spec_of(shape, **settings), np.random.default_rng(0)
    (node,), samples = spec.network.nodes, random.uniform(0, 255, (3, *shape))
    patches = node.layer.patches(node.site, spec.preprocessing.normalize(samples))
    bank = random.normal(size=(settings["size"], patches.shape[-1])).astype(np.float32)
    model = Model(spec, spec.network.flatten(node.layer.holding(node, bank)))
    found = ForwardPass(model, select_backend(backend, 2)).run(samples)[OUTPUT]
    np.testing.assert_allclose(found, distances(patches, bank), atol=1e-5)


def test_the_coreset_keeps_every_rare_kind_of_patch():
    random = np.random.default_rng(0)
    patches = np.vstack([random.normal(size=(5000, 6)), random.normal(0, 30, (200, 6))])
    search = PatchSearch(
        patches.astype(np.float32), spec_of((6,)), select_backend("auto", 1), ALONE
    )
    chosen = choose_coreset(search, 600, 0, Reporter())
    assert len(set(chosen)) == 600 and np.count_nonzero(chosen >= 5000) == 200
    assert (
        distances(patches, patches[chosen]).max() < distances(patches[:5000], patches[:400]).max()
    )


def test_a_coreset_of_equal_patches_names_each_once():
    search = PatchSearch(
        np.ones((700, 3), np.float32), spec_of((3,)), select_backend("auto", 1), ALONE
    )
    assert len(set(choose_coreset(search, 650, 0, Reporter()))) == 650


@pytest.mark.parametrize("count", [5, 10, 19, 30, 200])
@pytest.mark.parametrize("draw", ["normal", "gumbel"])
def test_the_threshold_keeps_its_rate_for_few_samples_and_many(count, draw):
    scores = 10 + getattr(np.random.default_rng(0), draw)(size=(3000, count + 1))
    rate = np.mean([new > threshold_for_false_alarms(np.array(old), 0.05) for new, *old in scores])
    assert 0.02 < rate < (0.065 if count >= 19 else 0.08)


def write_rows(project, shift=0.0):
    x = np.random.default_rng(0).normal(shift, size=(200, 4))
    project.config((x, np.zeros(200, int)), [{"type": "nearest", "size": 50}], "anomaly")


@pytest.mark.parametrize("step", ["tasks.anomaly.bank.choose_coreset", "runs.writer.save_model"])
def test_a_killed_run_resumes_to_the_same_model(project, monkeypatch, step):
    def kill(*arguments):
        raise SystemExit(137)

    write_rows(project)
    project.train(out="whole")
    with monkeypatch.context() as patch:
        patch.setattr(f"cnnctl.{step}", kill)
        project.run("train", "net.json", "--out", "run", code=137)
    for _ in range(2):
        project.train(options=["--resume"])
        np.testing.assert_equal(arrays("run/model.npz"), arrays("whole/model.npz"))
    write_rows(project, shift=1.0)
    assert "has changed" in project.refusal("train", "net.json", "--out", "run", "--resume")


def test_the_threshold_keeps_its_rate_on_new_groups_when_only_some_samples_fit(
    project, monkeypatch
):
    monkeypatch.setattr("cnnctl.tasks.anomaly.bank.MAX_VALUES", 6 * 200)
    random, groups = np.random.default_rng(0), np.arange(2600) // 26
    rows = random.normal(size=(100, 6))[groups] + random.normal(0, 0.01, (2600, 6))
    for name, values in (("old.csv", rows), ("new.csv", random.normal(size=(2600, 6)))):
        table = np.column_stack([values, groups])
        np.savetxt(name, table, delimiter=",", header="a,b,c,d,e,f,patient", comments="")
    data = {"train": {"inputs": "old.csv", "group": "patient"}, "train_rate": 1}
    config = {"task": "anomaly", "data": data, "network": {"layers": [{"type": "nearest"}]}}
    Path("net.json").write_text(json.dumps(config), "utf-8")
    assert "from 200 good samples" in project.run("train", "net.json", "--out", "run").stderr
    answers = project.json("predict", "run", "new.csv")["predictions"]
    assert np.mean([each["anomalous"] for each in answers]) < 0.15
