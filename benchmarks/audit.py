"""How many labels that were made wrong on purpose are among as many of `audit`'s top suspects.

    python -m benchmarks.audit FOLDER              # of class folders, with or without parts
    python -m benchmarks.audit DATA.npz --seeds 5  # with x and y

The first seed starts with nothing cached but the downloads.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.commands import CNNCTL
from cnnctl.data.images.folders import all_files, is_image_name


def spoil(labels, share, seed):
    """Return the labels with a share of them changed at random, and flags for those."""
    random, (names, codes) = np.random.default_rng(seed), np.unique(labels, return_inverse=True)
    is_wrong = random.permutation(len(labels)) < round(share * len(labels))
    shifts = is_wrong * random.integers(1, len(names), len(labels))
    return names[(codes + shifts) % len(names)], is_wrong


def write_spoilt(data: Path, copy: Path, share: float, seed: int) -> set[str]:
    """Copy the data with some labels changed, and return the names of those samples."""
    if data.is_file():
        with np.load(data) as arrays:
            labels, is_wrong = spoil(arrays["y"], share, seed)
            np.savez(copy, x=arrays["x"], y=labels)
        return {f"row {row}" for row in np.flatnonzero(is_wrong)}
    files = [Path(name) for name in all_files(data) if is_image_name(name)]
    labels, is_wrong = spoil([file.parent.name for file in files], share, seed)
    paths = [
        copy / file.parent.parent / label / f"{index}{file.suffix}"
        for index, (file, label) in enumerate(zip(files, labels, strict=True))
    ]
    for file, path in zip(files, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(data / file, path)
    return {str(paths[index]) for index in np.flatnonzero(is_wrong)}


def run(data: Path, share: float, seed: int, environment: dict[str, str]) -> tuple[float, float]:
    """Audit one spoilt copy. Return the share of its wrong labels on top, and the seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        copy, config = folder / f"data{data.suffix}", folder / "config.json"
        wrong = write_spoilt(data, copy, share, seed)
        network = {"layers": [{"type": "dense"}]}
        config.write_text(json.dumps({"data": {"train": copy.name}, "network": network}), "utf-8")
        start = time.perf_counter()
        command = [*CNNCTL, "audit", config, "-o", folder / "audit", "--json"]
        result = json.loads(subprocess.check_output(command, env=environment))
        seconds, size = time.perf_counter() - start, Path(result["page"]).stat().st_size
    hits = [suspect["input"] in wrong for suspect in result["suspect_labels"]]
    found, likely = sum(hits[: len(wrong)]), result["likely_wrong"]
    print(
        f"seed {seed}: {found} of {len(wrong)} on top; {likely} called likely wrong, of which "
        f"{sum(hits[:likely])} were made so; {seconds:.1f} s; a page of {size / 1e6:.1f} MB",
        flush=True,
    )
    return found / max(1, len(wrong)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--share", type=float, default=0.05, help="of the labels, to make wrong")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--goal", type=float, default=0.8, help="the share to find")
    parser.add_argument("--seconds", type=float, default=60, help="the time allowed")
    given = parser.parse_args()
    downloads = os.environ.get("HF_HOME") or str(Path.home() / ".cache" / "huggingface")
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"XDG_CACHE_HOME": cache, "HF_HOME": downloads}
        runs = [run(given.data, given.share, seed, environment) for seed in range(given.seeds)]
    share, seconds = statistics.fmean(share for share, _ in runs), runs[0][1]
    print(f"{given.data}: {share:.1%} found (goal {given.goal:.0%}), in {seconds:.0f} s")
    sys.exit(share < given.goal or seconds > given.seconds)


if __name__ == "__main__":
    main()
