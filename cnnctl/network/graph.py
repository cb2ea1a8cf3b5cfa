"""The graph: a layer is a piece of the config, and a node is a layer placed between values."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from cnnctl.core.arrays import Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.network.parameters import Parameter

if TYPE_CHECKING:
    from cnnctl.network.layer import Layer

INPUT = "input"
"""This names the network's input, unless a layer has that name."""
MAX_NODES = 2000
MAX_NESTING = 8
MAX_SIZE = 2**20
MAX_VALUES = 2**28
"""The most values that one sample's feature map, or one array of weights, may hold."""

Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]


@dataclass(frozen=True, eq=False)
class Value:
    """A symbolic tensor of real numbers. Each program's tape knows if it needs a gradient."""

    shape: Shape
    """The shape for one sample."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Node:
    """A layer with the values that it reads and writes."""

    layer: "Layer"
    site: "Site"
    inputs: tuple[Value, ...]
    output: Value
    parameters: dict[str, Parameter] = field(default_factory=dict)
    flops: int = 0
    """The cost of one sample's forward pass. Only convolutions and dense layers count."""
    encloses: int = 0
    """If this node ends a block, such as a residual one, the number of nodes in it before this."""
    rate_scale: float = 1.0
    """The factor on the learning rate of this node's parameters."""

    @property
    def path(self) -> str:
        return self.site.path

    @property
    def is_frozen(self) -> bool:
        return self.rate_scale == 0

    @property
    def parameter_count(self) -> int:
        return sum(each.size for each in self.parameters.values() if not each.is_state)

    @property
    def has_statistics(self) -> bool:
        return "running_mean" in self.parameters


@dataclass
class GraphDraft:
    """A graph to which layers are still being added."""

    declared: set[str]
    """All the names in the config, also those still to come."""
    nodes: list[Node] = field(default_factory=list)
    named: dict[str, tuple[Value, str]] = field(default_factory=dict)
    """Each name's value, and the place in the config that gave the name."""
    places: dict[Value, str] = field(default_factory=dict)
    """The place in the config of the layer that gives each value."""
    outputs: Sequence[str] = ()
    """The names of the layers that are outputs of the network, besides the last."""


@dataclass(frozen=True)
class Site:
    """A layer's position in the graph being built: its input, its names, and the nodes so far."""

    draft: GraphDraft = field(repr=False)
    input: Value
    path: str
    """The layer's name in the model file, such as `layers.4.shortcut.0`."""
    place: str
    """The layer's name in messages, such as `network.layers[4].shortcut[0]`."""
    index: int
    """The index of the outermost layer that holds it, which is 4 in those examples."""
    depth: int = 0
    start: int = 0
    """The number of nodes that the graph had before this layer added any."""

    @property
    def shape(self) -> Shape:
        return self.input.shape

    @property
    def network_input(self) -> Value:
        return self.draft.nodes[0].inputs[0] if self.draft.nodes else self.input

    def inside(self, key: str, source: Value | None = None) -> "Site":
        """Return the site of a part of this layer, which reads `source` or the layer's input."""
        path, place, start = f"{self.path}.{key}", f"{self.place}.{key}", len(self.draft.nodes)
        source = source or self.input
        return Site(self.draft, source, path, place, self.index, self.depth + 1, start)

    def error(self, message: str, key: str = "") -> InputError:
        return InputError(message, place=f"{self.place}.{key}" if key else self.place)

    def add(
        self,
        layer: "Layer",
        shape: Shape,
        parameters: dict[str, Parameter] | None = None,
        flops: int = 0,
        inputs: Sequence[Value] = (),
    ) -> Value:
        """Append a node that reads `inputs`, or else this site's input, and return its output."""
        parameters, nodes = parameters or {}, self.draft.nodes
        for array in (shape, *(each.shape for each in parameters.values())):
            if math.prod(array) > MAX_VALUES:
                raise self.error(
                    f"needs an array of {format_shape(array)}, past the limit of "
                    f"{MAX_VALUES:,} values; make the layer or its input smaller"
                )
        inputs, encloses = tuple(inputs) or (self.input,), len(nodes) - self.start
        nodes.append(Node(layer, self, inputs, Value(shape), parameters, flops, encloses))
        return nodes[-1].output

    def find(self, name: str, key: str) -> Value:
        """Return the named value that the layer's `key` asks for."""
        named = self.draft.named
        if name in named:
            return named[name][0]
        if name == INPUT and name not in self.draft.declared:
            return self.network_input
        if name in self.draft.declared:
            raise self.error(
                f'found "{name}", which names this layer\'s output or a later one; '
                "a layer can read only outputs before it",
                key,
            )
        choices = f", or use one of {listing(list(named))}" if named else ""
        raise self.error(
            f'found the unknown name "{name}"; give an earlier layer "name": "{name}"{choices}', key
        )

    def put(self, layer: "Layer") -> Value:
        """Place a layer of the config here, minding its `from` and its `name`."""
        source = self.find(layer.source, "from") if layer.source else self.input
        output = layer.place(replace(self, input=source, start=len(self.draft.nodes)))
        self.draft.places.setdefault(output, self.place)
        if layer.name:
            # The copies of a `repeat` share their place, and each takes the name over.
            _, first = self.draft.named.get(layer.name, (output, self.place))
            if first != self.place:
                raise self.error(f'found "{layer.name}", as in {first}; use another name', "name")
            self.draft.named[layer.name] = output, self.place
        return output

    def chain(self, layers: Sequence["Layer"], times: int = 1) -> Value:
        """Place a list of layers here, as if it were written out `times` times."""
        if self.depth > MAX_NESTING:
            raise self.error(f"blocks are nested past the limit of {MAX_NESTING} deep")
        value = self.input
        for position in range(times * len(layers)):
            index = position % len(layers)
            path, place = f"{self.path}.{position}", f"{self.place}[{index}]"
            value = replace(self, input=value, path=path, place=place).put(layers[index])
            _check_count(len(self.draft.nodes) - self.start, self.place)
        return value


def _check_count(nodes: int, place: str) -> None:
    if nodes > MAX_NODES:
        raise InputError(f"holds more than the limit of {MAX_NODES:,} layers", place=place)


def place_layers(
    layers: Sequence["Layer"],
    shape: Shape,
    places: Iterable[str],
    is_whole: bool = True,
    outputs: Sequence[str] = (),
) -> list[Node]:
    """Return a network's nodes, each after those that it reads.

    If the network `is_whole`, every layer must lead to the last or to one of the named `outputs`.
    """
    draft = GraphDraft({name for layer in layers for name in layer.names()}, outputs=outputs)
    if missing := [name for name in outputs if name not in draft.declared]:
        raise InputError(
            f'needs an output named "{missing[0]}"; give a layer that "name"',
            place="network.layers",
        )
    value = Value(shape)
    for index, (layer, place) in enumerate(zip(layers, places, strict=True)):
        value = Site(draft, value, f"layers.{index}", place, index).put(layer)
        _check_count(len(draft.nodes), "network.layers")
    read = {value, *(each for node in draft.nodes for each in node.inputs)}
    read.update(draft.named[name][0] for name in outputs)
    for output, place in draft.places.items():
        if is_whole and output not in read:
            raise InputError(
                'nothing reads its output, since what follows has "from"; remove the layer, '
                'or give it a "name" that a later layer takes in "from" or "with"',
                place=place,
            )
    return draft.nodes
