from pathlib import Path

import numpy as np
import pytest

from cnnctl.core.errors import InputError
from cnnctl.tasks.regression import Regression
from tests.data.held_out import load_held_out, load_labelled

CODES = np.arange(12) % 3


@pytest.fixture
def save(rng):
    def save(y, name="a.npz"):
        np.savez(name, x=rng.normal(size=(len(y), 2)), y=y)
        return name

    return save


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (CODES + 1, ["1", "2", "3"]),
        (CODES[:, None] - 2.0, ["-2", "-1", "0"]),
        (np.eye(3)[CODES], ["0", "1", "2"]),
        (np.array(["c2", "c10", "été"])[CODES], ["c2", "c10", "été"]),
        (np.array([b"007", b"7", b"8.0"])[CODES], ["007", "7", "8"]),
    ],
)
def test_labels_are_names_in_natural_order(load, save, y, classes):
    dataset = load(save(y), train_rate=1)
    assert dataset.preprocessing.targets.names == classes
    assert dataset.train.targets.values.dtype == np.int32
    np.testing.assert_array_equal(dataset.train.targets.values, CODES)


def test_labels_are_matched_by_name_across_parts(load, save):
    dataset = load(save(CODES), test=save(np.array([2.0, 1.0]), "b.npz"))
    assert dataset.test.targets.values.tolist() == [2, 1]
    assert "classes missing from the test part: 0" in dataset.audit


def test_labels_merge_and_a_fault_or_the_rarer_class_is_positive(load, save):
    dataset = load(save(CODES), labels={"0": "ok", "1": "defect", "2": "defect"}, train_rate=1)
    assert dataset.preprocessing.targets.names == ["defect", "ok"]
    np.testing.assert_array_equal(dataset.train.targets.values, CODES == 0)
    assert dataset.config.positive == "defect"
    guessed = load(save(np.array(["a", "b", "b", "b"])))
    assert guessed.preprocessing.targets.positive == 0 and guessed.config.positive is None
    assert load(save(np.arange(8) % 2)).preprocessing.targets.positive == 1
    assert load(save(np.arange(8) % 2), positive=0).preprocessing.targets.positive == 0


@pytest.mark.parametrize("setting", [{"labels": {"3": "x"}}, {"positive": 1}])
def test_settings_must_name_labels_that_fit(load, save, setting):
    with pytest.raises(InputError, match=f"data.{next(iter(setting))}.*0, 1, 2"):
        load(save(CODES), **setting)


def test_regression_targets_come_back_in_their_units(load, save, rng):
    y = np.asfortranarray(rng.normal([5e6, -2], [100, 0.01], (20, 2)))
    dataset = load(save(y), "regression")
    assert dataset.train.all_targets.values.flags.c_contiguous
    restored = Regression.postprocessing(dataset.preprocessing).values(dataset.test.targets.values)
    np.testing.assert_allclose(restored, y[dataset.test.rows], rtol=1e-8)


def test_multilabel_takes_flags_or_lists(load, save):
    flags = [[1, 1, 0], [0, 0, 0], [0, 1, 1]]
    for y in (np.array(flags), np.array(["a;b", "", "c; b"]), np.array(["a b", "", "b c"])):
        assert load(save(y), "multilabel", train_rate=1).train.targets.values.tolist() == flags
    with pytest.raises(InputError, match=r"row 1.*0 or 1"):
        load(save(np.array([[0, 1], [2, 0]])), "multilabel")


def test_targets_may_be_a_text_file(load, rng):
    np.save("x.npy", rng.normal(size=(4, 2)))
    for text in ("cat\ndog\ncat\ndog\n", "label\ncat\ndog\ncat\ndog\n"):
        Path("y.csv").write_text(text)
        dataset = load({"inputs": "x.npy", "targets": "y.csv"}, train_rate=1)
        assert dataset.train.targets.values.tolist() == [0, 1, 0, 1]


def test_evaluation_refuses_unknown_labels_and_lists_both_sets(load, save):
    preprocessing = load(save(CODES)).preprocessing
    with pytest.raises(InputError, match=r"data has 1, 2, 3; the model has 0, 1, 2"):
        load_labelled(preprocessing, Path(save(CODES + 1, "b.npz")))


@pytest.mark.parametrize("changed", ["x", "y"])
def test_the_held_out_part_is_found_again_unless_it_changed(load, pixels, changed):
    dataset = load("pixels.npz")
    arrays = dict(zip("xy", pixels, strict=True))
    np.savez_compressed("pixels.npz", **arrays)
    part = load_held_out(dataset.preprocessing, dataset.held_out)
    np.testing.assert_array_equal(part.rows, dataset.test.rows)
    arrays[changed].flat[5] ^= 1
    np.savez("pixels.npz", **arrays)
    with pytest.raises(InputError, match="has changed"):
        load_held_out(dataset.preprocessing, dataset.held_out)
