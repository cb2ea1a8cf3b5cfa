"""The mean average precision, against pycocotools."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cnnctl.data.boxes.boxes import Boxes
from cnnctl.tasks.detection.matching import LEVELS_OF_SCORES, Matching, Ranking, class_mean


def mean_average_precision(true, found):
    rankings = Ranking.of_each_class(map(Matching.of, true, found)).values()
    return {key: class_mean(rankings, levels) for key, levels in LEVELS_OF_SCORES.items()}


def scene(random: np.random.Generator) -> tuple[Boxes, Boxes]:
    """Return true boxes and sloppy finds. Coarse numbers make confidences and overlaps tie."""

    def boxes(count: int) -> np.ndarray:
        starts = random.integers(0, 12, (count, 2))
        return np.hstack([starts, starts + random.integers(4, 12, (count, 2))])

    count, strays = random.choice([0, 1, 6, 15]), random.choice([0, 0, 5, 5, 150])
    true = Boxes.of(boxes(count), random.integers(3, size=count), 1, random.random(count) < 0.2)
    seen = true.select(np.repeat(np.arange(count), random.integers(3, size=count)))
    corners = np.vstack([seen.corners + random.integers(-1, 2, (len(seen), 4)), boxes(strays)])
    classes = np.append(seen.classes, random.choice(4, strays, p=[0.85, 0.05, 0.05, 0.05]))
    return true, Boxes.of(corners, classes, random.integers(1, 20, len(corners)) / 20)


def as_coco(pictures: list[Boxes]) -> COCO:
    rows = [
        {
            "image_id": number,
            "category_id": int(label),
            "bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()],
            "area": 1,
            "score": float(confidence),
            "iscrowd": int(ignored),
        }
        for number, boxes in enumerate(pictures)
        for box, label, confidence, ignored in zip(*vars(boxes).values(), strict=True)
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(len(pictures))],
        "categories": [{"id": label} for label in range(4)],
        "annotations": [row | {"id": number} for number, row in enumerate(rows, 1)],
    }
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(8))
def test_it_equals_pycocotools(seed: int) -> None:
    random = np.random.default_rng(seed)
    true, found = map(list, zip(*(scene(random) for _ in range(10)), strict=True))
    oracle = COCOeval(as_coco(true), as_coco(found), "bbox")
    oracle.params.areaRng, oracle.params.maxDets = oracle.params.areaRng[:1], [100]
    oracle.evaluate()
    oracle.accumulate()
    precisions = np.ma.masked_less(oracle.eval["precision"], 0)
    expected = {"map50": precisions[0].mean(), "map": precisions.mean()}
    assert 0 < expected["map"] < expected["map50"] < 1
    assert mean_average_precision(true, found) == pytest.approx(expected, abs=1e-9)


def test_a_perfect_model_scores_1_on_a_picture_of_400_objects() -> None:
    cars = Boxes.of(10 * np.arange(400)[:, None] + [0, 0, 8, 8], 0)
    assert mean_average_precision([cars], [cars]) == {"map50": 1, "map": 1}


def test_a_model_that_finds_nothing_scores_0() -> None:
    for true in (Boxes.of([0, 0, 5, 5], 0), Boxes.of()):
        assert mean_average_precision([true], [Boxes.of()]) == {"map50": 0, "map": 0}
