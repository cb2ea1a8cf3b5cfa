"""A backbone as layers, with the name that its own file gives each array."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

NORM_ARRAYS = ("weight", "bias", "running_mean", "running_var")


class Piece(NamedTuple):
    """One layer."""

    fields: dict[str, Any]
    """As a config writes it."""
    sources: dict[str, tuple[str, ...]]
    """For each of its arrays, named from the layer's own path on, the tensors that make it."""

    def having(self, fields: dict[str, Any]) -> "Piece":
        return Piece(self.fields | fields, self.sources)


@dataclass
class Architecture:
    pieces: list[Piece]
    classifier: str = ""
    """What its file calls the original head."""
    stages: dict[str, int] = field(default_factory=dict)
    """For each stage, how many of the pieces lie before its end."""
    after_mean: list[Piece] = field(default_factory=list)
    """What lies between the mean of the last map and the original head."""
    token_norm: Piece | None = None
    """A transformer's last norm, which the tokens of any stage pass on their way out."""
    unused: tuple[str, ...] = ()
    """Tensors that served only its first training."""

    def add_stage(self, name: str, pieces: list[Piece]) -> None:
        self.pieces += pieces
        self.stages[name] = len(self.pieces)

    def tensor_names(self) -> set[str]:
        """All that its file may hold."""
        pieces = filter(None, [*self.pieces, *self.after_mean, self.token_norm])
        used = {name for piece in pieces for names in piece.sources.values() for name in names}
        return {*used, *self.unused, f"{self.classifier}.weight", f"{self.classifier}.bias"}


def plain(kind: str, **fields: Any) -> Piece:
    return Piece({"type": kind, **fields}, {})


def affine(*modules: str, inside: str = "") -> dict[str, tuple[str, ...]]:
    """The sources of a weight and a bias. Those of several modules are joined by their outputs."""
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
    """A convolution and the batch norm after it."""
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
    return [conv(f"{module}.fc1", hidden, activation="gelu"), conv(f"{module}.fc2", channels)]


def residual(
    main: list[Piece], shortcut: list[Piece] | None = None, activation: str | None = None
) -> Piece:
    branches = {"layers": main, "shortcut": shortcut or []}
    fields = {key: [piece.fields for piece in pieces] for key, pieces in branches.items() if pieces}
    sources = {
        f"{key}.{index}.{ours}": theirs
        for key, pieces in branches.items()
        for index, piece in enumerate(pieces)
        for ours, theirs in piece.sources.items()
    }
    return Piece({"type": "residual", **fields, "activation": activation}, sources)
