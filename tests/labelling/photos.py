"""A small folder of tinted pictures, and a client for the server that labels it."""

import csv
import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

import cnnctl
from tests.serving.client import Client

TINTS = {"red": (150, 0, 0), "green": (0, 150, 0), "blue": (0, 0, 150)}


def write_photos(count=60, start=0, pattern="photos/{index}.png"):
    """Return the class of each picture by its name."""
    random, truth = np.random.default_rng(start), {}
    for index in range(start, start + count):
        label = list(TINTS)[index % 3]
        (path := Path(pattern.format(index=index, label=label))).parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(np.uint8(random.integers(0, 100, (16, 16, 3)) + TINTS[label])).save(path)
        truth[path.as_posix()] = label
    return truth


def write_config():
    network = {"layers": [{"type": "dense"}]}
    config = {"task": "classification", "data": {"train": "data"}, "network": network}
    Path("net.json").write_text(json.dumps(config))
    return "net.json"


def on_disk(column="label", path="labels.csv"):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return {row["image"]: row[column] for row in csv.DictReader(file)}


class Labeller(Client):
    def get(self, path):
        reply = self.call("GET", path)
        assert reply.status == 200, reply.body
        return reply.json

    def send(self, labels, headers=None, **more):
        return self.call("POST", "/labels", json.dumps({"labels": labels, **more}), headers)

    def save(self, labels, **more):
        assert self.send(labels, **more).json == {"saved": len(labels)}

    def items(self):
        return {item["input"]: item for item in self.get("/items")["items"]}

    def queue(self, count=5):
        return [item["input"] for item in self.get(f"/queue?count={count}")["items"]]

    def answer(self, truth, times):
        for _ in range(times):
            self.save({name: truth[name] for name in self.queue()})


@contextmanager
def labelling(data="photos", out="labels.csv", **options):
    with cnnctl.label(data, out, port=0, wait=False, threads=1, **options) as server:
        yield Labeller(server.url)
