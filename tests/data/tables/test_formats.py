"""A table gives the same samples in every format, and a damaged one gives a message."""

import gzip
import subprocess
import zipfile
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from cnnctl.core.errors import InputError
from tests.data.tables.saving import NAMES, WORKBOOKS, as_text, random_rows, save, save_xlsx

FORMATS = ["csv", *WORKBOOKS, "parquet", "jsonl"]
ROWS = random_rows(0)


@pytest.fixture
def read(load):
    return lambda path, **keys: load({"inputs": str(path), "target": "kind"} | keys, train_rate=1)


def assert_same(dataset, clean):
    """The fingerprint covers all that training sees."""
    assert dataset.preprocessing.feature_names == clean.preprocessing.feature_names
    np.testing.assert_array_equal(dataset.train.array, clean.train.array)
    assert dataset.fingerprint == clean.fingerprint


@pytest.mark.parametrize("suffix", FORMATS[1:])
def test_every_format_goes_through_every_command(project, suffix, monkeypatch):
    monkeypatch.setattr("cnnctl.tasks.recipes.base.Candidate.can_cross_validate", False)
    answers = []
    for path in (save("csv", ROWS), save(suffix, ROWS)):
        config = f"{path}.json"
        project.run("init", path, "--target", "kind", "-o", config)
        run = project.json("train", config, "--set", "training.epochs=2")["run"]
        answers.append((project.json("evaluate", run), project.run("predict", run, path).stdout))
    assert answers[0] == answers[1]


SPELLINGS = {
    0: [str, "{} kg".format, "EUR {}".format, lambda n: f"(${-n})" if n < 0 else f"${n}"],
    1: [str, "{} pieces".format, "{}.0".format],
    3: [
        f"{{:{form}}}".format
        for form in (
            "%Y/%m/%d",
            "%d.%m.%Y",
            "%m/%d/%y",
            "%d-%b-%y",
            "%a, %B %d, %Y",
            "%d/%m/%Y 0:00",
        )
    ],
}
TITLES = ["", "Parts, as measured\r\n\r\n"]
NOTES = [
    "",
    "Source: the works, 2024\r\n",
    "Note: a, b, c, d, e\r\n",
    "\r\nConfidential\r\n* sizes may vary\r\n\r\n",
]


@pytest.mark.parametrize("seed", range(40))
def test_text_as_people_save_it_gives_the_clean_samples(read, seed):
    random, rows = np.random.default_rng(seed), random_rows(seed)
    clean = read(save("csv", rows))

    def pick(choices):
        return choices[random.integers(len(choices))]

    delimiter, gap = pick(",;\t"), pick(["", "NA", "Infinity", "-inf", "#DIV/0!"])
    for column, spellings in SPELLINGS.items():
        spell = pick(spellings)
        for row in rows:
            row[column] = gap if row[column] is None else spell(row[column])
            if delimiter == ";" and column < 2:
                row[column] = row[column].replace(".", ",")
    start = pick(["", f"sep={delimiter}\r\n"]) + pick(TITLES)
    text = start + as_text([NAMES, *rows], delimiter) + pick(NOTES)
    Path("t.csv").write_bytes(text.encode(pick(["utf-8-sig", "cp1252", "utf-16", "utf-16-le"])))
    assert_same(read("t.csv"), clean)


@pytest.mark.parametrize("suffix", WORKBOOKS)
def test_a_sheet_with_a_title_merged_cells_and_a_note(read, suffix):
    rows = [[None, *row] for row in ROWS]
    rows[4][3] = rows[5][3] = rows[3][3]
    clean = read(save("csv", [row[1:] for row in rows]))
    rows[4][3] = rows[5][3] = None
    sheets = {
        "About": [["column", "meaning"], *([name, "as it says"] for name in NAMES)],
        "Data": [[], [None, "Parts"], [None, *NAMES], *rows, [], [None, "Source: the works"]],
    }
    WORKBOOKS[suffix](f"t.{suffix}", sheets, merges=[(6, 8, 3)])
    dataset = read(f"t.{suffix}")
    assert_same(dataset, clean)
    assert any("notes from line 35" in notice for notice in dataset.notices)


def test_formulas_errors_flags_and_percentages(load, stream, table):
    import xlsxwriter

    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet, percent = book.add_worksheet(), book.add_format({"num_format": "0%"})
        sheet.write_row(0, 0, ["share", "twice", "flag", "kind"])
        for row, (share, twice) in enumerate([(0.125, 1.234), (0.5, "#DIV/0!"), (0.9, 3.234)], 1):
            sheet.write(row, 0, share, percent)
            sheet.write_formula(row, 1, "=2*A2", None, twice)
            sheet.write_row(row, 2, [row == 1, "ab"[row % 2]])
    expected = [[0.125, 1.234, 0, 1], [0.5, 2.234, 1, 0], [0.9, 3.234, 1, 0]]
    dataset = load({"inputs": "t.xlsx", "target": -1, "decimal": ","}, train_rate=1)
    np.testing.assert_allclose(dataset.train.array, expected)
    german = table("share;twice;flag;kind\n12,5%;1,5;TRUE;a\n50%;3,5;FALSE;b\n")
    np.testing.assert_allclose(stream(german, [Path("t.xlsx")])[0][0], expected[0])


def test_one_of_two_tables_has_to_be_chosen(project, read):
    save_xlsx("t.xlsx", {"May": [NAMES, *ROWS], "June": [NAMES, *ROWS[:20]]})
    with pytest.raises(InputError, match="sheets 'May', 'June'; choose one with --sheet"):
        read("t.xlsx")
    with pytest.raises(InputError, match="no sheet 'July'; its sheets are May, June"):
        read("t.xlsx", sheet="July")
    project.config(data={"train": {"inputs": "t.xlsx", "target": "kind", "sheet": 0}})
    project.train()
    assert project.json("evaluate", "run", "t.xlsx", "--sheet", "june")["samples"] == 20
    assert project.run("predict", "run", "t.xlsx", "--sheet", "1").stdout.count("\n") == 21


def test_nested_records_and_lists_of_labels(load):
    import polars

    records = [{"box": {"w": 1.5, "h": i}, "tags": ["a", "b"][: 1 + i % 2]} for i in range(4)]
    polars.DataFrame(records).write_parquet("t.parquet")
    polars.DataFrame(records).write_ndjson("t.jsonl")
    for path in ("t.parquet", "t.jsonl"):
        dataset = load({"inputs": path, "target": "tags"}, "multilabel", train_rate=1)
        assert dataset.preprocessing.feature_names == ["box.w", "box.h"]
        assert dataset.train.targets.values.tolist() == [[1, 0], [1, 1]] * 2


def test_a_new_file_has_its_own_encoding(table, stream):
    text = "thing,kind\nшип,a\nщит,b\n"
    dataset = table(text.encode("cp1251"), encoding="cp1251")
    for encoding in ("cp1251", "utf-8", "utf-16"):
        Path("new.csv").write_bytes(text.encode(encoding))
        assert stream(dataset, [Path("new.csv")])[0].tolist() == [[1, 0], [0, 1]]


def test_a_foreign_letter_far_down_is_found_and_shown(table):
    dataset = table(("c,kind\n" + "red,a\n" * 50_000 + "grün,b\n").encode("cp1252"))
    assert dataset.preprocessing.feature_names == ["c=grün", "c=red"]
    assert "read as cp1252, as in 'grün'" in dataset.notices[0]


@pytest.mark.parametrize("delimiter", ", \t")
def test_the_short_header_of_r(read, delimiter):
    rows = [[*row[:1], row[1] or "NA", *row[2:]] for row in ROWS]
    text = as_text([NAMES, *([index, *row] for index, row in enumerate(rows, 1))], delimiter)
    Path("r.txt").write_bytes(text.encode())
    assert_same(read("r.txt", ignore=[0]), read(save("csv", ROWS)))


def test_a_repeated_name_is_numbered_unless_it_is_in_doubt(table, predict):
    dataset = table("a,b,a,k\n1,2,3,x\n4,5,7,y\n")
    assert dataset.preprocessing.feature_names == ["a", "b", "a.1"]
    assert predict(dataset, "b,a,a\n2,1,3\n")[0].tolist() == [[1, 2, 3]]
    with pytest.raises(InputError, match="names 2 columns 'b'"):
        predict(dataset, "a,b,a,b\n1,2,3,4\n")
    with pytest.raises(InputError, match="names 2 columns 'k'"):
        table("a,k,k\n1,x,x\n2,y,y\n", target="k")


def test_a_last_sample_with_gaps_is_no_note(table, predict):
    dataset = table("colour,a,b,k\nred,1,2,x\ndark blue,3,6,y\n")
    assert len(predict(dataset, "colour,a,b\nred,1,2\ndark blue,3,4\ngreen,,\n")[0]) == 3
    with pytest.raises(InputError, match="line 4: has 2 cells"):
        table("colour,a,b,k\nred,1,2,x\nblue,3,6,y\nred,4")


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_mangled_file_gives_samples_or_a_message(read, suffix):
    path, random, refused = save(suffix, ROWS), np.random.default_rng(0), 0
    is_zip = zipfile.is_zipfile(path)
    members = {"": path.read_bytes()}
    if is_zip:  # else the checksum would catch everything
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
    largest = max(members, key=lambda name: ("theme" not in name, len(members[name])))
    for trial in range(60 if suffix in ("csv", "jsonl") else 8):
        data = bytearray(members[largest])
        for place in random.integers(len(data), size=1 + trial % 4):
            data[place] = random.choice([*b'\0\n",;{[9e-', random.integers(256)])
        data = data[: random.integers(len(data))] if trial % 5 == 0 else data
        path.write_bytes(data)
        if is_zip:
            with zipfile.ZipFile(path, "w") as archive:
                for name, member in (members | {largest: bytes(data)}).items():
                    archive.writestr(name, member)
        refused += 1
        with suppress(InputError):
            assert np.isfinite(read(path).train.array).all()
            refused -= 1
    assert refused


def test_a_cut_parquet_file_prints_nothing_of_its_own(read, capfd):
    path = save("parquet", ROWS)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read"):
        read(path)
    assert not capfd.readouterr().err


def far_cell(columns):
    import xlsxwriter

    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, NAMES)
        sheet.write(1_000_000, columns, 1)
    return "t.xlsx"


def large_member():
    with zipfile.ZipFile(save("xlsx", ROWS), "a") as archive:
        archive.writestr("xl/large.xml", "")
        archive.getinfo("xl/large.xml").file_size = 2_000_000_000
    return "t.xlsx"


def packed(name, piece, times):
    Path(name).write_bytes(gzip.compress(piece) * times)
    return name


CAPPED = """
import sys
if sys.platform == "linux":  # no other system caps memory
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from cnnctl.cli.main import main
main()
"""
PAST_LIMITS = {
    "far cell": (lambda: far_cell(90), "20,000,000 cells"),
    "farthest cell": (lambda: far_cell(16_000), "20,000,000 cells"),
    "unpacked": (large_member, "limit of 1,024 MiB"),
    "line": (lambda: packed("t.csv.gz", b"1" * 1_000_000, 5000), "limit of 16 MiB"),
    "json line": (lambda: packed("t.jsonl.gz", b"[" * 1_000_000, 5000), "limit of 16 MiB"),
    "columns": (lambda: packed("t.csv.gz", b"1," * 300_000 + b"1\n", 5), "limit of 200,000"),
}


@pytest.mark.parametrize("kind", PAST_LIMITS)
def test_what_is_past_a_limit_is_refused_within_caps(project, kind):
    write, message = PAST_LIMITS[kind]
    process = project.start(
        "init", write(), "--target=kind", "--threads=1", script=CAPPED, stderr=subprocess.PIPE
    )
    assert message in process.communicate()[1].decode()
    assert process.returncode == 2


def test_parquet_columns_keep_their_types(read):
    import polars as pl

    moments = [datetime(2024, 1, 1, 6 + index) for index in range(4)]
    columns = {
        "probe": [None, {"level": 21.0}, None, {"level": 23.0}],
        "narrow": pl.Series([0.1, 1.234, None, 0.5], dtype=pl.Float32),
        "price": pl.Series(["1.250", "2.500", "3.750", "5.000"]).cast(pl.Decimal(9, 3)),
        "wait": [timedelta(minutes=index) for index in range(4)],
        "when": pl.Series(moments).dt.replace_time_zone("Asia/Tokyo"),
        "key": [bytes([index]) * 16 for index in range(4)],
        "kind": pl.Series(list("abab"), dtype=pl.Categorical),
    }
    pl.DataFrame(columns).write_parquet("t.parquet")
    samples = read("t.parquet", decimal=",", ignore=["key"]).train.array
    assert samples[:, 0].tolist() == [22, 21, 22, 23]
    assert samples[1, 1:].tolist() == [1.234, 2.5, 60, pytest.approx(19723 + 7 / 24)]
