"""From the config's `data` section to the parts that training uses."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from cnnctl.core.arrays import Array, PixelStandard, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.files import cache_folder
from cnnctl.core.reporter import Reporter
from cnnctl.data.collection import SPLIT_NAMES, Collection, SplitName, TableRows
from cnnctl.data.config import DataConfig, SourceConfig
from cnnctl.data.fitting import array_form, fit_preprocessing, image_samples
from cnnctl.data.form import InputSpec
from cnnctl.data.held_out import HeldOut, pack_rows, whole_split, with_group_column
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.leaks.fingerprints import (
    Fingerprints,
    as_in_format_2,
    plain_fingerprints,
    take_fingerprints,
)
from cnnctl.data.leaks.history import TrainingHistory
from cnnctl.data.leaks.refusal import refuse_leaks
from cnnctl.data.leaks.relations import SampleRelations, repeats_are_the_data
from cnnctl.data.opening import Opened, open_source
from cnnctl.data.overview import overview
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.resumed import ResumedRun
from cnnctl.data.sample_set import SampleSet, make_sample_set
from cnnctl.data.shortcuts.scoring import Shortcut
from cnnctl.data.shortcuts.search import find_shortcuts
from cnnctl.data.splits.assignment import only_learnable, partition, with_defaults
from cnnctl.data.splits.split import Split
from cnnctl.data.tables.dates import parse_times
from cnnctl.data.tables.samples import table_form
from cnnctl.data.tables.source import TableLayout
from cnnctl.data.target_reader import TargetReader

Screening = Callable[[dict[SplitName, Collection], TableLayout | None], dict[SplitName, Collection]]


@dataclass(frozen=True)
class Dataset:
    """The parts, all of one dtype, and what was learnt in making them."""

    train: Split
    validation: Split | None
    test: Split | None
    preprocessing: Preprocessing
    held_out: HeldOut | None
    fingerprint: str
    """A hash of every part's samples, targets and rows."""
    config: DataConfig
    """The config with its defaults filled in."""
    notices: list[str]
    audit: list[str]
    history: TrainingHistory
    """Of a model that is trained on this."""
    times: Array | None
    """For each row of the training source, if a column gives them."""
    earlier_splits: Array
    """For each of those rows, the side that it took in the runs that made the starting weights."""
    copies: dict[SplitName, Array]
    """For each row of each part's store, a number that its copies share in any part.

    It is empty unless asked for, since it takes a close look at every pair.
    """
    shortcuts: list[Shortcut]
    """What predicts the target by itself, such as the files' format."""


@dataclass(frozen=True)
class Given:
    """A part that exists before any split, and where it was found."""

    collection: Collection
    source: SourceConfig
    role: SplitName


def load_dataset(
    config: DataConfig,
    target_reader: TargetReader,
    input_shape: Shape | None = None,
    *,
    needs_validation: bool = False,
    fold: int = 0,
    pixel_standard: PixelStandard | None = None,
    earlier: TrainingHistory | None = None,
    reporter: Reporter | None = None,
    screen: Screening | None = None,
    resumed: ResumedRun | None = None,
    lists_copies: bool = False,
) -> Dataset:
    """Read, check, split and measure the data.

    With `config.folds` the test part is fold number `fold`. A `pixel_standard` replaces
    `config.normalize`, and has 8-bit arrays resized to `input_shape` as image files are. `earlier`
    is the lineage of the weights that training starts from. `screen` may take samples out of the
    parts before they are read. A `resumed` run gets its samples and splits as it first had them.
    """
    reporter, earlier = reporter or Reporter(), (earlier or TrainingHistory()).without_repeats()
    said_before = len(reporter.lines)
    given, opened = _open_sources(config, target_reader, reporter)
    if screen:
        sound = screen({role: found.collection for role, found in given.items()}, opened.layout)
        given = {role: replace(found, collection=sound[role]) for role, found in given.items()}
    source, layout = given["train"].collection, opened.layout
    config = with_defaults(
        config, target_reader, given, source.groups is not None, needs_validation
    )
    if opened.table and layout:
        refuse_leaks(config, opened.table, layout, source.groups is not None)
    targets = [found.collection.targets for found in given.values() if found.collection.targets]
    kept = resumed and target_reader.resumed_coding(resumed.preprocessing.targets)
    coding = kept or target_reader.coding(config, targets, reporter)
    reader = _TrainingSource(
        source, config, target_reader, input_shape, pixel_standard is not None, reporter, resumed
    )
    classes = target_reader.strata(coding, reader.targets) if reader.targets else None
    if repeats_are_the_data(reader.fingerprints.cells):
        reporter.notice("with so few different inputs, each can occur in every part")
    # A split by time asks about the future of the groups that it knows, not about new groups.
    guards_groups = "groups" not in config.allow_leaks and config.split != "ordered"
    pattern, column = config.train.group_pattern, _group_column(config, opened)
    earlier = replace(
        earlier, guards_groups=guards_groups, group_pattern=pattern, group_column=column
    )
    relations = SampleRelations(
        [reader.fingerprints], earlier, near="near_copies" not in config.allow_leaks
    )
    if resumed and resumed.is_split_by_position:
        relations = SampleRelations(
            [reader.fingerprints_of_format_2()], earlier, relations.near, thorough=False
        )
    times = reader.times()
    hashes = reader.content_hashes
    rows = partition(config, given, relations, classes, times, hashes, fold, resumed, reporter)
    if reader.targets and (flags := target_reader.learnable(coding, reader.targets)) is not None:
        rows = only_learnable(config, rows, flags, relations.group_ids, reporter)
    form, loaded = reader.finish(layout, rows["train"])
    method = pixel_standard or config.normalize
    if loaded.targets:
        coding = target_reader.measure(coding, loaded.targets, rows["train"])
    preprocessing = fit_preprocessing(
        form, loaded, rows["train"], coding, method, reporter, resumed
    )

    whole = loaded.as_split(target_reader, coding)
    parts = {role: replace(whole, rows=rows[role]) for role in rows}
    sets = dict.fromkeys(rows, loaded)
    fingerprints = dict.fromkeys(rows, reader.fingerprints)
    for role in [role for role in given if role not in rows]:
        collection, cache = given[role].collection, cache_folder(config.cache)
        other = make_sample_set(collection, preprocessing, config.skip_unreadable, cache, reporter)
        parts[role] = whole_split(other, target_reader, preprocessing, reporter)
        sets[role], fingerprints[role] = other, reader.fingerprints_of(collection, other)
    sources = list(dict.fromkeys(fingerprints.values()))
    if not relations.near or relations.sources != sources:
        relations = SampleRelations(sources, earlier)
    relations.stores = list(dict.fromkeys(each.store for each in sets.values()))
    relations.report_groups(reporter)
    starts = dict(zip(sources, accumulate(map(len, sources), initial=0), strict=False))
    for role, part in parts.items():
        parts[role] = relations.marked(part, starts[fingerprints[role]], rows["train"], reporter)
    parts = _in_one_dtype({role: parts[role] for role in SPLIT_NAMES if role in parts})

    numbers = {role: starts[fingerprints[role]] + part.rows for role, part in parts.items()}
    copies = relations.copies() if lists_copies else np.zeros(0, int)
    identities = {role: sets[role].identities[part.rows] for role, part in parts.items()}
    if coding.positive is not None and not coding.positive_is_guess:
        config = config.model_copy(update={"positive": coding.names[coding.positive]})
    return Dataset(
        train=parts["train"],
        validation=parts.get("validation"),
        test=parts.get("test"),
        preprocessing=preprocessing,
        held_out=_held_out(config, given, parts, sets),
        fingerprint=_fingerprint(parts, identities, coding.names),
        config=config,
        notices=reporter.lines[said_before:],
        audit=overview(parts, numbers, relations, target_reader, preprocessing),
        history=relations.history(numbers),
        times=times,
        earlier_splits=relations.earlier_splits,
        copies={
            role: copies[starts[fingerprints[role]] :][: len(fingerprints[role])] for role in parts
        },
        shortcuts=find_shortcuts(parts, target_reader, preprocessing, config),
    )


class _TrainingSource:
    """Reads the training source in two steps, before and after the split.

    Arrays and images are converted first, since the split needs to know identical samples. A
    table is converted last, since its encoding is learnt from the training rows.
    """

    def __init__(
        self,
        collection: Collection,
        config: DataConfig,
        target_reader: TargetReader,
        shape: Shape | None,
        resizes_arrays: bool,
        reporter: Reporter,
        resumed: ResumedRun | None,
    ) -> None:
        self._collection, self._config, self._shape = collection, config, shape
        self._reporter, self._cache = reporter, cache_folder(config.cache)
        self._target_reader, inputs = target_reader, collection.inputs
        self._stored = resumed.preprocessing if resumed else None
        if isinstance(inputs, TableRows):
            self.fingerprints = plain_fingerprints(inputs.identities, collection.groups)
            self.targets = collection.targets
            self._kept: Array | slice = slice(None)
            return
        if isinstance(inputs, ImageFiles):
            form, loaded = image_samples(
                collection, inputs, config, target_reader, shape, self._cache, reporter, resumed
            )
        else:
            form = array_form(inputs, config, shape, resizes_arrays, reporter)
            loaded = make_sample_set(collection, form, False, self._cache, reporter)
        self._form, self._loaded = form, loaded
        self.fingerprints = self.fingerprints_of(collection, loaded)
        self.targets, self._kept = loaded.targets, loaded.kept

    @property
    def content_hashes(self) -> Array:
        inputs = self._collection.inputs
        return (inputs if isinstance(inputs, TableRows) else self._loaded).content_hashes

    def fingerprints_of(self, collection: Collection, loaded: SampleSet) -> Fingerprints:
        """Of this source or of another part, which is read in the same way."""
        return take_fingerprints(
            collection,
            loaded,
            self._form,
            self._target_reader.has_strata,
            self._cache,
            self._reporter,
        )

    def fingerprints_of_format_2(self) -> Fingerprints:
        """A new object, so that its census is not taken for the one that counts leaks."""
        if not isinstance(self._collection.inputs, ImageFiles):
            return replace(self.fingerprints)
        return as_in_format_2(self.fingerprints, self._loaded.store)

    def times(self) -> Array | None:
        cells, source = self._collection.marks.get("time"), self._config.train
        try:
            return (
                None if cells is None else parse_times(cells[self._kept].tolist(), source.day_first)
            )
        except ValueError as error:
            raise InputError(f"column {source.time!r}: {error}", file=source.inputs) from None

    def finish(self, layout: TableLayout | None, rows: Array) -> tuple[InputSpec, SampleSet]:
        inputs, reporter = self._collection.inputs, self._reporter
        if isinstance(inputs, TableRows) and layout:
            self._form = table_form(
                inputs, layout, self._config, self._shape, rows, reporter, self._stored
            )
            self._loaded = make_sample_set(
                self._collection, self._form, False, self._cache, reporter
            )
            self.fingerprints = self.fingerprints_of(self._collection, self._loaded)
            layout = layout.model_copy(update={"features": [c.name for c in self._form.columns]})
        return self._form.model_copy(update={"layout": layout}), self._loaded


def _open_sources(
    config: DataConfig, target_reader: TargetReader, reporter: Reporter
) -> tuple[dict[SplitName, Given], Opened]:
    opened = open_source(
        config.train, target_reader, reporter, None, config.skip_unreadable, config.cache
    )
    given = {role: Given(part, config.train, role) for role, part in opened.parts.items()}
    named: dict[SplitName, SourceConfig | None] = {
        "validation": config.validation,
        "test": config.test,
    }
    for role, source in named.items():
        if source is not None:
            if role in given:
                reporter.notice(f"data.{role} takes the place of the {role} part in data.train")
            options = opened.layout, config.skip_unreadable, config.cache
            other = open_source(source, target_reader, reporter, *options)
            grouped = with_group_column(source, other, _group_column(config, opened))
            if grouped != source:
                other = open_source(grouped, target_reader, reporter, *options)
            given[role] = Given(other.parts[other.role_for(role)], source, other.role_for(role))
    return {role: given[role] for role in SPLIT_NAMES if role in given}, opened


def _group_column(config: DataConfig, opened: Opened) -> str | None:
    table, key = opened.table, config.train.group
    return table.names[table.position(key)] if table and key is not None else None


def _in_one_dtype(parts: dict[SplitName, Split]) -> dict[SplitName, Split]:
    dtype = np.result_type(*(part.dtype for part in parts.values()))
    stores = {store: store.astype(dtype) for store in {part.store for part in parts.values()}}
    return {role: replace(part, store=stores[part.store]) for role, part in parts.items()}


def _held_out(
    config: DataConfig,
    given: dict[SplitName, Given],
    parts: dict[SplitName, Split],
    sets: dict[SplitName, SampleSet],
) -> HeldOut | None:
    if "test" not in parts:
        return None
    part, loaded = parts["test"], sets["test"]
    was_dealt = loaded is sets["train"]
    found = given["train" if was_dealt else "test"]
    return HeldOut(
        source=found.source,
        role=found.role,
        fingerprint=loaded.fingerprint(part.all_targets),
        split=pack_rows(part.rows, loaded.store.count) if was_dealt else None,
        skip_unreadable=config.skip_unreadable,
        cache=config.cache,
    )


def _fingerprint(
    parts: dict[SplitName, Split], identities: dict[SplitName, Array], names: list[str]
) -> str:
    digest = hashlib.sha256(ascii(names).encode())
    for role, part in parts.items():
        digest.update(role.encode() + identities[role].tobytes())
        digest.update(part.targets.digest())
    return digest.hexdigest()[:32]
