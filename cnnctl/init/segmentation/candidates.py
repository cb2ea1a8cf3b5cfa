"""The two recipes, each at a size that the time allows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Shape
from cnnctl.data.config import Zoom
from cnnctl.data.loading import Dataset
from cnnctl.data.splits.split import Split
from cnnctl.init.draft import Draft, Fields
from cnnctl.init.segmentation.evidence import Evidence
from cnnctl.init.trials import rehearse, seconds_per_sample
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks.segmentation import networks as decoders
from cnnctl.tasks.segmentation.batches import MIN_TILES
from cnnctl.tasks.segmentation.geometry import WIDEST_FADE, spans, starts, usual_tile, zoomed_size
from cnnctl.training.plan import Plan

UNET_SIDE = 192
PATCH, TIMED_SIDE, MAX_PATCHES = 14, 224, 1600
ATTENTION_PATCHES = 2340
"""With so many, attention costs as much as the rest of the backbone."""
STAGES = ("blocks.5", "blocks.8", "blocks.11")
BEST_ZOOM, MIN_SIDE = 1.3, 84
"""A patch is coarse, so the backbone gains from pictures that are enlarged."""
BACKBONE_SHARE = 0.5
"""Of the time, what it may take to run on the training and the held-out pictures."""
MIRRORS = {None: 1, "horizontal": 2, "vertical": 2, "both": 4}


@dataclass(frozen=True)
class Candidate:
    title: str
    tile: Shape
    zoom: Zoom
    layers: list[Fields]
    augment: list[Fields]
    backbone: Backbone | None = None
    mirrors: int = 0
    """How often the backbone runs on each training tile."""
    backbone_seconds: tuple[float, float] = (0.0, 0.0)
    """For one tile, in training and in scoring."""

    @property
    def batch_size(self) -> int:
        return 8 if self.tile[0] * self.tile[1] < 150**2 else 4

    def tiles(self, part: Split | None, overlapping: bool = False) -> int:
        if part is None:
            return 0
        sizes = (zoomed_size(mask.size, self.zoom, self.tile) for mask in part.targets.values)
        along = spans if overlapping else starts
        return sum(len(along(h, self.tile[0])) * len(along(w, self.tile[1])) for h, w in sizes)

    def scored_tiles(self, dataset: Dataset) -> int:
        """When training has ended."""
        parts = dataset.validation, dataset.test, dataset.train.spread(2 * MIN_TILES)
        return sum(self.tiles(part, overlapping=True) for part in parts)

    def frozen_seconds(self, dataset: Dataset) -> float:
        training, scoring = self.backbone_seconds
        stored = self.tiles(dataset.train) * self.mirrors + 3 * MIN_TILES
        return stored * training + self.scored_tiles(dataset) * scoring

    def applied(self, draft: Draft, dataset: Dataset) -> tuple[Draft, Dataset]:
        """A draft with this recipe, and the data as loading it would give it."""
        network: Fields = {"input": list(self.tile), "layers": self.layers}
        form: Fields = {"shape": list(self.tile), "zoom": self.zoom}
        if self.backbone:
            network, standard = (
                {"pretrained": self.backbone.name} | network,
                self.backbone.pixel_standard,
            )
            white = dataset.preprocessing.white or 1
            form |= {"mean": [white * each for each in standard.mean]}
            form |= {"scale": [1 / (white * each) for each in standard.deviation]}
        data: Fields = {"zoom": self.zoom} if self.zoom != 1 else {}
        data |= {"augment": self.augment} if self.augment else {}
        training = {
            "batch_size": self.batch_size,
            "optimizer": {"type": "muon", "learning_rate": 0.005, "weight_decay": 0.1},
            "schedule": {"type": "one_cycle", "rise": 0.05},
        }
        return (
            replace(draft, network=network, data=draft.data | data, training=training),
            replace(dataset, preprocessing=dataset.preprocessing.model_copy(update=form)),
        )

    def plan(self, draft: Draft, dataset: Dataset, train: Split) -> Plan:
        """For these pictures alone."""
        alone = replace(dataset, train=train, validation=None, test=None)
        return rehearse(*self.applied(draft, alone)).plan


def plain_unet(dataset: Dataset, found: Evidence, zoom: float, stated: Shape | None) -> Candidate:
    form = dataset.preprocessing
    tile = stated or (*usual_tile(zoomed_size(found.size, zoom, ()), UNET_SIDE), form.shape[2])
    augment = _flips(found.flips)
    # Other angles and scales blur fine detail, which costs more than they give where flips vary it.
    if found.flips != "both":
        augment.append({"type": "resized_crop", "scale": [0.7, 1]})
    elif tile[0] == tile[1]:
        augment.append({"type": "rotation", "degrees": 180, "step": 90})
    augment += [{"type": "brightness", "amount": 0.1}, {"type": "contrast", "amount": 0.2}]
    return Candidate("a U-Net", tile, zoom, decoders.unet(tile, form.targets.outputs), augment)


def takes_decoder(backbone: Backbone) -> bool:
    architecture = backbone.architecture
    return bool(architecture.token_norm) and set(STAGES) <= set(architecture.stages)


def backbone_decoder(
    draft: Draft,
    dataset: Dataset,
    found: Evidence,
    backbone: Backbone,
    stated: Shape | None,
    seconds: float,
    backend: Backend,
) -> Candidate | None:
    """As large as the time allows. It gives up mirror images before the pictures' own detail."""
    layers = decoders.backbone_decoder(STAGES, dataset.preprocessing.targets.outputs)
    title = f"a decoder on {backbone.title}, frozen"
    timed = Candidate(title, (TIMED_SIDE, TIMED_SIDE, 3), "fit", layers, [], backbone)
    speeds = _speeds(timed.plan(draft, dataset, dataset.train.spread(2)), backend)
    side = math.sqrt(math.prod(found.size))
    zoom = min(max(BEST_ZOOM, TIMED_SIDE / side), 4)
    while side * zoom >= MIN_SIDE:
        zoom = float(f"{zoom:.3g}")
        size = zoomed_size(found.size, zoom, ())
        tile = stated or (*_backbone_tile(size), 3)
        fits = found.is_varied and tile[0] >= size[0] and tile[1] >= size[1]
        cost = _cost(tile) / _cost(timed.tile)
        sized = replace(
            timed,
            tile=tile,
            zoom="fit" if fits else zoom,
            backbone_seconds=(speeds[0] * cost, speeds[1] * cost),
        )
        for flips in (found.flips, found.flips and found.flips.replace("both", "horizontal"), None):
            sized = replace(sized, augment=_flips(flips), mirrors=MIRRORS[flips])
            if sized.frozen_seconds(dataset) <= BACKBONE_SHARE * seconds:
                return sized
            if zoom > 1 and sized.mirrors == 2:
                break
        zoom *= 0.94
    return None


def _flips(direction: str | None) -> list[Fields]:
    return [{"type": "flip", "direction": direction}] if direction else []


def _speeds(plan: Plan, backend: Backend) -> list[float]:
    """The backbone's seconds for a tile, at training's precision and at scoring's."""
    split = plan.spec.network.split_maps()
    assert split is not None
    exact = replace(plan, training=plan.training.model_copy(update={"precision": "float32"}))
    return [seconds_per_sample(each, split[0], backend) for each in (plan, exact)]


def _cost(tile: Shape) -> float:
    patches = tile[0] * tile[1] / PATCH**2
    return patches * (1 + patches / ATTENTION_PATCHES)


def _backbone_tile(size: Shape) -> Shape:
    """The picture in whole patches, cut into as few overlapping pieces as keep attention cheap."""
    pieces = np.ones(2, int)
    while True:
        patches = -(-(size + (pieces - 1) * WIDEST_FADE) // (pieces * PATCH))
        if patches.prod() <= MAX_PATCHES:
            return tuple((PATCH * patches).tolist())
        pieces[patches.argmax()] += 1
