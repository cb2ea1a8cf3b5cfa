"""What the tasks whose outputs are numbers share."""

import math

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.tasks.base import Z_95, Outcome, Scores, Tally, Task


class ValueTask(Task):
    """Its tally sums errors in normalised units, and its scores are in the user's."""

    losses = ("mean_squared_error", "squared_error", "huber")
    bears_shifts = False

    @property
    def units(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def new_tally(self) -> Tally:
        return Tally(5, len(self.units[0]))

    def count(self, tally: Tally, outputs: Array, targets: Array) -> None:
        wanted = targets.reshape(-1, tally.table.shape[1]).astype(np.float64)
        errors = outputs.reshape(wanted.shape) - wanted
        tally.table[0] += len(wanted)
        tally.table[1:] += [
            each.sum(axis=0) for each in (errors**2, abs(errors), wanted, wanted**2)
        ]

    def scores(self, tally: Tally) -> Scores:
        if not tally.table[0, 0]:
            return tally.scores()
        columns = self._by_column(tally)
        return tally.scores() | {
            "rmse": _root_mean_square(columns["rmse"]),
            "mae": float(columns["mae"].mean()),
            "r2": float(columns["r2"].mean()),
        }

    def observe(self, outcome: Outcome, positions: slice, outputs: Array, targets: Array) -> None:
        factors = self.units[0]
        errors = (outputs - targets.reshape(outputs.shape)).reshape(len(outputs), -1, len(factors))
        squares = np.square(errors, dtype=np.float64).mean(axis=1)
        # In normalised units, so that each target or feature counts alike.
        outcome.badness[positions] = squares.mean(axis=1)
        outcome.errors[positions] = (squares * factors**2).mean(axis=1)
        if self.has_targets:
            outcome.answers[positions] = outputs

    def verdict(self, outcome: Outcome, samples: float) -> Scores:
        errors, interval = outcome.errors, None
        if len(errors) > 1 and 0 < (mean := errors.mean()) < math.inf:
            # On a log scale, since squared errors are skewed.
            margin = Z_95 * errors.std(ddof=1) / mean / math.sqrt(samples)
            interval = [math.sqrt(mean * math.exp(sign * margin)) for sign in (-1, 1)]
        baseline = _root_mean_square(self._by_column(outcome.tally)["baseline_rmse"])
        return {"rmse_interval": interval, "baseline_rmse": baseline}

    def details(self, outcome: Outcome) -> Scores:
        columns = self._by_column(outcome.tally)
        targets = [
            {"target": name} | {key: float(columns[key][index]) for key in ("rmse", "mae", "r2")}
            for index, name in enumerate(self.names)
        ]
        return {"targets": targets}

    def _by_column(self, tally: Tally) -> dict[str, Array]:
        count, squared, absolute, total, squares = tally.table
        spread, factors = squares - total**2 / count, self.units[0]
        varies = spread > 1e-12 * squares
        return {
            "rmse": np.sqrt(squared / count) * factors,
            "mae": absolute / count * factors,
            "r2": np.where(varies, 1 - squared / np.where(varies, spread, 1), squared == 0),
            "baseline_rmse": np.sqrt(np.maximum(spread, 0) / count) * factors,
        }


def _root_mean_square(values: Array) -> float:
    return math.sqrt(np.square(values).mean())
