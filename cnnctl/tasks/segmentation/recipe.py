"""How `cnnctl init` chooses between two candidate configs: a U-Net, or a backbone's decoder."""

import math
from dataclasses import replace

from cnnctl.core.arrays import format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted, listing
from cnnctl.data.loading import Dataset
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks.recipes import backbones
from cnnctl.tasks.recipes.base import Candidate, Recipe, Trials
from cnnctl.tasks.recipes.settings import rounded
from cnnctl.tasks.segmentation import candidates
from cnnctl.tasks.segmentation.candidates import PATCH, fixed_cost, tile_cost, tile_count
from cnnctl.tasks.segmentation.instances import touching_classes
from cnnctl.tasks.segmentation.mask_traits import MaskTraits, mask_traits
from cnnctl.tasks.segmentation.targets import masks_of
from cnnctl.tasks.tiling.geometry import zoomed_size

BACKBONE = backbones.DINOV2
BUDGET_PER_ROOT = 16.5e12
"""Trials and training get these multiplications, times the root of the training megapixels."""
MAX_BUDGET = 126e12
EFFORT_FACTORS = {"quick": 0.2, "normal": 1.0, "best": 4.0}
BACKBONE_SHARE = 0.5
"""The share of the budget that running the backbone may take."""
TRIAL_SHARE = 0.04
MAX_TRIAL_COST = 2e12
MIN_TRIAL_STEPS = 5
TELLING_STEPS = 60
"""Fewer steps say little of a U-Net, so its trial may cost three times its share to reach them."""
TRIAL_PICTURES = (48, 12)
"""A trial learns from the first number of pictures, and is scored on the second."""
TRIAL_PICTURE_PIXELS = 200_000
"""If pictures have more pixels than this, a trial takes fewer of them."""
MIN_GROUPS_TO_TRY = 5
HEAD_START = 0.1
"""The lead in mean IoU that the backbone needs, since a U-Net gains far more after a trial."""
MIN_STEPS = 40
MIN_EPOCHS = 8
MAX_EPOCHS = 400


class SegmentationRecipe(Recipe):
    """Tries both models briefly, and trains the better one for as long as the budget allows."""

    def choose(self, trials: Trials) -> Candidate:
        search = _Search(trials, _with_borders(trials.load(trials.stated_shape), trials))
        return _with_length(search.best(), search.budget - trials.spent, search.traits)


class _Search:
    """The choice between the two models for one data set."""

    def __init__(self, trials: Trials, dataset: Dataset) -> None:
        self._trials = trials
        self._dataset = dataset
        self._named = _named_backbone(trials, dataset)
        self.traits = mask_traits(dataset.train)
        megapixels = masks_of(dataset.train).pixel_counts.sum() / 1e6
        usual = min(BUDGET_PER_ROOT * math.sqrt(megapixels), MAX_BUDGET)
        self.budget: float = EFFORT_FACTORS[trials.effort] * usual
        self._trial_cost = min(TRIAL_SHARE * self.budget, MAX_TRIAL_COST)

    def best(self) -> Candidate:
        """Return the decoder if it wins its trial clearly, and else the U-Net."""
        trials = self._trials
        unet = self._unet()
        if reason := self._against_backbone(unet):
            trials.explain("not tried", f"a pretrained backbone, {reason}")
            return unet
        steps = self._trial_steps(unet)
        to_beat = self._try(unet, max(steps, min(TELLING_STEPS, 3 * steps))) + HEAD_START
        if to_beat >= 1:
            trials.explain("not tried", "a pretrained backbone, as little is left to gain")
            return unet
        backbone = self._named or next(iter(trials.backbones.available([BACKBONE])), None)
        if backbone is None:
            trials.explain("not tried", "a pretrained backbone, as none is at hand offline")
            return unet
        allowed = BACKBONE_SHARE * (self.budget - 4 * self._trial_cost)
        decoder = candidates.decoder(
            self._dataset, self.traits, backbone, trials.stated_shape, allowed
        )
        if decoder is None:
            trials.explain("not tried", "a pretrained backbone, which needs a higher --effort")
            return unet
        # Without flips, the trial runs the backbone only once on each tile.
        score = self._try(decoder.updated(data={"augment": []}), self._trial_steps(decoder))
        return decoder if score > to_beat else unet

    def _unet(self) -> Candidate:
        """Return a U-Net at the pictures' own size, or smaller for more epochs if objects allow."""
        traits = self.traits
        full = candidates.unet(self._dataset, traits, 1.0, self._trials.stated_shape)
        epochs = self.budget / (tile_cost(full) * tile_count(full, self._dataset.train))
        if traits.is_thin or epochs >= MIN_EPOCHS or max(traits.size) <= max(full.shape):
            return full
        zoom = max(math.sqrt(epochs / MIN_EPOCHS), max(full.shape) / max(traits.size), 0.01)
        zoom = max(zoom, traits.min_zoom)
        return candidates.unet(self._dataset, traits, round(zoom, 2), self._trials.stated_shape)

    def _against_backbone(self, unet: Candidate) -> str | None:
        """Return the reason not to try a backbone, if there is one."""
        has_8_bits = backbones.has_8_bits(self._dataset.preprocessing)
        stated = self._trials.stated_shape
        reasons = {
            "as --backbone allows none": not self._trials.backbones.allows_any,
            "whose patches are too coarse for such thin regions": self.traits.is_thin,
            "which knows only pictures of 8 bits": not has_8_bits,
            "on such small pictures": min(self.traits.size) < 2 * backbones.THUMBNAIL_SIDE,
            "with so few pictures to judge it on": unet.group_count < MIN_GROUPS_TO_TRY,
            f"which takes colour tiles in steps of {PATCH}": stated
            and (stated[2] != 3 or stated[0] % PATCH or stated[1] % PATCH),
        }
        return next((text for text, holds in reasons.items() if holds), None)

    def _trial_steps(self, candidate: Candidate) -> int:
        step_cost = tile_cost(candidate) * candidate.training["batch_size"]
        return max(MIN_TRIAL_STEPS, int(self._trial_cost / step_cost))

    def _try(self, candidate: Candidate, steps: int) -> float:
        """Train a candidate on a few pictures, and return its mean IoU on a few others."""
        share = min(1, TRIAL_PICTURE_PIXELS / math.prod(self.traits.size))
        training, held_out = (
            replace(self._dataset.train, rows=rows).spread(max(2, round(share * count)))
            for rows, count in zip(self._trials.folds(candidate)[0], TRIAL_PICTURES, strict=True)
        )
        evaluator = self._trials.train(candidate.updated(training={"iterations": steps}), training)
        score = evaluator.metrics.compute(evaluator.measure(held_out).state)["mean_iou"]
        self._trials.explain(
            "tried",
            f"{candidate.reasons['network']}, for {counted(steps, 'step')}: mean IoU {score:.3f} "
            f"on {counted(len(held_out), 'held-out picture')}",
        )
        return float(score)


def _with_borders(dataset: Dataset, trials: Trials) -> Dataset:
    """Return the data with borders for the classes whose objects touch in the training masks."""
    masks, targets = masks_of(dataset.train), dataset.preprocessing.targets
    if not (borders := touching_classes(list(masks.values), masks.coding)):
        return dataset
    names = listing([f"“{targets.names[label]}”" for label in borders])
    trials.explain("borders", f"learnt for {names}, so that touching ones are counted apart")
    coding = masks.coding.model_copy(update={"borders": borders})
    targets = targets.model_copy(update={"masks": coding})
    preprocessing = dataset.preprocessing.model_copy(update={"targets": targets})
    return replace(dataset, preprocessing=preprocessing)


def _named_backbone(trials: Trials, dataset: Dataset) -> Backbone | None:
    """Return the first DINOv2 that `--backbone` names, since the decoder reads its stages."""
    if not (named := trials.backbones.named):
        return None
    backbones.require_pictures(dataset.preprocessing, trials.stated_shape)
    fitting = [
        each
        for each in named
        if each.architecture.token_norm and set(candidates.STAGES) <= set(each.architecture.stages)
    ]
    if not fitting:
        message = f"segmentation builds only on DINOv2; name {BACKBONE}, or leave it out"
        raise InputError(message, place=backbones.OPTION)
    for other in named:
        if other is not fitting[0]:
            trials.explain("not tried", f"{other.title}, as segmentation tries one DINOv2")
    return fitting[0]


def _with_length(candidate: Candidate, budget: float, traits: MaskTraits) -> Candidate:
    """Return the candidate with as many steps as the budget allows, and with its reasons."""
    tiles = tile_count(candidate, candidate.dataset.train)
    per_epoch = math.ceil(tiles / candidate.training["batch_size"])
    fixed = fixed_cost(candidate)
    epoch_cost = tiles * tile_cost(candidate)
    epochs = max(min((budget - fixed) / epoch_cost, MAX_EPOCHS), MIN_STEPS / per_epoch)
    # Rounding few epochs down would leave much of the budget unused.
    unit, length = ("epoch", epochs) if epochs >= 20 else ("iteration", epochs * per_epoch)
    count = int(rounded(length, digits=3))
    zoom = candidate.data.get("zoom", 1)
    sizes = {"fit": "stretched to one tile", 1: "at their own size"}
    size = sizes.get(zoom, f"at {zoom} times their size")
    shrunk = zoomed_size(traits.size, zoom, candidate.shape)[0] / traits.size[0]
    if shrunk < 1:
        size += f", so that a small object has about {shrunk * traits.small:.0f} pixels"
    steps = [step["type"] for step in candidate.data.get("augment", [])]
    return replace(
        candidate,
        training={f"{unit}s": count} | candidate.training,
        reasons={
            "input": f"tiles of {format_shape(candidate.shape)}, from pictures {size}",
            **candidate.reasons,
            "training": f"{counted(count, unit)} of Muon on cross entropy plus Dice",
            "augmentation": listing(steps) or "none",
        },
        cost=fixed + epochs * epoch_cost if "pretrained" in candidate.network else None,
    )
