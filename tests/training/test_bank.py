"""The `nearest` layer, the coreset and the threshold, each against its plain definition."""

import numpy as np
import pytest

from cnnctl.backends.select import select_backend
from cnnctl.config.whole import Config
from cnnctl.core.ranks import ALONE
from cnnctl.core.reporter import Reporter
from cnnctl.evaluation.threshold import threshold_for_false_alarms
from cnnctl.model.predictor import Predictor
from cnnctl.model.spec import Model
from cnnctl.runs.without_data import spec_without_data
from cnnctl.training.coreset import Search, choose_coreset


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
    found = Predictor(model, select_backend(backend, 2)).run(samples)
    np.testing.assert_allclose(found, distances(patches, bank), atol=1e-5)


def test_the_coreset_keeps_every_rare_kind_of_patch():
    random = np.random.default_rng(0)
    patches = np.vstack([random.normal(size=(5000, 6)), random.normal(0, 30, (200, 6))])
    search = Search(patches.astype(np.float32), spec_of((6,)), select_backend("auto", 1), ALONE)
    chosen = choose_coreset(search, 600, 0, Reporter())
    assert len(set(chosen)) == 600 and np.count_nonzero(chosen >= 5000) == 200
    assert (
        distances(patches, patches[chosen]).max() < distances(patches[:5000], patches[:400]).max()
    )


def test_a_coreset_of_equal_patches_names_each_once():
    search = Search(np.ones((700, 3), np.float32), spec_of((3,)), select_backend("auto", 1), ALONE)
    assert len(set(choose_coreset(search, 650, 0, Reporter()))) == 650


@pytest.mark.parametrize("count", [5, 10, 19, 30, 200])
@pytest.mark.parametrize("draw", ["normal", "gumbel"])
def test_the_threshold_keeps_its_rate_for_few_samples_and_many(count, draw):
    scores = 10 + getattr(np.random.default_rng(0), draw)(size=(3000, count + 1))
    rate = np.mean([new > threshold_for_false_alarms(np.array(old), 0.05) for new, *old in scores])
    assert 0.02 < rate < (0.065 if count >= 19 else 0.08)
