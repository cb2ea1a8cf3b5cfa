"""The recipe for anomaly detection. With no faults to try anything on, it goes by rule."""

import math

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.config.whole import Config
from cnnctl.core.arrays import Shape, format_shape
from cnnctl.core.reporter import Reporter
from cnnctl.data.config import DataConfig
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.survey import ImageSurvey, survey_images
from cnnctl.data.loading import Dataset
from cnnctl.data.opening import open_source
from cnnctl.init import pretrained
from cnnctl.init.draft import Draft, Fields
from cnnctl.init.trials import TIMED_SAMPLES, seconds_per_sample
from cnnctl.metrics.threshold import min_samples_for_rate
from cnnctl.network.config import NetworkConfig
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.runs.without_data import random_split, spec_without_data
from cnnctl.training.config import DEFAULT_FALSE_ALARM_RATE

SECONDS = {"quick": 15.0, "normal": 80.0, "best": 600.0}
SIDES = {"quick": (252, 168), "normal": (448, 336, 252), "best": (672, 448, 336, 252)}
"""Of a square with the input's area. The last is taken however long that takes."""
MAX_ENLARGED = 4
NARROWEST = 0.5
"""The least that a long picture's short side may be, as a share of that square's."""
MAX_PATCHES = 2500
PLAIN_SIDE, PLAIN_KERNEL = 128, 12
"""Without a backbone."""
LONGEST_STRETCH = 2048
"""Of a signal, in values of all its channels."""
BANK = {"quick": 2560, "normal": 5120, "best": 12_800}
BANK_VALUES = 2_000_000
"""Patches of few values, as a table's rows are, may be many more."""
MAX_BANKED = 51_200
LATEST_SHARE = 0.2


def picture_shape(
    draft: Draft, images: ImageFiles, stated: Shape | None, backend: Backend
) -> tuple[Shape, str]:
    """Pictures keep their proportions and all their area, since a fault may be anywhere."""
    found = survey_images(images)
    if not stated or stated[2:] == (3,):
        draft.backbone = _backbone(draft, found)
    if stated:
        return stated, "as asked"
    if draft.backbone:
        shape = _affordable_shape(draft, draft.backbone, found.shape, backend)
    else:
        longer, shorter = max(found.shape[:2]), min(found.shape[:2])
        shape = found.shape_within(
            round(PLAIN_SIDE * max(1, NARROWEST * (longer / shorter) ** 0.5))
        )
    return shape, f"resized whole from about {found.shape[0]} × {found.shape[1]}"


def choose(draft: Draft, dataset: Dataset, backend: Backend) -> None:
    """Pictures in files have their backbone by now; those in arrays may still get one."""
    shape, count = dataset.preprocessing.input_shape, len(dataset.train)
    are_pixels = dataset.train.dtype == np.uint8 and shape[2:] in ((1,), (3,))
    if are_pixels and draft.may_resize and not dataset.preprocessing.resize:
        draft.backbone = _backbone(draft, ImageSurvey(shape, True, [], False))
        if draft.backbone:
            shape = _affordable_shape(draft, draft.backbone, shape, backend)
            draft.explain("input", f"{format_shape(shape)} (resized whole for the backbone)")
            dataset = draft.reload(shape)
    for other in draft.named_backbones[1:]:
        draft.explain("not tried", f"{other.title}, as there are no faults to compare backbones on")
    is_ordered = dataset.config.split == "ordered" and not dataset.validation
    if is_ordered and LATEST_SHARE * count >= min_samples_for_rate(DEFAULT_FALSE_ALARM_RATE):
        # Neighbours in time would vouch for each other.
        draft.data["validation_rate"] = LATEST_SHARE
        dataset = draft.reload(shape)
    draft.network, kind = _network(draft, shape, len(dataset.train))
    others = sum(len(part) for part in (dataset.validation, dataset.test) if part)
    draft.seconds = _seconds(draft.network, len(dataset.train), others, backend)
    if dataset.preprocessing.columns and len(shape) == 1:
        del draft.network["input"]  # another split can meet other categories
    draft.training["false_alarm_rate"] = DEFAULT_FALSE_ALARM_RATE
    draft.explain("network", kind)
    size = draft.network["layers"][-1]["size"]
    draft.explain("training", f"a bank of {size:,} of them, from good samples; no gradients")
    source = "the validation part" if dataset.validation else "good samples left out in turn"
    draft.explain("threshold", f"for {DEFAULT_FALSE_ALARM_RATE:.0%} false alarms on {source}")


def _backbone(draft: Draft, found: ImageSurvey) -> Backbone | None:
    """However many the pictures are, and however narrow: nothing else could learn from them."""
    if math.prod(found.shape[:2]) < pretrained.THUMBNAIL_SIDE**2 and not draft.named_backbones:
        return None
    if not pretrained.are_ordinary(found):
        draft.reporter.notice("A backbone cannot take such pictures, so raw pixels are compared.")
        return None
    return pretrained.first_backbone(draft, pretrained.FOR_PATCHES)


def _affordable_shape(draft: Draft, backbone: Backbone, own: Shape, backend: Backend) -> Shape:
    """The largest that this machine has the time for, and that the pictures have the detail for."""
    config, counts = DataConfig.model_validate(draft.data_section()), list[int]()
    for source in filter(None, (config.train, config.test)):
        counts += map(len, open_source(source, draft.kind.targets, Reporter()).parts.values())
    area_side, cell = math.sqrt(own[0] * own[1]), _stages(backbone)[1]
    *larger, least = SIDES[draft.effort]
    for side in (each for each in larger if each <= area_side):
        network = _network(draft, shape := _in_cells(own, side, cell), counts[0])[0]
        if _seconds(network, counts[0], sum(counts[1:]), backend) <= SECONDS[draft.effort]:
            return shape
    return _in_cells(own, min(least, MAX_ENLARGED * area_side), cell)


def _in_cells(own: Shape, side: float, cell: int) -> Shape:
    area_side = math.sqrt(own[0] * own[1])
    factor = max(side / area_side, min(1, NARROWEST * side / min(own[:2])))
    factor = min(factor, cell * math.sqrt(MAX_PATCHES) / area_side)
    return (*(cell * max(1, round(factor * each / cell)) for each in own[:2]), 3)


def _stages(backbone: Backbone) -> tuple[dict[str, int], int]:
    """Those to read, with how many of their places span a patch; and its side in pixels.

    Early stages see small faults and later ones see shapes. The last know too little of places.
    """
    names = list(backbone.architecture.stages)
    if backbone.architecture.token_norm:
        chosen = [names[max(0, len(names) * quarter // 4 - 1)] for quarter in (1, 2, 3)]
        return dict.fromkeys(chosen, 1), _stride(backbone, names[0])
    last = {_stride(backbone, name): name for name in names}
    return {last[8]: 2, last[16]: 1}, 16


def _stride(backbone: Backbone, stage: str) -> int:
    layers = [{"type": "layer_norm", "from": stage}]
    config = NetworkConfig.model_validate({"pretrained": backbone.name, "layers": layers})
    return round(backbone.input_shape[0] / backbone.network(config).output_shape[0])


def _network(draft: Draft, shape: Shape, count: int) -> tuple[Fields, str]:
    """And what its patches are, in words."""
    network: Fields = {"input": list(shape)}
    layers: list[Fields] = []
    last: Fields = {"type": "nearest"}
    if draft.backbone:
        network["pretrained"], stages = draft.backbone.name, _stages(draft.backbone)[0]
        kind = f"patches from {', '.join(stages)} of {draft.backbone.title}, normalised"
        layers = _joined(stages)
    elif len(shape) == 3:
        kernel = min(PLAIN_KERNEL, -(-min(shape[:2]) // 2))
        last |= {"kernel": kernel, "stride": -(-kernel // 3)}
        kind = f"patches of {kernel} × {kernel} pixels"
    elif len(shape) == 2:
        kernel = max(1, min(-(-shape[0] // 4), LONGEST_STRETCH // shape[1]))
        last |= {"kernel": kernel, "stride": -(-kernel // 16)}
        kind = f"stretches of {kernel:,} values"
    else:
        kind = "whole rows, standardised"
    network["layers"] = [*layers, last]
    node = spec_without_data(_config(network)).network.nodes[-1]
    room = min(MAX_BANKED, BANK_VALUES // node.parameters["bank"].shape[1])
    last["size"] = min(count * node.output.size, max(BANK[draft.effort], room))
    return network, kind


def _joined(stages: dict[str, int]) -> list[Fields]:
    """Each stage is normalised, so that all count alike."""
    layers: list[Fields] = []
    for stage, span in stages.items():
        pool = [{"type": "mean_pool", "size": span}] if span > 1 else []
        first, *rest = [*pool, {"type": "layer_norm", "name": f"{stage}/normalised"}]
        layers += [first | {"from": stage}, *rest]
    first_name, *others = (layer["name"] for layer in layers if "name" in layer)
    return [*layers, {"type": "concat", "from": first_name, "with": others}] if others else layers


def _config(network: Fields) -> Config:
    return Config.model_validate({"task": "anomaly", "network": network})


def _seconds(network: Fields, training: int, others: int, backend: Backend) -> float:
    """Every sample runs once, and choosing the bank searches the training samples once more."""
    config = _config(network)
    spec = spec_without_data(config)
    plan = config.kind.make_plan(spec, config.training, random_split(spec, TIMED_SAMPLES))
    flops = [node.flops for node in spec.network.nodes]
    runs = training * (1 + flops[-1] / sum(flops)) + others
    return runs * seconds_per_sample(plan, spec.network, backend)
