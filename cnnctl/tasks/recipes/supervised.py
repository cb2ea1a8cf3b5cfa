"""The recipes by which `cnnctl init` chooses among candidate configs for supervised tasks."""

import math
from abc import abstractmethod
from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import format_shape
from cnnctl.data.images.image_sets import ImageSurvey
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks.recipes import backbones, linear_probe, pictures, signals, tables
from cnnctl.tasks.recipes.base import Candidate, Recipe, Trials
from cnnctl.tasks.recipes.networks import image_network
from cnnctl.tasks.recipes.settings import rounded, trained_plainly
from cnnctl.tasks.recipes.shapes import load_samples, survey_files
from cnnctl.training.calibration import MIN_TO_CALIBRATE

MAX_PHOTOS = 30_000
MAX_THUMBNAILS = 5000
MAX_GREY_THUMBNAILS = 2000
"""Beyond these numbers, a whole network learns better than a frozen backbone for the cost."""
IMBALANCE_TO_WEIGH = 10
"""The commonest class is weighed down if it has this many times the samples of the next."""
LABEL_SMOOTHING = 0.1
CALIBRATION_RATE = 0.1
ENOUGH_TO_CALIBRATE = 500
MIN_GROUPS_TO_CALIBRATE = 20
"""A calibration split needs this many groups to choose from, since it takes whole groups."""


class SupervisedRecipe(Recipe):
    """Puts a linear probe on photos, and has a recipe each for other pictures, signals and rows."""

    is_regression: bool

    def choose(self, trials: Trials) -> Candidate:
        frozen: list[Backbone] = []
        found = survey_files(trials)
        if found and backbones.are_ordinary(found.survey) and self.suits_backbone(*found):
            usual = backbones.BACKBONES[: 2 if trials.effort == "quick" else None]
            frozen = trials.backbones.available(usual)
        base = self.with_loss(load_samples(trials, found, next(iter(frozen), None)))
        if not frozen and trials.backbones.named:
            backbones.require_pictures(base.dataset.preprocessing, trials.stated_shape)
            if not self.fine_tunes(trials, base):
                frozen = trials.backbones.named
                shape = trials.stated_shape or frozen[0].input_shape
                trials.explain("input", f"{format_shape(shape)} (resized whole for the backbone)")
                base = replace(base, dataset=trials.load(shape, frozen[0], base.data))
        if frozen:
            return linear_probe.choose(trials, base, frozen)
        if len(base.shape) == 1:
            return tables.choose(trials, base, self.is_regression)
        if len(base.shape) == 2:
            return signals.choose(trials, base, self.is_regression)
        return self.for_pictures(trials, base)

    def suits_backbone(self, survey: ImageSurvey, count: int) -> bool:
        """Return whether a frozen backbone is the best start for this many such pictures."""
        return min(survey.shape[:2]) >= backbones.PHOTO_SIDE and count <= MAX_PHOTOS

    def fine_tunes(self, trials: Trials, base: Candidate) -> bool:
        """Return whether `for_pictures` would fine-tune a backbone."""
        return False

    def with_loss(self, base: Candidate) -> Candidate:
        """Return the candidate with any settings of the loss that the targets call for."""
        return base

    @abstractmethod
    def for_pictures(self, trials: Trials, base: Candidate) -> Candidate:
        """Return the config for pictures that no frozen backbone suits."""


class RegressionRecipe(SupervisedRecipe):
    """The recipe for numbers. It augments nothing, since a shift or a flip may change a target."""

    is_regression = True

    def suits_backbone(self, survey: ImageSurvey, count: int) -> bool:
        return survey.shape[2] == 3 and super().suits_backbone(survey, count)

    def for_pictures(self, trials: Trials, base: Candidate) -> Candidate:
        outputs = base.dataset.preprocessing.targets.outputs
        stack = image_network(base.shape, outputs, is_regression=True)
        return trained_plainly(base, stack, trials.effort)


class LabelRecipe(SupervisedRecipe):
    """The recipe for any number of labels on each sample."""

    is_regression = False

    def choose(self, trials: Trials) -> Candidate:
        return with_calibration_split(super().choose(trials))

    def suits_backbone(self, survey: ImageSurvey, count: int) -> bool:
        are_thumbnails = min(survey.shape[:2]) >= backbones.THUMBNAIL_SIDE
        most = MAX_THUMBNAILS if survey.shape[2] == 3 else MAX_GREY_THUMBNAILS
        return (are_thumbnails and count <= most) or super().suits_backbone(survey, count)

    def fine_tunes(self, trials: Trials, base: Candidate) -> bool:
        return pictures.backbone_to_fine_tune(trials, base) is not None

    def for_pictures(self, trials: Trials, base: Candidate) -> Candidate:
        return pictures.choose(trials, base)


class ClassRecipe(LabelRecipe):
    """The recipe for one class on each sample."""

    def with_loss(self, base: Candidate) -> Candidate:
        """Weigh down a class that swamps the others, but not to balance, which costs precision."""
        names = base.dataset.preprocessing.targets.names
        counts = np.bincount(base.dataset.train.targets.values, minlength=len(names))
        second, most = np.sort(counts)[-2:]
        if not most >= IMBALANCE_TO_WEIGH * second > 0:
            return base
        name = names[counts.argmax()]
        return base.updated(
            training={"loss": {"class_weights": {name: rounded(math.sqrt(second / most))}}},
            reasons={"loss": f"{name} is {most / counts.sum():.0%} of the data, so counts less"},
        )

    def for_pictures(self, trials: Trials, base: Candidate) -> Candidate:
        if len(base.dataset.train) >= pictures.MANY_PICTURES:
            loss = {"label_smoothing": LABEL_SMOOTHING} | base.training.get("loss", {})
            base = base.updated(training={"loss": loss})
        return super().for_pictures(trials, base)


def with_calibration_split(candidate: Candidate) -> Candidate:
    """Set a few samples aside for temperature scaling, unless the candidate has others for it."""
    is_provided = (
        candidate.dataset.validation
        or "validation_rate" in candidate.data
        or "early_stopping" in candidate.training
        or candidate.training.get("solver") == "ridge"
    )
    has_enough = len(candidate.dataset.train) * CALIBRATION_RATE > MIN_TO_CALIBRATE
    if is_provided or not has_enough or candidate.group_count < MIN_GROUPS_TO_CALIBRATE:
        return candidate
    rate = rounded(min(CALIBRATION_RATE, ENOUGH_TO_CALIBRATE / candidate.group_count), digits=1)
    reason = f"{100 * rate:g}% of the training part is set aside, to make confidences true"
    return candidate.updated(data={"validation_rate": rate}, reasons={"confidence": reason})
