from pathlib import Path

import numpy as np
import pytest

from cnnctl.core.errors import InputError
from tests.data.held_out import load_held_out, load_labelled

CLEAN = """\
size,weight,colour,kind
1.5,10,red,a
2.5,1200,blue,b
3.25,30,red,a
4.5,-40,blue,b
5.5,50,red,a
6.5,60,blue,b
"""
NUMBERS = [[1.5, 10], [2.5, 1200], [3.25, 30], [4.5, -40], [5.5, 50], [6.5, 60]]
EXPECTED = np.column_stack([NUMBERS, np.arange(6) % 2, 1 - np.arange(6) % 2])
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1200", "1.200"),
    "quoted thousands": CLEAN.replace("1200", '"$1,200.00"').replace("-", "−"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "bare cr": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("b\n", "b\n\n,,,\n"),
    "title": "Parts, as measured in May\n\n" + CLEAN,
    "spreadsheet title": "Parts;;;\nExported;2024;;\n;;;\n" + GERMAN,
    "units row": CLEAN.replace("kind\n", "kind\ncm,kg,-,-\n"),
    "sparse units row": CLEAN.replace("kind\n", "kind\n-,$,,\n"),
    "negative amount": CLEAN.replace("-40", "(40.00)"),
    "row of totals": CLEAN + "Total,1310,,\n",
    "other spellings": CLEAN.replace("10,red", "10,Red.").replace("30,red", "30,RED"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "no header": CLEAN.partition("\n")[2],
    "counts above bare data": "6,parts\n" + CLEAN.partition("\n")[2],
    "numbered header": "0,1,2,3\n" + CLEAN.partition("\n")[2],
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_same_data(table, form):
    dataset = table(SAVED_AS[form])
    np.testing.assert_array_equal(dataset.train.array, EXPECTED)
    assert dataset.train.targets.values.tolist() == [0, 1] * 3


def test_options_override_what_is_detected(table):
    text = ("one,two,three,four\n" + CLEAN).replace(",", ":").replace("red", "rosé")
    options = {"delimiter": ":", "skip_rows": 1, "header": True, "encoding": "cp1252"}
    dataset = table(text.encode("cp1252"), **options)
    assert dataset.preprocessing.feature_names == ["size", "weight", "colour=blue", "colour=rosé"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("30,red", "30"), "line 4: has 3 cells"),
        (CLEAN.replace("30,red", "3,0,red"), "line 4: has 5 cells"),
        (CLEAN.partition("\n")[2].replace("10,", ""), "line 1: has 3 cells"),
        (CLEAN.replace("30", "3O"), "line 4: column 'weight' holds '3O'"),
        (CLEAN.replace("30", "1e999"), "line 4: column 'weight' holds '1e999'"),
        (CLEAN.replace("30", '"30'), "line 4.*quotation marks"),
        (CLEAN.replace("50,red,a", "50,red,NA").replace("10,red,a", "10,red,"), "lines 2, 6: the"),
        ('a,k\n"1,200",x\n"1,300",y\n', 'line 2.*decimals or thousands.*"decimal"'),
        ("a;k\n1.200;x\n1.300;y\n", 'line 2.*decimals or thousands.*"decimal"'),
        (CLEAN.replace("red", "r\0d"), "NUL bytes"),
        ("", "is empty"),
        ("a,b\n", "no rows"),
    ],
)
def test_faults_name_their_line(table, text, message):
    with pytest.raises(InputError, match=f"t.csv: .*{message}"):
        table(text)


def test_an_unknown_column_gets_the_nearest_name(table):
    with pytest.raises(InputError, match="did you mean 'kind'"):
        table(CLEAN, target="kinds")


def test_missing_targets_can_be_dropped_or_be_a_class(table):
    text = CLEAN.replace("50,red,a", "50,red,NA")
    dropped = table(text, missing_targets="drop")
    np.testing.assert_array_equal(dropped.train.array, np.delete(EXPECTED, 4, axis=0))
    assert "line 6" in dropped.notices[0]
    assert table(text, missing_targets="class").preprocessing.targets.names == ["a", "b", "NA"]


def test_labels_stay_as_typed(table):
    dataset = table("x,k\n1,007\n2,7\n3,7.0\n4,=1+1\n5,None\n")
    assert set(dataset.preprocessing.targets.names) == {"007", "7", "=1+1", "None"}


def test_fills_and_categories_come_from_the_training_part(load):
    Path("t.csv").write_text("n,c,k\n1,p,a\n,q,b\n5,p,a\n9,p,b\n900,z,a\nNA,p,b\n")
    dataset = load({"inputs": "t.csv", "target": "k"}, split="ordered", train_rate=0.67)
    assert dataset.train.take(slice(1, 2)).tolist() == [[5, 0, 1]]
    assert dataset.test.take(slice(None)).tolist() == [[900, 0, 0], [5, 1, 0]]
    np.testing.assert_array_equal(
        load_held_out(dataset.preprocessing, dataset.held_out).take(slice(None)),
        dataset.test.take(slice(None)),
    )


def test_ignored_text_and_group_columns(table):
    rows = "".join(f"{i},{i % 2},{i // 4},{i / 7},{i * 2},{i * 3}\n" for i in range(20))
    options = {"target": ["y", "z"], "ignore": [0], "text": ["code"], "group": "who"}
    dataset = table("id,code,who,x,y,z\n" + rows, "regression", train_rate=0.8, **options)
    assert dataset.preprocessing.feature_names == ["code=0", "code=1", "x"]
    assert dataset.preprocessing.targets.names == ["y", "z"]
    assert len(dataset.test) == 4 and len(set(dataset.test.rows // 4)) == 1


def test_a_row_takes_the_shape_of_the_input(table):
    text = "1.0e+00 1 2 3 4 5 7\n2.0e+00 6 5 4 3 2 1\n"
    dataset = table(text, shape=(2, 3, 1), target=0)
    assert dataset.train.array[0, ..., 0].tolist() == [[1, 2, 3], [4, 5, 7]]
    assert dataset.preprocessing.targets.names == ["1", "2"]
    with pytest.raises(InputError, match=r"6 inputs.*\[5, 1\]"):
        table(text, shape=(5, 1), target=0)


def test_prediction_matches_columns_by_name(table, predict):
    text = "colour;id;weight;size\nred;=x;10;1,5\ngreen;007;;2\n"
    samples, names, source = predict(table(CLEAN), text, id_column="id")
    np.testing.assert_allclose(samples, [EXPECTED[0], [2, 1310 / 6, 0, 0]])
    assert names == ["=x", "007"]
    assert any("never saw" in notice and "green" in notice for notice in source.reporter.lines)
    with pytest.raises(InputError, match="no column 'weight'"):
        predict(table(CLEAN), "size,colour\n1,red\n")
    with pytest.raises(InputError, match="line 2: column 'size' holds 'big'"):
        predict(table(CLEAN), "size,weight,colour\nbig,1,red\n")


def test_prediction_without_a_header_goes_by_position(table, predict):
    dataset = table(SAVED_AS["no header"])
    for text in ("1.5,10,red\n", "1.5,10,red,a\n"):
        np.testing.assert_array_equal(predict(dataset, text)[0], EXPECTED[:1])
    with pytest.raises(InputError, match="must be 3 or 4"):
        predict(dataset, "1.5,10\n")


def test_prediction_reads_what_training_was_told_to(table, predict):
    text = "by:me:on:Monday\n" + CLEAN.replace(",", ":")
    np.testing.assert_array_equal(
        predict(table(text, delimiter=":", skip_rows=1), text)[0], EXPECTED
    )


def test_the_training_decimal_mark_settles_only_files_like_its_own(table, predict):
    text = "size;weight;colour\n2;1.200;red\n"
    assert predict(table(GERMAN), text)[0][0, 1] == 1200
    assert predict(table(GERMAN), text.replace(";", ","))[0][0, 1] == 1.2


def test_values_in_other_units_are_pointed_out(table, predict):
    source = predict(table(CLEAN), "size,weight,colour\n1500,10,red\n")[2]
    assert "column 'size' reaches 1500" in source.reporter.lines[0]


def test_evaluation_finds_the_target_by_name(table):
    Path("new.csv").write_text("kind,colour,size,weight\nb,blue,2.5,1200\n")
    part = load_labelled(table(CLEAN).preprocessing, Path("new.csv"))
    assert (part.take(slice(None)).tolist(), part.targets.values.tolist()) == (
        [[2.5, 1200, 1, 0]],
        [1],
    )


def test_a_table_larger_than_a_block_and_than_memory(table, rng, monkeypatch):
    monkeypatch.setattr("cnnctl.data.tables.formats.delimited.MAX_BLOCK_CHARACTERS", 20)
    monkeypatch.setattr("cnnctl.data.store.usable_memory", lambda: 100)
    values = rng.normal(size=(50, 3))
    dataset = table("".join(f"{a},{b},{c}\n" for a, b, c in values), "regression", train_rate=0.8)
    assert dataset.train.array is None
    np.testing.assert_array_equal(dataset.test.take(slice(None)), values[dataset.test.rows, :2])


def test_rows_that_differ_only_in_spelling_stay_on_one_side(table):
    rows = "".join(f"{i},red,{i % 2}\n{i}.00,Red,{i % 2}\n" for i in range(40))
    dataset = table("size,colour,kind\n" + rows, train_rate=0.5)
    assert not set(dataset.train.rows // 2) & set(dataset.test.rows // 2)


def test_wavelengths_are_a_header(table, rng):
    rows = [[400.5 + 2 * index for index in range(6)], *rng.normal(size=(4, 6))]
    kinds = ["kind", *"abab"]
    lines = [",".join(map(str, [*row, kind])) for row, kind in zip(rows, kinds, strict=True)]
    assert table("\n".join(lines)).preprocessing.targets.names == ["a", "b"]


@pytest.mark.parametrize("blank", ["-", "none", "#DIV/0!"])
def test_a_first_row_of_missing_numbers_gets_its_answer(table, predict, blank):
    text = f"size,weight,colour\n{blank},{blank},red\n1.5,10,red\n"
    np.testing.assert_allclose(predict(table(CLEAN), text)[0][:, 1], [1310 / 6, 10])
