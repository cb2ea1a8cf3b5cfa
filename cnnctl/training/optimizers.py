"""Optimizers, as PyTorch defines them. Each is a setting of the back ends' `Update` operation."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cnnctl.core.strict import StrictModel
from cnnctl.network.parameters import Group, Parameter, ParameterMap
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import ClipFactor, Orthogonalize, Primitive, Update
from cnnctl.program.program import Program
from cnnctl.training.shorthand import named_or_object

UPDATE = "update"
"""The name that the optimizer's primitives carry instead of a layer's path."""
MIN_CHANNELS = 8
"""Muon leaves a weight with fewer inputs or outputs, as in a first or depthwise conv, to AdamW."""
ADAM_STEP = 0.2
"""The usual RMS of AdamW's step. Muon's is scaled to it, so one learning rate suits both."""

Decay = Annotated[float, Field(ge=0, lt=1)]


class Optimizer(StrictModel):
    """What all optimizers share."""

    type: str
    learning_rate: float = Field(default=0.001, gt=0)
    """The size of a step; under a schedule, its peak."""
    weight_decay: float = Field(default=0.0, ge=0)
    """How strongly conv and dense weights are pulled toward zero, which curbs overfitting."""
    decay_all: bool = False
    """Whether weight decay also pulls biases and batch norm's parameters."""

    @property
    def moments(self) -> tuple[str, ...]:
        """The names of the state vectors that it keeps between steps, as `Update` has them."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """Return the fields of the `Update` primitive that make it this optimizer."""
        raise NotImplementedError


class Sgd(Optimizer):
    """Stochastic gradient descent."""

    type: Literal["sgd"]
    """The kind of optimizer."""
    momentum: Decay = 0.0
    """The share of the last step's velocity that carries over."""
    nesterov: bool = False
    """Whether to use Nesterov's momentum, which looks ahead along the velocity."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.nesterov and not self.momentum:
            raise ValueError("`nesterov` needs a `momentum` above 0, such as 0.9")
        return self

    @property
    def moments(self) -> tuple[str, ...]:
        return ("first",) if self.momentum else ()

    def settings(self) -> dict[str, Any]:
        return {"rule": "sgd", "momentum": self.momentum, "nesterov": self.nesterov}


class AdamFamily(Optimizer):
    """What Adam, AdamW and Muon share."""

    betas: list[Decay] = Field(default=[0.9, 0.999], min_length=2, max_length=2)
    """The decay rates of the running means of the gradient and of its square."""
    epsilon: float = Field(default=1e-8, ge=1e-30)
    """A small number that is added to the divisor of each step, to avoid dividing by zero."""

    @property
    def moments(self) -> tuple[str, ...]:
        return ("first", "second")

    def settings(self) -> dict[str, Any]:
        return {
            "rule": "adam",
            "momentum": self.betas[0],
            "square_decay": self.betas[1],
            "epsilon": self.epsilon,
            "decoupled": self.type != "adam",
        }


class Adam(AdamFamily):
    """Adam, whose weight decay is part of the gradient."""

    type: Literal["adam"] = "adam"
    """The kind of optimizer."""


class AdamW(AdamFamily):
    """Adam with weight decay applied apart from the gradient."""

    type: Literal["adamw"]
    """The kind of optimizer."""
    weight_decay: float = Field(default=0.01, ge=0)
    """Shrinks conv and dense weights by this share of the learning rate at each step."""


class Muon(AdamFamily):
    """Steps along each hidden weight's orthogonalised momentum; the rest learns by AdamW.

    It usually needs fewer epochs than `adamw`, but each step takes longer.
    """

    type: Literal["muon"]
    """The kind of optimizer."""
    learning_rate: float = Field(default=0.005, gt=0)
    """The size of a step, as AdamW counts it; under a schedule, its peak."""
    weight_decay: float = Field(default=0.01, ge=0)
    """Shrinks conv and dense weights by this share of the learning rate at each step."""
    momentum: Decay = 0.9
    """The share of a hidden weight's last velocity that carries over."""


class RmsProp(Optimizer):
    """Divides each gradient by the root of its mean square."""

    type: Literal["rmsprop"]
    """The kind of optimizer."""
    learning_rate: float = Field(default=0.01, gt=0)
    """The size of a step; under a schedule, its peak."""
    alpha: Decay = 0.99
    """The decay rate of the running mean of the gradient's square."""
    momentum: Decay = 0.0
    """The share of the last step's velocity that carries over."""
    epsilon: float = Field(default=1e-8, ge=1e-30)
    """A small number that is added to the divisor of each step, to avoid dividing by zero."""

    @property
    def moments(self) -> tuple[str, ...]:
        return ("first", "second") if self.momentum else ("second",)

    def settings(self) -> dict[str, Any]:
        return {
            "rule": "rmsprop",
            "momentum": self.momentum,
            "square_decay": self.alpha,
            "epsilon": self.epsilon,
        }


_Optimizers = Annotated[Adam | AdamW | Muon | RmsProp | Sgd, Field(discriminator="type")]
AnyOptimizer = Annotated[
    _Optimizers,
    named_or_object(Literal["adam", "adamw", "muon", "rmsprop", "sgd"] | _Optimizers, "adam"),
]


def append_update(
    program: Program,
    layout: ParameterMap,
    optimizer: Optimizer,
    clip_norm: float | None = None,
    average_decay: float = 0.0,
) -> None:
    """Add the optimizer's operations to a training step, with buffers for its state."""
    ports, section = program.ports, list[Primitive]()
    moments = (*optimizer.moments, *(("average",) if average_decay else ()))
    ports.update((moment, Buffer.persistent(layout.trainable_size)) for moment in moments)
    factor = None
    if clip_norm is not None:
        factor = Buffer.persistent(1)
        section.append(ClipFactor(input=ports["gradients"], output=factor, limit=clip_norm))
    matrices = _hidden_weights(layout) if isinstance(optimizer, Muon) else {}
    direction = Buffer.persistent(max((each.size for each in matrices.values()), default=0))
    for offset, size, treatment in _stretches(layout, matrices):
        decays = treatment.decays or optimizer.decay_all
        settings = optimizer.settings()
        settings.update((name, ports[name].view(offset, size)) for name in moments)
        update = Update(
            weight=ports["parameters"].view(offset, size),
            gradient=ports["gradients"].view(offset, size),
            scale=factor,
            rate_scale=treatment.rate_scale,
            weight_decay=optimizer.weight_decay if decays else 0.0,
            average_decay=average_decay,
            **settings,
        )
        if isinstance(optimizer, Muon) and offset in matrices:
            filters = matrices[offset].shape[-1]
            section += _as_muon(update, optimizer, filters, direction.view(0, size))
        else:
            section.append(update)
    program.sections["update"] += [replace(each, layers=(UPDATE,)) for each in section]


def _hidden_weights(layout: ParameterMap) -> dict[int, Parameter]:
    """Return the weights that Muon updates, by offset. The output layer's is not among them."""
    weights = [(layout.offsets[name], each) for name, each in layout.parameters.items()]
    weights = [(offset, each) for offset, each in weights if each.decays and len(each.shape) > 1]
    return {
        offset: each
        for offset, each in weights[:-1]
        if min(each.shape[-2:]) >= MIN_CHANNELS and offset < layout.trainable_size
    }


def _stretches(layout: ParameterMap, matrices: dict[int, Parameter]) -> Iterator[Group]:
    """Yield the layout's groups of parameters, cut so that each matrix is a group of its own."""
    edges = {edge for offset, each in matrices.items() for edge in (offset, offset + each.size)}
    for offset, size, treatment in layout.groups:
        inner = sorted(edge for edge in edges if offset < edge < offset + size)
        for start, end in pairwise([offset, *inner, offset + size]):
            yield Group(start, end - start, treatment)


def _as_muon(update: Update, muon: Muon, filters: int, direction: Buffer) -> list[Primitive]:
    """Turn an update into Muon's (Jordan et al., 2024): orthogonalise the momentum, then step."""
    gain = ADAM_STEP * math.sqrt(max(filters, direction.size // filters))
    orthogonalize = Orthogonalize(
        input=update.gradient,
        output=direction,
        channels=filters,
        first=update.first,
        scale=update.scale,
        momentum=muon.momentum,
    )
    plain = replace(update, rule="sgd", gradient=direction, first=None, second=None, scale=None)
    decay = update.weight_decay / gain
    return [orthogonalize, replace(plain, rate_scale=update.rate_scale * gain, weight_decay=decay)]
