"""The headline score never counts a sample that the model has learnt from."""

import json
import shutil
import warnings
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import cnnctl
from cnnctl.data.config import DataConfig
from cnnctl.data.loading import load_dataset
from cnnctl.data.tables.dates import parse_times
from cnnctl.reporting.run import draw_run
from cnnctl.runs.provenance import read_provenance
from cnnctl.tasks import task_named
from tests.project import MLP, arrays, blobs, meta


@pytest.fixture
def random():
    return np.random.default_rng(0)


def table(path="t.csv", **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    Path(path).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def configure(train, task="classification", **data):
    config = {"task": task, "data": {"train": train, **data}, "network": {"layers": MLP}}
    Path("net.json").write_text(json.dumps(config | {"training": {"epochs": 2}}))


def side(run, number):
    """The fingerprints that a run itself put on one side."""
    history = read_provenance(Path(run)).history
    own = slice(len(history.splits) - history.inherited)
    return set(history.fingerprints.cells[own][history.splits[own] == number].tolist())


def noise(rows, path="t.csv"):
    values = np.random.default_rng(1).normal(size=(300, 3)).round(3)[rows]
    table(path, a=values[:, 0], b=values[:, 1], c=values[:, 2], y=np.arange(300)[rows] % 2)


def photos(random, folder, count, changes=()):
    for index in range(count):
        coarse = Image.fromarray(random.integers(0, 200, (8, 8, 3), np.uint8))
        photo, path = coarse.resize((48, 48), Image.BICUBIC), Path(folder, "ab"[index % 2])
        path.mkdir(parents=True, exist_ok=True)
        for number, copy in enumerate([photo, *(change(photo) for change in changes)]):
            copy.save(path / f"{index}-{number}.jpg", quality=90 - 5 * number)


TABLE = {"inputs": "t.csv", "target": "y"}
CHANGES = [
    ImageOps.mirror,
    lambda photo: photo.resize((64, 64)),
    lambda photo: ImageEnhance.Brightness(photo).enhance(1.2),
]


@pytest.mark.parametrize("extra", [{}, {"validation_rate": 0.2}])
def test_a_sample_keeps_its_side_through_a_chain_of_runs(project, random, extra):
    configure(TABLE, **extra)
    splits = [set(), set(), set()]
    # The second run lacks rows that the third has again.
    for number, rows in enumerate([slice(50, 250), slice(150, 0, -1), slice(None)]):
        noise(rows)
        start = [f"network.weights=run{number - 1}/model.npz"] * bool(number)
        result = project.train(*start, out=f"run{number}")
        assert (result["test"]["leaked"], result["test"]["clean"]) == (0, None)
        for index, seen in enumerate(splits):
            seen |= side(f"run{number}", index)
    assert sum(map(len, splits)) == len(set().union(*splits)) == 300
    assert abs(result["test"]["samples"] - 60) <= 2


def test_folds_of_a_warm_start_test_only_what_was_not_learnt(project, random):
    configure(TABLE)
    noise(slice(None))
    project.train()
    result = project.train("network.weights=run", "data.folds=3", out="folds")
    assert [(each["samples"], each["leaked"]) for each in result["folds"]["scores"]] == [
        (20, 0)
    ] * 3


def test_a_model_that_has_learnt_everything_has_no_true_score(project, random):
    configure(TABLE)
    noise(slice(None))
    project.train("data.train_rate=1")
    text = project.run("train", "net.json", "--set", "network.weights=run").stdout
    assert "says nothing of new data" in text


def test_a_warm_start_resumes_after_the_earlier_run_is_gone(project, random):
    configure(TABLE)
    noise(slice(200))
    project.train(out="first")
    noise(slice(None))
    project.train("network.weights=first")
    tested = side("run", 2)
    shutil.rmtree("first")
    result = project.train("network.weights=first", "training.epochs=3", options=["--resume"])
    assert result["test"]["leaked"] == 0 and side("run", 2) == tested


def test_a_bare_model_cannot_know_its_leaks(project):
    project.config()
    project.train()
    project.train("data.split_seed=1", out="other")
    shutil.copy("run/model.npz", "bare.npz")
    shutil.copy("run/model.npz", "other/swapped.npz")
    for model in ("bare.npz", "other/swapped.npz"):
        result = project.run("evaluate", model, "data.npz", "--json")
        assert json.loads(result.stdout)["leaked"] is None and "run folder" in result.stderr
    assert "name the data" in project.refusal("evaluate", "bare.npz")
    assert project.train("network.weights=bare.npz", out="second")["test"]["leaked"] is None
    assert project.train("network.weights=second", out="third")["test"]["leaked"] is None


def test_evaluating_the_training_data_scores_the_rest_apart(project):
    project.config()
    test = project.train()["test"]
    x, y = blobs()
    np.savez("again.npz", x=x.astype(np.float32), y=y)
    scores = project.json("evaluate", "run", "again.npz")
    assert (scores["samples"], scores["leaked"], scores["clean"]["samples"]) == (150, 120, 30)
    assert scores["clean"]["loss"] == pytest.approx(test["loss"], 1e-4)


def test_near_copies_stay_on_one_side_of_every_split(project, random):
    photos(random, "all", 20, CHANGES)
    for options in ({"validation_rate": 0.2}, {"folds": 3}):
        dataset = load_dataset(
            DataConfig(train="all", **options), task_named("classification").targets
        )
        parts = filter(None, (dataset.train, dataset.validation, dataset.test))
        sets = [{name.split("-")[0] for name in part.names(slice(None))} for part in parts]
        assert sum(map(len, sets)) == 20


def test_a_given_test_part_stays_and_its_clean_score_leads(project, random, monkeypatch):
    monkeypatch.setattr("cnnctl.api.train.draw_run", draw_run)
    photos(random, "set/train", 20)
    photos(random, "set/test", 10)
    for index, change in enumerate(CHANGES):
        change(Image.open(f"set/train/a/{2 * index}-0.jpg")).save(f"set/test/a/copy{index}.png")
    configure("set")
    test = project.train()["test"]
    assert (test["samples"], test["leaked"], test["clean"]["samples"]) == (13, 3, 10)
    scores = project.json("evaluate", "run")
    assert (scores["leaked"], scores["clean"]["accuracy"]) == (3, test["clean"]["accuracy"])
    headline = f"{test['clean']['accuracy']:.2%}"
    assert project.run("evaluate", "run").stdout.startswith(f"Accuracy {headline} (95% interval")
    page = Path("run/report.html").read_text()
    assert f'class="headline">{headline}' in page and "3 leaked samples" in page
    for text in (page, json.dumps(meta("run/model.npz"))):
        assert Path.cwd().name not in text


def leaky_table(kind, random):
    count = 240
    labels, runs = random.integers(2, size=count), np.repeat(np.arange(24) % 2, 10)
    columns = {"a": random.normal(size=count).round(3), "b": random.normal(size=count).round(3)}
    start, order = datetime(2024, 1, 1), random.permutation(count)
    extra = {
        "subject": {"Patient ID": np.arange(count) // 3, "y": labels},
        "lesion": {"lesion_id": [f"L{row // 2}" for row in range(count)], "y": labels},
        "unnamed": {"tag": [f"k{row // 10}" for row in range(count)], "y": runs},
        "dates": {
            "when": [f"{start + timedelta(int(row)):%d/%m/%Y}" for row in order],
            "y": runs[order],
        },
        "seconds": {"time_s": np.arange(count) / 10, "y": runs},
        "log": {
            "a": columns["a"].cumsum().round(3),
            "b": columns["b"].cumsum().round(3),
            "y": runs,
        },
        "split": {"Usage": ["Training"] * 150 + ["PublicTest"] * 90, "y": labels},
        "flag": {"is_test": [0] * 150 + [1] * 90, "y": labels},
        "serial": {"ref": 5000 + 3 * order + random.integers(3, size=count), "y": labels},
    }
    table(**columns | extra[kind])


LEAKS = {
    "subject": ("groups", {"group": "Patient ID"}),
    "lesion": ("groups", {"group": "lesion_id"}),
    "unnamed": ("groups", {"group": "tag"}),
    "dates": ("time", {"time": "when"}),
    "seconds": ("time", {"time": "time_s"}),
    "log": ("time", {"split": "ordered"}),
    "split": ("split_column", {"split_column": "Usage"}),
    "flag": ("split_column", {"split_column": "is_test"}),
    "serial": ("serial", {"ignore": ["ref"]}),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_init_prevents_a_tables_leak_and_a_config_must_mean_it(project, random, kind, monkeypatch):
    monkeypatch.setattr("cnnctl.tasks.recipes.base.Candidate.can_cross_validate", False)
    leaky_table(kind, random)
    leak, line = LEAKS[kind]
    choices = project.json("init", "t.csv", "--target", "y")["choices"]
    data = json.loads(Path("config.json").read_text())["data"]
    assert line.items() <= (data | data["train"]).items()
    assert ("ignored" if leak == "serial" else "split") in choices
    result = project.json("train", "config.json", "--set", "training.epochs=1")
    features = meta(result["model"])["preprocessing"]["layout"]["features"]
    assert features == ["a", "b", *data["train"].get("dates", [])]
    assert result["test"]["samples"] == pytest.approx(90 if leak == "split_column" else 48, abs=2)
    assert project.json("evaluate", result["run"])["samples"] == result["test"]["samples"]

    configure(TABLE)
    message = project.refusal("train", "net.json")
    assert json.dumps(line)[1:-1] in message and f'"allow_leaks": ["{leak}"]' in message
    configure(TABLE, allow_leaks=[leak])
    project.train()


def test_the_future_is_tested_whatever_the_order_of_the_rows(project, random):
    days = random.permutation(100)
    dates = [f"{datetime(2023, 12, 1) + timedelta(int(day)):%m/%d/%y}" for day in days]
    table(date=dates, day=days / 2, y=days % 2)
    dataset = load_dataset(
        DataConfig(train=TABLE | {"time": "date"}), task_named("classification").targets
    )
    assert sorted(days[dataset.test.rows]) == list(range(80, 100))


def test_ordinary_columns_are_no_leaks(project, random):
    count = 200
    table(
        year=np.sort(random.integers(1990, 2020, count)),
        income=random.choice(900_000, count, replace=False),
        kind=random.choice(list("abcdefghijkl"), count),
        store_id=random.integers(12, size=count),
        birth_date=[f"19{row % 90 + 10}-01-01" for row in sorted(range(count))],
        time=random.integers(60, size=count),
        y=np.arange(count) // 70,
    )
    configure(TABLE)
    assert project.train()["test"]["leaked"] == 0


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31T23:00:00+02:00", "2024-01-31T22:00:00Z", "2024-02-01 00:00"],
        ["31.01.2024 09:00", "31.01.2024 10:00", "01.02.2024 08:00"],
        ["1/2/2024 11:00 AM", "1/2/2024 12:30 PM", "1/2/2024 1:00 PM"],
        ["02/01/2024", "03/01/2024", "01/02/2024"],
        ["30 Dec 2023", "2 Jan 2024", "1 Feb 2024"],
        ["9:59:59", "10:00:00.25", "10:00:00.5"],
    ],
)
def test_times_are_put_in_order(cells):
    assert (np.diff(parse_times(cells)) > 0).all()


def test_days_that_could_be_months_are_refused():
    with pytest.raises(ValueError, match="cannot be told apart"):
        parse_times(["02/01/2024", "01/03/2024", "01/02/2024", "04/01/2024"])


def test_an_autoencoder_is_not_given_the_labels(project, random):
    table(a=random.normal(size=99), is_anomaly=np.arange(99) % 9 // 8, b=random.normal(size=99))
    project.run("init", "t.csv", "--task", "autoencoder")
    assert json.loads(Path("config.json").read_text())["data"]["train"]["ignore"] == ["is_anomaly"]


def test_columns_meet_stored_weights_by_name(project, random):
    a, b, kind = *random.normal(size=(2, 60)).round(3), random.choice(["p", "r"], 60)
    table(a=a, kind=kind, b=b, y=np.arange(60) % 2)
    configure(TABLE)
    project.train()
    start = ["network.weights=run", "training.optimizer.learning_rate=1e-20"]
    table(b=b, y=np.arange(60) % 2, a=a, kind=np.where(np.arange(60) < 20, "q", kind))
    project.train(*start, out="swapped")
    old, new = (arrays(f"{run}/model.npz")["layers.0.weight"] for run in ("run", "swapped"))
    np.testing.assert_allclose(new, [old[3], old[0], old[1], 0 * old[0], old[2]], atol=1e-9)
    table(a=a, kind=kind, c=b, y=np.arange(60) % 2)
    sets = [f"--set={each}" for each in start]
    assert "differ in the columns b, c" in project.refusal("train", "net.json", *sets)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("folds", [None, 3])
def test_a_model_that_learnt_nothing_is_called_that(project, random, task, folds):
    x, y = blobs(300)
    for targets, is_idle in ((y, False), (random.permutation(y), True)):
        project.config((x, targets), task=task, data={"folds": folds}, epochs=8)
        text = project.run("train", "net.json").stdout
        assert "95% interval" in text and "baseline" in text
        assert ("no better than the baseline" in text) == is_idle


def test_copies_do_not_narrow_the_interval(project):
    x, y = blobs(spread=2)
    project.config((x, y))
    project.train()
    x, y = blobs(40, spread=2, seed=1)
    np.savez("once.npz", x=x, y=y)
    np.savez("often.npz", x=np.tile(x, (5, 1)), y=np.tile(y, 5))
    once, often = (project.json("evaluate", "run", f"{name}.npz") for name in ("once", "often"))
    assert often["accuracy_interval"] == pytest.approx(once["accuracy_interval"])


def test_python_warns_of_what_the_command_line_notes(project):
    project.config()
    with warnings.catch_warnings():
        warnings.simplefilter("error", cnnctl.CnnctlWarning)
        model = cnnctl.load(cnnctl.train("net.json").model)
        model.evaluate()
    with pytest.warns(cnnctl.CnnctlWarning, match="far outside") as caught:
        model.predict([[1e4, 0]])
    assert caught[0].filename == __file__
    with pytest.warns(cnnctl.CnnctlWarning, match="120 leaked"):
        model.evaluate("data.npz")
    with pytest.warns(cnnctl.CnnctlWarning, match="unused"):
        cnnctl.train("net.json", overrides=["data.test=data.npz", "data.train_rate=0.5"])


def test_a_row_that_names_no_image_is_refused_and_moves_no_answer(project, random):
    photos(random, "all", 10)
    names = [f"all/{'ab'[index % 2]}/{index}-0.jpg" for index in range(10)]
    table(name=names, y=np.arange(10) % 2)
    configure(TABLE | {"file": "name"})
    project.train()
    table("new.csv", name=[names[0], "", names[1]], y=[0, "", 1])
    assert "line 3: names no image" in project.refusal("predict", "run", "new.csv")
    table("new.csv", name=[*names[:2], ""], y=[0, 1, ""])
    assert len(project.json("predict", "run", "new.csv")["predictions"]) == 2
