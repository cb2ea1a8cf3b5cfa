from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnctl.core.errors import InputError
from cnnctl.data.splits.splitter import link_groups

Y = np.repeat([0, 1, 2], [150, 40, 10])


@pytest.fixture
def x(rng):
    x = rng.normal(size=(200, 3))
    np.savez("a.npz", x=x, y=Y, patient=np.arange(200) // 7)
    return x


def test_a_stratified_split_keeps_each_share(load, x):
    dataset = load("a.npz", options={"needs_validation": True})
    parts = (dataset.train, dataset.validation, dataset.test)
    assert np.bincount(dataset.test.targets.values).tolist() == [30, 8, 2]
    assert [len(part) for part in parts] == [144, 16, 40]
    assert sorted(np.concatenate([part.rows for part in parts])) == list(range(200))
    assert dataset.train.array is dataset.test.array and dataset.train.rows.dtype == np.int32


def test_the_test_part_follows_the_split_seed_alone(load, x):
    rows = load("a.npz").test.rows
    np.testing.assert_array_equal(load("a.npz", validation_rate=0.3).test.rows, rows)
    assert set(load("a.npz", split_seed=1).test.rows) != set(rows)


def test_every_class_is_trained_on(load, rng):
    np.savez("a.npz", x=rng.normal(size=(41, 2)), y=[0] * 20 + [1] * 20 + [2])
    assert set(load("a.npz", train_rate=0.2).train.targets.values) == {0, 1, 2}


def test_an_ordered_split_trains_on_the_past(load, x):
    dataset = load("a.npz", split="ordered", validation_rate=0.25)
    assert dataset.validation.rows.tolist() == list(range(120, 160))
    assert dataset.test.rows.tolist() == list(range(160, 200))


def test_a_group_is_never_on_two_sides(load, x):
    dataset = load({"inputs": "a.npz", "group": "patient"}, validation_rate=0.2)
    patients = [set(part.rows // 7) for part in (dataset.train, dataset.validation, dataset.test)]
    assert sum(map(len, patients)) == 29
    assert abs(len(dataset.test) - 40) <= 4


@pytest.mark.parametrize("source", ["a.npz", {"inputs": "a.npz", "group": "patient"}])
@pytest.mark.parametrize("folds", [3, 29])
def test_folds_test_each_sample_once(load, x, source, folds):
    datasets = [load(source, folds=folds, options={"fold": fold}) for fold in range(folds)]
    assert sorted(np.concatenate([d.test.rows for d in datasets])) == list(range(200))
    for dataset in datasets:
        assert abs(len(dataset.test) - 200 / folds) <= 4
        assert sorted([*dataset.train.rows, *dataset.test.rows]) == list(range(200))


def test_identical_samples_stay_on_one_side(load, x):
    np.savez("a.npz", x=np.tile(x[:50], (4, 1)), y=np.arange(200) % 2)
    dataset = load("a.npz")
    assert not set(dataset.train.rows % 50) & set(dataset.test.rows % 50)
    assert len(dataset.test) == 40


def test_a_handful_of_repeated_inputs_is_split_freely(load):
    x = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (25, 1))
    np.savez("a.npz", x=x, y=x[:, 0] ^ x[:, 1])
    assert set(load("a.npz").train.rows % 4) == {0, 1, 2, 3}


def test_units_link_through_several_keys():
    keys = [np.array([0, 0, 1, 1, 2, 3]), np.array([9, 8, 8, 7, 7, 6])]
    assert link_groups(6, keys).tolist() == [0, 0, 0, 0, 0, 5]
    assert link_groups(3, [], np.array([[0, 2], [1, 2]])).tolist() == [0, 0, 0]


def test_the_audit_finds_imbalance_leaks_and_contradictions(load, x):
    np.savez("b.npz", x=x[[0, 1, 160]], y=[0, 1, 1])
    audit = "\n".join(load("a.npz", test="b.npz").audit)
    assert "0 (150), 1 (40), 2 (10)" in audit and "15.0 times" in audit
    assert "3 of the test part also in the train part" in audit
    assert "different labels: 2 samples (such as row 1 and row 1)" in audit


@pytest.mark.parametrize(
    ("config", "message"),
    [({"split": "group"}, "names none"), ({"folds": 500}, "500 parts of 200 samples")],
)
def test_impossible_splits_are_refused(load, x, config, message):
    with pytest.raises(InputError, match=message):
        load("a.npz", **config)


def samples_of(part):
    return {sample.tobytes() for sample in part.take(slice(None))}


def test_the_order_of_the_rows_does_not_move_the_split(load, x, rng):
    first = load("a.npz", validation_rate=0.2)
    order = rng.permutation(len(x))
    np.savez("b.npz", x=x[order], y=Y[order])
    second = load("b.npz", validation_rate=0.2)
    assert samples_of(second.test) == samples_of(first.test)
    assert samples_of(second.validation) == samples_of(first.validation)


@pytest.mark.parametrize("seed", range(5))
def test_a_third_more_data_keeps_most_test_samples(load, seed):
    x, y = np.random.default_rng(seed).normal(size=(400, 3)), np.arange(400) % 3
    np.savez("less.npz", x=x[100:], y=y[100:])
    np.savez("more.npz", x=x, y=y)
    before, after = samples_of(load("less.npz").test), samples_of(load("more.npz").test)
    assert len(before & after) >= 0.85 * len(before)


def test_a_group_that_gains_samples_stays_in_its_split(load, rng):
    x, patient = rng.normal(size=(300, 3)), np.arange(300) % 20
    tested = []
    for count in (200, 300):
        np.savez("a.npz", x=x[:count], y=patient[:count] % 2, patient=patient[:count])
        tested.append(set(patient[load({"inputs": "a.npz", "group": "patient"}).test.rows]))
    assert tested[0] == tested[1]


def test_the_input_size_does_not_move_the_split(load, rng):
    for index in range(40):
        (folder := Path("photos", "ab"[index % 2])).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 256, (24, 24, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    small, large = (load("photos", shape=shape).test for shape in ((8, 8, 1), (20, 20, 3)))
    assert small.names(slice(None)) == large.names(slice(None))


def test_every_class_is_tested_although_its_groups_are_large(load, rng):
    patient = np.arange(120) // 20
    np.savez("a.npz", x=rng.normal(size=(120, 3)), y=patient % 3, patient=patient)
    dataset = load({"inputs": "a.npz", "group": "patient"})
    for split in (dataset.train, dataset.test):
        assert sorted(set(patient[split.rows] % 3)) == [0, 1, 2]
    assert not set(patient[dataset.train.rows]) & set(patient[dataset.test.rows])
