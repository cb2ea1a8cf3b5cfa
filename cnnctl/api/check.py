"""`check`: is this network's mathematics right, and does the fast back end compute the same?"""

from typing import Any, NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.backends.reference.backend import ReferenceBackend
from cnnctl.config.whole import Config
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.runner import Runner, require_memory
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.network.builder import Feed
from cnnctl.network.network import OUTPUT, Weights
from cnnctl.program.program import Step
from cnnctl.runs.without_data import outline, random_split, spec_without_data, stored_dtype

DIFFERENCE_TOLERANCE = 1e-4
OUTPUT_TOLERANCE = 1e-3
GRADIENT_TOLERANCE = 2e-2
"""Loose, since rounding flips a few ReLUs and pooling ties, and each flip moves the gradient."""
JITTER = 0.01
"""How far the weights are moved from their start. Biases of exactly 0 and scales of exactly 1 put
values right on a ReLU's corner, or in a tie for a maximum, where the loss has no one slope."""
NUDGES = (1e-6, 1e-7, 1e-8, 1e-9)
"""A smaller one is tried if a nudge may have crossed a ReLU's corner."""
BATCHES = 3
"""Likewise another batch, if a flip may have spoilt a comparison."""
MAX_GROUPS = 8
"""Each group of arrays takes two forward passes in NumPy."""
ROWS, ROWS_IF_LARGE, LARGE_FLOPS = 6, 2, 2e8


class Finding(NamedTuple):
    name: str
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


def check(config: Config, backend: Backend, reporter: Reporter) -> dict[str, Any]:
    """Both checks, on random inputs and near the network's first weights."""
    if not config.kind.solver(config.training).uses_gradients:
        raise InputError(
            f"{config.task} is fitted without gradients, so has none to check", place="task"
        )
    sized = config.model_copy(update={"network": outline(config, reporter).config})
    spec = spec_without_data(sized)
    flops = sum(node.flops for node in spec.network.nodes)
    trial = Trial(spec, ROWS_IF_LARGE if flops > LARGE_FLOPS else ROWS, config.training.seed)
    groups = {"gradients": _finite_differences(trial, reporter), "agreement": []}
    if backend.name != "reference":
        groups["agreement"] = _agreement(trial, backend)
    report = {
        group: [finding._asdict() | {"passed": finding.passed} for finding in findings]
        for group, findings in groups.items()
    }
    passed = all(finding.passed for findings in groups.values() for finding in findings)
    return {"backend": backend.name, "passed": passed, **report}


class Trial:
    """One network with one set of weights, to be run on any back end."""

    def __init__(self, spec: ModelSpec, rows: int, seed: int) -> None:
        self.spec, self.step = spec, Step(rows)
        feed = Feed(rows, stored_dtype(spec))
        self.program = spec.objective.training_program(spec.network, feed, seed)
        require_memory(ReferenceBackend("float64"), self.program)
        self.weights: Weights = spec.network.initialize(seed)
        random, layout = np.random.default_rng(seed), spec.network.parameters
        for array in layout.views(self.weights.parameters[: layout.trainable_size]).values():
            size = _norm(array) / array.size**0.5 or 1
            array += JITTER * size * random.standard_normal(array.shape, np.float32)

    def batch(self, number: int) -> Split:
        return random_split(self.spec, self.step.rows, number)

    def run(self, backend: Backend, batch: Split) -> Runner:
        runner = Runner(self.program, self.spec, backend).load(self.weights)
        runner.feed(batch)(slice(None))
        runner.run(self.step)
        return runner

    def gradients(self, runner: Runner) -> dict[str, Array]:
        vector = runner.read("gradients").astype(np.float64)
        return self.spec.network.parameters.views(vector)


class Slopes:
    """Compares the loss's slope along a direction with what the gradient foretells."""

    def __init__(self, trial: Trial) -> None:
        self._step, self._random = trial.step, np.random.default_rng(0)
        self._runner = trial.run(ReferenceBackend("float64"), trial.batch(0))
        self.gradients = trial.gradients(self._runner)
        self._floor = _floor(self.gradients)
        self._parameters = trial.weights.parameters.astype(np.float64)
        self._views = trial.spec.network.parameters.views

    def error(self, names: list[str]) -> float:
        """The sum of these arrays' relative errors, each weighed by 1 or a little more."""
        scales = [max(_norm(self.gradients[name]), self._floor) for name in names]
        direction, foretold = np.zeros_like(self._parameters), 0.0
        for index, (name, scale) in enumerate(zip(names, scales, strict=True)):
            gradient = self.gradients[name]
            # Half random, to see what the gradient lacks, and half along it, to see what it adds.
            part = _unit(_unit(self._random.normal(size=gradient.shape)) + 0.9 * _unit(gradient))
            # Unequal weights, so that equal and opposite errors do not cancel.
            part *= (1 + index / len(names)) * min(scales) / scale
            self._views(direction)[name][...] = part
            foretold += float(np.vdot(gradient, part))
        for nudge in NUDGES:
            rise = self._loss_at(nudge * direction) - self._loss_at(-nudge * direction)
            error = abs(rise / (2 * nudge) - foretold) / min(scales)
            if error <= DIFFERENCE_TOLERANCE:
                break
        return error

    def _loss_at(self, change: Array) -> float:
        self._runner.write("parameters", self._parameters + change)
        self._runner.run(self._step, last="forward")
        return float(self._runner.read("loss").sum())


def _finite_differences(trial: Trial, reporter: Reporter) -> list[Finding]:
    """Nudges neighbouring arrays together, and one by one only if they fail together."""
    slopes = Slopes(trial)
    names, findings = list(slopes.gradients), []
    size = -(-len(names) // MAX_GROUPS)
    for start in range(0, len(names), size):
        group = names[start : start + size]
        shared = slopes.error(group)
        for name in group:
            is_settled = size == 1 or shared <= DIFFERENCE_TOLERANCE
            error = shared if is_settled else slopes.error([name])
            findings.append(Finding(name, error, DIFFERENCE_TOLERANCE))
        reporter.progress("Finite differences", len(findings), len(names))
    return findings


def _agreement(trial: Trial, backend: Backend) -> list[Finding]:
    for number in range(BATCHES):
        findings = _compare(trial, backend, trial.batch(number))
        if all(finding.passed for finding in findings):
            break
    return findings


def _compare(trial: Trial, backend: Backend, batch: Split) -> list[Finding]:
    backends = (backend, ReferenceBackend("float64"))
    fast, exact = (trial.run(each, batch) for each in backends)
    model, samples = Model(trial.spec, trial.weights), batch.take(slice(None))
    outputs = "outputs" if "outputs" in trial.program.ports else "losses"
    pairs = {
        "prediction": [ForwardPass(model, each).run(samples)[OUTPUT].copy() for each in backends],
        "training outputs": [fast.read(outputs), exact.read(outputs)],
        "loss": [fast.read("loss"), exact.read("loss")],
    }
    if trial.weights.state.size:
        pairs["running statistics"] = [fast.read("state"), exact.read("state")]
    findings = [
        Finding(name, _norm(found - wanted) / max(_norm(wanted), 1e-12), OUTPUT_TOLERANCE)
        for name, (found, wanted) in pairs.items()
    ]
    found, wanted = trial.gradients(fast), trial.gradients(exact)
    floor = _floor(wanted)
    for name, gradient in wanted.items():
        error = _norm(found[name] - gradient) / max(_norm(gradient), floor)
        findings.append(Finding(f"gradient of {name}", error, GRADIENT_TOLERANCE))
    return findings


def _floor(gradients: dict[str, Array]) -> float:
    """The least scale for an error, since some gradients are rightly zero, as before a norm."""
    return max(1e-3 * max(map(_norm, gradients.values()), default=0), 1e-4)


def _norm(values: Array) -> float:
    return float(np.linalg.norm(values.ravel()))


def _unit(values: Array) -> Array:
    return values / (_norm(values) or 1)
