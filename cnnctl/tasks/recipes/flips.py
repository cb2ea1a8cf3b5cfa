"""Tests whether flips keep the labels, by scoring mirror images with a net that never saw one."""

import math
from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.splits.split import Split
from cnnctl.tasks.recipes.base import Candidate, Trials
from cnnctl.tasks.recipes.networks import small_image_network

MIN_SAMPLES = 200
MAX_TRAINED = 20_000
MAX_SCORED = 3000
MAX_SCORED_VALUES = 50_000_000
BATCH_SIZE = 32
MAX_STEPS = 600
MAX_EPOCHS = 15
MAX_LOSS_RATIO = 0.8
"""The trial counts only if its loss is under this share of the loss on shuffled labels."""
MAX_MIRROR_COST = 0.04
"""The share of the gap between those two losses that mirroring may cost."""
MAX_CLASS_Z_SCORE = 3.5
"""The standard errors by which mirroring may harm one class. It is high, since all are tested."""
MIN_KEPT_SHARE = 0.8
"""A class tolerates a change if it keeps this share of its correct predictions."""
MIN_SYMMETRIC = 0.6
"""This share of the correct predictions must be in classes that tolerate mirroring.

For digits and letters it is under half.
"""


def flips_keep_labels(trials: Trials, base: Candidate) -> bool:
    """Return true only if trials inside the training split show that mirror images do no harm."""
    train = base.dataset.train
    if len(train) < MIN_SAMPLES or not base.can_cross_validate:
        return False
    fold = trials.folds(base)[0]
    random = np.random.default_rng(0)
    trained_on = replace(train, rows=random.permutation(fold.train)[:MAX_TRAINED])
    scored = min(MAX_SCORED, 1 + MAX_SCORED_VALUES // math.prod(base.shape))
    held_out = replace(train, rows=random.permutation(fold.held_out)[:scored])
    trial = _small_network(base, len(trained_on))
    evaluator = trials.train(trial, trained_on)

    def measure(samples: Array, labels: Array) -> tuple[float, Array]:
        """Return the mean loss, and whether each sample is predicted wrongly."""
        targets = replace(held_out.targets, values=labels)
        measured = evaluator.measure(Split.of(np.ascontiguousarray(samples), targets))
        return measured.state.mean_loss()["loss"], measured.results.errors

    samples = held_out.take(slice(None))
    labels = held_out.targets.values
    mirrors = samples.reshape(-1, *base.shape)[:, :, ::-1].reshape(samples.shape)
    loss, errors = measure(samples, labels)
    mirrored_loss, mirrored_errors = measure(mirrors, labels)
    chance_loss, _ = measure(samples, np.roll(labels, 1, axis=0))
    if not loss < MAX_LOSS_RATIO * chance_loss:
        return False

    # Each class is tested too, since two that mirror each other are lost in the mean over many.
    has_classes = labels.ndim == 1
    classes = labels if has_classes else np.zeros(len(labels), int)
    harm = mirrored_errors - errors
    standard_errors = np.sqrt(np.bincount(classes, harm**2))
    is_chance = np.bincount(classes, harm) <= MAX_CLASS_Z_SCORE * standard_errors
    if mirrored_loss - loss < MAX_MIRROR_COST * (chance_loss - loss) and is_chance.all():
        return True
    if not has_classes:
        return False

    # A few classes may always face one way. That is harmless if they can be learnt both ways.
    hits = np.bincount(classes, 1 - errors)
    faces_one_way = np.bincount(classes, 1 - mirrored_errors) < MIN_KEPT_SHARE * hits
    if not faces_one_way.any() or hits[~faces_one_way].sum() < MIN_SYMMETRIC * hits.sum():
        return False
    flipping = trials.train(trial.updated(data={"augment": [{"type": "flip"}]}), trained_on)
    hits_with_flips = np.bincount(classes, 1 - flipping.measure(held_out).results.errors)
    return bool((hits_with_flips >= MIN_KEPT_SHARE * hits)[faces_one_way].all())


def _small_network(base: Candidate, count: int) -> Candidate:
    """Return a candidate that learns the obvious from `count` samples in a few seconds."""
    stack = small_image_network(base.shape, base.dataset.preprocessing.targets.outputs)
    training = {
        "iterations": min(MAX_STEPS, MAX_EPOCHS * count // BATCH_SIZE + 1),
        "batch_size": BATCH_SIZE,
        "optimizer": {"type": "adamw", "learning_rate": 0.005},
        "schedule": "one_cycle",
        "precision": "auto",
    }
    network = {"input": list(base.shape), "layers": stack.layers}
    return replace(base, network=network, training=training)
