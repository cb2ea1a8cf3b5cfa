"""An index that proposes pairs of sketches with a similar layout, mirrored or not."""

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key, uniform
from cnnctl.data.leaks.matching import LAST, sampling
from cnnctl.data.leaks.sketches import SIDE

WAVES = 8
EVEN = WAVES * WAVES // 2
"""A layout has this many values that mirroring keeps, then as many whose sign it changes."""
SPANS = np.array([(0, 1), (0.05, 0.95), (0, 0.92), (0.08, 1)]) * LAST
VIEWS = ((0, 0), (1, 1), (2, 2), (3, 3), (2, 3), (3, 2), (0, 2), (0, 3), (2, 0), (3, 0))
"""The spans of rows and of columns under which a sketch is filed, the most useful first."""
VIEW_BUDGET = 30_000
LEAF = 64
TREES = 4
AT_ONCE = 256
KEY = stream_key(0, "neighbours")


def describe(sketches: Array) -> Array:
    """int8 [sketch, view, value] layouts: the longest waves. Small sets get cropped views too."""
    views = VIEWS[: max(1, VIEW_BUDGET // len(sketches))]
    places, waves = (np.arange(SIDE) + 0.5) / SIDE, np.r_[0:WAVES:2, 1:WAVES:2]
    # The window plays down the borders, which cropping changes most.
    cosines = np.cos(np.pi * np.outer(waves, places)) * np.sin(np.pi * places) ** 0.5
    cosines[1:] -= np.outer(cosines[1:].sum(1) / cosines[0].sum(), cosines[0])
    bases = (cosines @ sampling(SPANS[:, 0], SPANS[:, 1], SIDE, 0.6)).astype(np.float32)
    # Long waves are the strongest in nearly all pictures, and would drown the others.
    weights = np.hypot.outer(waves, waves).astype(np.float32).ravel()
    layouts = np.empty((len(sketches), len(views), 2 * EVEN), np.int8)
    for start in range(0, len(sketches), AT_ONCE):
        chunk = sketches[start : start + AT_ONCE].astype(np.float32)
        for view, (rows, columns) in enumerate(views):
            values = (bases[rows] @ chunk @ bases[columns].T.copy()).mT.reshape(len(chunk), -1)
            values *= weights
            values *= 127 / np.sqrt(np.vecdot(values, values) + 1)[:, None]
            layouts[start : start + AT_ONCE, view] = np.rint(values)
    return layouts


def propose(layouts: Array, clusters: Array, attempt: int) -> tuple[Array, Array]:
    """Pairs from different clusters, the most alike first, and whether each is mirrored."""
    views = layouts.shape[1]
    points, clusters = layouts.reshape(-1, 2 * EVEN), clusters.repeat(views)
    best, partners = np.zeros(len(points), np.float32), np.zeros(len(points), np.intp)
    for tree in range(TREES):
        leaves = _leaves(points, attempt * TREES + tree)
        for start in range(0, len(leaves), 32):
            members = leaves[start : start + 32]
            likeness, nearest = _nearest(points.take(members, axis=0), clusters[members])
            better = likeness > best[members]
            best[members[better]] = likeness[better]
            partners[members[better]] = np.take_along_axis(members, nearest, 1)[better]
    order = np.argsort(-best, kind="stable")[: np.count_nonzero(best > 0.6 * 127**2)]
    pairs = np.column_stack([order, partners[order]])
    ends = pairs.T // views
    _, firsts = np.unique(ends.min(0) * len(layouts) + ends.max(0), return_index=True)
    pairs = pairs[np.sort(firsts)]
    odd = np.einsum("ij,ij->i", *points[pairs.T, EVEN:], dtype=np.int32)
    return pairs // views, odd < 0


def _leaves(points: Array, tree: int) -> Array:
    """Halve the points along random directions, down to [leaf, member] indices."""
    depth = ((len(points) - 1) // LEAF).bit_length()
    size = -(-len(points) // 2**depth)
    order = np.resize(permutation(KEY, 2 * tree, len(points)), size * 2**depth)
    directions = uniform(KEY, 2 * tree + 1, EVEN * depth).reshape(EVEN, depth) - 0.5
    directions = np.linalg.qr(directions)[0]
    heights = directions.T.astype(np.float32) @ points[:, :EVEN].astype(np.float32).T
    for level in range(depth):
        nodes = order.reshape(2**level, -1)
        halves = np.argpartition(heights[level][nodes], nodes.shape[1] // 2, axis=1)
        order = np.take_along_axis(nodes, halves, 1)
    return order.reshape(-1, size)


def _nearest(points: Array, clusters: Array) -> tuple[Array, Array]:
    """For each member of each leaf, the likeness and place of its nearest in another cluster."""
    rows, columns = points.astype(np.float32), points.mT.astype(np.float32, order="C")
    likeness = np.abs(rows[..., EVEN:] @ columns[:, EVEN:])
    likeness += rows[..., :EVEN] @ columns[:, :EVEN]
    likeness[clusters[:, :, None] == clusters[:, None]] = 0
    nearest = likeness.argmax(2)
    return np.take_along_axis(likeness, nearest[..., None], 2)[..., 0], nearest
