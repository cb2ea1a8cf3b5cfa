"""Saving the same objects as each labelling tool would, and reading them back as `init` does."""

import json
from pathlib import Path

from PIL import Image

from cnnctl.core.reporter import Reporter
from cnnctl.data.config import DataConfig
from cnnctl.data.opening import open_source
from cnnctl.drafting.draft import Draft
from cnnctl.drafting.sources import DataRequest, find_data
from cnnctl.tasks.detection.targets import BoxReader

WIDTH, HEIGHT = 40, 20
OBJECTS = {
    "a": [("cat", 4, 2, 12, 10), ("dog", 20, 6, 38, 18)],
    "b": [("dog", 2, 4, 10, 8)],
    "c": [],
}
"""The label, left, top, right and bottom of the objects in each picture."""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text if isinstance(text, str) else json.dumps(text), "utf-8")


def pictures(folder, names=OBJECTS, size=(WIDTH, HEIGHT), orientation=1):
    Path(folder).mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x112] = orientation
    for name in names:
        Image.new("RGB", size).save(f"{folder}/{name}.jpg", exif=exif)


def _extents(objects, width=1, height=1):
    for label, left, top, right, bottom in objects:
        yield label, left / width, top / height, (right - left) / width, (bottom - top) / height


def yolo(folder, objects=OBJECTS, names=("unused", "dog", "cat")):
    write(f"{folder}/classes.txt", "\n".join(names))
    for name, own in objects.items():
        lines = [
            f"{names.index(label)} {x + width / 2} {y + height / 2} {width} {height}\n"
            for label, x, y, width, height in _extents(own, WIDTH, HEIGHT)
        ]
        write(f"{folder}/{name}.txt", "".join(lines))


def voc(folder, objects=OBJECTS, size=(WIDTH, HEIGHT), difficult=""):
    head = "<filename>wrong.jpg</filename><size><width>{}</width><height>{}</height></size>"
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    for name, own in objects.items():
        entries = [
            f"<object><name>{label}</name><difficult>{label == difficult:d}</difficult>"
            f"<part><name>ear</name>{box.format(0, 0, 1, 1)}</part>{box.format(*sides)}</object>"
            for label, *sides in own
        ]
        text = f"<annotation>{head.format(*size)}{''.join(entries)}</annotation>"
        write(f"{folder}/{name}.xml", text)


def coco(folder, objects=OBJECTS, size=(WIDTH, HEIGHT), difficult="", outline=()):
    names = ["unused", "dog", "cat"]
    images = [
        {"id": n, "file_name": f"{n}.jpg", "width": size[0], "height": size[1]} for n in objects
    ]
    annotations = [
        {"image_id": name, "category_id": names.index(label), "bbox": box}
        | {"iscrowd": int(label == difficult), "segmentation": outline}
        for name, own in objects.items()
        for label, *box in _extents(own)
    ]
    categories = [{"id": index, "name": name} for index, name in enumerate(names)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    write(f"{folder}/all.json", content)


def labelme(folder, objects=OBJECTS, size=(WIDTH, HEIGHT), difficult=""):
    for name, own in objects.items():
        shapes = [
            {"label": label, "points": [[right, top], [left, bottom]], "shape_type": "rectangle"}
            | {"difficult": label == difficult}
            for label, left, top, right, bottom in own
        ]
        content = {"shapes": shapes, "imageWidth": size[0], "imageHeight": size[1]}
        write(f"{folder}/{name}.json", content)


def label_studio(folder, objects=OBJECTS):
    tasks = []
    for name, own in objects.items():
        values = [
            {"x": x, "y": y, "width": width, "height": height, "rectanglelabels": [label]}
            for label, x, y, width, height in _extents(own, WIDTH / 100, HEIGHT / 100)
        ]
        result = [{"from_name": "label", "type": "rectanglelabels", "value": v} for v in values]
        data = {"image": f"/data/upload/1/0123abcd-{name}.jpg"}
        tasks.append({"id": len(tasks) + 1, "data": data, "annotations": [{"result": result}]})
    write(f"{folder}/export.json", tasks)


def table(folder, objects=OBJECTS, name="boxes.csv", head="filename,class,xmin,ymin,xmax,ymax"):
    rows = [(f"{n}.jpg", *each) for n, own in objects.items() for each in own or [[""] * 5]]
    write(f"{folder}/{name}", "\n".join([head, *(",".join(map(str, row)) for row in rows)]))


def manifest(folder, objects=OBJECTS):
    table(folder, objects, "manifest.csv", "image,label,left,top,right,bottom")


def found(path="set", reporter=None, ignored=None, **options):
    """Return the objects of each picture in each split. `ignored` keeps only such or the others."""
    find_data(draft := Draft(), DataRequest(Path(path), **options))
    assert draft.task == "detection"
    config, reader = DataConfig(**draft.data_section()), BoxReader()
    splits = open_source(config.train, reader, reporter or Reporter()).splits
    if config.test:
        splits["test"] = open_source(config.test, reader, Reporter()).splits["train"]
    coding = reader.coding(config, [each.targets for each in splits.values()], Reporter())

    def listed(boxes):
        boxes = boxes if ignored is None else boxes.select(boxes.ignored == ignored)
        rows = zip(boxes.classes, boxes.corners.astype(float).round(3).tolist(), strict=True)
        return sorted((coding.names[index], *corners) for index, corners in rows)

    return {
        split: dict(
            zip(
                [Path(name).stem for name in each.inputs.names],
                map(listed, reader.encode(coding, each.targets).values),
                strict=True,
            )
        )
        for split, each in splits.items()
    }
