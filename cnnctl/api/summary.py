"""`summary`: the shapes, parameters, arithmetic and memory of each layer."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from cnnctl.backends.base import Backend
from cnnctl.config.whole import Config
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.builder import Feed
from cnnctl.network.graph import Node
from cnnctl.runs.without_data import stored_dtype

FLOAT_BYTES = 4


def is_model(path: Path) -> bool:
    """Return whether a path is a run folder or a model file, and not a config."""
    return path.is_dir() or path.suffix == ".npz" or zipfile.is_zipfile(path)


def summarize(spec: ModelSpec, config: Config | None, backend: Backend) -> dict[str, Any]:
    """Describe each layer and the whole network. Figures for training need a config."""
    network, feed = spec.network, Feed(1, stored_dtype(spec))
    layers = [_describe(node) for node in network.listed()]
    prediction = spec.objective.prediction_program(network, feed)
    summary = {
        "task": spec.targets.task,
        "input": list(network.input_shape),
        "layers": layers,
        "parameters": sum(layer["parameters"] for layer in layers),
        "flops": sum(layer["flops"] for layer in layers),
        "predict_bytes": backend.footprint(prediction).total,
    }
    if config is not None:
        rows, augmented = config.training.batch_size, bool(config.data and config.data.augment)
        feed = replace(feed, capacity=rows, augmented=augmented and len(network.input_shape) > 1)
        if step := config.task_object.solver(config.training).step_program(
            spec, config.training, feed
        ):
            footprint = backend.with_precision(config.training.precision).footprint(step)
            return summary | {"batch_size": rows, "train_bytes": footprint.total}
    return summary | {"classes": spec.postprocessing.classes}


def _describe(node: Node) -> dict[str, Any]:
    arrays = node.parameters.values()
    return {
        "name": node.path,
        "type": node.layer.type,
        "output": list(node.output.shape),
        "parameters": node.parameter_count,
        "flops": node.flops,
        "weight_bytes": FLOAT_BYTES * sum(array.size for array in arrays),
        "output_bytes": FLOAT_BYTES * node.output.size,
    }
