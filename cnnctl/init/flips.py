"""Whether a mirror image keeps its target, asked of a small network that never saw one."""

import math
from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import RunError
from cnnctl.core.reporter import Reporter
from cnnctl.data.loading import Dataset
from cnnctl.data.part import Part
from cnnctl.data.split import Splitter
from cnnctl.data.store import MemoryStore
from cnnctl.init.draft import Draft
from cnnctl.init.trials import FOLDS, can_cross_validate, rehearse
from cnnctl.runs.starting_weights import starting_weights
from cnnctl.tasks.networks import small_image_network
from cnnctl.training.fit import fit
from cnnctl.training.state import TrainState

FEWEST_SAMPLES = 200
MOST_TRAINED, MOST_SCORED, MOST_SCORED_VALUES = 20_000, 3000, 50_000_000
BATCH, MOST_STEPS, MOST_EPOCHS = 32, 600, 15
LEARNT = 0.8
"""The trial says something only if its loss is under this share of that on unrelated targets."""
HARMLESS = 0.04
"""The share of the gap between those two losses that mirroring may cost."""
SIGNIFICANT = 3.5
"""In standard errors; high, since every class is tested."""


def flips_keep_targets(draft: Draft, dataset: Dataset, backend: Backend) -> bool:
    """True only if pictures that the network was not trained on do as well mirrored."""
    train, form = dataset.train, dataset.preprocessing
    if len(train) < FEWEST_SAMPLES or not can_cross_validate(dataset):
        return False
    classes = train.all_targets if draft.kind.has_classes else None
    inner, outer = Splitter(np.asarray(train.all_units), classes, seed=0).fold(train.rows, 0, FOLDS)
    random, room = np.random.default_rng(0), MOST_SCORED_VALUES // math.prod(form.input_shape)
    inner = random.permutation(inner)[:MOST_TRAINED]
    outer = random.permutation(outer)[: min(MOST_SCORED, 1 + room)]
    network = small_image_network(form.input_shape, form.targets.outputs)
    training = {
        "iterations": min(MOST_STEPS, MOST_EPOCHS * len(inner) // BATCH + 1),
        "batch_size": BATCH,
        "optimizer": {"type": "adamw", "learning_rate": 0.005},
        "schedule": "one_cycle",
    }
    layers = {"input": list(form.input_shape), "layers": network.layers}
    plan = rehearse(replace(draft, network=layers, training=training), dataset).plan
    plan = replace(plan, train=replace(train, rows=inner), validation=None, test=None)
    try:
        fitted = fit(TrainState(starting_weights(plan, Reporter())), plan, Reporter(), backend)
    except RunError:
        return False
    scorer, left_out = fitted.scorer, replace(train, rows=outer)
    scorer.load(fitted.model)
    samples, targets = left_out.take(slice(None)), np.asarray(left_out.targets)
    mirrors = samples.reshape(-1, *form.input_shape)[:, :, ::-1].reshape(samples.shape)
    pairs = ((samples, targets), (mirrors, targets), (samples, np.roll(targets, 1, axis=0)))
    outcomes = [scorer.outcome(_part(*pair)) for pair in pairs]
    plain, mirrored, unrelated = (each.tally.scores()["loss"] for each in outcomes)
    if not (plain < LEARNT * unrelated and mirrored - plain < HARMLESS * (unrelated - plain)):
        return False
    # Two classes that mirror each other are lost in the mean over many.
    worse = outcomes[1].errors - outcomes[0].errors
    groups = targets if draft.kind.has_classes else np.zeros(len(targets), int)
    totals, spreads = np.bincount(groups, worse), np.sqrt(np.bincount(groups, worse**2))
    return bool((totals <= SIGNIFICANT * spreads).all())


def _part(samples: Array, targets: Array) -> Part:
    rows = np.arange(len(samples), dtype=np.int32)
    return Part(MemoryStore(np.ascontiguousarray(samples)), rows, targets, rows.tolist())
