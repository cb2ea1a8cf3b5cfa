"""Pairs of models whose errors are made up, so that it is known which is better."""

import numpy as np

from cnnctl.metrics.comparison import PairedSamples
from cnnctl.tasks import task_named

LABEL_SHIFTS = np.array([0.0, -0.5, -1.0, -1.3])


def _classes(signal, noise):
    errors = (signal[:, 0] > 0) != (signal[:, 0] + 0.8 * noise[:, 0] > 0)
    return PairedSamples(signal[:, 0] > 0, errors, 0 * errors)


def _numbers(signal, noise):
    errors = np.square(noise[:, 0] * np.exp(signal[:, 0] / 2))  # with a heavy tail
    return PairedSamples(signal, errors, errors)


def _labels(signal, noise):
    true, chosen = signal + LABEL_SHIFTS > 0, signal + LABEL_SHIFTS + 0.5 * noise > 0
    return PairedSamples(
        true, (true != chosen).any(axis=1), np.stack([true & chosen, chosen, true], 1)
    )


def _masks(signal, noise):
    actual = np.round(1000 * np.exp(signal + 2 * LABEL_SHIFTS))
    missed = np.round(actual * np.tanh(0.2 * abs(noise)))
    tables = [actual - missed, actual - missed + np.roll(missed, 1, axis=1), actual]
    return PairedSamples(actual, missed.sum(axis=1), np.stack(tables, axis=1))


def _anomalies(signal, noise):
    faulty = np.arange(len(signal)) % 3 == 0
    return PairedSamples(faulty, faulty, np.exp(2 * faulty + 0.5 * signal[:, 0] + noise[:, 0]))


SIMULATIONS = {
    "accuracy": ("classification", _classes),
    "rmse": ("regression", _numbers),
    "f1": ("multilabel", _labels),
    "mean_iou": ("segmentation", _masks),
    "roc_auc": ("anomaly", _anomalies),
}


def simulate(score, count, group_size, gap, seed):
    """The second model has `gap` more noise. Groups differ in size, and each errs together."""
    random, (task, answer) = np.random.default_rng([seed, count]), SIMULATIONS[score]
    group_ids = np.arange(count)
    if group_size > 1:
        group_ids = random.choice(
            count // group_size, count, p=_shares(random, count // group_size)
        )

    def draw():
        return (random.normal(size=(count, 4)) + random.normal(size=(count, 4))[group_ids]) / 2**0.5

    signal, common = draw(), draw()
    models = [answer(signal, scale * (0.6 * common + 0.8 * draw())) for scale in (1, 1 + gap)]
    return task_named(task).comparison().scores(*models, group_ids)[score]


def _shares(random, groups):
    return random.dirichlet(np.full(groups, 4))
