"""`explain` for tables: each column's permutation importance (Breiman, 2001)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cnnctl.api.evaluate import split_to_score
from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.data.splits.split import Split
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.runs.provenance import Provenance
from cnnctl.tasks import task_of

MIN_ROWS, MAX_ROWS = 200, 5000
MAX_VALUES = 2e9
"""A wide table is scored on fewer rows, so that all columns together read this many values."""


def has_columns(spec: ModelSpec) -> bool:
    """Return whether the model reads a table's columns as such, and not as pixels or a signal."""
    return bool(spec.preprocessing.columns) and len(spec.preprocessing.shape) == 1


def importances(
    model: Model, provenance: Provenance, table: Path | None, backend: Backend, reporter: Reporter
) -> dict[str, float]:
    """Return each column, the most important first, with what shuffling it adds to the loss.

    The rows are those of the `table`, or of the test split, that the model has not learnt from.
    """
    if not has_columns(model.spec):
        raise InputError("only a model of a table has columns to rank")
    split = split_to_score(model, provenance, table, None, reporter)
    if split.leaked is not None and split.leaked.all():
        reporter.notice("The model has learnt from these rows, so noise may look important.")
    elif split.leaked is not None:
        split = split.select(~split.leaked)
    if len(split) < 2:
        raise InputError("has too few rows to shuffle; give more", file=table)
    reporter.status(f"Shuffling each column among {counted(len(split), 'row')}.")
    evaluator = task_of(model.spec).make_evaluator(model, backend)
    losses = [evaluator.scores(each)["loss"] for each in _shuffled(split, model.spec, reporter)]
    pairs = zip(model.spec.preprocessing.columns, losses[1:], strict=True)
    ranked = sorted(pairs, key=lambda pair: -pair[1])
    return {column.name: loss - losses[0] for column, loss in ranked}


def _shuffled(split: Split, spec: ModelSpec, reporter: Reporter) -> Iterator[Split]:
    """Yield some rows as they are, and then with each column in turn taken from other rows.

    A small split is repeated with other shuffles. A column's features, such as the flags of its
    categories, move together.
    """
    columns, random = spec.preprocessing.columns, np.random.default_rng(0)
    count = int(
        np.clip(MAX_VALUES / len(columns) / spec.preprocessing.shape[0], MIN_ROWS, MAX_ROWS)
    )
    split = split.spread(count)
    positions = np.arange(max(1, count // len(split)) * len(split)) % len(split)
    others = random.permuted(positions.reshape(-1, len(split)), axis=1).ravel()
    original, targets = split.take(slice(None)), split.targets.select(positions)
    samples, start = original[positions], 0
    yield Split.of(samples, targets)
    for done, column in enumerate(columns, 1):
        own = slice(start, start := start + len(column.features))
        samples[:, own] = original[others, own]
        yield Split.of(samples.copy(), targets)
        samples[:, own] = original[positions, own]
        reporter.progress("Shuffling columns", done, len(columns))
