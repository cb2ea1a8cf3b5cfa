import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import cnnctl
from cnnctl.api import init as job
from cnnctl.cli.main import main
from cnnctl.drafting import trials
from cnnctl.tasks.choice import task_for_values
from cnnctl.tasks.recipes import backbones, tables
from tests.project import slashed


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setattr(job, "TIMED_SECONDS", 0)
    monkeypatch.setattr(backbones.BackboneOption, "available", lambda *_: [])  # never a download
    monkeypatch.setattr(trials, "ENOUGH_SCORED", 30)


@pytest.fixture
def no_trials(monkeypatch):
    monkeypatch.setattr(tables, "MAX_MULTIPLICATIONS_TO_TRY", 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(*arguments):
    return CliRunner().invoke(main, ["init", *arguments], catch_exceptions=False)


def init(*arguments, output="config.json"):
    result = run(*arguments, "-o", output)
    assert result.exit_code == 0, result.output
    return json.loads(Path(output).read_text())


def write_table(name, /, **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def write_images(rng, names, size=(16, 16)):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)).save(name)


def smooth(rng, shape, axes):
    values = rng.normal(size=shape)
    for axis in axes * 4:
        values = values + np.roll(values, 1, axis)
    return values


@pytest.mark.parametrize(
    ("targets", "are_codes", "task"),
    [
        (["cat", "dog", "Paris, France"], False, "classification"),
        (["red;round", "red", "round"], False, "multilabel"),
        (["red,round", "red", "round,flat"], False, "multilabel"),
        (["Yes", "Yes, often", "No"], False, "classification"),
        (["red|round", "red|flat"], False, "multilabel"),
        ([3, 4, 8] * 5, False, "classification"),
        ([*range(1, 53)] * 2, False, "classification"),
        ([*range(30)] * 2 + [7] * 20, True, "classification"),
        ([*range(30)] * 2 + [7] * 20, False, "regression"),
        ([1.5, 2, 2.5] * 5, False, "regression"),
        ([120, 310, 95, 440], False, "regression"),
        ([[0, 1], [1, 0]], False, "classification"),
        ([[0, 1], [1, 1]], False, "multilabel"),
        ([[0, 2], [1, 1]], False, "regression"),
    ],
)
def test_the_task_is_told_from_the_targets(targets, are_codes, task):
    assert task_for_values(np.array(targets).reshape(len(targets), -1), are_codes)[0] == task


def test_a_table_without_a_target_lists_its_columns():
    write_table("t.csv", size=[1, 2], kind=["a", "b"])
    result = run("t.csv")
    assert result.exit_code == 2 and not Path("config.json").exists()
    assert "--target" in result.stderr and "kind: a | b" in result.stderr


def test_nothing_is_overwritten():
    Path("config.json").write_text("mine")
    Path("throws.csv").write_text("mine")
    assert run("throws.csv").exit_code == run("--example", "throws", "-o", "b.json").exit_code == 2
    assert Path("config.json").read_text() == Path("throws.csv").read_text() == "mine"


def test_each_column_gets_its_use(rng, no_trials):
    count = 120
    write_table(
        "t.csv",
        RowNumber=range(count),
        OrderID=rng.integers(10**6, size=count),
        name=[f"item {index}" for index in range(count)],
        patient_id=np.arange(count) // 4,
        store_id=np.arange(count) % 3,
        doors=rng.choice(["2", "4", "5more"], count),
        year=range(1900, 1900 + count),
        width=rng.permutation(1000)[:count],
        price=["", *rng.normal(size=count - 1)],
    )
    config = init("t.csv", "--target", "price", output="project/config.json")
    assert config["task"] == "regression"
    assert config["data"]["train"] == {
        "inputs": "../t.csv",
        "target": "price",
        "missing_targets": "drop",
        "ignore": ["RowNumber", "OrderID", "name"],
        "text": ["store_id", "doors"],
        "group": "patient_id",
    }


def test_noise_is_regularised_more_than_an_exact_function(rng):
    x = rng.uniform(-3, 3, (150, 2))
    np.savez("exact.npz", x=x, y=np.sin(2 * x[:, 0]))
    np.savez("noisy.npz", x=x, y=x[:, 0] + 2 * rng.normal(size=150))
    exact, noisy = (init(f"{name}.npz", output=name) for name in ("exact", "noisy"))
    assert exact["training"]["optimizer"]["weight_decay"] < 1
    assert noisy["network"]["layers"] == [{"type": "dense"}]
    assert cnnctl.train("exact").test["r2"] > 0.95


def test_a_class_that_swamps_the_others_counts_less(rng, no_trials):
    np.savez("a.npz", x=rng.normal(size=(260, 3)), y=["ok"] * 250 + ["fault"] * 10)
    assert init("a.npz")["training"]["loss"] == {"class_weights": {"ok": 0.2}}


@pytest.mark.parametrize(
    ("stored", "axes", "shape", "order"),
    [
        ((144,), (), [144], None),
        ((144,), (1,), [144, 1], None),
        ((12, 12), (1, 2), [12, 12, 1], None),
        ((12, 12, 3), (1, 2), [12, 12, 3], "last"),
        ((3, 12, 12), (2, 3), [12, 12, 3], "first"),
    ],
)
def test_flat_rows_take_the_shape_that_they_show(rng, no_trials, stored, axes, shape, order):
    np.savez("a.npz", x=smooth(rng, (80, *stored), axes).reshape(80, -1), y=np.arange(80) % 2)
    config = init("a.npz")
    assert (config["network"]["input"], config["data"].get("channels")) == (shape, order)


@pytest.mark.parametrize("task", ["classification", "regression", "autoencoder"])
@pytest.mark.parametrize(
    "shape", [(1,), (5, 2), (3000, 1), (2, 3, 1), (16, 200, 1), (33, 31, 3), (120, 120, 3)]
)
def test_every_shape_gets_a_network_that_fits(rng, no_trials, task, shape):
    np.savez("a.npz", x=rng.normal(size=(5, *shape)), y=np.arange(5) % 2)
    config = init("a.npz", "--task", task, "--input", ",".join(map(str, shape)))
    assert config["network"]["input"] == list(shape)
    kinds = {step["type"] for step in config["data"].get("augment", [])}
    assert kinds <= ({"pad_crop"} if task == "classification" else set())


def test_images_are_found_by_the_table_beside_them(rng):
    for folder in ("test", "train"):
        write_images(rng, [f"set/{folder}/{index}.png" for index in range(1, 11)])
    write_table("set/trainLabels.csv", id=range(1, 11), label=["a", "b"] * 5)
    assert init("set", "--target", "label")["data"]["train"] == {
        "inputs": "set/trainLabels.csv",
        "target": "label",
        "file": "id",
        "folder": "set/train",
    }


def test_a_few_unreadable_images_are_named_and_skipped(rng):
    write_images(rng, [f"set/{index % 2}/{index}.png" for index in range(12)])
    Path("set/0/bad.jpg").touch()
    result = run("set")
    assert "0/bad.jpg" in result.stderr and "skipped" in result.stdout
    assert json.loads(Path("config.json").read_text())["data"]["skip_unreadable"] is True


@pytest.mark.parametrize(
    ("name", "score", "least"),
    [("shapes", "accuracy", 0.8), ("spirals", "accuracy", 0.95), ("throws", "r2", 0.95)],
)
def test_examples_train_as_they_are_written(name, score, least):
    init("--example", name, output="try/config.json")
    shorter = ["training.epochs=5"] if name == "shapes" else []
    assert cnnctl.train("try/config.json", overrides=shorter).test[score] > least


@pytest.mark.parametrize(
    ("folders", "chosen"),
    [
        ({"test": range(12), "work": range(12)}, "set/work"),
        ({"masks": range(12), "photos": range(12)}, "set/photos"),
        ({"part_1": range(11), "part_2": [11]}, "set"),
        ({"part_1": range(6), "part_2": range(6, 12)}, "set"),
        ({"left": range(12), "right": range(12)}, None),
    ],
)
def test_labels_are_never_joined_to_a_folder_by_chance(rng, folders, chosen):
    write_images(rng, [f"set/{name}/{i}.png" for name, held in folders.items() for i in held])
    write_table("set/labels.csv", id=range(12), age=range(0, 24, 2), label=["a", "b"] * 6)
    result = run("set/labels.csv", "--target", "label")
    if chosen:
        assert json.loads(Path("config.json").read_text())["data"]["train"]["folder"] == chosen
        assert "age (the images are the input)" in result.stdout
    else:
        assert result.exit_code == 2 and "set/left" in slashed(result.stderr)


def test_a_table_whose_images_are_elsewhere_says_so():
    write_table("t.csv", file=["a.png", "b.png"], label=["a", "b"])
    assert "names images, such as a.png" in run("t.csv", "--target", "label").stderr


def test_row_numbers_and_mixed_columns_are_left_out_for_their_own_reasons(rng, no_trials):
    columns = {
        "": [*range(30), *range(30)],
        "sample_no": range(100, 280, 3),
        "number of visits": range(1000, 1420, 7),
        "lead": ["<0.5"] * 6 + list(rng.normal(size=54)),
        "ratio": ["#DIV/0!"] * 6 + list(rng.normal(size=54)),
        "price": ["-"] * 6 + list(rng.normal(size=54)),
    }
    write_table("t.csv", **columns)
    assert "lead (<0.5): numbers mixed with text" in run("t.csv", "--target", "price").stdout
    config = json.loads(Path("config.json").read_text())
    assert (config["task"], config["data"]["train"]["missing_targets"]) == ("regression", "drop")
    assert config["data"]["train"]["ignore"] == ["column 0", "sample_no", "lead"]


def test_related_features_in_different_units_are_no_signal(rng, no_trials):
    np.savez("a.npz", x=smooth(rng, (80, 40), (1,)) * ([1, 1000] * 20), y=np.arange(80) % 2)
    assert init("a.npz")["network"]["input"] == [40]
