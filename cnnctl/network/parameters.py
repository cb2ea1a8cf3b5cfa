"""The parameter map: where each named array lies in the flat vectors."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array, Shape, aligned_bytes, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.randomness import stream_key, uniform

ALIGNMENT = 16
"""In elements, so that each array starts on a cache line."""


@dataclass(frozen=True)
class Parameter:
    """An array that a layer needs. It starts uniform within `start` ± `spread`."""

    shape: Shape
    start: float = 0.0
    spread: float = 0.0
    decays: bool = False
    """Whether weight decay applies by default."""
    is_state: bool = False
    """A running statistic, which no gradient moves."""
    identity_groups: int = 0
    """For a conv's weight that starts as the identity as far as it can, the conv's groups."""
    sources: tuple[str, ...] = ()
    """The tensors of a pretrained backbone that it starts from instead."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Treatment(NamedTuple):
    """How the optimizer treats a parameter."""

    frozen: bool
    rate_scale: float
    decays: bool


class Group(NamedTuple):
    """A stretch of the flat vector that one optimizer loop can update."""

    offset: int
    size: int
    treatment: Treatment


class ParameterMap:
    """Lays arrays out so that equal treatments are adjacent, and frozen ones last."""

    def __init__(self, entries: Iterable[tuple[str, Parameter, Treatment]]) -> None:
        entries = list(entries)
        self.parameters = {name: parameter for name, parameter, _ in entries}
        self.offsets: dict[str, int] = {}
        self.groups: list[Group] = []
        """Of the trainable parameters alone."""
        self.size = 0
        by_treatment = sorted(entries, key=lambda entry: entry[2])
        for treatment, members in groupby(by_treatment, key=lambda entry: entry[2]):
            start = self.size
            for name, parameter, _ in members:
                self.offsets[name] = self.size
                self.size += -(-parameter.size // ALIGNMENT) * ALIGNMENT
            if not treatment.frozen:
                self.groups.append(Group(start, self.size - start, treatment))
        self.trainable_size = sum(group.size for group in self.groups)

    def views(self, vector: Array) -> dict[str, Array]:
        """The named arrays within a vector; a gradient has only the trainable ones."""
        return {
            name: vector[offset : offset + parameter.size].reshape(parameter.shape)
            for name, parameter in self.parameters.items()
            if (offset := self.offsets[name]) < len(vector)
        }

    def zeros(self) -> Array:
        return aligned_bytes(self.size * np.float32().nbytes).view(np.float32)

    def flatten(self, arrays: Mapping[str, Array]) -> Array:
        vector = self.zeros()
        for name, view in self.views(vector).items():
            copy_array(arrays.get(name), view, name)
        return vector

    def initialize(self, seed: int) -> Array:
        vector = self.zeros()
        for name, view in self.views(vector).items():
            parameter = self.parameters[name]
            view[...] = parameter.start
            if parameter.spread:
                draws = uniform(stream_key(seed, name), 0, view.size).reshape(view.shape)
                view += (2 * draws - 1) * parameter.spread
            if parameter.identity_groups:
                _pass_inputs_on(view, parameter.identity_groups)
        return vector


def copy_array(array: Array | None, view: Array, name: str) -> None:
    """Refuses a missing array or a wrong shape."""
    if array is None or array.shape != view.shape:
        found = "nothing" if array is None else format_shape(array.shape)
        needed = format_shape(view.shape)
        raise InputError(f"found {found}, but the network needs {needed}", place=name)
    view[...] = array


def _pass_inputs_on(weight: Array, groups: int) -> None:
    height, width, inputs, filters = weight.shape
    grouped, count = (
        weight.reshape(height, width, inputs, groups, -1),
        min(inputs, filters // groups),
    )
    grouped[..., :count] = 0
    grouped[(height - 1) // 2, (width - 1) // 2, range(count), :, range(count)] = 1
