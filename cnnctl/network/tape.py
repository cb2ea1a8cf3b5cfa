"""Reverse-mode differentiation, done once when a step's operations (primitives) are listed.

Each node writes its forward primitives on the tape, with a rule for its gradients. One walk back
over the tape then writes the backward primitives.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from cnnctl.network.graph import Node, Value
from cnnctl.network.parameters import ParameterMap
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import Pointwise, Primitive, Producer, Softmax
from cnnctl.program.program import Program, Section

Mode = Literal["train", "calibrate", "predict"]
"""`calibrate` is prediction, except that batch norm measures each batch and averages them."""
Rule = Callable[..., Primitive | list[Primitive]]
"""A backward rule returns the primitives that compute its operands' gradients.

It is given the buffer of the output's gradient, then an empty buffer for each operand's.
"""


def same_again(forward: Producer | Softmax, **changes: Any) -> Rule:
    """Return the rule of a primitive whose backward pass is itself, applied to the gradient."""
    return lambda gradient, result: replace(forward, input=gradient, output=result, **changes)


class Entry(NamedTuple):
    """One step of the backward pass: how the gradient of `output` reaches its operands."""

    output: Buffer
    rule: Rule | None
    operands: tuple[Buffer, ...]


class Tape:
    """Writes the forward and backward primitives of a graph's nodes into one program."""

    def __init__(
        self, program: Program, parameters: ParameterMap, state: ParameterMap, mode: Mode, seed: int
    ) -> None:
        self.program, self.parameters, self.state = program, parameters, state
        self.mode, self.seed = mode, seed
        self.buffers: dict[Value, Buffer] = {}
        self.needs_gradient: set[Buffer] = set()
        self.parameter_gradients: dict[Buffer, Buffer] = {}
        self.entries: dict[Node, list[Entry]] = defaultdict(list)
        self._nodes: list[Node] = []

    def append(self, section: Section, primitive: Primitive, layer: str) -> None:
        self.program.sections[section].append(replace(primitive, layers=(layer,)))

    def forward(
        self, nodes: Sequence[Node], wanted: Sequence[Value], watched: Value | None = None
    ) -> None:
        """Emit the nodes that lead to the `wanted` values, whose buffers then are in `buffers`.

        Gradients are kept for parameters that learn, for `watched`, and for all that follows them.
        """
        self._nodes += nodes
        for node in _schedule(nodes, wanted):
            output = node.layer.emit(Scope(self, node), self.buffers[node.inputs[0]])
            self.buffers[node.output] = output
            if node.output is watched:
                self.needs_gradient.add(output)

    def backward(self, known: Mapping[Buffer, Buffer]) -> dict[Buffer, Buffer]:
        """Emit every gradient that is needed, from the `known` ones of outputs, and return all."""
        gradients = dict(known)
        channels = {buffer: value.shape[-1] for value, buffer in reversed(self.buffers.items())}
        for node in reversed(self._nodes):
            for entry in reversed(self.entries[node]):
                for operand, share in self._shares(entry, gradients[entry.output], node.path):
                    if earlier := gradients.get(operand):
                        assert operand.batched, f"{node.path} has two rules for one parameter"
                        # The new share is the input, so the sum fuses into what made it.
                        total, width = Buffer(operand.size), channels.get(operand, 1)
                        add = Pointwise(input=share, addend=earlier, output=total, channels=width)
                        self.append("backward", add, node.path)
                        share = total
                    gradients[operand] = share
        return gradients

    def _shares(self, entry: Entry, gradient: Buffer, path: str) -> list[tuple[Buffer, Buffer]]:
        """Emit one rule, and return what it adds to the gradient of each operand that needs one."""
        shares = [gradient] * len(entry.operands)
        if entry.rule:
            shares = [
                self.parameter_gradients.get(each) or Buffer(each.size, batched=each.batched)
                for each in entry.operands
            ]
            written = entry.rule(gradient, *shares)
            for primitive in written if isinstance(written, list) else [written]:
                self.append("backward", primitive, path)
        pairs = zip(entry.operands, shares, strict=True)
        return [pair for pair in pairs if pair[0] in self.needs_gradient]


class Scope:
    """What a layer sees of the tape while it emits one node."""

    def __init__(self, tape: Tape, node: Node) -> None:
        self._tape, self.node, self.seed = tape, node, tape.seed
        self.mode: Mode = "predict" if node.is_frozen else tape.mode
        self.channels = node.inputs[0].shape[-1]
        """The number of channels of its first input."""
        self.inputs = [tape.buffers[value] for value in node.inputs]
        self.arrays = {name: self._array(name) for name in node.parameters}

    def _array(self, name: str) -> Buffer:
        """Return a parameter's buffer and, in training, register the buffer of its gradient."""
        tape, parameter, ports = self._tape, self.node.parameters[name], self._tape.program.ports
        layout = tape.state if parameter.is_state else tape.parameters
        span = layout.offsets[f"{self.node.path}.{name}"], parameter.size
        port = ports["state" if parameter.is_state else "parameters"]
        array = port.view(*span, constant=self.mode == "predict")
        if self.mode == "train" and not parameter.is_state:
            tape.needs_gradient.add(array)
            tape.parameter_gradients[array] = ports["gradients"].view(*span)
        return array

    def has_state(self, name: str) -> bool:
        """Tell whether this layer, or a part of it, has such an array that does not learn."""
        return f"{self.node.path}.{name}" in self._tape.state.parameters

    def new_output(self) -> Buffer:
        return Buffer(self.node.output.size)

    def memo(self, buffer: Buffer) -> Buffer | None:
        """Return a buffer that only the backward pass reads, or None if that will not run."""
        return None if self._tape.needs_gradient.isdisjoint(self.inputs) else buffer

    def constant(self, primitive: Primitive) -> None:
        """Emit a primitive that runs only when the weights change, and not for each batch."""
        self._tape.append("constants", primitive, self.node.path)

    def forward(self, primitive: Primitive) -> None:
        """Emit a primitive of the forward pass."""
        self._tape.append("forward", primitive, self.node.path)

    def record(self, output: Buffer, rule: Rule | None, *operands: Buffer) -> Buffer:
        """Say how the gradient of `output`, which is returned, reaches inputs or parameters.

        Without a rule it reaches them unchanged. Rules run last to first, and only if needed.
        """
        if not self._tape.needs_gradient.isdisjoint(operands):
            self._tape.needs_gradient.add(output)
            self._tape.entries[self.node].append(Entry(output, rule, operands))
        return output


def _schedule(nodes: Sequence[Node], wanted: Sequence[Value]) -> Iterator[Node]:
    """Order the nodes so that each one's first input is made last, and can fuse with it."""
    unmade = {node.output: node for node in nodes}
    for goal in reversed(wanted):
        stack = [unmade[goal]] if goal in unmade else []
        while stack:
            if waiting := [unmade[value] for value in stack[-1].inputs if value in unmade]:
                stack.append(waiting[-1])
            else:
                yield unmade.pop(stack.pop().output)


def pool_first(nodes: Sequence[Node], outputs: Sequence[Value] = ()) -> list[Node]:
    """Swap relu and a max pool that alone reads it: the result is the same, from a smaller map."""
    swapped = list(nodes)
    readers = Counter([*outputs, *(value for node in nodes for value in node.inputs)])
    for index, (first, second) in enumerate(pairwise(nodes)):
        is_private = second.inputs == (first.output,) and readers[first.output] == 1
        if is_private and first.layer.clips and second.layer.takes_maximum:
            pooled = Value(second.output.shape)
            swapped[index] = replace(second, inputs=first.inputs, output=pooled)
            swapped[index + 1] = replace(first, inputs=(pooled,), output=second.output)
    return swapped
