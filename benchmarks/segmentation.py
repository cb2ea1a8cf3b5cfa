"""Segmentation against a U-Net in PyTorch, and the memory that a very large picture takes.

python -m benchmarks.segmentation torch DATA [init's options]   # PyTorch gets twice our time
python -m benchmarks.segmentation memory MODEL PICTURE          # repeated to 100 megapixels
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import CNNCTL, train

SIDE = 10_000


def against_torch(data: str, *options: str) -> None:
    from benchmarks.segmentation_torch import train_and_score
    from cnnctl.config.source import read_config
    from cnnctl.core.reporter import Reporter
    from cnnctl.runs.setup import prepare

    with tempfile.TemporaryDirectory() as folder:
        config, start = f"{folder}/config.json", time.perf_counter()
        subprocess.run([*CNNCTL, "init", data, "-o", config, *options], check=True)
        score, seconds = train(config)["test"]["mean_iou"], time.perf_counter() - start
        print(f"cnnctl: mean IoU {score:.4f} in {seconds:.0f} s", flush=True)
        dataset = prepare(read_config(config).config, Reporter()).dataset
    score, steps = train_and_score(dataset, 2 * seconds)
    print(f"PyTorch: mean IoU {score:.4f} after {steps:,} steps in {2 * seconds:.0f} s")


def write_large(picture: str, path: str) -> None:
    pixels = np.asarray(Image.open(picture).convert("RGB"))
    spare = [(0, SIDE - side) for side in pixels.shape[:2]]
    Image.fromarray(np.pad(pixels, [*spare, (0, 0)], "symmetric")).save(path, quality=92)


def memory(model: str, picture: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child's peak starts from what its parent holds.
        large, this = Path(folder, "large.jpg"), [sys.executable, "-m", "benchmarks.segmentation"]
        subprocess.run([*this, "write", picture, large], check=True)
        start = time.perf_counter()
        process = subprocess.Popen([*CNNCTL, "predict", model, large, "-o", f"{folder}/masks"])
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        print(f"peak {usage.ru_maxrss * 1024 / 1e6:.0f} MB, {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    jobs = {"torch": against_torch, "memory": memory, "write": write_large}
    jobs[sys.argv[1]](*sys.argv[2:]) if sys.argv[2:] else sys.exit(__doc__)
