"""Making series of any length, and with gaps, into samples of one shape."""

import numpy as np

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.data.arrays.series import Series, SeriesFile
from cnnctl.data.config import Lengths
from cnnctl.data.preprocessing import InputSpec, SeriesRule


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
        reporter.notice(f"{file}: {others:,} series made {length:,} long by {rule.lengths!r}")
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
