"""Finds a model's files in a folder or in the Hugging Face cache, or downloads them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, ValidationError

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.strict import LenientModel
from cnnctl.network.graph import Size
from cnnctl.network.pretrained.architectures import FAMILIES, SUPPORTED, dinov2
from cnnctl.network.pretrained.pieces import Architecture

CARD, WEIGHTS, PROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"
PLACE = "network.pretrained"
GIVE_TOKEN = "set HF_TOKEN to a valid token that may read it, or run `hf auth login`"


class PretrainingInput(LenientModel):
    """The size and normalisation of a backbone's training pictures, for pixels of 0–1."""

    input_size: tuple[Literal[3], Size, Size]
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]


class TimmConfig(LenientModel):
    """The fields that cnnctl needs of timm's config.json."""

    architecture: str
    pretrained_cfg: PretrainingInput


class Dinov2Config(LenientModel):
    """The fields that cnnctl needs of transformers' config.json, with the values it supports."""

    hidden_size: Size
    num_hidden_layers: int = Field(ge=1, le=100)
    num_attention_heads: Size
    patch_size: Size
    mlp_ratio: float = Field(default=4, ge=1, le=100)
    layer_norm_eps: PositiveFloat = 1e-6
    hidden_act: Literal["gelu"] = "gelu"
    qkv_bias: Literal[True] = True
    use_swiglu_ffn: Literal[False] = False

    def build(self) -> Architecture:
        sizes = self.hidden_size, self.num_hidden_layers, self.num_attention_heads
        hidden = int(self.hidden_size * self.mlp_ratio)
        return dinov2(*sizes, hidden, self.patch_size, self.layer_norm_eps)


class ProcessorConfig(LenientModel):
    """The fields of transformers' preprocessor_config.json, with DINOv2's defaults."""

    crop_size: Size | dict[Literal["height", "width"], Size] = 224
    image_mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    image_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)

    def pretraining_input(self) -> PretrainingInput:
        crop = self.crop_size
        height, width = (
            crop if isinstance(crop, int) else crop.get(side, 224) for side in ("height", "width")
        )
        return PretrainingInput(
            input_size=(3, height, width), mean=self.image_mean, std=self.image_std
        )


def read_card(name: str) -> tuple[Architecture, PretrainingInput]:
    """Read the architecture and the input of a model, given by its folder or Hugging Face name."""
    with _reading(find(name, CARD)) as fields:
        if fields.get("model_type") != "dinov2":
            _require_supported(name, fields)
            card = TimmConfig.model_validate(fields)
            return FAMILIES[card.architecture](), card.pretrained_cfg
        architecture = Dinov2Config.model_validate(fields).build()
    try:
        path = find(name, PROCESSOR)
    except InputError:  # A model is often saved without this file.
        return architecture, ProcessorConfig().pretraining_input()
    with _reading(path) as fields:
        return architecture, ProcessorConfig.model_validate(fields).pretraining_input()


@contextmanager
def _reading(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the fields of a JSON file, and blame that file for any validation error."""
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not JSON ({error}); download it again", file=path) from error
    try:
        yield fields if isinstance(fields, dict) else {}
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(
            f"is not as a supported model has it ({first['msg']})", file=path, place=place
        ) from None


def _require_supported(name: str, fields: dict[str, Any]) -> None:
    architecture = fields.get("architecture")
    if not isinstance(architecture, str):
        found = "is not a timm model or a DINOv2"
    elif architecture not in FAMILIES:
        found = f"is a {architecture}"
    elif changes := fields.get("model_args"):
        found = f"is a {architecture} changed by {json.dumps(changes)}"
    else:
        return
    raise InputError(f"{name} {found}; {SUPPORTED}", place=PLACE)


def read_tensors(path: Path) -> dict[str, Array]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(path)
    except (SafetensorError, TypeError) as error:
        raise InputError(
            f"is not a whole safetensors file of float32 or float16 ({error}); download it again",
            file=path,
        ) from error


def find(name: str, file: str) -> Path:
    """Return the path of one of a model's files, after downloading it if necessary."""
    if path := find_here(name, file):
        return path
    if Path(name).is_absolute():
        found = f"has no {file}" if Path(name).is_dir() else "is not a folder"
        raise InputError(f"{name} {found}; name one with {CARD} and {WEIGHTS}", place=PLACE)
    return _download(name, file)


def find_here(name: str, file: str) -> Path | None:
    """Return the path of one of a model's files if it is on this machine, without the network."""
    if Path(name).is_absolute():
        return Path(name, file) if Path(name, file).is_file() else None
    from huggingface_hub import try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, file) if "/" in name else None
    except ValueError:  # The name is invalid, which the download will report.
        return None
    return Path(cached) if isinstance(cached, str) else None


def _download(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    if name.count("/") != 1:
        raise InputError(f"{_unknown(name, file)}; {SUPPORTED}", place=PLACE)
    try:
        _probe(name, file)
        return Path(hf_hub_download(name, file))
    except Exception as error:  # Each HTTP and storage library has its own errors.
        raise InputError(_explain(error, name, file), place=PLACE) from error


def _probe(name: str, file: str) -> None:
    """Fail at once if there is no connection, where a download would retry for half a minute."""
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, file), timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except errors.HfHubHTTPError as error:
        # If the hub is busy or failing, the download's retries may still succeed.
        if error.response.status_code not in (408, 429) and not error.response.is_server_error:
            raise


def is_offline() -> bool:
    """Return whether the user has turned downloads off, with `HF_HUB_OFFLINE`."""
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


def _unknown(name: str, file: str) -> str:
    return f"{name} is neither a folder nor a public model on Hugging Face with a {file}"


def _explain(error: BaseException, name: str, file: str) -> str:
    """Say why a download failed, and what the user can do about it."""
    from huggingface_hub import errors

    page = f"https://huggingface.co/{name}"
    # This error blames the connection for everything.
    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    match error:
        case errors.GatedRepoError():
            return f"{name} is gated; ask for access at {page}, and {GIVE_TOKEN}"
        case errors.RepositoryNotFoundError():  # The hub answers alike for private and absent.
            return f"{_unknown(name, file)}; if it is private, {GIVE_TOKEN}; {SUPPORTED}"
        case errors.HFValidationError() | errors.RemoteEntryNotFoundError():
            return f"{_unknown(name, file)}; {SUPPORTED}"
        case errors.HfHubHTTPError() if (status := error.response.status_code) in (401, 403):
            return f"access to {name} was refused (HTTP {status}); {GIVE_TOKEN}"
    reason = str(error).strip().partition("\n")[0]
    return (
        f"{name} could not be downloaded ({reason}). To work offline, copy {CARD} and {WEIGHTS} "
        f"from {page} into a folder, and name that folder here"
    )
