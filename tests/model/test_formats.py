"""Files that earlier releases wrote must still open, and mean the same."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import cnnctl
from tests.model.write_format import RESUME, data_in
from tests.project import arrays

STORED = sorted(Path(__file__).parent.glob("format-*/*"))


@pytest.fixture(params=STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def stored(request, project):
    return request.param


def test_a_stored_model_answers_as_it_did(stored):
    model = cnnctl.load(stored / "model.npz")
    with np.load(stored / "expected.npz") as expected:
        np.testing.assert_allclose(model.predict(data_in(stored)), expected["outputs"], atol=1e-5)
        if "loss" in expected:
            assert model.evaluate(data_in(stored))["loss"] == pytest.approx(expected["loss"], 1e-4)


def test_a_stored_checkpoint_resumes_as_it_did(stored):
    Path("run").mkdir()
    shutil.copy(stored / "checkpoint.npz", "run")
    cnnctl.train(stored / "net.json", "run", **RESUME)
    expected = arrays(stored / "expected.npz")
    for name, array in arrays("run/checkpoint.npz").items():
        np.testing.assert_allclose(array, expected[name], atol=1e-4, err_msg=name)
