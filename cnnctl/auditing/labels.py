"""Ranking the samples by how likely their target is wrong."""

from typing import Any, NamedTuple

import numpy as np

from cnnctl.auditing.noise import Belief, judge_classes, judge_flags, judge_values, spread
from cnnctl.auditing.opinions import Neighbours, by_class_means, left_out_ridge
from cnnctl.auditing.samples import Samples
from cnnctl.auditing.views import FARTHEST, Views
from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.tasks.base import Task
from cnnctl.tasks.regression import NumberTargets
from cnnctl.training.calibration import as_columns

MIN_UNITS = 12
MIN_IN_CLASS = 3
"""Of units. With fewer, the others cannot know what the class looks like."""
LIKELY, POSSIBLE = 0.5, 0.1
"""The chances from which a label is called wrong, and worth a look."""
LISTED_SHARE, MIN_LISTED = 0.2, 100


class Suspect(NamedTuple):
    number: int
    suggested: Any
    chance: float


class Verdict(NamedTuple):
    suspects: list[Suspect]
    """The likeliest first, and on past those that are likely."""
    agreement: float
    """The share of targets that the others predict or, for numbers, R²."""
    unjudged: list[str]
    """The classes that are too small."""


def why_not_checked(samples: Samples) -> str | None:
    task = samples.task
    reasons = {
        f"labels, as the {task.name} task has none": not task.has_targets,
        "whether the masks are drawn rightly; after training, the report shows those that the "
        "model disagrees with most": task.takes_masks,
        "labels, as faults are of no one kind; look for faults among the odd samples, which are "
        "all labelled good": not task.has_gradients,
        f"labels, which takes {MIN_UNITS} samples that are neither copies nor of one group": len(
            np.unique(samples.group_ids)
        )
        < MIN_UNITS,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def judge_labels(
    samples: Samples, views: Views, neighbours: Neighbours, reporter: Reporter
) -> Verdict:
    task, targets = samples.task, samples.targets
    taught = as_columns(targets, len(samples.form.targets.names))
    if task.takes_numbers:
        middle, reach = np.median(targets, axis=0), 2 * FARTHEST * spread(targets)
        taught = taught.clip(middle - reach, middle + reach)
    # One round only. In a second one without the suspects, each label would have had a say in
    # which of its neighbours remain, and so would vouch for itself.
    opinions = [neighbours.mean_of(taught)]
    for done, view in enumerate(views.features, 1):
        opinions.append(left_out_ridge(view, taught, samples.group_ids))
        reporter.progress("Judging the labels", done, len(views.features))
    if not task.has_classes:
        belief = (judge_values if task.takes_numbers else judge_flags)(np.dstack(opinions), targets)
        return _verdict(samples, belief)
    opinions.append(by_class_means(np.mean(opinions[1:], axis=0), taught))
    belief = judge_classes(np.stack(opinions, axis=2, dtype=np.float32), targets)
    # Equal rows of a table can rightly differ in their labels.
    if not samples.are_rows:
        belief = _with_copies(belief, targets, samples.copies)
    return _verdict(samples, belief)


def _with_copies(belief: Belief, labels: Array, copies: Array) -> Belief:
    """Of copies whose labels differ one is surely wrong, and only which one is open."""
    codes = np.unique(copies, return_inverse=True)[1]
    votes = np.zeros((codes.max() + 1, belief.expected.shape[1]), np.float32)
    np.add.at(votes, (codes, labels), 1)
    rows = np.flatnonzero(np.count_nonzero(votes, axis=1)[codes] > 1)
    support = votes[codes[rows]] * belief.expected[rows].clip(1e-9)
    own = support[np.arange(len(rows)), labels[rows]]
    doubt = belief.doubt.copy()
    doubt[rows] = np.maximum(doubt[rows], np.log((support.sum(axis=1) - own).clip(1e-12) / own))
    return belief._replace(doubt=doubt)


def _suggested(task: Task, belief: Belief, targets: Array) -> Array:
    """Coded targets: what each would be, if it is wrong."""
    if task.has_classes:
        others = belief.expected - 2 * as_columns(targets, belief.expected.shape[1])
        return np.asarray(others.argmax(axis=1))
    if task.takes_numbers:
        return belief.expected
    flips = belief.doubt >= np.minimum(0, belief.doubt.max(axis=1, keepdims=True))
    return np.where(flips, 1 - targets, targets)


def _verdict(samples: Samples, belief: Belief) -> Verdict:
    task, targets, count = samples.task, samples.targets, len(samples)
    doubt, unjudged = belief.doubt.reshape(count, -1).max(axis=1), []
    chance = belief.chance.reshape(count, -1).max(axis=1)
    if task.has_classes:
        classes = np.unique(np.column_stack([targets, samples.group_ids]), axis=0)[:, 0]
        is_small = np.bincount(classes, minlength=len(samples.form.targets.names)) < MIN_IN_CLASS
        doubt[is_small[targets]] = -np.inf
        unjudged = [samples.form.targets.names[index] for index in np.flatnonzero(is_small)]
    if task.takes_numbers:
        kept = chance < max(LIKELY, np.median(chance) + 1e-9)
        errors = np.square(belief.expected - targets)[kept].mean(axis=0)
        agreement = 1 - (errors / targets[kept].var(axis=0).clip(1e-12)).mean()
    else:
        agreement = (
            (samples.postprocessing.decide(belief.expected) == targets)
            .reshape(count, -1)
            .all(axis=1)
            .mean()
        )
    listed = max(MIN_LISTED, int(LISTED_SHARE * count), 2 * int((chance >= POSSIBLE).sum()))
    order = np.argsort(-doubt, kind="stable")[:listed]
    suggested = _suggested(task, belief, targets)
    suspects = [
        Suspect(number, label_of(samples, suggested[number]), float(chance[number]))
        for number in order[np.isfinite(doubt[order])].tolist()
    ]
    return Verdict(suspects, float(agreement), unjudged)


def label_of(samples: Samples, target: Array) -> Any:
    """A coded target as the user knows it: a label, a list of them, a number or a list of those."""
    task, coding = samples.task, samples.form.targets
    if task.has_classes:
        return coding.names[int(target)]
    if not task.takes_numbers:
        return [coding.names[index] for index in np.flatnonzero(target)]
    values = NumberTargets(target[None]).numbers(coding)[0].tolist()
    return values if len(values) > 1 else values[0]
