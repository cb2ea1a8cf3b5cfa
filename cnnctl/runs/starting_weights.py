"""The weights that a new run starts from: random, measured, pretrained, or an earlier model's."""

from itertools import accumulate, dropwhile
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.machine import format_bytes, usable_memory
from cnnctl.core.randomness import permutation, stream_key
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.splits.split import Split
from cnnctl.data.tables.column import Column
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.layers.activations import DropoutLayer
from cnnctl.network.layers.linear import Dense
from cnnctl.network.network import Weights
from cnnctl.network.quantized import quantized_prefixes
from cnnctl.runs.archive import read_archive
from cnnctl.runs.model_file import checked_weights, model_path, read_meta
from cnnctl.training.plan import Plan


def starting_weights(plan: Plan, reporter: Reporter) -> Weights:
    """Return the weights that the config asks a new run to start from."""
    spec, network, seed = plan.spec, plan.spec.network, plan.training.seed
    # This is checked first, since drawing so many weights would take long.
    if (needed := 2 * np.float32().nbytes * network.parameters.size) > usable_memory():
        raise InputError(
            f"needs over {format_bytes(needed)} of memory, but this machine has "
            f"{format_bytes(usable_memory())}; use smaller layers or a smaller input",
            place="network",
        )
    if spec.backbone and spec.config.weights is None:
        return spec.backbone.weights(network, seed, reporter.notice)
    if spec.config.weights is None:
        return measured_weights(spec, plan.train, seed)
    path = model_path(Path(spec.config.weights))
    meta, arrays = read_archive(path)
    if quantized_prefixes(arrays):
        raise InputError("is quantised; start from the model that it was made from", file=path)
    fresh = network.name_arrays(network.initialize(seed))
    if unused := [name for name in arrays if name.startswith("layers.") and name not in fresh]:
        reporter.notice(f"{path}: this network has no place for {listing(unused, 4)}.")
    head = _head(spec, fresh)
    try:
        old = read_meta(meta).preprocessing if meta else spec.preprocessing
        arrays |= _by_column_name(spec, old, arrays, reporter)
        if _has_other_outputs(spec, old.targets.names, arrays, head):
            reporter.notice(f"{path} has other outputs, so {listing(list(head))} start at random.")
            arrays |= head
        weights = checked_weights(network, arrays)
    except InputError as error:
        error.file = path
        error.message += "; network.weights takes a model with the same layers and inputs"
        raise
    reporter.status(f"Starting from the weights in {path}.")
    return weights


def measured_weights(spec: ModelSpec, train: Split, seed: int) -> Weights:
    """Return random weights, except for the layers that start from statistics of the data."""
    weights = spec.network.initialize(seed)
    arrays = spec.network.name_arrays(weights)
    for node in spec.network.nodes:
        if node.layer.measured_samples:
            order = permutation(stream_key(seed, "measure"), 0, len(train))
            samples = spec.preprocessing.normalize(train.take(order[: node.layer.measured_samples]))
            for name, array in node.layer.measure(node.site, samples, seed).items():
                arrays[f"{node.path}.{name}"][...] = array
    return weights


def _by_column_name(
    spec: ModelSpec, old: Preprocessing, arrays: dict[str, Array], reporter: Reporter
) -> dict[str, Array]:
    """Return the first weight, with its rows moved to where their table columns are now."""
    before, now = old.feature_names, spec.preprocessing.feature_names
    if not before or not now or before == now:
        return {}
    had, has = ([column.name for column in each.columns] for each in (old, spec.preprocessing))
    if differing := [name for name in had + has if name not in had or name not in has]:
        raise InputError(f"its table and this one differ in the columns {listing(differing)}")
    first, *later = dropwhile(lambda node: isinstance(node.layer, DropoutLayer), spec.network.nodes)
    name, made = f"{first.path}.weight", {node.output for node in (first, *later)}
    is_only_reader = all(made.issuperset(node.inputs) for node in later)
    is_plain = isinstance(first.layer, Dense) and len(first.site.shape) == 1 and is_only_reader
    if not is_plain or not spec.targets.outputs or len(arrays.get(name, ())) != len(before):
        raise InputError(
            f"was trained on {listing(before)}, in that order, but now has {listing(now)}"
        )
    places = _earlier_places(old.columns, spec.preprocessing.columns)
    if new := [feature for feature, place in zip(now, places, strict=True) if place < 0]:
        reporter.notice(f"New categories start with weights of 0: {listing(new)}.")
    return {name: np.where(np.array(places)[:, None] < 0, 0, arrays[name][places])}


def _earlier_places(before: list[Column], now: list[Column]) -> list[int]:
    """Return each feature's index in the old model, or -1, allowing for respelt categories."""
    starts = accumulate((len(column.features) for column in before), initial=0)
    earlier = {column.name: (column, start) for column, start in zip(before, starts, strict=False)}
    places = []
    for column in now:
        old, start = earlier[column.name]
        if (old.is_number, old.calendar is None) != (column.is_number, column.calendar is None):
            raise InputError(
                f"column {column.name!r} has changed between numbers, categories and dates"
            )
        if column.categories is None:
            known = old.features
            codes = [known.index(each) if each in known else -1 for each in column.features]
        else:
            codes = list(map(old.coder(), column.categories))
        places += [start + code if code >= 0 else -1 for code in codes]
    return places


def _head(spec: ModelSpec, arrays: dict[str, Array]) -> dict[str, Array]:
    """Return the arrays of the last layer that has a weight."""
    last = [node for node in spec.network.nodes if "weight" in node.parameters][-1]
    return {f"{last.path}.{name}": arrays[f"{last.path}.{name}"] for name in last.parameters}


def _has_other_outputs(
    spec: ModelSpec, names: list[str], arrays: dict[str, Array], head: dict[str, Array]
) -> bool:
    """Return whether a model's last layer takes the same inputs, but gives other outputs."""
    name, weight = next(iter(head.items()))
    if name not in arrays or arrays[name].shape[:-1] != weight.shape[:-1]:
        return False
    return arrays[name].shape != weight.shape or names != spec.targets.names
