"""The goals on an NVIDIA GPU. `tools/gpu_kit.py` runs both of these, and the tests.

    python -m benchmarks.cuda steps [FOLDER]      # the folder holds each backbone under its name
    python -m benchmarks.cuda accuracy [FASHION_MNIST_FOLDER]

Both engines work in float32 without TF32, and read the loss at each step. PyTorch's times are the
better of its two memory formats.
"""

import argparse
import math
import statistics
import sys
import time
from pathlib import Path

import torch

from benchmarks.commands import CONFIGS, train
from benchmarks.contenders import timed
from benchmarks.networks import BACKBONES, NETWORKS, fine_tuning
from benchmarks.peers import torch_parts
from cnnctl.api.profile import TimedTraining, random_plan
from cnnctl.backends.select import select_backend
from cnnctl.config.source import read_config
from cnnctl.core.errors import InputError

TURN_SECONDS, ROUNDS, WARM_UP_STEPS = 0.15, 5, 5
FORMATS = (torch.contiguous_format, torch.channels_last)
# How many times faster a step must be than eager PyTorch, and than PyTorch in a graph.
GOALS = {"lenet": (3, 1), "vgg": (3, 1), "resnet20": (3, 1), "resnet18": (1, 0)}
GOALS |= dict.fromkeys(BACKBONES, (1, 0))
ACCURACY_GOAL = 0.93


def torch_step(plan, memory_format, device="cuda"):
    """A function that takes one step and returns its loss, still on the card."""
    network = plan.spec.network
    module, batch = torch_parts(plan, network.nodes[:-1])
    module = module.to(device, memory_format=memory_format)
    batch = batch.to(device).contiguous(memory_format=memory_format)
    labels = torch.randint(network.output_shape[0], [len(batch)], device=device)
    optimizer = torch.optim.SGD(module.parameters(), lr=1e-6, momentum=0.9)

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(batch), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def graphed(step):
    """The same step as one CUDA graph. PyTorch wants the warm-up on a stream of its own."""
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(WARM_UP_STEPS):
            step()
        torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    # It holds on to `step`, whose tensors the graph uses.
    def replay(step=step):
        graph.replay()
        return loss

    return replay


def waited_for(step):
    return timed(lambda: step().item())


def turn(measure):
    seconds, end = [], time.perf_counter() + TURN_SECONDS
    while len(seconds) < WARM_UP_STEPS or time.perf_counter() < end:
        seconds.append(measure())
    return statistics.median(seconds)


def compare_steps(config, backend, with_graph):
    """The milliseconds of cnnctl, of eager PyTorch, and of PyTorch in a graph or else NaN."""
    plan = random_plan(read_config(config).config, backend)
    contenders = [
        TimedTraining(plan, backend).time_step,
        *(waited_for(torch_step(plan, each)) for each in FORMATS),
        *(waited_for(graphed(torch_step(plan, each))) for each in FORMATS if with_graph),
    ]
    _warm_up, *rounds = [[turn(each) for each in contenders] for _ in range(1 + ROUNDS)]
    ours, *theirs = (1e3 * statistics.median(turns) for turns in zip(*rounds, strict=True))
    return ours, min(theirs[: len(FORMATS)]), min(theirs[len(FORMATS) :], default=math.nan)


def steps_are_fast(backbones):
    if not torch.cuda.is_available():
        sys.exit("This PyTorch cannot use the card; install a build with CUDA.")
    backend = select_backend("cuda")
    backend.verified = False  # the tests do that; in float64 a backbone's step takes minutes
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(f"{backend.describe()}; PyTorch {torch.__version__}; float32")
    print("| network | step, ms | eager, ms | faster | graph, ms | faster | goals |")
    print("| --- " * 7 + "|")
    verdicts = []
    for network, (over_eager, over_graph) in GOALS.items():
        config = NETWORKS[network]
        if backbones and network in BACKBONES:
            config = fine_tuning(str(backbones.absolute() / network))
        ours, eager, graph = compare_steps(config, backend, with_graph=over_graph)
        verdicts.append(eager >= over_eager * ours and not graph < over_graph * ours)
        graphs = f"{graph:.3g} | {graph / ours:.2f}×" if over_graph else "|"
        print(
            f"| {network} | {ours:.3g} | {eager:.3g} | {eager / ours:.2f}× "
            f"| {graphs} | {'met' if verdicts[-1] else 'missed'} |",
            flush=True,
        )
    return all(verdicts)


def recipe_is_accurate(data):
    overrides = [f"data.train={data.absolute()}"] if data else []
    result = train(CONFIGS / "vgg.json", *overrides, options=["--backend", "cuda"], quiet=False)
    accuracy, seconds = result["test"]["accuracy"], result["train_seconds"]
    print(f"vgg: test accuracy {accuracy:.2%} (goal {ACCURACY_GOAL:.0%}) in {seconds:.0f} s")
    return accuracy >= ACCURACY_GOAL


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    jobs = {"steps": steps_are_fast, "accuracy": recipe_is_accurate}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("folder", nargs="?", type=Path)
    options = parser.parse_args()
    try:
        sys.exit(not jobs[options.job](options.folder))
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
