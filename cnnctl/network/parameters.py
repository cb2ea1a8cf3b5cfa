"""Lays a network's named arrays out in one flat vector."""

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
"""Arrays start at multiples of this many elements, so that each starts on a cache line."""


@dataclass(frozen=True)
class Parameter:
    """An array that a layer needs. It starts uniform within `start` ± `spread`."""

    shape: Shape
    start: float = 0.0
    spread: float = 0.0
    decays: bool = False
    """Whether weight decay applies by default."""
    is_state: bool = False
    """Whether no gradient changes it, as with a running statistic."""
    identity_groups: int = 0
    """If not 0, it is a conv's weight with this many groups, and starts as the identity."""
    sources: tuple[str, ...] = ()
    """The tensors of a pretrained backbone that give its starting values, if any."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Treatment(NamedTuple):
    """How the optimizer treats a parameter."""

    frozen: bool
    rate_scale: float
    decays: bool


class Group(NamedTuple):
    """A range of the flat vector whose parameters one optimizer loop can update."""

    offset: int
    size: int
    treatment: Treatment


class ParameterMap:
    """Gives each array an offset. Equal treatments are adjacent, and frozen arrays come last."""

    def __init__(self, entries: Iterable[tuple[str, Parameter, Treatment]]) -> None:
        entries = list(entries)
        self.parameters = {name: parameter for name, parameter, _ in entries}
        self.offsets: dict[str, int] = {}
        self.groups: list[Group] = []
        """The groups of the trainable parameters."""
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
        """Return the named arrays within a vector. A gradient has only the trainable ones."""
        return {
            name: vector[offset : offset + parameter.size].reshape(parameter.shape)
            for name, parameter in self.parameters.items()
            if (offset := self.offsets[name]) < len(vector)
        }

    def zeros(self) -> Array:
        return aligned_bytes(self.size * np.float32().nbytes).view(np.float32)

    def flatten(self, arrays: Mapping[str, Array]) -> Array:
        """Copy named arrays into a new vector."""
        vector = self.zeros()
        for name, view in self.views(vector).items():
            copy_array(arrays.get(name), view, name)
        return vector

    def initialize(self, seed: int) -> Array:
        """Return a vector of starting values, which depend only on the seed and each name."""
        vector = self.zeros()
        for name, view in self.views(vector).items():
            parameter = self.parameters[name]
            view[...] = parameter.start
            if parameter.spread:
                draws = uniform(stream_key(seed, name), 0, view.size).reshape(view.shape)
                view += (2 * draws - 1) * parameter.spread
            if parameter.identity_groups:
                _set_identity(view, parameter.identity_groups)
        return vector


def copy_array(array: Array | None, view: Array, name: str) -> None:
    """Copy an array into its view, refusing one that is missing or of the wrong shape."""
    if array is None or array.shape != view.shape:
        found = "nothing" if array is None else format_shape(array.shape)
        needed = format_shape(view.shape)
        raise InputError(f"found {found}, but the network needs {needed}", place=name)
    view[...] = array


def _set_identity(weight: Array, groups: int) -> None:
    """Make each group's first filters copy their own input channel (Dirac initialisation)."""
    height, width, inputs, filters = weight.shape
    grouped = weight.reshape(height, width, inputs, groups, -1)
    count = min(inputs, filters // groups)
    grouped[..., :count] = 0
    grouped[(height - 1) // 2, (width - 1) // 2, range(count), :, range(count)] = 1
