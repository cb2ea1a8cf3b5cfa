"""A network: a graph of nodes over one flat parameter vector."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cnnctl.core.arrays import Array, Shape
from cnnctl.network.graph import Node, Value, place_layers
from cnnctl.network.layer import Layer
from cnnctl.network.parameters import ParameterMap, Treatment

OUTPUT = "outputs"
"""The name of the output that the last layer gives."""


class Weights(NamedTuple):
    """A network's trainable parameters and running statistics, each as one float32 vector."""

    parameters: Array
    state: Array


class Output(NamedTuple):
    """A value of the network that its callers can read."""

    value: Value
    is_pooled: bool = False
    """Whether only the mean of each channel is read."""


class Network:
    """Nodes in the order in which they run. The last one gives the main output."""

    def __init__(
        self,
        nodes: Sequence[Node],
        source: Value | None = None,
        outputs: Mapping[str, Output] | None = None,
    ) -> None:
        """Make a network whose input is `source`, or else what the first node reads.

        The further `outputs` are by default those layers that the task asked for by name.
        """
        self.nodes = list(nodes)
        self.input = source or nodes[0].inputs[0]
        self.input_shape, self.output_shape = self.input.shape, nodes[-1].output.shape
        self.outputs = _named_outputs(nodes) if outputs is None else dict(outputs)
        entries = [
            (f"{node.path}.{name}", array, Treatment(node.is_frozen, node.rate_scale, array.decays))
            for node in nodes
            for name, array in node.parameters.items()
        ]
        self.parameters = ParameterMap(entry for entry in entries if not entry[1].is_state)
        self.state = ParameterMap(entry for entry in entries if entry[1].is_state)

    def with_outputs(self, outputs: Mapping[str, Output]) -> "Network":
        """Return the same network with these further outputs."""
        return Network(self.nodes, self.input, self.outputs | dict(outputs)) if outputs else self

    def listed(self) -> list[Node]:
        """Return the nodes as the config lists them, with a block before what it holds."""
        order = {node: (index - node.encloses, -index) for index, node in enumerate(self.nodes)}
        return sorted(self.nodes, key=order.__getitem__)

    def split_frozen(self) -> "tuple[Network, Network] | None":
        """Cut the network at the last single value that training never changes.

        The result is None unless the network starts with frozen layers that end in such a value.
        """
        last_read = {value: index for index, node in enumerate(self.nodes) for value in node.inputs}
        last_read |= {output.value: len(self.nodes) for output in self.outputs.values()}
        cut, reach = 0, last_read[self.nodes[0].inputs[0]]
        for index, node in enumerate(self.nodes[:-1]):
            # A layer with nothing to learn may come along, unless that leaves more to store.
            grows = node.output.size > sum(value.size for value in node.inputs)
            if not node.is_frozen and (node.parameters or node.layer.is_random or grows):
                break
            if reach <= index:
                cut = index + 1
            reach = max(reach, last_read[node.output])
        if not cut or not self.nodes[0].is_frozen:
            return None
        return Network(self.nodes[:cut]), Network(self.nodes[cut:])

    def split_maps(self) -> "tuple[Network, Network] | None":
        """Return the frozen layers whose outputs training never changes, and the other layers."""
        fixed = {self.input}
        for node in self.nodes[:-1]:
            if node.is_frozen and fixed.issuperset(node.inputs):
                fixed.add(node.output)
        frozen = [node for node in self.nodes if node.output in fixed]
        rest = [node for node in self.nodes if node.output not in fixed]
        return (Network(frozen), Network(rest, self.input)) if frozen else None

    @property
    def given(self) -> list[Value]:
        """The values that it reads besides its input, as a network from `split_maps` does."""
        made = {self.input, *(node.output for node in self.nodes)}
        read = dict.fromkeys(value for node in self.nodes for value in node.inputs)
        return [value for value in read if value not in made]

    def zeros(self) -> Weights:
        return Weights(self.parameters.zeros(), self.state.zeros())

    def initialize(self, seed: int) -> Weights:
        return Weights(self.parameters.initialize(seed), self.state.initialize(seed))

    def name_arrays(self, weights: Weights) -> dict[str, Array]:
        """Return views of the weights, named as in the model file."""
        return self.parameters.views(weights.parameters) | self.state.views(weights.state)

    def flatten(self, arrays: Mapping[str, Array]) -> Weights:
        """Copy named arrays into new weights, refusing a missing array or a wrong shape."""
        return Weights(self.parameters.flatten(arrays), self.state.flatten(arrays))


def _named_outputs(nodes: Sequence[Node]) -> dict[str, Output]:
    draft, made = nodes[-1].site.draft, {node.output for node in nodes}
    values = {name: draft.named[name][0] for name in draft.outputs}
    return {name: Output(value) for name, value in values.items() if value in made}


def build_network(
    layers: Sequence[Layer],
    input_shape: Shape,
    rate_scales: Sequence[float] = (),
    places: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> Network:
    """Build the graph of the layers, refusing any that does not fit its input.

    The first layers may have `rate_scales`, of which 0 freezes one, and `places`, their names in
    error messages. The others are then numbered from 0. `outputs` names further output layers.
    """
    own = [f"network.layers[{index}]" for index in range(len(layers) - len(places))]
    nodes = place_layers(layers, tuple(input_shape), [*places, *own], outputs=outputs)
    scales = dict(enumerate(rate_scales))
    return Network([replace(node, rate_scale=scales.get(node.site.index, 1.0)) for node in nodes])
