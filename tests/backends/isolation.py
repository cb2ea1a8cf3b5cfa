"""Cuts a program into single primitives, each with the inputs that the reference gives it."""

from dataclasses import dataclass, replace

import numpy as np

from cnnctl.backends.base import dtype_of
from cnnctl.backends.reference.backend import ReferenceBackend
from cnnctl.network.layers.geometry import make_window
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import (
    Attention,
    ClipFactor,
    Convolution,
    Convolve,
    Primitive,
    Update,
)
from cnnctl.program.program import Program, Step
from cnnctl.program.window import Window
from tests.engine import assert_close

EXACT = ReferenceBackend("float64")
SUMS = ("total", "covariance")


@dataclass
class Trial:
    primitive: Primitive
    capacity: int
    step: Step
    before: dict
    after: dict = None

    def program(self):
        ports = {
            name: Buffer(
                each.size,
                each.dtype,
                each.batched,
                "caller" if name == "samples" else "program",
                each.constant,
            )
            for name, each in self.primitive.operands().items()
        }
        program = Program(self.capacity, ports=ports)
        program.sections["backward"].append(replace(self.primitive, **ports))
        return program

    def run(self, backend):
        executable = backend.compile(self.program())
        for name, values in self.before.items():
            (executable.bind if name == "samples" else executable.write)(name, values)
        executable.refresh()
        executable.run(self.step)
        return {name: executable.read(name).copy() for name in self.before if name != "samples"}

    def check(self, found, tolerance=1e-4):
        """Every operand is compared, so inputs and unused rows must also be left alone."""
        for name, expected in self.after.items():
            note = f"{name} of {self.primitive}"
            assert_close(found[name], expected, tolerance, self._floor(name, tolerance), note)

    def check_rounded(self, found, algorithm):
        """Winograd's method and attention round values in between, so have errors of their own."""
        if not algorithm.endswith(("winograd", "attention")):
            return self.check(found)
        self.check(found, 0.05)
        error, expected = found["output"] - self.after["output"], self.after["output"]
        assert np.linalg.norm(error) <= 0.02 * np.linalg.norm(expected)

    def _floor(self, name, tolerance):
        """Sums may cancel to nothing, so they are measured against the size of their terms."""
        if name not in SUMS or "input" not in self.after:
            return 1e-7
        terms = self.after["output" if "output" in self.after else "input"][: self.step.rows]
        if name == "covariance":
            terms = terms * self.after.get("partner", terms)[: self.step.rows]
        return 1e-7 + tolerance * np.linalg.norm(terms) / self.primitive.channels**0.5


def random_trial(primitive, step, random, given=None):
    """With a row to spare, and normal numbers in each operand that is not `given`."""
    before, capacity = {}, step.rows + 1
    for name, each in primitive.operands().items():
        shape = (capacity, each.size) if each.batched else each.size
        before[name] = (given or {}).get(name, random.standard_normal(shape, np.float32))
    trial = Trial(primitive, capacity, step, before)
    trial.after = trial.run(EXACT)
    return trial


def as_stored(buffer, values):
    return values.astype(dtype_of(buffer))


def trials(case, program):
    """Runs `program` on the reference, one primitive at a time."""
    memory = {}

    def view(buffer):
        root = buffer.root
        if root not in memory:
            shape = (program.capacity, root.size) if root.batched else root.size
            # Memory that is reused holds rubbish, which no result may depend on.
            memory[root] = as_stored(root, np.full(shape, 0 if root.lifetime == "program" else 7))
        return memory[root] if buffer is root else memory[root][buffer.offset :][: buffer.size]

    for name, values in case.ports().items():
        if port := program.ports.get(name):
            if port.lifetime == "caller":
                memory[port] = values
            else:
                view(port).reshape(-1)[: values.size] = values.ravel()
    for primitive in program.primitives():
        operands = primitive.operands()
        before = {name: view(buffer).copy() for name, buffer in operands.items()}
        trial = Trial(primitive, program.capacity, case.step, before)
        trial.after = trial.run(EXACT)
        for name, values in trial.after.items():
            view(operands[name])[...] = values
        yield trial


def case_trials(case):
    return [*trials(case, case.training()), *trials(case, case.prediction())]


def rounded_trials(case):
    """Its convolutions in bfloat16, small ones too. Depthwise ones never are."""
    for trial in case_trials(case):
        each = trial.primitive
        if isinstance(each, Convolution) and (
            each.groups == 1 or each.groups < each.input_channels
        ):
            trial.primitive = replace(each, bfloat16=True)
            trial.after = trial.run(EXACT)
            yield trial


def int8_convolution(window, channels, filters, **more):
    return Convolve(
        input=Buffer(window.input_pixels * channels),
        output=Buffer(window.output_pixels * filters),
        weight=Buffer.persistent(window.taps * channels * filters),
        window=window,
        input_channels=channels,
        filters=filters,
        channels=filters,
        int8=True,
        **more,
    )


def int8_trials():
    """Whole and ragged panels and patches, with each operand that int8 takes."""
    random = np.random.default_rng(0)
    padded = make_window((7, 6), (4, 3), (3, 3), (2, 2), (1, 1))
    for window, channels, filters, activation, names in (
        (Window(), 5, 3, "identity", ""),
        (Window(), 300, 200, "relu", "bias scale shift weight_step"),
        (Window(1, 59, 1, 59), 96, 128, "gelu", "bias input_scale"),
        (Window(1, 130, 1, 130), 64, 104, "identity", "scale addend"),
        (padded, 13, 20, "silu", "input_scale weight_step addend"),
        (replace(padded, dilation_y=2, pad_top=2), 32, 64, "identity", "bias"),
    ):
        operands = {
            "input_scale": Buffer.persistent(channels),
            "addend": Buffer(window.output_pixels * filters),
        }
        more = {name: operands.get(name, Buffer.persistent(filters)) for name in names.split()}
        given = {
            "input_scale": random.uniform(0.5, 2, channels).astype(np.float32),
            "weight_step": random.uniform(0.11, 0.12, filters).astype(np.float32),
        }
        primitive = int8_convolution(window, channels, filters, activation=activation, **more)
        yield random_trial(primitive, Step(3), random, given)


def int8_attention_trials():
    random = np.random.default_rng(0)
    for tokens, heads, depth in (5, 1, 32), (67, 2, 64), (130, 1, 96):
        channels = heads * depth
        ends = {"input": Buffer(3 * tokens * channels), "output": Buffer(tokens * channels)}
        primitive = Attention(**ends, channels=channels, heads=heads, int8=True)
        yield random_trial(primitive, Step(2), random)


def update_trials(size=70_001):
    random = np.random.default_rng(0)
    vector, scalar = Buffer.persistent(size), Buffer.persistent(1)
    common = {"weight": vector, "gradient": vector, "weight_decay": 0.1, "rate_scale": 0.5}
    moving = {"first": vector, "momentum": 0.9}
    adaptive = {"second": vector, "square_decay": 0.99, "epsilon": 1e-8}
    for primitive in (
        ClipFactor(input=vector, output=scalar, limit=2.0),
        ClipFactor(input=vector, output=scalar, limit=1e6),
        Update(rule="sgd", scale=scalar, **common),
        Update(rule="sgd", **common, **moving),
        Update(rule="sgd", nesterov=True, **common, **moving),
        Update(rule="adam", **common, **moving, **adaptive),
        Update(rule="adam", decoupled=True, **common, **moving, **adaptive),
        Update(rule="rmsprop", **common, **adaptive),
        Update(rule="rmsprop", **common, **moving, **adaptive),
    ):
        before = {
            name: random.uniform(0 if name == "second" else -1, 1, each.size).astype(np.float32)
            for name, each in primitive.operands().items()
        }
        trial = Trial(primitive, 1, Step(1, number=4, learning_rate=0.2), before)
        trial.after = trial.run(EXACT)
        yield trial
