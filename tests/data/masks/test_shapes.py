import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.path import Path as Outline
from PIL import Image

from cnnctl.core.errors import InputError
from cnnctl.data.masks.annotations import read_annotations
from cnnctl.data.masks.reading import read_mask, read_masks
from cnnctl.data.masks.survey import survey_masks
from cnnctl.data.masks.writing import write_mask_bands
from cnnctl.program.primitives import VOID
from tests.data.discovered import pair_masks

NAMES = [f"{index}.jpg" for index in range(4)]


@pytest.fixture
def drawn(save, reporter):
    save("{}.jpg")

    def drawn(masks="c.json", void=None):
        pairs = pair_masks("set", masks, reporter)
        coding = survey_masks(pairs.masks, void, reporter)
        return coding, list(read_masks(pairs.masks, coding))

    return drawn


def test_a_polygon_covers_the_centres_inside_it(coco, drawn, rng):
    centres = np.argwhere(np.ones((16, 20)))[:, ::-1] + 0.5
    for _ in range(10):
        angles = np.sort(rng.uniform(0, 2 * np.pi, 7))
        corners = 9 + rng.uniform(2, 15, (7, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
        coco("c.json", NAMES, [corners.ravel().tolist()])
        coding, classes = drawn()
        np.testing.assert_array_equal(classes[0].ravel(), Outline(corners).contains_points(centres))
    assert coding.classes == ["background", "cell"]
    assert not classes[1].any()


@pytest.mark.parametrize("counts", [[66, 6, 10, 4, 234], "R26:NP7"])
def test_run_lengths(coco, drawn, counts):
    coco("c.json", NAMES, {"size": [16, 20], "counts": counts})
    expected = np.zeros((16, 20))
    expected[2:8, 4] = expected[2:6, 5] = 1
    np.testing.assert_array_equal(drawn()[1][0], expected)


def test_run_lengths_agree_with_pycocotools(coco, drawn, rng):
    tools = pytest.importorskip("pycocotools.mask")
    for share in (0.002, 0.05, 0.5):
        flags = (np.cumsum(rng.random(16 * 20) < share) + rng.integers(2)) % 2
        flags = np.asfortranarray(flags.reshape(20, 16).T, np.uint8)
        counts = tools.encode(flags)["counts"].decode()
        coco("c.json", NAMES, {"size": [16, 20], "counts": counts})
        np.testing.assert_array_equal(drawn()[1][0], flags)


@pytest.mark.parametrize("area", [None, 10])
@pytest.mark.parametrize(
    ("counts", "cause"),
    [
        ("R26:NP", "the last is cut short"),
        ("R26:N P7", "the letter ' '"),
        ("o" * 40 + "1", "longer than any picture"),
        ("R2O:NP7", "negative"),
        ([330, -10], "negative"),
        ([319.5, 0.5], "not a whole number"),
        ([[320]], "not a whole number"),
        ([10**30, 5], "do not fill"),
        ([2**63 - 1, 2**63 - 1, 322], "do not fill"),
        ("", "do not fill"),
    ],
)
def test_damaged_run_lengths_are_refused_with_the_cause(coco, drawn, counts, cause, area):
    coco("c.json", NAMES, {"size": [16, 20], "counts": counts})
    content = json.loads(Path("c.json").read_text())
    content["annotations"][0]["area"] = area
    Path("c.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=cause):
        drawn()


def test_an_object_with_only_a_box_is_void_and_not_background(coco, drawn):
    coco("c.json", NAMES)
    content = json.loads(Path("c.json").read_text())
    content["annotations"] += [
        {"image_id": 0, "category_id": 7, "bbox": [7, 2, 4, 6]},
        {"image_id": 0, "category_id": 0, "bbox": [0, 12, 20, 4]},  # a category without outlines
    ]
    Path("c.json").write_text(json.dumps(content))
    coding, classes = drawn()
    expected = np.zeros((16, 20))
    expected[2:8, 4:9], expected[2:8, 9:11], expected[12:] = 1, VOID, VOID
    np.testing.assert_array_equal(classes[0], expected)
    mask = read_annotations(Path("c.json"))[NAMES[0]]
    stored = coding.model_copy(update={"boxes_are_void": False})
    np.testing.assert_array_equal(read_mask(mask, stored), expected == 1)


def test_a_part_lies_on_its_whole(coco, drawn):
    coco("c.json", NAMES)
    content = json.loads(Path("c.json").read_text())
    whole = {"image_id": 0, "category_id": 0, "segmentation": [[0, 0, 12, 0, 12, 12, 0, 12]]}
    content["annotations"].append(whole)
    Path("c.json").write_text(json.dumps(content))
    coding, classes = drawn()
    assert np.bincount(classes[0].ravel()).tolist() == [320 - 144, 30, 144 - 30]
    write_mask_bands(Path("out.png"), classes[0].shape, [classes[0]], coding)
    np.testing.assert_array_equal(Image.open("out.png"), classes[0])
    assert len(Image.open("out.png").convert("RGB").getcolors()) == 3
    assert (drawn(void=["things"])[1][0] == VOID).sum() == 144 - 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outline": []}, "neither an outline nor a box"),
        ({"outline": [[1, 2, 5, 6]]}, "boxes alone"),
        ({"outline": [[1, 2, 3]]}, "is not a COCO file"),
        ({"outline": {"size": [16, 20], "counts": [3, 4]}}, "runs do not fill"),
        ({"size": (32, 40)}, "but its mask c.json is 40 × 32"),
        ({"names": ["gone.jpg", "1.jpg"]}, "gone.jpg: cannot be read"),
    ],
)
def test_faults_in_coco(coco, drawn, options, message):
    coco("c.json", **{"names": NAMES, **options})
    with pytest.raises(InputError, match=message):
        drawn()


def test_labelme(labelme, drawn):
    def shape(label, kind, *points, **rest):
        return {"label": label, "shape_type": kind, "points": points, **rest}

    patch = io.BytesIO()
    Image.fromarray(np.eye(3, dtype=np.uint8)).save(patch, "PNG")
    labelme("set/0.json", shape("b", "polygon", (2, 2), (6, 2), (6, 5), (2, 5)))
    labelme(
        "set/1.json",
        shape("a", "rectangle", (9, 9), (0, 0)),
        shape("_background_", "rectangle", (0, 0), (1, 1)),
        shape("__ignore__", "rectangle", (9, 9), (9, 9)),
    )
    labelme("set/2.json", shape("a ", "circle", (8, 8), (8, 12)))
    mask = base64.b64encode(patch.getvalue()).decode()
    labelme("set/3.json", shape("b", "mask", (5, 1), (7, 3), mask=mask))
    coding, classes = drawn("set")
    assert coding.classes == ["background", "a", "b"]
    assert (classes[0] == 2).sum() == 20
    assert ((classes[1] == 1).sum(), classes[1][9, 9]) == (95, VOID)
    assert classes[2][8].tolist() == [0] * 4 + [1] * 9 + [0] * 7
    assert np.argwhere(classes[3]).tolist() == [[1, 5], [2, 6], [3, 7]]
    labelme("set/3.json", shape("b", "spiral", (5, 1)))
    with pytest.raises(InputError, match=r"3\.json: a shape of 'b' cannot be drawn"):
        drawn("set")
    Path("set/3.json").write_text("{")
    with pytest.raises(InputError, match=r"3\.jpg: 3\.json is not JSON"):
        drawn("set")
