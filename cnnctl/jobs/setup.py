"""Resolving a config against its data, and refusing what cannot work before any training."""

import math
from dataclasses import dataclass, replace

from cnnctl.core.errors import InputError
from cnnctl.data.augment import Augmenter
from cnnctl.data.journal import counted, listing
from cnnctl.data.leaks.lineage import Lineage
from cnnctl.data.loading import Dataset, load_dataset
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.jobs.config import Config
from cnnctl.model.model import Blueprint
from cnnctl.model.pretrained.trunk import Trunk, open_trunk, with_trunk_rate
from cnnctl.network.network import Network, build_network
from cnnctl.network.objective import check_output, closing_operator
from cnnctl.training.config import DEFAULT_EPOCHS, MAX_STEPS
from cnnctl.training.metrics import LOGGED
from cnnctl.training.observer import Observer
from cnnctl.training.plan import Plan
from cnnctl.training.threshold import RecallThreshold

REACH = {
    "relu": (0, math.inf),
    "relu6": (0, 6),
    "sigmoid": (0, 1),
    "softmax": (0, 1),
    "tanh": (-1, 1),
    "gelu": (-0.17, math.inf),
    "silu": (-0.279, math.inf),
}
"""The values that an activation can give."""
REACH_SLACK = 1e-5


@dataclass(frozen=True)
class Setup:
    config: Config
    """With every default filled in."""
    dataset: Dataset
    plan: Plan


def prepare(
    config: Config, observer: Observer, fold: int = 0, earlier: Lineage | None = None
) -> Setup:
    """Load the data and set the config up on it."""
    if config.data is None:
        raise InputError('is missing; add {"train": PATH} to say what to train on', place="data")
    config.training.loss.objective(config.task)  # refuse it before a long load
    shape = tuple(config.network.input) if config.network.input else None
    if trunk := trunk_of(config):
        shape = trunk.sized(config.network)
    dataset = load_dataset(
        config.data,
        config.task,
        shape,
        needs_validation=config.training.needs_validation,
        fold=fold,
        pixel_standard=trunk.pixel_standard if trunk else None,
        earlier=earlier,
        progress=observer.progress,
    )
    for notice in dataset.notices:
        observer.notice(notice)
    return set_up(config, dataset)


def trunk_of(config: Config) -> Trunk | None:
    """The pretrained trunk that the config names, if any."""
    if config.network.pretrained is None:
        return None
    if config.data and config.data.normalize != "standard":
        raise InputError(
            "a pretrained network brings its own normalisation; remove it", place="data.normalize"
        )
    return open_trunk(config.network.pretrained)


def set_up(config: Config, dataset: Dataset) -> Setup:
    blueprint = draw_blueprint(config, dataset.preprocessing)
    training, network = config.training, blueprint.network
    blueprint = replace(
        blueprint,
        class_weights=training.loss.weights(blueprint.classes, dataset.train.targets),
        lineage=dataset.lineage.name,
    )
    augmenter = None
    if dataset.config.augment:
        augmenter = Augmenter(dataset.config.augment, network.input_shape, training.seed)
    filled = {
        "epochs": None if training.iterations else training.epochs or DEFAULT_EPOCHS,
        "loss": training.loss.model_copy(update={"type": blueprint.objective.loss}),
    }
    training = training.model_copy(update=filled)
    plan = Plan(blueprint, training, dataset.train, dataset.validation, dataset.test, augmenter)
    if not blueprint.classes:
        _check_reach(network, dataset)
    _check_choices(plan)
    sections = {"data": dataset.config, "network": blueprint.config, "training": training}
    return Setup(config.model_copy(update=sections), dataset, plan)


def draw_blueprint(config: Config, preprocessing: Preprocessing) -> Blueprint:
    """Build the network for samples and targets of this form."""
    shape, names = preprocessing.input_shape, preprocessing.targets.names
    wanted, meaning = {
        "classification": ((len(names),), f"{len(names):,} classes ({listing(names, 5)})"),
        "multilabel": ((len(names),), counted(len(names), "label")),
        "regression": ((len(names),), counted(len(names), "target")),
        "autoencoder": (shape, f"inputs of {list(shape)} to reconstruct"),
    }[config.task]
    layers = config.network.with_units(math.prod(wanted)).model_copy(update={"input": list(shape)})
    trunk, optimizer = trunk_of(config), config.training.optimizer
    layers = with_trunk_rate(layers, optimizer.type, optimizer.learning_rate)
    network = trunk.network(layers) if trunk else build_network(layers.layers, shape)
    check_output(network, config.task, wanted, meaning)
    objective, threshold = config.training.loss.objective(config.task), config.training.threshold
    fixed = None if isinstance(threshold, RecallThreshold) else threshold
    return Blueprint(layers, network, preprocessing, objective, threshold=fixed, trunk=trunk)


def _check_reach(network: Network, dataset: Dataset) -> None:
    """Refuse a last activation that cannot give the values that it must learn."""
    last = closing_operator(network.operators)
    if last.layer.type not in REACH:
        return
    if (targets := dataset.train.targets) is None:
        low, high = dataset.preprocessing.normalized_range
        what, remedy = "normalised inputs", 'remove it, or for pixels set data.normalize to "unit"'
    else:
        low, high = float(targets.min()), float(targets.max())
        what, remedy = "standardised targets", "remove it"
    least, most = REACH[last.layer.type]
    if low < least - REACH_SLACK or high > most + REACH_SLACK:
        raise last.site.error(
            f"{last.layer.type} gives values from {least:g} to {most:g}, so it cannot reach the "
            f"{what}, which span {low:.3g} to {high:.3g}; {remedy}"
        )


def _check_choices(plan: Plan) -> None:
    training, task = plan.training, plan.blueprint.objective.task
    if training.early_stopping and training.early_stopping.monitor not in LOGGED[task]:
        raise InputError(
            f"found {training.early_stopping.monitor}, but {task} has {listing(LOGGED[task])}",
            place="training.early_stopping.monitor",
        )
    if plan.length.total > MAX_STEPS:
        raise InputError(
            f"comes to {plan.length.total:,} steps, past the limit of {MAX_STEPS:,}",
            place="training.epochs",
        )
    if training.threshold is not None:
        _check_threshold(plan)


def _check_threshold(plan: Plan) -> None:
    blueprint, place = plan.blueprint, "training.threshold"
    positive, task = blueprint.targets.positive, blueprint.objective.task
    by_recall = isinstance(plan.training.threshold, RecallThreshold)
    if positive is None:
        if task == "multilabel" and not by_recall:
            return
        found = f"{len(blueprint.classes)} classes" if task == "classification" else task
        raise InputError(f"needs exactly two classes, but this has {found}; remove it", place=place)
    targets = plan.validation.targets if plan.validation else None
    if by_recall and (targets is None or positive not in targets):
        raise InputError(
            f"the validation part has no sample of {blueprint.classes[positive]} to measure "
            "recall on; raise data.validation_rate",
            place=place,
        )
