"""How fast data loads, and how that grows with its size. Runs on Linux.

    python -m benchmarks.loading images FOLDER   # class folders, beside a plain Pillow loop
    python -m benchmarks.loading growth          # made-up tables and images, 1x and 10x

Every figure comes from a new process. Times leave out the imports; memory is the process's peak.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from cnnctl.data import fitting
from cnnctl.data.config import DataConfig
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.leaks import relations
from cnnctl.data.leaks.fingerprints import plain_fingerprints
from cnnctl.data.loading import load_dataset
from cnnctl.tasks import task_named


def pillow_loop(folder: str) -> None:
    names = [(top, name) for top, _, names in os.walk(folder) for name in names]
    paths = [f"{top}/{name}" for top, name in names if is_image_name(name)]
    np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])


def load(config: str) -> None:
    load_dataset(
        DataConfig.model_validate(json.loads(config)), task_named("classification").targets
    )


def load_unchecked(config: str) -> None:
    """Without sketches or links between samples, to show what the leak checks cost."""
    with (
        mock.patch.object(
            fitting,
            "take_fingerprints",
            lambda _, pool, *others: plain_fingerprints(pool.identities),
        ),
        mock.patch.object(relations, "repeats_are_the_data", lambda cells: True),
    ):
        load(config)


def measure(job: str, argument: str) -> tuple[float, float]:
    """The seconds and peak megabytes of one of the functions above."""
    command = [sys.executable, "-m", "benchmarks.loading", "measure", job, argument]
    seconds, megabytes = subprocess.check_output(command).split()
    return float(seconds), float(megabytes)


def run_measured(job: str, argument: str) -> None:
    start = time.perf_counter()
    {"pillow_loop": pillow_loop, "load": load, "load_unchecked": load_unchecked}[job](argument)
    seconds = time.perf_counter() - start
    # Not getrusage, whose peak a new process inherits from its parent.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(seconds, int(peak) * 1024 / 1e6)


def compare_images(folder: str) -> None:
    measure("pillow_loop", folder)  # so that all meet files that the system has cached
    times = defaultdict(list)
    last = max(path for path in Path(folder).rglob("*") if is_image_name(path.name))
    for _ in range(3):
        times["plain Pillow loop"].append(measure("pillow_loop", folder)[0])
        for job, name in (("load", "cnnctl"), ("load_unchecked", "without leak checks")):
            with tempfile.TemporaryDirectory() as cache:
                config = json.dumps({"train": folder, "cache": cache})
                for turn in ("first time", "cached"):
                    times[f"{name}, {turn}"].append(measure(job, config)[0])
                if job == "load":
                    last.chmod(last.stat().st_mode)  # moves its change time, and harms nothing
                    times[f"{name}, one file changed"].append(measure(job, config)[0])
    for name, seconds in times.items():
        print(f"{name:32}{np.median(seconds):6.2f} s")


def make_table(folder: Path, count: int) -> dict[str, str | int]:
    values = np.random.default_rng(0).normal(size=(count, 20))
    with (folder / "table.csv").open("w") as file:
        for row, numbers in enumerate(values):
            print(*numbers.round(4), f"kind{row % 5}", f"class{row % 3}", sep=",", file=file)
    return {"inputs": str(folder / "table.csv"), "target": -1}


def make_images(folder: Path, count: int) -> dict[str, str | int]:
    rng = np.random.default_rng(0)
    for index in range(count):
        path = folder / "images" / str(index % 3) / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(path)
    return {"inputs": str(folder / "images")}


def compare_growth() -> None:
    for name, make, count in (("rows", make_table, 30_000), ("images", make_images, 3_000)):
        figures = []
        for size in (count, 10 * count):
            with tempfile.TemporaryDirectory() as folder:
                config = {"train": make(Path(folder), size), "cache": f"{folder}/cache"}
                figures.append(measure("load", json.dumps(config)))
            print(f"{size:>9,} {name:6} {figures[-1][0]:6.2f} s {figures[-1][1]:6.0f} MB")
        seconds, memory = np.divide(figures[1], figures[0])
        print(f"{'ratio':>16} {seconds:6.1f} x {memory:6.1f} x")


if __name__ == "__main__":
    commands = {"images": compare_images, "growth": compare_growth, "measure": run_measured}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
