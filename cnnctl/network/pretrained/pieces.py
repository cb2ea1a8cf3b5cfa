"""Describes a backbone as layers, with the names that its weights file gives their arrays."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

NORM_ARRAYS = ("weight", "bias", "running_mean", "running_var")


class Piece(NamedTuple):
    """One layer of a backbone, and where its arrays come from."""

    fields: dict[str, Any]
    """The layer as a config writes it."""
    sources: dict[str, tuple[str, ...]]
    """The tensors that make each array, by the array's path within the layer."""

    def having(self, fields: dict[str, Any]) -> "Piece":
        return Piece(self.fields | fields, self.sources)


@dataclass
class Architecture:
    """A backbone's layers in order, divided into named stages."""

    pieces: list[Piece]
    classifier: str = ""
    """The name of the original head in the weights file."""
    stages: dict[str, int] = field(default_factory=dict)
    """The number of layers up to the end of each stage."""
    after_mean: list[Piece] = field(default_factory=list)
    """The layers between the global mean pool and the original head."""
    token_norm: Piece | None = None
    """A transformer's final norm, which is applied to the tokens of whichever stage is read."""
    unused: tuple[str, ...] = ()
    """The tensors that served only for pretraining."""

    def add_stage(self, name: str, pieces: list[Piece]) -> None:
        self.pieces += pieces
        self.stages[name] = len(self.pieces)

    def tensor_names(self) -> set[str]:
        """Return the names of all tensors that the weights file may hold."""
        pieces = filter(None, [*self.pieces, *self.after_mean, self.token_norm])
        used = {name for piece in pieces for names in piece.sources.values() for name in names}
        return {*used, *self.unused, f"{self.classifier}.weight", f"{self.classifier}.bias"}


def plain(kind: str, **fields: Any) -> Piece:
    """Return a layer that has no arrays."""
    return Piece({"type": kind, **fields}, {})


def affine(*modules: str, inside: str = "") -> dict[str, tuple[str, ...]]:
    """Return the sources of a weight and a bias. Several modules are joined along their outputs."""
    return {
        f"{inside}{name}": tuple(f"{module}.{name}" for module in modules)
        for name in ("weight", "bias")
    }


def conv(module: str, filters: int, kernel: int = 1, **fields: Any) -> Piece:
    return Piece({"type": "conv", "filters": filters, "kernel": kernel, **fields}, affine(module))


def normed_conv(
    module: str,
    norm: str,
    filters: int,
    kernel: int,
    activation: str | None = None,
    stride: int = 1,
    groups: int = 1,
) -> Piece:
    """Return a convolution with a batch norm after it."""
    geometry = {"kernel": kernel, "stride": stride, "padding": kernel // 2, "groups": groups}
    after = {"batch_norm": True, "activation": activation}
    sources = {f"batch_norm.{name}": (f"{norm}.{name}",) for name in NORM_ARRAYS}
    return Piece(
        {"type": "conv", "filters": filters, **geometry, **after},
        {"weight": (f"{module}.weight",), **sources},
    )


def layer_norm(module: str, epsilon: float = 1e-6) -> Piece:
    return Piece({"type": "layer_norm", "epsilon": epsilon}, affine(module))


def scale(tensor: str) -> Piece:
    return Piece({"type": "scale"}, {"weight": (tensor,)})


def perceptron(module: str, hidden: int, channels: int) -> list[Piece]:
    """Return the two-layer MLP of a transformer or ConvNeXt block, as 1×1 convolutions."""
    return [conv(f"{module}.fc1", hidden, activation="gelu"), conv(f"{module}.fc2", channels)]


def residual(
    main: list[Piece], shortcut: list[Piece] | None = None, activation: str | None = None
) -> Piece:
    """Return a residual block, with the source tensors of both its branches."""
    branches = {"layers": main, "shortcut": shortcut or []}
    fields = {key: [piece.fields for piece in pieces] for key, pieces in branches.items() if pieces}
    sources = {
        f"{key}.{index}.{ours}": theirs
        for key, pieces in branches.items()
        for index, piece in enumerate(pieces)
        for ours, theirs in piece.sources.items()
    }
    return Piece({"type": "residual", **fields, "activation": activation}, sources)
