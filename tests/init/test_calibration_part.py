"""When `init` sets samples aside to calibrate on."""

from types import SimpleNamespace

import numpy as np
import pytest

from cnnctl.data.splits.split import Split
from cnnctl.data.store import MemoryStore
from cnnctl.init.draft import Draft
from cnnctl.init.recipes import provide_for_calibration


@pytest.mark.parametrize(
    ("samples", "groups", "rate"),
    [(200, 200, None), (10_000, 10_000, 0.05), (10_000, 21, 0.1), (10_000, 5, None)],
)
def test_a_few_large_groups_are_enough(samples, groups, rate):
    rows, draft = np.arange(samples), Draft()
    train = Split(MemoryStore(np.zeros((samples, 1))), rows, None, (), all_group_ids=rows % groups)
    provide_for_calibration(draft, SimpleNamespace(train=train, validation=None))
    assert draft.data.get("validation_rate") == rate
