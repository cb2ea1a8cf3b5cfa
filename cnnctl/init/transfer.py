"""The recipe for pictures behind a pretrained backbone: try what the time allows, keep the best."""

import time
from dataclasses import replace
from itertools import combinations

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import format_shape
from cnnctl.core.text import counted
from cnnctl.data.loading import Dataset
from cnnctl.init import pretrained
from cnnctl.init.draft import Draft
from cnnctl.init.fine_tuning import MIN_UNITS, fine_tune
from cnnctl.init.probing import LARGEST_SYSTEM, Probe, join, probe, sample_count, sample_seconds
from cnnctl.network.pretrained.backbone import Backbone

SECONDS = {"quick": 14.0, "normal": 155.0, "best": 900.0}
"""For the trials and training together, without loading, downloads and the report."""
BACKBONE_SHARE = 0.7
"""Of the time that is left, what one more backbone may take."""
TUNING_SHARE = 0.45
"""Of all the time, what further backbones must leave where fine-tuning has a chance."""
SMALLER_SIDES = (196, 168, 140, 112, 98, 84)
"""For a transformer, which loses little by them. Multiples of its patch."""
WORTH_JOINING = 0.97
"""The share of the best error below which one more backbone is kept."""
GOOD_ENOUGH = 0.96
WITHIN_REACH = 1.4
"""How many times the best error a small frozen network may have, for learning to close the gap."""


def choose(draft: Draft, backbone: Backbone, dataset: Dataset, backend: Backend) -> None:
    """`dataset` is loaded for `backbone`, which is tried whatever time that takes."""
    search = _Search(draft, backbone, dataset, backend)
    usual = pretrained.BACKBONES[: 2 if draft.effort == "quick" else None]
    for name in [each.name for each in draft.named_backbones] or usual:
        if name != backbone.name:
            search.try_frozen(name)
    search.try_joined()
    reason = search.against_tuning() or search.try_tuning()
    if not reason:
        return
    draft.explain("not tried" if reason.startswith("fine-tuning,") else "tried", reason)
    best = search.best
    draft.backbone, draft.network, draft.seconds = best.backbone, best.network, best.seconds_left
    draft.training["solver"] = "ridge"
    if best.dataset is not dataset:
        draft.explain("input", f"{format_shape(best.network['input'])} (shrunk to fit the time)")
    stages = "; ".join(
        f"stages {', '.join(each['features'])}, by {', '.join(each['pooling'])}"
        for each in (best.network, *best.network.get("beside", []))
    )
    draft.explain("network", f"{best.backbone.title}, frozen, which had the least error: {stages}")
    draft.explain("training", "a last layer by ridge regression, calibrated on left-out samples")


class _Search:
    def __init__(
        self, draft: Draft, backbone: Backbone, dataset: Dataset, backend: Backend
    ) -> None:
        self._draft, self._dataset, self._backend = draft, dataset, backend
        self._end = time.monotonic() + SECONDS[draft.effort]
        self._probes: list[Probe] = []
        self._probe(backbone, dataset, sample_seconds(draft, backbone, dataset, backend))

    @property
    def best(self) -> Probe:
        return min(self._probes, key=lambda each: each.answers.error)

    @property
    def _left(self) -> float:
        return self._end - time.monotonic()

    def try_frozen(self, name: str) -> None:
        draft, dataset = self._draft, self._dataset
        allowed = BACKBONE_SHARE * self._left
        if len(self._probes) > 1 and not self.against_tuning():
            allowed = min(allowed, self._left - TUNING_SHARE * SECONDS[draft.effort])
        if not (backbone := self._fetch(name)):
            return
        full = shape = dataset.preprocessing.input_shape
        seconds = sample_seconds(draft, backbone, dataset, self._backend)
        may_shrink = backbone.architecture.token_norm and draft.may_resize
        sides = [full[0], *(SMALLER_SIDES if may_shrink else ())]
        for side in sides:
            if seconds * (side / full[0]) ** 2 * sample_count(dataset) <= allowed:
                seconds *= (side / full[0]) ** 2
                shape = full if side == full[0] else (side, side, 3)
                break
        else:
            if not draft.named_backbones:  # what the user names is tried, whatever time it takes
                draft.explain("not tried", f"{backbone.title}, for lack of time")
                return
        if shape != full or backbone.pixel_standard != self._probes[0].backbone.pixel_standard:
            dataset = replace(draft, backbone=backbone).reload(shape)
        # Near copies can differ with the size, and a test sample of one split must not choose.
        if np.array_equal(dataset.train.rows, self._dataset.train.rows):
            self._probe(backbone, dataset, seconds)
        else:
            draft.explain("not tried", f"{backbone.title}, at whose size the data splits otherwise")

    def try_joined(self) -> None:
        """Each backbone sees something that the others miss, but the model grows by its size."""
        alike = [each for each in self._probes if each.dataset is self._dataset]
        largest, samples = LARGEST_SYSTEM[self._draft.effort], len(self._dataset.train)
        for count in range(2, len(alike) + 1):
            joins = [
                join(self._draft, probes)
                for probes in combinations(alike, count)
                if sum(each.seconds_left for each in probes) < self._left
                and min(samples, sum(each.width for each in probes)) <= largest
            ]
            if not joins:
                return
            found = min(joins, key=lambda each: each.answers.error)
            self._draft.explain("tried", f"{found.backbone.title}, side by side: {found.answers}")
            if found.answers.error < WORTH_JOINING * self.best.answers.error:
                self._probes.append(found)

    def against_tuning(self) -> str | None:
        """Why a trial would be a waste of time, if it would."""
        best, first, effort = self.best.answers, self._probes[0].answers, self._draft.effort
        named = [each.name for each in self._draft.named_backbones]
        reasons = {
            "which --effort normal may try": effort == "quick",
            f"as --backbone does not name {pretrained.TUNED}": named
            and pretrained.TUNED not in named,
            "with so few samples": len(np.unique(self._dataset.train.group_ids)) < MIN_UNITS,
            "as little is left to gain": best.score >= GOOD_ENOUGH,
            "as small networks are far behind": effort != "best"
            and first.error > WITHIN_REACH * best.error,
        }
        return next((f"fine-tuning, {text}" for text, holds in reasons.items() if holds), None)

    def try_tuning(self) -> str | None:
        """Make fine-tuning the draft's recipe, or say why not."""
        draft, best = self._draft, self.best
        if not (backbone := self._fetch(pretrained.TUNED)):
            return "fine-tuning, without its network"
        seconds = self._left - best.seconds_left  # which `train` needs if the trial loses
        if not (tuned := fine_tune(draft, backbone, self._dataset, self._backend, seconds)):
            return "fine-tuning, for lack of time"
        ours, theirs = tuned.answers, best.answers
        ours, theirs = ours.among(theirs.part.rows), theirs.among(ours.part.rows)
        outcome = (
            f"{backbone.title}, fine-tuned for {counted(tuned.epochs, 'epoch')}: {ours} on "
            f"{counted(len(ours.part), 'held-out sample')}, where the best frozen has {theirs}"
        )
        # Judged on few samples, it must win by both measures.
        if not (ours.error < theirs.error and ours.score >= theirs.score):
            return outcome
        vars(draft).update(vars(tuned.draft))
        draft.explain("tried", outcome)
        draft.explain("network", f"{backbone.title}, fine-tuned, which had the least error")
        draft.explain("training", "a last layer by ridge regression, on the trial's weights")
        return None

    def _probe(self, backbone: Backbone, dataset: Dataset, seconds: float) -> None:
        self._probes.append(found := probe(self._draft, backbone, dataset, self._backend, seconds))
        side, count = found.network["input"][0], counted(len(found.answers.part), "left-out sample")
        self._draft.explain(
            "tried", f"{backbone.title}, frozen, at {side} pixels: {found.answers} on {count}"
        )

    def _fetch(self, name: str) -> Backbone | None:
        started = time.monotonic()
        backbone = pretrained.fetch(self._draft, name)
        self._end += time.monotonic() - started
        return backbone
