"""Optimizers, schedules and losses against PyTorch's. Skipped where it is not installed."""

from pathlib import Path

import numpy as np
import pytest

from cnnctl.config.source import read_config
from cnnctl.core.reporter import Reporter
from cnnctl.runs.setup import prepare
from cnnctl.training.config import TrainingConfig
from cnnctl.training.schedules import Length, Rates
from tests.project import CONV, arrays, log, pictures

torch = pytest.importorskip("torch")
torch_model = pytest.importorskip("benchmarks.torch_model")
schedulers, functional = torch.optim.lr_scheduler, torch.nn.functional

LAYERS = [CONV | {"batch_norm": True, "activation": "tanh"}, {"type": "dense"}]
STEPS = 6
KINDS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop"}
SGD = {"type": "sgd", "learning_rate": 0.05}


def train_both(project, backend, loss_of, task="classification", **training):
    """Whole-batch steps from the same weights; compares the weights and each step's loss."""
    settings = {"epochs": STEPS, "batch_size": 64, "optimizer": SGD} | training
    project.config(pictures(20), LAYERS, task, {"train_rate": 1}, **settings)
    project.train(options=["--backend", backend])
    plan = prepare(read_config(Path("net.json")).config, Reporter()).plan
    twin = torch_model.TorchTwin(plan.spec.network, plan.spec.network.initialize(0))
    samples = plan.spec.preprocessing.normalize(plan.train.take(slice(None)))
    inputs = torch_model.channels_first(torch.from_numpy(samples))
    optimizer, losses = torch_optimizer(twin.module, settings["optimizer"]), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(twin.module(inputs), torch.from_numpy(plan.train.targets.values))
        loss.backward()
        if "clip_norm" in training:
            torch.nn.utils.clip_grad_norm_(twin.module.parameters(), training["clip_norm"])
        optimizer.step()
        losses.append(loss.item())
    assert [row["train_loss"] for row in log()] == pytest.approx(losses, rel=1e-3, abs=1e-5)
    for name, array in arrays("run/checkpoint.npz").items():
        np.testing.assert_allclose(array.ravel(), twin.array(name), atol=5e-5, err_msg=name)


def torch_optimizer(module, settings):
    names = {"learning_rate": "lr", "epsilon": "eps"}
    options = {names.get(key, key): value for key, value in settings.items()}
    kind, groups = getattr(torch.optim, KINDS[options.pop("type")]), module.parameters()
    if not options.pop("decay_all", False):
        groups = [
            {"params": [each for each in module.parameters() if each.ndim > 1]},
            {"params": [each for each in module.parameters() if each.ndim == 1], "weight_decay": 0},
        ]
    return kind(groups, **options)


def cross_entropy(outputs, labels):
    return functional.cross_entropy(outputs, labels.long())


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize(
    "optimizer",
    [
        {"type": "sgd"},
        SGD | {"momentum": 0.9, "weight_decay": 0.1},
        SGD | {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "decay_all": True},
        {"type": "adam"},
        {"type": "adam", "betas": [0.8, 0.9], "epsilon": 1e-3, "weight_decay": 0.1},
        {"type": "adamw", "learning_rate": 0.005},
        {"type": "rmsprop", "epsilon": 0.1},
        {"type": "rmsprop", "learning_rate": 1e-3, "alpha": 0.9, "momentum": 0.5},
    ],
    ids=str,
)
def test_optimizer_steps_agree(project, backend, optimizer):
    train_both(project, backend, cross_entropy, optimizer=optimizer)


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_clipping_agrees(project, backend):
    train_both(project, backend, cross_entropy, clip_norm=0.3)


@pytest.mark.parametrize(
    ("task", "loss", "loss_of"),
    [
        (
            "classification",
            {"label_smoothing": 0.2},
            lambda x, y: functional.cross_entropy(x, y.long(), label_smoothing=0.2),
        ),
        (
            "classification",
            {"class_weights": {"1": 3}},
            lambda x, y: functional.cross_entropy(
                x, y.long(), torch.tensor([1.0, 3.0]), reduction="none"
            ).mean(),
        ),
        (
            "multilabel",
            {"class_weights": [2]},
            lambda x, y: functional.binary_cross_entropy_with_logits(
                x, y, pos_weight=torch.tensor([2.0])
            ),
        ),
        (
            "regression",
            {"type": "huber", "delta": 0.5},
            lambda x, y: functional.huber_loss(x, y, delta=0.5),
        ),
    ],
)
def test_losses_agree(project, task, loss, loss_of):
    train_both(project, "auto", loss_of, task, loss=loss, optimizer=SGD | {"learning_rate": 0.005})


def rates_of(schedule, length):
    return Rates(0.2, TrainingConfig.model_validate({"schedule": schedule}).schedule, length)


def warm_cosine(optimizer):
    rise = schedulers.LinearLR(optimizer, 1 / 10, total_iters=9)
    return schedulers.SequentialLR(
        optimizer, [rise, schedulers.CosineAnnealingLR(optimizer, 40)], [10]
    )


@pytest.mark.parametrize(
    ("schedule", "make"),
    [
        ("cosine", lambda o: schedulers.CosineAnnealingLR(o, 50)),
        ({"type": "cosine", "final": 0.1}, lambda o: schedulers.CosineAnnealingLR(o, 50, 0.02)),
        ({"type": "cosine", "warmup_epochs": 2}, warm_cosine),
        ("one_cycle", lambda o: schedulers.OneCycleLR(o, 0.2, 50)),
        (
            {"type": "one_cycle", "rise": 0.15},
            lambda o: schedulers.OneCycleLR(o, 0.2, 50, pct_start=0.15),
        ),
        ({"type": "step", "every": 3}, lambda o: schedulers.StepLR(o, 15)),
        (
            {"type": "step", "milestones": [2, 7], "factor": 0.5},
            lambda o: schedulers.MultiStepLR(o, [10, 35], 0.5),
        ),
    ],
)
def test_schedules_agree(schedule, make):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.2)
    scheduler, rates = make(optimizer), rates_of(schedule, Length(50, 5))
    for step in range(50):
        assert rates.at(step) == pytest.approx(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()


def test_the_plateau_schedule_agrees():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.2)
    scheduler = schedulers.ReduceLROnPlateau(optimizer, factor=0.5, patience=2)
    rates = rates_of({"type": "plateau", "factor": 0.5, "patience": 2}, Length(50, 1))
    for step, loss in enumerate(np.random.default_rng(0).random(40) + np.linspace(2, 0, 40)):
        scheduler.step(loss)
        rates.observe(loss)
        assert rates.at(step) == pytest.approx(optimizer.param_groups[0]["lr"])
    assert rates.at(40) < 0.1
