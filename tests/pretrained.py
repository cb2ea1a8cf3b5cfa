"""Folders like timm's and transformers' models on Hugging Face, with random weights.

`python -m tests.pretrained` records the features that those two libraries compute from them.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from benchmarks.backbones import made_up_pictures, their_features
from cnnctl.network.config import NetworkConfig
from cnnctl.network.pretrained.backbone import open_backbone

MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
RECORD = Path(__file__).parent / "network" / "recorded_features.json"
RECORDED = [
    "resnet18",
    "resnet50",
    "mobilenetv2_100",
    "mobilenetv3_small_100",
    "mobilenetv3_large_100",
    "efficientnet_b1",
    "convnext_atto",
    "dinov2",
]
PICTURES, RECORDED_FEATURES = made_up_pictures(64, 72), 6


def _write_weights(folder, card):
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(card))
    backbone, random = open_backbone(str(folder)), np.random.default_rng(0)
    network = backbone.network(NetworkConfig(pretrained=str(folder)).with_units(10))
    is_timm, tensors = "architecture" in card, {}
    # Gates and silu each halve small values, so the pictures would fade away.
    gain = 1.55 if "efficientnet" in card.get("architecture", "") else 1.3
    for array in (network.parameters.parameters | network.state.parameters).values():
        for name in array.sources:
            shape = _their_shape(name, array, is_timm)
            noise = 2 * random.random(shape, np.float32) - 1
            tensors[name] = array.start + noise * (gain * array.spread or 0.1)
    if is_timm:
        head, inputs = backbone.architecture.classifier, network.nodes[-1].site.shape
        tensors[f"{head}.weight"] = np.zeros((10, *inputs), np.float32)
        tensors[f"{head}.bias"] = np.zeros(10, np.float32)
    if "bn1.weight" in tensors:
        tensors["bn1.num_batches_tracked"] = np.array(7)
    save_file(tensors, folder / "model.safetensors")
    return str(folder)


def _their_shape(name, array, is_timm):
    *sides, outputs = array.shape
    if name.endswith(("cls_token", "position_embeddings")):
        return (1, 1 if name.endswith("token") else 37, outputs)
    outputs //= len(array.sources)
    if not sides:
        return (outputs,)
    is_conv = is_timm or "patch" in name
    return (outputs, sides[-1], *(sides[:-1] or (1, 1) if is_conv else ()))


def write_timm_folder(folder, architecture="mobilenetv2_100", side=64):
    """Returns the folder's absolute path, as `network.pretrained` takes it."""
    pictures = {"input_size": [3, side, side], "mean": MEAN, "std": DEVIATION}
    card = {"architecture": architecture, "num_classes": 10, "pretrained_cfg": pictures}
    return _write_weights(folder, card)


def write_dinov2_folder(folder, side=32):
    """A tiny one: three blocks, patches of 8 pixels, and positions for 6×6 of them."""
    sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
    card = {"model_type": "dinov2", "patch_size": 8, "image_size": 48, "use_mask_token": False}
    name = _write_weights(folder, card | sizes)
    processor = {"crop_size": {"height": side, "width": side}}
    Path(name, "preprocessor_config.json").write_text(json.dumps(processor))
    return name


def write_folder(folder, architecture):
    if architecture == "dinov2":
        return write_dinov2_folder(folder)
    return write_timm_folder(folder, architecture)


if __name__ == "__main__":
    lines = []
    for architecture in RECORDED:
        with tempfile.TemporaryDirectory() as scratch:
            pooled = their_features(write_folder(scratch, architecture), PICTURES)[0]
        values = pooled[:, :RECORDED_FEATURES].astype(float).round(7).tolist()
        lines.append(f' "{architecture}": {values}')
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
