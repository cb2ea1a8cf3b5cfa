"""The `network` section of a config."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from cnnctl.core.strict import StrictModel
from cnnctl.network.graph import Size
from cnnctl.network.layers.blocks import AnyLayer
from cnnctl.network.layers.linear import Dense

PoolingName = Literal["token", "mean", "max", "grid"]
PRETRAINED_DEFAULTS = {"freeze": True, "freeze_batch_norm": True, "layers": [{"type": "dense"}]}


class Companion(StrictModel):
    """Another frozen backbone, which sees the same input."""

    pretrained: str = Field(min_length=1)
    """The backbone's Hugging Face name or folder."""
    features: list[str] | None = Field(default=None, min_length=1, max_length=25)
    """The stages of the backbone whose outputs go to `layers`. Default: the last."""
    pooling: list[PoolingName] | None = Field(default=None, min_length=1)
    """How each of those stages becomes a flat vector, as for `network.pooling`."""


class NetworkConfig(StrictModel):
    """The layers, and the shape of what goes into them."""

    input: Annotated[list[Size], Field(min_length=1, max_length=3)] | None = None
    """The shape of one sample: [features], [length, channels] or [height, width, channels].
    Default: the data's shape, or the one that the pretrained network was trained on."""
    pretrained: str | None = Field(default=None, min_length=1)
    """A pretrained network, or backbone, to put before `layers`: a Hugging Face name such as
    `timm/resnet18.a1_in1k`, or a folder with such a model's config.json and model.safetensors.
    Default: none."""
    features: list[str] | None = Field(default=None, min_length=1, max_length=25)
    """The stages of the backbone whose outputs are pooled, joined and given to `layers`. Default:
    the last."""
    pooling: list[PoolingName] | None = Field(default=None, min_length=1)
    """How each of those stages becomes a flat vector: by a transformer's class `token`, each
    channel's `mean` or `max`, or a `grid` of 3×3 means. Default: the token if there is one, or else
    the mean."""
    beside: list[Companion] | None = Field(default=None, min_length=1, max_length=4)
    """Up to four more frozen backbones, whose features are joined to those of `pretrained`. Layers
    may instead read their stages as maps, by names such as `2/stages.1`, where `pretrained` is
    number 1."""
    freeze: bool | int | str | None = None
    """How much of the backbone does not learn: all (true), none (false), or all up to and including
    a stage, given by its name (`"layer3"`) or its number from 1. Default: true."""
    freeze_batch_norm: bool | None = None
    """Whether the backbone's batch norms stay as they are even where it learns. Default: true."""
    trunk_rate_scale: float | None = Field(default=None, gt=0)
    """The backbone's learning rate, as a multiple of that of `layers`. Default: what brings it down
    to 0.0001, or to 0.001 with `sgd`."""
    layers: list[AnyLayer] = Field(min_length=1)
    """The layers, from input to output. After a backbone the default is one dense layer."""
    weights: str | None = None
    """A model file or run folder whose weights training starts from. If its classes differ, the
    last layer starts anew. Default: random weights."""

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("pretrained") is not None:
            given = {key: value for key, value in fields.items() if value is not None}
            return PRETRAINED_DEFAULTS | given
        return fields

    @field_validator(
        "features", "pooling", "beside", "freeze", "freeze_batch_norm", "trunk_rate_scale"
    )
    @classmethod
    def _needs_backbone(cls, value: Any, earlier: ValidationInfo) -> Any:
        if value is not None and earlier.data.get("pretrained", "") is None:
            raise ValueError("applies only to a pretrained backbone; add `pretrained` or remove it")
        return value

    @field_validator("features", "pooling")
    @classmethod
    def _each_once(cls, names: list[str] | None) -> list[str] | None:
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f'has "{twice[0]}" twice; remove one')
        return names

    def with_units(self, units: int) -> Self:
        """Return a copy whose last dense layer has `units`, if it left them to the data."""
        layers = list(self.layers)
        dense = [(index, layer) for index, layer in enumerate(layers) if isinstance(layer, Dense)]
        if dense and dense[-1][1].units is None:
            layers[dense[-1][0]] = dense[-1][1].model_copy(update={"units": units})
        return self.model_copy(update={"layers": layers})

    def resolved(self, folder: Path) -> Self:
        """Return this section with its paths made absolute, counting from `folder`."""

        def absolute(path: str) -> str:
            return str((folder / Path(path).expanduser()).resolve())

        def found(name: str) -> dict[str, Any]:
            is_folder = name.startswith((".", "~")) or Path(name).anchor or (folder / name).exists()
            return {"pretrained": absolute(name) if is_folder else name}

        paths = found(self.pretrained) if self.pretrained else {}
        if self.weights is not None:
            paths["weights"] = absolute(self.weights)
        if self.beside:
            paths["beside"] = [
                each.model_copy(update=found(each.pretrained)) for each in self.beside
            ]
        return self.model_copy(update=paths)
