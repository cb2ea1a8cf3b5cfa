"""`check`: is this network's mathematics right, and does the fast back end compute the same?"""

from typing import Any, NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.backends.reference.backend import ReferenceBackend
from cnnctl.config.whole import Config
from cnnctl.core.arrays import Array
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
"""This is loose, since rounding flips a few ReLUs and pooling ties, which moves the gradient."""
JITTER = 0.01
"""How far the weights are moved from their start. Biases of exactly 0 and scales of exactly 1 put
values right on a ReLU's corner, or in a tie for a maximum, where the loss has no one slope."""
STEP_SIZES = (1e-6, 1e-7, 1e-8, 1e-9)
"""The steps of the finite differences. If one fails it may have crossed a ReLU's corner, so the
next is tried."""
BATCHES = 3
"""The back ends are compared on up to this many batches, since such a flip can spoil one."""
MAX_GROUPS = 8
"""Arrays are checked in this many groups, since each takes two forward passes in NumPy."""
ROWS = 6
ROWS_IF_LARGE = 2
LARGE_FLOPS = 2e8


class Discrepancy(NamedTuple):
    """The relative error of one checked quantity."""

    name: str
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


def check(config: Config, backend: Backend, reporter: Reporter) -> dict[str, Any]:
    """Check the gradients and the back end, on random inputs and near the initial weights."""
    config.task_object.solver(config.training).require_gradients()
    sized = config.model_copy(update={"network": outline(config, reporter).config})
    spec = spec_without_data(sized)
    flops = sum(node.flops for node in spec.network.nodes)
    network = CheckedNetwork(
        spec, ROWS_IF_LARGE if flops > LARGE_FLOPS else ROWS, config.training.seed
    )
    groups = {"gradients": _finite_differences(network, reporter), "agreement": []}
    if backend.name != "reference":
        groups["agreement"] = _agreement(network, backend)
    report = {
        group: [finding._asdict() | {"passed": finding.passed} for finding in findings]
        for group, findings in groups.items()
    }
    passed = all(finding.passed for findings in groups.values() for finding in findings)
    return {"backend": backend.name, "passed": passed, **report}


class CheckedNetwork:
    """One network with one set of weights, to be run on any back end."""

    def __init__(self, spec: ModelSpec, rows: int, seed: int) -> None:
        self.spec = spec
        self.step = Step(rows)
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


class GradientCheck:
    """Compares the loss's slope along a direction with what the gradient predicts."""

    def __init__(self, network: CheckedNetwork) -> None:
        self._step = network.step
        self._random = np.random.default_rng(0)
        self._runner = network.run(ReferenceBackend("float64"), network.batch(0))
        self.gradients = network.gradients(self._runner)
        self._floor = _floor(self.gradients)
        self._parameters = network.weights.parameters.astype(np.float64)
        self._views = network.spec.network.parameters.views

    def error(self, names: list[str]) -> float:
        """Return the sum of these arrays' relative errors, each with a weight from 1 to 2."""
        scales = [max(_norm(self.gradients[name]), self._floor) for name in names]
        direction, predicted = np.zeros_like(self._parameters), 0.0
        for index, (name, scale) in enumerate(zip(names, scales, strict=True)):
            gradient = self.gradients[name]
            # The random half finds terms that the gradient lacks, and the other half extra ones.
            part = _unit(_unit(self._random.normal(size=gradient.shape)) + 0.9 * _unit(gradient))
            # The weights differ, so that equal and opposite errors do not cancel.
            part *= (1 + index / len(names)) * min(scales) / scale
            self._views(direction)[name][...] = part
            predicted += float(np.vdot(gradient, part))
        for step in STEP_SIZES:
            rise = self._loss_at(step * direction) - self._loss_at(-step * direction)
            error = abs(rise / (2 * step) - predicted) / min(scales)
            if error <= DIFFERENCE_TOLERANCE:
                break
        return error

    def _loss_at(self, change: Array) -> float:
        self._runner.write("parameters", self._parameters + change)
        self._runner.run(self._step, last="forward")
        return float(self._runner.read("loss").sum())


def _finite_differences(network: CheckedNetwork, reporter: Reporter) -> list[Discrepancy]:
    """Check neighbouring arrays together, and one by one only if their group fails."""
    checker = GradientCheck(network)
    names, findings = list(checker.gradients), []
    size = -(-len(names) // MAX_GROUPS)
    for start in range(0, len(names), size):
        group = names[start : start + size]
        shared = checker.error(group)
        for name in group:
            is_settled = size == 1 or shared <= DIFFERENCE_TOLERANCE
            error = shared if is_settled else checker.error([name])
            findings.append(Discrepancy(name, error, DIFFERENCE_TOLERANCE))
        reporter.progress("Finite differences", len(findings), len(names))
    return findings


def _agreement(network: CheckedNetwork, backend: Backend) -> list[Discrepancy]:
    """Compare a back end with the reference on a few batches, stopping at one that passes."""
    for number in range(BATCHES):
        findings = _compare(network, backend, network.batch(number))
        if all(finding.passed for finding in findings):
            break
    return findings


def _compare(network: CheckedNetwork, backend: Backend, batch: Split) -> list[Discrepancy]:
    """Return how far a back end's outputs and gradients are from the float64 reference's."""
    backends = (backend, ReferenceBackend("float64"))
    fast, exact = (network.run(each, batch) for each in backends)
    model, samples = Model(network.spec, network.weights), batch.take(slice(None))
    outputs = "outputs" if "outputs" in network.program.ports else "losses"
    pairs = {
        "prediction": [ForwardPass(model, each).run(samples)[OUTPUT].copy() for each in backends],
        "training outputs": [fast.read(outputs), exact.read(outputs)],
        "loss": [fast.read("loss"), exact.read("loss")],
    }
    if network.weights.state.size:
        pairs["running statistics"] = [fast.read("state"), exact.read("state")]
    findings = [
        Discrepancy(name, _norm(found - wanted) / max(_norm(wanted), 1e-12), OUTPUT_TOLERANCE)
        for name, (found, wanted) in pairs.items()
    ]
    found, wanted = network.gradients(fast), network.gradients(exact)
    floor = _floor(wanted)
    for name, gradient in wanted.items():
        error = _norm(found[name] - gradient) / max(_norm(gradient), floor)
        findings.append(Discrepancy(f"gradient of {name}", error, GRADIENT_TOLERANCE))
    return findings


def _floor(gradients: dict[str, Array]) -> float:
    """Return the least scale for an error, since some gradients are zero, as before a norm."""
    return max(1e-3 * max(map(_norm, gradients.values()), default=0), 1e-4)


def _norm(values: Array) -> float:
    return float(np.linalg.norm(values.ravel()))


def _unit(values: Array) -> Array:
    return values / (_norm(values) or 1)
