"""Loading: from the config's `data` section to the splits that training uses.

A source is one entry of that section, such as `data.train`. Opening it gives a `Collection` for
each split: its inputs and targets, not yet decoded. The decoded samples are kept in a store, and a
`Split` is a set of rows of a store. Two more terms are used here:

The coding says what the network's outputs mean, such as the class names. The relations say which
samples are copies of each other or share a group, and so must stay in the same split.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from cnnctl.core.arrays import Array, PixelStandard, Shape
from cnnctl.core.reporter import Reporter
from cnnctl.data.collection import SPLIT_NAMES, Collection, SplitName
from cnnctl.data.config import DataConfig, SourceConfig
from cnnctl.data.fitting import TrainingSource, fit_preprocessing
from cnnctl.data.held_out import HeldOut, LoadedSplit, SourceReader, in_time, pack_rows
from cnnctl.data.leaks.history import ResumedRun, TrainingHistory
from cnnctl.data.leaks.refusal import refuse_leaks
from cnnctl.data.leaks.relations import SampleRelations, repeats_are_the_data
from cnnctl.data.opening import OpenedSource
from cnnctl.data.overview import overview
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.scans.groups import with_scan_groups
from cnnctl.data.shortcuts.scoring import Shortcut
from cnnctl.data.shortcuts.search import find_shortcuts
from cnnctl.data.splits.assignment import only_learnable, partition, with_defaults
from cnnctl.data.splits.split import Split
from cnnctl.data.tables.source import TableLayout
from cnnctl.data.target_reader import TargetReader

Screening = Callable[[dict[SplitName, Collection], TableLayout | None], dict[SplitName, Collection]]
"""A function that removes samples before they are decoded. It also gets a table's column roles."""


@dataclass(frozen=True)
class Dataset:
    """The splits, all of one dtype, with the preprocessing and the findings from loading them."""

    train: Split
    validation: Split | None
    test: Split | None
    preprocessing: Preprocessing
    held_out: HeldOut | None
    """Where the test split came from, so that `evaluate` can find it again."""
    fingerprint: str
    """A hash of every split's samples and targets, in order."""
    config: DataConfig
    """The config with its defaults filled in."""
    notices: list[str]
    """What the user was told while the data was loaded."""
    audit: list[str]
    """The overview that is shown before training."""
    history: TrainingHistory
    """The record of which samples a model will have seen once it is trained on this data."""
    times: Array | None
    """The time of each row of the training source, if a column gives them."""
    earlier_splits: Array
    """The split that each of those rows had in the runs that made the starting weights."""
    copies: dict[SplitName, Array]
    """An id for each row of each split's store, which copies of a sample share across splits.

    The arrays are empty without `lists_copies`, since finding all copies is slow.
    """
    shortcuts: list[Shortcut]
    """Incidental properties that alone predict the target, such as the files' format."""


@dataclass(frozen=True)
class GivenSplit:
    """A split that the user has made, and where it was found."""

    collection: Collection
    source: SourceConfig
    name: SplitName
    """The split's name within that source."""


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
    """Read, check and split the data, and fit its preprocessing to the training split.

    With `config.folds` the test split is fold number `fold`. A `pixel_standard` is the
    normalisation that a pretrained network expects. It replaces `config.normalize`, and has 8-bit
    arrays resized to `input_shape` as image files are. `earlier` records the samples that the
    starting weights have seen. A `resumed` run gets the same samples and splits as when it began.
    """
    reporter, earlier = reporter or Reporter(), (earlier or TrainingHistory()).without_repeats()
    said_before = len(reporter.lines)

    # Open the sources, and decide what their targets mean.
    reader = SourceReader(target_reader, config.skip_unreadable, config.cache, reporter)
    given, opened = _open_sources(config, reader, screen)
    collection, layout = given["train"].collection, opened.layout
    has_groups = collection.groups is not None
    config = with_defaults(config, target_reader, given, has_groups, needs_validation)
    if opened.table and layout:
        refuse_leaks(config, opened.table, layout, has_groups, "test" in given)
    targets = [each.collection.targets for each in given.values() if each.collection.targets]
    kept = resumed and target_reader.resumed_coding(resumed.preprocessing.targets)
    coding = kept or target_reader.coding(config, targets, reporter)

    # Split the training source, keeping related samples together.
    resizes = pixel_standard is not None
    source = TrainingSource(
        collection, config, target_reader, coding, input_shape, resizes, reporter, resumed
    )
    if repeats_are_the_data(source.fingerprints.cells):
        reporter.notice("few inputs differ, so equal ones may be both trained and tested on")
    earlier = _with_group_rules(earlier, config, opened)
    relations = _relations_to_split_by(source, config, earlier, resumed)
    classes, times, hashes = source.strata, source.times(), source.content_hashes
    rows = partition(config, given, relations, classes, times, hashes, fold, resumed, reporter)
    if source.targets and (flags := target_reader.learnable(coding, source.targets)) is not None:
        rows = only_learnable(config, rows, flags, relations.group_ids, reporter)

    # Learn the preprocessing from the training rows, and read the other sources by it.
    training = rows["train"]
    spec, samples = source.finish(layout, training)
    if samples.targets:
        coding = target_reader.measure(coding, samples.targets, training)
    method = pixel_standard or config.normalize
    preprocessing = fit_preprocessing(spec, samples, training, coding, method, reporter, resumed)
    whole = samples.as_split(target_reader, coding)
    loaded = {
        name: LoadedSplit(replace(whole, rows=own), samples, source.fingerprints)
        for name, own in rows.items()
    }
    for name in [name for name in given if name not in rows]:
        loaded[name] = reader.load(given[name].collection, preprocessing)
    if config.split == "ordered":
        for name, each in loaded.items():
            loaded[name] = each._replace(split=in_time(each.split, times if name in rows else None))

    # Number the samples of all sources in one sequence, and mark those that have leaked.
    sources = list(dict.fromkeys(each.fingerprints for each in loaded.values()))
    if not relations.near or relations.sources != sources:
        relations = SampleRelations(sources, earlier)
    relations.stores = list(dict.fromkeys(each.samples.store for each in loaded.values()))
    relations.report_groups(reporter)
    offsets = dict(zip(sources, accumulate(map(len, sources), initial=0), strict=False))
    starts = {name: offsets[each.fingerprints] for name, each in loaded.items()}
    marked = {
        name: relations.marked(each.split, starts[name], training, reporter)
        for name, each in loaded.items()
    }
    splits = _in_one_dtype({name: marked[name] for name in SPLIT_NAMES if name in marked})
    numbers = {name: starts[name] + split.rows for name, split in splits.items()}
    copies = relations.copies() if lists_copies else np.zeros(0, int)

    if coding.positive is not None and not coding.positive_is_guess:
        config = config.model_copy(update={"positive": coding.names[coding.positive]})
    return Dataset(
        train=splits["train"],
        validation=splits.get("validation"),
        test=splits.get("test"),
        preprocessing=preprocessing,
        held_out=_held_out(config, given, loaded) if "test" in loaded else None,
        fingerprint=_fingerprint([(name, loaded[name]) for name in splits], coding.names),
        config=config,
        notices=reporter.lines[said_before:],
        audit=overview(splits, numbers, relations, target_reader, preprocessing),
        history=relations.history(numbers),
        times=times,
        earlier_splits=relations.earlier_splits,
        copies={name: copies[starts[name] :][: len(loaded[name].fingerprints)] for name in splits},
        shortcuts=find_shortcuts(splits, target_reader, preprocessing, config),
    )


def _open_sources(
    config: DataConfig, reader: SourceReader, screen: Screening | None
) -> tuple[dict[SplitName, GivenSplit], OpenedSource]:
    """Return the splits that the config's sources hold, and the opened training source."""
    opened, reporter = reader.open(config.train, None), reader.reporter
    given = {name: GivenSplit(each, config.train, name) for name, each in opened.splits.items()}
    for name in SPLIT_NAMES[1:]:
        if source := getattr(config, name):
            if name in given:
                reporter.notice(f"data.{name} takes the place of the {name} part in data.train")
            other = reader.open(source, opened.layout, _group_column(config, opened))
            own_name = other.split_for(name)
            given[name] = GivenSplit(other.splits[own_name], source, own_name)
    splits = {name: given[name].collection for name in SPLIT_NAMES if name in given}
    splits = with_scan_groups(screen(splits, opened.layout) if screen else splits)
    return {name: replace(given[name], collection=splits[name]) for name in splits}, opened


def _group_column(config: DataConfig, opened: OpenedSource) -> str | None:
    """Return the name of the training table's column of groups, if it has one."""
    table, key = opened.table, config.train.group
    return table.names[table.position(key)] if table and key is not None else None


def _with_group_rules(
    history: TrainingHistory, config: DataConfig, opened: OpenedSource
) -> TrainingHistory:
    """Record how groups are identified, so that data which is scored later is grouped alike."""
    return replace(
        history,
        # A split by time asks about the future of the groups that it knows, not about new groups.
        guards_groups="groups" not in config.allow_leaks and config.split != "ordered",
        group_pattern=config.train.group_pattern,
        group_column=_group_column(config, opened),
    )


def _relations_to_split_by(
    source: TrainingSource, config: DataConfig, earlier: TrainingHistory, resumed: ResumedRun | None
) -> SampleRelations:
    """Return the copies and groups in the training source.

    A resumed run from an older file format (1 or 2) gets the coarser search for copies that it was
    first split by.
    """
    near = "near_copies" not in config.allow_leaks
    if resumed and resumed.is_split_by_position:
        return SampleRelations([source.fingerprints_of_format_2()], earlier, near, thorough=False)
    return SampleRelations([source.fingerprints], earlier, near)


def _in_one_dtype(splits: dict[SplitName, Split]) -> dict[SplitName, Split]:
    """Cast all splits to the narrowest dtype that holds the values of each."""
    dtype = np.result_type(*(split.dtype for split in splits.values()))
    stores = {store: store.astype(dtype) for store in {split.store for split in splits.values()}}
    return {name: replace(split, store=stores[split.store]) for name, split in splits.items()}


def _held_out(
    config: DataConfig, given: dict[SplitName, GivenSplit], loaded: dict[SplitName, LoadedSplit]
) -> HeldOut:
    """Return the record by which `evaluate` finds the test split again."""
    split, samples, _ = loaded["test"]
    is_from_training_source = samples is loaded["train"].samples
    found = given["train" if is_from_training_source else "test"]
    return HeldOut(
        source=found.source,
        role=found.name,
        fingerprint=loaded["test"].digest,
        split=pack_rows(split.rows, samples.store.count) if is_from_training_source else None,
        skip_unreadable=config.skip_unreadable,
        cache=config.cache,
        ordered=config.split == "ordered",
    )


def _fingerprint(splits: list[tuple[SplitName, LoadedSplit]], target_names: list[str]) -> str:
    """Hash the target names and each split's samples and targets, in order."""
    digest = hashlib.sha256(ascii(target_names).encode())
    for name, each in splits:
        digest.update(name.encode() + each.samples.identities[each.split.rows].tobytes())
        digest.update(each.split.targets.digest())
    return digest.hexdigest()[:32]
