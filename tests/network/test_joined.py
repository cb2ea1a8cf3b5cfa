"""Frozen backbones side by side."""

import json
from pathlib import Path

import numpy as np
import pytest

import cnnctl
from cnnctl.inference.forward import ForwardPass
from tests.pretrained import write_dinov2_folder, write_timm_folder

DINO = {"pretrained": "dino", "features": ["blocks.0", "blocks.1"], "pooling": ["token", "mean"]}
MOBILE = {"pretrained": "mobile", "features": ["blocks.1"]}


@pytest.fixture
def train(project):
    write_dinov2_folder("dino")
    write_timm_folder("mobile", side=32)
    x = np.random.default_rng(0).integers(0, 256, (30, 32, 32, 3), np.uint8)
    np.savez("data.npz", x=x, y=np.arange(30) % 2)

    def train(network, out):
        sections = {"data": {"train": "data.npz"}, "training": {"solver": "ridge"}}
        Path("net.json").write_text(json.dumps(sections | {"network": network}))
        return project.train(out=out)

    return train


def test_the_head_gets_each_ones_features_and_none_runs_again(project, train, monkeypatch):
    seen, features = [], ForwardPass.collect
    monkeypatch.setattr(
        ForwardPass, "collect", lambda *each: seen.append(features(*each)) or seen[-1]
    )
    train(MOBILE, "mobile-run")
    train(DINO, "dino-run")
    monkeypatch.delattr(ForwardPass, "_fill")
    result = train(MOBILE | {"beside": [DINO]}, "both")
    np.testing.assert_array_equal(seen[4], np.hstack([seen[0], seen[2]]))
    # The stored model computes from the pictures what the cache gave.
    assert cnnctl.load("both").evaluate()["loss"] == pytest.approx(result["test"]["loss"], 1e-3)


def test_they_must_be_frozen(project, train):
    train(MOBILE | {"beside": [DINO]}, "both")
    options = ("--set", "network.freeze=false", "--set", "training.solver=gradient")
    assert "needs frozen backbones" in project.refusal("train", "net.json", *options)
