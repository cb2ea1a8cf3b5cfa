"""Labelled data for evaluating a saved model: the test split of its run, or other data.

A source is the config's entry for a data file or folder, and a `Collection` one of its splits
before decoding. `Fingerprints` are hashes and thumbnails of samples. Those in the `TrainingHistory`
show which samples the model has already seen.
"""

import base64
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.files import cache_folder
from cnnctl.core.reporter import Reporter
from cnnctl.core.strict import StrictModel
from cnnctl.core.text import listing
from cnnctl.data.archives import archive_of
from cnnctl.data.collection import Collection, SplitName
from cnnctl.data.config import SourceConfig
from cnnctl.data.leaks.fingerprints import Fingerprints, as_in_format_2, take_fingerprints
from cnnctl.data.leaks.history import TrainingHistory
from cnnctl.data.leaks.relations import SampleRelations
from cnnctl.data.opening import OpenedSource, open_source
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.range_check import RangeCheck
from cnnctl.data.sample_set import SampleSet, make_sample_set
from cnnctl.data.scans.groups import with_known_patients
from cnnctl.data.splits.split import Split
from cnnctl.data.tables.dates import parse_times
from cnnctl.data.tables.source import TableLayout
from cnnctl.data.target_reader import TargetReader


class HeldOut(StrictModel):
    """The stored record of the test split. It lists the rows, so no later release can move them."""

    source: SourceConfig
    """The source that holds it."""
    role: SplitName
    """Which of that source's own splits holds it."""
    fingerprint: str
    """A hash of all the samples and targets there."""
    split: str | None = None
    """A bit per row, set for test rows, deflated and in base 64; None if all rows are."""
    skip_unreadable: bool = False
    """Whether unreadable images were left out."""
    cache: str | None = None
    """The folder of decoded images, if not the usual one."""
    ordered: bool = False
    """Whether the samples follow each other in time."""


def pack_rows(rows: Array, count: int) -> str:
    """Return some of `count` rows in the short form that `HeldOut.split` stores."""
    flags = np.zeros(count, bool)
    flags[rows] = True
    return base64.b64encode(zlib.compress(np.packbits(flags).tobytes())).decode()


def unpack_rows(packed: str, count: int) -> Array:
    """Return the rows that `pack_rows` has packed."""
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed), count // 8 + 1)
    except (ValueError, zlib.error) as error:
        raise InputError("the model's record of its split is damaged; name the data") from error
    return np.flatnonzero(np.unpackbits(np.frombuffer(data, np.uint8))[:count]).astype(np.int32)


def sample_times(collection: Collection, source: SourceConfig, kept: Array | slice) -> Array | None:
    """Return the time of each sample that is `kept`, if a column gives them."""
    if (cells := collection.marks.get("time")) is None:
        return None
    try:
        return parse_times(cells[kept].tolist(), source.day_first)
    except ValueError as error:
        raise InputError(f"column {source.time!r}: {error}", file=source.inputs) from None


def in_time(split: Split, times: Array | None) -> Split:
    """Mark a source's samples as following each other, at these times or else in their order."""
    return replace(split, all_times=np.arange(split.store.count) if times is None else times)


class LoadedSplit(NamedTuple):
    """A split, with all the samples of the source that it takes its rows from."""

    split: Split
    samples: SampleSet
    fingerprints: Fingerprints

    @property
    def digest(self) -> str:
        """The hash of all the source's samples and targets together."""
        return self.samples.fingerprint(self.split.all_targets)


@dataclass(frozen=True)
class SourceReader:
    """Reads further sources in the way that a training source was read."""

    targets: TargetReader
    skip_unreadable: bool
    cache: str | None
    reporter: Reporter

    def open(
        self, source: SourceConfig, like: TableLayout | None, group: str | None = None
    ) -> OpenedSource:
        """Open a source. A table is grouped by the column `group`, if it has one of that name."""
        opened = open_source(
            source, self.targets, self.reporter, like, self.skip_unreadable, self.cache
        )
        if opened.table and group in opened.table.names and source.group is None:
            return self.open(source.model_copy(update={"group": group}), like)
        return opened

    def load(self, collection: Collection, preprocessing: Preprocessing) -> LoadedSplit:
        """Return all the samples as a split, once their range is checked against training's."""
        cache, reporter = cache_folder(self.cache), self.reporter
        samples = make_sample_set(collection, preprocessing, self.skip_unreadable, cache, reporter)
        check = RangeCheck(preprocessing, samples.origin, reporter)
        for chunk in samples.store.chunks():
            check.add(chunk)
        split = samples.as_split(self.targets, preprocessing.targets)
        strata = split.all_targets.strata
        found = take_fingerprints(collection, samples, preprocessing, strata, cache, reporter)
        return LoadedSplit(split, samples, found)

    def load_widened(self, collection: Collection, preprocessing: Preprocessing) -> LoadedSplit:
        """Load samples that may have classes which the model lacks, and count those.

        Such a class gets an index past the model's outputs. Sets of labels just lose it.
        """
        known, raw = preprocessing.targets, collection.targets
        coding = self.targets.widened(known, raw) if raw else known
        loaded = self.load(collection, preprocessing.model_copy(update={"targets": coding}))
        if coding.outputs == known.outputs:
            return loaded
        targets = loaded.split.all_targets
        if targets.strata is not None:
            counts = np.bincount(targets.strata, minlength=coding.outputs)
        else:
            counts = np.count_nonzero(targets.values, axis=0)
            targets = replace(targets, values=targets.values[:, : known.outputs].copy())
        unknown = dict(list(zip(coding.names, counts.tolist(), strict=True))[known.outputs :])
        split = replace(loaded.split, all_targets=targets, unknown_classes=unknown)
        return loaded._replace(split=split)


def load_to_score(
    target_reader: TargetReader,
    preprocessing: Preprocessing,
    given: SourceConfig | None,
    held_out: HeldOut | None,
    history: TrainingHistory,
    reporter: Reporter,
) -> Split:
    """Load the `given` data or its test split, or else the split that training held out."""
    source, advice = given, "name the data to score"
    if held_out and (not given or _is_same_file(given, held_out.source)):
        # The same file needs the same options to be read, but for any that are given now.
        stated = given.model_dump(exclude_defaults=True, exclude={"inputs"}) if given else {}
        source = held_out.source.model_copy(update=stated)
    if source is None:
        reason = not history.splits.size and history.gap
        raise InputError(f"{reason or 'training held out no test part'}; {advice}")
    if not given and not (Path(source.inputs).exists() or archive_of(Path(source.inputs))):
        raise InputError(f"held the model's test part, but is gone; {advice}", file=source.inputs)
    skip, cache = (held_out.skip_unreadable, held_out.cache) if held_out else (False, None)
    reader = SourceReader(target_reader, skip, cache, reporter)
    opened = reader.open(source, preprocessing.layout, history.group_column)
    if given and len(opened.splits) > 1:
        reporter.status(f"{given.inputs}: scoring its test part")
    wanted = held_out.role if held_out and not given else "test"
    collection, history = with_known_patients(opened.splits[opened.split_for(wanted)], history)
    loaded = reader.load_widened(collection, preprocessing)
    split, samples, fingerprints = loaded
    if held_out and held_out.ordered:
        split = in_time(split, sample_times(collection, source, samples.kept))
    if held_out and not given:
        if loaded.digest != held_out.fingerprint:
            message = f"has changed since training, so the held-out part is lost; {advice}"
            raise InputError(message, file=source.inputs)
        if held_out.split is not None:
            split = replace(split, rows=unpack_rows(held_out.split, samples.store.count))
    if fingerprints.colours.size and not history.fingerprints.colours.size:
        fingerprints = as_in_format_2(fingerprints, samples.store)
    split = SampleRelations([fingerprints], history).marked(split, 0, np.zeros(0, int), reporter)
    return _of_known_classes(split, preprocessing.targets.names, source.inputs)


def _of_known_classes(split: Split, known: list[str], file: str) -> Split:
    """Leave out the samples of other classes, unless the data seems to name all of them anew."""
    if not split.unknown_classes or (classes := split.targets.strata) is None:
        return split
    names = [*known, *split.unknown_classes]
    found = [names[index] for index in np.unique(classes).tolist()]
    # Labels that count from 1 where the model's count from 0 would all be scored wrongly.
    are_renumbered = len(found) == len(known) and all(name.lstrip("-").isdigit() for name in names)
    if are_renumbered or set(found).isdisjoint(known):
        raise InputError(
            f"has labels that the model does not know. The data has {listing(found, 30)}; "
            f"the model has {listing(known, 30)}",
            file=file,
        )
    return split.select(classes < len(known))


def _is_same_file(given: SourceConfig, known: SourceConfig) -> bool:
    return not (given.targets or given.masks) and known.inputs == str(Path(given.inputs).resolve())
