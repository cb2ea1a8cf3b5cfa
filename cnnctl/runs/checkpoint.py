"""The checkpoint: a model file with the rest of a run's state beside the weights."""

from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.inference.spec import ModelSpec
from cnnctl.runs.archive import Archive, write_archive
from cnnctl.runs.model_file import describe
from cnnctl.runs.starting_weights import starting_weights
from cnnctl.training.plan import Plan
from cnnctl.training.state import TrainState


def write_checkpoint(
    path: Path, state: TrainState | None, spec: ModelSpec, identity: dict[str, Any]
) -> None:
    """Write a run's state, if it has any, and its `identity`: which config and data it has."""
    if state is None:
        write_archive(path, describe(spec) | {"run": identity}, {})
        return
    network, history = spec.network, state.history
    arrays = network.name_arrays(state.weights)
    for moment, vector in state.moments.items():
        arrays |= _prefixed(moment, network.parameters.views(vector))
    if state.best:
        arrays |= _prefixed("best", network.name_arrays(state.best))
    arrays["rank_states"], arrays["sums"] = np.stack(state.rank_states), np.asarray(state.sums)
    arrays["history"] = np.array([list(row.values()) for row in history], np.float64)
    run = identity | {"step": state.step, "columns": list(history[0]) if history else []}
    write_archive(path, describe(spec) | {"run": run}, arrays)


def unpack_checkpoint(archive: Archive, plan: Plan, path: Path) -> TrainState:
    """Return the state in a checkpoint that is known to match this model and its settings."""
    network, arrays, run = plan.spec.network, archive.arrays, archive.meta["run"]
    if not arrays and "step" not in run:  # This run's solver starts afresh.
        return TrainState(starting_weights(plan, Reporter()))
    try:
        _check_shapes(arrays, plan, run["step"])
        kept = plan.solver.moments(plan.training)
        moments = {moment: _moment(plan, _under(moment, arrays)) for moment in kept}
        best = _under("best", arrays)
        return TrainState(
            step=run["step"],
            weights=network.flatten(arrays),
            moments=moments,
            rank_states=list(arrays["rank_states"]),
            sums=arrays["sums"],
            history=[
                dict(zip(run["columns"], row, strict=True)) for row in arrays["history"].tolist()
            ],
            best=network.flatten(best) if best else None,
        )
    except (KeyError, TypeError, ValueError, InputError) as error:
        raise InputError(f"is damaged ({error}); train in a new folder", file=path) from error


def _check_shapes(arrays: dict[str, Array], plan: Plan, step: int) -> None:
    """Raise if a checkpoint's arrays are not numbers, or do not fit the plan."""
    fits = {
        "sums": arrays["sums"].shape == plan.metrics(plan.spec).new_state().sums.shape,
        "history": len(arrays["history"]) == step // plan.length.per_epoch,
        "rank_states": arrays["rank_states"].shape[1:] == (plan.spec.network.state.size,),
    }
    for name, array in arrays.items():
        if array.dtype.kind not in "fiu" or not fits.get(name, True):
            raise ValueError(f"`{name}` does not fit the run")


def _moment(plan: Plan, arrays: dict[str, Array]) -> Array:
    """Join the named arrays of one of the optimizer's moments into its flat vector."""
    layout = plan.spec.network.parameters
    vector = np.zeros(layout.trainable_size, np.float32)
    for name, view in layout.views(vector).items():
        view[...] = arrays[name]
    return vector


def _prefixed(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def _under(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}
