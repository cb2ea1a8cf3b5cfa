"""Random stand-ins for the data, for commands such as `summary` that need only its shape."""

import math
from dataclasses import replace

import numpy as np

from cnnctl.config.whole import Config
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.splits.split import Split
from cnnctl.data.targets import MAX_CLASSES, TargetCoding
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.layers.linear import Dense
from cnnctl.runs.setup import backbone_of, build_spec, place_network, prepare
from cnnctl.tasks import task_of


def outline(config: Config, reporter: Reporter) -> ModelSpec:
    """Describe the config's model, reading the data only if the network leaves a size to it."""
    network = config.network
    is_open = any(isinstance(each, Dense) and each.units is None for each in network.layers)
    if config.data and (is_open or network.input is None):
        return prepare(config, reporter).plan.spec
    return spec_without_data(config)


def spec_without_data(config: Config) -> ModelSpec:
    """Describe the config's model for the random inputs that `random_split` gives."""
    layers, task = config.network, config.task_object
    if backbone := backbone_of(config):
        layers = layers.model_copy(update={"input": list(backbone.sized(layers))})
        config = config.model_copy(update={"network": layers})
    if layers.input is None:
        raise InputError(
            "is missing; without data to take it from, give it, as in [28, 28, 1]",
            place="network.input",
        )
    shape = tuple(layers.input)
    if not task.output_count(shape):  # The network then reconstructs its input.
        layers = layers.with_units(math.prod(shape))
    network = place_network(task, layers, backbone, shape)
    outputs = task.output_count(network.output_shape)
    if outputs > MAX_CLASSES:
        raise network.nodes[-1].site.error(
            f"the network ends in {counted(outputs, 'value')}, past the limit of {MAX_CLASSES:,} "
            "classes or targets; end it with a dense layer"
        )
    targets = TargetCoding(
        task=task.name,
        names=[str(index) for index in range(outputs)],
        mean=[0.0] * outputs,
        deviation=[1.0] * outputs,
    )
    channels = shape[-1]
    preprocessing = Preprocessing(
        shape=list(shape),
        mean=[127.5] * channels,
        scale=[1 / 74] * channels,
        low=[0.0] * channels,
        high=[255.0] * channels,
        targets=targets,
    )
    spec = build_spec(config, preprocessing)
    return replace(spec, class_weights=[1.0] * outputs)


def stored_dtype(spec: ModelSpec) -> str:
    """Return the type that such samples usually have: bytes for pictures."""
    return "uint8" if len(spec.network.input_shape) == 3 else "float32"


def random_split(spec: ModelSpec, count: int, seed: int = 0) -> Split:
    """Return noise from 0 to 255, with random targets."""
    random = np.random.default_rng(seed)
    noise = random.integers(256, size=(count, *spec.network.input_shape), dtype=np.uint8)
    targets = task_of(spec).random_targets(spec, count, random)
    return Split.of(noise.astype(stored_dtype(spec), copy=False), targets)
