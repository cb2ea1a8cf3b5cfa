"""The 95% interval of an RMSE holds the true one that often, even with few groups."""

import numpy as np
import pytest

from cnnctl.metrics.intervals import effective_samples, rmse_interval


@pytest.mark.parametrize(("groups", "size", "shared"), [(4, 25, 0.95), (13, 10, 0.95), (200, 1, 0)])
def test_it_covers(groups, size, shared):
    random, ids, covered = np.random.default_rng(0), np.repeat(np.arange(groups), size), []
    for _ in range(2000):
        of_group, own = random.normal(size=groups)[ids], random.normal(size=len(ids))
        squares = np.square(np.sqrt(shared) * of_group + np.sqrt(1 - shared) * own)
        low, high = rmse_interval(squares, effective_samples(squares, ids))
        covered.append(low <= 1 <= high)
    assert 0.93 < np.mean(covered) < 0.985
