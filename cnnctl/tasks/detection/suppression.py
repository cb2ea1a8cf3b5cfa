"""Choosing one box for each object from the many candidates in a tile.

This is non-maximum suppression with box voting (Gidaris and Komodakis, 2015). No step depends on
the threshold, so a lower one adds boxes and moves none.
"""

from collections.abc import Sequence

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.boxes.boxes import Boxes, ious

MAX_CANDIDATES, MAX_OBJECTS = 4096, 1000
"""These limits apply to each tile."""
SAME_OBJECT_IOU = 0.5
"""A candidate that overlaps a more confident box of its class by more than this is suppressed.
Even among blood cells or in a shoal of fish, fewer than 0.4% of the objects overlap so much."""
MIN_VOTER_SHARE = 0.25
"""A candidate has a say in a box's place if it has this share of the box's confidence."""
SAME_BOX_IOU = 0.75
SECOND_CLASS_FACTOR = 0.04
"""Where one box has two classes, the confidence of the less likely is multiplied by this. That is
below any working threshold, so the object counts once, yet the second guess still ranks in mAP."""


def suppress(views: Sequence[Boxes], min_confidence: float, limit: int = MAX_OBJECTS) -> Boxes:
    """Return at most `limit` objects of a tile, the most confident first.

    `views` has the candidates of each test-time view, down to `MIN_VOTER_SHARE` of the least
    confidence. An object's confidence is the mean of its best candidate's in each view.
    """
    candidates = Boxes.joined(views)
    view = np.repeat(np.arange(len(views)), list(map(len, views)))
    order = np.argsort(-candidates.confidences, kind="stable")[: MAX_CANDIDATES * len(views)]
    candidates, view = candidates.select(order), view[order]
    kept, overlaps = _non_maximum_suppression(candidates, min_confidence, limit)
    scores = candidates.confidences
    votes = scores * (overlaps & (scores >= MIN_VOTER_SHARE * scores[kept, None]))
    best = [votes.max(axis=1, initial=0, where=view == each) for each in range(len(views))]
    corners = votes @ candidates.corners / votes.sum(axis=1, keepdims=True)
    objects = _with_one_class(Boxes.of(corners, candidates.classes[kept], np.mean(best, axis=0)))
    return most_confident(objects, min_confidence)


def most_confident(boxes: Boxes, min_confidence: float) -> Boxes:
    """Return the boxes that have at least this confidence, the most confident first."""
    order = np.argsort(-boxes.confidences, kind="stable")
    return boxes.select(order[: np.count_nonzero(boxes.confidences >= min_confidence)])


def _non_maximum_suppression(
    candidates: Boxes, min_confidence: float, limit: int
) -> tuple[Array, Array]:
    """Return which of the sorted candidates stay, and a row of flags for each.

    The flags mark itself, and the less confident candidates of its class that it overlaps.
    """
    corners, classes = np.asfortranarray(candidates.corners), candidates.classes
    is_open = candidates.confidences >= min_confidence
    kept: list[int] = []
    overlaps = []
    while len(kept) < limit and is_open.any():
        kept.append(best := int(is_open.argmax()))
        is_near = ious(corners[best, None], corners)[0] > SAME_OBJECT_IOU
        is_near[:best], is_near[best] = False, True
        overlaps.append(is_near & (classes == classes[best]))
        is_open &= ~overlaps[-1]
    return np.array(kept, int), np.array(overlaps, bool).reshape(len(kept), len(corners))


def _with_one_class(objects: Boxes) -> Boxes:
    """Lower the confidence of each box that repeats a more confident one under another class."""
    objects = most_confident(objects, 0)
    is_same = ious(objects.corners, objects.corners) > SAME_BOX_IOU
    is_second = np.tril(is_same, -1).any(axis=1)
    factors = np.where(is_second, SECOND_CLASS_FACTOR, 1)
    return Boxes.of(objects.corners, objects.classes, objects.confidences * factors)
