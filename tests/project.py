"""A user's working directory, with small data and configs, for the tests of whole jobs."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from cnnctl.cli.main import main

ROOT = Path(__file__).parent.parent
MLP = [{"type": "dense", "units": 16, "activation": "relu"}, {"type": "dense"}]
CONV = {"type": "conv", "filters": 4, "kernel": 3, "padding": 1}
DROPOUT_NET = [CONV | {"activation": "relu"}, {"type": "dropout", "rate": 0.2}, {"type": "dense"}]
NORM_NET = [CONV | {"batch_norm": True, "activation": "relu"}, *DROPOUT_NET[1:]]
AUGMENT = [{"type": "pad_crop", "padding": 1}, {"type": "rotation"}, {"type": "brightness"}]
WHITE_NET = [{"type": "whiten"}, CONV | {"filters": 8, "activation": "tanh"}, {"type": "dense"}]
ALTERNATE = {"type": "flip", "alternate": True}

# The command line with a checkpoint every few milliseconds, and without the slow pictures.
EAGER_SAVER = """
import cnnctl.api.train, cnnctl.training.solvers.gradient
from cnnctl.cli.main import main
cnnctl.training.solvers.gradient.CHECKPOINT_SECONDS = 0.004
cnnctl.api.train.draw_run = lambda *arguments: None
main()
"""
# Windows sends signals to all of a console, from a thread of its own. This one stands in for that.
SIGNAL_READER = """
import pathlib, signal, threading, time
def raise_when_asked():
    while not (asked := list(pathlib.Path().glob("signal.*"))):
        time.sleep(0.01)
    signal.raise_signal(int(asked[0].suffix[1:]))
threading.Thread(target=raise_when_asked, daemon=True).start()
"""
IS_WINDOWS = sys.platform == "win32"


def slashed(text):
    """With `/` where this system parts the names in a path otherwise."""
    return str(text).replace(os.sep, "/")


def send(process, number):
    """A signal to what `Project.start` gave. On Windows, Ctrl-Break stands for SIGTERM."""
    if IS_WINDOWS:
        Path(f"signal.{signal.SIGBREAK if number == signal.SIGTERM else number}").touch()
    else:
        process.send_signal(number)


def blobs(count=150, classes=3, spread=0.5, seed=0):
    labels = np.arange(count) % classes
    centres = 2 * np.stack([np.cos(2.0 * labels), np.sin(2.0 * labels)], axis=1)
    return centres + np.random.default_rng(seed).normal(0, spread, (count, 2)), labels


def pictures(count=50):
    """8×8 noise whose class is the half that is brighter."""
    images = np.random.default_rng(0).integers(0, 150, (count, 8, 8), np.uint8)
    labels = np.arange(count) % 2
    images[labels == 0, :4] += 100
    images[labels == 1, 4:] += 100
    return images, labels


def arrays(path):
    with np.load(path, allow_pickle=False) as file:
        return {name: file[name] for name in file.files if name.startswith("layers.")}


def meta(path):
    with np.load(path, allow_pickle=False) as file:
        return json.loads(file["meta"].item())


def flat(scores):
    """Scores with their intervals and clean scores spelt out, as `pytest.approx` takes them."""
    if not isinstance(scores, dict | list):
        return {} if scores is None else {"": scores}
    items = scores.items() if isinstance(scores, dict) else enumerate(scores)
    return {f"{key}.{inner}": each for key, value in items for inner, each in flat(value).items()}


def rewrite(path, **members):
    with np.load(path) as file:
        members = {**file, **members}
    np.savez(path, **members)


def log(folder="run"):
    with Path(folder, "log.csv").open() as file:
        return [{key: float(cell) for key, cell in row.items()} for row in csv.DictReader(file)]


def assert_same_run(first, second):
    np.testing.assert_equal(arrays(f"{first}/model.npz"), arrays(f"{second}/model.npz"))
    assert Path(first, "log.csv").read_text() == Path(second, "log.csv").read_text()


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.002)


class Project:
    def config(self, samples=None, layers=MLP, task="classification", data=None, **training):
        """Write `data.npz` and `net.json`."""
        x, y = blobs() if samples is None else samples
        np.savez("data.npz", x=x, **({} if y is None else {"y": y}))
        usual = {"batch_size": 16, "optimizer": {"learning_rate": 0.02}}
        config = {
            "task": task,
            "data": {"train": "data.npz", **(data or {})},
            "network": {"layers": layers},
            "training": usual | ({} if "iterations" in training else {"epochs": 4}) | training,
        }
        Path("net.json").write_text(json.dumps(config, indent=1))

    def run(self, *arguments, code=0):
        result = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def train(self, *overrides, out="run", options=()):
        sets = [f"--set={override}" for override in overrides]
        return self.json("train", "net.json", "--out", out, *sets, *options)

    def refusal(self, *arguments, code=2):
        """The one message of a command that fails."""
        result = self.run(*arguments, code=code)
        assert result.stderr.count("Error:") == 1 and not result.stdout
        return result.stderr.partition("Error: ")[2].strip()

    def start(self, *arguments, launcher=(), script=EAGER_SAVER, environment=None, **options):
        """A process of its own, whose output goes to `out.txt` and `err.txt`."""
        variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        with Path("out.txt").open("w") as out, Path("err.txt").open("w") as err:
            return subprocess.Popen(
                [*launcher, sys.executable, "-c", SIGNAL_READER * IS_WINDOWS + script, *arguments],
                env=variables | (environment or {}),
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err} | options,
            )
