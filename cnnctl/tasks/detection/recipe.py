"""How `cnnctl init` chooses a detector: the best backbones and the largest zoom that fit a budget.

It runs no trials, since one long enough to tell two detectors apart would take most of the budget.
Costs are in multiplications.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cnnctl.core.arrays import format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted
from cnnctl.data.loading import Dataset
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks.detection.batches import WATCHED_TILES
from cnnctl.tasks.detection.evaluation import scored_training
from cnnctl.tasks.detection.networks import detector
from cnnctl.tasks.detection.sizing import BoxSizes, Sizing
from cnnctl.tasks.detection.targets import boxes_of
from cnnctl.tasks.recipes import backbones
from cnnctl.tasks.recipes.backbones import CONVNEXT, DINOV2, EFFICIENTNET
from cnnctl.tasks.recipes.base import Candidate, Effort, Fields, Recipe, Trials
from cnnctl.tasks.recipes.costs import FLOAT32_FACTOR, TRAINING_FACTOR, forward_cost, network_of

BUDGETS = {"quick": 30e12, "normal": 130e12, "best": 520e12}
BFLOAT16_GAIN = 2
"""A processor with bfloat16 does this many times the work in the same time, and so is given it."""
LONGEST_SIDES = {"quick": 448, "normal": 560, "best": 728}
"""The largest side, as the root of an area, at which a picture is seen whole."""
CHOICES = ((DINOV2, CONVNEXT), (CONVNEXT,), (EFFICIENTNET,))
"""The backbones to build on, from the most accurate to the cheapest."""
SMALL_SIDES = (48, 40, 32, 28, 24, 20)
"""The sides in pixels at which small objects may be seen, from the best to the cheapest."""
LAST_SMALL_SIDES = (17, 14)
FIXED_SHARE = 0.65
"""The share of the budget that the backbones and the final scores may take."""
ENOUGH_TILES = {"quick": 250, "normal": 650, "best": 900}
"""A backbone is affordable if it can run on this many tiles, or twice on each picture."""
MAX_ROUNDS = 4
"""More views of each picture than this add little."""
MAX_STORED_VALUES = {"quick": 2e9, "normal": 4e9, "best": 12e9}
"""The frozen maps take a byte for each value, in memory or in a temporary file."""
TRAINING = {
    "batch_size": 4,
    "optimizer": {"type": "muon", "learning_rate": 0.007, "weight_decay": 0.1},
    "schedule": {"type": "one_cycle", "rise": 0.05},
    "precision": "auto",
}
MIN_EPOCHS = 3
MAX_EPOCHS = {"quick": 10, "normal": 24, "best": 100}
SCRATCH_FACTOR = 10
"""A network without a backbone gets this many times as many epochs."""
VALIDATION_RATE, VALIDATION_PICTURES = 0.1, 50
"""The threshold is chosen on this share of the training pictures, or on this many if fewer."""
MIN_TO_VALIDATE = 20
HANDED = re.compile(r"left|right|clockwise|^\w$", re.IGNORECASE)
"""Class names that a mirror would falsify: directions, digits and letters."""


@dataclass(frozen=True)
class _Design:
    """Some backbones at one zoom, with what they cost on a data set."""

    dataset: Dataset
    backbones: Sequence[Backbone]
    sizing: Sizing
    effort: Effort
    budget: float

    @cached_property
    def network(self) -> Fields:
        preprocessing = self.dataset.preprocessing
        tile = (*self.sizing.tile, 3 if self.backbones else preprocessing.shape[2])
        return detector(self.backbones, tile, preprocessing.targets.outputs)

    @cached_property
    def _costs(self) -> tuple[float, float, int]:
        """A tile's forward cost in the frozen layers and in the others, and the values between."""
        network = network_of(self.network)
        if not (cut := network.split_maps()):
            return 0, forward_cost(network), 0
        frozen, head = cut
        return forward_cost(frozen), forward_cost(head), sum(value.size for value in head.given)

    @cached_property
    def cover(self) -> int:
        """The number of tiles that show each training picture once."""
        return self.sizing.tile_count(boxes_of(self.dataset.train))

    @cached_property
    def _scoring_cost(self) -> float:
        dataset, (frozen, head, _) = self.dataset, self._costs
        scored = scored_training(dataset.train, *self.sizing[:2]), dataset.validation, dataset.test
        tiles = sum(self.sizing.tile_count(boxes_of(split)) for split in scored if split)
        return FLOAT32_FACTOR * tiles * (frozen + head) + 2 * WATCHED_TILES * frozen

    @property
    def affordable_tiles(self) -> int:
        """The number of tiles on which the backbones can run."""
        frozen, _, values = self._costs
        if not frozen:
            return self.cover
        spare = FIXED_SHARE * self.budget - self._scoring_cost
        stored = MAX_STORED_VALUES[self.effort] / values
        return int(min(spare / frozen, stored, MAX_ROUNDS * self.cover))

    def length(self, tiles: int) -> tuple[int, float]:
        """Return the epochs that the budget leaves for so many tiles, and the whole run's cost."""
        frozen, head, _ = self._costs
        fixed, epoch = self._scoring_cost + tiles * frozen, tiles * TRAINING_FACTOR * head
        most = MAX_EPOCHS[self.effort] * (1 if frozen else SCRATCH_FACTOR)
        epochs = min(max(round((self.budget - fixed) / epoch), MIN_EPOCHS), most)
        return epochs, fixed + epochs * epoch


class DetectionRecipe(Recipe):
    """Takes the first design on whose backbones enough tiles can run."""

    def choose(self, trials: Trials) -> Candidate:
        dataset, data = trials.load(None), Fields()
        if not dataset.validation and len(dataset.train) >= MIN_TO_VALIDATE:
            rate = min(VALIDATION_RATE, VALIDATION_PICTURES / len(dataset.train))
            data["validation_rate"] = float(f"{rate:.1g}")
            dataset = trials.load(None, data=data)
        for design in _designs(trials, dataset):
            enough = min(ENOUGH_TILES[trials.effort], 2 * design.cover)
            if design.affordable_tiles >= enough:
                break
        tiles = max(design.affordable_tiles, enough)
        data |= {"zoom": design.sizing.zoom}
        first = design.backbones[0] if design.backbones else None
        loaded = trials.load(tuple(design.network["input"]), first, data)
        return _candidate(replace(design, dataset=loaded), data, tiles)


def _designs(trials: Trials, dataset: Dataset) -> Iterator[_Design]:
    """Yield the designs from the most accurate to the cheapest. Backbones are fetched as needed."""
    targets = boxes_of(dataset.train)
    if not any(map(len, targets.values)):
        raise InputError("the training pictures have no boxes to learn from")
    sizes, longest = BoxSizes.of(targets), LONGEST_SIDES[trials.effort]
    budget = BUDGETS[trials.effort] * (BFLOAT16_GAIN if trials.has_bfloat16 else 1)
    chosen: Sequence[Backbone] = ()

    def at(sides: Sequence[int]) -> Iterator[_Design]:
        sizings = (sizes.sizing(side, longest, trials.stated_shape) for side in sides)
        for sizing in dict.fromkeys(sizings):
            yield _Design(dataset, chosen, sizing, trials.effort, budget)

    if named := trials.backbones.named:
        backbones.require_pictures(dataset.preprocessing, trials.stated_shape)
        if named[2:]:
            raise InputError("a detector builds on one backbone or two", place=backbones.OPTION)
        chosen = named
    elif backbones.has_8_bits(dataset.preprocessing):
        for names in CHOICES:
            if len(found := trials.backbones.available(names)) == len(names):
                chosen = found
                yield from at(SMALL_SIDES)
    yield from at((*SMALL_SIDES, *LAST_SMALL_SIDES))


def _candidate(design: _Design, data: Fields, tiles: int) -> Candidate:
    """Return the design's config, with the reasons for it."""
    (zoom, _, small), names = design.sizing, design.dataset.preprocessing.targets.names
    epochs, cost = design.length(tiles)
    handed = next(filter(HANDED.search, names), None)
    augment: list[Fields] = [] if handed else [{"type": "flip"}]
    augment.append({"type": "mosaic", "tiles": tiles})
    seen = "whole pictures, stretched" if zoom == "fit" else f"tiles, at {zoom} times their size"
    titles = " and ".join(backbone.title for backbone in design.backbones)
    return Candidate(
        design.dataset,
        data | {"augment": augment},
        design.network,
        {"epochs": epochs, **TRAINING},
        {
            "input": f"{format_shape(design.network['input'])}: {seen}, so that a small object "
            f"has about {small:.0f} pixels",
            "network": f"a detector on {titles}, frozen" if titles else "a detector from scratch",
            "training": f"{counted(epochs, 'epoch')} of Muon over {counted(tiles, 'mosaic')}",
            "augmentation": "mosaics (rescaled pictures, side by side)"
            + (f', never mirrored because of the class "{handed}"' if handed else ", and flips"),
        },
        cost=cost if titles else None,
    )
