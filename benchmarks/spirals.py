"""The two spiral configs: accuracy over five seeds, and time beside the same loop in PyTorch.

    python -m benchmarks.spirals

Both loops shuffle, step, follow the schedule, and score the training and the test part each epoch.
Neither time includes imports or loading.
"""

import statistics
import time

import torch

from benchmarks.commands import CONFIGS, train
from benchmarks.torch_model import TorchTwin
from cnnctl.config.source import read_config
from cnnctl.core.reporter import Reporter
from cnnctl.network.objective import without_link
from cnnctl.runs.setup import prepare
from cnnctl.training.schedules import Rates

SEEDS = 5


def torch_scores(logits, labels):
    classes = logits.shape[1]
    pairs = torch.bincount(labels * classes + logits.argmax(1), minlength=classes**2)
    confusion = pairs.view(classes, classes)
    f1 = 2 * confusion.diag() / (confusion.sum(0) + confusion.sum(1))
    loss = torch.nn.functional.cross_entropy(logits, labels)
    return loss.item(), confusion.trace().item() / len(labels), f1.mean().item()


def torch_seconds(config, threads: int) -> float:
    torch.set_num_threads(threads)
    plan = prepare(read_config(config).config, Reporter()).plan
    network, training = plan.spec.network, plan.training
    nodes = without_link(network, "softmax")
    module = TorchTwin(network, network.initialize(0), nodes).module
    (x, y), (test_x, test_y) = (
        (
            torch.from_numpy(plan.spec.preprocessing.normalize(part.take(slice(None)))),
            torch.from_numpy(part.targets.values).long(),
        )
        for part in (plan.train, plan.test)
    )
    settings, smoothing = training.optimizer, plan.spec.objective.smoothing
    kind = torch.optim.AdamW if settings.type == "adamw" else torch.optim.Adam
    optimizer = kind(
        module.parameters(), betas=tuple(settings.betas), weight_decay=settings.weight_decay
    )
    rates = Rates(training.optimizer.learning_rate, training.schedule, plan.length)
    step, start = 0, time.perf_counter()
    for _ in range(training.epochs):
        order, outputs = torch.randperm(len(x)), []
        for batch in order.split(training.batch_size):
            optimizer.param_groups[0]["lr"], step = rates.at(step), step + 1
            optimizer.zero_grad()
            logits = module(x[batch])
            torch.nn.functional.cross_entropy(
                logits, y[batch], label_smoothing=smoothing
            ).backward()
            optimizer.step()
            outputs.append(logits.detach())
        with torch.no_grad():
            torch_scores(torch.cat(outputs), y[order])
            torch_scores(module(test_x), test_y)
    return time.perf_counter() - start


def overall_accuracy(result) -> float:
    parts = result["train"], result["test"]
    right = sum(part["accuracy"] * part["samples"] for part in parts)
    return right / sum(part["samples"] for part in parts)


def main() -> None:
    for name in ("spiral7", "spiral2"):
        config = CONFIGS / f"{name}.json"
        results = [train(config, f"training.seed={seed}") for seed in range(SEEDS)]
        overall = statistics.median(map(overall_accuracy, results))
        held_out = statistics.median(result["test"]["accuracy"] for result in results)
        ours = statistics.median(result["train_seconds"] for result in results)
        theirs = min(torch_seconds(config, threads) for threads in {1, results[0]["threads"]})
        print(
            f"{name}: all points {overall:.2%}, held out {held_out:.2%}; "
            f"{ours:.2f} s against PyTorch's {theirs:.1f} s, {theirs / ours:.0f}× faster"
        )


if __name__ == "__main__":
    main()
