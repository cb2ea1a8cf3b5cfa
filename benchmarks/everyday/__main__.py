"""Times commands and Python calls beside what a user would run instead.

    python -m benchmarks.everyday                     # every case
    python -m benchmarks.everyday 'predict-*-1' help  # some, by name or pattern

The two sides take turns, after one that is not counted, and each figure is a median.
"""

import argparse
import compileall
import fnmatch
import os
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import cnnctl
from benchmarks.everyday.cases import CASES, Job
from benchmarks.everyday.materials import Materials

TURN_SECONDS = 0.1
"""A job that is quicker is repeated for this long."""
PAUSE_SECONDS = 0.1
"""For the other side's threads to stop spinning."""


def turn(job: Job) -> float:
    time.sleep(PAUSE_SECONDS)
    start, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < TURN_SECONDS:
        job()
        calls += 1
    return seconds / calls


def medians(jobs: list[Job], seconds: float) -> list[float]:
    for job in jobs:
        job()
    rounds, end = [], time.perf_counter() + seconds
    while not rounds or time.perf_counter() < end:
        rounds.append([turn(job) for job in jobs])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def format_time(seconds: float) -> str:
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * factor:.3g} {unit}"


def run(names: list[str], made: Materials, seconds: float) -> None:
    print("| case | cnnctl | instead | its time | faster |\n| --- | --- | --- | --- | --- |")
    for name in names:
        pair = CASES[name](made)
        ours, *others = medians([job for job in (pair.ours, pair.theirs) if job], seconds)
        cells = [f"{format_time(theirs)} | {theirs / ours:.2f}×" for theirs in others] or ["|"]
        print(f"| {name} | {format_time(ours)} | {pair.peer} | {cells[0]} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="cases:\n  " + "\n  ".join(CASES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="CASE")
    parser.add_argument("--seconds", type=float, default=5, help="to spend on a case, at least")
    parser.add_argument("--keep", type=Path, help="a folder for inputs and models, to use again")
    parser.add_argument("--photos", type=Path, help="a folder of .jpg files, in place of noise")
    parser.add_argument("--prepare", action="store_true", help="only fill the --keep folder")
    options = parser.parse_args()
    matches = [fnmatch.filter(CASES, pattern) for pattern in options.patterns]
    if not all(matches):
        parser.error(f"no case is named {options.patterns[matches.index([])]}")
    names = list(dict.fromkeys(name for match in matches for name in match))
    # As pip leaves it, and as the peers' libraries are: compiled, and found from any folder.
    package = Path(cnnctl.__file__).parent
    compileall.compile_dir(package, quiet=1)
    paths = [str(package.parent), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    warnings.simplefilter("ignore", cnnctl.CnnctlWarning)
    with tempfile.TemporaryDirectory() as scratch:
        made = Materials(Path(options.keep or scratch).absolute(), options.photos)
        made.folder.mkdir(parents=True, exist_ok=True)
        if options.prepare:
            for name in names:
                CASES[name](made)
        else:
            run(names, made, options.seconds)


if __name__ == "__main__":
    main()
