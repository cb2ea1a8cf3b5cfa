"""Writing boxes in the formats that labelling tools read: YOLO and COCO."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cnnctl.core.arrays import Shape
from cnnctl.data.boxes.boxes import Boxes

CLASSES_FILE = "classes.txt"
"""The file beside YOLO's label files that names the classes, one on each line."""


class Annotated(NamedTuple):
    """A picture's name, its upright height and width, and its objects."""

    name: str
    size: Shape
    boxes: Boxes


def yolo_classes(names: Sequence[str]) -> bytes:
    """Return the content of the `CLASSES_FILE`."""
    lines = (" ".join(name.splitlines()) for name in names)
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def yolo_labels(picture: Annotated) -> bytes:
    """Return a line for each box: its class, then its centre and size as shares of the picture."""
    points = picture.boxes.corners.reshape(-1, 2, 2) / np.array(picture.size[::-1])
    shares = np.hstack([points.mean(axis=1), points[:, 1] - points[:, 0]])
    rows = zip(picture.boxes.classes, shares, strict=True)
    return b"".join(b"%d %.6f %.6f %.6f %.6f\n" % (index, *box) for index, box in rows)


def coco_file(pictures: Sequence[Annotated], names: Sequence[str]) -> bytes:
    """Return a COCO annotation file. Each annotation has the confidence as its `score`."""
    images, annotations = [], list[dict[str, Any]]()
    for image, (name, (height, width), boxes) in enumerate(pictures, 1):
        images.append({"id": image, "file_name": name, "width": width, "height": height})
        fields = boxes.corners.tolist(), boxes.classes.tolist(), boxes.confidences.tolist()
        for (left, top, right, bottom), index, confidence in zip(*fields, strict=True):
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image,
                "category_id": index + 1,
                "bbox": [round(each, 2) for each in (left, top, right - left, bottom - top)],
                "area": round((right - left) * (bottom - top), 2),
                "iscrowd": 0,
                "score": round(confidence, 6),
            }
            annotations.append(annotation)
    categories = [{"id": index, "name": name} for index, name in enumerate(names, 1)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    return json.dumps({"info": {"description": "Predicted by cnnctl"}, **content}).encode()
