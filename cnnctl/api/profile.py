"""`profile`: times the very steps that `train` takes, as a whole and layer by layer."""

import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.config.whole import Config
from cnnctl.core.errors import InputError
from cnnctl.core.machine import peak_memory
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.inference.forward import BATCH_MEMORY, ForwardPass
from cnnctl.inference.runner import require_memory
from cnnctl.inference.spec import Model
from cnnctl.network.builder import BATCH, LOSS, Feed
from cnnctl.network.network import Network
from cnnctl.network.objective import Link
from cnnctl.program.program import SECTIONS, Program
from cnnctl.runs.setup import prepare
from cnnctl.runs.without_data import random_split, spec_without_data, stored_dtype
from cnnctl.training.optimizers import UPDATE
from cnnctl.training.plan import Plan
from cnnctl.training.schedules import Rates
from cnnctl.training.stepper import Stepper, build_step

WARM_UP_SHARE = 0.2
MIN_RUNS = 5
MAX_RUNS = 20_000
TIMED_SAMPLES = 4
RANDOM_BATCHES = 8

Measure = TypeVar("Measure")
NON_LAYER_TITLES = {
    BATCH: "preparing the batch",
    LOSS: "the loss",
    UPDATE: "the optimizer's update",
}


def profile(config: Config, backend: Backend, reporter: Reporter, seconds: float) -> dict[str, Any]:
    """Time training and prediction. Each figure is a median over about `seconds`."""
    backend = backend.with_precision(config.training.precision)
    return _profile(config, _plan_to_time(config, backend, reporter), backend, seconds)


def _plan_to_time(config: Config, backend: Backend, reporter: Reporter) -> Plan:
    config.task_object.solver(config.training).require_gradients()
    return prepare(config, reporter).plan if config.data else random_plan(config, backend)


def _profile(config: Config, plan: Plan, backend: Backend, seconds: float) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        step_seconds, steps, layers = _time_training(plan, backend, seconds)
    peak_bytes = peak_memory()
    predict_seconds = statistics.median(_sample(_timed_prediction(plan, backend), seconds / 2))
    peak = backend.peak_flops()
    return {
        "backend": backend.name,
        "threads": backend.threads,
        "precision": backend.precision,
        "batch_size": plan.batch_size,
        "inputs": "data" if config.data else "random",
        "steps": steps,
        "step_ms": step_seconds * 1e3,
        "predict_ms": predict_seconds * 1e3,
        "peak_memory": peak_bytes,
        "peak_gflops": peak and peak / 1e9,
        "bottleneck": bottleneck(layers, peak and peak / 1e9),
        "layers": layers,
    }


def simulate(
    config: Config, backend: Backend, reporter: Reporter, seconds: float
) -> dict[str, Any]:
    """Profile on as many imagined cores as the back end has threads, and compare with one core."""
    if backend.name != "native":
        raise InputError(f"the {backend.name} back end has no cores to imagine", place="--simulate")
    from cnnctl.backends.native.simulation import SimulatedBackend

    many, one = (
        SimulatedBackend(threads).with_precision(config.training.precision)
        for threads in (backend.threads, 1)
    )
    plan = _plan_to_time(config, many, reporter)
    report = _profile(config, plan, many, seconds)
    with np.errstate(all="ignore"):
        steps = [TimedTraining(plan, each).time_step for each in (one, many)]
        step_speedup = _median_ratio(steps, seconds)
    return report | {
        "barrier_us": many.barrier_seconds * 1e6,
        "projected_speedup": step_speedup,
        "projected_predict_speedup": _median_ratio(
            [_timed_prediction(plan, each) for each in (one, many)], seconds / 2
        ),
    }


def time_forward(plan: Plan, backend: Backend) -> float:
    """Return the seconds of one sample's forward pass. Weights of 0 take as long as any."""
    forward = ForwardPass(Model(plan.spec, plan.spec.network.zeros()), backend)
    samples = plan.train.take(slice(min(TIMED_SAMPLES, forward.rows_within(BATCH_MEMORY))))
    return min(timeit.repeat(lambda: forward.run(samples), number=1, repeat=2)) / len(samples)


def time_steps(plan: Plan, backend: Backend, seconds: float) -> float:
    """Return the median seconds of a training step, measured for about `seconds`."""
    timed = TimedTraining(plan, backend)
    with np.errstate(all="ignore"):
        return statistics.median(_sample(timed.time_step, seconds, min_runs=2))


class TimedTraining:
    """Training that is timed and then thrown away. Short last batches are taken but not timed."""

    def __init__(self, plan: Plan, backend: Backend) -> None:
        self._plan, self._clock = plan, backend.clock
        training = plan.training
        self.stepper = Stepper(plan, backend, Ranks())
        self.stepper.runner.load(plan.spec.network.initialize(training.seed))
        self._rates = Rates(training.optimizer.learning_rate, training.schedule, plan.length)

    def time_step(self) -> float:
        self._skip_short_batch()
        start = self._clock()
        self.stepper.advance(self._rate())
        return self._clock() - start

    def time_primitives(self) -> list[float]:
        """Return the seconds of each operation of a step, and last those of loading its batch."""
        self._skip_short_batch()
        start = self._clock()
        step = self.stepper.stage(self._rate())
        staging = self._clock() - start
        seconds = self.stepper.runner.executable.time(step)
        self.stepper.account(step)
        return [*seconds, staging]

    def _rate(self) -> float:
        return self._rates.at(self.stepper.number % self._plan.length.total)

    def _skip_short_batch(self) -> None:
        plan = self._plan
        if self.stepper.number % plan.length.per_epoch == len(plan.train) // plan.batch_size:
            self.stepper.advance(self._rate())


def random_plan(config: Config, backend: Backend) -> Plan:
    """Return a plan on a few batches of noise, for a config that has no data."""
    spec = spec_without_data(config)
    rows = config.training.batch_size
    step = build_step(spec, config.training, Feed(rows, stored_dtype(spec)))
    count = RANDOM_BATCHES * rows
    samples = step.ports["samples"]
    require_memory(backend, step, count * samples.size * np.dtype(samples.dtype).itemsize)
    return config.task_object.make_plan(spec, config.training, random_split(spec, count))


def _time_training(
    plan: Plan, backend: Backend, seconds: float
) -> tuple[float, int, list[dict[str, Any]]]:
    """Return a step's median seconds, the number of steps timed, and a row for each layer."""
    timed = TimedTraining(plan, backend)
    steps = _sample(timed.time_step, seconds)
    *primitives, staging = np.median(_sample(timed.time_primitives, seconds / 2), axis=0)
    runner = timed.stepper.runner
    algorithms = runner.executable.algorithms()
    rows = layer_rows(plan.spec.network, runner.program, primitives, algorithms, staging)
    return statistics.median(steps), len(steps), rows


def _timed_prediction(plan: Plan, backend: Backend) -> Callable[[], float]:
    """Return a function that predicts one batch, and gives the seconds that it took."""
    weights = plan.spec.network.initialize(plan.training.seed)
    forward = ForwardPass(Model(plan.spec, weights), backend, shares_weights=True)
    samples = plan.train.take(slice(plan.batch_size))

    def time_batch() -> float:
        start = backend.clock()
        forward.run(samples)
        return backend.clock() - start

    return time_batch


def _median_ratio(measures: Sequence[Callable[[], float]], seconds: float) -> float:
    """Divide the first measure by the second. They take turns, since a machine's speed drifts."""
    first, second = np.median(_sample(lambda: [each() for each in measures], seconds), axis=0)
    return float(first / second)


def _sample(
    measure: Callable[[], Measure], seconds: float, min_runs: int = MIN_RUNS
) -> list[Measure]:
    """Warm up, and then return the measurements of about `seconds`."""
    _repeat(measure, seconds * WARM_UP_SHARE, 1)
    return _repeat(measure, seconds, min_runs)


def _repeat(measure: Callable[[], Measure], seconds: float, min_runs: int) -> list[Measure]:
    results: list[Measure] = []
    end = time.perf_counter() + seconds
    while len(results) < min_runs or (len(results) < MAX_RUNS and time.perf_counter() < end):
        results.append(measure())
    return results


@dataclass
class LayerCost:
    """What a layer takes in one step. A fused primitive counts for the first of its layers."""

    type: str
    forward: float = 0.0
    backward: float = 0.0
    calls: int = 0
    flops: int = 0
    algorithms: list[str] = field(default_factory=list)
    fused_into: str | None = None


def layer_rows(
    network: Network,
    program: Program,
    seconds: Sequence[float],
    algorithms: Sequence[str],
    staging: float,
) -> list[dict[str, Any]]:
    """Return a row for each layer, given each primitive's seconds and those of staging a batch."""
    costs = {BATCH: LayerCost("prepare", forward=staging)}
    costs |= {node.path: LayerCost(node.layer.type) for node in network.listed()}
    costs |= {LOSS: LayerCost("loss"), UPDATE: LayerCost("optimizer")}
    primitives = program.primitives()
    for section in SECTIONS[1:]:
        for position in program.span(section, section):
            primitive = primitives[position]
            owner, *fused = primitive.layers
            cost = costs[owner]
            cost.calls += 1
            cost.flops += primitive.flops() * program.capacity
            cost.algorithms.append(algorithms[position])
            if section in ("prepare", "forward"):
                cost.forward += seconds[position]
            else:
                cost.backward += seconds[position]
            for path in fused:
                costs[path].fused_into = costs[path].fused_into or owner
    if network.nodes[-1].layer.type in get_args(Link):
        closing = costs[network.nodes[-1].path]
        closing.fused_into = closing.fused_into or LOSS
    total = sum(cost.forward + cost.backward for cost in costs.values())
    return [_row(name, cost, total) for name, cost in costs.items()]


def _row(name: str, cost: LayerCost, total: float) -> dict[str, Any]:
    seconds = float(cost.forward + cost.backward)
    algorithm = ", ".join(dict.fromkeys(filter(None, cost.algorithms)))
    if not cost.calls and cost.fused_into:
        algorithm = f"fused into {cost.fused_into}"
    return {
        "name": name,
        "type": cost.type,
        "forward_ms": float(cost.forward) * 1e3,
        "backward_ms": float(cost.backward) * 1e3,
        "calls": cost.calls,
        "total_ms": seconds * 1e3,
        "share": seconds / float(total),
        "gflops": cost.flops / seconds / 1e9 if cost.flops and seconds else None,
        "algorithm": algorithm,
    }


def bottleneck(rows: list[dict[str, Any]], peak_gflops: float | None) -> str:
    """Return one sentence on where the time goes."""
    slowest = max(rows, key=lambda row: row["total_ms"])
    name = NON_LAYER_TITLES.get(slowest["name"]) or f"{slowest['name']} ({slowest['type']})"
    sentence = f"The bottleneck is {name}, with {slowest['share']:.0%} of the step"
    if slowest["gflops"]:
        sentence += f" at {slowest['gflops']:.3g} GFLOP/s"
        if peak_gflops:
            sentence += f", {slowest['gflops'] / peak_gflops:.0%} of this machine's peak"
    alike = [row for row in rows if row["type"] == slowest["type"]]
    if len(alike) > 1:
        share = sum(row["share"] for row in alike)
        sentence += f"; the {len(alike)} {slowest['type']} layers take {share:.0%}"
    return f"{sentence}."
