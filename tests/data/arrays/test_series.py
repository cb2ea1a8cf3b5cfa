"""Time series in .ts files."""

import csv
from pathlib import Path

import numpy as np
import pytest

import cnnctl
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.arrays.series import read_series, series_samples, series_spec
from cnnctl.data.arrays.source import series_files
from tests.waves import write_waves

HEADER = "# made up\n@problemName p\n@classLabel true a b\n@data\n"


def read(text, lengths="stretch", shape=None, encoding="utf-8"):
    Path("x.ts").write_bytes(text.encode(encoding))
    file, targets = read_series(Path("x.ts"), with_targets=True)
    samples = series_samples(file, series_spec(file, lengths, shape), Reporter())
    return samples.transpose(0, 2, 1).tolist(), targets and targets.values[:, 0].tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_channels_and_labels_are_read_however_the_file_is_saved(project, encoding, end):
    text = "% é\n@CLASSLABEL True é b\n\n@DATA\n1,2,3:4, 5, 6: é\n\n7,8,9,:0,1,2:b\n"
    found = read(text.replace("\n", end), encoding=encoding)
    assert found == ([[[1, 2, 3], [4, 5, 6]], [[7, 8, 9], [0, 1, 2]]], ["é", "b"])


@pytest.mark.parametrize(
    ("line", "lengths", "expected"),
    [
        ("0,2,4", "stretch", [0, 1, 2, 3, 4]),
        ("0,2,4", "pad", [0, 2, 4, 4, 4]),
        ("0,2,4,?,NaN", "stretch", [0, 1, 2, 3, 4]),
        ("?,1,?,?,4", "stretch", [1, 1, 2, 3, 4]),
        ("(0,0),(4,4),(1,1)", "stretch", [0, 1, 2, 3, 4]),
        ("(2007-01-01 00:00:00,0),(2007-01-01 00:01:00,4)", "stretch", [0, 1, 2, 3, 4]),
    ],
)
def test_short_series_and_gaps_are_filled(project, line, lengths, expected):
    assert read(f"{HEADER}1,1,1,1,1:a\n{line}:b", lengths)[0][1] == [expected]


def test_a_long_series_shrinks_by_means_and_a_lost_channel_takes_its_mean(project):
    samples, _ = read(f"{HEADER}1,3,5,7:2,2,4,4:a\n1,2:?:b", "pad", (2, 2))
    assert samples == [[[2, 6], [2, 4]], [[1, 2], [3, 3]]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,x,3:a", "'x' in the place of a number"),
        ("1,2:3,4:a", "2 channels, but the first series has 1"),
        ("1,2,3", "no target"),
        ("1,inf:a", "holds inf"),
        ("?,?:a", "no value at all"),
        ("(1,2),(3:a", "among pairs"),
    ],
)
def test_a_fault_names_its_line(project, line, cause):
    with pytest.raises(InputError, match=f"x.ts: line 6: .*{cause}"):
        read(f"{HEADER}1,2,3:a\n{line}\n")


def test_a_folder_gives_the_parts_of_one_set(project):
    for name in ("TrainSound_TRAIN", "TrainSound_TEST", "TrainSound_eq_TRAIN"):
        Path(f"{name}.ts").touch()
    parts = series_files(Path(), "TrainSound_TRAIN")
    assert parts == {"train": Path("TrainSound_TRAIN.ts"), "test": Path("TrainSound_TEST.ts")}
    with pytest.raises(InputError, match="name the file to use"):
        series_files(Path())


def test_a_model_takes_series_of_other_lengths(project):
    write_waves("set/w_TRAIN.ts", 40, (20, 30))
    labels = write_waves("set/w_TEST.ts", 10, (15, 60), seed=1)
    project.config(data={"train": "set"}, epochs=20)
    assert project.train()["test"]["accuracy"] == project.json("evaluate", "run")["accuracy"] == 1
    rows = csv.DictReader(project.run("predict", "run", "set/w_TEST.ts").stdout.splitlines())
    assert [row["label"] for row in rows] == labels
    series = [np.stack(each, 1) for each in read_series(Path("set/w_TEST.ts"), False)[0].series]
    assert [cnnctl.load("run").predict_labels(each)[0] for each in series] == labels
    Path("one.ts").write_text(f"{HEADER}1,2,3\n")
    assert "has 1 channel, but the model takes 2" in project.refusal("predict", "run", "one.ts")
