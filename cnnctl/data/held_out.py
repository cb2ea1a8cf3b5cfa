"""Labelled data for evaluating a saved model: the part that training held out, or other data."""

import base64
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.strict import StrictModel
from cnnctl.data.collection import Collection, Role
from cnnctl.data.config import SourceConfig
from cnnctl.data.leaks.census import Census
from cnnctl.data.leaks.fingerprints import take_fingerprints
from cnnctl.data.leaks.lineage import Lineage
from cnnctl.data.opening import open_source
from cnnctl.data.part import Part
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.range_check import RangeCheck
from cnnctl.data.sample_set import SampleSet, cache_folder, make_sample_set
from cnnctl.data.targets import TargetReader


class HeldOut(StrictModel):
    """Where the test part is. It lists the rows, so no later way of splitting can move them."""

    source: SourceConfig
    """The source that holds it."""
    role: Role
    """Which of that source's parts holds it."""
    fingerprint: str
    """A hash of that part's samples and targets."""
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


def _unpack_rows(packed: str, count: int) -> Array:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed), count // 8 + 1)
    except (ValueError, zlib.error) as error:
        raise InputError("the model's record of its split is damaged; name the data") from error
    return np.flatnonzero(np.unpackbits(np.frombuffer(data, np.uint8))[:count]).astype(np.int32)


def whole_part(
    loaded: SampleSet, task: type[TargetReader], preprocessing: Preprocessing, reporter: Reporter
) -> Part:
    """All of a loaded that the preprocessing was not measured on, checked against it."""
    check = RangeCheck(preprocessing, loaded.origin, reporter)
    for chunk in loaded.store.chunks():
        check.add(chunk)
    rows = np.arange(loaded.store.count, dtype=np.int32)
    return Part(
        loaded.store,
        rows,
        loaded.coded(task, preprocessing.targets),
        loaded.names,
    )


def load_held_out(
    task: type[TargetReader],
    preprocessing: Preprocessing,
    held_out: HeldOut | None,
    lineage: Lineage | None = None,
    reporter: Reporter | None = None,
) -> Part:
    """The test part of the model's training; refused if that data has changed."""
    if held_out is None:
        reason = lineage and not lineage.sides.size and lineage.gap
        raise InputError(f"{reason or 'training held out no test part'}; name the data to score")
    reporter, source = reporter or Reporter(), held_out.source
    advice = "name the data to score it on"
    if not Path(source.inputs).exists():
        raise InputError(f"held the model's test part, but is gone; {advice}", file=source.inputs)
    changed = InputError(
        f"has changed since training, so the held-out part cannot be found again; {advice}",
        file=source.inputs,
    )
    opened = open_source(source, task, reporter, preprocessing.layout)
    if held_out.role not in opened.parts:
        raise changed
    cache = cache_folder(held_out.cache)
    collection = opened.parts[held_out.role]
    loaded = make_sample_set(collection, preprocessing, held_out.skip_unreadable, cache, reporter)
    targets = loaded.coded(task, preprocessing.targets)
    if loaded.fingerprint(targets) != held_out.fingerprint:
        raise changed
    rows = np.arange(loaded.store.count, dtype=np.int32)
    if held_out.split is not None:
        rows = _unpack_rows(held_out.split, loaded.store.count)
    part = Part(loaded.store, rows, targets, loaded.names)
    return _with_leaks(part, collection, loaded, lineage, reporter)


def load_labelled(
    task: type[TargetReader],
    preprocessing: Preprocessing,
    inputs: Path,
    targets: Path | None = None,
    *,
    held_out: HeldOut | None = None,
    lineage: Lineage | None = None,
    reporter: Reporter | None = None,
) -> Part:
    """Data to score, or its test part if it has parts."""
    reporter = reporter or Reporter()
    source = SourceConfig(inputs=str(inputs), targets=None if targets is None else str(targets))
    if held_out and targets is None and held_out.source.inputs == str(inputs.resolve()):
        source = held_out.source  # the same file needs the same options to be read
    opened = open_source(source, task, reporter, preprocessing.layout)
    if len(opened.parts) > 1:
        reporter.notice(f"{inputs}: scoring its test part")
    skip, cache = (held_out.skip_unreadable, held_out.cache) if held_out else (False, None)
    collection = opened.parts[opened.role_for("test")]
    loaded = make_sample_set(collection, preprocessing, skip, cache_folder(cache), reporter)
    part = whole_part(loaded, task, preprocessing, reporter)
    return _with_leaks(part, collection, loaded, lineage, reporter)


def _with_leaks(
    part: Part,
    collection: Collection,
    loaded: SampleSet,
    lineage: Lineage | None,
    reporter: Reporter,
) -> Part:
    if lineage is None:
        return part
    if lineage.gap:
        reporter.notice(lineage.warning)
    census = Census([take_fingerprints(collection, loaded, reporter)], lineage)
    return replace(
        part, all_learnt=None if lineage.gap else census.learnt(), all_units=census.units
    )
