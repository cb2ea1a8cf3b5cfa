"""What gives the target away is named or refused, and what is merely easy is not."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnctl
from cnnctl.data.shortcuts.search import ShortcutError

ROWS = 300
random = np.random.default_rng(1)
NOISE, OTHER = random.normal(size=(2, ROWS)).round(3)
LEFT = random.random(ROWS) < 0.3
RARE = np.arange(ROWS) % 25 == 0
KIND = random.integers(0, 4, ROWS)
PRICE = np.exp(random.normal(5, 0.7, ROWS)).round(2)
GRADE = random.integers(1, 8, ROWS)
REASON = random.choice(["price", "service", "moved"], ROWS)
SOME = random.random(ROWS)
DAY = [f"2024-{1 + row % 12:02}-{1 + row % 28:02}" for row in range(ROWS)]


def write_table(column, target, path="t.csv"):
    with Path(path).open("w", newline="") as file:
        rows = zip(NOISE, OTHER, column, target, strict=False)
        csv.writer(file).writerows([("a", "b", "x", "y"), *rows])
    return {"inputs": path, "target": "y"}


def write_pictures(classes, count=20):
    """Each class has a function from a picture's number to its format and size."""
    for name, describe in classes.items():
        Path("set", name).mkdir(parents=True)
        for number in range(count):
            kind, size = describe(number)
            pixels = random.integers(0, 256, (*size, 3), np.uint8)
            Image.fromarray(pixels).save(f"set/{name}/{number}.jpg", kind)
    return "set"


GIVEAWAYS = {
    "empty text": (np.where(LEFT, REASON, ""), LEFT, "classification"),
    "empty number": (np.where(LEFT, PRICE, ""), LEFT, "classification"),
    "often left blank": (np.where(LEFT & (SOME < 0.85), REASON, ""), LEFT, "classification"),
    "rare outcome": (np.where(RARE, PRICE, ""), RARE, "classification"),
    "zero": (np.where(LEFT & (SOME < 0.9), PRICE, 0), LEFT, "classification"),
    "any word": (np.where(LEFT, REASON, "still here"), LEFT, "classification"),
    "empty for one class": (np.where(KIND == 2, "", PRICE), KIND, "classification"),
    "filled for one class": (np.where(KIND == 2, REASON, "none"), KIND, "classification"),
    "class code": (np.array([7, 3, 12, 5])[KIND], KIND, "classification"),
    "class name": (np.array(list("pqrs"))[KIND], KIND, "classification"),
    "family of classes": (GRADE > 3, GRADE, "classification"),
    "label": (np.where(LEFT, REASON, ""), np.where(LEFT, "u;v", "v"), "multilabel"),
    "fault code": (np.where(LEFT, REASON, ""), np.where(LEFT, "bad", "good"), "anomaly"),
    "other units": ((PRICE * 0.92).round(1), PRICE, "regression"),
    "reciprocal": ((1000 / PRICE).round(3), PRICE, "regression"),
    "band": (np.array(["low", "mid", "high"])[np.digitize(PRICE, [100, 250])], PRICE, "regression"),
    "flag": ((PRICE > 300).astype(int), PRICE, "regression"),
    "pass mark": (np.where(GRADE > 4, "pass", "fail"), GRADE, "regression"),
    "no claim": (np.where(LEFT, REASON, ""), np.where(LEFT, PRICE, 0), "regression"),
}
HONEST = {
    "strong": (KIND + 0.3 * OTHER, KIND, "classification"),
    "strong flag": ((LEFT ^ (SOME < 0.06)).astype(int), LEFT, "classification"),
    "necessary symptom": ((LEFT | (SOME < 0.15)).astype(int), LEFT, "classification"),
    "gaps at random": (np.where(SOME < 0.5, PRICE, ""), LEFT, "classification"),
    "imbalance": (np.where(SOME < 0.02, PRICE, ""), RARE, "classification"),
    "tiny": (list("pq" * 4), list("uv" * 4), "classification"),
    "correlated": (PRICE * (1 + 0.3 * OTHER), PRICE, "regression"),
    "threshold": (10 * LEFT + SOME, LEFT, "classification"),
    "whole numbers": (10 * LEFT + GRADE, LEFT, "classification"),
    "nearly linear": (SOME, 2 * SOME + 0.01 * OTHER, "regression"),
    "a step": (LEFT.astype(int), 20 * LEFT + OTHER, "regression"),
    "overlapping kinds": (
        np.array(list("pqrs"))[KIND],
        (5 * KIND + 1.5 * OTHER).round(),
        "regression",
    ),
    "rounded": (7 * SOME, (7 * SOME).round(), "regression"),
}


@pytest.mark.parametrize("name", GIVEAWAYS)
def test_a_column_that_gives_the_target_away_is_refused_unless_allowed(load, name):
    column, target, task = GIVEAWAYS[name]
    source = write_table(column, target)
    with pytest.raises(ShortcutError, match=r'add "ignore": \["x"\] to data.train'):
        load(source, task)
    (found,) = load(source, task, allow_leaks=["shortcuts"]).shortcuts
    assert found.by == "x" and found.score > 0.75
    assert load(source | {"ignore": ["x"]}, task).shortcuts == []


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_column_is_no_shortcut(load, name):
    column, target, task = HONEST[name]
    assert load(write_table(column, target), task).shortcuts == []


def test_a_status_that_settles_every_class_is_named(load):
    status = np.where(LEFT, REASON, np.where(SOME < 0.5, "active", "paused"))
    (found,) = load(write_table(status, LEFT)).shortcuts
    assert (found.by, found.score) == ("x", 1)


def test_the_only_input_is_never_refused(load):
    source = write_table(KIND, KIND) | {"ignore": ["a", "b"]}
    assert load(source).shortcuts == []


def test_a_rare_class_at_the_end_of_a_long_table_is_sampled(load):
    rows = [f"{row},,no" for row in random.random(20_000)] + [f"{n / 7},why,yes" for n in range(20)]
    Path("t.csv").write_text("\n".join(["a,x,y", *rows]))
    with pytest.raises(ShortcutError, match='column "x" is empty'):
        load({"inputs": "t.csv", "target": "y"})


def png(number):
    return "PNG", (16, 16)


def varied(number):
    return "PNG", (20 + number, 60 - number)


@pytest.mark.parametrize(
    ("classes", "by"),
    [
        ({"a": png, "b": lambda _: ("JPEG", (16, 16))}, "format"),
        ({"a": png, "b": png, "c": lambda _: ("TIFF", (16, 16)), "d": png}, "format"),
        ({"a": varied, "b": png, "c": varied}, "size"),
        ({"a": varied, "b": lambda n: ("PNG", (90 + n, 150 + n))}, "size"),
        ({"a": varied, "b": lambda n: ("PNG", (37, 20 + n))}, "size"),
    ],
)
def test_pictures_are_refused_by_their_real_format_or_size(load, classes, by):
    with pytest.raises(ShortcutError, match=f"the pictures' {by} gives the target away"):
        load(write_pictures(classes), shape=(8, 8, 3))
    found = load("set", shape=(8, 8, 3), allow_leaks=["shortcuts"]).shortcuts
    assert [each.by for each in found] == [by]


def test_a_partial_shortcut_is_named_and_mixed_formats_are_not(load):
    def mixed(every):
        return lambda number: ("JPEG" if number % every else "PNG", (16, 16))

    write_pictures({"a": mixed(3), "b": mixed(3)}, 60)
    assert load("set", shape=(8, 8, 3)).shortcuts == []
    write_pictures({"c": png}, 60)
    (found,) = load("set", shape=(8, 8, 3)).shortcuts
    assert found.by == "format" and found.score == pytest.approx(0.83, abs=0.05)


@pytest.mark.parametrize(("good", "found"), [("PNG", ["format"]), ("JPEG", [])])
def test_faults_are_compared_with_the_good_pictures_of_the_test_part(load, good, found):
    write_pictures({"train/good": png}, 200)
    formats = {"test/good": good, "test/crack": "JPEG"}
    write_pictures({name: lambda _, kind=kind: (kind, (16, 16)) for name, kind in formats.items()})
    dataset = load("set", "anomaly", (8, 8, 3), allow_leaks=["shortcuts"])
    assert [each.by for each in dataset.shortcuts] == found


def test_init_leaves_out_and_names_a_giveaway(project):
    write_table(*GIVEAWAYS["empty text"][:2])
    result = project.json("init", "t.csv", "--target", "y", "--effort", "quick", "-o", "net.json")
    assert result["choices"]["giveaways"].startswith("x, left out since it is empty")
    assert json.loads(Path("net.json").read_text())["data"]["train"]["ignore"] == ["x"]
    assert project.train()["shortcuts"] == []


def test_init_leaves_out_a_date_that_only_one_class_has(project):
    write_table(np.where(LEFT, DAY, ""), LEFT)
    project.run("init", "t.csv", "--target", "y", "--effort", "quick", "-o", "net.json")
    assert json.loads(Path("net.json").read_text())["data"]["train"]["ignore"] == ["x"]


def test_init_takes_no_code_for_many_classes_for_a_group(project):
    classes = np.arange(ROWS) % 25
    write_table([f"k{code}" for code in classes], classes.astype(str).astype(object) + "th")
    project.run("init", "t.csv", "--target", "y", "--effort", "quick", "-o", "net.json")
    source = json.loads(Path("net.json").read_text())["data"]["train"]
    assert source["ignore"] == ["x"] and "group" not in source


def test_init_stops_for_a_format(project):
    write_pictures({"a": png, "b": lambda _: ("JPEG", (16, 16))})
    message = project.refusal("init", "set", "--input", "8,8,3", "-o", "net.json")
    assert "format" in message and "--allow-shortcuts" in message
    assert not Path("net.json").exists()


def test_an_allowed_shortcut_stands_beside_the_headline():
    data = {"train": write_table(*GIVEAWAYS["empty text"][:2]), "allow_leaks": ["shortcuts"]}
    config = {"data": data, "network": {"layers": [{"type": "dense"}]}, "training": {"epochs": 1}}
    with pytest.warns(cnnctl.CnnctlWarning) as warnings:
        result = cnnctl.train(config, out="run")
    assert result.shortcuts == [{"by": "x", "score": 1}]
    assert json.loads(Path("run/result.json").read_text())["shortcuts"] == result.shortcuts
    assert any("x (100%)" in str(each.message) for each in warnings)
    assert "x (100%)" in result.report.read_text("utf-8")
