"""Layers whose weights are whole multiples of a step, so that a file can hold them in 8 bits.

Such a layer has a bias and a `weight_step` for each filter. If it also multiplies in int8, it has
an `input_scale` for each input channel. In memory its `weight` stays the float32 array that the
integers stand for, so code that knows nothing of int8 still computes the same function.
"""

from collections.abc import Container, Mapping
from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.network.graph import Node
from cnnctl.network.network import Network
from cnnctl.network.parameters import Parameter

STEP, INPUT_SCALE = "weight_step", "input_scale"


def with_steps(network: Network, arrays: Container[str]) -> Network:
    """Return the network with room for the steps and input scales that are among the `arrays`."""

    def extended(node: Node) -> Node:
        if not (node.layer.takes_int8 and f"{node.path}.{STEP}" in arrays):
            return node
        *_, inputs, filters = node.parameters["weight"].shape
        added = {"bias": Parameter((filters,)), STEP: Parameter((filters,), is_state=True)}
        if f"{node.path}.{INPUT_SCALE}" in arrays:
            added[INPUT_SCALE] = Parameter((inputs,), is_state=True)
        return replace(node, parameters=node.parameters | added)

    return Network(list(map(extended, network.nodes)), network.input, network.outputs)


def weight_units(arrays: Mapping[str, Array], prefix: str = "") -> list[Array]:
    """Return the factors by which a layer's integers become its weight. They broadcast to it."""
    scale = arrays.get(prefix + INPUT_SCALE)
    return [arrays[prefix + STEP], *([] if scale is None else [scale[:, None]])]


def weight_levels(arrays: Mapping[str, Array], prefix: str = "") -> Array:
    """Return the integers nearest to a layer's weight."""
    levels = arrays[f"{prefix}weight"]
    for unit in weight_units(arrays, prefix):
        levels = levels / unit
    return np.asarray(np.rint(levels).astype(np.int8))


def restore_weights(arrays: Mapping[str, Array]) -> None:
    """Turn each weight that holds a quantised layer's integers into what they stand for."""
    for prefix in quantized_prefixes(arrays):
        for unit in weight_units(arrays, prefix):
            arrays[f"{prefix}weight"][...] *= unit


def quantized_prefixes(arrays: Mapping[str, Array]) -> list[str]:
    """Return how the names of each quantised layer's arrays begin."""
    return [name.removesuffix(STEP) for name in arrays if name.endswith(f".{STEP}")]
