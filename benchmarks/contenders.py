"""One engine on one network, in a process of its own, timed whenever its parent asks.

The machine's speed drifts, so contenders take short turns and only their ratios count.
"""

import io
import json
import os
import statistics
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack

import numpy as np

from benchmarks.networks import NETWORKS
from cnnctl.backends.select import select_backend
from cnnctl.commands.profile import Rehearsal, random_plan
from cnnctl.config.source import read_config
from cnnctl.model.predictor import Predictor
from cnnctl.model.spec import Model

TURN_SECONDS = 0.25
# With these glibc keeps freed memory, which spares PyTorch a page fault for each fresh tensor.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def timed(function):
    def measure():
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return measure


def cnnctl_step(plan, backend):
    return Rehearsal(plan, backend).time_step


def cnnctl_predict(plan, backend, rows=None):
    predictor = Predictor(Model(plan.spec, plan.spec.network.initialize(0)), backend)
    samples = plan.train.take(slice(rows or plan.batch_size))
    return timed(lambda: predictor.run(samples))


def torch_parts(plan, nodes):
    """The module and a batch. Peers get the batch ready made; cnnctl prepares its own."""
    import torch

    from benchmarks.torch_model import TorchTwin, channels_first

    network = plan.spec.network
    module = TorchTwin(network, network.initialize(0), nodes).module
    return module, channels_first(torch.randn(plan.batch_size, *network.input_shape)).contiguous()


def torch_step(plan, backend, channels_last=False, compiled=False):
    import torch

    torch.set_num_threads(backend.threads)
    torch.set_flush_denormal(True)
    module, batch = torch_parts(plan, plan.spec.network.nodes[:-1])
    if channels_last and batch.dim() == 4:
        module = module.to(memory_format=torch.channels_last)
        batch = batch.contiguous(memory_format=torch.channels_last)
    labels = torch.randint(plan.spec.network.output_shape[0], [len(batch)])
    # A rate of almost nothing keeps one batch from being learnt until its gradients vanish.
    optimizer = torch.optim.SGD(module.parameters(), lr=1e-6, momentum=0.9)
    forward = torch.compile(module) if compiled else module

    def step():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(forward(batch), labels).backward()
        optimizer.step()

    return timed(step)


def onnx_predict(plan, backend, rows=None):
    import onnxruntime
    import torch

    module, batch = torch_parts(plan, plan.spec.network.nodes)
    batch, model = batch[:rows], io.BytesIO()
    torch.onnx.export(module.eval(), batch, model, input_names=["batch"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = backend.threads
    session, feed = (
        onnxruntime.InferenceSession(model.getvalue(), options),
        {"batch": batch.numpy()},
    )
    return timed(lambda: session.run(None, feed))


CONTENDERS = {
    each.__name__: each for each in (cnnctl_step, cnnctl_predict, torch_step, onnx_predict)
}


class Contender:
    def __init__(self, name, network, threads, **options):
        arguments = json.dumps([name, network, threads, options])
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.contenders", arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
            env=os.environ | (KEEP_MEMORY if name == "torch_step" else {}),
        )
        self.finish_turn()

    def start_turn(self, seconds):
        print(seconds, file=self._process.stdin)

    def finish_turn(self):
        """The seconds of each run in the turn."""
        return json.loads(self._process.stdout.readline())

    def close(self):
        self._process.communicate()


def take_turn(contenders, seconds=TURN_SECONDS):
    """Run them all at once; the median seconds of each."""
    time.sleep(0.1)  # until the last turn's threads have stopped spinning
    for contender in contenders:
        contender.start_turn(seconds)
    return [statistics.median(each.finish_turn()) for each in contenders]


def race(entries, rounds):
    """The median milliseconds of each (name, network, threads, options)."""
    with ExitStack() as stack:
        contenders = []
        for *arguments, options in entries:
            contenders.append(Contender(*arguments, **options))
            stack.callback(contenders[-1].close)
        turns = [[] for _ in contenders]
        for _ in range(rounds):
            for contender, medians in zip(contenders, turns, strict=True):
                medians.extend(take_turn([contender]))
        return [1e3 * statistics.median(medians) for medians in turns]


def serve(name, network, threads, options):
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    variant = options.pop("variant", None)
    backend = select_backend("native", threads)
    backend.variant = variant or backend.variant
    config = read_config(NETWORKS.get(network, network)).config
    measure = CONTENDERS[name](random_plan(config, backend), backend, **options)
    print([measure() for _ in range(2)], flush=True)
    for line in sys.stdin:
        seconds, end = [], time.perf_counter() + float(line)
        while not seconds or time.perf_counter() < end:
            seconds.append(measure())
        print(seconds, flush=True)


if __name__ == "__main__":
    serve(*json.loads(sys.argv[1]))
