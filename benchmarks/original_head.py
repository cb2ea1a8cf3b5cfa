"""A pretrained network's logits with its original head, from cnnctl and from PyTorch."""

import numpy as np
import torch
from safetensors.torch import load_file

from benchmarks.timm_forward import logits
from cnnctl.backends.base import Backend
from cnnctl.network.builder import Feed, build_prediction
from cnnctl.network.config import NetworkConfig
from cnnctl.network.pretrained import files
from cnnctl.network.pretrained.backbone import open_backbone
from cnnctl.program.program import Step


def both_logits(name: str, pixels: np.ndarray, backend: Backend):
    """`pixels` are uint8 [pictures, height, width, 3]."""
    backbone, state = open_backbone(name), load_file(files.find(name, files.WEIGHTS))
    head = {"type": "dense", "units": len(state[f"{backbone.architecture.classifier}.bias"])}
    fields = {"pretrained": name, "input": list(pixels.shape[1:]), "layers": [head]}
    network = backbone.network(NetworkConfig.model_validate(fields))
    mean, deviation = (
        np.array([backbone.pixel_standard.mean, backbone.pixel_standard.deviation]) * 255
    )

    executable = backend.compile(build_prediction(network, Feed(len(pixels), "uint8"), None))
    executable.write("mean", mean)
    executable.write("scale", 1 / deviation)
    executable.write("indices", np.arange(len(pixels), dtype=np.int32))
    executable.bind("samples", pixels)
    weights = network.flatten(backbone.arrays(network, original_head=True))
    executable.write("parameters", weights.parameters)
    executable.write("state", weights.state)
    executable.refresh()
    executable.run(Step(len(pixels)))

    normalized = torch.from_numpy((pixels - mean) / deviation).float().permute(0, 3, 1, 2)
    return executable.read("outputs").copy(), logits(state, normalized).numpy()
