"""One engine on one network, in a process of its own, timed whenever its parent asks.

The machine's speed drifts, so contenders take short turns and only their ratios count.
"""

import json
import os
import statistics
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from benchmarks.networks import NETWORKS
from benchmarks.peers import PEERS
from cnnctl.api.profile import TimedTraining, random_plan
from cnnctl.backends.select import select_backend
from cnnctl.config.source import read_config
from cnnctl.core.reporter import Reporter
from cnnctl.inference.predictor import Predictor
from cnnctl.inference.quantization import Quantizer
from cnnctl.inference.spec import Model

TURN_SECONDS = 0.25
# After each round, a rival is dropped if its best turn took this many times the leader's median.
FAR_BEHIND = (1.6, 1.3)
# With these glibc keeps freed memory, which spares PyTorch a page fault for each fresh tensor.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def timed(function):
    def measure():
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return measure


def first_weights(spec):
    if spec.backbone:
        return spec.backbone.weights(spec.network, 0, lambda notice: None)
    return spec.network.initialize(0)


def cnnctl_step(plan, backend):
    training = plan.training.model_copy(update={"precision": backend.precision})
    timed = TimedTraining(replace(plan, training=training), backend)
    timed.stepper.runner.load(first_weights(plan.spec))
    return timed.time_step


def cnnctl_predict(plan, backend, rows=None, int8=False):
    model = Model(plan.spec, first_weights(plan.spec))
    if int8:
        model = Quantizer(model, plan.train.spread(2), backend, Reporter()).within(np.inf).model
    forward = Predictor(model, backend).forward
    samples = plan.train.take(slice(rows or plan.batch_size))
    return timed(lambda: forward.run(samples))


OURS = {each.__name__: each for each in (cnnctl_step, cnnctl_predict)}


class Contender:
    """It gets ready in the background; `ready` waits for that."""

    def __init__(self, name, network, threads, python=sys.executable, folder=None, **options):
        self._title = f"{name} on {network} with {options}"
        arguments = json.dumps([name, network, threads, options])
        self._process = subprocess.Popen(
            [python, "-m", "benchmarks.contenders", arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
            cwd=folder,
            env=os.environ | (KEEP_MEMORY if name == "torch_step" else {}),
        )

    def ready(self):
        self.finish_turn()
        return self

    def start_turn(self, seconds):
        print(seconds, file=self._process.stdin)

    def finish_turn(self):
        """The seconds of each run in the turn."""
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"{self._title} failed")
        return json.loads(line)

    def close(self):
        self._process.kill()
        self._process.communicate()


def take_turn(contenders, seconds=TURN_SECONDS):
    """Run them all at once; the median seconds of each."""
    time.sleep(0.1)  # until the last turn's threads have stopped spinning
    for contender in contenders:
        contender.start_turn(seconds)
    return [statistics.median(each.finish_turn()) for each in contenders]


def race(network, threads, ours, rivals, rounds):
    """Our median milliseconds, those of the fastest rival, and its title.

    `ours` is a (name, options), and `rivals` has such a pair for each title.
    """
    with ExitStack() as stack:
        running = {
            title: stack.enter_context(closing(Contender(name, network, threads, **options)))
            for title, (name, options) in ({"cnnctl": ours} | rivals).items()
        }
        for contender in running.values():
            contender.ready()
        turns = {title: [] for title in running}
        for number in range(rounds):
            for title, contender in running.items():
                turns[title].extend(take_turn([contender]))
            medians = {title: statistics.median(turns[title]) for title in running}
            leader = min(running.keys() & rivals.keys(), key=medians.get)
            limit = medians[leader] * FAR_BEHIND[min(number, len(FAR_BEHIND) - 1)]
            running = {
                title: contender
                for title, contender in running.items()
                if title not in rivals or min(turns[title]) <= limit
            }
        return 1e3 * medians["cnnctl"], 1e3 * medians[leader], leader


def prepare(name, network, threads, options):
    """A function that does one batch, and gives the seconds that it took."""
    config = read_config(NETWORKS.get(network, network)).config
    if name in PEERS:
        return timed(PEERS[name](random_plan(config, select_backend()), threads, **options))
    variant = options.pop("variant", None)
    backend = select_backend("native", threads, precision=options.pop("precision", "float32"))
    backend.variant = variant or backend.variant
    return OURS[name](random_plan(config, backend), backend, **options)


def serve(*arguments):
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    measure = prepare(*arguments)
    print([measure() for _ in range(2)], flush=True)
    for line in sys.stdin:
        seconds, end = [], time.perf_counter() + float(line)
        while not seconds or time.perf_counter() < end:
            seconds.append(measure())
        print(seconds, flush=True)


if __name__ == "__main__":
    serve(*json.loads(sys.argv[1]))
