"""Store small runs in the current format: python -m tests.model.write_format.

Do this once for each new format. What a release has written must never change.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import cnnctl
from tests.project import AUGMENT, CONV, MLP, NORM_NET, arrays, meta, pictures

STEPS, LONGER = 7, 12
RESUME = {"overrides": [f"training.iterations={LONGER}"], "resume": True}
SGD = {"type": "sgd", "learning_rate": 0.01, "momentum": 0.9}
BLOCK = {"type": "residual", "layers": [CONV | {"batch_norm": True}], "activation": "relu"}
RESIDUAL_NET = [
    CONV | {"stride": 2, "activation": "gelu"},
    {"type": "repeat", "times": 2, "layers": [BLOCK]},
    BLOCK | {"shortcut": [CONV | {"kernel": 1, "padding": 0}]},
    {"type": "global_mean_pool"},
    {"type": "dense"},
]


def pixels(random):
    x, y = pictures(30)
    np.savez("data.npz", x=x, y=y)
    data = {"train": "data.npz", "augment": AUGMENT}
    return "classification", data, NORM_NET, {"early_stopping": {}, "threshold": 0.3}


def table(random):
    """With a serial number and patients, which format 1 took without being told to."""
    rows = [
        f"{row},P{row // 2},{'' if row == 3 else round(random.normal(), 3)},"
        f"{random.choice(['Red', 'green', 'BLUE'])},{'ab'[row // 2 % 2]}\n"
        for row in range(40)
    ]
    Path("data.csv").write_text("id,patient,size,colour,label\n" + "".join(rows))
    source = {"inputs": "data.csv", "target": "label", "ignore": ["patient"]}
    data = {"train": source, "allow_leaks": ["groups", "serial"]}
    return "classification", data, MLP, {"loss": {"class_weights": "balanced"}}


def amounts(random):
    rows = [";".join(f"{value:.2f}" for value in row) for row in random.normal(9, 3, (30, 4))]
    Path("data.csv").write_text("a;b;cost;gain\n" + "\n".join(rows).replace(".", ","))
    source = {"inputs": "data.csv", "target": ["cost", "gain"]}
    return "regression", {"train": source}, MLP, {"optimizer": SGD}


def _save_pictures(random, suffix, convert):
    names = [f"{'ab'[index % 2]}/{index}.{suffix}" for index in range(10)]
    for name in names:
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        convert(random.integers(0, 256, (4, 4, 3), np.uint8)).save(Path("data", name))
    return names


def _photo(colours):
    return Image.fromarray(colours).resize((16, 16), Image.Resampling.BICUBIC)


def photos(random):
    """With near copies, which later releases keep on one side."""
    for name in _save_pictures(random, "png", _photo):
        Image.open(Path("data", name)).point(lambda value: value * 0.9).save(f"data/{name}.png")
    return (
        "classification",
        {"train": "data"},
        RESIDUAL_NET,
        {"schedule": "plateau", "optimizer": SGD},
    )


def tags(random):
    names = _save_pictures(random, "png", _photo)
    rows = [f"{name},{('x', 'y', 'x|y')[row % 3]}\n" for row, name in enumerate(names)]
    Path("data/tags.csv").write_text("name,tags\n" + "".join(rows))
    source = {"inputs": "data/tags.csv", "file": "name", "target": "tags"}
    return "multilabel", {"train": source}, NORM_NET, {"optimizer": SGD}


def deep(random):
    _save_pictures(random, "tif", lambda colours: Image.fromarray(colours[..., 0] * np.uint16(200)))
    return "classification", {"train": "data"}, MLP, {"optimizer": "adamw"}


def signals(random):
    np.savez("data.npz", x=random.normal(size=(20, 2, 16)).astype(np.float32))
    pool, upsample = {"type": "max_pool"}, {"type": "upsample"}
    layers = [CONV | {"activation": "relu"}, pool, upsample, CONV | {"filters": 2}]
    return "autoencoder", {"train": "data.npz"}, layers, {"clip_norm": 1}


def graph(random):
    x, y = pictures(30)
    np.savez("data.npz", x=x, y=y)
    layers = [
        CONV | {"activation": "hard_swish", "name": "first"},
        CONV,
        {"type": "layer_norm"},
        {"type": "concat", "with": ["first"]},
        {"type": "dense"},
    ]
    return "classification", {"train": "data.npz"}, layers, {"optimizer": SGD, "average": 0.9}


def data_in(folder):
    source = json.loads((folder / "net.json").read_text())["data"]["train"]
    return folder / (source if isinstance(source, str) else source["inputs"])


def store(case, formats):
    task, data, layers, settings = case(np.random.default_rng(0))
    training = {"iterations": STEPS, "batch_size": 8} | settings
    config = {"task": task, "data": data, "network": {"layers": layers}, "training": training}
    Path("net.json").write_text(json.dumps(config) + "\n")
    cnnctl.train("net.json", "run", backend="reference")
    target = formats / f"format-{meta('run/model.npz')['format']}" / case.__name__
    if target.exists():
        return
    shutil.copytree(".", target, ignore=shutil.ignore_patterns("run"))
    for path in Path("run").glob("*.npz"):
        shutil.copy(path, target)
    model, inputs = cnnctl.load("run", backend="reference"), data_in(Path())
    expected = {"outputs": model.predict(inputs), "loss": model.evaluate(inputs)["loss"]}
    cnnctl.train("net.json", "run", backend="reference", **RESUME)
    np.savez_compressed(target / "expected.npz", **expected, **arrays("run/checkpoint.npz"))


def main():
    formats = Path(__file__).resolve().parent
    for case in (pixels, table, amounts, photos, tags, deep, signals, graph):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            store(case, formats)


if __name__ == "__main__":
    main()
