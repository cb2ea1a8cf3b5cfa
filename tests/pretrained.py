"""Folders like timm's models on Hugging Face, with random weights."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from cnnctl.network.pretrained.architectures import FAMILIES
from tests.engine import dense, layer, make_network

MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def timm_tensors(architecture):
    family, random = FAMILIES[architecture](), np.random.default_rng(0)
    layers = [piece.fields for piece in family.pieces]
    network = make_network((64, 64, 3), [*layers, layer("global_mean_pool"), dense(10)])
    names = {
        f"layers.{index}.{ours}": theirs[0]
        for index, piece in enumerate(family.pieces)
        for ours, theirs in piece.sources.items()
    }
    tensors = {}
    for ours, array in (network.parameters.parameters | network.state.parameters).items():
        name = names.get(ours, f"{family.classifier}.{ours.rpartition('.')[2]}")
        shape = array.shape[:1:-1] + array.shape[:2] if len(array.shape) == 4 else array.shape[::-1]
        noise = 2 * random.random(shape, np.float32) - 1
        tensors[name] = array.start + noise * (1.3 * array.spread or 0.1)
    return tensors | {"bn1.num_batches_tracked": np.array(7)}


def write_timm_folder(folder, architecture="mobilenetv2_100", side=64):
    """Returns the folder's absolute path, as `network.pretrained` takes it."""
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    pictures = {"input_size": [3, side, side], "mean": MEAN, "std": DEVIATION}
    card = {"architecture": architecture, "pretrained_cfg": pictures}
    (folder / "config.json").write_text(json.dumps(card))
    save_file(timm_tensors(architecture), folder / "model.safetensors")
    return str(folder)
