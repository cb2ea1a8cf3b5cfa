"""Training behind a frozen backbone, whose outputs never change and so are computed once."""

import time
import timeit
from dataclasses import dataclass, replace

import numpy as np

from cnnctl.backends.base import Backend, Executable
from cnnctl.core.arrays import Array, Shape
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.part import Part
from cnnctl.data.store import Store, fits_in_memory
from cnnctl.model import runner as engine
from cnnctl.model.feeder import Feeder
from cnnctl.model.spec import Model, ModelSpec
from cnnctl.network.builder import Feed, build_prediction
from cnnctl.network.network import Network, Weights
from cnnctl.program.program import Step
from cnnctl.training.checkpoint import Checkpoint, Row
from cnnctl.training.fit import Keeper, Loop
from cnnctl.training.plan import Plan

FEATURE_TYPE = np.dtype(np.float32)
BATCH_BUDGET = 128_000_000
TIMED_SAMPLES = 4


def new_loop(plan: Plan, backend: Backend, ranks: Ranks, reporter: Reporter) -> Loop:
    """The loop that trains this plan with the least work."""
    kind = HeadLoop if reusable_operators(plan) else Loop
    return kind(plan, backend, ranks, reporter)


def reusable_operators(plan: Plan) -> int:
    """How many of the first operators need to see each sample only once."""
    network = plan.spec.network
    # An autoencoder's loss needs the samples themselves.
    if plan.augmenter or plan.train.targets is None or not network.is_frozen(network.operators[0]):
        return 0
    count, first = next(
        (index, operator)
        for index, operator in enumerate(network.operators)
        if not network.is_frozen(operator) and operator.layer.type != "global_mean_pool"
    )
    samples = len(plan.train) + sum(map(len, plan.held_out.values()))
    return count if fits_in_memory(samples, first.site.shape, FEATURE_TYPE) else 0


def seconds_per_sample(plan: Plan, backend: Backend) -> float:
    """What those operators take. Their weights are left at 0, which takes no less time."""
    executable, rows = _start_backbone(plan, _split(plan)[0], backend, TIMED_SAMPLES)
    executable.refresh()
    Feeder(executable, plan.train, with_targets=False).load(slice(rows))
    return min(timeit.repeat(lambda: executable.run(Step(rows)), number=1, repeat=2)) / rows


def _split(plan: Plan) -> tuple[Network, Network]:
    network, cut = plan.spec.network, reusable_operators(plan)
    kind, operators, scales = type(network), network.operators, network.rate_scales
    return kind(operators[:cut], scales), kind(operators[cut:], scales)


def _start_backbone(
    plan: Plan, backbone: Network, backend: Backend, most: int
) -> tuple[Executable, int]:
    """The backbone without its weights, and how many samples it takes at once."""
    program = build_prediction(backbone, Feed(1, plan.train.dtype.name), None)
    rows = engine.rows_within(backend, program, min(most, len(plan.train)), BATCH_BUDGET, 0)
    program = replace(program, capacity=rows)
    engine.require_memory(backend, program)
    return engine.start(backend, program, plan.spec), rows


class Features(Store):
    """The backbone's output for each sample of a part. It is filled late, so it is never lent."""

    def __init__(self, count: int, shape: Shape) -> None:
        super().__init__(count, shape, FEATURE_TYPE)
        self.values = np.zeros((count, *shape), FEATURE_TYPE)

    def take(self, rows: Array) -> Array:
        return self.values.take(rows, axis=0)


class HeadLoop(Loop):
    """A loop over the layers that learn, which takes and stores weights of the whole network."""

    def __init__(self, plan: Plan, backend: Backend, ranks: Ranks, reporter: Reporter) -> None:
        self._whole, spec = plan, plan.spec
        self._backbone, self._head = _split(plan)
        shape = self._head.input_shape
        unchanged = {"shape": list(shape), "mean": [0.0] * shape[-1], "scale": [1.0] * shape[-1]}
        preprocessing = spec.preprocessing.model_copy(update=unchanged)
        parts = {"train": plan.train} | plan.held_out
        self._features = {part: Features(len(part), shape) for part in parts.values()}
        inner = {name: self._as_features(part) for name, part in parts.items()}
        spec = replace(spec, network=self._head, preprocessing=preprocessing)
        plan = Plan(spec, plan.training, inner["train"], inner.get("validation"), inner.get("test"))
        super().__init__(plan, backend, ranks, reporter)

    def _as_features(self, part: Part) -> Part:
        rows = np.arange(len(part), dtype=np.int32)
        return Part(
            self._features[part], rows, part.targets, part.names(rows), part.learnt, part.units
        )

    def start_from(self, weights: Weights) -> None:
        started = time.perf_counter()
        self._arrays = self._whole.spec.network.name_arrays(weights)
        self._compute_features()
        self.earlier_seconds = time.perf_counter() - started
        super().start_from(self._head.flatten(self._arrays))

    def restore(self, checkpoint: Checkpoint) -> None:
        whole = self._whole.spec.network
        best = checkpoint.best and self._head.flatten(whole.name_arrays(checkpoint.best))
        super().restore(replace(checkpoint, best=best))

    def storing(self, keeper: Keeper) -> Keeper:
        return _WholeKeeper(keeper, self._whole.spec, self._head, self._arrays)

    def _compute_features(self) -> None:
        executable, size = _start_backbone(
            self._whole, self._backbone, self._backend, engine.ENOUGH_ROWS
        )
        engine.load_weights(executable, self._backbone.flatten(self._arrays))
        done, total = 0, sum(map(len, self._features))
        for part, features in self._features.items():
            feeder = Feeder(executable, part, with_targets=False)
            for start in range(0, len(part), size):
                batch = features.values[start : start + size]
                feeder.load(slice(start, start + size))
                executable.run(Step(len(batch)))
                batch[...] = executable.read("outputs")[: len(batch)].reshape(batch.shape)
                done += len(batch)
                self._reporter.progress("Running the frozen layers", done, total)


@dataclass(frozen=True)
class _WholeKeeper(Keeper):
    """Joins the head's arrays to the backbone's before anything is stored."""

    keeper: Keeper
    whole: ModelSpec
    head: Network
    first_arrays: dict[str, Array]

    def log(self, row: Row) -> None:
        self.keeper.log(row)

    def flush(self) -> None:
        self.keeper.flush()

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        states = [
            self.first_arrays | self.head.state.views(each) for each in checkpoint.rank_states
        ]
        joined = replace(
            checkpoint,
            weights=self._joined(checkpoint.weights),
            best=checkpoint.best and self._joined(checkpoint.best),
            rank_states=np.stack([self.whole.network.state.flatten(each) for each in states]),
        )
        self.keeper.checkpoint(joined)

    def model(self, model: Model) -> None:
        spec = replace(self.whole, threshold=model.spec.threshold)
        self.keeper.model(Model(spec, self._joined(model.weights)))

    def _joined(self, head: Weights) -> Weights:
        return self.whole.network.flatten(self.first_arrays | self.head.name_arrays(head))
