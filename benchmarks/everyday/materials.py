"""The photos, tables and models that the cases need, each made when it is first asked for."""

import json
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import CNNCTL

CLASSES = ("ash", "birch", "cedar", "elm")
COLUMNS = 20
TABLE_KINDS = ("mixed", "commas", "wide")
"""With categories and blanks; the same with decimal commas; 20,000 pictures of 784 pixels."""
PHOTO_SIZE = (500, 375)
"""As in ImageNet."""
DINO = {"pretrained": "facebook/dinov2-small", "features": ["blocks.8", "blocks.11"]}


def _stage(filters: int) -> list[dict]:
    conv = {"type": "conv", "filters": filters, "kernel": 3, "padding": "same"}
    return [conv, {"type": "batch_norm"}, {"type": "relu"}, {"type": "max_pool"}]


NETWORKS = {
    "resnet18": {"pretrained": "timm/resnet18.a1_in1k"},
    "dinov2": DINO,
    "joined": {"pretrained": "timm/efficientnet_b0.ra_in1k", "beside": [DINO]},
    "small": {
        "input": [64, 64, 3],
        "layers": [
            *(layer for filters in (32, 64, 128) for layer in _stage(filters)),
            {"type": "global_mean_pool"},
            {"type": "dense"},
        ],
    },
    "table": {
        "layers": [*[{"type": "dense", "units": 128}, {"type": "relu"}] * 2, {"type": "dense"}]
    },
}


class Materials:
    def __init__(self, folder: Path, photos: Path | None = None) -> None:
        self.folder, self._photos = folder, photos

    def photos(self, count: int) -> Path:
        """Class folders of JPEGs: the user's own, or noise with detail at every scale."""
        folder = self.folder / f"photos-{count}"
        if not folder.exists():
            random = np.random.default_rng(count)
            own = sorted(self._photos.rglob("*.jpg")) if self._photos else []
            for index in range(count):
                path = folder / CLASSES[index % len(CLASSES)] / f"{index}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                if own:
                    path.write_bytes(own[random.integers(len(own))].read_bytes())
                else:
                    _noise(random).save(path, quality=90)
        return folder

    def photo(self) -> Path:
        return self.photos(1) / CLASSES[0] / "0.jpg"

    def table(self, rows: int) -> Path:
        """Columns of numbers, and last the class `kind`."""
        path = self.folder / f"table-{rows}.csv"
        if not path.exists():
            import pandas

            values = np.random.default_rng(rows).normal(size=(rows, COLUMNS)).round(4)
            table = pandas.DataFrame(values).add_prefix("x")
            table["kind"] = np.array(CLASSES)[values[:, : len(CLASSES)].argmax(axis=1)]
            table.to_csv(path, index=False)
        return path

    def table_of_kind(self, kind: str) -> tuple[Path, dict[str, str]]:
        """One of `TABLE_KINDS`, and what pandas must be told to read it."""
        options = {"sep": ";", "decimal": ","} if kind == "commas" else {}
        path = self.folder / f"table-{kind}.csv"
        if not path.exists():
            import pandas

            random = np.random.default_rng(0)
            if kind == "wide":
                pixels = random.integers(-400, 256, (20_000, 784)).clip(0)
                table = pandas.DataFrame(pixels).add_prefix("pixel")
            else:
                values = random.normal(size=(300_000, COLUMNS - 2)).round(4)
                values[random.random(values.shape) < 0.05] = np.nan
                table = pandas.DataFrame(values).add_prefix("x")
                table["colour"] = random.choice(["red", "dark grey", "blue", ""], len(table))
                table["town"] = random.choice([f"town {index}" for index in range(20)], len(table))
            table["kind"] = random.choice(CLASSES, len(table))
            table.to_csv(path, index=False, **options)
        return path, options

    def config(self, network: str, samples: int) -> Path:
        """One epoch: what a model has learnt does not change its speed."""
        if network == "table":
            source = {"inputs": str(self.table(samples)), "target": "kind"}
        else:
            source = {"inputs": str(self.photos(samples))}
        data = {"train": source, "cache": str(self.folder / "cache")}
        path = self.folder / f"{network}-{samples}.json"
        config = {"data": data, "network": NETWORKS[network], "training": {"epochs": 1}}
        path.write_text(json.dumps(config))
        return path

    def model(self, network: str) -> Path:
        folder = self.folder / network
        if not folder.exists():
            _run("train", self.config(network, 1000 if network == "table" else 20), "--out", folder)
        return folder

    def onnx(self, network: str) -> Path:
        path = self.folder / f"{network}.onnx"
        if not path.exists():
            _run("export", self.model(network), "-o", path)
        return path


def _noise(random: np.random.Generator) -> Image.Image:
    pixels = np.zeros((*PHOTO_SIZE[::-1], 3))
    for side, share in ((4, 0.5), (16, 0.3), (128, 0.2)):
        coarse = Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8))
        pixels += share * np.asarray(coarse.resize(PHOTO_SIZE, Image.Resampling.BICUBIC))
    return Image.fromarray(pixels.astype(np.uint8))


def _run(*arguments: object) -> None:
    done = subprocess.run([*CNNCTL, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
