"""Post-training quantisation: rounding a model to 8 bits, guided by some of its training samples.

Outlying input channels are scaled down, and their weights up, as in SmoothQuant (Xiao et al.,
2023). Each bias makes up for the mean effect of rounding (Nagel et al., 2019).
"""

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
Layers = dict[Node, Arrays]
"""Some layers, each with the rounded arrays that replace its own."""


class Quantized(NamedTuple):
    """A rounded model, and what became of its layers, which are named by their paths."""

    model: Model
    int8: list[str]
    """The layers with 8-bit weights and products."""
    int8_weights: list[str]
    """The layers that store 8-bit weights, but multiply in float32 to be faster or more exact."""
    float32: list[str]
    """The layers that would lose too much even by rounding only their weights."""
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
        moments = self._calibrate(_large_layers(model.spec.network)).items()
        self._stored = {node: _rounded_layer(node, self._arrays, each) for node, each in moments}
        self._multiplied = {
            node: _rounded_layer(node, self._arrays, each, in_int8=True)
            for node, each in moments
            if isinstance(node.layer, Linear) and gains_by_int8(node.layer.geometry(node.site)[0])
        }

    def within(self, tolerance: float) -> Quantized:
        """Return the model whose raw outputs change by at most this share of their deviation.

        Weights are rounded first, since that makes the file small and loses little. What is left of
        the tolerance goes to products in int8, which also round each layer's inputs.
        """
        shape = self._model.spec.network.output_shape
        variance = self._exact.reshape(-1, shape[-1]).var(axis=0, dtype=np.float64).mean() + TINY
        allowed = tolerance**2 * variance
        stored, error = self._most_of(self._stored, allowed, base={}, base_error=0)
        candidates = {node: arrays for node, arrays in self._multiplied.items() if node in stored}
        multiplied, error = self._most_of(candidates, allowed, stored, error)
        return Quantized(
            self._with(stored | multiplied),
            int8=[node.path for node in multiplied],
            int8_weights=[node.path for node in stored if node not in multiplied],
            float32=[node.path for node in self._stored if node not in stored],
            error=float(np.sqrt(error / variance)),
        )

    def _most_of(
        self, candidates: Layers, allowed: float, base: Layers, base_error: float
    ) -> tuple[Layers, float]:
        """Return the candidates that can join the `base`, and the squared error of them all."""
        chosen = candidates
        errors: dict[Node, float] = {}
        while chosen:
            if (error := self._squared_error(base | chosen, len(self._samples))) <= allowed:
                return chosen, error
            errors = errors or self._errors_of(candidates)
            # The errors add up roughly. The layers that err most for their size go first.
            ranked = sorted(chosen, key=lambda node: errors[node] / node.parameter_count)
            totals = np.cumsum([errors[node] + TINY for node in ranked])
            share = (allowed - base_error) / (error - base_error)
            kept = ranked[: np.searchsorted(totals / totals[-1], share)]
            chosen = {node: arrays for node, arrays in chosen.items() if node in kept}
        return {}, base_error

    def _calibrate(self, nodes: list[Node]) -> dict[Node, Array]:
        """Measure the mean and the mean square of each layer's inputs."""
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
        return moments

    def _errors_of(self, layers: Layers) -> dict[Node, float]:
        count, errors = max(1, int(RANKING_SHARE * len(self._samples))), {}
        for node, arrays in layers.items():
            errors[node] = self._squared_error({node: arrays}, count)
            self._reporter.progress("Trying each layer", len(errors), len(layers))
        return errors

    def _squared_error(self, layers: Layers, count: int) -> float:
        """Return the mean squared change that rounding these layers makes on `count` samples."""
        positions = np.arange(count) * len(self._samples) // count
        outputs = self._raw_outputs(self._with(layers), self._samples.select(positions))
        return float(np.square(outputs - self._exact[positions]).mean(dtype=np.float64))

    def _with(self, layers: Layers) -> Model:
        """Return the model with these layers rounded."""
        arrays = self._arrays | {
            f"{node.path}.{name}": array
            for node, own in layers.items()
            for name, array in own.items()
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


def _rounded_layer(node: Node, arrays: Arrays, moments: Array, in_int8: bool = False) -> Arrays:
    """Return a layer's new arrays, with its weight as integers, given its inputs' moments."""
    assert isinstance(node.layer, Linear)
    convolution, weight = node.layer.geometry(node.site)[0], arrays[f"{node.path}.weight"]
    filters, groups = convolution.filters, convolution.groups
    mean, square = moments
    by_tap = weight.reshape(-1, *weight.shape[-2:])
    if in_int8:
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
