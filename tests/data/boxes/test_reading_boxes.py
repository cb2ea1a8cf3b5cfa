"""Every format gives the same boxes, in pixels of the upright picture."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.boxes.boxes import Boxes
from cnnctl.data.boxes.writing import Annotated, coco_file, yolo_classes, yolo_labels
from cnnctl.data.config import DataConfig, SourceConfig
from cnnctl.data.loading import load_dataset
from cnnctl.data.opening import open_source
from cnnctl.drafting.draft import Draft
from cnnctl.drafting.sources import DataRequest, find_data
from cnnctl.tasks.detection.targets import BoxReader, boxes_of
from tests.data.boxes import saving
from tests.data.boxes.saving import OBJECTS, coco, found, labelme, pictures, voc, write, yolo
from tests.tasks.detection.scenes import write_yolo

FORMATS = [yolo, voc, coco, labelme, saving.label_studio, saving.table]
IN_PIXELS = [voc, coco, labelme]
OTHERS = {"d": [("cat", 8, 4, 16, 12)]}
TRAIN = {"train": OBJECTS}
BOTH = TRAIN | {"test": OTHERS}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("save", [*FORMATS, saving.manifest])
def test_each_format_is_found_beside_its_pictures(save):
    pictures("set")
    save("set")
    assert found() == TRAIN
    files = find_data(Draft(), DataRequest(Path("set")))["files"]
    assert files == {"inputs": 3, "annotations": len(list(Path("set").iterdir())) - 3}


@pytest.mark.parametrize("save", FORMATS)
def test_each_format_is_found_in_split_folders_and_can_be_named(save):
    for folder, objects in (("train", OBJECTS), ("test", OTHERS)):
        pictures(f"set/{folder}", objects)
        pictures(f"photos-{len(objects)}", objects)
        save(f"set/{folder}", objects)
        save(f"drawn-{len(objects)}", objects)
    assert found() == BOTH
    named = {"boxes": "drawn-3", "test": "photos-1", "test_boxes": "drawn-1"}
    assert found("photos-3", **{key: Path(path) for key, path in named.items()}) == BOTH


@pytest.mark.parametrize("save", [yolo, voc, labelme])
def test_a_picture_without_a_file_has_no_objects_and_folders_are_no_classes(save):
    for folder, names in (("day", "ac"), ("night", "b")):
        pictures(f"set/{folder}", names)
        save(f"set/{folder}", {names[0]: OBJECTS[names[0]]})
    assert found() == TRAIN


def test_classes_are_matched_by_name_across_parts():
    pictures("set/train")
    pictures("set/test", OTHERS)
    yolo("set/train")
    yolo("set/test", OTHERS, ("cat", "dog"))
    assert found() == BOTH


@pytest.mark.parametrize(
    ("given", "paths"),
    [
        ("set", "train: C:\\data\\images\\one\nval: /home/me/images/two"),
        ("set/mine.yaml", "path: ../gone\ntrain: images/one\nval: images/two"),
        ("configs/mine.yaml", "path: ../set\ntrain: images/one\nval: images/two"),
    ],
)
def test_a_description_gives_the_splits_and_the_names(given, paths):
    for folder, objects in (("one", OBJECTS), ("two", OTHERS)):
        pictures(f"set/images/{folder}", objects)
        yolo(f"set/labels/{folder}", objects)
        Path(f"set/labels/{folder}/classes.txt").unlink()
    write("set/data.yaml", "names: [wrong]")
    write(given if "." in given else "set/data.yaml", f"{paths}\nnames: [unused, dog, cat]")
    assert found(given) == BOTH
    assert len(open_source(SourceConfig(inputs=given), BoxReader(), Reporter()).splits["test"]) == 1


@pytest.mark.parametrize(
    "lists",
    [
        {"trainval": "a\nb\nc\n", "test": "d", "cat_test": "a 1"},
        {"train": "a\nb\nc", "val": "a\nd"},
    ],
)
def test_pascal_voc_takes_its_splits_from_lists(lists):
    pictures("set/JPEGImages", "abcde")
    voc("set/Annotations", OBJECTS | OTHERS)
    for name, text in lists.items():
        write(f"set/ImageSets/Main/{name}.txt", text)
    assert found() == BOTH


@pytest.mark.parametrize(
    "text", ["\ufeff1 0,15 0,3 0,2 0,2\r\n\r\n", "1.0\t0.15 0.3 0.2 0.2 0.87", "1,0.15,0.3,0.2,0.2"]
)
def test_yolo_lines_are_read_as_they_are_typed(text):
    pictures("set")
    yolo("set")
    write("set/b.txt", text)
    assert found() == TRAIN


@pytest.mark.parametrize("save", IN_PIXELS)
def test_boxes_are_clipped_and_empty_or_repeated_ones_left_out(save):
    odd = [(30, 10, 44, 21), (30, 10, 44, 21), (5, 5, 5, 9), (41, 2, 50, 9), (9, 9, -1, 3)]
    pictures("set")
    save("set", OBJECTS | {"c": [("cat", *box) for box in odd]}, difficult="dog")
    kept = found(reporter=(reporter := Reporter()), ignored=False)["train"]
    assert kept["c"] == [("cat", 0, 3, 9, 9), ("cat", 30, 10, 40, 20)]
    assert "left out 3 annotations" in reporter.lines[-1]
    assert found(ignored=True)["train"] == {"a": OBJECTS["a"][1:], "b": OBJECTS["b"], "c": []}


@pytest.mark.parametrize("save", IN_PIXELS)
@pytest.mark.parametrize(
    ("stated", "scale"), [((80, 40), 2), ((20, 10), 0.5), ((20, 10), 1), ((20, 40), 1), ((0, 0), 1)]
)
def test_boxes_follow_resized_pictures_but_not_wrongly_stated_sizes(save, stated, scale):
    scaled = {n: [(o[0], *(scale * x for x in o[1:])) for o in own] for n, own in OBJECTS.items()}
    pictures("set")
    save("set", scaled, stated)
    assert found() == TRAIN


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_the_stored_picture_are_turned_with_it(orientation):
    pictures("set", "b", orientation=orientation)
    voc("set", {"b": OBJECTS["b"]})
    marked = Image.open("set/b.jpg")
    marked.paste("white", OBJECTS["b"][0][1:])
    assert found()["train"]["b"] == [("dog", *ImageOps.exif_transpose(marked).getbbox())]


@pytest.mark.parametrize("save", FORMATS)
def test_boxes_on_the_picture_as_it_is_shown_stay(save):
    pictures("set", size=(20, 40), orientation=6)
    save("set")
    assert found() == TRAIN


def test_outlines_give_segmentation_unless_detection_is_asked_for():
    pictures("set")
    coco("set", outline=[[4, 2, 9, 2, 9, 8]])
    find_data(draft := Draft(), DataRequest(Path("set")))
    assert draft.task == "segmentation"
    assert found(task="detection") == found(boxes=Path("set/all.json")) == TRAIN


@pytest.mark.parametrize("given", ["set", "set.zip"])
def test_a_written_manifest_reads_back(given):
    for folder, objects in (("train", OBJECTS), ("test", {"a": OTHERS["d"]})):
        pictures(f"set/{folder}", objects)
        voc(f"set/{folder}", objects, difficult="dog")
    shutil.make_archive("set", "zip", "set")
    assert found(given, manifest=Path("out/list.csv")) == found("out/list.csv")
    assert found("out/list.csv", ignored=True) == found(ignored=True)


def test_predicted_files_read_back():
    names, corners = ["cat", "dog"], [each[1:] for each in OBJECTS["a"]]
    picture = Annotated("a.jpg", (20, 40), Boxes.of(corners, [0, 1], 0.5))
    pictures("set", "a")
    write("yolo/a.txt", yolo_labels(picture).decode())
    write("yolo/classes.txt", yolo_classes(names).decode())
    write("coco.json", coco_file([picture], names).decode())
    for place in ("yolo", "coco.json"):
        assert found(boxes=Path(place)) == {"train": {"a": OBJECTS["a"]}}


def test_boxes_from_python_are_dictionaries_or_rows():
    pictures("set", "012")
    for path in Path("set").iterdir():
        path.rename(path.with_suffix(".png"))
    keys = ("label", "left", "top", "right", "bottom")
    given = [OBJECTS["a"], [dict(zip(keys, OBJECTS["b"][0], strict=True))], []]
    _, table, _ = BoxReader().source_for(Path("set").resolve(), 3, given, [])
    assert list(found(boxes=table)["train"].values()) == list(OBJECTS.values())
    with pytest.raises(InputError, match="each with its label, left"):
        BoxReader().source_for(Path("set").resolve(), 1, [[(1, 2, 3, 4)]], [])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (partial(write, "set/a.xml", "<annotation><object>"), "a.xml is not a Pascal VOC file"),
        (partial(voc, "set", {"a": [("cat", 1, 2, "nan", 4)]}), "a corner is not a number"),
        (partial(voc, "set", {"a": [("cat", 2, 25, 9, 38)]}, (20, 40)), "may have been turned"),
        (partial(voc, "set", {"a": [("cat", 90, 2, 99, 9)] * 3}), "lie outside their pictures"),
        (partial(saving.manifest, "set", {"a": [("cat", 1, 2, "", 4)]}), "needs four numbers"),
        (
            partial(saving.table, "set", head="image,kind,left,top,right,bottom"),
            'no column "label"',
        ),
        (partial(yolo, "set"), "fits several layouts"),
        (lambda: [pictures(f"set/{name}", "wxyz") for name in ("cat", "dog")], "--task detection"),
    ],
)
def test_what_could_be_misread_is_refused(spoil, message):
    pictures("set")
    voc("set")
    spoil()
    with pytest.raises(InputError, match=message):
        found()


def test_a_split_trains_on_a_rare_class_and_keeps_groups_whole(project):
    rows = ["image,label,left,top,right,bottom,group"]
    for index, path in enumerate(write_yolo(Path("set"), train=12, test=0)):
        labels = ["ball", "brick", "rare"][: 3 if index // 2 == 4 else 2]
        rows += [
            f"{path.as_posix()},{label},2,2,9,{9 + len(label)},{index // 2}" for label in labels
        ]
    write("list.csv", "\n".join(rows))
    for seed in range(3):
        renames = {"ball": "brick"}
        config = DataConfig(train="list.csv", train_rate=0.4, split_seed=seed, labels=renames)
        data = load_dataset(config, BoxReader())
        assert data.preprocessing.targets.names == ["brick", "rare"]
        assert boxes_of(data.train).counts(2).sum(axis=0).tolist() == [8, 2]
        assert not np.intersect1d(data.train.rows // 2, data.test.rows // 2).size
