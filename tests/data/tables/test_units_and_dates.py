import json
import math
import re
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

from cnnctl.core.errors import InputError
from tests.data.tables.saving import as_text


def column(cells, name="x"):
    return as_text([[name, "n", "k"], *([c, i % 3, "ab"[i % 2]] for i, c in enumerate(cells))])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["6.7 kg", "-3 KG", "1,200.5kg", "0"], [6.7, -3, 1200.5, 0]),
        (["20 °C", "21,5 °C", "-4°C"], [20, 21.5, -4]),
        (["12km/h", "30 km/h", "7 km/h"], [12, 30, 7]),
        (["5 sq ft", "6.5 sq ft"], [5, 6.5]),
        (["1 year", "2 years", "5 years"], [1, 2, 5]),
        (["EUR 60", "(1.60 EUR)", "-€3", "4", "€ -"], [60, -1.6, -3, 4, 0]),
        (["(5)", "(1,234.5)", "$ (2.00)", "7"], [-5, -1234.5, -2, 7]),
        (["246.3-", "15-", "\uff11\uff0e\uff15"], [-246.3, -15, 1.5]),
    ],
)
def test_numbers_with_units(table, cells, values):
    assert table(column(cells)).train.array[:, 0].tolist() == values


@pytest.mark.parametrize(
    "cells",
    [["2WD", "4WD"], ["1st", "2nd", "4th"], ["A1", "A2"], ["512 MB", "1 GB"], ["1.2.3", "1.2.4"]],
)
def test_codes_stay_categories(table, cells):
    assert set(table(column(cells)).preprocessing.columns[0].categories) == set(cells)


@pytest.mark.parametrize(
    ("unit", "odd"), [("kg", "300 g"), ("kg", "300"), ("mW", "3 MW"), ("€", "$3"), ("EUR", "3 USD")]
)
def test_mixed_units_are_refused(table, unit, odd):
    with pytest.raises(InputError, match=f"line 42: .*the column is in {unit}; write all in one"):
        table(column([*(f"{index}.5 {unit}" for index in range(40)), odd]))


def test_new_rows_must_have_the_unit_of_training_or_none(table, predict):
    dataset = table(column(["1.5 kg", "2 kg", "4 kg"]))
    samples, _, source = predict(dataset, column(["3"]))
    assert samples[0, 0] == 3 and "taken to be in kg" in source.reporter.lines[0]
    with pytest.raises(InputError, match="'3 lb', but the column is in kg"):
        predict(dataset, column(["3 lb"]))


BARE = [str(index % 7 + 2) for index in range(12_000)]
"""More than one block of a table that is streamed."""


@pytest.mark.parametrize("start", [BARE, [""] * len(BARE)])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_currencies_that_come_late_are_not_mixed(table, start, encoding):
    with pytest.raises(InputError, match=r"line 12003: .*'£4', but the column is in €"):
        table(column([*start, "€3", "£4", "€5"]).encode(encoding))


def test_a_currency_that_comes_late_is_the_columns(table, predict):
    dataset = table(column([*BARE[:1100], "€3"]))
    assert predict(dataset, column([*BARE, "€9"]), rows=5000)[0][-1, 0] == 9
    with pytest.raises(InputError, match=r"line 12002: .*'\$9', but the column is in €"):
        predict(dataset, column([*BARE, "$9"]), rows=5000)
    with pytest.raises(InputError, match=r"line 12003: .*'£4', but the column is in €"):
        predict(table(column(BARE[:9])), column([*BARE, "€3", "£4"]), rows=5000)


@pytest.mark.parametrize("gap", ["", "NA"])
def test_a_unit_is_found_below_missing_values(table, predict, gap):
    text = column([*[gap] * len(BARE), "1.5 kg", "2.5 kg"])
    dataset = table(text)
    assert predict(dataset, text, rows=5000)[0][-3:, 0].tolist() == [2, 1.5, 2.5]


@pytest.mark.parametrize("count", [1, 2000])
def test_a_unit_below_bare_numbers_is_refused(table, count):
    with pytest.raises(InputError, match=r"line 1102: column 'x' holds '0\.5 kg'"):
        table(column([*BARE[:1100], *(f"{index % 50}.5 kg" for index in range(count))]))


def test_infinity_is_missing_and_said_to_be(table):
    dataset = table(column(["1", "Infinity", "-inf", "", "3"]))
    assert dataset.train.array[:, 0].tolist() == [1, 2, 2, 2, 3]
    assert "Infinity counts as missing in x (2)" in dataset.notices[0]


def test_a_date_gives_its_calendar(table, predict):
    days = [f"{date(2021, 1, 1) + timedelta(3 * i)} {i % 24:02}:00" for i in range(300)]
    dataset = table(column(days))
    samples = predict(dataset, column(["2024-03-02T06:00:00+09:00", "2 March 2024 6:00 am", ""]))[0]
    features = dict(zip(dataset.preprocessing.feature_names, samples[0], strict=True))
    angle = 2 * math.pi * 19784.25 / 365.2425
    expected = {"days": 19784.25, "day_sin": 1, "saturday": 1, "day_of_month": 2, "march": 1}
    expected |= {"year_sin": math.sin(angle), "year_cos": math.cos(angle)}
    found = {name[2:]: value for name, value in features.items() if abs(value) > 1e-9}
    assert found == pytest.approx(expected)
    np.testing.assert_array_equal(samples[1, :-1], samples[0, :-1])
    np.testing.assert_allclose(samples[2, :-1], dataset.train.array[:, :-1].mean(axis=0), atol=1e-9)


def test_day_and_month_are_never_guessed(table, predict):
    unclear = column(["03/01/1970", "01/02/1970", "02/01/1970"])
    with pytest.raises(InputError, match=r"column 'x'.*cannot be told apart.*day_first"):
        table(unclear)
    with pytest.raises(InputError, match=r"line 3.*'01/14/1970' is no date with the day first"):
        table(column(["13/01/1970", "01/14/1970", "02/01/1970"]))
    dataset = table(unclear, day_first=False)
    assert dataset.train.array[:, 0].tolist() == [59, 1, 31]
    assert predict(dataset, column(["01/03/1970"]))[0][:, 0].tolist() == [2]
    assert predict(dataset, column(["01/03/1970", "13/01/1970"]))[0][:, 0].tolist() == [59, 12]
    with pytest.raises(InputError, match="cannot be told apart"):
        predict(table(column(["1970-01-03", "1970-01-09"])), unclear)


@pytest.mark.parametrize(
    "form", ["%a %b %d 00:00:00 UTC %Y", "%d%b%Y", "%m/%Y", "%b %Y", "%Y年%m月%d日", "%d. %m. %Y"]
)
def test_rarer_spellings_of_dates(table, form):
    days = [date(1970, month, 1) for month in (1, 3, 2)]
    # Windows passes the whole form through its code page.
    cells = [re.sub("%.", lambda code, day=day: day.strftime(code[0]), form) for day in days]
    assert table(column(cells)).train.array[:, 0].tolist() == [0, 59, 31]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["24-01-15", "24-01-16", "24-02-17"], "may start with the year"),
        (["2024-11-01", "2024-12-01", "13/01/2024", "14/01/2024"], "swapped their days and months"),
    ],
)
def test_dates_that_would_be_misread_are_refused(table, cells, message):
    with pytest.raises(InputError, match=message):
        table(column(cells))


@pytest.fixture
def init(project, monkeypatch):
    monkeypatch.setattr("cnnctl.tasks.recipes.base.Candidate.can_cross_validate", False)

    def init(days, targets, *options):
        noise = np.random.default_rng(0).normal(size=len(days)).round(2)
        Path("t.csv").write_text(
            as_text([["day", "x", "y"], *zip(days, noise, targets, strict=True)])
        )
        Path("config.json").unlink(missing_ok=True)
        choices = project.json("init", "t.csv", "--target", "y", *options)["choices"]
        return choices, json.loads(Path("config.json").read_text())["data"]["train"]

    return init


DAYS = [date(2023, 1, 1) + timedelta(index) for index in range(120)]


def test_the_time_orders_the_split_and_is_an_input(project, init):
    source = init(DAYS, [f"{10 + 10 * (day.weekday() > 4) + day.day % 3} EUR" for day in DAYS])[1]
    assert (source["time"], source["dates"]) == ("day", ["day"])
    result = project.json("train", "config.json")
    assert result["test"]["rmse"] < 0.6 * result["test"]["baseline_rmse"]
    onnx = pytest.importorskip("onnx")
    project.run("export", result["run"], "-o", "m.onnx")
    facts = {each.key: each.value for each in onnx.load("m.onnx").metadata_props}
    assert "day:sunday" in json.loads(facts["features"])
    assert json.loads(facts["calendar"])["sunday"] == "1 on a Sunday, else 0"
    assert json.loads(facts["units"]) == {"y": "EUR"}


def test_dates_that_give_the_target_away_are_no_input(project, init):
    choices, source = init(DAYS, ["a"] * 60 + ["b"] * 60)
    assert "dates" not in source and "give the target away" in choices["unused dates"]
    assert "give the target away" in project.refusal(
        "train", "config.json", '--set=data.train.dates=["day"]'
    )
    assert init(["", *DAYS[1:]], ["ab"[i // 10 % 2] for i in range(120)])[1]["ignore"] == ["day"]


def test_a_run_that_took_units_as_categories_resumes(project, monkeypatch):
    Path("t.csv").write_text(column([f"{12 * (1 + index % 4)} months" for index in range(40)]))
    project.config(data={"train": {"inputs": "t.csv", "target": "k"}})
    with monkeypatch.context() as patch:
        patch.setattr("cnnctl.data.tables.notation.column_unit", lambda amounts: None)
        project.train()
    for epochs in (5, 6):
        assert project.train(f"training.epochs={epochs}", options=["--resume"])["epochs"] == epochs


def test_init_says_when_it_cannot_tell_day_from_month(init):
    days = [f"{1 + i * 5 % 12}/{1 + i * 3 % 11}/2023" for i in range(60)]
    labels = np.random.default_rng(1).choice(["a", "b"], 60)
    choices, source = init(days, labels)
    assert source["ignore"] == ["day"] and "--day-first" in choices["unused dates"]
    source = init(days, labels, "--month-first")[1]
    assert (source["dates"], source["day_first"]) == (["day"], False)


@pytest.mark.parametrize(("visits_apart", "has_time"), [(1, True), (60, False)])
def test_brief_groups_that_drift_are_also_split_by_time(project, visits_apart, has_time):
    noise = np.random.default_rng(0).normal(size=120).round(2)
    patients = [index // 2 if visits_apart == 1 else index % 60 for index in range(120)]
    rows = zip(DAYS, patients, noise, ("ab"[index // 20 % 2] for index in range(120)), strict=True)
    Path("t.csv").write_text(as_text([["day", "patient", "x", "y"], *rows]))
    project.run("init", "t.csv", "--target", "y", "--effort", "quick")
    source = json.loads(Path("config.json").read_text())["data"]["train"]
    assert (source["group"], "time" in source) == ("patient", has_time)
