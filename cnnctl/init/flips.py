"""Whether a mirror image keeps its target, asked of a small network that never saw one."""

import math
from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.data.loading import Dataset
from cnnctl.data.splits.split import Split
from cnnctl.init.draft import Draft, Fields
from cnnctl.init.trials import FOLDS, can_cross_validate, fit, rehearse, trial_splitter
from cnnctl.metrics.evaluation import Evaluator
from cnnctl.tasks.networks import small_image_network
from cnnctl.training.context import Context

MIN_SAMPLES = 200
MAX_TRAINED, MAX_SCORED, MAX_SCORED_VALUES = 20_000, 3000, 50_000_000
BATCH, MAX_STEPS, MAX_EPOCHS = 32, 600, 15
LEARNT = 0.8
"""The trial says something only if its loss is under this share of that on unrelated targets."""
HARMLESS = 0.04
"""The share of the gap between those two losses that mirroring may cost."""
SIGNIFICANT = 3.5
"""In standard errors; high, since every class is tested."""
KEPT, MAX_CLASSES = 0.8, 0.6
"""A class bears a change if it keeps the first share of its right answers. Under half of all
digits or letters bear mirroring."""


def flips_keep_targets(draft: Draft, dataset: Dataset, backend: Backend) -> bool:
    """True only if trials inside the training part show that mirror images mislead no one."""
    train, shape = dataset.train, dataset.preprocessing.input_shape
    if len(train) < MIN_SAMPLES or not can_cross_validate(dataset):
        return False
    inner, outer = trial_splitter(draft, train).k_fold(train.rows, FOLDS)[0]
    random, room = np.random.default_rng(0), MAX_SCORED_VALUES // math.prod(shape)
    inner = random.permutation(inner)[:MAX_TRAINED]
    left_out = replace(train, rows=random.permutation(outer)[: min(MAX_SCORED, 1 + room)])
    samples, targets = left_out.take(slice(None)), left_out.targets.values
    mirrors = samples.reshape(-1, *shape)[:, :, ::-1].reshape(samples.shape)
    evaluator = _train(draft, dataset, inner, backend, [])
    pairs = ((samples, targets), (mirrors, targets), (samples, np.roll(targets, 1, axis=0)))
    measured = [
        evaluator.measure(
            Split.of(np.ascontiguousarray(inputs), replace(left_out.targets, values=y))
        )
        for inputs, y in pairs
    ]
    least, found, most = (each.state.mean_loss()["loss"] for each in measured)
    plain, mirrored, _ = (each.results for each in measured)
    if not least < LEARNT * most:
        return False
    # Two classes that mirror each other are lost in the mean over many.
    worse = mirrored.errors - plain.errors
    groups = targets if draft.kind.has_classes else np.zeros(len(targets), int)
    totals, spreads = np.bincount(groups, worse), np.sqrt(np.bincount(groups, worse**2))
    if found - least < HARMLESS * (most - least) and (totals <= SIGNIFICANT * spreads).all():
        return True
    if not draft.kind.has_classes:
        return False
    # A few classes may always face one way. That is harmless if they can be learnt both ways.
    hits = np.bincount(targets, 1 - plain.errors)
    faces = np.bincount(targets, 1 - mirrored.errors) < KEPT * hits
    if not faces.any() or hits[~faces].sum() < MAX_CLASSES * hits.sum():
        return False
    both_ways = _train(draft, dataset, inner, backend, [{"type": "flip"}]).measure(left_out).results
    return bool((np.bincount(targets, 1 - both_ways.errors) >= KEPT * hits)[faces].all())


def _train(
    draft: Draft, dataset: Dataset, rows: Array, backend: Backend, augment: list[Fields]
) -> Evaluator:
    """A small network, briefly, on these rows of the training part."""
    form = dataset.preprocessing
    stack = small_image_network(form.input_shape, form.targets.outputs)
    trial = replace(
        draft,
        data=draft.data | {"augment": augment},
        network={"input": list(form.input_shape), "layers": stack.layers},
        training={
            "iterations": min(MAX_STEPS, MAX_EPOCHS * len(rows) // BATCH + 1),
            "batch_size": BATCH,
            "optimizer": {"type": "adamw", "learning_rate": 0.005},
            "schedule": "one_cycle",
        },
    )
    plan = rehearse(trial, dataset).plan
    plan = replace(plan, train=replace(plan.train, rows=rows), validation=None, test=None)
    return plan.evaluator(fit(plan, backend).model, Context(backend))
