"""Every annotation is drawn, void or refused, in each format that we read."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnctl.core.errors import InputError
from cnnctl.data.config import DataConfig
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.masks.annotations import format_of
from cnnctl.data.masks.assembly import MaskLayer, assemble_masks
from cnnctl.data.masks.reading import read_masks
from cnnctl.program.primitives import VOID
from cnnctl.tasks.segmentation.targets import MaskReader

NAMES = [f"{index}.jpg" for index in range(4)]
CORNERS = np.array([[4, 2], [9, 2], [9, 8], [4, 8]])
SHARES = CORNERS / (20, 16)
OBJECT = np.zeros((16, 20), np.uint8)
OBJECT[2:8, 4:9] = 1


@pytest.fixture
def loaded(save, reporter):
    save("{}.jpg")

    def loaded(*files, missing="stop", **config):
        """The class names and masks, given the layers of every picture as paths or pairs."""
        own = [(each, None) if isinstance(each, str) else each for each in files]
        layers = [[MaskLayer(path.format(n), label) for path, label in own] for n in range(4)]
        raw = assemble_masks(
            ImageFiles(Path("set"), NAMES), layers, reporter, False, missing
        ).targets
        coding = MaskReader().coding(DataConfig(train="set", **config), [raw], reporter)
        return coding.names, list(read_masks(raw.values[:, 0], coding.masks))

    return loaded


def write_coco(*entries, **more):
    """Write these annotations, which are of the first picture unless they say otherwise."""
    usual = {"image_id": 0, "category_id": 1, "segmentation": [CORNERS.ravel().tolist()]}
    content = {
        "images": [
            {"id": n, "file_name": name, "width": 20, "height": 16} for n, name in enumerate(NAMES)
        ],
        "categories": [{"id": 1, "name": "cell"}],
        "annotations": [usual | entry for entry in entries],
    }
    Path("a.json").write_text(json.dumps(content | more))
    return "a.json"


def each_picture(count=4):
    return [{"image_id": number} for number in range(count)]


def write_yolo(*lines):
    Path("labels").mkdir(exist_ok=True)
    for number in range(4):
        Path(f"labels/{number}.txt").write_text("\n".join(lines))
    return "labels/{}.txt"


def yolo_polygon(number=0):
    return " ".join(map(str, [number, *SHARES.ravel()]))


def write_label_studio(*regions, done=4):
    annotation = {"result": [{"from_name": "tag", "value": region} for region in regions]}
    tasks = [
        {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{name}"},
            "annotations": [annotation][: n < done],
        }
        for n, name in enumerate(NAMES)
    ]
    Path("a.json").write_text(json.dumps(tasks))
    return "a.json"


def write_label_studio_csv(region):
    cell = json.dumps([region]).replace('"', '""')
    rows = [f'1,1,{number},{name},"{cell}"' for number, name in enumerate(NAMES)]
    Path("a.csv").write_text("\n".join(["annotation_id,annotator,id,image,label", *rows]))
    return "a.csv"


def brush_code(flags):
    """Encode flags as Label Studio does, with a run for each pixel and both kinds of runs."""
    bits = f"{4 * flags.size:032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for flag in flags.ravel():
        listed = f"001{3:04b}" + "".join(f"{value:08b}" for value in (9, 0, 0, 255))
        bits += listed if flag else f"100{3:03b}{0:08b}"
    bits += "0" * (-len(bits) % 8)
    return [int(bits[start : start + 8], 2) for start in range(0, len(bits), 8)]


def write_runs(header, row):
    runs = " ".join(f"{16 * column + 3} 6" for column in range(4, 9))
    Path("a.csv").write_text("\n".join([header, *(row.format(name, runs) for name in NAMES)]))
    return "a.csv"


def write_named_yolo(file, text):
    Path(file).write_text(text)
    return write_yolo(yolo_polygon(1))


def write_picture(name, pixels):
    Image.fromarray(pixels).save(name)
    return name


POLYGON = {"points": (100 * SHARES).tolist()}
WRITERS = {
    "COCO": lambda: write_coco(*each_picture()),
    "ids as text": lambda: write_coco(
        *({"image_id": str(n), "category_id": "1"} for n in range(4))
    ),
    "YOLO's list": lambda: write_named_yolo("data.yaml", "path: /gone\nnames: [no, cell]"),
    "YOLO's dict": lambda: write_named_yolo("set.yml", "names:\n  0: a\n  1: cell"),
    "classes.txt": lambda: write_named_yolo("classes.txt", "a\ncell\n"),
    "polygon": lambda: write_label_studio(POLYGON | {"polygonlabels": ["cell"]}),
    "polygon in CSV": lambda: write_label_studio_csv(POLYGON | {"polygonlabels": ["cell"]}),
    "separate label": lambda: write_label_studio(POLYGON, POLYGON | {"labels": ["cell"]}),
    "brush": lambda: write_label_studio({"rle": brush_code(OBJECT), "brushlabels": ["cell"]}),
    "runs": lambda: write_runs("ImageId,ClassId,EncodedPixels", "{},cell,{}"),
    "runs and sizes": lambda: write_runs("id,img_height,class,rle", "{},16,cell,{}"),
    "joined class": lambda: write_runs("Image_Label,EncodedPixels", "{}_cell,{}"),
    "labelled runs": lambda: (write_runs("img,rle_mask", '{},"{}"'), "cell"),
    "labelled PNG": lambda: (write_picture("m.png", OBJECT), "cell"),
    "labelled JPEG": lambda: (write_picture("m.jpg", 255 * OBJECT), "cell"),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_every_format_gives_the_same_masks(loaded, reporter, write):
    names, masks = loaded(write())
    assert names == ["background", "cell"]
    np.testing.assert_array_equal(masks, [OBJECT] * 4)
    assert not reporter.lines


def test_formats_are_told_apart():
    assert format_of(Path(write_coco({}))) == "COCO"
    assert format_of(Path(write_label_studio(POLYGON))) == "Label Studio"
    assert format_of(Path(write_label_studio({"choices": ["a"]}))) is None
    assert format_of(Path(write_runs("id,EncodedPixels", "{},{}"))) == "run-length"
    assert format_of(Path(write_runs("id,runs", "{},{}"))) == "run-length"
    assert format_of(Path(write_runs("id,pixels", "{},9 3 4 3 9 3 4 3 9 3 4 3"))) is None
    assert format_of(Path(write_runs("image,mask", "{0},{0}"))) is None


BOX = {"x": 50, "y": 50, "width": 25, "height": 25}
UNLABELLED = {"points": [[50, 50], [75, 50], [75, 75], [50, 75]], "polygonlabels": []}
LABELLED = POLYGON | {"polygonlabels": ["cell"]}


@pytest.mark.parametrize(
    "write",
    [
        lambda: write_coco(*each_picture(), {"segmentation": [[]], "bbox": [10, 8, 5, 4]}),
        lambda: write_coco(
            *each_picture(), {"segmentation": [[1, 1, 3, 3]], "bbox": [10, 8, 5, 4]}
        ),
        lambda: write_yolo(yolo_polygon(), "0 0.625 0.625 0.25 0.25"),
        lambda: write_label_studio(LABELLED, BOX | {"rectanglelabels": ["other"]}),
        lambda: write_label_studio(
            LABELLED, {"x": 75, "y": 50, "width": 20, "height": 31.25, "rotation": 90}
        ),
        lambda: write_label_studio(LABELLED, UNLABELLED),
    ],
)
def test_an_annotation_without_an_outline_or_a_label_is_void(loaded, reporter, write):
    names, masks = loaded(write())
    expected = OBJECT.copy()
    expected[8:12, 10:15] = VOID
    np.testing.assert_array_equal(masks[0], expected)
    assert len(names) == 2
    assert "for void" in reporter.lines[0]


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda: write_coco({"category_id": 5}), "no category has the id 5"),
        (lambda: write_coco({"segmentation": [[]]}), "neither an outline nor a box"),
        (lambda: write_coco(*each_picture(3), {"image_id": "lost"}), "1 of 4 pictures that nobody"),
        (
            lambda: write_coco(
                *(each | {"segmentation": [SHARES.ravel().tolist()]} for each in each_picture())
            ),
            "cover no pixel",
        ),
        (lambda: write_yolo("0 0.5 0.5 0.2 0.2"), "boxes alone"),
        (lambda: write_yolo("0 4 2 9 2 9 8"), "from 0 to 1"),
        (lambda: write_yolo(yolo_polygon() + " 0.9"), "each line must hold"),
        (lambda: write_named_yolo("data.yaml", "names: [a]"), "no name for its class 1"),
        (lambda: write_label_studio({"rle": brush_code(OBJECT[1:]), "labels": ["a"]}), "painted"),
        (
            lambda: write_label_studio({"rle": brush_code(OBJECT)[:40], "labels": ["a"]}),
            "cut short",
        ),
        (lambda: write_runs("id,EncodedPixels", "{},300 30"), "fit a picture"),
        (lambda: write_runs("id,EncodedPixels", "{},9 3 4 3"), "ascend"),
        (lambda: write_runs("id,segmentation", "{},{}"), "call their column EncodedPixels"),
    ],
)
def test_an_annotation_that_is_not_understood_is_refused(loaded, write, cause):
    with pytest.raises(InputError, match=cause):
        loaded(write())


def test_an_ellipse(loaded):
    ellipse = {"x": 50, "y": 50, "radiusX": 30, "radiusY": 25, "rotation": 90, "labels": ["a"]}
    down, across = np.indices((16, 20)) + 0.5
    expected = ((across - 10) / 4) ** 2 + ((down - 8) / 6) ** 2 < 1
    np.testing.assert_array_equal(loaded(write_label_studio(ellipse))[1][0], expected)


def yolo_without_a_file():
    pattern = write_yolo(yolo_polygon())
    Path(pattern.format(3)).unlink()
    return pattern


LABEL_STUDIO = {"contributor": "Label Studio"}


@pytest.mark.parametrize(
    ("write", "done", "is_refused"),
    [
        (lambda: write_coco(*each_picture(3)), 3, False),
        (yolo_without_a_file, 3, False),
        (lambda: write_coco(*each_picture(1)), 1, True),
        (lambda: write_coco(*each_picture(3), info=LABEL_STUDIO), 3, True),
        (lambda: write_label_studio(LABELLED, done=3), 3, True),
    ],
)
def test_pictures_without_annotations(loaded, reporter, write, done, is_refused):
    path = write()
    if is_refused:
        with pytest.raises(InputError, match=rf"{4 - done} of 4 pictures that nobody.*3\.jpg"):
            loaded(path)
    else:
        assert not loaded(path)[1][3].any()
    assert f"{4 - done} of 4 pictures without annotations" in reporter.lines[0]
    np.testing.assert_array_equal(loaded(path, missing="drop")[1], [OBJECT] * done)
    assert not loaded(path, missing="class")[1][3].any()


@pytest.mark.parametrize("orientation", [3, 6, 8])
@pytest.mark.parametrize(
    "write",
    [
        lambda: write_coco(*each_picture(), info=LABEL_STUDIO),
        lambda: write_label_studio(LABELLED),
        lambda: write_yolo(yolo_polygon()),
    ],
)
def test_shares_of_a_turned_photo_count_on_the_upright_one(loaded, write, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.new("L", (20, 16)).save("set/0.jpg", exif=exif)
    expected = np.zeros((20, 16))
    expected[2:10, 3:7] = 1
    np.testing.assert_array_equal(loaded(write())[1][0], OBJECT if orientation == 3 else expected)


def test_later_layers_lie_on_top(loaded):
    whole = write_picture("whole.png", np.full((16, 20), 255, np.uint8))
    names, masks = loaded((whole, "wall"), (write_picture("part.png", OBJECT), "crack"))
    assert names == ["background", "crack", "wall"]
    np.testing.assert_array_equal(masks[0], 2 - OBJECT)
    with pytest.raises(InputError, match="only some of its masks have a label"):
        loaded(whole, ("part.png", "crack"))


@pytest.mark.parametrize(
    ("file", "text", "colours"),
    [
        ("_classes.csv", "Pixel Value, Class\n0, background\n1, cell", None),
        ("dataset.json", '{"labels": {"background": 0, "cell": 1, "all": [1, 2]}}', None),
        ("dataset.json", '{"labels": {"0": "background", "1": "cell"}}', None),
        ("class_names.txt", "_background_\ncell", None),
        ("labelmap.txt", "# a:b:c:d\nbackground:0,0,0::\ncell:9,0,200::", [[0, 0, 0], [9, 0, 200]]),
    ],
)
def test_a_legend_names_the_classes(loaded, file, text, colours):
    Path(file).write_text(text)
    Path("masks").mkdir()
    path = write_picture("masks/m.png", np.uint8(colours)[OBJECT] if colours else OBJECT)
    assert loaded(path)[0] == ["background", "cell"]
    for old in ("cell", "#0900c8" if colours else "1"):
        assert loaded(path, labels={old: "new"})[0] == ["background", "new"]


def test_what_nnunet_ignores_is_void(loaded):
    Path("dataset.json").write_text('{"labels": {"background": 0, "cell": 1, "ignore": 2}}')
    pixels = OBJECT.copy()
    pixels[12:] = 2
    names, masks = loaded(write_picture("m.png", pixels))
    assert names == ["background", "cell"]
    assert (masks[0][12:] == VOID).all()


@pytest.mark.parametrize("are_objects", [False, True])
def test_strokes_are_refused_but_thin_objects_are_not(loaded, rng, are_objects):
    marks = np.zeros((80, 80), np.uint8)
    marks[10:13, 5:75], marks[60:63, 5:75] = 1, 2
    scene = 30 * marks if are_objects else 100 * (np.indices((80, 80))[0] > 40)
    for name in NAMES:
        write_picture(f"set/{name}", np.uint8(scene + rng.integers(40, size=(80, 80))))
    path = write_picture("m.png", marks)
    if are_objects:
        assert loaded(path)[0] == ["0", "1", "2"]
        return
    with pytest.raises(InputError, match="--void 0"):
        loaded(path)
    assert loaded(path, void=[0])[0] == ["1", "2"]
    assert loaded(path, void=[])[0] == ["0", "1", "2"]
