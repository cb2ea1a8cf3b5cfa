"""Resolving a config against its data, and refusing what cannot work before any training."""

import math
from dataclasses import dataclass, replace

from cnnctl.config.whole import Config
from cnnctl.core.arrays import Shape
from cnnctl.core.errors import InputError
from cnnctl.core.files import cache_folder
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.augment import Augmenter, Flip, PadCrop
from cnnctl.data.leaks.history import ResumedRun, TrainingHistory
from cnnctl.data.loading import Dataset, load_dataset
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.config import NetworkConfig
from cnnctl.network.network import Network, build_network
from cnnctl.network.pretrained.backbone import Backbone, with_backbone_rate
from cnnctl.network.pretrained.joined import open_backbones
from cnnctl.runs.archive import FORMAT
from cnnctl.tasks.base import Task
from cnnctl.training.plan import Plan


@dataclass(frozen=True)
class Setup:
    """A config with its loaded data, and the `Plan` that holds all that training needs."""

    config: Config
    """The config with every default filled in."""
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
    # This refuses a wrong loss before the data is loaded.
    config.task_object.make_objective(config.training.loss)
    shape = tuple(config.network.input) if config.network.input else None
    if backbone := backbone_of(config):
        shape = backbone.sized(config.network)
    dataset = load_dataset(
        config.data,
        config.task_object.targets,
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
    """Return the pretrained backbone that the config names, if any."""
    if config.network.pretrained is None:
        return None
    if config.data and config.data.normalize != "standard":
        raise InputError(
            "a pretrained network brings its own normalisation; remove it", place="data.normalize"
        )
    return open_backbones(config.network.pretrained, config.network.beside)


def set_up(config: Config, dataset: Dataset) -> Setup:
    """Build the plan for a config whose data is loaded, and check it."""
    task, data = config.task_object, dataset.config
    spec = build_spec(config, dataset.preprocessing)
    spec = replace(
        spec,
        class_weights=config.training.loss.weights(spec.targets.names, dataset.train.targets),
        lineage=dataset.history.name,
        augment=tuple(step for step in data.augment if isinstance(step, Flip | PadCrop)),
    )
    task.check_keys(data, config.training)
    loss = config.training.loss.model_copy(update={"type": spec.objective.loss})
    training = config.training.model_copy(update={"loss": loss})
    training = task.solver(training).with_defaults(training)
    augmenter = None
    if data.augment:
        augmenter = Augmenter(data.augment, spec.network.input_shape, training.seed)
    splits = dataset.train, dataset.validation, dataset.test
    plan = task.make_plan(spec, training, *splits, augmenter, cache_folder(data.cache))
    plan = plan.batches.prepare(plan)
    plan.solver.check(plan)
    task.check_plan(plan)
    _check_choices(task, plan)
    sections = {"data": data, "network": spec.config, "training": training}
    return Setup(config.model_copy(update=sections), dataset, plan)


def build_spec(config: Config, preprocessing: Preprocessing) -> ModelSpec:
    """Describe the model, without weights, for the samples and targets of `preprocessing`."""
    task, training, shape = config.task_object, config.training, preprocessing.input_shape
    postprocessing = task.postprocessing(
        preprocessing, training.fixed_threshold, training.miss_cost
    )
    layers = config.network.with_units(math.prod(postprocessing.shape))
    layers = layers.model_copy(update={"input": list(shape)})
    layers = with_backbone_rate(layers, training.optimizer.type, training.optimizer.learning_rate)
    backbone = backbone_of(config)
    spec = ModelSpec(
        config=layers,
        network=place_network(task, layers, backbone, shape),
        preprocessing=preprocessing,
        postprocessing=postprocessing,
        objective=task.make_objective(training.loss),
        backbone=backbone,
        pretrained=backbone.title if backbone else None,
    )
    task.check_network(spec)
    return replace(spec, network=task.solver(training).freeze(spec.network, spec.objective))


def place_network(
    task: Task, layers: NetworkConfig, backbone: Backbone | None, shape: Shape
) -> Network:
    """Build a config's layers, behind the backbone if there is one, with the task's outputs."""
    outputs = task.objective.output_layers
    if backbone:
        return backbone.network(layers, outputs)
    return build_network(layers.layers, shape, outputs=outputs)


def _check_choices(task: Task, plan: Plan) -> None:
    """Refuse a score to stop by, or a threshold, that the model does not have."""
    training, logged = plan.training, plan.metrics.logged
    if training.early_stopping and training.early_stopping.monitor not in logged:
        raise InputError(
            f"found {training.early_stopping.monitor}, but {task.name} has {listing(logged)}",
            place="training.early_stopping.monitor",
        )
    if training.fixed_threshold is not None:
        plan.spec.postprocessing.check_threshold(training.fixed_threshold, "training.threshold")
    elif training.threshold is not None:
        task.check_threshold_goal(plan, "training.threshold")
