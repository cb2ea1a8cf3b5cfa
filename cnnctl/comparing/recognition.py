"""Which samples of a source a saved model has held out, wherever and in whatever order they lie.

The source is read as the model reads it, so that its samples hash as they did in training.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnctl.comparing.saved_run import Place, SavedRun
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.files import cache_folder
from cnnctl.core.reporter import Reporter
from cnnctl.data.archives import archive_of
from cnnctl.data.held_out import unpack_rows
from cnnctl.data.leaks.fingerprints import Fingerprints, join_fingerprints, take_fingerprints
from cnnctl.data.leaks.history import NEW, TESTED, TRAINED, VALIDATED, TrainingHistory
from cnnctl.data.leaks.relations import SampleRelations, repeats_are_the_data
from cnnctl.data.opening import open_source
from cnnctl.data.sample_set import SampleSet, make_sample_set
from cnnctl.data.splits.split import Split
from cnnctl.data.target_reader import TargetReader
from cnnctl.data.targets import TargetCoding
from cnnctl.tasks import task_of


class Loaded(NamedTuple):
    part: Split
    fingerprints: Fingerprints
    fingerprint: str


class Recognised(NamedTuple):
    part: Split
    """The whole place, with its units."""
    splits: Array
    """The first side that each sample or a copy of it took; new if the model has not met it."""
    leaked: Array
    """Flags those that the model held out, but has learnt from a copy of."""
    gap: str | None


class Recogniser:
    """It keeps what it has read, since runs that are compared mostly share their data."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = Reporter(progress_to=reporter)  # training has given the data's notices
        self._loaded: dict[object, Loaded] = {}
        self._relations: dict[object, SampleRelations] = {}

    def recognise(self, run: SavedRun, place: Place) -> Recognised:
        part, fingerprints, _ = self._load(run, place)
        history = run.provenance.history
        if not history.splits.size:
            history = self._rebuilt_history(run, place)
        key = (
            id(fingerprints),
            history.name,
            history.fingerprints.groups.tobytes(),
            history.guards_groups,
        )
        relations = self._relations.setdefault(key, SampleRelations([fingerprints], history))
        splits, first = (
            _own_splits(fingerprints, history),
            np.full(len(fingerprints), NEW, np.uint8),
        )
        for side in (VALIDATED, TRAINED):
            first[relations.related(relations.in_history(side))[: len(fingerprints)]] = side
        part = replace(
            part,
            all_learnt=first == TRAINED,
            all_group_ids=relations.group_ids[: len(fingerprints)],
        )
        part = self._with_own_targets(run, place, part, fingerprints)
        spec, task = run.model.spec, task_of(run.model.spec)
        if task.targets.has_strata:  # a sample of a class that the model lacks cannot be scored
            splits = np.where(part.all_targets.values < spec.targets.outputs, splits, NEW)
        leaked = np.asarray(task.metrics(spec).leaked(part)) & np.isin(splits, (VALIDATED, TESTED))
        # A copy of a sample that chose the epoch is no test sample either.
        splits = np.where((splits == NEW) | (first == TRAINED), splits, np.minimum(splits, first))
        return Recognised(part, np.where(leaked, TRAINED, splits), leaked, history.gap)

    def has_changed(self, run: SavedRun) -> bool:
        """Whether its own test source is still there, but not as it was."""
        place, held_out = run.test_place, run.provenance.held_out
        if not (place and held_out and (loaded := self._if_readable(run, place))):
            return False
        return loaded.fingerprint != held_out.fingerprint

    def _load(self, run: SavedRun, place: Place) -> Loaded:
        source, role, skip, cache = place
        reader = task_of(run.model.spec).targets
        form, reporter = run.model.spec.preprocessing, self._reporter
        if form.layout:  # which knows the model's own targets
            source = source.model_copy(update={"target": None})
        key = source.model_dump_json(), role, skip, form.model_dump_json()
        if key not in self._loaded:
            if not (Path(source.inputs).exists() or archive_of(Path(source.inputs))):
                raise InputError(
                    "is gone; if it has moved, name it with --data", file=source.inputs
                )
            opened = open_source(source, reader, reporter, form.layout, skip, cache)
            collection = opened.parts[opened.role_for(role)]
            folder = cache_folder(cache)
            samples = make_sample_set(collection, form, skip, folder, reporter)
            part = samples.as_split(reader, _coding(reader, form.targets, samples))
            fingerprints = take_fingerprints(
                collection, samples, form, reader.has_strata, folder, reporter
            )
            self._loaded[key] = Loaded(part, fingerprints, samples.fingerprint(part.all_targets))
        return self._loaded[key]

    def _if_readable(self, run: SavedRun, place: Place) -> Loaded | None:
        try:
            return self._load(run, place)
        except InputError:
            return None

    def _with_own_targets(
        self, run: SavedRun, place: Place, part: Split, fingerprints: Fingerprints
    ) -> Split:
        """Another run's source may give the same inputs other targets."""
        home = run.test_place or run.validation_place
        if not home or home.address == place.address:
            return part
        if not (own := self._if_readable(run, home)):
            return part
        known, rows, same = np.unique(
            own.fingerprints.cells, return_index=True, return_inverse=True
        )
        taught = own.part.all_targets.values
        disputed = same[(taught != taught[rows[same]]).reshape(len(same), -1).any(axis=1)]
        found = known.searchsorted(fingerprints.cells).clip(max=len(known) - 1)
        is_known = (known[found] == fingerprints.cells) & ~np.isin(found, disputed)
        targets = part.all_targets.where(~is_known, own.part.all_targets.select(rows[found]))
        return replace(part, all_targets=targets)

    def _rebuilt_history(self, run: SavedRun, place: Place) -> TrainingHistory:
        """A model of format 1 lists its test rows. It may have learnt from all the others."""
        held_out, home = run.provenance.held_out, run.test_place
        if not (held_out and home):
            raise InputError(str(run.provenance.history.gap), file=run.name)
        candidates = (self._if_readable(run, each) for each in (home, place))
        own = next((e for e in candidates if e and e.fingerprint == held_out.fingerprint), None)
        if own is None:
            raise InputError(f"has changed since {run.name} was trained", file=place.source.inputs)
        fingerprints, splits, gap = (
            own.fingerprints,
            np.full(len(own.fingerprints), TESTED, np.uint8),
            None,
        )
        training = run.place_of("train")
        if held_out.split is not None:
            splits[:] = TRAINED
            splits[unpack_rows(held_out.split, len(splits))] = TESTED
        elif training and (learnt := self._if_readable(run, training)):
            fingerprints = join_fingerprints([learnt.fingerprints, fingerprints])
            splits = np.concatenate([np.full(len(learnt.fingerprints), TRAINED, np.uint8), splits])
        else:
            gap = run.provenance.history.gap
        if run.config and run.config.network.weights:
            gap = run.provenance.history.gap
        return TrainingHistory(fingerprints, splits, gap=gap, guards_groups=False)


def _coding(reader: TargetReader, coding: TargetCoding, samples: SampleSet) -> TargetCoding:
    """Classes that the model does not know follow its own, so that the rest can be read."""
    if not (reader.has_strata and samples.targets):
        return coding
    try:
        reader.encode(coding, samples.targets)
    except InputError:
        unknown = sorted(set(samples.targets.labels(coding.renames)[0]) - set(coding.names))
        return coding.model_copy(update={"names": [*coding.names, *unknown]})
    return coding


def _own_splits(fingerprints: Fingerprints, history: TrainingHistory) -> Array:
    """The side that each very sample took. A near copy may be in other units than the model's."""
    count, known = len(fingerprints), history.fingerprints
    if repeats_are_the_data(known.cells):  # then only its position tells a sample from the others
        for start in (0, max(len(known) - history.inherited - count, 0)):
            rows = slice(start, start + count)
            has_cells = np.array_equal(known.cells[rows], fingerprints.cells)
            if has_cells or np.array_equal(known.values[rows], fingerprints.values):
                return history.splits[rows]
    splits = np.full(count, NEW, np.uint8)
    order = np.argsort(history.splits, kind="stable")
    for theirs, ours in ((known.cells, fingerprints.cells), (known.values, fingerprints.values)):
        hashes, first = np.unique(theirs[order], return_index=True)
        found = hashes.searchsorted(ours).clip(max=len(hashes) - 1)
        met = hashes[found] == ours
        splits[met] = np.minimum(splits[met], history.splits[order[first[found[met]]]])
    return splits
