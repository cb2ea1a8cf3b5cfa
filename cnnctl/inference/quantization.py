"""Post-training quantisation: rounding a model to 8 bits, guided by some of its training samples.

Outlying input channels are scaled down, and their weights up, as in SmoothQuant (Xiao et al.,
2023). Each bias makes up for the mean effect of rounding (Nagel et al., 2019).
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.backends.reference.int8 import TINY, weight_steps
from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.spec import Model
from cnnctl.network.graph import Node
from cnnctl.network.layers.linear import Linear
from cnnctl.network.network import Network, Output
from cnnctl.network.objective import without_link
from cnnctl.network.quantized import INPUT_SCALE, STEP, restore_weights, weight_levels, with_steps
from cnnctl.program.precision import gains_by_int8

CALIBRATION_FLOPS = 4e11
MIN_SAMPLES, MAX_SAMPLES = 8, 1024
"""Calibration takes as many samples as those FLOPs pay for, within these limits."""
RANKING_SHARE = 1 / 8
"""Each layer's own error is measured on this share of the calibration samples."""
SMALL_SHARE = 0.01
"""The smallest layers stay in float32 as long as they hold at most this share of the weights."""
MIN_RELATIVE_RMS = 0.25
"""A channel counts as at least this large, since one that is quiet here may fire on other data."""

Arrays = dict[str, Array]


class Quantized(NamedTuple):
    """A rounded model, and what became of its layers, which are named by their paths."""

    model: Model
    int8: list[str]
    """The layers with 8-bit weights and products."""
    int8_weights: list[str]
    """The layers that store 8-bit weights, but multiply faster in float32."""
    float32: list[str]
    """The layers that would lose too much."""
    error: float
    """The RMS change of the raw outputs, relative to their standard deviation."""


def calibration_samples(network: Network, train: Split) -> Split:
    flops = max(1, sum(node.flops for node in network.nodes))
    return train.spread(int(np.clip(CALIBRATION_FLOPS / flops, MIN_SAMPLES, MAX_SAMPLES)))


class Quantizer:
    """Rounds as many of a model's layers as a tolerance on its raw outputs allows."""

    def __init__(self, model: Model, samples: Split, backend: Backend, reporter: Reporter) -> None:
        self._model, self._samples = model, samples
        self._backend, self._reporter = backend, reporter
        self._arrays = model.spec.network.name_arrays(model.weights)
        self._exact = self._raw_outputs(model, samples)
        self._rounded = self._calibrate(_large_layers(model.spec.network))

    def within(self, tolerance: float) -> Quantized:
        """Return the model whose raw outputs change by at most this share of their deviation."""
        shape = self._model.spec.network.output_shape
        variance = self._exact.reshape(-1, shape[-1]).var(axis=0, dtype=np.float64).mean() + TINY
        allowed, chosen = tolerance**2 * variance, list(self._rounded)
        errors: dict[Node, float] = {}
        while (error := self._squared_error(chosen, len(self._samples))) > allowed and chosen:
            errors = errors or self._errors_of_layers()
            # The errors add up roughly. The layers that err most for their size go first.
            chosen.sort(key=lambda node: errors[node] / node.parameter_count)
            totals = np.cumsum([errors[node] + TINY for node in chosen])
            chosen = chosen[: np.searchsorted(totals / totals[-1], allowed / error)]
        paths: dict[str, list[str]] = {"int8": [], "int8_weights": [], "float32": []}
        for node, arrays in self._rounded.items():
            form = "int8" if INPUT_SCALE in arrays else "int8_weights"
            paths[form if node in chosen else "float32"].append(node.path)
        return Quantized(self._with(chosen), **paths, error=float(np.sqrt(error / variance)))

    def _calibrate(self, nodes: list[Node]) -> dict[Node, Arrays]:
        """Measure the mean and the mean square of each layer's inputs, and round its arrays."""
        inputs = {node.path: Output(node.inputs[0]) for node in nodes}
        network = self._model.spec.network.with_outputs(inputs)
        forward = ForwardPass(self._model.subnetwork(network), self._backend, shares_weights=True)
        moments = dict.fromkeys(nodes, np.zeros(()))
        for positions, outputs in forward.batches(self._samples):
            share = (positions.stop - positions.start) / len(self._samples)
            for node in nodes:
                channels = node.site.input.size if node.layer.is_dense else node.site.shape[-1]
                values = outputs[node.path].reshape(-1, channels)
                found = np.array([values.mean(axis=0), np.square(values).mean(axis=0)], float)
                moments[node] = moments[node] + share * found
            self._reporter.progress("Calibrating", positions.stop, len(self._samples))
        return {node: _rounded_layer(node, self._arrays, *moments[node]) for node in nodes}

    def _errors_of_layers(self) -> dict[Node, float]:
        count, errors = max(1, int(RANKING_SHARE * len(self._samples))), {}
        for node in self._rounded:
            errors[node] = self._squared_error([node], count)
            self._reporter.progress("Trying each layer", len(errors), len(self._rounded))
        return errors

    def _squared_error(self, nodes: Iterable[Node], count: int) -> float:
        """Return the mean squared change that rounding these layers makes on `count` samples."""
        positions = np.arange(count) * len(self._samples) // count
        outputs = self._raw_outputs(self._with(nodes), self._samples.select(positions))
        return float(np.square(outputs - self._exact[positions]).mean(dtype=np.float64))

    def _with(self, nodes: Iterable[Node]) -> Model:
        """Return the model with these layers rounded."""
        arrays = self._arrays | {
            f"{node.path}.{name}": array
            for node in nodes
            for name, array in self._rounded[node].items()
        }
        network = with_steps(self._model.spec.network, arrays)
        weights = network.flatten(arrays)
        restore_weights(network.name_arrays(weights))
        return Model(self._model.with_spec(network=network).spec, weights)

    def _raw_outputs(self, model: Model, samples: Split) -> Array:
        """Return the outputs before any softmax, which would hide errors on easy samples."""
        raw = model.subnetwork(Network(without_link(model.spec.network, model.spec.objective.link)))
        return ForwardPass(raw, self._backend, shares_weights=True).collect(samples)


def _large_layers(network: Network) -> list[Node]:
    """Return the convolutions and dense layers that are worth rounding, in their order."""
    nodes = [node for node in network.nodes if node.layer.takes_int8]
    by_size = sorted(nodes, key=lambda node: node.parameter_count)
    totals = np.cumsum([0, *(node.parameter_count for node in by_size)])
    small = by_size[: np.searchsorted(totals, SMALL_SHARE * totals[-1], "right") - 1]
    return [node for node in nodes if node not in small]


def _rounded_layer(node: Node, arrays: Arrays, mean: Array, square: Array) -> Arrays:
    """Return a layer's new arrays, with its weight as integers, given its inputs' moments."""
    assert isinstance(node.layer, Linear)
    convolution, weight = node.layer.geometry(node.site)[0], arrays[f"{node.path}.weight"]
    filters, groups = convolution.filters, convolution.groups
    by_tap = weight.reshape(-1, *weight.shape[-2:])
    if gains_by_int8(convolution):
        relative = by_tap / (np.sqrt(np.square(by_tap).mean(axis=(0, 1))) + TINY)
        scale = np.sqrt(
            _relative_rms(np.square(relative).mean(axis=(0, 2))) / _relative_rms(square)
        )
        scale = scale.astype(np.float32)
        steps = weight_steps((weight / scale[:, None]).reshape(-1, filters))
        own = {STEP: steps, INPUT_SCALE: scale}
    else:
        own = {STEP: np.abs(by_tap).max(axis=(0, 1), initial=TINY) / 127}
    levels = weight_levels(own | {"weight": weight})
    lost = weight - levels * own[STEP] * own.get(INPUT_SCALE, np.ones(1, np.float32))[:, None]
    lost = lost.reshape(len(by_tap), -1, groups, filters // groups).sum(axis=0)
    shift = np.einsum("gi,igf->gf", mean.reshape(groups, -1), lost).ravel()
    return own | {"weight": levels, "bias": arrays.get(f"{node.path}.bias", 0) + shift}


def _relative_rms(squares: Array) -> Array:
    """Return each channel's RMS relative to that of all channels, given their mean squares."""
    return np.asarray(np.sqrt(squares / (squares.mean() + TINY)).clip(MIN_RELATIVE_RMS))
