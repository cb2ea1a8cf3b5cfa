"""Early stopping."""

import math
from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from cnnctl.core.strict import StrictModel
from cnnctl.metrics.scores import SCORES


class EarlyStopping(StrictModel):
    """Stops when the validation score no longer improves, and keeps the best epoch's weights."""

    patience: int = Field(default=5, ge=1)
    """The epochs in a row without improvement after which training stops."""
    monitor: Literal["loss", "accuracy", "f1", "rmse", "mae", "r2", "mean_iou"] = "loss"
    """The validation score that is watched."""
    min_delta: float = Field(default=0, ge=0)
    """The amount by which the score must beat its best to count."""


class Stopper:
    """Follows the rows of the log, and tells when to stop."""

    def __init__(self, config: EarlyStopping) -> None:
        self._config = config
        self._best, self._epochs_since_best = math.inf, 0
        self.best_epoch = 0

    def observe(self, row: Mapping[str, float]) -> bool:
        """Return whether this epoch is the best so far."""
        monitor = self._config.monitor
        cost = row[f"validation_{monitor}"] * (-1 if SCORES[monitor].higher_is_better else 1)
        if cost < self._best - self._config.min_delta:
            self._best, self._epochs_since_best, self.best_epoch = cost, 0, int(row["epoch"])
            return True
        self._epochs_since_best += 1
        return False

    @property
    def exhausted(self) -> bool:
        """Whether the patience has run out, so that training should stop."""
        return self._epochs_since_best >= self._config.patience
