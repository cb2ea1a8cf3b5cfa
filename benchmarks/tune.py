"""Half a minute of `tune` from a rate that is 1000 times too small, against `init`'s config.

python -m benchmarks.tune TABLE TARGET [--seeds 3] [--minutes 0.5] [--starts init sgd adam]

TABLE may be `synthetic`. Each seed is another split, and scores are those of its test part.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.commands import CNNCTL, train
from cnnctl.reporting.headline import run_headline

HIDDEN = {"type": "dense", "units": 64, "activation": "relu"}
BY_HAND = {"sgd": 0.1, "adam": 0.001}
"""A good rate for each optimizer."""
TOO_SMALL = 1000


def write_synthetic(path: Path, target: str, rows: int = 30_000) -> Path:
    """Friedman's first function of 5 inputs, among 20."""
    random = np.random.default_rng(0)
    x = random.random((20, rows))
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    table = np.column_stack([*x, y + random.normal(size=rows)])
    header = ",".join([*(f"x{index}" for index in range(len(x))), target])
    np.savetxt(path, table, "%.4f", ",", header=header, comments="")
    return path


def crippled(config: dict, start: str) -> dict | None:
    if start in BY_HAND:
        optimizer = {"type": start, "learning_rate": BY_HAND[start] / TOO_SMALL}
        network = {"layers": [HIDDEN, HIDDEN, {"type": "dense"}]}
        return config | {"network": network, "training": {"epochs": 30, "optimizer": optimizer}}
    if not (optimizer := config["training"].get("optimizer")):
        return None  # the ridge solver has no rate
    slow = optimizer | {"learning_rate": optimizer["learning_rate"] / TOO_SMALL}
    return config | {"training": config["training"] | {"optimizer": slow}}


def run(*arguments) -> dict:
    command = [*CNNCTL, *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def score(path: Path) -> str:
    result = train(path)
    headline = run_headline(result)
    return f"{headline.key} {headline.value:.4f} (loss {result['test']['loss']:.4f})"


def main(options: argparse.Namespace, folder: Path) -> None:
    table, path = options.table, folder / "config.json"
    if table == "synthetic":
        table = write_synthetic(folder / "table.csv", options.target)
    run("init", table, "--target", options.target, "-o", path)
    config = json.loads(path.read_text(encoding="utf-8"))
    for seed in range(options.seeds):
        config["data"]["split_seed"] = seed
        path.write_text(json.dumps(config), encoding="utf-8")
        print(f"split {seed}, init's config: {score(path)}", flush=True)
        for start in options.starts:
            if slow := crippled(config, start):
                path.write_text(json.dumps(slow), encoding="utf-8")
                tuned, began = folder / f"{start}-{seed}.json", time.perf_counter()
                result = run("tune", path, "--minutes", options.minutes, "-o", tuned)
                took = f"{result['trials']} trials in {time.perf_counter() - began:.1f} s"
                print(f"  tuned from {start}: {score(tuned)}, {took}", flush=True)
                print(f"    {json.dumps(result['best']['changes'])}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("target")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=0.5)
    parser.add_argument("--starts", nargs="+", default=["init", *BY_HAND])
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
