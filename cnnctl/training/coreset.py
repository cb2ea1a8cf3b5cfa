"""Choosing few patches that leave none of the others far away: a greedy coreset."""

from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.randomness import permutation, stream_key
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.data.store import MemoryStore
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.layers.nearest import Nearest
from cnnctl.network.network import build_network
from cnnctl.training.frozen import outputs_of

ROUND = 256
"""So many are chosen between two searches, which makes each a product of matrices."""
SHORTLIST = 4 * ROUND


class Search:
    """Distances between patches, by the layer that the model itself searches with."""

    def __init__(self, patches: Array, spec: ModelSpec, backend: Backend, ranks: Ranks) -> None:
        self.patches, self.ranks, self._backend = patches, ranks, backend
        width = patches.shape[1]
        unchanged = {"shape": [width], "mean": [0.0] * width, "scale": [1.0] * width}
        self._spec = replace(spec, preprocessing=spec.preprocessing.model_copy(update=unchanged))

    def distances(self, rows: Array, bank: Array) -> Array:
        """From the patches in `rows` to the nearest of those in `bank`, on every rank."""
        layer = Nearest(type="nearest", size=len(bank))
        network = build_network([layer], self.patches.shape[1:])
        weights = network.flatten(layer.holding(network.nodes[0], self.patches[bank]))
        part = Split(MemoryStore(self.patches), rows.astype(np.int32), None, ())
        return outputs_of(network, weights, self._spec, part, self._backend, self.ranks)[:, 0]


def choose_coreset(search: Search, size: int, seed: int, reporter: Reporter) -> Array:
    """The rows of `size` patches. After a random start, each is the farthest from those before."""
    count, ranks = len(search.patches), search.ranks
    rows, distances = np.arange(count), np.full(count, np.inf, np.float32)
    if count <= size:
        return rows
    chosen = latest = permutation(stream_key(seed, "coreset"), 0, count)[
        : min(ROUND, -(-size // 8))
    ]
    while len(chosen) < size:
        distances[latest] = -1
        np.minimum(distances, search.distances(rows, latest), out=distances)
        shortlist = np.argpartition(distances, -min(SHORTLIST, count))[-SHORTLIST:]
        wanted = min(ROUND, size - len(chosen))
        latest = shortlist[_farthest(search.patches[shortlist], distances[shortlist], wanted)]
        latest = ranks.sum(latest * ranks.leads)  # machines may round otherwise
        chosen = np.concatenate([chosen, latest])
        reporter.progress("Choosing the bank", len(chosen), size)
    return chosen


def _farthest(patches: Array, distances: Array, count: int) -> list[int]:
    """Each in turn, as far as can be from the bank and from those before it."""
    products = patches @ patches.T / patches.shape[1]
    squares, chosen = products.diagonal(), []
    for _ in range(count):
        chosen.append(best := int(distances.argmax()))
        apart = np.maximum(squares + squares[best] - 2 * products[best], 0)
        distances = np.minimum(distances, apart)
        distances[best] = -1
    return chosen
