"""A timm model's two files, from a folder, from the Hugging Face cache, or by download."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.network.graph import Size
from cnnctl.network.pretrained.architectures import FAMILIES, SUPPORTED

CARD, WEIGHTS = "config.json", "model.safetensors"
PLACE = "network.pretrained"

Deviation = Annotated[float, Field(gt=0)]


class Expectations(BaseModel):
    """The pictures that the network was trained on, with pixels of 0–1."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    input_size: tuple[Literal[3], Size, Size]
    mean: tuple[float, float, float]
    std: tuple[Deviation, Deviation, Deviation]


class Card(BaseModel):
    """What cnnctl needs of timm's config.json."""

    model_config = ConfigDict(defer_build=True)

    architecture: str
    pretrained_cfg: Expectations


def read_card(name: str) -> Card:
    """`name` is an absolute path or a name on Hugging Face."""
    path = find(name, CARD)
    try:
        fields = json.loads(path.read_bytes())
        _require_supported(name, fields if isinstance(fields, dict) else {})
        return Card.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(
            f"is not as timm writes it ({first['msg']})", file=path, place=place
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not JSON ({error}); download it again", file=path) from error


def _require_supported(name: str, fields: dict[str, Any]) -> None:
    architecture = fields.get("architecture")
    if not isinstance(architecture, str):
        found = "is not a timm model"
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
    """Where one of the model's files is, after downloading it if need be."""
    if path := find_here(name, file):
        return path
    if Path(name).is_absolute():
        found = f"has no {file}" if Path(name).is_dir() else "is not a folder"
        raise InputError(f"{name} {found}; name one with {CARD} and {WEIGHTS}", place=PLACE)
    return _download(name, file)


def find_here(name: str, file: str) -> Path | None:
    """The file if it is on this machine. What was downloaded once is never asked for again."""
    if Path(name).is_absolute():
        return Path(name, file) if Path(name, file).is_file() else None
    from huggingface_hub import try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, file) if "/" in name else None
    except ValueError:  # no name that Hugging Face allows, as the download will say
        return None
    return Path(cached) if isinstance(cached, str) else None


def _download(name: str, file: str) -> Path:
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url

    unknown = f"{name} is neither a folder nor a public model on Hugging Face with a {file}"
    if name.count("/") != 1:
        raise InputError(f"{unknown}; {SUPPORTED}", place=PLACE)
    try:
        # Asked once first, since a download that has no connection retries for half a minute.
        get_hf_file_metadata(hf_hub_url(name, file))
        return Path(hf_hub_download(name, file))
    except (
        errors.HFValidationError,
        errors.RepositoryNotFoundError,
        errors.RemoteEntryNotFoundError,
    ) as error:
        raise InputError(f"{unknown}; {SUPPORTED}", place=PLACE) from error
    except Exception as error:  # each HTTP and storage library beneath it has errors of its own
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name} could not be downloaded ({reason}). To work offline, copy {CARD} and "
            f"{WEIGHTS} from https://huggingface.co/{name} into a folder, and name that folder "
            "here",
            place=PLACE,
        ) from error
