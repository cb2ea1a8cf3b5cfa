"""What every layer provides: its place in a graph, its primitives, its ONNX form and its traits."""

import operator
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Protocol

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
    """Takes and returns the names of tensors. Its maps have channels first; shapes have not."""

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str: ...
    def constant(self, name: str, values: ArrayLike, dtype: DTypeLike = ...) -> str: ...
    def arrays(self, node: Node) -> dict[str, Array]: ...
    def name_of(self, value: Value) -> str: ...
    def channels_first(self, source: str, shape: Shape) -> str: ...
    def channels_last(self, source: str, shape: Shape) -> str: ...
    def reshape(self, source: str, shape: Shape) -> str: ...
    def flatten(self, source: str, shape: Shape) -> str: ...


class Layer(StrictModel):
    """The config of a layer, with its mathematics."""

    type: str
    name: Name | None = Field(default=None, exclude_if=operator.not_)
    """A name for its output, by which later layers can read it."""
    source: Name | None = Field(default=None, alias="from", exclude_if=operator.not_)
    """The name of the output that it reads. Default: that of the layer before it."""

    keeps_range: ClassVar[bool] = False
    """Whether it only moves or averages values, which leaves their range to an earlier layer."""
    keeps_places_apart: ClassVar[bool] = True
    """Whether each place of its output comes from one place of its input."""
    convolves: ClassVar[bool] = False
    is_random: ClassVar[bool] = False

    @property
    def output_range(self) -> Range | None:
        """The least and the greatest value that it can give, if it limits them."""
        return None

    @property
    def needs_map(self) -> bool:
        """Whether it refuses a flat input."""
        return False

    @property
    def clips(self) -> bool:
        """Whether it only cuts values off, and so gives the same before a maximum as after."""
        return False

    @property
    def takes_maximum(self) -> bool:
        return False

    @property
    def held(self) -> "Sequence[Layer]":
        """The layers of the config inside it."""
        return ()

    def names(self) -> list[str]:
        """Its own name, and those of the layers that it holds."""
        own = [self.name] if self.name else []
        return own + [name for layer in self.held for name in layer.names()]

    def reads(self) -> list[str]:
        """The names that it and the layers that it holds ask for."""
        own = [self.source] if self.source else []
        return own + [name for layer in self.held for name in layer.reads()]

    def place(self, site: Site) -> Value:
        """Check the layer against its input and add its node; a shorthand adds several."""
        return site.add(self, site.shape)

    def emit(self, scope: Scope, source: Buffer) -> Buffer:
        """Write the forward primitives, record their rules, and return the output."""
        raise NotImplementedError

    def to_onnx(self, graph: OnnxBuilder, node: Node, source: str) -> str:
        raise NotImplementedError
