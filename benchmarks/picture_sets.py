"""How the time to open a set of pictures grows with its size, and what refusing a zip costs.

    python -m benchmarks.picture_sets make FOLDER
    python -m benchmarks.picture_sets growth FOLDER     # 1x and 10x, the least of three
    python -m benchmarks.picture_sets refusals FOLDER   # under a cap on memory and time; Linux

Opening finds the pictures and their labels, and decodes none.
"""

import json
import os
import resource
import shutil
import struct
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.archives import MAX_ENTRIES, on_disk
from cnnctl.data.config import SourceConfig
from cnnctl.data.opening import open_source
from cnnctl.tasks import task_named

USUAL_COUNT, MAX_GROWTH, MEMORY_CAP, SECONDS_CAP = 1000, 12, 10**9, 10
SOURCES = {
    "set.zip": {},
    "paths.csv": {},
    "export.json": {},
    "labels.csv": {},
    "pixels.csv": {"target": "label"},
}


def make_set(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    names = [f"{index % 100}/{index // 100:04}.jpg" for index in range(count)]
    with zipfile.ZipFile(folder / "set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, rng.bytes(2000))
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).touch()
    answer = {"result": [{"from_name": "label", "value": {"choices": ["a"]}}]}
    tasks = [{"data": {"image": f"s3://bucket/{n}"}, "annotations": [answer]} for n in names]
    (folder / "export.json").write_text(json.dumps(tasks))
    pixels = (" ".join(map(str, rng.integers(0, 256, 48 * 48).tolist())) for _ in names)
    tables = {
        "paths.csv": ["path,label", *(f"C:\\old\\{name.upper()},a" for name in names)],
        "labels.csv": ["path,label", *(f"{name},{label}" for label in "ab" for name in names)],
        "pixels.csv": ["label,pixels", *(f"a,{cell}" for cell in pixels)],
    }
    for name, lines in tables.items():
        (folder / name).write_text("\n".join(lines))


def make_hostile_zips() -> None:
    with (
        zipfile.ZipFile("zeros.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("zeros", "w") as file,
    ):
        for _ in range(300):
            file.write(bytes(10**6))
    data = Path("zeros.zip").read_bytes()
    understated = data.replace(struct.pack("<I", 300 * 10**6), struct.pack("<I", 1000))
    Path("understated.zip").write_bytes(understated)
    start, end = data.rindex(b"PK\1\2"), data.rindex(b"PK\5\6")
    entries = data[start:end] * (MAX_ENTRIES + 1)
    ending = data[end : end + 12] + struct.pack("<I", len(entries)) + data[end + 16 :]
    Path("entries.zip").write_bytes(data[:start] + entries + ending)


def make() -> None:
    for count in (USUAL_COUNT, 10 * USUAL_COUNT):
        Path(str(count)).mkdir()
        make_set(Path(str(count)), count)
    make_hostile_zips()


def seconds(name: str, count: int) -> float:
    source = SourceConfig.model_validate({"inputs": f"{count}/{name}"} | SOURCES[name])
    task, times = task_named("multilabel" if name == "labels.csv" else "classification"), []
    for _ in range(3):
        shutil.rmtree("cache", ignore_errors=True)
        start = time.perf_counter()
        parts = open_source(source, task.targets, Reporter(), cache="cache").splits
        times.append(time.perf_counter() - start)
        assert len(parts["train"]) == count
    return min(times)


def growth() -> None:
    ratios = []
    for name in SOURCES:
        usual, large = (seconds(name, count) for count in (USUAL_COUNT, 10 * USUAL_COUNT))
        ratios.append(large / usual)
        print(f"{name:12} {usual:.3f} s {large:.3f} s {ratios[-1]:.1f}×", flush=True)
    sys.exit(max(ratios) >= MAX_GROWTH)


def refusals() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))
    for path in sorted(Path().glob("*.zip")):
        start = time.perf_counter()
        with suppress(InputError):
            sys.exit(f"{path} is not refused: {on_disk(path, Reporter(), 'cache')}")
        print(f"{path!s:16} {time.perf_counter() - start:.3f} s")


if __name__ == "__main__":
    commands = {"make": make, "growth": growth, "refusals": refusals}
    if len(sys.argv) != 3 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    Path(sys.argv[2]).mkdir(exist_ok=True)
    os.chdir(sys.argv[2])
    commands[sys.argv[1]]()
