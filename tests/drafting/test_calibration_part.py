"""When `init` sets samples aside to calibrate on."""

from types import SimpleNamespace

import numpy as np
import pytest

from cnnctl.data.splits.split import Split
from cnnctl.data.store import MemoryStore
from cnnctl.tasks.recipes.base import Candidate
from cnnctl.tasks.recipes.supervised import with_calibration_split


@pytest.mark.parametrize(
    ("samples", "groups", "rate"),
    [(200, 200, None), (10_000, 10_000, 0.05), (10_000, 21, 0.1), (10_000, 5, None)],
)
def test_a_few_large_groups_are_enough(samples, groups, rate):
    rows = np.arange(samples)
    train = Split(MemoryStore(np.zeros((samples, 1))), rows, None, (), all_group_ids=rows % groups)
    chosen = with_calibration_split(Candidate(SimpleNamespace(train=train, validation=None)))
    assert chosen.data.get("validation_rate") == rate
