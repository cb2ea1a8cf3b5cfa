"""Finding the samples that two runs both held out, and making the paired test on them.

A `Place` is one split of a data source, such as the test folder that a run's config names.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.comparing.recognition import Recognised, Recogniser
from cnnctl.comparing.saved_run import Place, SavedRun
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.data.leaks.history import TESTED, TRAINED, VALIDATED
from cnnctl.data.splits.splitter import link_groups
from cnnctl.metrics.comparison import Comparison, PairedSamples
from cnnctl.metrics.paired import Paired, across_folds

MIN_SAMPLES = 10
MIN_GROUPS = 6
"""A test needs this many groups, since five could never give p < 0.05 with any margin."""
MAX_RELABELLED = 0.1
"""If a larger share of the samples has other targets, the runs were taught different things."""
COUNTED_SPLITS = {"test": (TESTED,), "validation": (TESTED, VALIDATED)}
"""Validation samples count only if the runs share too few test samples."""


@dataclass
class Pairing:
    """The outcome of testing one run against another."""

    scores: dict[str, Paired] = field(default_factory=dict)
    """The score that decides comes first. There are none if no test can be made."""
    reason: str | None = None
    """Why no test can be made."""
    samples: int = 0
    groups: int = 0
    split: str | None = None
    notes: list[str] = field(default_factory=list)


class HeldOutRows(NamedTuple):
    """Some samples of one place that a run has held out."""

    run: SavedRun
    models: list[Recognised]
    """What each of the run's tested models, one for each fold, knows of the place."""
    rows: Array
    folds: Array
    """The index of the model that held out each of the `rows`."""

    def select(self, positions: list[int]) -> "HeldOutRows":
        return self._replace(rows=self.rows[positions], folds=self.folds[positions])


class Pairer:
    """Tests runs against each other. It keeps what it has read and scored for the next pair."""

    def __init__(self, backend: Backend, reporter: Reporter) -> None:
        self._backend = backend
        self._reporter = reporter
        self._recogniser = Recogniser(reporter)
        self._scored: dict[object, PairedSamples] = {}

    def pair(self, first: SavedRun, second: SavedRun) -> Pairing:
        """Test two runs on the first place where they share enough held-out samples."""
        if not (comparison := first.task.comparison()):
            return Pairing(reason=f"the task {first.task.name} has no score to test")
        if reason := _obstacle(comparison, first, second):
            return Pairing(reason=reason)
        most, faults = np.zeros(0), []
        for place, split in _places([first, second]):
            try:
                shared = _in_common(*(self._held_out(run, place, split) for run in (first, second)))
            except InputError as fault:
                faults.append(fault)
                continue
            groupings = [each.models[0].samples.select(each.rows).stretches() for each in shared]
            group_ids = link_groups(len(shared[0].rows), groupings)
            if _is_enough(group_ids):
                return self._test(comparison, shared, group_ids, split)
            most = max(most, group_ids, key=len)
        if faults and not len(most):
            return Pairing(reason=f"they have no data that both can read: {faults[0]}")
        return _too_few(most)

    def _held_out(self, run: SavedRun, place: Place, split: str) -> HeldOutRows:
        """Return the samples of a place that a run, or any of its folds, has held out."""
        models = [self._recogniser.recognise(each, place) for each in run.tested]
        # A fold's validation samples are another fold's test samples.
        counted_splits = COUNTED_SPLITS["test" if len(models) > 1 else split]
        is_held = np.array([np.isin(each.splits, counted_splits) for each in models])
        rows = np.flatnonzero(is_held.any(axis=0))
        return HeldOutRows(run, models, rows, is_held.argmax(axis=0)[rows])

    def _test(
        self, comparison: Comparison, shared: list[HeldOutRows], group_ids: Array, split: str
    ) -> Pairing:
        """Score both runs on their shared samples, and test the difference."""
        runs = [each.run for each in shared]
        scored = [self._score(comparison, each) for each in shared]
        for run, samples in zip(runs, scored, strict=True):
            if not (np.isfinite(samples.errors).all() and np.isfinite(samples.extra).all()):
                return Pairing(reason=f"the outputs of {run.name} overflow")
        is_alike = comparison.same_truth(scored[0].truth, scored[1].truth)
        if (~is_alike).mean() > MAX_RELABELLED:
            return Pairing(reason="they were taught other targets for the same samples")
        if not _is_enough(group_ids := group_ids[is_alike]):
            return _too_few(group_ids)
        notes = [note for each in shared for note in self._notes(each, shared)]
        notes += comparison.notes(runs[0].model.spec, runs[1].model.spec)
        if others := int((~is_alike).sum()):
            notes.append(f"Left out {counted(others, 'sample')} whose target differs between them.")
        first, second = (PairedSamples(*(array[is_alike] for array in each)) for each in scored)
        scores = comparison.scores(first, second, group_ids)
        if any(len(run.tested) > 1 for run in runs):
            scores = {key: across_folds(each) for key, each in scores.items()}
        return Pairing(scores, None, len(group_ids), len(np.unique(group_ids)), split, notes)

    def _score(self, comparison: Comparison, held: HeldOutRows) -> PairedSamples:
        """Run each of a run's models on the samples that it held out."""
        pieces = []
        for fold in np.unique(held.folds).tolist():
            model = held.run.tested[fold].model
            rows = held.rows[held.folds == fold].astype(np.int32)
            samples = replace(held.models[fold].samples, rows=rows)
            if (key := (id(model), samples.store, rows.tobytes())) not in self._scored:
                evaluator = held.run.task.make_evaluator(model, self._backend)
                measured = evaluator.measure(samples, self._reporter)
                self._scored[key] = comparison.samples(model.spec, measured)
            pieces.append(self._scored[key])
        order = np.argsort(np.argsort(held.folds, kind="stable"))
        return PairedSamples(*(np.concatenate(each)[order] for each in zip(*pieces, strict=True)))

    def _notes(self, held: HeldOutRows, shared: list[HeldOutRows]) -> list[str]:
        """Say what may flatter one run, and what was left out because of it."""
        name, notes = held.run.name, []
        # Either run may be the one that names the groups.
        if any(_leaks_by_group(held, each.models[0].samples.group_ids) for each in shared):
            notes.append(f"Leaks may flatter {name}: it has learnt from the same groups.")
        if leaked := sum(each.leaked for each in held.models):
            notes.append(f"Left out {counted(leaked, 'sample')} that {name} has learnt a copy of.")
        if gap := held.models[0].gap:
            notes.append(f"Leaks may flatter {name}: {gap}.")
        if self._recogniser.has_changed(held.run.tested[0]):
            notes.append(f"The data of {name} has changed; today's targets are scored.")
        return notes


def _obstacle(comparison: Comparison, first: SavedRun, second: SavedRun) -> str | None:
    """Say why no test can be made, if that is plain without reading any data."""
    if first.task is not second.task:
        return f"the tasks differ: {first.task.name} and {second.task.name}"
    for run in (first, second):
        history, held_out = run.tested[0].provenance
        if not history.splits.size and not held_out:
            return f"the samples that {run.name} held out are not known: {history.gap}"
        if not held_out and not np.isin(history.splits, (VALIDATED, TESTED)).any():
            return f"{run.name} held out no samples"
    return comparison.obstacle(first.model.spec, second.model.spec)


def _places(runs: list[SavedRun]) -> list[tuple[Place, str]]:
    """Return where to look, best first, each with its key of `COUNTED_SPLITS`."""
    tests = [run.tested[0].test_place for run in runs]
    validations = [run.tested[0].validation_place for run in runs]
    distinct: dict[object, tuple[Place, str]] = {}
    for split, places in {"test": tests, "validation": tests + validations}.items():
        for place in filter(None, places):
            distinct.setdefault((place.address, split), (place, split))
    return list(distinct.values())


def _in_common(*runs: HeldOutRows) -> list[HeldOutRows]:
    """Keep the samples that both hold out. They go by name, as one run may drop some rows."""
    first, second = indices = [
        {held.models[0].samples.all_names[row]: at for at, row in enumerate(held.rows.tolist())}
        for held in runs
    ]
    names = [name for name in first if name in second]
    return [
        held.select([index[name] for name in names])
        for held, index in zip(runs, indices, strict=True)
    ]


def _leaks_by_group(held: HeldOutRows, group_ids: Array) -> bool:
    """Return whether, under this grouping, a run's first model has learnt from a tested group."""
    samples, splits, _, _ = held.models[0]
    if len(group_ids) != len(splits):
        return False
    samples = replace(samples, all_leaked=np.isin(group_ids, group_ids[splits == TRAINED]))
    metrics = held.run.task.metrics(held.run.model.spec)
    return bool(np.any(metrics.leaked(samples.select(held.rows[held.folds == 0]))))


def _is_enough(group_ids: Array) -> bool:
    return len(group_ids) >= MIN_SAMPLES and len(np.unique(group_ids)) >= MIN_GROUPS


def _too_few(group_ids: Array) -> Pairing:
    samples, groups = len(group_ids), len(np.unique(group_ids))
    found = counted(samples, "sample") if samples else "none"
    if groups < samples:
        found += f" in {counted(groups, 'group')}"
    reason = (
        f"they share too few held-out samples: {found}, where it takes {MIN_SAMPLES} in "
        f"{MIN_GROUPS} groups or more. Copies of training samples do not count. Runs with the same "
        "data and split share all the rest, and under data.folds every sample is held out once"
    )
    return Pairing(reason=reason, samples=samples, groups=groups)
