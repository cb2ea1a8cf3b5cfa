"""Labelled data for evaluating a saved model: the test split of its run, or other data."""

import base64
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.files import cache_folder
from cnnctl.core.reporter import Reporter
from cnnctl.core.strict import StrictModel
from cnnctl.data.archives import archive_of
from cnnctl.data.collection import SplitName
from cnnctl.data.config import SourceConfig
from cnnctl.data.leaks.fingerprints import as_in_format_2, take_fingerprints
from cnnctl.data.leaks.history import TrainingHistory
from cnnctl.data.leaks.relations import SampleRelations
from cnnctl.data.opening import Opened, open_source
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.range_check import RangeCheck
from cnnctl.data.sample_set import SampleSet, make_sample_set
from cnnctl.data.scans.groups import with_scan_groups
from cnnctl.data.splits.split import Split
from cnnctl.data.target_reader import TargetReader


class HeldOut(StrictModel):
    """Where the test split is. It lists the rows, so no later way of splitting can move them."""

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


def pack_rows(rows: Array, count: int) -> str:
    flags = np.zeros(count, bool)
    flags[rows] = True
    return base64.b64encode(zlib.compress(np.packbits(flags).tobytes())).decode()


def unpack_rows(packed: str, count: int) -> Array:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed), count // 8 + 1)
    except (ValueError, zlib.error) as error:
        raise InputError("the model's record of its split is damaged; name the data") from error
    return np.flatnonzero(np.unpackbits(np.frombuffer(data, np.uint8))[:count]).astype(np.int32)


def whole_split(
    loaded: SampleSet, target_reader: TargetReader, form: Preprocessing, reporter: Reporter
) -> Split:
    """Return all of some new samples as a split, once their range is checked against training's."""
    check = RangeCheck(form, loaded.origin, reporter)
    for chunk in loaded.store.chunks():
        check.add(chunk)
    return loaded.as_split(target_reader, form.targets)


def with_group_column(source: SourceConfig, opened: Opened, column: str | None) -> SourceConfig:
    """Group a table by the training table's column of groups, if it has that column too."""
    if opened.table and column in opened.table.names and source.group is None:
        return source.model_copy(update={"group": column})
    return source


def load_to_score(
    target_reader: TargetReader,
    form: Preprocessing,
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
    opened = open_source(source, target_reader, reporter, form.layout, skip, cache)
    if (grouped := with_group_column(source, opened, history.group_column)) != source:
        opened = open_source(grouped, target_reader, reporter, form.layout, skip, cache)
    if given and len(opened.parts) > 1:
        reporter.status(f"{given.inputs}: scoring its test part")
    collection = opened.parts[opened.role_for(held_out.role if held_out and not given else "test")]
    collection = with_scan_groups({"train": collection})["train"]
    loaded = make_sample_set(collection, form, skip, cache_folder(cache), reporter)
    split = whole_split(loaded, target_reader, form, reporter)
    if held_out and not given:
        if loaded.fingerprint(split.all_targets) != held_out.fingerprint:
            message = f"has changed since training, so the held-out part is lost; {advice}"
            raise InputError(message, file=source.inputs)
        if held_out.split is not None:
            split = replace(split, rows=unpack_rows(held_out.split, loaded.store.count))
    fingerprints = take_fingerprints(
        collection, loaded, form, split.all_targets.strata, cache_folder(cache), reporter
    )
    if fingerprints.colours.size and not history.fingerprints.colours.size:
        fingerprints = as_in_format_2(fingerprints, loaded.store)
    return SampleRelations([fingerprints], history).marked(split, 0, np.zeros(0, int), reporter)


def _is_same_file(given: SourceConfig, known: SourceConfig) -> bool:
    return not (given.targets or given.masks) and known.inputs == str(Path(given.inputs).resolve())
