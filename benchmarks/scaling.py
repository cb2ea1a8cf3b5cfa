"""Memory, and how training time changes with threads, company and data. Runs on Linux.

python -m benchmarks.scaling              # all of it
python -m benchmarks.scaling projections  # or some by name
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.commands import processor
from benchmarks.contenders import Contender, take_turn
from benchmarks.everyday.materials import Materials
from benchmarks.networks import CONV_NETS, NETWORKS
from cnnctl.api.profile import simulate
from cnnctl.backends.native.simulation import SimulatedBackend
from cnnctl.backends.select import select_backend
from cnnctl.config.source import read_config
from cnnctl.core.parallel import limit_workers
from cnnctl.core.reporter import Reporter
from cnnctl.data.stream import InputStream
from cnnctl.inference.predictor import Predictor
from cnnctl.runs.model_file import load_model

THREADS = 2
MANY_CORES = 16
PROJECTED = ("vgg", "resnet20", "resnet18", "init_unet")
PHOTOS = {"dinov2": 64, "resnet18": 128, "small": 2000}


def write_config(folder, network, samples):
    """The network with one epoch of random pictures."""
    config, random = CONV_NETS[network], np.random.default_rng(0)
    pictures = random.integers(256, size=(samples, *config["network"]["input"]), dtype=np.uint8)
    np.savez(folder / "data.npz", x=pictures, y=np.arange(samples) % 10)
    path = folder / "config.json"
    path.write_text(
        json.dumps(
            config | {"data": {"train": "data.npz"}, "training": config["training"] | {"epochs": 1}}
        )
    )
    return path


def run_python(*arguments, cwd=None):
    """The seconds and peak MiB of a process."""
    start = time.perf_counter()
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    process = subprocess.Popen([sys.executable, "-m", *map(str, arguments)], cwd=cwd, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def train(network, samples):
    with tempfile.TemporaryDirectory() as name:
        config = write_config(Path(name), network, samples)
        return run_python(
            "cnnctl", "train", config, "--threads", THREADS, "--out", Path(name, "run")
        )


def memory():
    for network in ("resnet20", "resnet18"):
        _, ours = train(network, 10 * CONV_NETS[network]["training"]["batch_size"])
        _, theirs = run_python(
            "benchmarks.contenders", json.dumps(["torch_step", network, THREADS, {}])
        )
        print(f"memory, {network}: {ours:.0f} MiB, PyTorch {theirs:.0f} MiB, {ours / theirs:.2f}×")


def steps_per_second(contenders):
    return sum(1 / seconds for seconds in take_turn(contenders, 0.5))


def threads():
    """Separate processes never wait for each other, so they show what the machine allows."""
    for network in CONV_NETS:
        threaded = Contender("cnnctl_step", network, THREADS).ready()
        singles = [Contender("cnnctl_step", network, 1).ready() for _ in range(THREADS)]
        rates = np.array(
            [list(map(steps_per_second, (singles[:1], [threaded], singles))) for _ in range(15)]
        )
        for contender in (threaded, *singles):
            contender.close()
        _, gain, allowed = np.median(rates / rates[:, :1], axis=0)
        print(
            f"{THREADS} threads against 1, {network}: {gain:.2f}× as fast; "
            f"{THREADS} separate processes: {allowed:.2f}×",
            flush=True,
        )


def projected_step(config, threads):
    return simulate(config, select_backend("native", threads), Reporter(), 1)["projected_speedup"]


def simulation():
    """Holds the simulation against real threads."""
    for network in PROJECTED:
        contenders = [Contender("cnnctl_step", network, count).ready() for count in (1, THREADS)]
        turns = [[take_turn([each])[0] for each in contenders] for _ in range(5)]
        for contender in contenders:
            contender.close()
        measured = statistics.median(one / several for one, several in turns)
        projected = projected_step(read_config(NETWORKS[network]).config, THREADS)
        print(f"{THREADS} cores, {network}: projected {projected:.2f}×, measured {measured:.2f}×")


def decoding_seconds():
    """The processor time of the other threads, and of the processes that have ended."""
    times = os.times()
    return time.process_time() - time.thread_time() + times.children_user + times.children_system


def projected_folder(model, photos, threads):
    """The seconds of `predict` on a folder, once the model is ready.

    Decoding is taken to spread evenly over the cores, but not to overlap the engine.
    """
    backend = SimulatedBackend(threads)
    predictor, seconds = Predictor(model, backend), []
    limit_workers(THREADS)  # so that this thread does not decode
    for _ in range(2):
        own, others = backend.clock(), decoding_seconds()
        for predictions in predictor.predict(InputStream(model.spec.preprocessing, [photos])):
            predictions.columns()
        own, others = backend.clock() - own, decoding_seconds() - others
        seconds.append(own + others / threads)
    return seconds[-1]


def projections():
    for network in PROJECTED:
        speedup = projected_step(read_config(NETWORKS[network]).config, MANY_CORES)
        print(f"projected for {MANY_CORES} cores, a step of {network}: {speedup:.1f}×", flush=True)


def folders():
    with tempfile.TemporaryDirectory() as name:
        materials = Materials(Path(name), photos=Materials(Path(name)).photos(16))
        for network, count in PHOTOS.items():
            model, photos = load_model(materials.model(network)), materials.photos(count)
            one, many = (projected_folder(model, photos, threads) for threads in (1, MANY_CORES))
            print(f"projected for {MANY_CORES} cores, {network} on a folder: {one / many:.1f}×")


def company():
    """Means, because a run that waits its turn has a few very slow steps."""
    for network in ("lenet", "resnet20"):
        pair = [Contender("cnnctl_step", network, THREADS).ready() for _ in range(2)]
        ratios = []
        for _ in range(5):
            pair[0].start_turn(1)
            alone = statistics.mean(pair[0].finish_turn())
            for contender in pair:
                contender.start_turn(2)
            ratios.append(max(statistics.mean(each.finish_turn()) for each in pair) / alone)
        for contender in pair:
            contender.close()
        print(f"two at once, {network}: each takes up to {statistics.median(ratios):.2f}× the time")


def samples():
    few, many = (train("convnet", count)[0] for count in (20_000, 200_000))
    print(f"10× the samples, convnet: {few:.1f} s and {many:.1f} s, {many / few:.1f}× as long")


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    print(processor())
    for measure in (memory, threads, simulation, projections, folders, company, samples):
        if measure.__name__ in sys.argv or len(sys.argv) == 1:
            measure()
