"""YOLO's layout, as Ultralytics, Roboflow and CVAT write it."""

import json
from pathlib import Path

import pytest

from cnnctl.core.reporter import Reporter
from cnnctl.data.config import SourceConfig
from cnnctl.data.discover.listing import Query
from cnnctl.data.discover.refusal import NoLayoutError
from cnnctl.data.discover.search import discover

POLYGON = "1 0.2 0.1 0.5 0.1 0.5 0.5 0.2 0.5\n"


@pytest.fixture
def write(save):
    def write(pictures, labels, description="", line=POLYGON):
        """Save four pictures for each pattern, and a label file for each of the first three."""
        save(pictures)
        for pattern in labels.split():
            Path("set", pattern).parent.mkdir(parents=True, exist_ok=True)
            for index in range(3):
                Path("set", pattern.format(index)).write_text(line)
        Path("set/data.yaml").write_text(f"{description}\nnames: [a, b]")

    return write


def splits(**source):
    found = discover(Query(source=SourceConfig(**{"inputs": "set"} | source)), Reporter())
    assert found.layout == "YOLO"
    return {split: len(own.rows) for split, own in found.manifest.splits().items()}


@pytest.mark.parametrize(
    ("pictures", "labels", "description", "expected"),
    [
        ("{}.jpg", "{}.txt", "", {"train": 4}),
        ("images/{}.jpg", "labels/{}.txt", "train: images\nval: images", {"train": 4}),
        (
            "images/train/{}.jpg images/train/empty/{}.jpg images/val/{}.jpg images/test/{}.jpg",
            "labels/train/{}.txt labels/val/{}.txt",
            "path: /gone\ntrain: images/train\nval: images/val\ntest:",
            {"train": 8, "validation": 4},
        ),
        (
            "train/images/{}.jpg valid/images/{}.jpg",
            "train/labels/{}.txt valid/labels/{}.txt",
            "train: ../train/images\nval: ../valid/images",
            {"train": 4, "validation": 4},
        ),
        (
            "images/a/{}.jpg images/b/{}.jpg images/c/{}.jpg",
            "labels/a/{}.txt labels/b/{}.txt labels/c/{}.txt",
            "train: [images/a, images/c]\ntest: C:\\sets\\mine\\images\\b",
            {"train": 8, "test": 4},
        ),
        (
            "images/a/{}.jpg images/rejected/{}.jpg",
            "labels/a/{}.txt labels/rejected/{}.txt",
            "train: images/a",
            {"train": 4},
        ),
    ],
)
def test_splits(write, pictures, labels, description, expected):
    write(pictures, labels, description)
    assert splits() == expected


def test_lists_of_pictures_give_the_splits(write):
    write("images/{}.jpg", "labels/{}.txt", "train: a.txt\nval: b.txt")
    Path("set/a.txt").write_text("data/images/0.jpg\ndata/images/1.jpg\ndata/images/3.jpg\n")
    Path("set/b.txt").write_text("./images/2.jpg\n")
    assert splits() == {"train": 3, "validation": 1}


def test_the_folder_of_labels_can_be_named(write):
    write("images/train/{}.jpg images/val/{}.jpg", "labels/train/{}.txt labels/val/{}.txt")
    assert splits(inputs="set/images", masks="set/labels") == {"train": 4, "validation": 4}
    assert splits(inputs="set/images/train", masks="set/labels/train") == {"train": 4}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"description": "kpt_shape: [2, 2]"}, "key points"),
        ({"pictures": "images/{}.jpg old/x{}.jpg"}, "no role"),
    ],
)
def test_refusals(write, options, cause):
    write(**{"pictures": "images/{}.jpg", "labels": "labels/{}.txt"} | options)
    with pytest.raises(NoLayoutError, match=cause):
        splits()


def test_init_leaves_out_pictures_that_look_unfinished(write, save, project):
    write("images/a{}.jpg images/b{}.jpg", "labels/a{}.txt labels/b{}.txt")
    save("images/c{}.jpg images/d{}.jpg")
    result = project.json("init", "set/data.yaml", "--effort=quick", "--backbone=none")
    assert "nobody has annotated" in result["choices"]["dropped"]
    source = json.loads(Path("config.json").read_text())["data"]["train"]
    assert source["missing_targets"] == "drop"
