"""An ONNX graph in the making, in which maps have their channels first."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from cnnctl.core.arrays import Array, Shape
from cnnctl.network.graph import Node, Value


class Graph:
    """Builds an ONNX graph. Each method takes the names of tensors and returns its result's."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.scope = ""
        """The prefix of new names, which is the path of the layer being written."""
        self._uses: Counter[str] = Counter()
        self._arrays: Mapping[str, Array] = {}
        self._names: dict[Value, str] = {}

    def add_nodes(self, nodes: Sequence[Node], arrays: Mapping[str, Array], source: str) -> str:
        """Add a network's nodes, each in the form that its layer gives."""
        self._arrays, self._names = arrays, {nodes[0].inputs[0]: source}
        for node in nodes:
            self.scope = node.path
            self._names[node.output] = node.layer.to_onnx(self, node, self.name_of(node.inputs[0]))
        return self.name_of(nodes[-1].output)

    def rename(self, names: Mapping[str, str]) -> None:
        """Give some tensors new names, wherever they are written or read."""
        for node in self.nodes:
            for tensors in (node.input, node.output):
                tensors[:] = [names.get(tensor, tensor) for tensor in tensors]

    def arrays(self, node: Node) -> dict[str, Array]:
        return {name: self._arrays[f"{node.path}.{name}"] for name in node.parameters}

    def name_of(self, value: Value) -> str:
        return self._names[value]

    def add(self, kind: str, *inputs: str, results: int = 1, **attributes: Any) -> str:
        """Add an operator, and return the first of its `results`."""
        names = [self._name(kind) for _ in range(results)]
        self.nodes.append(helper.make_node(kind, inputs, names, names[0], **attributes))
        return names[0]

    def constant(self, name: str, values: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = self._name(name)
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def channels_first(self, source: str, shape: Shape) -> str:
        """Move a tensor's channels to the front. Every `shape` here has its channels last."""
        axes = len(shape)
        return (
            self.add("Transpose", source, perm=[0, axes, *range(1, axes)]) if axes > 1 else source
        )

    def channels_last(self, source: str, shape: Shape) -> str:
        axes = len(shape)
        return (
            self.add("Transpose", source, perm=[0, *range(2, axes + 1), 1]) if axes > 1 else source
        )

    def reshape(self, source: str, shape: Shape) -> str:
        return self.add("Reshape", source, self.constant("shape", [-1, *shape], np.int64))

    def flatten(self, source: str, shape: Shape) -> str:
        """Flatten a map in cnnctl's order, which has the channels last."""
        return self.add("Flatten", self.channels_last(source, shape)) if len(shape) > 1 else source

    def _name(self, word: str) -> str:
        name = f"{self.scope}.{word}"
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"
