"""Text is cut into the same cells and numbers, however it is laid out and wherever blocks end."""

import csv
import io
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cnnctl.core.errors import InputError
from cnnctl.data.tables.formats import delimited
from cnnctl.data.tables.formats.delimiter import detect_delimiter
from cnnctl.data.tables.formats.text import TextFile
from cnnctl.data.tables.numbers import parse_column, parse_number

quick = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def opened(path, delimiter=",", width=2):
    return delimited.DelimitedReader(
        text=TextFile(path), delimiter=delimiter, width=width, padded_width=width
    )


def read(path, delimiter=",", width=2):
    file = opened(path, delimiter, width)
    blocks = [block.without_empty_rows() for block in file.blocks(1 << 30)]
    rows = (zip(block.lines, *block.head(len(block)), strict=True) for block in filter(len, blocks))
    return [(line, cells) for line, *cells in chain.from_iterable(rows)]


@quick
@given(
    st.lists(st.lists(st.text('a1é ,;"\n\xa0', max_size=3), min_size=2, max_size=2), max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, 9, 1000]),
)
def test_rows_keep_their_cells_and_lines(tmp_path_factory, rows, delimiter, end, quoting, size):
    text, expected = io.StringIO(newline=""), []
    for row in rows:
        if any(cells := [cell.strip() for cell in row]):
            expected.append((len(text.getvalue().splitlines()) + 1, cells))
        csv.writer(text, delimiter=delimiter, lineterminator=end, quoting=quoting).writerow(row)
    path = tmp_path_factory.getbasetemp() / "rows.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "MAX_BLOCK_CHARACTERS", size)
        assert read(path, delimiter) == expected


@pytest.mark.parametrize(
    ("last", "message"),
    [('1,"2', "quotation"), ('1,"2"3', "quotation"), ("1", "has 1 cell"), ("1,2,3", "has 3 cells")],
)
def test_a_fault_far_down_names_its_line(monkeypatch, last, message):
    monkeypatch.setattr(delimited, "MAX_BLOCK_CHARACTERS", 50)
    Path("t.csv").write_text('"a\nb",1\n\n' + "1,2\n" * 100 + f"{last}\n")
    with pytest.raises(InputError, match=f"line 104: .*{message}"):
        read(Path("t.csv"))


def test_a_block_shrinks_with_the_memory_that_it_may_take():
    Path("t.csv").write_text("1,2\n" * 100_000)
    file = opened(Path("t.csv"))
    assert [len(block) for block in file.blocks(64_000_000)] == [100_000]
    assert max(block.nbytes for block in file.blocks(2_000_000)) < 1_000_000


def test_quotes_within_a_cell_or_after_a_space():
    Path("t.csv").write_text('5" nail,6" nail\n1, "2"\n')
    assert read(Path("t.csv")) == [(1, ['5" nail', '6" nail']), (2, ["1", "2"])]


def test_two_spaces_hide_no_empty_cell():
    Path("t.csv").write_text("1 2 3\n4  6\n")
    with pytest.raises(InputError, match="line 2: has 2 cells"):
        read(Path("t.csv"), " ", 3)


@quick
@given(st.lists(st.text("0127.,-+e% _", max_size=7)), st.sampled_from([".", ",", None]))
def test_a_column_is_read_as_its_cells_are(cells, mark):
    expected = [parse_number(cell, mark) for cell in cells]
    np.testing.assert_array_equal(parse_column(cells, mark), expected)


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [
        ("1,5;2,5\n3,5;4,25\n", ";"),
        ("1,5 2,5\n3,5 4,25\n", " "),
        ("1, 2, 3\n4, 5, 6\n", ","),
        ("a.jpg,cat;dog\nb.jpg,cow;dog\n", ","),
        ("a.jpg cat\nb.jpg dog\n", " "),
        ("name;age\nDoe, Jane;31\nRoe, Rick;45\n", ";"),
        ('"a"; "b"\n"x,y"; "2"\n', ";"),
        ("2024-01-01 10:00,a|b,1\n2024-01-02 10:00,c|d,2\n", ","),
        ('18.0   8   307.0\t"ford torino"\n15.0   8   350.0\t"audi 100"\n', " "),
        ("Counts of May\na\tb\tc\n1\t2\t3\n", "\t"),
        ("colour\ndark grey\nlight grey\n", ","),
        ("1,25;" * 9000 + "\n" + "1,5;" * 9000, ";"),
    ],
    ids=range(12),
)
def test_the_delimiter(text, delimiter):
    Path("t.csv").write_text(text)
    assert detect_delimiter(TextFile(Path("t.csv")), 0, None, []) == delimiter


@pytest.mark.parametrize(("size", "memory"), [(1 << 20, 1 << 40), (999, 1 << 40), (999, 100)])
def test_hashes_and_fills_do_not_depend_on_where_blocks_end(table, monkeypatch, size, memory):
    monkeypatch.setattr(delimited, "MAX_BLOCK_CHARACTERS", size)
    monkeypatch.setattr("cnnctl.data.tables.table.usable_memory", lambda: memory)
    rows = (
        f"{i * 37 % 1009 / 7:.4f},{i % 11 / 3 if i % 9 else ''},{'pqR'[i % 3]},{'ab'[i % 5 > 1]}\n"
        for i in range(5000)
    )
    dataset = table("x,z,c,y\n" + "".join(rows))
    assert dataset.preprocessing.columns[1].fill == pytest.approx(
        np.mean([i % 11 / 3 for i in range(5000) if i % 9]), abs=1e-11
    )
    # Stored runs know their rows by these hashes.
    assert dataset.history.fingerprints.cells[:2].tolist() == [
        655364268650752824,
        16658728575274674553,
    ]


def test_a_last_sample_with_a_long_name_and_gaps_is_no_note(table):
    rows = "".join(f"n{index},{index},{index**2 % 7},{'uv'[index % 2]}\n" for index in range(9))
    dataset = table(f"name,a,b,y\n{rows}Van der Berg,,,u\n", ignore=["name"])
    assert len(dataset.train.array) == 10
