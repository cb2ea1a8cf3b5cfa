"""Finding wrong class labels, and wrong flags among a sample's several labels."""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.text import listing
from cnnctl.data.targets import TargetCoding
from cnnctl.tasks.label_checks.base import (
    EM_STEPS,
    INITIAL_NOISE_RATE,
    TOO_FEW_GROUPS,
    Evidence,
    Judgement,
    LabelCheck,
    noise_rate,
)
from cnnctl.training.calibration import as_columns, probabilities

MIN_CLASS_SIZE = 3
"""A class with fewer groups of samples is not judged, since too few are left to learn it from."""
MIN_GAIN = 0.25
"""The features must avoid this share of the mistakes of always giving the commonest label."""
SHRINKAGE = 0.1
"""The share of the mean variance that is added to every direction in the discriminant analysis."""
WARM_UP_STEPS = 8
"""These first steps trust every label, or the fit could settle on calling all labels noise."""
STEP_SIZE = 0.7
WEIGHT_PENALTY = 0.003
"""An L2 penalty, without which a model that makes no mistake would get an infinite weight."""
MAX_SCORES = 300_000
"""The noise model is fitted to at most this many scores, counted as samples times classes."""


class Posterior(NamedTuple):
    """What the noise model infers about each sample."""

    probabilities: Array
    """The probability of each class, given the other samples alone."""
    log_odds: Array
    """The log-odds that the given label is wrong."""


class CategoryCheck(LabelCheck):
    """A check of targets that are either equal or different."""

    def conflicting(self, targets: Array, sets: list[list[int]]) -> list[list[int]]:
        """Return those sets of duplicate samples whose labels disagree."""
        return [rows for rows in sets if (targets[rows] != targets[rows[0]]).any()]


class ClassCheck(CategoryCheck):
    """Checks that each sample is in the right class."""

    def label(self, target: Array, coding: TargetCoding) -> str:
        return coding.names[int(target)]

    def judge(self, evidence: Evidence) -> Judgement | str:
        """Estimate the log-odds that each label is wrong, or say why that cannot be done."""
        if not evidence.has_enough_groups:
            return TOO_FEW_GROUPS
        labels, names = evidence.targets, evidence.coding.names
        one_hot = as_columns(labels, len(names))
        scores = evidence.predict(one_hot)
        discriminants = _discriminant_scores(scores.mean(axis=2), one_hot).astype(np.float32)
        scores = np.dstack([scores, discriminants])
        shares = (one_hot.sum(axis=0) + 0.5) / len(labels)
        posterior = _infer(scores, np.log(shares)[None, :, None], labels)
        log_odds = _blame_conflicting_copies(posterior, labels, evidence.copy_ids)

        class_of_group = np.unique(np.column_stack([labels, evidence.group_ids]), axis=0)[:, 0]
        is_small = np.bincount(class_of_group, minlength=len(names)) < MIN_CLASS_SIZE
        log_odds[is_small[labels]] = -np.inf
        small = listing([names[index] for index in np.flatnonzero(is_small)])
        agreement = float((posterior.probabilities.argmax(axis=1) == labels).mean())
        return Judgement(
            log_odds,
            suggested=np.where(one_hot, -1, posterior.probabilities).argmax(axis=1),
            agreement=agreement,
            is_uninformed=_is_near_baseline(agreement, labels),
            unchecked=(f"the labels of classes with too few samples: {small}",) if small else (),
        )


class LabelSetCheck(CategoryCheck):
    """Checks each of a sample's flags, as a choice between the two classes "no" and "yes"."""

    def label(self, target: Array, coding: TargetCoding) -> list[str]:
        return [coding.names[index] for index in np.flatnonzero(target)]

    def judge(self, evidence: Evidence) -> Judgement | str:
        """Estimate the log-odds that each sample's most doubtful flag is wrong."""
        if not evidence.has_enough_groups:
            return TOO_FEW_GROUPS
        flags = evidence.targets
        shares = (flags.sum(axis=0) + 0.5) / (len(flags) + 1)
        priors = np.column_stack([np.ones(len(shares)), shares, np.log(shares / (1 - shares))])
        posterior = _infer(
            _against_zero(evidence.predict(flags).reshape(flags.size, -1)),
            _against_zero(np.tile(priors, (len(flags), 1))),
            flags.ravel().astype(np.intp),
        )
        log_odds = posterior.log_odds.reshape(flags.shape)
        worst = log_odds.max(axis=1)
        # The most doubtful flag is flipped, and so is any other that is likely wrong.
        flips = log_odds >= np.minimum(0, worst[:, None])
        predicted = posterior.probabilities.argmax(axis=1).reshape(flags.shape)
        agreement = float((predicted == flags).all(axis=1).mean())
        suggested = np.where(flips, 1 - flags, flags)
        return Judgement(worst, suggested, agreement, _is_near_baseline(agreement, flags))


def _against_zero(scores: Array) -> Array:
    """Turn [flags, models] scores for "yes" into [flags, 2, models] scores for "no" and "yes"."""
    return np.stack([np.zeros_like(scores), scores], axis=1)


def _is_near_baseline(accuracy: float, targets: Array) -> bool:
    """Return whether an accuracy is little better than always giving the commonest target."""
    baseline = np.unique(targets, axis=0, return_counts=True)[1].max() / len(targets)
    return bool(accuracy - baseline < MIN_GAIN * (1 - baseline))


def _discriminant_scores(predictions: Array, one_hot: Array) -> Array:
    """Score each class by linear discriminant analysis of the out-of-fold predictions.

    This learns which classes are easily confused, so that mistaking a shirt for a coat counts for
    less than mistaking it for a shoe.
    """
    sizes = one_hot.sum(axis=0) + 1
    means = (one_hot.T @ predictions + predictions.mean(axis=0)) / sizes[:, None]
    residuals = predictions - one_hot @ means
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    whitening = axes / np.sqrt(variances + SHRINKAGE * variances.mean() + 1e-9)
    points, centres = predictions @ whitening, means @ whitening
    squares = np.vecdot(points, points)[:, None] - 2 * points @ centres.T
    squares += np.vecdot(centres, centres)
    # The distance from a sample's own class is corrected for the sample's share in that mean.
    return np.asarray(np.log(sizes) - squares * np.square(sizes / (sizes - one_hot)) / 2)


def _infer(scores: Array, priors: Array, labels: Array) -> Posterior:
    """Fit the noise model to [samples, classes, models] scores, and apply it to every sample.

    `priors` are further terms that do not depend on a sample's features.
    """
    count, classes, models = scores.shape
    priors = np.broadcast_to(priors, (count, classes, priors.shape[2]))
    rows = np.random.default_rng(0).permutation(count)[: MAX_SCORES // classes]
    weights, rate = _fit_noise(np.dstack([scores[rows], priors[rows]]), labels[rows], models)
    prior_log_odds = np.log(rate / (classes - 1) / (1 - rate))
    posterior = Posterior(np.empty((count, classes), np.float32), np.empty(count))
    # Batches save memory when there are many classes.
    for batch in np.array_split(np.arange(count), -(-count // len(rows))):
        logits = np.dstack([scores[batch], priors[batch]]) @ weights
        is_given = labels[batch, None] == np.arange(classes)
        for_others = np.logaddexp.reduce(np.where(is_given, -np.inf, logits), axis=1)
        posterior.probabilities[batch] = probabilities(logits, "softmax")
        posterior.log_odds[batch] = for_others - logits[is_given] + prior_log_odds
    return posterior


def _fit_noise(terms: Array, labels: Array, models: int) -> tuple[Array, float]:
    """Return the weight of each term and the noise rate, by expectation maximisation.

    In this model the true class follows a softmax of the weighted sum of the terms, and a share
    of the labels is replaced by any other class.
    """
    classes = terms.shape[1]
    is_given = labels[:, None] == np.arange(classes)
    weights = np.zeros(terms.shape[2])
    rate = INITIAL_NOISE_RATE
    truth = is_given.astype(np.float64)
    for step in range(EM_STEPS):
        predicted = probabilities(terms @ weights, "softmax")
        if step >= WARM_UP_STEPS:
            truth = predicted * np.where(is_given, 1 - rate, rate / (classes - 1))
            truth /= truth.sum(axis=1, keepdims=True)
            rate = noise_rate(truth[is_given])
        weights += STEP_SIZE * (_newton_target(weights, terms, predicted, truth, models) - weights)
    return weights, rate


def _newton_target(
    weights: Array, terms: Array, predicted: Array, truth: Array, models: int
) -> Array:
    """Return the weights after a full Newton step, of which the first `models` stay at least 0.

    With a negative weight, the difference of two models could reveal the label that both left out.
    """
    centred = (terms - predicted[:, None] @ terms).reshape(-1, len(weights))
    hessian = (centred * predicted.reshape(-1, 1)).T @ centred
    hessian += WEIGHT_PENALTY * np.eye(len(weights))
    right_side = truth.ravel() @ centred - WEIGHT_PENALTY * weights + hessian @ weights
    is_free = np.ones(len(weights), bool)
    while True:
        target = np.zeros(len(weights))
        target[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], right_side[is_free])
        significance = target[:models] * np.sqrt(hessian.diagonal()[:models])
        if not significance.min() < 0:
            return target
        is_free[significance.argmin()] = False


def _blame_conflicting_copies(posterior: Posterior, labels: Array, copy_ids: Array) -> Array:
    """Return the log-odds, raised for copies whose labels differ, since one of those is wrong."""
    sets = np.unique(copy_ids, return_inverse=True)[1]
    votes = np.zeros((sets.max() + 1, posterior.probabilities.shape[1]), np.float32)
    np.add.at(votes, (sets, labels), 1)
    rows = np.flatnonzero(np.count_nonzero(votes, axis=1)[sets] > 1)
    support = votes[sets[rows]] * posterior.probabilities[rows].clip(1e-9)
    for_given = support[np.arange(len(rows)), labels[rows]]
    for_others = (support.sum(axis=1) - for_given).clip(1e-12)
    log_odds = posterior.log_odds.copy()
    log_odds[rows] = np.maximum(log_odds[rows], np.log(for_others / for_given))
    return log_odds
