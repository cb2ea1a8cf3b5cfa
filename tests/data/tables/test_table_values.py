"""A table's values are read as they were written, or refused."""

from pathlib import Path

import numpy as np
import pytest

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.config import SourceConfig
from cnnctl.data.opening import open_source
from cnnctl.data.tables.column import Column
from cnnctl.tasks.regression import Regression
from tests.data.held_out import load_held_out, load_labelled


def written(header, rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in [header.split(","), *rows])


def labelled(cells, delimiter=","):
    return written("x,kind", [(cell, "ab"[i % 2]) for i, cell in enumerate(cells)], delimiter)


def first_inputs(samples):
    return samples[:, 0].tolist()


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("tags", [["1,2", "2,3", "3,4"], ["1,2", "3,4"], ["1,2,3", "4", "2,5"]])
def test_lists_of_tags_do_not_change_the_decimal_mark(table, predict, delimiter, tags):
    rows = [(f"{1.001 + i / 8:.3f}", f'"{tags[i % len(tags)]}"') for i in range(30)]
    dataset = table(written("ph,tags", rows, delimiter), "multilabel")
    assert dataset.train.array[0, 0] == 1.001
    assert dataset.preprocessing.targets.names[:4] == ["1", "2", "3", "4"]
    assert first_inputs(predict(dataset, 'ph,tags\n2.125,"1,2"\n')[0]) == [2.125]


def test_each_column_has_its_own_mark(table, predict):
    dataset = table("a;b;y\n1.5;2,5;0,5\n1.250;1,250;1,125\n", "regression")
    assert dataset.train.array.tolist() == [[1.5, 2.5], [1.25, 1.25]]
    assert predict(dataset, "b;a\n1,125;1.125\n")[0].tolist() == [[1.125, 1.125]]
    Path("new.csv").write_text("a;b;y\n1.5;2;1,125\n")
    part = load_labelled(dataset.preprocessing, Path("new.csv"))
    assert Regression.postprocessing(dataset.preprocessing).values(
        part.targets.values
    ).tolist() == [[1.125]]


def test_the_mark_may_show_only_in_the_last_row(table):
    dataset = table(labelled(["1,125"] * 12_000 + ["2,5"], ";"))
    assert first_inputs(dataset.train.array[-2:]) == [1.125, 2.5]


@pytest.mark.parametrize(
    ("delimiter", "cells", "text", "expected"),
    [
        (";", ["1,5", "2,25"], "x\n1,125\n", [1.125]),
        (";", ["1,5", "2,25"], "x\n1.125\n", [1125]),
        (";", ["1,5", "2,25"], "x\n1.125\n2.5\n", [1.125, 2.5]),
        (",", ["1.5", "2.25"], "x\n1,125\n2,5\n", [1.125, 2.5]),
        (",", ["1.5", "2.25"], "x\n1.5\n2,5\n", [1.5, 2.5]),
        (",", ["1.5", "2.25"], 'x,note\n1.125,"2,5"\n', [1.125]),
        (",", ["1.5", "2.25"], "x;id\n1,125;7\n", None),
        ("\t", ["1", "2"], "x\tid\n1,125\t7\n", None),
    ],
)
def test_the_mark_at_prediction(table, predict, delimiter, cells, text, expected):
    dataset = table(labelled(cells, delimiter))
    if expected:
        assert first_inputs(predict(dataset, text)[0]) == expected
    else:
        with pytest.raises(InputError, match=r"line 2.*decimals or thousands"):
            predict(dataset, text)


@pytest.mark.parametrize(
    ("cells", "new", "expected"),
    [
        (["10", "95"], "90%", None),
        (["10%", "95%"], "90", None),
        (["10%", "95%", "0"], "90 %\n0", [0.9, 0]),
        (["0.1", "0.95"], "90%", [0.9]),
        (["0.1", "0.95"], "0.5%", None),
        (["0.1", "0.95"], "90%\n90", None),
    ],
)
def test_percentages_agree_with_training_or_are_refused(table, predict, cells, new, expected):
    dataset = table(labelled(cells))
    if expected:
        assert first_inputs(predict(dataset, f"x\n{new}\n")[0]) == expected
    else:
        with pytest.raises(InputError, match=r"line 2.*% sign"):
            predict(dataset, f"x\n{new}\n")


def test_percentages_are_not_mixed_in_a_column_or_a_target(table):
    for cells in (["10", "20", "30%", "40"], ["10%", "20%", "30", "40%"]):
        with pytest.raises(InputError, match=r"line 4.*% sign"):
            table(labelled(cells))
    Path("new.csv").write_text("x,y\n1,90\n")
    with pytest.raises(InputError, match=r"column 'y' holds '90'.*% sign"):
        load_labelled(table("x,y\n1,10%\n2,90%\n", "regression").preprocessing, Path("new.csv"))


def test_case_parts_symbols_but_not_words(table, predict):
    cells = ["mW", "MW", "Yes", "Yes", "YES", "yes.", "Aa", "aa", "5 mV", "No", "NO", "No"]
    dataset = table(labelled(cells))
    categories = ["5 mV", "Aa", "aa", "MW", "mW", "No", "Yes"]
    assert dataset.preprocessing.feature_names == [f"x={name}" for name in categories]
    samples = predict(dataset, "x\nmW\nMW\nyes\nmw\n5 MV\n5 mV\n")[0]
    assert [np.flatnonzero(row).tolist() for row in samples] == [[4], [3], [6], [], [], [0]]


def test_categories_that_were_stored_folded_match_any_case():
    assert list(map(Column(name="x", categories=["mw"]).coder(), ["mW", "MW"])) == [0, 0]


@pytest.mark.parametrize(
    ("first", "is_header"),
    [
        ("1990,2000,2015,kind", True),
        ("1990,2000,2015,2020", True),
        ("0,1,2,kind", True),
        ("400,410.5,433,470,520,600,kind", True),
        ("0,1,2,a", False),
        ("1,2,3,4,5,6,a", False),
        ("3,1,2,0", False),
        ("0,1,2,3", None),
        ("3,1O,2,a", None),
    ],
)
def test_a_first_row_of_numbers(table, rng, first, is_header):
    *numbers, last = first.split(",")
    kinds = ["0", "3"] if last.isdecimal() else ["a", "b"]
    rows = [[*rng.choice([0, 3, 5, 9], len(numbers)), kinds[i % 2]] for i in range(20)]
    if is_header is None:
        with pytest.raises(InputError, match=r"line 1: .*a header or a sample"):
            table(written(first, rows))
    else:
        assert len(table(written(first, rows)).train) == 21 - is_header


def test_years_are_a_header_above_numbers_of_their_size(table, rng):
    text = written("1990,2000,2010", rng.integers(500, 4000, (30, 3)))
    assert table(text, "regression").preprocessing.feature_names == ["1990", "2000"]


def test_a_model_trained_without_a_header_answers_the_first_row(table, predict):
    dataset = table("5,3,4,a\n1,7,2,b\n")
    assert predict(dataset, "0,1,2\n5,3,4\n")[1] == ["0", "1"]


def sales(rng, count=30):
    units, prices = rng.integers(1, 20, count), rng.uniform(5, 90, count).round(2)
    return [["NSEW"[i % 4], units[i], prices[i]] for i in range(count)]


def summary(label, rows, function=np.sum):
    return [label, *function([row[1:] for row in rows], axis=0).round(2)]


CLOSINGS = {
    "unlabelled": lambda rows: [summary("", rows)],
    "foreign": lambda rows: [summary("合計", rows)],
    "one column": lambda rows: [["Summe", "", summary("", rows)[2]]],
    "among numbers": lambda rows: [["", "Итого", summary("", rows)[2]]],
    "mean": lambda rows: [summary("Moyenne", rows, np.mean)],
    "several": lambda rows: [
        summary("Min", rows, np.min),
        summary("Σ", rows),
        summary("Std", rows, np.std),
        ["Quelle: Amt", "", ""],
    ],
}
DOUBTFUL_CLOSINGS = {
    "out of date": lambda rows: [summary("Total", rows[1:])],
    "below an unknown summary": lambda rows: [summary("Ø", rows, np.mean), summary("Σ", rows)],
    "above a sample": lambda rows: [summary("", rows), ["N", 3, 20.5]],
}


@pytest.mark.parametrize("closing", DOUBTFUL_CLOSINGS)
def test_a_doubtful_total_is_refused_in_training_and_answered_later(table, predict, rng, closing):
    rows = sales(rng)
    every = [*rows, *DOUBTFUL_CLOSINGS[closing](rows)]
    with pytest.raises(InputError, match=r"line 3[23]: this row seems to sum up others"):
        table(written("region,units,sales", every), "regression")
    dataset = table(written("region,units,sales", rows), "regression")
    assert len(predict(dataset, written("region,units,sales", every))[0]) == len(every)


@pytest.mark.parametrize("cells", [6, 8000])
@pytest.mark.parametrize("closing", CLOSINGS)
def test_closing_rows_are_no_samples(table, predict, rng, monkeypatch, closing, cells):
    monkeypatch.setattr("cnnctl.data.tables.formats.delimited.MAX_BLOCK_CHARACTERS", cells)
    rows = sales(rng)
    text = written("region,units,sales", [*rows, ["", "", ""], *CLOSINGS[closing](rows)])
    dataset = table(text, "regression", train_rate=0.8)
    assert len(dataset.train) + len(dataset.test) == 30
    assert len(load_held_out(dataset.preprocessing, dataset.held_out)) == len(dataset.test)
    assert predict(dataset, text)[1] == [str(row) for row in range(30)]


def test_subtotals_and_an_opening_total_are_no_samples(table, rng):
    rows = sales(rng)
    parts = [rows[:4], rows[4:5], rows[5:20], rows[20:]]
    sections = [row for part in parts for row in [*part, summary("Zwischensumme", part)]]
    for lines in (sections, [*sections, summary("", rows)], [summary("World", rows), *rows]):
        assert len(table(written("region,units,sales", lines), "regression").train) == 30


@pytest.mark.parametrize(
    "rows",
    [
        [(1, 10), (2, 20), (3, 30)],
        [(2**i, 2**i) for i in (0, *range(12))],
        [(x, y) for x in (100, 300) for y in (2000, 5000)] * 3 + [(200, 3500)],
        [("Shell", 30), ("BP", 21), ("Eni", 12), ("Total", 25)],
        [(0, 0), (0, 1), (1, 0), (1, 1)],
    ],
)
def test_samples_that_resemble_totals_are_kept(table, rows):
    assert len(table(written("x,y", rows), "regression").train) == len(rows)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n9\n\n1\n\n\n", [9, 3, 1]),
        ('x\n\n9\n""\n1\n', [3, 9, 3, 1]),
        ("x\r\r\n9\r\r\n1\r\r\n", [9, 1]),
        ("Title,\n,\nx,id\n9,p\n,\n\n1,q\n,\n", [9, 3, 1]),
        ("x\n" + "\n" * 9000 + "1\n" + "\n" * 9000, [3] * 9000 + [1]),
    ],
    ids=range(5),
)
def test_answers_keep_the_positions_of_their_rows(table, predict, text, expected):
    samples, names, _ = predict(table(labelled([2, 4])), text)
    assert first_inputs(samples) == expected
    assert names == [str(row) for row in range(len(expected))]


def test_a_row_has_one_identity_in_any_file():
    def identities(text):
        Path("t.csv").write_text(text)
        opened = open_source(
            SourceConfig(inputs="t.csv", target="y"), Regression.targets, Reporter()
        )
        return opened.splits["train"].inputs.identities.tolist()

    row, swapped = identities("a,b,c,y\n1,2.5,Red,0\n2.5,1,Red,0\n")
    assert row != swapped
    assert identities("y;c;none;b;a\n1;7;;3;4\n1;red;;2,50;1,0\n")[1] == row


def test_training_rows_know_the_numbers_that_predict_gives_them():
    Path("t.csv").write_text("a,y\n1,1\n,\n2,\n3,3\n")
    source = SourceConfig(inputs="t.csv", target="y", missing_targets="drop")
    opened = open_source(source, Regression.targets, Reporter())
    assert opened.splits["train"].inputs.numbers.tolist() == [0, 3]


def test_an_exponent_shows_that_its_point_is_a_decimal_mark(table):
    dataset = table("a;b;y\n6.902e-01;1.250;u\nNA;2.500;v\n")
    assert dataset.train.array[0].tolist() == [0.6902, 1.25]
