"""Finding groups of related pictures, such as one patient's, that the user has not declared.

A *key* is a piece of the file names, such as their first word, that may name each picture's group.
It *passes* if pictures that share its value look more alike than others do. The test compares
sampled pictures (*anchors*) with *partners* from their group and *controls* from outside it, in
several *aspects* such as colour and texture. A *stratum* is the pictures of one class in one data
folder. A *film* is a series of numbered video frames.

Keys are tested from the finest to the coarsest, each only on pictures that are not yet together. So
a hospital does not pass on the strength of its patients, and `clip01` joins two classes only if
their pictures are alike too.
"""

import math
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import random_bits, scramble, stream_key
from cnnctl.data.leaks.fingerprints import NO_GROUP, Fingerprints, as_texts, merge_groups
from cnnctl.data.leaks.name_keys import combine_keys, hash_values, name_keys, numbered_series
from cnnctl.data.leaks.similarity import SimilarityTest, least_significant_score

MIN_SCORE = 0.75
"""The least similarity score (see similarity.py) at which a key's values count as groups."""
SHARE_PENALTY = 0.25
"""That score rises by this times the root of a typical group's share of its stratum, since a few
large sets, such as sub-types or kinds of lighting, look somewhat alike too."""
WIDENING_SLACK = 0.1
"""A key that holds within classes or folders also holds across them if it loses at most this."""
LARGE_GROUP, MIN_LARGE_GROUP_SCORE = 10, 0.65
"""A group above this size must reach this score alone, as `IMG` among patients' names does not."""
MIN_GROUPS, MAX_GROUP_SHARE = 4, 0.6
"""Large groups can be held out if there are this many, none above this share of its stratum."""
MIN_SERIES_SCORE = 0.85
"""Numbered pictures are a film's frames if consecutive ones have this mean score."""
MIN_STEP_SCORE = 0.65
"""A film is cut into separate groups where two consecutive frames score no more than this."""
NEARBY_FRAMES = np.r_[-17:-5, 6:18]
"""A frame's controls lie this far from it, so that data sorted by kind does not pass for a film."""
MIN_STRETCHES = 6
"""A film that is too large to hold out is cut into at least this many stretches."""
MAX_TESTED_GROUPS, MAX_TESTED_STEPS = 100, 200
MAX_ANCHORS, MAX_PARTNERS = 800, 12
CONTROLS_PER_PARTNER, MIN_CONTROLS, CONTROL_POOL = 8, 24, 200
"""Controls are drawn from a pool of random pictures in each stratum."""


class FoundGroups(NamedTuple):
    """The groups that were found, as a hash for each sample or `NO_GROUP`."""

    groups: Array
    """These are kept on one side of every split."""
    too_large: Array
    """These are the indices of one set of related samples that is too large to hold out."""
    leaking: Array
    """These sets give their targets away, whether or not they are small enough to hold out."""


def search_groups(fingerprints: Fingerprints) -> FoundGroups:
    """Find the groups among picture files, in whatever order and however often they are listed."""
    groups, leaking = np.full((2, len(fingerprints)), NO_GROUP, np.uint64)
    # Of a file that is listed twice, the last entry is used: the training history's.
    files = np.flatnonzero(fingerprints.names)[::-1]
    if len(files) < MIN_GROUPS:
        return FoundGroups(groups, files[:0], leaking)
    name_hashes = hash_values(fingerprints.names[files].tolist())
    identities = combine_keys(name_hashes, fingerprints.values[files])
    _, distinct, file_index = np.unique(identities, return_index=True, return_inverse=True)
    order = np.lexsort((fingerprints.folders[files[distinct]], name_hashes[distinct]))
    rows = files[distinct[order]]
    found = _GroupSearch(fingerprints, rows).run(as_texts(fingerprints.names[rows]))
    positions = np.argsort(order)[file_index]
    groups[files], leaking[files] = found.groups[positions], found.leaking[positions]
    return FoundGroups(groups, rows[found.too_large], leaking)


def search_frames(source: Fingerprints) -> Array:
    """Return a group hash for each picture in an array, where neighbouring rows may be related."""
    groups = np.full(len(source), NO_GROUP, np.uint64)
    if source.sketches.size and not source.names.any():
        rows = np.argsort(source.values, kind="stable")
        search = _GroupSearch(source, rows)
        series = np.full(len(rows), source.values.min())
        groups[rows] = search.join_frames(search.ungrouped, series, rows).hashes
    return groups


class _Grouping(NamedTuple):
    """Disjoint sets of pictures, each with an id and a hash of the key that made it."""

    ids: Array
    hashes: Array

    def joined_by(self, key: Array) -> "_Grouping":
        """Return the grouping with the sets merged whose pictures share a value of the key."""
        ids = merge_groups(self.ids, key)
        hashes = np.zeros_like(key)
        np.maximum.at(hashes, ids, key)
        has_grown = _sizes(ids) > _sizes(self.ids)
        return _Grouping(ids, np.where(has_grown, hashes[ids], self.hashes))


class _GroupSearch:
    """Searches the pictures in `rows`, which are in random order."""

    def __init__(self, fingerprints: Fingerprints, rows: Array) -> None:
        self._test = SimilarityTest(fingerprints.colours, fingerprints.sketches, rows)
        # Folders are numbered and not hashed, so that moving the data changes no group's hash.
        folders = fingerprints.folders[rows].tolist()
        numbers = {folder: str(number) for number, folder in enumerate(sorted(set(folders)))}
        self._folders = hash_values([numbers[folder] for folder in folders])
        self._classes = hash_values(fingerprints.classes[rows].tolist())
        self._stratum_keys = combine_keys(self._folders, self._classes)
        self._strata = _codes(self._stratum_keys)
        self._by_stratum = np.argsort(self._strata, kind="stable")
        self.ungrouped = _Grouping(np.arange(len(rows)), np.full(len(rows), NO_GROUP, np.uint64))

    def run(self, names: list[str]) -> FoundGroups:
        """Find the groups by the pictures' file names."""
        related, keys = self._test_name_keys(names)
        # A few sets that each hold several classes, as cameras do, tell nothing of the class.
        is_pure = _count_distinct(_codes(self._classes), within=related.ids) == 1
        grouping = self.ungrouped
        for key in keys:
            is_too_large = self._is_too_large(grouping.joined_by(key).ids, is_pure)
            grouping = grouping.joined_by(np.where(is_too_large, NO_GROUP, key))
        split_sets = related.ids[_sizes(related.ids) > _sizes(grouping.ids)]
        too_large = np.flatnonzero(np.isin(related.ids, split_sets[:1]))
        leaking = np.where(is_pure, related.hashes, NO_GROUP)
        grouping = self.join_frames(grouping, *numbered_series(names))
        return FoundGroups(grouping.hashes, too_large, leaking)

    def _test_name_keys(self, names: list[str]) -> tuple[_Grouping, list[Array]]:
        """Return the sets of related pictures, and the keys that made them, the finest first."""
        # A key is tried within each stratum, within each folder, within each class, and overall.
        scopes = self._stratum_keys, self._folders, self._classes, np.zeros_like(self._folders)
        candidates: dict[tuple[int, int], tuple[Array, Array, list[int]]] = {}
        distinct = {_signature(key): key for key in name_keys(names)}
        keys = [key for (count, _), key in distinct.items() if count < len(key)]
        for index, key in enumerate(keys):
            for scope in scopes:
                signature = _signature(combine_keys(key, scope))
                candidates.setdefault(signature, (key, scope, []))[2].append(index)
        related, accepted = self.ungrouped, []
        first_scores: dict[int, Array] = {}
        for signature in sorted(candidates, reverse=True):
            key, scope, indices = candidates[signature]
            earlier = [first_scores[index] for index in indices if index in first_scores]
            if result := self._test_key(combine_keys(key, scope), related.ids, earlier):
                key, scores = result
                related = related.joined_by(key)
                accepted.append(key)
                first_scores = dict.fromkeys(indices, scores) | first_scores
        return related, accepted

    def _test_key(self, key: Array, ids: Array, earlier: list[Array]) -> tuple[Array, Array] | None:
        """If the key passes, return it without its false groups, and the score of each aspect.

        An aspect that fails scores 0. `ids` are the sets found so far, and `earlier` holds the
        key's scores in the narrower scopes in which it has passed.
        """
        groups = _codes(key)
        anchors, partners = _choose_partners(groups, ids)
        if not len(anchors):
            return None
        controls = self._draw_controls(partners)
        controls[groups[controls] == groups[anchors, None]] = -1
        scores = self._scores(anchors, partners, controls, ids)
        is_scored = ~np.isnan(scores[0])
        anchors, scores = anchors[is_scored], scores[:, is_scored]
        tested, first, group = np.unique(groups[anchors], return_index=True, return_inverse=True)
        if len(tested) < (1 if earlier else 2):  # A single set does not make a key.
            return None
        by_group = np.stack([np.bincount(group, aspect) / np.bincount(group) for aspect in scores])
        means = by_group.mean(1)
        # The pictures of a known set count as one, and n sets in a group give n - 1 comparisons.
        comparisons = np.maximum(_count_distinct(ids[anchors], within=group)[first] - 1, 1)
        significant = least_significant_score(len(tested) ** 2 / (1 / comparisons).sum())
        shares = np.ones(len(key))
        np.minimum.at(shares, groups, self._shares_of_stratum(groups))
        typical_share = np.median(shares[tested])
        passes = means >= max(MIN_SCORE + SHARE_PENALTY * math.sqrt(typical_share), significant)
        for narrower in earlier:
            aspects = narrower > 0
            if means[aspects].mean() >= max(narrower[aspects].mean() - WIDENING_SLACK, MIN_SCORE):
                passes |= aspects
        if not passes.any():
            return None
        is_false = shares == 1  # Such a group is just a class, and it had no controls.
        is_false[tested] = by_group[np.argmax(means * passes)] < MIN_LARGE_GROUP_SCORE
        key = np.where(is_false[groups] & (_sizes(groups) > LARGE_GROUP), NO_GROUP, key)
        return key, means * passes

    def join_frames(self, grouping: _Grouping, series: Array, numbers: Array) -> _Grouping:
        """If each series is numbered frames, join each to the next until the picture changes."""
        series, ids = combine_keys(series, self._stratum_keys), grouping.ids
        order = np.lexsort((numbers, series, self._strata))
        frames, following = order[:-1], order[1:]
        continues = (series[frames] == series[following]) & (series[frames] != NO_GROUP)
        steps = np.flatnonzero(continues & (ids[frames] != ids[following]))
        if 2 * len(steps) < len(order):
            return grouping
        batches = math.ceil(len(steps) / MAX_TESTED_STEPS)
        sample = steps[::batches]
        nearby = order[(sample[:, None] + NEARBY_FRAMES) % len(order)]
        scores = self._scores(frames[sample], following[sample, None], nearby, ids)
        scores = np.nan_to_num(scores, nan=0.5)
        means = scores.mean(1)
        # Many short films lower the mean by their cuts, but most of their steps score 1.
        is_film = means.max() >= MIN_SERIES_SCORE or np.median(scores, axis=1).max() == 1
        if not is_film or means.max() < least_significant_score(len(sample)):
            return grouping
        joins = continues.copy()
        for batch in np.array_split(steps, batches):
            partners = following[batch, None]
            scores = self._scores(frames[batch], partners, self._draw_controls(partners), ids)
            joins[batch] = scores[means.argmax()] > MIN_STEP_SCORE
        is_alone = ~(np.r_[False, joins] | np.r_[joins, False])  # No film has just one frame.
        joins |= continues & (is_alone[:-1] | is_alone[1:])
        places = np.argsort(order)
        starts = np.maximum.accumulate(np.r_[0, ~joins] * np.arange(len(order)))[places]
        # A stretch's length is a power of two, so that most stay the same when frames are added.
        lengths = 2 ** np.log2(np.maximum(_sizes(self._strata) / MIN_STRETCHES, 1)).astype(int)
        is_too_large = self._is_too_large(starts, np.zeros(len(order), bool))
        starts += is_too_large * ((places - starts) // lengths * lengths)
        return grouping.joined_by(combine_keys(series, numbers.astype(np.uint64))[order[starts]])

    def _draw_controls(self, partners: Array) -> Array:
        """Return random pictures for each row of partners, from each partner's stratum in turn."""
        columns = np.arange(max(MIN_CONTROLS, CONTROLS_PER_PARTNER * partners.shape[1]))
        counts = (partners >= 0).sum(1, keepdims=True)
        strata = self._strata[np.take_along_axis(partners, columns % counts, axis=1)]
        sizes = np.bincount(self._strata)
        draws = random_bits(stream_key(0, "groups"), 0, np.arange(strata.size, dtype=np.uint32))
        places = draws.reshape(strata.shape) % np.minimum(sizes, CONTROL_POOL)[strata]
        return np.asarray(self._by_stratum[(np.cumsum(sizes) - sizes)[strata] + places])

    def _scores(self, anchors: Array, partners: Array, controls: Array, ids: Array) -> Array:
        """Score the anchors, without the controls that are in an anchor's own set."""
        is_related = ids[controls] == ids[anchors, None]
        return self._test.scores(anchors, partners, np.where(is_related, -1, controls))

    def _shares_of_stratum(self, ids: Array) -> Array:
        """Return, for each picture, the share that its set has of its stratum."""
        return np.asarray(_sizes(_codes(self._strata * len(ids) + ids + 1)) / _sizes(self._strata))

    def _is_too_large(self, ids: Array, is_pure: Array) -> Array:
        """Flag the pictures of large sets that a split could hold out in none of their strata."""
        sets = np.where(_sizes(ids) > 1, ids, -1)
        in_stratum = _count_distinct(sets, within=self._strata)
        fits = (in_stratum >= MIN_GROUPS) & (self._shares_of_stratum(ids) <= MAX_GROUP_SHARE)
        # A set of one class gives that class away, so it is held out even if just one other stays.
        in_folder = _count_distinct(sets, within=_codes(self._folders))
        fits |= is_pure & (in_stratum >= 2) & (in_folder >= MIN_GROUPS)
        is_large = _sizes(ids) > min(LARGE_GROUP, len(ids) / (2 * MIN_GROUPS))
        return np.asarray(is_large & ~np.isin(ids, ids[fits]))


def _choose_partners(groups: Array, ids: Array) -> tuple[Array, Array]:
    """Return anchors from the largest groups, and a row of partners from other sets for each."""
    # Each set's first picture comes before the others, so that many sets are compared.
    is_first = np.zeros(len(groups), bool)
    is_first[np.unique(groups * len(groups) + ids, return_index=True)[1]] = True
    set_counts = np.bincount(groups[is_first])
    chosen = np.argsort(-set_counts, kind="stable")[:MAX_TESTED_GROUPS]
    chosen = chosen[set_counts[chosen] > 1]
    members = np.flatnonzero(np.isin(groups, chosen))
    members = members[np.lexsort((~is_first[members], groups[members]))]
    starts = np.searchsorted(groups[members], groups[members])[:, None]
    places = np.arange(len(members))[:, None] - starts
    is_anchor = places[:, 0] < MAX_ANCHORS // max(len(chosen), 1)
    anchors = members[is_anchor]
    sizes, steps = _sizes(groups)[anchors, None], np.arange(1, MAX_PARTNERS + 1)
    partners = members[starts[is_anchor] + (places[is_anchor] + steps) % sizes]
    partners[(steps >= sizes) | (ids[partners] == ids[anchors, None])] = -1
    partners = -np.sort(-partners)  # The padding goes last.
    has_partner = partners[:, 0] >= 0
    return anchors[has_partner], partners[has_partner][:, (partners >= 0).any(0)]


def _codes(key: Array) -> Array:
    """Number a key's values from 0. Each picture with `NO_GROUP` gets a number of its own."""
    own = np.arange(len(key), dtype=key.dtype)
    return np.unique(np.where(key == NO_GROUP, own, key), return_inverse=True)[1]


def _sizes(ids: Array) -> Array:
    """Return, for each picture, how many have its id."""
    return np.asarray(np.bincount(ids)[ids])


def _count_distinct(ids: Array, within: Array) -> Array:
    """Return, for each picture, how many ids other than -1 occur with its value of `within`."""
    span = ids.max() + 1
    pairs = np.unique((within * span + ids)[ids >= 0])
    return np.asarray(np.bincount(pairs // max(span, 1), minlength=within.max() + 1)[within])


def _signature(key: Array) -> tuple[int, int]:
    """Return a key's number of groups, and a hash that all keys with the same groups share."""
    codes = _codes(key)
    sums = np.bincount(codes, scramble(np.arange(len(key), dtype=np.uint32)))
    return len(sums), int(scramble(sums.astype(np.uint64).astype(np.uint32)).sum())
