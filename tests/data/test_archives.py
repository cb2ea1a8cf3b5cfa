"""A zip works as the folder that it holds, or is refused before anything is written."""

import csv
import json
import shutil
import stat
import struct
import zipfile
from pathlib import Path

import pytest

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data import archives
from cnnctl.data.archives import in_archive, on_disk
from cnnctl.data.images.folders import all_files
from tests.labelled import save_pictures, save_rows, train_on
from tests.project import IS_WINDOWS, assert_same_run, slashed


def pack(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("set.zip", "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Path("set.zip")


def pack_folder(prefix="", slash="/"):
    members = {prefix + name: Path("set", name).read_bytes() for name in all_files(Path("set"))}
    members |= {f"__MACOSX/{name}": b"" for name in members}
    return pack({name.replace("/", slash): content for name, content in members.items()})


def patch(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize(("prefix", "slash"), [("", "/"), ("top folder/", "\\")])
def test_every_command_takes_a_zip_as_its_folder(project, prefix, slash):
    save_pictures("set", 30, "{label}/{index}.png")
    pack_folder(prefix, slash)
    train_on(project, "set", out="plain")
    train_on(project, "set.zip")
    assert_same_run("plain", "run")
    shutil.rmtree(".cache")
    assert project.json("evaluate", "run") == project.json("evaluate", "plain")
    assert project.json("evaluate", "run", "set.zip")["samples"] == 30
    expected = slashed(project.run("predict", "run", "set").stdout)
    found = slashed(project.run("predict", "run", "set.zip").stdout)
    assert found == expected.replace("set/", f"set.zip/{prefix}")
    inside = project.run("predict", "run", f"set.zip/{prefix}top").stdout.splitlines()
    assert {row["label"] for row in csv.DictReader(inside)} == {"top"}


def test_init_names_the_zip_and_not_the_cache(project, monkeypatch):
    monkeypatch.setattr("cnnctl.tasks.recipes.backbones.BACKBONES", ())
    save_rows("set/labels.csv", save_pictures("set/images", 30), "file,label")
    pack_folder("all/")
    shown = project.run("init", "set.zip", "--effort=quick", "--threads=1").stdout
    assert f"in {Path('set.zip/all/images').resolve()}\n" in shown
    source = json.loads(Path("config.json").read_text())["data"]["train"]
    assert (source["inputs"], source["folder"]) == ("set.zip/all/labels.csv", "set.zip/all/images")


def test_messages_name_the_zip_and_not_the_cache(project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("my cache").resolve()))
    save_pictures("set", 30, "{label}/{index}.png")
    train_on(project, "set")
    Path("set/notes.md").write_text("")
    archive = pack_folder().resolve()
    assert f"\n{archive}: passed over 1 file" in project.run("predict", "run", "set.zip").stderr
    refusal = project.run("predict", "run", "set.zip/absent", code=2).stderr
    assert f"Error: {archive / 'absent'}: no such file" in refusal


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no permission bits")
@pytest.mark.parametrize(("own", "unpacked"), [(0o600, 0o700), (0o640, 0o750)])
def test_an_unpacked_zip_is_as_private_as_the_zip(project, own, unpacked):
    (path := pack({"a": "1", "b": ""})).chmod(own)
    assert stat.S_IMODE(on_disk(path, Reporter()).parent.stat().st_mode) | unpacked == unpacked


@pytest.mark.parametrize("written", ["grün".encode("cp437") + b"_", "grün".encode()])
def test_names_without_a_stated_encoding(project, written):
    patch(path := pack({"XXXXX/a.png": "", "b.png": ""}), b"XXXXX", written)
    assert all_files(on_disk(path, Reporter()))[1].replace("_", "") == "grün/a.png"


def test_a_changed_zip_or_a_tidied_cache_is_unpacked_again(project):
    first = on_disk(pack({"a": "1", "b": ""}), Reporter())
    second = on_disk(path := pack({"a": "22", "b": ""}), Reporter())
    assert not first.exists() and in_archive(str(second / "a")) == str(path.resolve() / "a")
    (second / "a").unlink()
    assert on_disk(path / "a", Reporter()).read_text() == "22"


def link():
    member = zipfile.ZipInfo("link")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return pack({member: "elsewhere"})


def encrypted():
    data = bytearray((path := pack({"a": "1"})).read_bytes())
    data[data.index(b"PK\1\2") + 8] |= 1
    path.write_bytes(data)


def claiming(size):
    patch(pack({"a": bytes(77_777)}), struct.pack("<I", 77_777), struct.pack("<I", size))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: pack({"a/../../b": ""}), "outside the folder"),
        (lambda: pack({"..\\b": ""}), "outside the folder"),
        (lambda: pack({str(Path("b").resolve()): ""}), "outside the folder"),
        (lambda: pack({"C:\\b": ""}), "outside the folder"),
        (link, "is a link"),
        (encrypted, "is encrypted"),
        (lambda: pack({"a/b": "", "a\\b": ""}), "is there twice"),
        (lambda: pack({"a": "", "a/b": ""}), "cannot be unpacked"),
        (lambda: pack({"a/" * 60 + "b": ""}), "folders deep"),
        (lambda: pack({"a": "1"}, zipfile.ZIP_BZIP2), "another method"),
        (lambda: pack(dict.fromkeys(map(str, range(11)), "")), "limit of 10 entries"),
        (lambda: claiming(4 * 10**9), "would unpack to 4 GB"),
        (lambda: claiming(10), "cannot be unpacked"),
        (lambda: Path("set.zip").write_text("text"), "cannot be unpacked"),
    ],
)
def test_an_unfit_zip_is_refused_and_leaves_nothing(project, monkeypatch, make, reason):
    monkeypatch.setattr(archives, "MAX_ENTRIES", 10)
    make()
    with pytest.raises(InputError, match=rf"set\.zip: .*{reason}"):
        on_disk(Path("set.zip"), Reporter())
    assert sorted(map(slashed, Path().rglob("*"))) == [".cache", ".cache/cnnctl", "set.zip"]


@pytest.mark.parametrize(
    "name", ["a:b", "C:x", "CON", "nul.png", "CONIN$", "end.", ".. /x", "a?/b"]
)
def test_a_name_that_windows_forbids_is_a_plain_file_in_the_folder(project, name):
    root = on_disk(pack({name: "odd", "y": "plain", "z": "plain"}), Reporter())
    files = [path for path in root.rglob("*") if path.is_file()]
    assert sorted(path.read_text("ascii") for path in files) == ["odd", "plain", "plain"]
    assert sorted(path.name for path in root.parent.iterdir()) == [".count", ".origin", "set.zip"]


def test_a_damaged_zip_is_read_or_refused(project):
    whole, refused = pack({"a/b": "text" * 50, "c": ""}).read_bytes(), 0
    for place in range(0, len(whole), 2):
        Path("set.zip").write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        try:
            assert on_disk(Path("set.zip"), Reporter()).exists()
        except InputError:
            refused += 1
    assert 0 < refused < len(whole) // 2
