"""How the time to load a table grows with its rows, in each format.

    python -m benchmarks.table_formats FOLDER   # keeps its tables there for the next time

Each time is the least of three, without the imports. The `test` extra writes the files.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

from cnnctl.data.config import DataConfig
from cnnctl.data.loading import load_dataset
from cnnctl.tasks import task_named
from tests.data.tables.saving import NAMES, as_text, random_rows, save

USUAL_ROWS, MAX_GROWTH = 3000, 12
FORMATS = ("csv", "utf-16", "units", "xlsx", "xls", "ods", "parquet", "jsonl")


def write(name: str, count: int) -> Path:
    path = Path(f"{name}-{count}.{'csv' if name in ('utf-16', 'units') else name}")
    if path.exists():
        return path
    kinds, sizes = random_rows(0, 90), np.random.default_rng(0).normal(0, 500, count).round(2)
    rows = [[size, *kinds[index % 90][1:]] for index, size in enumerate(sizes.tolist())]
    if name == "units":
        rows = [[f"{a} kg", b, c, f"{day:%d/%m/%Y}", kind] for a, b, c, day, kind in rows]
    if name == "utf-16":
        path.write_bytes(as_text([NAMES, *rows]).encode(name))
        return path
    return save(path.suffix[1:], rows).rename(path)


def seconds(path: Path) -> float:
    source = {"inputs": str(path), "target": "kind"}
    config, times = DataConfig.model_validate({"train": source, "allow_leaks": ["time"]}), []
    for _ in range(3):
        start = time.perf_counter()
        load_dataset(config, task_named("classification").targets)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    Path(sys.argv[1]).mkdir(exist_ok=True)
    os.chdir(sys.argv[1])
    growths = []
    for name in FORMATS:
        usual, large = (seconds(write(name, count)) for count in (USUAL_ROWS, 10 * USUAL_ROWS))
        growths.append(large / usual)
        print(f"{name:8} {usual:.3f} s {large:.3f} s {growths[-1]:.1f}×")
    sys.exit(max(growths) >= MAX_GROWTH)


if __name__ == "__main__":
    main()
