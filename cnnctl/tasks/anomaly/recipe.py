"""How `cnnctl init` builds a PatchCore config: by fixed rules, with no faults to validate on."""

import math
from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import Shape, format_shape
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.image_sets import ImageSurvey, survey_images
from cnnctl.metrics.threshold import min_samples_for_rate
from cnnctl.network.network import Network
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks.recipes import backbones
from cnnctl.tasks.recipes.base import Candidate, Effort, Fields, Recipe, Trials
from cnnctl.tasks.recipes.costs import forward_cost, network_of
from cnnctl.tasks.recipes.shapes import load_in_shape, resized_from
from cnnctl.training.config import DEFAULT_FALSE_ALARM_RATE

BACKBONE = backbones.DINOV2
BUDGETS = {"quick": 2.2e12, "normal": 12e12, "best": 90e12}
"""The multiplications that training may take."""
SIDES = {"quick": (252, 168), "normal": (448, 336, 252), "best": (672, 448, 336, 252)}
"""The input has the area of a square with one of these sides. The last is taken at any cost."""
MAX_ENLARGED = 4
NARROWEST = 0.5
"""The least that a long picture's short side may be, as a share of that square's."""
MAX_PATCHES = 2500
RAW_PICTURE_SIDE = 128
RAW_PATCH_SIDE = 12
"""Without a backbone, the patches are squares of pixels with this side."""
MAX_SIGNAL_PATCH = 2048
"""The most values that a patch of a signal may have, counting all channels."""
BANK_SIZES = {"quick": 2560, "normal": 5120, "best": 12_800}
BANK_VALUES = 2_000_000
"""A bank of small patches, such as a table's rows, may grow to this many values."""
MAX_BANK_SIZE = 51_200
LATEST_SHARE = 0.2
"""The share of a time series, at its end, on which the threshold is set."""


class AnomalyRecipe(Recipe):
    """Chooses what a patch is and how many the memory bank holds."""

    def choose(self, trials: Trials) -> Candidate:
        base, backbone = _load(trials)
        for other in trials.backbones.named[1:]:
            reason = "as there are no faults to compare backbones on"
            trials.explain("not tried", f"{other.title}, {reason}")
        dataset = base.dataset
        is_ordered = dataset.config.split == "ordered" and not dataset.validation
        enough = min_samples_for_rate(DEFAULT_FALSE_ALARM_RATE)
        # A sample that is left out alone scores too low, as its neighbours in time stay in.
        if is_ordered and LATEST_SHARE * len(dataset.train) >= enough:
            base = base.updated(data={"validation_rate": LATEST_SHARE})
            dataset = trials.load(base.shape, backbone, base.data)
        count = len(dataset.train)
        network, patches = _network(backbone, base.shape, count, trials.effort)
        cost = _cost(network, count, base.sample_count)
        if dataset.preprocessing.columns and len(base.shape) == 1:
            del network["input"]  # Another split may have other categories, and so another width.
        size = network["layers"][-1]["size"]
        source = "the validation part" if dataset.validation else "good samples left out in turn"
        return replace(base, dataset=dataset, cost=cost).updated(
            network=network,
            training={"false_alarm_rate": DEFAULT_FALSE_ALARM_RATE},
            reasons={
                "network": patches,
                "training": f"{size:,} of them, from good samples, are stored to compare with",
                "threshold": f"for {DEFAULT_FALSE_ALARM_RATE:.0%} false alarms on {source}",
            },
        )


def _load(trials: Trials) -> tuple[Candidate, Backbone | None]:
    """Load the data for a backbone if one suits it. Pictures are never cropped."""
    shape = stated = trials.stated_shape
    reason = "as asked" if stated else "as in the data"
    backbone = None
    if isinstance(inputs := trials.inputs(), ImageFiles):
        survey = survey_images(inputs)
        if not stated or stated[2:] == (3,):
            backbone = _backbone(trials, survey)
        if not stated:
            shape = _picture_shape(trials, backbone, survey)
            reason = resized_from(survey)
    base = load_in_shape(trials, shape, reason, backbone)
    if backbone:
        return base, backbone

    # Pictures in an array are known for what they are only once they are loaded.
    if trials.backbones.named:
        backbones.require_pictures(base.dataset.preprocessing, stated)
    are_pixels = base.dataset.train.dtype == np.uint8 and base.shape[2:] in ((1,), (3,))
    if trials.backbones.named or (shape is None and are_pixels and base.may_resize):
        survey = ImageSurvey(base.shape, True, [], False)
        if backbone := _backbone(trials, survey):
            shape = stated or _picture_shape(trials, backbone, survey)
            trials.explain("input", f"{format_shape(shape)} (resized whole for the backbone)")
            base = replace(base, dataset=trials.load(shape, backbone, base.data))
    return base, backbone


def _backbone(trials: Trials, survey: ImageSurvey) -> Backbone | None:
    """Return the backbone for such pictures, unless they are tiny or it cannot take them."""
    if math.prod(survey.shape[:2]) < backbones.THUMBNAIL_SIDE**2 and not trials.backbones.named:
        return None
    if not backbones.are_ordinary(survey):
        trials.reporter.notice("A backbone cannot take such pictures, so raw pixels are compared.")
        return None
    return next(iter(trials.backbones.available([BACKBONE])), None)


def _picture_shape(trials: Trials, backbone: Backbone | None, survey: ImageSurvey) -> Shape:
    """Return the largest input that the budget allows and that the pictures have the detail for."""
    sides = survey.shape[:2]
    if backbone is None:
        widening = max(1, NARROWEST * math.sqrt(max(sides) / min(sides)))
        return survey.shape_within(round(RAW_PICTURE_SIDE * widening))
    sizes = trials.source_sizes()
    own_side = math.sqrt(math.prod(sides))
    _, patch = _stages(backbone)
    *larger, least = SIDES[trials.effort]
    for side in (each for each in larger if each <= own_side):
        shape = _in_whole_patches(sides, side, patch)
        network, _ = _network(backbone, shape, sizes[0], trials.effort)
        if _cost(network, sizes[0], sum(sizes)) <= BUDGETS[trials.effort]:
            return shape
    return _in_whole_patches(sides, min(least, MAX_ENLARGED * own_side), patch)


def _in_whole_patches(sides: Shape, square_side: float, patch: int) -> Shape:
    """Return a shape with the proportions of `sides`, and about the area of a square."""
    own_side = math.sqrt(math.prod(sides))
    zoom = max(square_side / own_side, min(1, NARROWEST * square_side / min(sides)))
    zoom = min(zoom, patch * math.sqrt(MAX_PATCHES) / own_side)
    return (*(patch * max(1, round(zoom * side / patch)) for side in sides), 3)


def _stages(backbone: Backbone) -> tuple[dict[str, int], int]:
    """Return the stages to read, each with its pool size, and the side of a patch in pixels.

    Early stages see small faults and later ones see shapes. The last know too little of places.
    """
    names = list(backbone.architecture.stages)
    if backbone.architecture.token_norm:
        chosen = [names[max(0, len(names) * quarter // 4 - 1)] for quarter in (1, 2, 3)]
        return dict.fromkeys(chosen, 1), _stride(backbone, names[0])
    last_by_stride = {_stride(backbone, name): name for name in names}
    return {last_by_stride[8]: 2, last_by_stride[16]: 1}, 16


def _stride(backbone: Backbone, stage: str) -> int:
    layers = [{"type": "layer_norm", "from": stage}]
    network = network_of({"pretrained": backbone.name, "layers": layers})
    return round(backbone.input_shape[0] / network.output_shape[0])


def _network(
    backbone: Backbone | None, shape: Shape, count: int, effort: Effort
) -> tuple[Fields, str]:
    """Return the `network` section for `count` samples, and what its patches are in words."""
    network: Fields = {"input": list(shape)}
    layers: list[Fields] = []
    bank: Fields = {"type": "nearest"}
    if backbone:
        stages, _ = _stages(backbone)
        network["pretrained"] = backbone.name
        layers = _joined(stages)
        patches = f"patches from {', '.join(stages)} of {backbone.title}, normalised"
    elif len(shape) == 3:
        kernel = min(RAW_PATCH_SIDE, math.ceil(min(shape[:2]) / 2))
        bank |= {"kernel": kernel, "stride": math.ceil(kernel / 3)}
        patches = f"patches of {kernel} × {kernel} pixels"
    elif len(shape) == 2:
        kernel = max(1, min(math.ceil(shape[0] / 4), MAX_SIGNAL_PATCH // shape[1]))
        bank |= {"kernel": kernel, "stride": math.ceil(kernel / 16)}
        patches = f"stretches of {kernel:,} values"
    else:
        patches = "whole rows, standardised"
    network["layers"] = [*layers, bank]
    node = network_of(network).nodes[-1]
    room = min(MAX_BANK_SIZE, BANK_VALUES // node.parameters["bank"].shape[1])
    bank["size"] = min(count * node.output.size, max(BANK_SIZES[effort], room))
    return network, patches


def _joined(stages: dict[str, int]) -> list[Fields]:
    """Return layers that pool and normalise each stage, so that all count alike, and join them."""
    layers: list[Fields] = []
    for stage, size in stages.items():
        pool = [{"type": "mean_pool", "size": size}] if size > 1 else []
        first, *rest = [*pool, {"type": "layer_norm", "name": f"{stage}/normalised"}]
        layers += [first | {"from": stage}, *rest]
    first_name, *others = (layer["name"] for layer in layers if "name" in layer)
    return [*layers, {"type": "concat", "from": first_name, "with": others}] if others else layers


def _cost(section: Fields, training_count: int, total_count: int) -> float:
    """Return what a run costs: every sample runs once, and the bank is searched once more."""
    network = network_of(section)
    search = forward_cost(Network(network.nodes[-1:]))
    return total_count * forward_cost(network) + training_count * search
