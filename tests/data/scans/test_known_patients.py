"""A later `evaluate` recognises trained patients, although the run stores none of their ids."""

import shutil

import pytest

from tests.data.scans.files import save_series, volume
from tests.project import DROPOUT_NET


@pytest.mark.parametrize("slices", [1, 4])
def test_new_scans_of_a_trained_patient_are_leaked(project, slices):
    for number in range(20):
        folder = f"train/{('well', 'ill')[number % 2]}/{number}"
        save_series(folder, volume(number)[0][..., :slices], f"P{number}")
    project.config(layers=DROPOUT_NET, data={"train": "train", "train_rate": 1}, epochs=1)
    project.train()
    save_series("new/ill/known", volume(30)[0], "P3")
    save_series("new/well/other", volume(31)[0], "P77")
    assert project.json("evaluate", "run", "new")["leaked"] == 4
    shutil.rmtree("train")
    assert project.json("evaluate", "run", "new")["samples"] == 8
