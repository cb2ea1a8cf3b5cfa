"""Store small runs in the current format: python -m tests.inference.write_format CASE...

Do this once for each new format, with the cases that it stores in a new way.
What a release has written must never change.
"""

import contextlib
import itertools
import json
import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image, ImageCms

import cnnctl
from cnnctl.training.stepper import Stepper
from tests.inference.stored_runs import STEPS, config_in, data_in, decisions, restore, resume
from tests.project import AUGMENT, CONV, MLP, NORM_NET, arrays, meta, pictures
from tests.scenes import SMALL_UNET, write_scenes
from tests.tasks.detection.scenes import write_yolo
from tests.waves import write_waves

FORMATS = Path(__file__).resolve().parent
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
    data = {"train": "data.npz", "augment": AUGMENT, "positive": 1}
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


def ridge(random):
    """With dates, units and gaps. Format 2's run has no `data.positive`, as it needed none."""
    rows = [
        f"2024-{row % 12 + 1:02}-{row % 27 + 1:02},{random.normal(5 + (row % 3 == 0)):.2f} kg,"
        f"{random.choice(['north', 'south', ''])},{'pear' if row % 3 else 'plum'}\n"
        for row in range(150)
    ]
    Path("data.csv").write_text("picked,weight,field,fruit\n" + "".join(rows))
    source = {"inputs": "data.csv", "target": "fruit", "dates": ["picked"]}
    data = {"train": source, "validation_rate": 0.3, "allow_leaks": ["time"], "positive": "plum"}
    return "classification", data, MLP, {"solver": "ridge", "threshold": {"recall": 0.8}}


def series(random):
    write_waves("data.ts", 24, (14, 20), as_numbers=True)
    layers = [{"type": "random_convolutions", "features": 32}, {"type": "dense"}]
    return "regression", {"train": "data.ts"}, layers, {"solver": "ridge"}


def folds(random):
    """It is stopped in its second fold."""
    x, y = pictures(24)
    np.savez_compressed("data.npz", x=x[:, ::2, ::2], y=y)
    layers = [{"type": "dense"}]
    return "classification", {"train": "data.npz", "folds": 3}, layers, {"epochs": 3}


def _profile_with_red_and_blue_swapped():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = {b"rXYZ": b"bXYZ", b"bXYZ": b"rXYZ"}
    return re.sub(b"[rb]XYZ", lambda tag: swapped[tag[0]], profile)


def profiles(random):
    """With near copies, turned copies, and a colour profile in every third picture."""
    profile = _profile_with_red_and_blue_swapped()
    for index, name in enumerate(_save_pictures(random, "png", _photo)):
        photo, path = Image.open(Path("data", name)).copy(), Path("data", name)
        photo.save(path, icc_profile=profile if index % 3 == 0 else None)
        if index < 4:
            photo.point(lambda value: value * 0.9).save(path.with_stem(f"{index}_dark"))
        elif index < 8:
            photo.rotate(90).save(path.with_stem(f"{index}_turned"))
    layers = [CONV | {"stride": 2, "activation": "relu"}, {"type": "max_pool"}, {"type": "dense"}]
    return "classification", {"train": "data", "validation_rate": 0.2}, layers, {"optimizer": SGD}


def topics(random):
    """Labels of a table, some with a space in their names."""
    names = ("hot dog", "tea", "hot dog;tea")
    rows = [
        f"{random.normal(row % 3):.2f},{random.normal():.2f},{names[row % 3]}\n"
        for row in range(45)
    ]
    Path("data.csv").write_text("a,b,tags\n" + "".join(rows))
    source = {"inputs": "data.csv", "target": "tags"}
    return "multilabel", {"train": source}, MLP, {"optimizer": SGD, "threshold": 0.4}


def scenes(random):
    """Each picture is larger than a tile."""
    write_scenes("data", sizes=[(12, 18)])
    data = {
        "train": {"inputs": "data/images", "masks": "data/masks"},
        "augment": [{"type": "flip"}],
    }
    network = {"input": [8, 8, 3], "layers": SMALL_UNET}
    return "segmentation", data, network, {"optimizer": SGD | {"learning_rate": 0.1}}


def faults(random):
    """Laid out as MVTec AD is, with a mask for each faulty picture."""
    spot, mask = np.s_[2:6, 6:10], np.zeros((12, 12), np.uint8)
    mask[spot] = 255
    Path("data/ground_truth/spot").mkdir(parents=True)
    for folder, count in (("train/good", 20), ("test/good", 4), ("test/spot", 3)):
        Path("data", folder).mkdir(parents=True)
        for index, noise in enumerate(random.normal(120, 12, (count, 12, 12))):
            if folder == "test/spot":
                noise[spot] += 15 * (index + 1)
                Image.fromarray(mask).save(f"data/ground_truth/spot/{index}_mask.png")
            Image.fromarray(noise.astype(np.uint8)).save(f"data/{folder}/{index}.png")
    layers = [{"type": "nearest", "size": 32, "kernel": 3, "stride": 2}]
    return "anomaly", {"train": "data"}, layers, {}


def readings(random):
    """Anomalies in a table, where only the good rows are trained on."""
    rows = [
        f"{random.normal(3 * (row % 6 == 0)):.2f},{random.normal():.2f},"
        f"{'ok' if row % 6 else 'broken'}\n"
        for row in range(60)
    ]
    Path("data.csv").write_text("a,b,state\n" + "".join(rows))
    source = {"inputs": "data.csv", "target": "state"}
    return "anomaly", {"train": source}, [{"type": "nearest", "size": 32}], {}


def boxes(random):
    """A detector that has learnt just enough to find some objects."""
    write_yolo(Path("data"), train=8, test=2, size=(16, 32), cell=16)
    layers = [
        CONV | {"filters": 8, "kernel": 8, "stride": 4, "padding": 2, "batch_norm": True},
        CONV | {"filters": 8, "batch_norm": True, "activation": "gelu"},
        {"type": "conv", "filters": 58, "kernel": 1},
    ]
    optimizer = {"type": "adamw", "learning_rate": 0.02}
    training = {"epochs": 80, "optimizer": optimizer}
    return "detection", {"train": "data"}, {"input": [16, 32, 3], "layers": layers}, training


def quantized(random):
    """The quantised model takes the trained one's place, so this run cannot resume."""
    x, y = pictures(30)
    np.savez_compressed("data.npz", x=x, y=y)
    relu = {"activation": "relu"}
    layers = [
        CONV | relu | {"filters": 32, "stride": 2},
        CONV | relu | {"filters": 64, "stride": 2, "batch_norm": True},
        {"type": "dense", "units": 64} | relu,
        {"type": "dense"},
    ]
    return "classification", {"train": "data.npz"}, layers, {"optimizer": SGD}


CASES = (
    *(pixels, table, amounts, photos, tags, deep, signals, graph),
    *(ridge, series, folds, profiles, topics, scenes, faults, readings),
    *(boxes, quantized),
)


def write_case(case):
    """Write the data and `net.json` to the working directory."""
    task, data, network, training = case(np.random.default_rng(0))
    if task != "anomaly" and "solver" not in training:
        length = {} if "epochs" in training else {"iterations": STEPS}
        training = length | {"batch_size": 8} | training
    network = network if isinstance(network, dict) else {"layers": network}
    config = {"task": task, "data": data, "network": network, "training": training}
    Path("net.json").write_text(json.dumps(config) + "\n")


def train():
    """A run with folds is stopped in the second, as by Ctrl-C."""
    advance, steps = Stepper.advance, itertools.count(1)

    def advance_or_stop(*arguments):
        if Path("run/fold-2").exists() and next(steps) == 3:
            signal.raise_signal(signal.SIGINT)
        return advance(*arguments)

    stopping = mock.patch.object(Stepper, "advance", advance_or_stop)
    with stopping, contextlib.suppress(KeyboardInterrupt):
        cnnctl.train("net.json", "run", backend="reference")


def store(case):
    write_case(case)
    train()
    if case is quantized:
        cnnctl.quantize("run", backend="reference")
        Path("run/model-int8.npz").replace("run/model.npz")
        Path("run/checkpoint.npz").unlink()
    number = meta(next(Path("run").rglob("model.npz")))["format"]
    target = FORMATS / f"format-{number}" / case.__name__
    if not target.exists():
        unneeded = shutil.ignore_patterns("curves.png", "report.html", ".*")
        shutil.copytree(".", target, ignore=unneeded)
    return target


def record(stored):
    """Write what this release makes of a stored run, unless that is already written."""
    restore(stored)
    found, values = {}, {}
    if Path("run/model.npz").exists():
        model, inputs = cnnctl.load("run", backend="reference"), data_in(Path())
        found = {"decisions": decisions(model, inputs), "held_out": model.evaluate()}
        if config_in(stored)["task"] != "detection":
            values = {"outputs": model.predict(inputs)}
    if any(Path("run").rglob("checkpoint.npz")):
        found["resumed"] = resume("reference")
        values |= arrays("run/checkpoint.npz")
    if not (stored / "expected.json").exists():
        (stored / "expected.json").write_text(json.dumps(found, indent=1) + "\n")
    if not (stored / "expected.npz").exists():
        np.savez_compressed(stored / "expected.npz", **values)


@contextlib.contextmanager
def empty_folder():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


def main(names):
    cases = {case.__name__: case for case in CASES}
    if not names or set(names) - set(cases):
        sys.exit(f"name cases among {', '.join(cases)}")
    for name in names:
        with empty_folder():
            stored = store(cases[name])
        with empty_folder():
            record(stored)


if __name__ == "__main__":
    main(sys.argv[1:])
