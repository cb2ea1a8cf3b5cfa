"""Resolving a config against its data, and refusing what cannot work before any training."""

import math
from dataclasses import dataclass, replace

from cnnctl.config.whole import Config
from cnnctl.core.errors import InputError
from cnnctl.core.files import cache_folder
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.augment import Augmenter, Flip, PadCrop
from cnnctl.data.leaks.history import TrainingHistory
from cnnctl.data.loading import Dataset, load_dataset
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.resumed import ResumedRun
from cnnctl.inference.archive import FORMAT
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.network import Network, build_network
from cnnctl.network.objective import closing_node
from cnnctl.network.pretrained.backbone import Backbone, with_backbone_rate
from cnnctl.network.pretrained.joined import open_backbones
from cnnctl.runs.tiling import in_tiles
from cnnctl.training import bank, ridge
from cnnctl.training.config import DEFAULT_EPOCHS, MAX_STEPS
from cnnctl.training.plan import Plan

REACH_SLACK = 1e-5


@dataclass(frozen=True)
class Setup:
    config: Config
    """With every default filled in."""
    dataset: Dataset
    plan: Plan
    first_format: int = FORMAT
    """The file format of the release that began the run."""


def prepare(
    config: Config,
    reporter: Reporter,
    fold: int = 0,
    earlier: TrainingHistory | None = None,
    resumed: ResumedRun | None = None,
) -> Setup:
    """Load the data and set the config up on it."""
    if config.data is None:
        raise InputError('is missing; add {"train": PATH} to say what to train on', place="data")
    config.training.loss.objective(config.kind)  # refuse it before a long load
    shape = tuple(config.network.input) if config.network.input else None
    if backbone := backbone_of(config):
        shape = backbone.sized(config.network)
    dataset = load_dataset(
        config.data,
        config.kind,
        shape,
        needs_validation=config.training.needs_validation,
        fold=fold,
        pixel_standard=backbone.pixel_standard if backbone else None,
        earlier=earlier,
        reporter=reporter,
        resumed=resumed,
    )
    setup = set_up(config, dataset)
    return replace(setup, first_format=resumed.first_format) if resumed else setup


def backbone_of(config: Config) -> Backbone | None:
    """The pretrained backbone that the config names, if any."""
    if config.network.pretrained is None:
        return None
    if config.data and config.data.normalize != "standard":
        raise InputError(
            "a pretrained network brings its own normalisation; remove it", place="data.normalize"
        )
    return open_backbones(config.network.pretrained, config.network.beside)


def set_up(config: Config, dataset: Dataset) -> Setup:
    spec = build_spec(config, dataset.preprocessing)
    training, network = config.training, spec.network
    spec = replace(
        spec,
        class_weights=training.loss.weights(spec.task, dataset.train.targets),
        lineage=dataset.history.name,
        augment=tuple(each for each in dataset.config.augment if isinstance(each, Flip | PadCrop)),
    )
    augmenter = None
    if dataset.config.augment:
        augmenter = Augmenter(dataset.config.augment, network.input_shape, training.seed)
    has_gradients = spec.task.has_gradients
    takes_epochs = has_gradients and not (training.iterations or training.is_ridge)
    filled = {
        "epochs": training.epochs or (DEFAULT_EPOCHS if takes_epochs else None),
        "false_alarm_rate": training.false_alarm_rate if has_gradients else training.alarm_rate,
        "loss": training.loss.model_copy(update={"type": spec.objective.loss}),
    }
    training = training.model_copy(update=filled)
    parts = dataset.train, dataset.validation, dataset.test
    plan = Plan(spec, training, *parts, augmenter, cache_folder(dataset.config.cache))
    if spec.task.takes_masks:
        plan = in_tiles(plan)
    else:
        _refuse_mask_keys(config)
    if not has_gradients:
        bank.check_plan(plan)
    elif training.is_ridge:
        ridge.check_plan(plan)
    if not spec.task.classes:
        _check_reach(network, dataset)
    _check_choices(plan)
    sections = {"data": dataset.config, "network": spec.config, "training": training}
    return Setup(config.model_copy(update=sections), dataset, plan)


def build_spec(config: Config, preprocessing: Preprocessing) -> ModelSpec:
    """Build the network for samples and targets of this form."""
    shape, task = preprocessing.input_shape, config.kind(preprocessing)
    wanted = task.output_shape
    layers = config.network.with_units(math.prod(wanted)).model_copy(update={"input": list(shape)})
    backbone, optimizer = backbone_of(config), config.training.optimizer
    layers = with_backbone_rate(layers, optimizer.type, optimizer.learning_rate)
    network = backbone.network(layers) if backbone else build_network(layers.layers, shape)
    objective = config.training.loss.objective(config.kind)
    task.check_network(network)
    if config.training.is_ridge and task.takes_masks:
        raise InputError("cannot learn masks; remove it", place="training.solver")
    if not task.has_gradients:
        network = bank.frozen(network)
    elif config.training.is_ridge:
        network = ridge.frozen_but_last(network, objective.link)
    return ModelSpec(
        layers,
        network,
        preprocessing,
        objective,
        threshold=config.training.fixed_threshold,
        miss_cost=config.training.miss_cost,
        backbone=backbone,
        pretrained=backbone.title if backbone else None,
    )


def _refuse_mask_keys(config: Config) -> None:
    if config.data and (config.data.void is not None or config.data.zoom != 1):
        place = "data.zoom" if config.data.void is None else "data.void"
        raise InputError("applies only to segmentation; remove it", place=place)


def _check_reach(network: Network, dataset: Dataset) -> None:
    """Refuse a last activation that cannot give the values that it must learn."""
    last = closing_node(network.nodes)
    if last.layer.output_range is None:
        return
    if (targets := dataset.train.targets) is None:
        low, high = dataset.preprocessing.normalized_range
        what, remedy = "normalised inputs", 'remove it, or for pixels set data.normalize to "unit"'
    else:
        low, high = float(targets.min()), float(targets.max())
        what, remedy = "standardised targets", "remove it"
    least, most = last.layer.output_range
    if low < least - REACH_SLACK or high > most + REACH_SLACK:
        raise last.site.error(
            f"{last.layer.type} gives values from {least:g} to {most:g}, so it cannot reach the "
            f"{what}, which span {low:.3g} to {high:.3g}; {remedy}"
        )


def _check_choices(plan: Plan) -> None:
    training, task = plan.training, plan.spec.task
    if training.early_stopping and training.early_stopping.monitor not in task.logged:
        raise InputError(
            f"found {training.early_stopping.monitor}, but {task.name} has {listing(task.logged)}",
            place="training.early_stopping.monitor",
        )
    if plan.length.total > MAX_STEPS:
        raise InputError(
            f"comes to {plan.length.total:,} steps, past the limit of {MAX_STEPS:,}",
            place="training.epochs",
        )
    if training.false_alarm_rate and task.has_gradients:
        raise InputError(
            f"applies to anomaly detection, not to {task.name}; remove it",
            place="training.false_alarm_rate",
        )
    if training.threshold is not None:
        _check_threshold(plan)


def _check_threshold(plan: Plan) -> None:
    task, place = plan.spec.task, "training.threshold"
    if (fixed := plan.training.fixed_threshold) is not None:
        task.check_threshold(fixed, place)
        return
    task.check_threshold_goal(place)
    validated = plan.validation.targets if plan.validation else None
    for index, label in enumerate(task.classes):
        is_needed = index == plan.spec.targets.positive or plan.training.miss_cost
        if is_needed and (validated is None or index not in validated):
            raise InputError(
                f"the validation part has no sample of {label} to find it on; "
                "raise data.validation_rate",
                place=place,
            )
