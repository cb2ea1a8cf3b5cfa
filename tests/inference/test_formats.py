"""Runs that earlier releases wrote must still open, mean the same, and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cnnctl
from tests.inference.stored_runs import (
    STORED,
    approximately,
    data_in,
    decisions,
    restore,
    resume,
    run_in,
)
from tests.project import arrays, flat

WITH_NEAR_COPIES = {"photos", "profiles"}
DEPEND_ON_COPIES = {"leaked", "clean", "accuracy_interval"}


def expected_of(stored):
    """Later releases find more near copies, and their interval of an RMSE is a truer one."""
    free = {"rmse_interval"} | (DEPEND_ON_COPIES if stored.name in WITH_NEAR_COPIES else set())
    return json.loads(
        (stored / "expected.json").read_text(),
        object_hook=lambda fields: {key: each for key, each in fields.items() if key not in free},
    )


def each_with(key):
    cases = [stored for stored in STORED if key in expected_of(stored)]
    return pytest.mark.parametrize("stored", cases, ids=lambda at: f"{at.parent.name}-{at.name}")


def assert_holds(found, expected):
    """Later releases may report more, but nothing that was reported may change."""
    found, expected = flat(found), flat(expected)
    assert {key: found.get(key) for key in expected} == approximately(expected)


@each_with("decisions")
def test_a_stored_model_answers_as_it_did(project, stored):
    model = cnnctl.load(shutil.copy(run_in(stored) / "model.npz", "."))
    with np.load(stored / "expected.npz") as expected:
        if "outputs" in expected:  # A detector's objects are among its decisions.
            # In int8, a last bit may round a value to the next integer on another processor.
            error = 1e-3 if stored.name == "quantized" else 1e-5
            outputs = model.predict(data_in(stored))
            np.testing.assert_allclose(outputs, expected["outputs"], atol=error)
        if "loss" in expected:
            assert model.evaluate(data_in(stored))["loss"] == pytest.approx(expected["loss"], 1e-4)
    assert_holds(decisions(model, data_in(stored)), expected_of(stored)["decisions"])


@each_with("held_out")
def test_a_stored_run_scores_the_part_that_it_held_out(project, stored):
    restore(stored)
    assert_holds(project.json("evaluate", "run"), expected_of(stored)["held_out"])


@pytest.mark.parametrize("kept", ["*", "checkpoint.npz"], ids=["whole", "checkpoint"])
@each_with("resumed")
def test_a_stored_run_resumes_as_it_did(project, stored, kept):
    restore(stored)
    for path in list(Path("run").rglob("*.*")):
        if not path.match(kept):
            path.unlink()
    scores = resume()
    assert_holds(scores, expected_of(stored)["resumed"])
    weights, expected = arrays("run/checkpoint.npz"), arrays(stored / "expected.npz")
    assert weights.keys() == expected.keys()
    for name, array in weights.items():
        np.testing.assert_allclose(array, expected[name], 1e-4, 1e-4, err_msg=name)
    if scores["test"]:
        assert_holds(project.json("evaluate", "run"), scores["test"])
