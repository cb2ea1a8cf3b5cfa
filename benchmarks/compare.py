"""How often `compare` finds a difference that is not there, and one that is; and how fast it is.

python -m benchmarks.compare chance [PAIRS]   # simulated pairs of models, for each task's score
python -m benchmarks.compare speed            # whole commands, on 10,000 pictures and 300,000 rows
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import cnnctl
from benchmarks.commands import CNNCTL
from tests.simulated_pairs import SIMULATIONS, simulate

SIZES = [(30, 1), (100, 1), (1000, 1), (10_000, 1), (200, 20), (1000, 20)]
"""Samples, and how many of them a group has on average."""
GAP = 0.3
"""How much more noise the worse model has."""


def chance(pairs: int = 2000) -> None:
    print("% with p < 0.05: of equal models / of unequal ones (% of intervals that hold the truth)")
    print(f"{'samples/group':16}", *(f"{f'{count}/{size}':>16}" for count, size in SIZES))
    for name in SIMULATIONS:
        cells, truth = [], simulate(name, 400_000, 1, GAP, seed=pairs)
        for count, size in SIZES:
            repeats = pairs if count < 10_000 else pairs // 4
            equal = [simulate(name, count, size, 0, seed) for seed in range(repeats)]
            unequal = [simulate(name, count, size, GAP, seed) for seed in range(repeats // 4)]
            found = [np.mean([each.p_value < 0.05 for each in some]) for some in (equal, unequal)]
            low, high = np.transpose([each.interval for each in unequal])
            held = np.mean(
                (low <= truth.second - truth.first) & (truth.second - truth.first <= high)
            )
            cells.append(f"{100 * found[0]:.1f} / {100 * found[1]:.0f} ({100 * held:.0f})")
        print(f"{name:16}", *(f"{cell:>16}" for cell in cells), flush=True)


def speed() -> None:
    warnings.simplefilter("ignore", cnnctl.CnnctlWarning)
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), random.normal(size=(300_000, 11))
        rows[:, -1] = rows[:, :3].sum(axis=1) + rows[:, -1] > 0
        header = ",".join([*"abcdefghij", "label"])
        for count in (1000, 300_000):
            np.savetxt(
                folder / f"{count}.csv", rows[:count], "%.5g", ",", header=header, comments=""
            )
        pictures = random.integers(0, 256, (10_000, 28, 28), np.uint8)
        np.savez(folder / "pictures.npz", x=pictures, y=pictures[:, 0, 0] // 64)
        for file in ("1000.csv", "pictures.npz", "300000.csv"):
            source = {"inputs": str(folder / file)} | ({"target": "label"} if "csv" in file else {})
            runs = [folder / f"{file}-{units}" for units in (8, 32)]
            for run, units in zip(runs, (8, 32), strict=True):
                layers = [
                    {"type": "dense", "units": units, "activation": "relu"},
                    {"type": "dense"},
                ]
                config = {"data": {"train": source}, "network": {"layers": layers}}
                cnnctl.train(config | {"training": {"epochs": 1}}, out=run)
            start = time.perf_counter()
            done = subprocess.run([*CNNCTL, "compare", *runs, "--json"], capture_output=True)
            middle, shared = time.perf_counter(), json.loads(done.stdout)["runs"][1]["shared"]
            cnnctl.compare(*runs)
            print(
                f"{file}: {shared['samples']:,} shared; command {middle - start:.2f} s, "
                f"Python {time.perf_counter() - middle:.2f} s"
            )


if __name__ == "__main__":
    {"chance": chance, "speed": speed}[sys.argv[1]](*map(int, sys.argv[2:]))
