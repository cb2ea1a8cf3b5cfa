"""What regression and the autoencoder share: both predict real numbers, in normalised units."""

import math
from typing import TypeVar

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.targets import Targets
from cnnctl.inference.postprocessing import OnnxOutput, Outputs, Postprocessing
from cnnctl.metrics.base import Measurement, Metrics, MetricState, SampleResults
from cnnctl.metrics.intervals import rmse_interval, split_worth
from cnnctl.metrics.scores import Scores
from cnnctl.network.layer import OnnxBuilder
from cnnctl.network.network import OUTPUT, Network
from cnnctl.network.objective import closing_node
from cnnctl.program.primitives import LossKind

VALUE_LOSSES: tuple[LossKind, ...] = ("mean_squared_error", "squared_error", "huber")
REACH_SLACK = 1e-5
"""A value may lie this far outside an activation's range by rounding."""

Results = TypeVar("Results", bound=SampleResults)


class ValuePostprocessing(Postprocessing):
    """Converts the network's normalised outputs back to the original units."""

    @property
    def units(self) -> tuple[Array, Array]:
        """The factor and the offset that bring each column to the user's units."""
        raise NotImplementedError

    def values(self, outputs: Array) -> Array:
        factor, offset = self.units
        return np.asarray(super().values(outputs) * factor + offset)

    def onnx_outputs(
        self, graph: OnnxBuilder, network: Network, outputs: str
    ) -> dict[str, OnnxOutput]:
        """Add the same conversion to an exported ONNX graph."""
        factor, offset = self.units
        shaped = graph.reshape(outputs, self.shape) if self.shape[1:] else outputs
        scaled = graph.add("Mul", shaped, graph.constant("deviation", factor))
        values = graph.add("Add", scaled, graph.constant("mean", offset))
        return super().onnx_outputs(graph, network, values)


class ValueMetrics(Metrics[Results]):
    """RMSE, MAE and R², in the user's units.

    For each column, the state's table has the count of values, and the sums of the squared errors,
    the absolute errors, the targets and the squared targets, all in normalised units.
    """

    postprocessing: ValuePostprocessing

    def wanted(self, outputs: Outputs, targets: Targets) -> Array:
        """Return the normalised targets that the network's output is compared with."""
        return targets.values

    def new_state(self) -> MetricState:
        return MetricState(5, len(self.postprocessing.units[0]))

    def update(self, state: MetricState, outputs: Outputs, targets: Targets) -> None:
        """Add a batch to the running sums."""
        wanted = self.wanted(outputs, targets).reshape(-1, state.table.shape[1]).astype(np.float64)
        errors = outputs[OUTPUT].reshape(wanted.shape) - wanted
        state.table[0] += len(wanted)
        state.table[1:] += [
            each.sum(axis=0) for each in (errors**2, abs(errors), wanted, wanted**2)
        ]

    def compute(self, state: MetricState) -> Scores:
        if not state.table[0, 0]:  # An autoencoder's training steps count only their loss.
            return state.mean_loss()
        columns = self._by_column(state)
        return state.mean_loss() | {
            "rmse": _root_mean_square(columns["rmse"]),
            "mae": float(columns["mae"].mean()),
            "r2": float(columns["r2"].mean()),
        }

    def squared_errors(self, outputs: Outputs, targets: Targets) -> tuple[Array, Array]:
        """Return each sample's mean squared error, in the user's units and in normalised ones.

        The second ranks the samples, since every column counts alike in it.
        """
        factors = self.postprocessing.units[0]
        errors = outputs[OUTPUT] - self.wanted(outputs, targets)
        squares = np.square(errors.reshape(len(errors), -1, len(factors)), dtype=np.float64)
        by_column = squares.mean(axis=1)
        return (by_column * factors**2).mean(axis=1), by_column.mean(axis=1)

    def summarize(self, measured: Measurement[Results]) -> Scores:
        """Return the RMSE's 95% interval, and the RMSE of always predicting the mean."""
        errors = measured.results.errors
        samples = split_worth(errors, measured.split)  # The effective sample size.
        interval = rmse_interval(errors, samples, math.prod(self.postprocessing.shape))
        baseline = _root_mean_square(self._by_column(measured.state)["baseline_rmse"])
        return {"rmse_interval": interval, "baseline_rmse": baseline}

    def details(self, measured: Measurement[Results]) -> Scores:
        """Return the scores of each target column."""
        columns = self._by_column(measured.state)
        targets = [
            {"target": name} | {key: float(columns[key][index]) for key in ("rmse", "mae", "r2")}
            for index, name in enumerate(self.names)
        ]
        return {"targets": targets}

    def _by_column(self, state: MetricState) -> dict[str, Array]:
        """Compute each column's scores from the running sums."""
        count, squared, absolute, total, squares = state.table
        spread, factors = squares - total**2 / count, self.postprocessing.units[0]
        varies = spread > 1e-12 * squares  # A smaller spread is a rounding error.
        return {
            "rmse": np.sqrt(squared / count) * factors,
            "mae": absolute / count * factors,
            "r2": np.where(varies, 1 - squared / np.where(varies, spread, 1), squared == 0),
            "baseline_rmse": np.sqrt(np.maximum(spread, 0) / count) * factors,
        }


def check_reach(network: Network, low: float, high: float, what: str, remedy: str) -> None:
    """Refuse a last activation that cannot give the values from `low` to `high`.

    The error names the layer, calls the values `what`, and ends with the advice in `remedy`.
    """
    last = closing_node(network.nodes)
    if last.layer.output_range is None:
        return
    least, most = last.layer.output_range
    if low < least - REACH_SLACK or high > most + REACH_SLACK:
        raise last.site.error(
            f"{last.layer.type} gives values from {least:g} to {most:g}, so it cannot reach the "
            f"{what}, which span {low:.3g} to {high:.3g}; {remedy}"
        )


def _root_mean_square(values: Array) -> float:
    return math.sqrt(np.square(values).mean())
