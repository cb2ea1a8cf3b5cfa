"""Two runs' answers to the samples that both held out, and the paired test on them."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.comparing.paired_scores import (
    Marks,
    marks_of,
    paired_costs,
    paired_scores,
    question_of,
    same_truth,
)
from cnnctl.comparing.recognition import Recognised, Recogniser
from cnnctl.comparing.saved_run import Place, SavedRun
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.data.leaks.history import TESTED, TRAINED, VALIDATED
from cnnctl.data.splits.splitter import link_groups
from cnnctl.metrics.paired import Paired, across_folds
from cnnctl.tasks import task_of
from cnnctl.tasks.classification import error_costs

MIN_SAMPLES, MIN_UNITS = 10, 6
"""With five units, no outcome could give p < 0.05 with any margin."""
MAX_RELABELLED = 0.1


@dataclass
class Pairing:
    scores: dict[str, Paired] = field(default_factory=dict)
    """The headline first; empty where no test can be made."""
    reason: str | None = None
    samples: int = 0
    units: int = 0
    part: str | None = None
    notes: list[str] = field(default_factory=list)


class _Side(NamedTuple):
    """One run's hold on some samples, with an entry for each."""

    models: Array
    """Which of its models, one for each fold, held the sample out."""
    rows: Array
    units: Array


class _Shared(NamedTuple):
    seen: list[list[Recognised]]
    sides: list[_Side]
    units: Array

    @property
    def is_enough(self) -> bool:
        return _is_enough(self.units)


class Pairer:
    def __init__(self, backend: Backend, reporter: Reporter) -> None:
        self._backend, self._reporter, self._recogniser = backend, reporter, Recogniser(reporter)
        self._marks: dict[object, Marks] = {}

    def pair(self, first: SavedRun, second: SavedRun) -> Pairing:
        runs = [first, second]
        if reason := _obstacle(first, second):
            return Pairing(reason=reason)
        best, faults = None, []
        for place, allowed in _places(runs):
            try:
                shared = self._shared(runs, place, allowed)
            except InputError as fault:
                faults.append(fault)
                continue
            if shared.is_enough:
                return self._test(runs, shared, "test" if allowed == (TESTED,) else "validation")
            best = shared.units if best is None else max(best, shared.units, key=len)
        if faults and (best is None or not len(best)):
            return Pairing(reason=f"they have no data that both can read: {faults[0]}")
        return _too_few(np.zeros(0) if best is None else best)

    def _shared(self, runs: list[SavedRun], place: Place, allowed: tuple[int, ...]) -> _Shared:
        seen = [[self._recogniser.recognise(each, place) for each in run.tested] for run in runs]
        # A fold's validation samples are another fold's test samples.
        held = [_held_out(models, (TESTED,) if len(models) > 1 else allowed) for models in seen]
        # By name, since one run may drop rows that the other keeps.
        names = [
            {models[0].part.all_names[row]: index for index, row in enumerate(side.rows.tolist())}
            for models, side in zip(seen, held, strict=True)
        ]
        both = [name for name in names[0] if name in names[1]]
        sides = [
            _select(side, np.array([index[name] for name in both], np.intp))
            for side, index in zip(held, names, strict=True)
        ]
        return _Shared(seen, sides, link_groups(len(both), [side.units for side in sides]))

    def _test(self, runs: list[SavedRun], shared: _Shared, part: str) -> Pairing:
        marks = [self._answer(*each) for each in zip(runs, shared.seen, shared.sides, strict=True)]
        task, notes = task_of(runs[0].model.spec), self._notes(runs, shared)
        for run, each in zip(runs, marks, strict=True):
            if not (np.isfinite(each.errors).all() and np.isfinite(each.evidence).all()):
                return Pairing(reason=f"the outputs of {run.name} overflow")
        is_alike = same_truth(task, *marks)
        if (~is_alike).mean() > MAX_RELABELLED:
            return Pairing(reason="they were taught other targets for the same samples")
        if others := int((~is_alike).sum()):
            notes.append(f"Left out {counted(others, 'sample')} whose target differs between them.")
        if not _is_enough(units := shared.units[is_alike]):
            return _too_few(units)
        marks = [Marks(*(array[is_alike] for array in each)) for each in marks]
        scores = _cost_scores(runs, marks, units, notes) | paired_scores(task, marks, units)
        if any(len(run.tested) > 1 for run in runs):
            scores = {key: across_folds(each) for key, each in scores.items()}
        return Pairing(scores, None, len(units), len(np.unique(units)), part, notes)

    def _answer(self, run: SavedRun, seen: list[Recognised], side: _Side) -> Marks:
        pieces = []
        for index in np.unique(side.models).tolist():
            rows, model = side.rows[side.models == index], run.tested[index].model
            part = replace(seen[index].part, rows=rows.astype(np.int32))
            if (key := (id(model), part.store, rows.tobytes())) not in self._marks:
                evaluator = task_of(model.spec).make_evaluator(model, self._backend)
                self._marks[key] = marks_of(model.spec, evaluator.measure(part, self._reporter))
            pieces.append(self._marks[key])
        order = np.argsort(np.argsort(side.models, kind="stable"))
        return Marks(*(np.concatenate(arrays)[order] for arrays in zip(*pieces, strict=True)))

    def _notes(self, runs: list[SavedRun], shared: _Shared) -> list[str]:
        notes, parts = [], [models[0].part for models in shared.seen]
        for run, models, side in zip(runs, shared.seen, shared.sides, strict=True):
            # Either run may be the one that names the groups.
            learnt, rows = models[0].splits == TRAINED, side.rows[side.models == 0]
            groupings = [part.group_ids for part in parts if len(part) == len(learnt)]
            if task_of(run.model.spec).has_gradients and any(
                np.isin(units[rows], units[learnt]).any() for units in groupings
            ):
                notes.append(f"Leaks may flatter {run.name}: it has learnt from the same groups.")
            if leaked := sum(int(each.leaked.sum()) for each in models):
                notes.append(
                    f"Left out {counted(leaked, 'sample')} that {run.name} has learnt a copy of."
                )
            if gap := models[0].gap:
                notes.append(f"Leaks may flatter {run.name}: {gap}.")
            if self._recogniser.has_changed(run.tested[0]):
                notes.append(f"The data of {run.name} has changed; today's targets are scored.")
        if len({frozenset(run.model.spec.postprocessing.classes) for run in runs}) > 1:
            notes.append("They know other classes, and a model with fewer has the easier choice.")
        return notes


def _cost_scores(
    runs: list[SavedRun], marks: list[Marks], units: Array, notes: list[str]
) -> dict[str, Paired]:
    """Both runs' costs, at the prices of the first one that has a miss cost."""
    for run, own in zip(runs, marks, strict=True):
        miss_cost = run.model.spec.postprocessing.miss_cost
        if (costs := error_costs(run.model.spec, own.truth)) is not None:
            if len({each.model.spec.postprocessing.miss_cost for each in runs} - {None}) > 1:
                notes.append(f"Their miss costs differ; both are scored at {miss_cost:g}.")
            return {"cost": paired_costs(marks, costs, units)}
    return {}


def _obstacle(first: SavedRun, second: SavedRun) -> str | None:
    one, other = task_of(first.model.spec), task_of(second.model.spec)
    if one is not other:
        return f"the tasks differ: {one.name} and {other.name}"
    for run in (first, second):
        history, held_out = run.tested[0].provenance
        if not history.splits.size and not held_out:
            return f"the samples that {run.name} held out are not known: {history.gap}"
        if not held_out and not np.isin(history.splits, (VALIDATED, TESTED)).any():
            return f"{run.name} held out no samples"
    if question_of(first.model.spec) != question_of(second.model.spec):
        what = "outputs" if one.has_targets else "inputs to reconstruct"
        return f"they have other {what}, so their scores are not alike"
    return None


def _places(runs: list[SavedRun]) -> list[tuple[Place, tuple[int, ...]]]:
    """Where to look, and which sides count there, best first."""
    tests = [run.tested[0].test_place for run in runs]
    validations = [run.tested[0].validation_place for run in runs]
    stages = {(TESTED,): tests, (TESTED, VALIDATED): tests + validations}
    distinct: dict[object, tuple[Place, tuple[int, ...]]] = {}
    for allowed, places in stages.items():
        for place in filter(None, places):
            distinct.setdefault((place.address, allowed), (place, allowed))
    return list(distinct.values())


def _held_out(models: list[Recognised], allowed: tuple[int, ...]) -> _Side:
    is_held = np.array([np.isin(each.splits, allowed) for each in models])
    rows = np.flatnonzero(is_held.any(axis=0))
    return _Side(is_held.argmax(axis=0)[rows], rows, models[0].part.group_ids[rows])


def _select(side: _Side, chosen: Array) -> _Side:
    return _Side(*(array[chosen] for array in side))


def _is_enough(units: Array) -> bool:
    return len(units) >= MIN_SAMPLES and len(np.unique(units)) >= MIN_UNITS


def _too_few(units: Array) -> Pairing:
    samples, groups = len(units), len(np.unique(units))
    found = counted(samples, "sample") + (f" in {counted(groups, 'group')}" * (groups < samples))
    reason = (
        f"they share too few held-out samples: {found if samples else 'none'}, where it takes "
        f"{MIN_SAMPLES} in {MIN_UNITS} groups or more. Copies of training samples do "
        "not count. Runs with the same data and split share all the rest, and under data.folds "
        "every sample is held out once"
    )
    return Pairing(reason=reason, samples=samples, units=groups)
