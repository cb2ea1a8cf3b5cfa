"""Finding samples that are blank, or far from their nearest neighbours (Ramaswamy et al., 2000)."""

import numpy as np

from cnnctl.auditing.dataset import AuditedData
from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.normalization import robust_deviation
from cnnctl.figures.thumbnails import is_picture

MIN_PICTURE_CONTRAST = 0.05
MIN_SIGNAL_CONTRAST = 1e-6
"""Both are shares of the median contrast. A blank picture still has its camera's noise."""
NEIGHBOURS = 5
MIN_SAMPLES = 20
ODD_DEVIATIONS = 3
"""An odd picture's or signal's neighbours are this many deviations further away than usual."""
ODD_ROW_FACTOR = 4
"""An odd row's neighbours are this many times as far away as those of nine rows in ten."""
MAX_PAIRS = 300_000_000
MIN_CANDIDATES = 1000
"""Beyond `MAX_PAIRS`, neighbours are sought in a random subset of at least this many samples."""
BATCH = 512


def find_blank(data: AuditedData) -> list[int]:
    """Return the pictures of one colour, or the flat signals."""
    if data.are_rows:
        return []
    contrast = np.concatenate([_contrast(chunk) for chunk in data.chunks()])
    share = MIN_PICTURE_CONTRAST if is_picture(data.preprocessing) else MIN_SIGNAL_CONTRAST
    return list(np.flatnonzero(contrast <= share * np.median(contrast)).tolist())


def _contrast(chunk: Array) -> Array:
    """Return for each sample the largest standard deviation of any of its channels."""
    channels = chunk.shape[-1] if chunk.ndim > 2 else 1
    values = chunk.reshape(len(chunk), -1, channels).mT
    values = values.astype(np.result_type(chunk, np.float32), order="C")
    return np.asarray((values - values[..., :1]).std(axis=2).max(axis=1))


def find_odd(data: AuditedData, points: Array, reporter: Reporter) -> dict[int, str]:
    """Return the samples that are unlike all others, the oddest first, each with a reason."""
    if len(data) < MIN_SAMPLES:
        return {}
    neighbours, distances = _nearest_neighbours(points, data.group_ids, reporter)
    if not np.isfinite(distances).all():
        return {}
    # If most rows lie very close together, a few deviations do not make an outlier.
    if data.are_rows:
        limit = ODD_ROW_FACTOR * max(np.quantile(distances, 0.9), 1)
    else:
        limit = np.median(distances) + ODD_DEVIATIONS * robust_deviation(distances)
    odd = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances > limit)].tolist()
    if data.are_rows:
        return {row: _oddest_column(data, points, row, neighbours[row]) for row in odd}
    return dict.fromkeys(odd, "unlike the others")


def _nearest_neighbours(points: Array, group_ids: Array, reporter: Reporter) -> tuple[Array, Array]:
    """Return each point's nearest neighbours in other groups, and their mean distance.

    The distance is infinite if the other groups have too few points.
    """
    count = len(points)
    chosen = np.random.default_rng(0).permutation(count)[: max(MIN_CANDIDATES, MAX_PAIRS // count)]
    candidates = points[chosen]
    half_squares = np.vecdot(candidates, candidates) / 2
    neighbours = np.empty((count, NEIGHBOURS), np.intp)
    distances = np.empty(count, np.float32)
    for start in range(0, count, BATCH):
        rows = slice(start, start + BATCH)
        # This is half the squared distance, less a term that is the same for all candidates.
        ranking = half_squares - points[rows] @ candidates.T
        ranking[group_ids[rows, None] == group_ids[chosen]] = np.inf
        nearest = np.argpartition(ranking, NEIGHBOURS - 1)[:, :NEIGHBOURS]
        squares = 2 * np.take_along_axis(ranking, nearest, axis=1)
        squares += np.vecdot(points[rows], points[rows])[:, None]
        distances[rows] = np.sqrt(squares.clip(0)).mean(axis=1)
        neighbours[rows] = chosen[nearest]
        reporter.progress("Finding neighbours", min(rows.stop, count), count)
    return neighbours, distances


def _oddest_column(data: AuditedData, points: Array, row: int, neighbours: Array) -> str:
    """Say in which column a row differs most from its neighbours."""
    column = int(abs(points[row] - np.median(points[neighbours], axis=0)).argmax())
    names = data.preprocessing.feature_names
    name = names[column] if names else f"feature {column}"
    usual = np.median([data.take(neighbour)[column] for neighbour in neighbours])
    return f"{name} is {data.take(row)[column]:.6g}, and {usual:.6g} in the nearest rows"
