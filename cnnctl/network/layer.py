"""The base class of layers.

`place` checks a layer at its `Site`, its position in the graph, and adds its nodes there. `emit`
writes a node's operations, or primitives, for a back end. `to_onnx` exports the node.
"""

import operator
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Protocol

from numpy.typing import ArrayLike, DTypeLike
from pydantic import Field

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.strict import StrictModel
from cnnctl.network.graph import Node, Site, Value
from cnnctl.network.tape import Scope
from cnnctl.program.buffers import Buffer

Name = Annotated[str, Field(min_length=1)]
Range = tuple[float, float]


class OnnxBuilder(Protocol):
    """Builds an ONNX graph. Its methods take and return the names of tensors.

    Tensors have their channels first, as ONNX expects. Shapes have them last, as everywhere else.
    """

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str: ...
    def constant(self, name: str, values: ArrayLike, dtype: DTypeLike = ...) -> str: ...
    def arrays(self, node: Node) -> dict[str, Array]: ...
    def name_of(self, value: Value) -> str: ...
    def channels_first(self, source: str, shape: Shape) -> str: ...
    def channels_last(self, source: str, shape: Shape) -> str: ...
    def reshape(self, source: str, shape: Shape) -> str: ...
    def flatten(self, source: str, shape: Shape) -> str: ...


class Layer(StrictModel):
    """A layer's settings in the config, together with its mathematics and its traits."""

    type: str
    """The kind of layer."""
    name: Name | None = Field(default=None, exclude_if=operator.not_)
    """A name for this layer's output, by which later layers can read it."""
    source: Name | None = Field(default=None, alias="from", exclude_if=operator.not_)
    """The name of the output that this layer reads. Default: that of the layer before it."""

    keeps_range: ClassVar[bool] = False
    """Whether it only moves or averages values, so that an earlier layer sets their range."""
    keeps_places_apart: ClassVar[bool] = True
    """Whether each position of its output depends on only one position of its input."""
    needs_map: ClassVar[bool] = False
    """Whether its input must be a signal or an image, and not a flat vector."""
    convolves: ClassVar[bool] = False
    is_dense: ClassVar[bool] = False
    is_residual: ClassVar[bool] = False
    is_random: ClassVar[bool] = False
    """Whether it changes single values at random in training, and does nothing in prediction."""
    concatenates: ClassVar[bool] = False
    only_reshapes: ClassVar[bool] = False
    takes_global_mean: ClassVar[bool] = False
    scales_with_parameters: ClassVar[bool] = False
    """Whether multiplying its `weight` and `bias` by a factor multiplies its output likewise."""
    takes_int8: ClassVar[bool] = False
    """Whether `quantize` may round its `weight` to 8 bits."""
    measured_samples: ClassVar[int] = 0
    """How many training samples `measure` needs, or 0 if its arrays do not depend on the data."""

    @property
    def scales_with_input(self) -> bool:
        """Whether multiplying its input by a positive factor multiplies its output likewise."""
        return self.keeps_range

    @property
    def output_range(self) -> Range | None:
        """The least and the greatest value that it can give, if it limits them."""
        return None

    @property
    def link(self) -> Literal["softmax", "sigmoid"] | None:
        """The function by which it turns logits into probabilities, if it does so."""
        return None

    @property
    def clips(self) -> bool:
        """Whether it only clips values, so that it commutes with max pooling."""
        return False

    @property
    def takes_maximum(self) -> bool:
        return False

    @property
    def takes_class_token(self) -> bool:
        return False

    @property
    def sublayers(self) -> "Sequence[Layer]":
        """The layers that the config lists inside this one."""
        return ()

    @property
    def first_layer(self) -> "Layer":
        """The innermost layer that reads the input first, which is itself unless it is a block."""
        return self.sublayers[0].first_layer if self.sublayers else self

    def names(self) -> list[str]:
        """Return the names of this layer and of its sublayers."""
        own = [self.name] if self.name else []
        return own + [name for layer in self.sublayers for name in layer.names()]

    def reads(self) -> list[str]:
        """Return the names of the outputs that this layer and its sublayers read."""
        own = [self.source] if self.source else []
        return own + [name for layer in self.sublayers for name in layer.reads()]

    def place(self, site: Site) -> Value:
        """Check the layer against its input, add its nodes to the graph, and return its output."""
        return site.add(self, site.shape)

    def measure(self, site: Site, samples: Array, seed: int) -> dict[str, Array]:
        """Return the arrays that it derives from normalised training samples in random order."""
        return {}

    def require_network_input(self, site: Site) -> None:
        """Refuse any position but the first, since `measure` is given only the raw samples."""
        if site.input is not site.network_input:
            raise site.error(f"{self.type} starts from the data itself, so make it the first layer")

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        """Write the forward primitives, record the gradients' rules, and return the output."""
        raise NotImplementedError

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        """Add the node's operators to an ONNX graph, and return the name of their output."""
        raise NotImplementedError
