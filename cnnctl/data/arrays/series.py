"""Time series: reading .ts files, and making series of any length into samples of one shape.

The .ts format is that of the UEA archive, aeon and sktime.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.shared_files import stamp
from cnnctl.core.text import counted
from cnnctl.data.arrays.files import LARGEST_VALUE, ArrayFile
from cnnctl.data.config import Lengths
from cnnctl.data.preprocessing import InputSpec, SeriesRule
from cnnctl.data.tables.dates import parse_times
from cnnctl.data.targets import RawTargets

MISSING = ("", "?", "na", "nan")
STAMPED_VALUE = re.compile(r"\(([^()]*),([^(),]*)\)")
COLON_OUTSIDE_BRACKETS = re.compile(r":(?![^()]*\))")

Series = list[Array]
"""The values of each channel, with NaN for a missing one."""


@dataclass(frozen=True)
class SeriesFile(ArrayFile):
    """The series of a .ts file, in memory. The shape is [series, greatest length, channels]."""

    series: list[Series] = field(compare=False, repr=False)


def is_series_file(path: Path) -> bool:
    return path.suffix.lower() == ".ts"


def read_series(path: Path, with_targets: bool) -> tuple[SeriesFile, RawTargets | None]:
    """Return a file's series, and their labels or numbers if the header announces them."""
    before = stamp(path)
    lines = _lines(path)
    header = _header(lines, path)
    has_labels, has_numbers = (header.get(key) == "true" for key in ("classlabel", "targetlabel"))
    found: list[Series] = []
    targets = []
    line_numbers = []
    for number, line in lines:
        try:
            fields = COLON_OUTSIDE_BRACKETS.split(line) if "(" in line else line.split(":")
            # A file to predict on often keeps the header of the labelled one.
            is_labelled = (has_labels or has_numbers) and len(fields) > 1 and "," not in fields[-1]
            target = fields.pop().strip() if is_labelled else ""
            found.append(_series(fields, len(found[0]) if found else None, header))
            if with_targets and (has_labels or has_numbers):
                targets.append(_target(target, has_numbers))
        except ValueError as error:
            raise InputError(str(error), file=path, place=f"line {number}") from None
        line_numbers.append(number)
    if not found:
        raise InputError("has no series after @data", file=path)
    shape = (len(found), max(len(each) for series in found for each in series), len(found[0]))
    file = SeriesFile(path, None, shape, np.dtype(np.float64), False, 0, None, before, found)
    if not targets:
        return file, None
    return file, RawTargets(np.array(targets)[:, None], str(path), lines=np.array(line_numbers))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that are neither blank nor comments, with their numbers."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=path) from error
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data.decode("utf-16", errors="replace").encode()
    for number, raw in enumerate(data.splitlines(), 1):
        try:
            line = raw.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            line = raw.decode("cp1252", errors="replace").strip()
        if line and not line.startswith(("#", "%")):
            yield number, line


def _header(lines: Iterator[tuple[int, str]], path: Path) -> dict[str, str]:
    """Read the lines up to `@data`, and return the first word after each tag, in lower case."""
    header: dict[str, str] = {}
    for number, line in lines:
        tag, value, *_ = *line.lower().split(), ""
        if tag == "@data":
            return header
        # The archive's own descriptions have lines that lack their comment mark.
        if tag.startswith("@"):
            header[tag[1:]] = value
        elif header:
            message = f"found {line[:20]!r} in the header; a line @data must come before the series"
            raise InputError(message, file=path, place=f"line {number}")
    raise InputError("has no line @data, so it is no file of time series", file=path)


def _series(fields: list[str], channels: int | None, header: dict[str, str]) -> Series:
    """Parse one series from the text of each channel. All series must have as many `channels`."""
    if channels not in (None, len(fields)):
        raise ValueError(
            f"has {counted(len(fields), 'channel')}, but the first series has {channels}; "
            "part channels by colons, and write ? for one that is missing"
        )
    series = [
        _timed_values(text) if "(" in text else _values(text.rstrip(", ").split(","))
        for text in fields
    ]
    end = max(np.flatnonzero(~np.isnan(values)).max(initial=-1) for values in series) + 1
    if not end:
        raise ValueError("has no value at all; remove the line")
    # Gaps at the end of every channel are only padding, unless all are equally long.
    return series if header.get("equallength") == "true" else [values[:end] for values in series]


def _values(cells: Sequence[str]) -> Array:
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        values = np.array([_number(cell) for cell in cells], np.float64)
    if (too_large := np.abs(values) > LARGEST_VALUE).any():
        raise ValueError(f"holds {values[too_large][0]}; write ? for a value that is not known")
    return values


def _number(cell: str) -> float:
    try:
        return np.nan if cell.strip().lower() in MISSING else float(cell)
    except ValueError:
        raise ValueError(
            f"found {cell.strip()[:20]!r} in the place of a number; write ? for a missing one, "
            "and announce labels with @classLabel true"
        ) from None


def _timed_values(text: str) -> Array:
    """Parse pairs of a time and a value, and resample them at as many even steps of time."""
    if rest := STAMPED_VALUE.sub("", text).strip(", "):
        raise ValueError(f"found {rest[:20]!r} among pairs such as (12,0.5)")
    stamps, cells = zip(*STAMPED_VALUE.findall(text), strict=True)
    times = parse_times([each.strip() for each in stamps])
    values = _values(cells)
    known = [place for place in np.argsort(times, kind="stable") if not np.isnan(values[place])]
    steps = np.linspace(times.min(), times.max(), len(times))
    return np.asarray(np.interp(steps, times[known], values[known])) if known else values


def _target(text: str, is_number: bool) -> str | float:
    if text in ("", "?"):
        raise ValueError("has no target after its last colon; add one, or remove the line")
    return _number(text) if is_number else text


def series_spec(file: SeriesFile, lengths: Lengths, shape: Shape | None) -> InputSpec:
    """Return the input spec for training series. By default it has the longest one's length."""
    channels = map(np.concatenate, zip(*file.series, strict=True))
    known = [values[~np.isnan(values)] for values in channels]
    means = [float(values.mean()) if len(values) else 0.0 for values in known]
    rule = SeriesRule(
        lengths=lengths, were_unequal=_count_other_lengths(file, file.shape[1]) > 0, means=means
    )
    return InputSpec(shape=list(shape or file.shape[1:]), series=rule)


def _count_other_lengths(file: SeriesFile, length: int) -> int:
    return sum(max(map(len, series)) != length for series in file.series)


def series_samples(file: SeriesFile, spec: InputSpec, reporter: Reporter) -> Array:
    """Return a file's series as [series, length, channels], at the length of the model's input."""
    rule = spec.series
    channels = file.shape[2]
    wanted = len(rule.means) if rule else spec.shape[-1] if len(spec.shape) == 2 else channels
    if channels != wanted:
        message = f"has {counted(channels, 'channel')}, but the model takes {wanted}"
        raise InputError(message, file=file.path)
    length = spec.shape[0] if rule and spec.shape[1:] == [channels] else file.shape[1]
    others = _count_other_lengths(file, length)
    gaps = sum(int(np.isnan(values).sum()) for series in file.series for values in series)
    if rule is None:
        if others or gaps:
            raise InputError(
                f"has {'gaps' if gaps else 'series of unequal lengths'}, but only a model trained "
                "on a .ts file takes those; give it whole series of "
                f"{format_shape(spec.input_shape)}",
                file=file.path,
            )
        rule = SeriesRule(lengths="stretch", were_unequal=False, means=[0.0] * channels)
    if others and not rule.were_unequal:
        reporter.notice(f"{file}: {others:,} series were brought to the model's length, {length:,}")
    if gaps:
        reporter.notice(f"{file}: {counted(gaps, 'missing value')} filled in")
    return np.stack([fit_series(series, length, rule) for series in file.series])


def fit_series(series: Series, length: int, rule: SeriesRule) -> Array:
    """Return one series as [length, channels], without gaps. A long one is shrunk, never cut."""
    if set(map(len, series)) == {length} and not np.isnan(whole := np.array(series).T).any():
        return whole
    span = max(length, *map(len, series))
    sample = np.empty((span, len(series)))
    for channel, values in enumerate(series):
        known = np.flatnonzero(~np.isnan(values))
        places = np.linspace(0, (span if rule.lengths == "pad" else len(values)) - 1, span)
        mean = rule.means[channel]
        sample[:, channel] = np.interp(places, known, values[known]) if len(known) else mean
    return sample if span == length else _shrunk(sample, length)


def _shrunk(sample: Array, length: int) -> Array:
    """Shrink a series to the means of equal stretches. Picking single values would alias."""
    edges = np.linspace(0, len(sample), length + 1)
    first = sample[0]  # Subtracting it keeps the running sums precise.
    sums = np.cumsum(np.vstack([first, sample]) - first, axis=0)
    at_edges = np.stack([np.interp(edges, np.arange(len(sums)), each) for each in sums.T], axis=1)
    return np.asarray(first + np.diff(at_edges, axis=0) / edges[1])
