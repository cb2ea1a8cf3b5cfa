"""One data set, written in every layout, gives one manifest; stray folders never change it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnctl.core.reporter import Reporter
from cnnctl.data.config import DataConfig
from cnnctl.data.discover.refusal import NoLayoutError
from cnnctl.data.masks.reading import read_masks
from cnnctl.data.masks.survey import survey_masks
from cnnctl.data.opening import open_source
from cnnctl.drafting.draft import Draft
from cnnctl.drafting.sources import DataRequest, find_data

SIZE = (16, 20)
CLASSES = ("apple", "plum")
STRAY_FOLDERS = ("old", "previews", "backup/images", "docs/figures", "unsorted", "extra/masks")


class Sample:
    """A photo with a class, and a mask that has a box of that class."""

    def __init__(self, rng, number, split):
        self.name, self.split, self.code = f"s{rng.integers(1000)}n{number}", split, 1 + number % 2
        self.label = CLASSES[self.code - 1]
        self.photo = rng.integers(0, 256, (*SIZE, 3), np.uint8)
        self.top, self.left = rng.integers(0, 8, 2).tolist()
        self.mask = np.zeros(SIZE, np.uint8)
        self.mask[self.top : self.top + 7, self.left : self.left + 8] = self.code

    def path(self, pattern):
        ending = "Tr" if self.split == "train" else "Ts"
        path = Path("set", pattern.format(**vars(self), ending=ending))
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def make_samples(seed):
    rng = np.random.default_rng(seed)
    splits = ["train"] * rng.integers(6, 10) + ["test"] * rng.integers(4, 6)
    return [Sample(rng, number, split) for number, split in enumerate(splits)]


def files(photo, mask=None, is_binary=False):
    def write(samples):
        for each in samples:
            Image.fromarray(each.photo).save(each.path(photo))
            if mask:
                pixels = np.uint8(255) * (each.mask > 0) if is_binary else each.mask
                Image.fromarray(pixels).save(each.path(mask))

    return write


def tables(photo, table, header, row, mask=None):
    def write(samples):
        files(photo, mask)(samples)
        for each in samples:
            start = header if not each.path(table).exists() else ""
            flags = ",".join(str(int(each.label == name)) for name in CLASSES)
            with each.path(table).open("a") as file:
                file.write(start + row.format(**vars(each), flags=flags) + "\n")

    return write


def nnunet(samples):
    files("images{ending}/{name}_0000.png", "labels{ending}/{name}.png")(samples)
    Path("set/dataset.json").write_text('{"labels": {"background": 0, "apple": 1, "plum": 2}}')


def coco(samples):
    files("{split}/{name}.png")(samples)
    for split in ("train", "test"):
        own = [each for each in samples if each.split == split]
        content = {
            "images": [
                {"id": n, "file_name": f"{each.name}.png", "height": 16, "width": 20}
                for n, each in enumerate(own)
            ],
            "categories": [{"id": code, "name": name} for code, name in enumerate(CLASSES, 1)],
            "annotations": [
                {"image_id": n, "category_id": each.code, "segmentation": run_lengths(each.mask)}
                for n, each in enumerate(own)
            ],
        }
        Path(f"set/{split}/_annotations.coco.json").write_text(json.dumps(content))


def run_lengths(mask):
    changes = np.flatnonzero(np.diff(mask.T.ravel() > 0, prepend=False))
    return {"size": SIZE, "counts": np.diff([0, *changes, mask.size]).tolist()}


LABELLED = {
    "class folders": files("{split}/{label}/{name}.png"),
    "wrapped": files("unpacked/{split}/{label}/{name}.png"),
    "hugging face": tables(
        "{split}/{name}.png", "{split}/metadata.csv", "file_name,label\n", "{name}.png,{label}"
    ),
    "metadata in each folder": tables(
        "{split}/b{code}/{name}.png",
        "{split}/b{code}/metadata.csv",
        "file_name,label\n",
        "{name}.png,{label}",
    ),
    "roboflow": tables(
        "{split}/{name}.png", "{split}/_classes.csv", "filename,apple,plum\n", "{name}.png,{flags}"
    ),
    "a table for each split": tables(
        "photos/{name}.png", "{split}.csv", "id,class\n", "{name},{label}"
    ),
    "one table": tables(
        "{split}/{name}.png", "labels.csv", "path,class\n", "{split}/{name}.png,{label}"
    ),
    "manifest": tables(
        "{name}.png", "manifest.csv", "image,label,split\n", "{name}.png,{label},{split}"
    ),
}
MASKED = {
    "splits first": files("{split}/images/{name}.png", "{split}/masks/{name}.png"),
    "splits last": files("images/{split}/{name}.png", "annotations/{split}/{name}.png"),
    "joined names": files("{split}_images/{name}.png", "{split}_masks/{name}.png"),
    "camvid": files("{split}/{name}.png", "{split}annot/{name}.png"),
    "side by side": files("{split}/{name}.png", "{split}/{name}_mask.png"),
    "a folder for each": files("{split}/{name}/image.png", "{split}/{name}/mask.png"),
    "class in the name": files("{split}/images/{name}.png", "{split}/masks/{name}_{label}.png", 1),
    "class folders": files("{split}/images/{name}.png", "{split}/masks/{label}/{name}.png", 1),
    "objects": files("{split}/{name}/images/{name}.png", "{split}/{name}/masks/x{top}.png"),
    "pascal voc": tables(
        "JPEGImages/{name}.png",
        "ImageSets/Segmentation/{split}.txt",
        "",
        "{name}",
        "SegmentationClass/{name}.png",
    ),
    "nnu-net": nnunet,
    "coco": coco,
    "manifest": tables(
        "a/{name}.png",
        "manifest.csv",
        "image,mask,split\n",
        "a/{name}.png,b/{top}{name}.png,{split}",
        "b/{top}{name}.png",
    ),
}


def found(path, **options):
    """Return the task, the counts of files, and each picture's split and target by its pixels."""
    result = find_data(draft := Draft(), DataRequest(Path(path), **options))
    source = DataConfig.model_validate(draft.data_section()).train
    samples = {}
    for split, part in open_source(source, draft.task_object.targets, Reporter()).splits.items():
        if draft.task == "segmentation":
            masks = list(part.targets.values[:, 0])
            masks = read_masks(masks, survey_masks(masks, None, Reporter()))
            targets = [mask.tobytes() for mask in masks]
        else:
            names, codes = part.targets.labels({})
            targets = [names[code] for code in codes]
        for name, target in zip(part.inputs.paths(), targets, strict=True):
            samples[np.asarray(Image.open(name)).tobytes()] = split, target
    return draft.task, result["files"], samples


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("task", "layout"),
    [
        *(("classification", layout) for layout in LABELLED),
        *(("segmentation", layout) for layout in MASKED),
    ],
)
def test_every_layout_gives_the_same_samples(task, layout, seed):
    samples, has_masks = make_samples(seed), task == "segmentation"
    (MASKED if has_masks else LABELLED)[layout](samples)
    expected = {
        each.photo.tobytes(): (each.split, each.mask.tobytes() if has_masks else each.label)
        for each in samples
    }
    assert found("set", manifest=Path("out/m.csv"))[::2] == (task, expected)
    assert found("out/m.csv")[::2] == (task, expected)

    rng = np.random.default_rng(seed)
    for folder in rng.permutation(STRAY_FOLDERS)[:3]:
        strays = [Sample(rng, number, "train") for number in range(rng.integers(1, 30))]
        files(f"{folder}/x{{name}}.png")(strays)
        Path("set", folder, "notes.txt").write_text("Some other pictures.")
        try:
            chosen, counts, samples = found("set")
        except NoLayoutError as error:
            assert "manifest" in str(error)
        else:
            assert (chosen, samples) == (task, expected)
            assert sum(counts.values()) == sum(path.is_file() for path in Path("set").rglob("*"))
        shutil.rmtree(Path("set", folder.partition("/")[0]))
