"""Trying the recipes on the training part, and fitting the better one to the time."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.ranks import ALONE
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.loading import Dataset
from cnnctl.data.splits.split import Split
from cnnctl.init import pretrained
from cnnctl.init.draft import Draft
from cnnctl.init.segmentation.candidates import (
    PATCH,
    Candidate,
    backbone_decoder,
    plain_unet,
    takes_decoder,
)
from cnnctl.init.segmentation.evidence import gather_evidence
from cnnctl.init.trials import FOLDS, trial_splitter
from cnnctl.runs.starting_weights import starting_weights
from cnnctl.tasks.segmentation.batches import WATCHED_SHARE
from cnnctl.tasks.segmentation.targets import masks_of
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan
from cnnctl.training.state import TrainState
from cnnctl.training.stepper import Stepper

BACKBONE = "facebook/dinov2-small"
SECONDS_PER_ROOT, MAX_SECONDS = 55.0, 420.0
"""For trials and training together, by the root of the training part's megapixels."""
EFFORTS = {"quick": 0.2, "normal": 1.0, "best": 4.0}
TRIAL_SHARE, LONGEST_TRIAL = 0.04, 7.0
TRIED_TILES, JUDGED_TILES = 48, 12
HEAD_START = 0.1
"""The lead in mean IoU that the backbone needs, since a U-Net gains far more after a trial."""
MIN_STEPS, MIN_EPOCHS, MAX_EPOCHS = 40, 8, 400
SCORING_COST = 0.6
"""What scoring a tile costs, beside training on it."""
TIMED_STEPS = 5
TELLING_STEPS = 60
"""Fewer say little of a network that starts from nothing, so its trial may run over for them."""


class Trial(NamedTuple):
    candidate: Candidate
    tile_seconds: float
    """To train on one tile once."""
    score: float = math.nan


def choose(draft: Draft, dataset: Dataset, stated: Shape | None, backend: Backend) -> Dataset:
    """Gives the data as the recipe takes it."""
    megapixels = masks_of(dataset.train).pixel_counts.sum() / 1e6
    seconds = EFFORTS[draft.effort] * min(SECONDS_PER_ROOT * math.sqrt(megapixels), MAX_SECONDS)
    search = _Search(draft, dataset, stated, backend, seconds)
    best = search.best()
    candidate, tiles = best.candidate, best.candidate.tiles(dataset.train)
    fixed = candidate.frozen_seconds(dataset)
    fixed += SCORING_COST * best.tile_seconds * candidate.scored_tiles(dataset)
    epoch_seconds = best.tile_seconds * tiles * (1 + WATCHED_SHARE * SCORING_COST)
    per_epoch = -(-tiles // candidate.batch_size)
    epochs = max(min((search.left - fixed) / epoch_seconds, MAX_EPOCHS), MIN_STEPS / per_epoch)
    chosen, dataset = candidate.applied(draft, dataset)
    draft.data, draft.network = chosen.data, chosen.network
    draft.seconds = fixed + epochs * epoch_seconds
    # Rounding few epochs down would leave much of the time unused.
    unit, length = ("epoch", epochs) if epochs >= 20 else ("iteration", epochs * per_epoch)
    count = int(float(f"{length:.3g}"))
    draft.training = {f"{unit}s": count} | chosen.training
    sizes = {"fit": "stretched to one tile", 1: "at their own size"}
    size = sizes.get(candidate.zoom, f"at {candidate.zoom} times their size")
    draft.explain("input", f"tiles of {format_shape(candidate.tile)}, from pictures {size}")
    draft.explain("network", candidate.title)
    draft.explain("training", f"{counted(count, unit)} of Muon on cross entropy plus Dice")
    draft.explain("augmentation", listing([step["type"] for step in candidate.augment]) or "none")
    return dataset


def _backbone_name(draft: Draft, dataset: Dataset, stated: Shape | None) -> str:
    """The decoder is built for DINOv2's stages, so it takes the first named one that has them."""
    if not draft.named_backbones:
        return BACKBONE
    pretrained.require_pictures(draft, dataset.preprocessing, stated)
    fitting = filter(takes_decoder, draft.named_backbones)
    if not (chosen := next(fitting, None)):
        message = f"segmentation builds only on DINOv2; name {BACKBONE}, or leave it out"
        raise InputError(message, place=pretrained.OPTION)
    for other in draft.named_backbones:
        if other is not chosen:
            draft.explain("not tried", f"{other.title}, as segmentation tries one DINOv2")
    return chosen.name


class _Search:
    def __init__(
        self, draft: Draft, dataset: Dataset, stated: Shape | None, backend: Backend, seconds: float
    ) -> None:
        self._draft, self._dataset, self._stated, self._backend = draft, dataset, stated, backend
        self._end = time.monotonic() + seconds
        self._trial_seconds = min(TRIAL_SHARE * seconds, LONGEST_TRIAL)
        self._backbone_name = _backbone_name(draft, dataset, stated)
        self._found = gather_evidence(dataset.train)

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def best(self) -> Trial:
        unet, draft, train = self._unet(), self._draft, self._dataset.train
        decoder = self._decoder()
        if isinstance(decoder, str):
            draft.explain("not tried", f"a pretrained backbone, {decoder}")
            return unet
        rows = trial_splitter(draft, train).k_fold(train.rows, FOLDS)[0]
        per_picture = decoder.tiles(train) / len(train)
        inner, outer = (
            replace(train, rows=each).spread(max(2, round(most / per_picture)))
            for each, most in zip(rows, (TRIED_TILES, JUDGED_TILES), strict=True)
        )
        plain = self._try(unet.candidate, inner, outer)
        if plain.score + HEAD_START >= 1:
            draft.explain("not tried", "a pretrained backbone, as little is left to gain")
            return plain
        frozen = self._try(decoder, inner, outer)
        return frozen if frozen.score > plain.score + HEAD_START else plain

    def _unet(self) -> Trial:
        """At the pictures' own size, unless that leaves too few epochs for what is not thin."""
        dataset, found = self._dataset, self._found
        trial = self._timed(plain_unet(dataset, found, 1.0, self._stated))
        epochs = max(self.left, 0) / (trial.tile_seconds * trial.candidate.tiles(dataset.train))
        if found.is_thin or epochs >= MIN_EPOCHS or max(found.size) <= max(trial.candidate.tile):
            return trial
        zoom = max(math.sqrt(epochs / MIN_EPOCHS), max(trial.candidate.tile) / max(found.size))
        return self._timed(plain_unet(dataset, found, max(round(zoom, 2), 0.01), self._stated))

    def _decoder(self) -> Candidate | str:
        """Or else why it is not tried."""
        draft, dataset, stated = self._draft, self._dataset, self._stated
        form = dataset.preprocessing
        reasons = {
            "whose patches are too coarse for such thin regions": self._found.is_thin,
            "which knows only pictures of 8 bits": form.bands or form.white != 255,
            "on such small pictures": min(self._found.size) < 2 * pretrained.THUMBNAIL_SIDE,
            "with so few pictures to judge it on": len(np.unique(dataset.train.group_ids)) < FOLDS,
            f"which takes colour tiles in steps of {PATCH}": stated
            and (stated[2] != 3 or stated[0] % PATCH or stated[1] % PATCH),
        }
        if reason := next((text for text, holds in reasons.items() if holds), None):
            return reason
        started = time.monotonic()
        backbone = pretrained.fetch(draft, self._backbone_name)
        self._end += time.monotonic() - started
        if not backbone:
            return "which cannot be downloaded"
        seconds = self.left - 4 * self._trial_seconds
        found = backbone_decoder(
            draft, dataset, self._found, backbone, stated, seconds, self._backend
        )
        return found or "for lack of time"

    def _timed(self, candidate: Candidate) -> Trial:
        some = self._dataset.train.spread(candidate.batch_size)
        plan = candidate.plan(self._draft, self._dataset, some)
        return Trial(candidate, _tile_seconds(plan, self._backend))

    def _try(self, candidate: Candidate, inner: Split, outer: Split) -> Trial:
        backend, reporter = self._backend, Reporter(self._draft.reporter)
        plain = replace(candidate, augment=[]) if candidate.backbone else candidate
        plan = plain.plan(self._draft, self._dataset, inner)
        state = TrainState(starting_weights(plan, reporter))
        head = plan.batches.head(plan, state.weights, context := Context(backend, reporter))
        seconds = _tile_seconds(head.plan, backend)
        steps = max(TIMED_STEPS, int(self._trial_seconds / seconds / head.plan.batch_size))
        if not candidate.backbone:
            steps = max(steps, min(TELLING_STEPS, 3 * steps))
        brief = plan.training.model_copy(update={"epochs": None, "iterations": steps})
        fitted = plan.solver.fit(head.narrowed(state), replace(head.plan, training=brief), context)
        evaluator = head.final_evaluator(fitted.model, Context(backend.with_precision("auto")))
        score = evaluator.metrics.compute(evaluator.measure(outer, reporter).state)["mean_iou"]
        self._draft.explain(
            "tried",
            f"{candidate.title}, for {counted(steps, 'step')}: mean IoU {score:.3f} on "
            f"{counted(len(outer), 'held-out picture')}",
        )
        return Trial(candidate, min(seconds, _tile_seconds(head.plan, backend)), score)


def _tile_seconds(plan: Plan, backend: Backend) -> float:
    stepper, laps = Stepper(plan, backend, ALONE), []
    stepper.runner.load(plan.spec.network.initialize(0))
    for _ in range(1 + TIMED_STEPS):
        stepper.number, started = 0, time.perf_counter()
        stepper.advance(0.0)
        laps.append(time.perf_counter() - started)
    return float(np.median(laps[1:])) / plan.batch_size
