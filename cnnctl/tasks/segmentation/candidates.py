"""The two candidate configs that `init` tries for segmentation, with costs in multiplications."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cnnctl.core.arrays import Shape
from cnnctl.data.config import Zoom
from cnnctl.data.loading import Dataset
from cnnctl.data.splits.split import Split
from cnnctl.network.graph import INPUT
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks.recipes.base import Candidate, Fields
from cnnctl.tasks.recipes.costs import FLOAT32_FACTOR, TRAINING_FACTOR, forward_cost, network_of
from cnnctl.tasks.recipes.networks import skip_connection
from cnnctl.tasks.recipes.settings import MUON, rounded
from cnnctl.tasks.segmentation.batches import MIN_TILES
from cnnctl.tasks.segmentation.mask_traits import MaskTraits
from cnnctl.tasks.segmentation.targets import masks_of
from cnnctl.tasks.tiling.geometry import WIDEST_FADE, spans, starts, usual_tile, zoomed_size

UNET_SIDE = 192
PATCH = 14
"""The side of DINOv2's patches, in pixels."""
MAX_PATCHES = 1600
"""A tile has at most this many patches, since attention would cost too much with more."""
STAGES = ("blocks.5", "blocks.8", "blocks.11")
"""The blocks of DINOv2 whose feature maps the decoder reads."""
BEST_ZOOM = 1.3
"""A patch is coarse, so the backbone gains from pictures that are enlarged."""
MAX_ZOOM = 4
USUAL_SIDE = 224
MIN_SIDE = 84
ZOOM_STEP = 0.94
"""The zoom shrinks by this factor until the backbone fits the budget."""
MIRRORS = {None: 1, "horizontal": 2, "vertical": 2, "both": 4}
"""How often the backbone must run on each training tile, by the direction of the flips."""
UNET_WIDTHS = (16, 32, 64, 128, 128)
SMALLEST_MAP_SIDE = 6


def unet(dataset: Dataset, traits: MaskTraits, zoom: float, stated: Shape | None) -> Candidate:
    """Return a U-Net that sees tiles of the pictures after resizing them by the factor `zoom`."""
    preprocessing = dataset.preprocessing
    size = zoomed_size(traits.size, zoom, ())
    tile = stated or (*usual_tile(size, UNET_SIDE), preprocessing.shape[2])
    augment = _flips(traits.flips)
    # Rescaling and odd angles blur fine detail, so they are skipped if flips give enough variety.
    if traits.flips != "both":
        augment.append({"type": "resized_crop", "scale": [0.7, 1]})
    elif tile[0] == tile[1]:
        augment.append({"type": "rotation", "degrees": 180, "step": 90})
    augment += [{"type": "brightness", "amount": 0.1}, {"type": "contrast", "amount": 0.2}]
    network = {"input": list(tile), "layers": _unet_layers(tile, _channels(dataset))}
    return _tiled(dataset, network, zoom, augment, "a U-Net")


def decoder(
    dataset: Dataset, traits: MaskTraits, backbone: Backbone, stated: Shape | None, budget: float
) -> Candidate | None:
    """Return a decoder on the frozen backbone, at the largest zoom whose fixed cost is in budget.

    It gives up mirror images before it gives up any of the pictures' own detail, and there is
    none if the budget allows only a zoom that loses the small objects.
    """
    preprocessing = dataset.preprocessing
    standard = backbone.pixel_standard
    white = preprocessing.white or 1
    normalisation = {
        "mean": [white * mean for mean in standard.mean],
        "scale": [1 / (white * deviation) for deviation in standard.deviation],
    }
    dataset = replace(dataset, preprocessing=preprocessing.model_copy(update=normalisation))
    layers = _decoder_layers(_channels(dataset))
    title = f"a decoder on {backbone.title}, frozen"
    one_flip = "horizontal" if traits.flips == "both" else traits.flips
    side = math.sqrt(math.prod(traits.size))
    zoom = rounded(min(max(BEST_ZOOM, USUAL_SIDE / side), MAX_ZOOM), digits=3)
    while side * zoom >= MIN_SIDE and zoom >= traits.min_zoom:
        size = zoomed_size(traits.size, zoom, ())
        tile = stated or (*_backbone_tile(size), 3)
        fits = traits.is_varied and tile[0] >= size[0] and tile[1] >= size[1]
        network = {"pretrained": backbone.name, "input": list(tile), "layers": layers}
        for flips in dict.fromkeys([traits.flips, one_flip, *([None] if zoom <= 1 else [])]):
            candidate = _tiled(dataset, network, "fit" if fits else zoom, _flips(flips), title)
            if fixed_cost(candidate) <= budget:
                return candidate
        zoom = rounded(zoom * ZOOM_STEP, digits=3)
    return None


def tile_count(candidate: Candidate, split: Split | None, overlapping: bool = False) -> int:
    """Return the number of tiles that cover a split's pictures. They overlap for scoring."""
    if split is None:
        return 0
    tile = candidate.shape
    zoom = candidate.dataset.preprocessing.zoom
    sizes = (zoomed_size(mask.size, zoom, tile) for mask in masks_of(split).values)
    along = spans if overlapping else starts
    return sum(len(along(height, tile[0])) * len(along(width, tile[1])) for height, width in sizes)


def tile_cost(candidate: Candidate) -> float:
    """Return the cost of training on one tile once, when any backbone has already run."""
    network = network_of(candidate.network)
    cut = network.split_maps()
    return TRAINING_FACTOR * forward_cost(cut[1] if cut else network)


def fixed_cost(candidate: Candidate) -> float:
    """Return what a run costs besides its steps: the backbone's maps, and the final scores."""
    dataset = candidate.dataset
    network = network_of(candidate.network)
    scored = dataset.validation, dataset.test, dataset.train.spread(2 * MIN_TILES)
    tiles = sum(tile_count(candidate, split, overlapping=True) for split in scored)
    cost = tiles * FLOAT32_FACTOR * forward_cost(network)
    if cut := network.split_maps():
        flips = next((step["direction"] for step in candidate.data.get("augment", [])), None)
        cost += tile_count(candidate, dataset.train) * MIRRORS[flips] * forward_cost(cut[0])
    return cost


def _tiled(
    dataset: Dataset, network: Fields, zoom: Zoom, augment: list[Fields], title: str
) -> Candidate:
    """Return a candidate for this network. Its tiles change nothing of what has been loaded."""
    height, width, _ = tile = network["input"]
    preprocessing = dataset.preprocessing.model_copy(update={"shape": tile, "zoom": zoom})
    data: Fields = {"zoom": zoom} if zoom != 1 else {}
    if (coding := preprocessing.targets.masks) and coding.borders:
        data["borders"] = [preprocessing.targets.names[label] for label in coding.borders]
    data |= {"augment": augment} if augment else {}
    training = {"batch_size": 8 if height * width < 150**2 else 4, **MUON, "precision": "auto"}
    dataset = replace(dataset, preprocessing=preprocessing)
    return Candidate(dataset, data, network, training, {"network": title})


def _channels(dataset: Dataset) -> int:
    """Return the number of the network's outputs for each pixel."""
    coding = dataset.preprocessing.targets.masks
    assert coding is not None
    return len(coding.channel_classes)


def _flips(direction: str | None) -> list[Fields]:
    return [{"type": "flip", "direction": direction}] if direction else []


def _backbone_tile(size: Shape) -> Shape:
    """Return a tile of whole patches, of which as few as possible cover a picture of this size."""
    pieces = np.ones(2, int)
    while True:
        patches = -(-(size + (pieces - 1) * WIDEST_FADE) // (pieces * PATCH))
        if patches.prod() <= MAX_PATCHES:
            return tuple((PATCH * patches).tolist())
        pieces[patches.argmax()] += 1


def _unet_layers(tile: Shape, classes: int) -> list[Fields]:
    """Return the layers of a U-Net (Ronneberger et al., 2015), with as many levels as fit."""
    levels = (min(tile[:2]) // SMALLEST_MAP_SIDE).bit_length()
    *upper, lowest = UNET_WIDTHS[: max(1, levels)]
    layers: list[Fields] = []
    for level, width in enumerate(upper):
        layers += [_conv(width), _conv(width, name=f"level{level}")]
        layers.append({"type": "max_pool", "size": 2})
    layers += [_conv(lowest), _conv(lowest)]
    for level, width in reversed(list(enumerate(upper))):
        layers += [_conv(width, 1), *skip_connection(f"level{level}"), _conv(width), _conv(width)]
    return [*layers, {"type": "conv", "filters": classes, "kernel": 1}]


def _decoder_layers(classes: int) -> list[Fields]:
    """Return a decoder that joins a backbone's coarse maps with fine ones made from the pixels."""
    return [
        _conv(16, stride=2) | {"from": INPUT},
        _conv(16, name="half"),
        _conv(32, stride=2),
        _conv(32, name="quarter"),
        {"type": "concat", "from": STAGES[0], "with": list(STAGES[1:])},
        {"type": "dropout", "rate": 0.1},
        _conv(192, 1),
        _conv(192),
        _conv(64, 1),
        *skip_connection("quarter"),
        _conv(64),
        _conv(32),
        *skip_connection("half"),
        _conv(32),
        {"type": "conv", "filters": classes, "kernel": 1},
        {"type": "upsample", "like": INPUT, "mode": "bilinear"},
    ]


def _conv(filters: int, kernel: int = 3, **fields: Any) -> Fields:
    shape = {"filters": filters, "kernel": kernel} | ({"padding": 1} if kernel > 1 else {})
    return {"type": "conv", **fields, **shape, "batch_norm": True, "activation": "relu"}
