"""Each backbone's features from cnnctl, against timm's and transformers' own code.

    python -m benchmarks.backbones [NAME ...]

Needs `timm` and `transformers`. It prints the largest difference in the pooled features and in the
map of any stage, at the backbone's own size and at another.
"""

import sys

import numpy as np

from cnnctl.backends.select import select_backend
from cnnctl.network.builder import Feed
from cnnctl.network.config import NetworkConfig
from cnnctl.network.network import Network
from cnnctl.network.objective import Objective
from cnnctl.network.pretrained.backbone import open_backbone
from cnnctl.program.program import Step

NAMES = [
    "timm/resnet18.a1_in1k",
    "timm/mobilenetv3_large_100.ra_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/convnext_tiny.in12k_ft_in1k",
    "facebook/dinov2-small",
]


def made_up_pictures(height, width):
    """Two, normalised: blocks of colour with some noise."""
    random = np.random.default_rng(0)
    blocks = random.normal(size=(2, height, width, 3)).repeat(12, 1).repeat(12, 2)
    noise = random.normal(0, 0.2, (2, height, width, 3))
    return (blocks[:, :height, :width] + noise).astype(np.float32)


def our_features(name, pictures, **fields):
    """What a head gets."""
    backbone = open_backbone(name)
    head = [{"type": "dense", "units": 2}]
    fields = {"pretrained": name, "input": list(pictures.shape[1:]), "layers": head} | fields
    network = Network(backbone.network(NetworkConfig.model_validate(fields)).nodes[:-1])
    weights = network.flatten(backbone.arrays(network, print))
    executable = select_backend().compile(
        Objective().prediction_program(network, Feed(len(pictures)))
    )
    ports = {"mean": np.zeros(3), "scale": np.ones(3), "indices": np.arange(len(pictures))}
    for port, values in (ports | weights._asdict()).items():
        executable.write(port, values)
    executable.bind("samples", pictures)
    executable.refresh()
    executable.run(Step(len(pictures)))
    return executable.read("outputs").reshape(-1, *network.output_shape).copy()


def our_map(name, pictures, stage):
    return our_features(name, pictures, layers=[{"type": "dense", "units": 2, "from": stage}])


def their_features(name, pictures):
    """The pooled features, and the map of each stage."""
    import torch

    batch, architecture = torch.from_numpy(pictures).movedim(3, 1), open_backbone(name).architecture
    with torch.no_grad():
        run = _transformers if architecture.token_norm else _timm
        pooled, maps = run(name, batch, list(architecture.stages))
    return pooled.numpy(), {stage: values.numpy() for stage, values in maps.items()}


def _transformers(name, batch, stages):
    from transformers import Dinov2Model

    model = Dinov2Model.from_pretrained(name, use_kernels=False).eval()
    result, rows = (
        model(batch, output_hidden_states=True),
        batch.shape[2] // model.config.patch_size,
    )
    maps = [model.layernorm(each)[:, 1:].unflatten(1, (rows, -1)) for each in result.hidden_states]
    return result.pooler_output, dict(zip(stages, maps[1:], strict=True))


def _timm(name, batch, stages):
    import timm

    source = "local-dir" if name.startswith("/") else "hf-hub"
    model, maps = timm.create_model(f"{source}:{name}", pretrained=True).eval(), {}
    for stage in stages[:-1]:
        model.get_submodule(stage).register_forward_hook(
            lambda module, inputs, output, stage=stage: maps.update({stage: output.clone()})
        )
    maps[stages[-1]] = model.forward_features(batch)
    pooled = model.forward_head(maps[stages[-1]], pre_logits=True)
    return pooled, {stage: values.movedim(1, 3) for stage, values in maps.items()}


def main(names):
    for name in names:
        for size in (open_backbone(name).input_shape[:2], (150, 100)):
            pictures = made_up_pictures(*size)
            pooled, maps = their_features(name, pictures)
            error = np.abs(our_features(name, pictures) - pooled).max()
            worst, largest = max(
                (np.abs(our_map(name, pictures, stage) - values).max(), np.abs(values).max())
                for stage, values in maps.items()
            )
            print(
                f"{name} at {size[0]}×{size[1]}: features within {error:.1e}; "
                f"maps within {worst:.1e}, where values reach {largest:.0f}"
            )


if __name__ == "__main__":
    main(sys.argv[1:] or NAMES)
