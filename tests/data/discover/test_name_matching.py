"""Names that were written on another machine."""

import unicodedata

import pytest

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.discover.name_matching import match_names

CAFE = unicodedata.normalize("NFD", "café one.jpg")
FILES = ["cat/1.JPG", "dog/1.JPG", "dog/2.JPG", f"cat/{CAFE}", "ids/00042.png", "ids/50%25.png"]


@pytest.fixture
def match(tmp_path):
    def matched(*names, files=FILES):
        for name in files:
            (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "photos" / name).touch()
        return match_names(tmp_path / "photos", names, Reporter()).names

    return matched


@pytest.mark.parametrize(
    ("name", "file"),
    [
        (r"cat\1.jpg", "cat/1.JPG"),
        (r".\DOG\1.jpg", "dog/1.JPG"),
        (r"C:\Users\me\pictures\dog\1.jpg", "dog/1.JPG"),
        (r"\\server\share\cat\1", "cat/1.JPG"),
        ("/content/drive/old/2.jpg", "dog/2.JPG"),
        ("../input/set/cat/1.jpg", "cat/1.JPG"),
        ("file:///D:/set/cat/caf%C3%A9%20one.jpg", f"cat/{CAFE}"),
        ("s3://bucket/cat/CAF\xc9+ONE.JPG", f"cat/{CAFE}"),
        ("https://pictures.invalid/dog/1.jpg?size=2&from=a/b", "dog/1.JPG"),
        ("/data/local-files/?d=set%5Cdog%5C1.jpg", "dog/1.JPG"),
        ("/data/upload/3/0a1b2c3d-2.jpg", "dog/2.JPG"),
        ("42", "ids/00042.png"),
        ("42.0", "ids/00042.png"),
        ("ids/42.png", "ids/00042.png"),
        ("50%25.png", "ids/50%25.png"),
    ],
)
def test_the_one_file_that_fits_is_taken(match, name, file):
    assert match(name) == [file]


def test_two_files_that_fit_are_named(match):
    with pytest.raises(InputError, match=r"fits cat/1\.JPG.*dog/1\.JPG"):
        match(r"D:\gone\1.jpg")
    with pytest.raises(InputError, match=r"fits 007\.png.*07\.png"):
        match("7", files=["007.png", "07.png"])


def test_a_literal_name_beats_a_loose_one(match):
    assert match("7", r"C:\x\7.png", files=["007.png", "7.png"]) == ["7.png", "7.png"]


def test_a_missing_picture_does_not_borrow_another(match):
    assert match(r"cat\2.jpg") == ["cat/2.jpg"]
    assert match("test/5.png", files=["train/5.png"]) == ["test/5.png"]
    with pytest.raises(InputError, match=r"both fit only dog/2\.JPG"):
        match("D:/monday/2.jpg", "D:/tuesday/2.jpg")
