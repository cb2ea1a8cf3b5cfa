"""Finding the samples that a saved model has held out, wherever and in whatever order they lie.

The source is read as the model reads it, so that its samples hash as they did in training.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnctl.comparing.saved_run import Place, SavedRun
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.archives import archive_of
from cnnctl.data.held_out import LoadedSplit, SourceReader, in_time, sample_times, unpack_rows
from cnnctl.data.leaks.fingerprints import Fingerprints, join_fingerprints
from cnnctl.data.leaks.history import NEW, TESTED, TRAINED, VALIDATED, TrainingHistory
from cnnctl.data.leaks.relations import SampleRelations, repeats_are_the_data
from cnnctl.data.scans.groups import with_scan_groups
from cnnctl.data.splits.split import Split


class Recognised(NamedTuple):
    """The samples of a `Place`, one split of a data source, and how a model's run used each."""

    samples: Split
    splits: Array
    """The lowest split that each sample or a copy of it was in, or `NEW` if it was in none."""
    leaked: int
    """The number of held-out samples of which the model has trained on a copy."""
    gap: str | None
    """Why the model's training history is incomplete, if it is."""


class Recogniser:
    """Matches samples with training histories. It keeps what it reads, as runs share their data."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = Reporter(progress_to=reporter)  # Training has shown the data's notices.
        self._loaded: dict[object, LoadedSplit] = {}
        self._relations: dict[object, SampleRelations] = {}

    def recognise(self, run: SavedRun, place: Place) -> Recognised:
        """Find the split that each sample of a place had in a run."""
        samples, _, fingerprints = self._load(run, place)
        history, count = run.provenance.history, len(fingerprints)
        if not history.splits.size:
            history = self._format_1_history(run, place)
        groups = history.fingerprints.groups.tobytes()
        key = (id(fingerprints), history.name, groups, history.guards_groups)
        relations = self._relations.setdefault(key, SampleRelations([fingerprints], history))
        split_of_copy = np.full(count, NEW, np.uint8)
        for split in (VALIDATED, TRAINED):
            split_of_copy[relations.related(relations.in_history(split))[:count]] = split
        is_leaked = split_of_copy == TRAINED
        samples = replace(samples, all_leaked=is_leaked, all_group_ids=relations.group_ids[:count])
        samples = self._with_own_targets(run, place, samples, fingerprints)

        splits, spec = _own_splits(fingerprints, history), run.model.spec
        if (classes := samples.all_targets.strata) is not None:
            # A sample of a class that the model lacks cannot be scored.
            splits = np.where(classes < spec.targets.outputs, splits, NEW)
        is_held_out = np.isin(splits, (VALIDATED, TESTED))
        leaked = is_held_out & np.asarray(run.task.metrics(spec).leaked(samples))
        # A copy of a sample that chose the epoch is no test sample either.
        splits = np.where(is_held_out & (split_of_copy == VALIDATED), VALIDATED, splits)
        splits[leaked] = TRAINED
        return Recognised(samples, splits, int(leaked.sum()), history.gap)

    def has_changed(self, run: SavedRun) -> bool:
        """Return whether a run's test source is still there, but not as it was."""
        place, held_out = run.test_place, run.provenance.held_out
        if not (place and held_out and (loaded := self._if_readable(run, place))):
            return False
        return loaded.digest != held_out.fingerprint

    def _load(self, run: SavedRun, place: Place) -> LoadedSplit:
        """Read a place's samples with a run's preprocessing, or return them from the cache."""
        source, split_name, skip, cache = place
        preprocessing = run.model.spec.preprocessing
        if preprocessing.layout:  # The stored layout names the model's own target columns.
            source = source.model_copy(update={"target": None})
        is_ordered = run.provenance.held_out and run.provenance.held_out.ordered
        key = (
            source.model_dump_json(),
            split_name,
            skip,
            preprocessing.model_dump_json(),
            is_ordered,
        )
        if key not in self._loaded:
            if not (Path(source.inputs).exists() or archive_of(Path(source.inputs))):
                raise InputError(
                    "is gone; if it has moved, name it with --data", file=source.inputs
                )
            reader = SourceReader(run.task.targets, skip, cache, self._reporter)
            opened = reader.open(source, preprocessing.layout)
            collection = with_scan_groups({"train": opened.splits[opened.split_for(split_name)]})[
                "train"
            ]
            loaded = reader.load_widened(collection, preprocessing)
            if is_ordered:
                times = sample_times(collection, source, loaded.samples.kept)
                loaded = loaded._replace(split=in_time(loaded.split, times))
            self._loaded[key] = loaded
        return self._loaded[key]

    def _if_readable(self, run: SavedRun, place: Place) -> LoadedSplit | None:
        try:
            return self._load(run, place)
        except InputError:
            return None

    def _with_own_targets(
        self, run: SavedRun, place: Place, samples: Split, fingerprints: Fingerprints
    ) -> Split:
        """Give samples the targets in the run's own source, as another run's may differ."""
        home = run.test_place or run.validation_place
        if not home or home.address == place.address:
            return samples
        if not (own := self._if_readable(run, home)):
            return samples
        known, rows, same = np.unique(
            own.fingerprints.cells, return_index=True, return_inverse=True
        )
        own_targets = own.split.all_targets.values
        disputed = same[(own_targets != own_targets[rows[same]]).reshape(len(same), -1).any(axis=1)]
        found = known.searchsorted(fingerprints.cells).clip(max=len(known) - 1)
        is_known = (known[found] == fingerprints.cells) & ~np.isin(found, disputed)
        targets = samples.all_targets.where(~is_known, own.split.all_targets.select(rows[found]))
        return replace(samples, all_targets=targets)

    def _format_1_history(self, run: SavedRun, place: Place) -> TrainingHistory:
        """Rebuild the history of a model in format 1, which lists only its test rows."""
        held_out, home = run.provenance.held_out, run.test_place
        if not (held_out and home):
            raise InputError(str(run.provenance.history.gap), file=run.name)
        candidates = (self._if_readable(run, each) for each in (home, place))
        own = next((e for e in candidates if e and e.digest == held_out.fingerprint), None)
        if own is None:
            raise InputError(f"has changed since {run.name} was trained", file=place.source.inputs)
        fingerprints, gap = own.fingerprints, None
        splits = np.full(len(fingerprints), TESTED, np.uint8)
        training = run.place_of("train")
        if held_out.split is not None:
            splits[:] = TRAINED
            splits[unpack_rows(held_out.split, len(splits))] = TESTED
        elif training and (trained := self._if_readable(run, training)):
            fingerprints = join_fingerprints([trained.fingerprints, fingerprints])
            splits = np.concatenate([np.full(len(trained.fingerprints), TRAINED, np.uint8), splits])
        else:
            gap = run.provenance.history.gap
        if run.config and run.config.network.weights:
            gap = run.provenance.history.gap
        return TrainingHistory(fingerprints, splits, gap=gap, guards_groups=False)


def _own_splits(fingerprints: Fingerprints, history: TrainingHistory) -> Array:
    """Return the split that each sample itself was in, leaving its near copies aside."""
    count, known = len(fingerprints), history.fingerprints
    if repeats_are_the_data(known.cells):  # Then only its position identifies a sample.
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
