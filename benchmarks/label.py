"""How good `label`'s suggestions get as its queue is answered, and how quickly they come.

    python -m benchmarks.label FOLDER            # of class folders, which give the answers
    python -m benchmarks.label FOLDER --tries 5  # each with other pictures asked at random
    python -m benchmarks.label FOLDER --speed    # with its pictures repeated to make 5,000
    python -m benchmarks.label FOLDER --kills 20

The bars: on flowers, 97% right after 50 labels and 99% after 100. With 5,000 photos, the first
screen within 10 s and new suggestions within 0.3 s. No kill loses a saved label.
"""

import argparse
import csv
import json
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

import psutil
from PIL import Image

from benchmarks.commands import CNNCTL
from cnnctl.data.images.folders import all_files, is_image_name

AT_ONCE = 5
REPORTED = (20, 50, 100, 150)
MANY = 5000


def unsorted(folder: Path, place: Path, seed: int, count: int | None = None) -> dict[str, str]:
    """Copy the pictures under names that tell nothing, and return the class of each."""
    files = [folder / name for name in all_files(folder) if is_image_name(name)]
    random.Random(seed).shuffle(files)
    (place / "photos").mkdir()
    truth = {}
    for index in range(count or len(files)):
        file = files[index % len(files)]
        truth[name := f"photos/{seed}-{index}{file.suffix}"] = file.parent.name
        if margin := index // len(files):  # A repeat must differ, or the cache would know it.
            with Image.open(file) as picture:
                picture.crop((margin, 0, *picture.size)).save(place / name)
        else:
            shutil.copyfile(file, place / name)
    return truth


@contextmanager
def labelling(place: Path, options: list[str], environment: dict[str, str] | None = None):
    """Yield the process of `cnnctl label`, and a function that sends it a request."""
    command = [*CNNCTL, "label", "photos", "--port", "0", "--json", *options]
    variables = os.environ | (environment or {})
    with subprocess.Popen(
        command, cwd=place, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]

            def ask(path, labels=None):
                body = labels and json.dumps({"labels": labels}).encode()
                with urllib.request.urlopen(url + path, body) as answer:
                    return json.load(answer)

            yield process, ask
        finally:
            process.kill()


def answer_queue(ask, truth: dict[str, str], count: int = AT_ONCE) -> dict[str, str]:
    items = ask(f"/queue?count={count}")["items"]
    ask("/labels", labels := {item["input"]: truth[item["input"]] for item in items})
    return labels


def quality(folder: Path, tries: int, options: list[str]) -> None:
    found = {count: [] for count in REPORTED}
    for seed in range(tries):
        with tempfile.TemporaryDirectory() as place:
            truth = unsorted(folder, Path(place), seed)
            with labelling(Path(place), options) as (_, ask):
                for count in range(AT_ONCE, max(REPORTED) + 1, AT_ONCE):
                    answer_queue(ask, truth)
                    if count in found:
                        rest = [item for item in ask("/items")["items"] if not item["label"]]
                        right = [item["suggested"] == truth[item["input"]] for item in rest]
                        status = ask("/status")
                        found[count].append(
                            (statistics.mean(right), status["right"], status["judged"])
                        )
    print("labels  right in the rest (least)  as the page estimates")
    for count, pairs in found.items():
        right, matched, judged = zip(*pairs, strict=True)
        mean, estimate = statistics.mean(right), sum(matched) / max(1, sum(judged))
        print(f"{count:6}  {mean:17.1%} ({min(right):5.1%})  {estimate:21.1%}")


def speed(folder: Path, options: list[str]) -> None:
    def click(ask, truth):
        start = time.perf_counter()
        ask("/labels", {name: truth[name] for name in random.sample(list(truth), 1)})
        ask("/queue")
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as place:
        truth, start = unsorted(folder, Path(place), 0, MANY), time.perf_counter()
        with labelling(Path(place), options, {"XDG_CACHE_HOME": place} | downloads()) as (job, ask):
            ask("/groups")
            print(f"first screen: {spent(job, start)}", flush=True)
            answer_queue(ask, truth, 20)
            waits = {"while features come": []}
            while (status := ask("/status"))["looked_at"] < status["pictures"]:
                waits["while features come"].append(click(ask, truth))
                time.sleep(1)
            print(f"all features: {spent(job, start)}")
            for count in (500, MANY - 100):
                ask("/labels", dict(list(truth.items())[:count]))
                waits[f"with {count} labels"] = [click(ask, truth) for _ in range(10)]
    for when, seconds in waits.items():
        median, most = statistics.median(seconds), max(seconds)
        print(f"a label and new suggestions, {when}: {median:.3f} s, at most {most:.3f} s")


def spent(process, start: float) -> str:
    working = sum(psutil.Process(process.pid).cpu_times()[:2])
    return f"{time.perf_counter() - start:.1f} s, and {working:.1f} s of processor time"


def downloads() -> dict[str, str]:
    """Keep the downloaded backbones in reach when the cache of features is an empty one."""
    from huggingface_hub.constants import HF_HUB_CACHE

    return {"HF_HUB_CACHE": HF_HUB_CACHE}


def kills(folder: Path, count: int, options: list[str]) -> None:
    saved, lost = {}, 0
    with tempfile.TemporaryDirectory() as place:
        names = list(unsorted(folder, Path(place), 0, 40))
        for _ in range(count):
            with (
                labelling(Path(place), options) as (process, ask),
                suppress(OSError, HTTPException),
            ):
                threading.Timer(random.uniform(0.1, 0.5), process.kill).start()
                while True:
                    saved.pop(name := random.choice(names), None)  # It may be saved, unanswered.
                    ask("/labels", {name: (label := f"class {random.random()}")})
                    saved[name] = label
            with Path(place, "labels.csv").open() as file:
                on_disk = {row["image"]: row["label"] for row in csv.DictReader(file)}
            lost += len(saved.items() - on_disk.items())
    print(f"{count} kills while saving: {lost} saved labels lost")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tries", type=int, default=1)
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--kills", type=int)
    arguments, options = parser.parse_known_args()
    if arguments.speed:
        speed(arguments.folder, options)
    elif arguments.kills:
        kills(arguments.folder, arguments.kills, options)
    else:
        quality(arguments.folder, arguments.tries, options)


if __name__ == "__main__":
    main()
