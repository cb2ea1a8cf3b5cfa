"""Peak memory of `init` and `train` with large groups or many classes, beside the plain case.

python -m benchmarks.memory [CASE...]   # runs on Linux, and fails where a ratio is over 1.5

The pictures are small and the backbone is a tiny one with random weights, so nothing is downloaded
and the data's own memory hides little.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import CNNCTL
from tests.pretrained import write_dinov2_folder

PICTURES, SIDE, GROUPS = 20_000, 32, 26
ROWS, FEATURES, CLASSES = 12_000, 12, 1000
BAR = 1.5
RIDGE = ('--set=training={"solver": "ridge"}', '--set=network.layers=[{"type": "dense"}]')
MANY_PATCHES = (
    f'--set=network={{"input": [{SIDE}, {SIDE}, 3], '
    '"layers": [{"type": "nearest", "kernel": 12, "stride": 1, "size": 64}]}'
)
"""As with a real backbone, the patches of only some of the pictures fit in memory."""

Commands = dict[str, list[str]]


def write_pictures(folder: Path, patients: np.ndarray | None) -> str:
    """A table that names the pictures, with each one's patient if there are any."""
    if not (folder / "images").exists():
        (folder / "images").mkdir()
        write_dinov2_folder(folder / "backbone", SIDE)
        random = np.random.default_rng(0)
        for index in range(PICTURES):
            pixels = random.integers(200, size=(SIDE, SIDE, 3), dtype=np.uint8)
            pixels[..., 0] += index % 2
            Image.fromarray(pixels).save(folder / "images" / f"{index}.png", compress_level=1)
    lines = ["image,label" + ("" if patients is None else ",patient_id")]
    for index in range(PICTURES):
        patient = "" if patients is None else f",p{patients[index]}"
        lines.append(f"{index}.png,{('good', 'ok')[index % 2]}{patient}")
    (folder / "pictures.csv").write_text("\n".join(lines), "utf-8")
    return "pictures.csv"


def pictures(folder: Path, is_plain: bool, task: str, giant_share: float = 0) -> Commands:
    random = np.random.default_rng(0)
    patients = random.integers(GROUPS, size=PICTURES) * (random.random(PICTURES) >= giant_share)
    table = write_pictures(folder, None if is_plain else patients)
    options = ["--target=label", f"--task={task}", "--backbone=./backbone", "--effort=quick"]
    train = ["train", MANY_PATCHES] if task == "anomaly" else ["train"]
    return {"init": ["init", table, *options], "train": train}


def table(folder: Path, is_plain: bool) -> Commands:
    random, classes = np.random.default_rng(0), 3 if is_plain else CLASSES
    labels = random.permutation(ROWS) % classes
    rows = random.normal(size=(classes, FEATURES))[labels] + random.normal(0, 0.3, (ROWS, FEATURES))
    lines = [",".join([*(f"x{index}" for index in range(FEATURES)), "label"])]
    for row, label in zip(rows, labels, strict=True):
        lines.append(",".join([*map("{:.4f}".format, row), f"c{label}"]))
    (folder / "table.csv").write_text("\n".join(lines), "utf-8")
    init = ["init", "table.csv", "--target=label", "--effort=quick"]
    return {"init": init, "train": ["train"], "train by ridge": ["train", *RIDGE]}


CASES: dict[str, Callable[[Path, bool], Commands]] = {
    "groups": partial(pictures, task="classification"),
    "giant-group": partial(pictures, task="classification", giant_share=0.7),
    "anomaly-groups": partial(pictures, task="anomaly"),
    "classes": table,
}


def peak_megabytes(arguments: list[str], folder: Path, config: str) -> float:
    place = ["-o", config] if arguments[0] == "init" else [config]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [*CNNCTL, *arguments, *place, "--threads=1"],
            cwd=folder,
            env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache" / config)},
            stdout=log,
            stderr=log,
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
    return usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    worst = 0.0
    with tempfile.TemporaryDirectory() as name:
        for case in sys.argv[1:] or CASES:
            peaks: dict[str, list[float]] = {}
            for is_plain in (True, False):
                for job, arguments in CASES[case](Path(name), is_plain).items():
                    peak = peak_megabytes(arguments, Path(name), f"{case}-{is_plain}.json")
                    peaks.setdefault(job, []).append(peak)
            for job, (plain, hard) in peaks.items():
                worst = max(worst, ratio := hard / plain)
                print(f"{case}, {job}: {hard:.0f} MB, {ratio:.2f} × {plain:.0f} MB", flush=True)
    sys.exit(worst > BAR)


if __name__ == "__main__":
    main()
