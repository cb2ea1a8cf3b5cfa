"""`profile`: times the very steps that `train` takes, as a whole and layer by layer."""

import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from cnnctl.api.layer_times import bottleneck, layer_rows
from cnnctl.backends.base import Backend
from cnnctl.config.whole import Config
from cnnctl.core.machine import peak_memory
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.inference.forward import BATCH_MEMORY, ForwardPass
from cnnctl.inference.runner import require_memory
from cnnctl.inference.spec import Model
from cnnctl.network.builder import Feed
from cnnctl.runs.setup import prepare
from cnnctl.runs.without_data import random_split, spec_without_data, stored_dtype
from cnnctl.training.plan import Plan
from cnnctl.training.schedules import Rates
from cnnctl.training.stepper import Stepper, build_step

DEFAULT_SECONDS = 1.0
WARM_UP_SHARE = 0.2
MIN_RUNS = 5
MAX_RUNS = 20_000
TIMED_SAMPLES = 4
RANDOM_BATCHES = 8

Measure = TypeVar("Measure")


def profile(
    config: Config, backend: Backend, reporter: Reporter, seconds: float = DEFAULT_SECONDS
) -> dict[str, Any]:
    """Time training and prediction. Each figure is a median over about `seconds`."""
    config.kind.solver(config.training).require_gradients()
    backend = backend.with_precision(config.training.precision)
    plan = prepare(config, reporter).plan if config.data else random_plan(config, backend)
    with np.errstate(all="ignore"):
        step_seconds, steps, layers = _time_training(plan, backend, seconds)
    peak_bytes = peak_memory()
    predict_seconds = _time_prediction(plan, backend, seconds / 2)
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


def time_forward(plan: Plan, backend: Backend) -> float:
    """Return the seconds of one sample's forward pass. Weights of 0 take as long as any."""
    forward = ForwardPass(Model(plan.spec, plan.spec.network.zeros()), backend)
    samples = plan.train.take(slice(min(TIMED_SAMPLES, forward.rows_within(BATCH_MEMORY))))
    return min(timeit.repeat(lambda: forward.run(samples), number=1, repeat=2)) / len(samples)


def time_steps(plan: Plan, backend: Backend, seconds: float) -> float:
    """Return the median seconds of a training step, measured for about `seconds`."""
    rehearsal = Rehearsal(plan, backend)
    with np.errstate(all="ignore"):
        return statistics.median(_sample(rehearsal.time_step, seconds, fewest=2))


class Rehearsal:
    """Training that is timed and then thrown away. Short last batches are taken but not timed."""

    def __init__(self, plan: Plan, backend: Backend) -> None:
        self._plan = plan
        training = plan.training
        self.stepper = Stepper(plan, backend, Ranks())
        self.stepper.runner.load(plan.spec.network.initialize(training.seed))
        self._rates = Rates(training.optimizer.learning_rate, training.schedule, plan.length)

    def time_step(self) -> float:
        self._pass_short_batch()
        start = time.perf_counter()
        self.stepper.advance(self._rate())
        return time.perf_counter() - start

    def time_primitives(self) -> list[float]:
        """Return the seconds of each primitive, then those that Python takes to stage the batch."""
        self._pass_short_batch()
        start = time.perf_counter()
        step = self.stepper.stage(self._rate())
        staging = time.perf_counter() - start
        seconds = self.stepper.runner.executable.time(step)
        self.stepper.account(step)
        return [*seconds, staging]

    def _rate(self) -> float:
        return self._rates.at(self.stepper.number % self._plan.length.total)

    def _pass_short_batch(self) -> None:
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
    return config.kind.make_plan(spec, config.training, random_split(spec, count))


def _time_training(
    plan: Plan, backend: Backend, seconds: float
) -> tuple[float, int, list[dict[str, Any]]]:
    rehearsal = Rehearsal(plan, backend)
    steps = _sample(rehearsal.time_step, seconds)
    *primitives, staging = np.median(_sample(rehearsal.time_primitives, seconds / 2), axis=0)
    algorithms = rehearsal.stepper.runner.executable.algorithms()
    rows = layer_rows(
        plan.spec.network, rehearsal.stepper.runner.program, primitives, algorithms, staging
    )
    return statistics.median(steps), len(steps), rows


def _time_prediction(plan: Plan, backend: Backend, seconds: float) -> float:
    weights = plan.spec.network.initialize(plan.training.seed)
    forward = ForwardPass(Model(plan.spec, weights), backend, shares_weights=True)
    samples = plan.train.take(slice(plan.batch_size))

    def time_batch() -> float:
        start = time.perf_counter()
        forward.run(samples)
        return time.perf_counter() - start

    return statistics.median(_sample(time_batch, seconds))


def _sample(
    measure: Callable[[], Measure], seconds: float, fewest: int = MIN_RUNS
) -> list[Measure]:
    """Warm up, and then return the measurements of about `seconds`."""
    _repeat(measure, seconds * WARM_UP_SHARE, 1)
    return _repeat(measure, seconds, fewest)


def _repeat(measure: Callable[[], Measure], seconds: float, fewest: int) -> list[Measure]:
    results: list[Measure] = []
    end = time.perf_counter() + seconds
    while len(results) < fewest or (len(results) < MAX_RUNS and time.perf_counter() < end):
        results.append(measure())
    return results
