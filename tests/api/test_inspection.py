"""summary, profile and check."""

import json
from pathlib import Path

import pytest

from cnnctl.backends.reference import backend as reference
from cnnctl.program.primitives import ConvolveBack, WeightGradient
from tests.project import AUGMENT, NORM_NET, pictures

LAYERS = [
    {"type": "conv", "filters": 4, "kernel": 3},
    {"type": "batch_norm"},
    {"type": "residual", "layers": [{"type": "conv", "filters": 4, "kernel": 1}, {"type": "relu"}]},
    {"type": "max_pool"},
    {"type": "dropout"},
    {"type": "dense", "units": 5},
    {"type": "softmax"},
]
BRIEFLY = ("--seconds", 0)


@pytest.fixture
def bare(project):
    """A config without data."""
    config = {"network": {"input": [8, 8, 3], "layers": LAYERS}, "training": {"batch_size": 4}}
    Path("bare.json").write_text(json.dumps(config))
    return "bare.json"


def test_summary_counts_parameters_and_flops(project, bare):
    summary = project.json("summary", bare)
    first = summary["layers"][0]
    assert (first["output"], first["parameters"], first["flops"]) == ([6, 6, 4], 112, 2 * 36 * 108)
    assert summary["parameters"] == 112 + 8 + 20 + 185
    assert "layers.2.layers.0" in project.run("summary", bare).stdout


def test_summary_takes_sizes_from_the_data_or_from_a_model(project):
    project.config()
    project.train()
    config, model = (project.json("summary", path) for path in ("net.json", "run/model.npz"))
    assert config["layers"] == model["layers"] and config["layers"][-1]["output"] == [3]


def test_without_data_the_input_must_be_given_and_nothing_trains(project, bare):
    assert "network.input: is missing" in project.refusal(
        "summary", bare, "--set", "network.input=null"
    )
    assert "bare.json: data: is missing" in project.refusal("train", bare)


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_profile_has_a_row_for_every_layer_and_for_the_rest_of_a_step(project, bare, backend):
    report = project.json("profile", bare, *BRIEFLY, "--backend", backend, "--threads", 1)
    rows = {row["name"]: row for row in report["layers"]}
    layers = [layer["name"] for layer in project.json("summary", bare)["layers"]]
    assert list(rows) == ["batch", *layers, "loss", "update"]
    assert sum(row["share"] for row in rows.values()) == pytest.approx(1)
    assert rows["layers.6"]["algorithm"] == "fused into loss"
    assert rows["layers.0"]["gflops"] > 0 and rows["layers.0"]["backward_ms"] > 0
    assert (report["backend"], report["threads"], report["inputs"]) == (backend, 1, "random")
    assert min(report["step_ms"], report["predict_ms"], report["peak_memory"]) > 0


def test_profile_projects_for_more_cores_than_the_machine_has(project, bare):
    report = project.json("profile", bare, *BRIEFLY, "--threads", 16, "--simulate")
    assert report["threads"] == 16
    assert min(report["projected_speedup"], report["projected_predict_speedup"]) > 0


def test_profile_uses_the_data_sorts_its_rows_and_writes_nothing(project):
    project.config(pictures(), NORM_NET, data={"augment": AUGMENT}, schedule="cosine", epochs=1)
    report = project.json("profile", "net.json", *BRIEFLY, "--sort", "time")
    times = [row["total_ms"] for row in report["layers"]]
    assert report["inputs"] == "data" and times == sorted(times, reverse=True)
    assert "The bottleneck is" in project.run("profile", "net.json", *BRIEFLY).stdout
    assert not Path("runs").exists()


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_check_passes_a_right_network(project, bare, task):
    report = project.json("check", bare, "--set", f"task={task}")
    assert report["passed"] and len(report["gradients"]) == 8 and len(report["agreement"]) == 12


@pytest.mark.parametrize("groups", [1, 3, 8])
def test_check_finds_a_gradient_that_is_slightly_wrong(project, bare, monkeypatch, groups):
    monkeypatch.setattr("cnnctl.api.check.MAX_GROUPS", groups)
    right = reference.FUNCTIONS[WeightGradient]

    def wrong(call, step):
        right(call, step)
        call.output *= 1.05

    monkeypatch.setitem(reference.FUNCTIONS, WeightGradient, wrong)
    report = json.loads(project.run("check", bare, "--json", code=1).stdout)
    failed = {
        group: [f["name"] for f in report[group] if not f["passed"]]
        for group in ("gradients", "agreement")
    }
    assert failed["gradients"] == ["layers.0.weight", "layers.2.layers.0.weight", "layers.5.weight"]
    assert "gradient of layers.0.weight" in failed["agreement"]


# Inputs are whole numbers, so some tie, and some equal their batch's mean and are normed to 0.
KINKS = {
    "relu": [{"type": "batch_norm"}, {"type": "relu"}],
    "leaky_relu": [{"type": "batch_norm"}, {"type": "leaky_relu"}],
    "max_pool": [
        {"type": "scale"},
        {"type": "reshape", "shape": [30, 30, 1]},
        {"type": "max_pool"},
    ],
}


def kinked(name):
    network = {"input": [900], "layers": [*KINKS[name], {"type": "dense", "units": 3}]}
    Path("net.json").write_text(json.dumps({"network": network}))
    return "net.json"


@pytest.mark.parametrize("name", KINKS)
def test_check_passes_right_gradients_at_a_kink(project, monkeypatch, name):
    assert project.json("check", kinked(name))["passed"]
    monkeypatch.setattr("cnnctl.api.check.JITTER", 0)
    project.run("check", "net.json", code=1)


@pytest.mark.parametrize("name", KINKS)
def test_check_finds_a_wrong_gradient_that_passes_a_kink(project, monkeypatch, name):
    right = reference.FUNCTIONS[ConvolveBack]

    def wrong(call, step):
        right(call, step)
        call.output.reshape(-1)[::50] = 0

    monkeypatch.setitem(reference.FUNCTIONS, ConvolveBack, wrong)
    report = json.loads(project.run("check", kinked(name), "--json", code=1).stdout)
    assert not report["gradients"][0]["passed"]
