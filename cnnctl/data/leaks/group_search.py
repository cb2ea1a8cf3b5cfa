"""Finding groups that nobody has declared: the names propose keys, and the pictures decide.

A key is tested by ranks. Each of some pictures is compared with a few *partners*, which share its
key, and with *controls*, which are of the partner's class and part but have another key. Its score
is the chance that as many controls would all look less like it than its closest partner does: about
0.5 if the key means nothing, and 1 if it is a perfect group.

Keys are tried from the finest to the coarsest, each only on pictures that are not yet together. So
a hospital does not pass on the strength of its patients, and `clip01` joins two classes or parts
only if their pictures say so.
"""

import math
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import random_bits, scramble, stream_key
from cnnctl.data.leaks.fingerprints import NO_GROUP, Fingerprints, as_texts
from cnnctl.data.leaks.looks import Looks
from cnnctl.data.leaks.name_keys import NO_KEY, combined, hash_texts, name_keys, numbered_series
from cnnctl.data.splits.splitter import link_groups

MIN_SCORE, SHARE_PENALTY = 0.75, 0.25
"""A key needs the first, plus the second times the root of a typical value's share of its class.

Sub-types and kinds of lighting look somewhat alike too, and they come in few values.
"""
MIN_SERIES_SCORE, MIN_STEP_SCORE = 0.85, 0.65
"""Of all steps from one frame to the next, and of each. Joining two films harms less than a cut."""
MIN_Z = 4
"""The mean score must also lie this many standard errors above 0.5, as many keys are tried."""
CHANCE_DEVIATION = math.sqrt(1 / 12)
SLACK = 0.1
"""A key that has passed reaches further, with no more proof, if it scores at most this less."""
MIN_LARGE_SCORE = 0.65
"""A large group must reach this by itself, unlike the `IMG` of photos among patients' names."""
LARGE = 10
MIN_GROUPS = 4
"""A class with fewer large groups has sub-types or sources, which no split could hold out."""
MAX_SHARE = 0.6
"""Nor could it hold out a group with more than this share of its class."""
VALUES, ANCHORS, PARTNERS, CONTROLS = 100, 800, 4, 24
"""How many values of a key are tested, on how many pictures in all, each with how many others."""
NEARBY = np.r_[-17:-5, 6:18]
"""Where a frame's controls lie in its series, since data that is sorted by kind is no film."""
BLOCKS = 6
"""A film that is too much of its class is cut into at least this many stretches."""
KEY = stream_key(0, "groups")


class FoundGroups(NamedTuple):
    groups: Array
    """A hash of each sample's group, or `NO_GROUP`."""
    too_large: Array
    """The samples of one set that looks like a group, but is too much of its class to be one."""


class Partition(NamedTuple):
    """Equal for keys that divide the pictures in the same way."""

    sets: int
    digest: int


def search_groups(prints: Fingerprints) -> FoundGroups:
    """The result depends neither on the order of the samples nor on how often each is listed."""
    groups, named = np.full(len(prints), NO_GROUP, np.uint64), np.flatnonzero(prints.names)[::-1]
    if len(named) < MIN_GROUPS:
        return FoundGroups(groups, named[:0])
    hashes = hash_texts(as_texts(prints.names[named]))
    # Of a file that is listed twice, the entry of the lineage is kept, which knows its part.
    files = combined(hashes, prints.values[named])
    _, kept, file_of = np.unique(files, return_index=True, return_inverse=True)
    order = np.lexsort((prints.folders[named[kept]], hashes[kept]))
    rows = named[kept[order]]
    search = _Search(prints, rows)
    search.try_names()
    search.try_series()
    groups[named] = search.groups[np.argsort(order)[file_of]]
    return FoundGroups(groups, rows[search.too_large])


class _Search:
    def __init__(self, prints: Fingerprints, rows: Array) -> None:
        self._names, self._all = as_texts(prints.names[rows]), np.arange(len(rows))
        self._looks = Looks(prints.colours, prints.sketches, rows)
        folders = as_texts(prints.folders[rows])
        parts = {folder: str(place) for place, folder in enumerate(sorted(set(folders)))}
        self._parts = hash_texts([parts[folder] for folder in folders])  # the same after a move
        self._classes = hash_texts(as_texts(prints.classes[rows]))
        self._both = combined(self._parts, self._classes)
        self._strata = np.unique(self._both, return_inverse=True)[1]
        self._by_stratum = np.argsort(self._strata, kind="stable")
        self._sizes = np.bincount(self._strata)
        self._units = self._all
        self.groups = np.full(len(rows), NO_GROUP, np.uint64)
        self.too_large = self._all[:0]

    def try_names(self) -> None:
        keys = {_partition(key): key for key in name_keys(self._names)}
        scopes = self._both, self._parts, self._classes, np.zeros_like(self._parts)
        candidates: dict[Partition, tuple[Array, Array, list[Partition]]] = {}
        for whole, key in keys.items():
            for scope in scopes if whole.sets < len(key) else ():
                partition = _partition(combined(key, scope))
                candidates.setdefault(partition, (key, scope, []))[2].append(whole)
        passed: dict[Partition, Array] = {}
        for partition in sorted(candidates, reverse=True):
            key, scope, wholes = candidates[partition]
            if 1 < partition.sets < len(key):
                known = [passed[whole] for whole in wholes if whole in passed]
                if (scores := self._try(combined(key, scope), known)) is not None:
                    passed = dict.fromkeys(wholes, scores) | passed

    def try_series(self) -> None:
        """Frames that are only numbered: a new group starts wherever the picture changes."""
        series, numbers = numbered_series(self._names)
        series = combined(series, self._both)
        order = np.lexsort((numbers, series, self._strata))
        before, after = order[:-1], order[1:]
        follows = (series[before] == series[after]) & (series[after] != NO_KEY)
        steps = np.flatnonzero(follows & (self._units[before] != self._units[after]))
        if 2 * len(steps) < len(order):
            return
        pieces = math.ceil(len(steps) / ANCHORS)
        some = steps[::pieces]
        nearby = order[(some[:, None, None] + NEARBY) % len(order)]
        scores = self._scores(before[some], after[some, None], nearby, self._units)
        means = np.nan_to_num(scores, nan=0.5).mean(1)
        if means.max() < max(MIN_SERIES_SCORE, _beyond_chance(1 / len(some))):
            return
        joins = follows.copy()
        for some in np.array_split(steps, pieces):
            partners = after[some, None]
            scores = self._scores(before[some], partners, self._controls(partners), self._units)
            joins[some] = scores[means.argmax()] > MIN_STEP_SCORE
        is_alone = ~(np.r_[False, joins] | np.r_[joins, False])  # no film has just one frame
        joins |= follows & (is_alone[:-1] | is_alone[1:])
        places = np.argsort(order)
        starts = np.maximum.accumulate(np.where(np.r_[False, joins], 0, self._all))[places]
        # A power of two, so that the stretches mostly stay when frames are added.
        lengths = 2 ** np.log2(np.maximum(self._sizes[self._strata] / BLOCKS, 1)).astype(int)
        starts += self._are_too_large(starts, starts) * ((places - starts) // lengths * lengths)
        self._join(combined(series, numbers.astype(np.uint64))[order[starts]])

    def _try(self, key: Array, known: list[Array]) -> Array | None:
        """Join the pictures that share the key if it passes, and then give its mean scores."""
        values = np.unique(_or_alone(key), return_inverse=True)[1]
        anchors, partners = self._sample(values)
        scores = self._scores(anchors, partners, self._controls(partners), values)
        is_scored = ~np.isnan(scores[0])
        anchors, scores = anchors[is_scored], scores[:, is_scored]
        if not len(anchors):
            return None
        tested, value, counts = np.unique(values[anchors], return_inverse=True, return_counts=True)
        by_value = np.stack([np.bincount(value, aspect) / counts for aspect in scores])
        means = by_value.mean(1)
        # The pictures of one unit count as one, and two units that are compared give one result.
        units = np.bincount(np.unique(value * len(key) + self._units[anchors]) // len(key))
        variance = (1 / np.maximum(units - 1, 1)).sum() / len(tested) ** 2
        share = np.median(self._smallest_shares(values)[tested])
        needed = max(MIN_SCORE + SHARE_PENALTY * math.sqrt(share), _beyond_chance(variance))
        passes = means >= needed
        for earlier in known:
            passes |= means >= np.maximum(earlier - SLACK, MIN_SCORE)
        if not passes.any():
            return None
        own = by_value[np.argmax(means * passes)]
        unlike = tested[(own < MIN_LARGE_SCORE) & (np.bincount(values)[tested] > LARGE)]
        self._join(np.where(np.isin(values, unlike), np.uint64(NO_KEY), key))
        return np.where(passes, means, np.inf)

    def _smallest_shares(self, values: Array) -> Array:
        """For each value, the least share that it has of a class and part in which it occurs."""
        cells, sizes = np.unique(self._strata * len(values) + values, return_counts=True)
        shares = np.ones(len(values))
        np.minimum.at(shares, cells % len(values), sizes / self._sizes[cells // len(values)])
        return shares

    def _sample(self, values: Array) -> tuple[Array, Array]:
        """Some pictures of the commonest values, and their [picture, PARTNERS] partners or -1."""
        is_first = np.zeros(len(values), bool)
        is_first[np.unique(values * len(values) + self._units, return_index=True)[1]] = True
        spans = np.bincount(values[is_first])
        chosen = np.argsort(-spans, kind="stable")[:VALUES]
        chosen = np.sort(chosen[spans[chosen] > 1])
        members = np.flatnonzero(np.isin(values, chosen))
        members = members[np.lexsort((~is_first[members], values[members]))]  # one a unit first
        starts = np.searchsorted(values[members], values[members])
        places = np.arange(len(members)) - starts
        most = ANCHORS // max(len(chosen), 1)
        anchors, starts, places = (each[places < most] for each in (members, starts, places))
        sizes = np.minimum(np.bincount(values)[values[anchors]], most)[:, None]
        steps = np.arange(1, PARTNERS + 1)
        partners = members[starts[:, None] + (places[:, None] + steps) % sizes]
        is_new = (steps < sizes) & (self._units[partners] != self._units[anchors, None])
        return anchors, np.where(is_new, partners, -1)

    def _controls(self, partners: Array) -> Array:
        """[anchor, partner, CONTROLS]: random pictures of each partner's class and part."""
        strata = self._strata[partners][..., None]
        draws = random_bits(KEY, 0, np.arange(partners.size * CONTROLS, dtype=np.uint32))
        places = draws.reshape(*partners.shape, CONTROLS) % self._sizes[strata]
        return np.asarray(self._by_stratum[(np.cumsum(self._sizes) - self._sizes)[strata] + places])

    def _scores(self, anchors: Array, partners: Array, controls: Array, values: Array) -> Array:
        """[aspect, anchor]; NaN for one that has no partner with controls of another value."""
        anchors = anchors[:, None, None]
        counts = (values[controls] != values[anchors]) & (partners[..., None] >= 0)
        for other in (anchors, partners[..., None]):
            counts &= self._units[controls] != self._units[other]
        gaps = self._looks.distances(anchors, controls)
        gaps -= self._looks.distances(anchors, partners[..., None])
        farther = ((np.sign(gaps) + 1) / 2 * counts).sum(-1)
        shares = (farther + 0.25) / (counts.sum(-1) + 0.5)
        usable = counts.any(-1)
        scores = (shares * usable).max(-1) ** usable.sum(-1)
        return np.where(usable.any(-1), scores, np.nan)

    def _join(self, key: Array) -> None:
        units = link_groups(len(key), [self._units, _or_alone(key)])
        if (is_too_large := self._are_too_large(units, _or_alone(key))).any():
            self.too_large = np.flatnonzero(units == units[is_too_large.argmax()])
            key = np.where(is_too_large, np.uint64(NO_KEY), key)
            units = link_groups(len(key), [self._units, _or_alone(key)])
        hashes = np.zeros(len(key), np.uint64)
        np.maximum.at(hashes, units, key)
        has_grown = np.bincount(units)[units] > np.bincount(self._units)[self._units]
        self._units, self.groups = units, np.where(has_grown, hashes[units], self.groups)

    def _are_too_large(self, units: Array, key: Array) -> Array:
        """Flags the pictures of large units that dominate each class and part that they are in."""
        _, values, counts = np.unique(key, return_inverse=True, return_counts=True)
        cells, sizes = np.unique(self._strata * len(units) + units, return_counts=True)
        is_grouped = np.isin(cells % len(units), units[counts[values] > 1])
        strata, unit = np.divmod(cells, len(units))
        has_room = np.bincount(strata, is_grouped)[strata] >= MIN_GROUPS
        has_room &= sizes <= MAX_SHARE * self._sizes[strata]
        is_large = np.bincount(units)[units] > min(LARGE, len(units) / (2 * MIN_GROUPS))
        return is_large & ~np.isin(units, unit[has_room])


def _beyond_chance(relative_variance: float) -> float:
    """The least significant mean score, where it has this share of one score's variance."""
    return 0.5 + MIN_Z * CHANCE_DEVIATION * math.sqrt(relative_variance)


def _or_alone(key: Array) -> Array:
    return np.where(key == NO_KEY, np.arange(len(key), dtype=np.uint64), key)


def _partition(key: Array) -> Partition:
    key = _or_alone(key)
    order = np.argsort(key)
    starts = np.flatnonzero(np.r_[True, np.diff(key[order]) != 0])
    sums = np.add.reduceat(scramble(order.astype(np.uint32)), starts, dtype=np.uint32)
    return Partition(len(starts), int(scramble(sums).sum()))
