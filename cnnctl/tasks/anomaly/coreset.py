"""Choosing PatchCore's memory bank: a greedy k-centre coreset of the patches' feature vectors."""

from dataclasses import dataclass

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.network.layers.nearest import Nearest
from cnnctl.network.network import build_network

ROUND = 256
"""This many patches are chosen between two searches, which makes each search a matrix product."""
SHORTLIST = 4 * ROUND
"""A round chooses among this many patches, which are those farthest from the bank so far."""


@dataclass(frozen=True)
class PatchSearch:
    """Measures distances between patches, with the layer that the model itself searches with."""

    patches: Array
    spec: ModelSpec
    backend: Backend
    ranks: Ranks

    def distances(self, rows: Array, bank: Array) -> Array:
        """Return the distance from each patch in `rows` to the nearest of those in `bank`."""
        layer = Nearest(type="nearest", size=len(bank))
        network = build_network([layer], self.patches.shape[1:])
        weights = network.flatten(layer.holding(network.nodes[0], self.patches[bank]))
        forward = ForwardPass(Model(self.spec.on_features(network), weights), self.backend)
        return forward.collect(Split.of(self.patches).select(rows), self.ranks)[:, 0]


def choose_coreset(search: PatchSearch, size: int, seed: int, reporter: Reporter) -> Array:
    """Return the rows of `size` patches, each the farthest from those before it."""
    count, ranks = len(search.patches), search.ranks
    rows, distances = np.arange(count), np.full(count, np.inf, np.float32)
    if count <= size:
        return rows
    random_start = min(ROUND, -(-size // 8))
    chosen = latest = permutation(stream_key(seed, "coreset"), 0, count)[:random_start]
    while len(chosen) < size:
        distances[latest] = -1
        np.minimum(distances, search.distances(rows, latest), out=distances)
        shortlist = np.argpartition(distances, -min(SHORTLIST, count))[-SHORTLIST:]
        wanted = min(ROUND, size - len(chosen))
        latest = shortlist[_farthest(search.patches[shortlist], distances[shortlist], wanted)]
        # All take the first rank's value, since machines round differently.
        latest = ranks.sum(latest * ranks.leads)
        chosen = np.concatenate([chosen, latest])
        reporter.progress("Choosing the bank", len(chosen), size)
    return chosen


def _farthest(patches: Array, distances: Array, count: int) -> list[int]:
    """Choose patches one by one, each the farthest from the bank and from those before it."""
    products = patches @ patches.T / patches.shape[1]
    squares, chosen = products.diagonal(), []
    for _ in range(count):
        chosen.append(best := int(distances.argmax()))
        apart = np.maximum(squares + squares[best] - 2 * products[best], 0)
        distances = np.minimum(distances, apart)
        distances[best] = -1
    return chosen
