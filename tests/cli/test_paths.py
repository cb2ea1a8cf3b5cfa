"""Paths as Windows' shells and users write them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cnnctl.comparing.saved_run import open_run
from cnnctl.data.images.folders import all_files
from cnnctl.reporting.page import path_shortener
from cnnctl.runs.provenance import read_provenance, write_provenance
from cnnctl.tasks.segmentation.mask_files import _mask_paths
from tests.project import IS_WINDOWS, blobs

only_on_windows = pytest.mark.skipif(not IS_WINDOWS, reason="only Windows has such paths")


@pytest.fixture
def rows(project):
    """How many rows the inputs have, by which each file is known."""
    project.config(epochs=1)
    project.train()
    for name, count in {"x1.npy": 1, "x2.npy": 2, "x[1].npy": 4, "$$ 5%%.npy": 8}.items():
        np.save(name, blobs(count)[0])
    return lambda *inputs: len(project.json("predict", "run", *inputs)["predictions"])


def test_wildcards_and_the_home_folder_are_expanded(project, rows, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path.cwd()))
    assert [rows(each) for each in ("x?.npy", "x*.npy", "x[1]*", "~/x2.npy")] == [3, 7, 4, 2]
    assert project.refusal("predict", "run", "y*.npy").startswith("y*.npy: ")


def test_other_signs_in_a_command_line_are_left_alone_and_a_pipe_gets_plain_line_ends(rows):
    command = [sys.executable, "-m", "cnnctl", "predict", "run", "x[1].npy", "$$ 5%%.npy"]
    done = subprocess.run([*command, "-o", "é.csv", "--json"], capture_output=True, input=b"")
    assert json.loads(done.stdout)["samples"] == 12
    assert "é.csv".encode() in done.stderr and b"\r" not in done.stdout + done.stderr


@only_on_windows
def test_a_backslash_before_a_closing_quote(project, rows):
    assert project.json("evaluate", 'run"')["samples"] == 30
    assert "closing quote" in project.run("evaluate", 'run" --json', code=2).stderr


@pytest.mark.parametrize("path", [r"C:\Users\me", r"C:\users\me", r"data\train", r"D:\new\faults"])
def test_single_backslashes_in_a_config_are_explained(project, path):
    project.config()
    Path("net.json").write_text(Path("net.json").read_text("ascii").replace("data.npz", path))
    assert "write a backslash twice" in project.refusal("train", "net.json")


def test_an_override_takes_a_path_unescaped_and_the_quotes_that_cmd_leaves(project):
    project.config(epochs=1)
    Path("data.npz").rename("train.npz")
    assert (
        project.train(f"data.train={Path('train.npz').resolve()}", "'training.epochs=2'")["epochs"]
        == 2
    )
    assert "it is a folder" in project.refusal("train", "run")


@only_on_windows
@pytest.mark.parametrize("name", ["12:30.csv", "nul.csv", "why?.csv"])
def test_an_output_with_a_forbidden_name_is_refused(project, rows, name):
    assert "allows no file" in project.refusal("predict", "run", "x1.npy", "-o", name)


@pytest.mark.parametrize("argument", ["--help", "schema"])
def test_a_closed_pipe_ends_a_command_quietly(project, argument):
    process = project.start(argument, stdout=subprocess.PIPE)
    process.stdout.close()
    assert process.wait(60) == 1 and not Path("err.txt").read_bytes()


@pytest.mark.parametrize("folder", ["C:\\Users\\me\\", "\\\\server\\share\\", "/elsewhere/me/"])
def test_a_run_from_another_system_finds_its_data(project, folder):
    project.config(epochs=1)
    project.train()
    history, held_out = read_provenance(Path("run"))
    paths = {"inputs": f"{folder}data.npz", "targets": f"{folder}y.npy"}
    foreign = {"source": held_out.source.model_copy(update=paths)}
    write_provenance(Path("run"), (history, held_out.model_copy(update=foreign)))
    Path("y.npy").touch()
    source = open_run(Path("run"), Path("data.npz")).test_place.source
    assert source.targets == str(Path("y.npy").resolve())


def test_a_page_does_not_name_the_user(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home := tmp_path / "Zoë Smith"))
    shorten = path_shortener([])
    assert shorten(f"in {home / '1.png'}") == "in 1.png"
    assert shorten(json.dumps(str(home / "1.png"), ensure_ascii=False)) == '"1.png"'
    assert shorten(str(home / "a" / "b" / "1.png")) == str(Path("b", "1.png"))


@only_on_windows
def test_masks_of_pictures_on_two_drives_stay_apart(tmp_path):
    masks = _mask_paths([r"C:\a\1.png", r"D:\a\1.png"], tmp_path)
    assert masks == [tmp_path / drive / "a/1.png" for drive in ("C__", "D__")]


def test_the_files_of_excel_and_of_a_drive_are_not_data(tmp_path):
    for name in ("a.xlsx", "~$a.xlsx", "$RECYCLE.BIN/1.png", "System Volume Information/b"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert all_files(tmp_path) == ["a.xlsx"]
