"""Training behind a frozen backbone, whose outputs never change and so are computed once."""

import timeit
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.machine import format_bytes, usable_memory
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.data.store import MemoryStore, digests, fits_in_memory
from cnnctl.inference.runner import ENOUGH_ROWS, Runner, rows_within
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.network.builder import Feed, build_prediction
from cnnctl.network.network import Network, Weights
from cnnctl.program.program import Step
from cnnctl.training.feature_cache import FeatureCache, piece_columns
from cnnctl.training.frozen_maps import decoder_plan, reusable_maps
from cnnctl.training.plan import Plan
from cnnctl.training.state import TrainState

FEATURE_TYPE = np.dtype(np.float32)
BATCH_BUDGET = 128_000_000
TIMED_SAMPLES = 4
VALUES_SENT_AT_ONCE = 1 << 22
SQUARES_HELD = 5
"""The float64 matrices of an eigendecomposition."""


def reusable_split(plan: Plan) -> tuple[Network, Network] | None:
    """The layers that need to see each sample only once, if there are any, and the rest."""
    samples = len(plan.train) + sum(map(len, plan.held_out.values()))
    if not plan.spec.task.has_gradients:
        return None
    if plan.training.is_ridge:
        return _before_last_layer(plan.spec.network, samples)
    split = plan.spec.network.split_frozen()
    # An autoencoder's loss needs the samples themselves.
    if not split or plan.augmenter or plan.pictures or plan.train.targets is None:
        return None
    return split if fits_in_memory(samples, split[0].output_shape, FEATURE_TYPE) else None


def _before_last_layer(network: Network, samples: int) -> tuple[Network, Network] | None:
    nodes, cut = network.nodes, sum(node.is_frozen for node in network.nodes)
    width = nodes[cut].inputs[0].size
    needed = FEATURE_TYPE.itemsize * samples * width + SQUARES_HELD * 8 * min(samples, width) ** 2
    if needed > usable_memory():
        raise InputError(
            f"solving for {width:,} features of {samples:,} samples needs {format_bytes(needed)} "
            f"of memory, but this machine has {format_bytes(usable_memory())}; use fewer features",
            place="training.solver",
        )
    return (Network(nodes[:cut]), Network(nodes[cut:])) if cut else None


def seconds_per_sample(plan: Plan, backbone: Network, backend: Backend) -> float:
    """What the first part takes. Its weights are left at 0, which takes no less time."""
    backend = backend.with_precision(plan.training.precision)
    runner = _runner(backbone, plan.spec, plan.train, backend, TIMED_SAMPLES)
    step = Step(runner.program.capacity)
    runner.executable.refresh()
    runner.feed(plan.train)(slice(step.rows))
    return min(timeit.repeat(lambda: runner.run(step), number=1, repeat=2)) / step.rows


def outputs_of(
    network: Network,
    weights: Weights,
    spec: ModelSpec,
    part: Split,
    backend: Backend,
    ranks: Ranks = ALONE,
) -> Array:
    """What the last node gives for each sample, on every rank."""
    runner = _runner(network, spec, part, backend, ENOUGH_ROWS).load(weights)
    outputs = np.zeros((len(part), network.nodes[-1].output.size), FEATURE_TYPE)
    for positions in runner.sweep(part, *ranks.share(len(part))):
        outputs[positions] = runner.outputs(positions)
    return _pooled(outputs, ranks)


def _pooled(rows: Array, ranks: Ranks) -> Array:
    """Fill in the rows that other ranks made, which are 0 here; in pieces, to spare a copy."""
    values = rows.reshape(-1)
    for start in range(0, values.size, VALUES_SENT_AT_ONCE):
        piece = values[start : start + VALUES_SENT_AT_ONCE]
        piece[:] = ranks.sum(piece)
    return rows


def _runner(network: Network, spec: ModelSpec, part: Split, backend: Backend, most: int) -> Runner:
    program = build_prediction(network, Feed(1, part.dtype.name), None)
    rows = rows_within(backend, program, min(most, len(part)), BATCH_BUDGET, 0)
    return Runner(replace(program, capacity=rows), spec, backend)


class Features(NamedTuple):
    values: Array
    emphasis: Array | float = 1.0


def emphasis_of(network: Network) -> Array:
    """For each output: less in a large piece, or a last stage's grid would drown all the rest."""
    sizes = [value.size for value in piece_columns(network)]
    return np.asarray(np.repeat(np.power(sizes, -0.25), sizes))


class Extractor:
    """Runs the frozen layers on the samples whose features the cache does not have.

    The ranks divide those samples. Only the leader uses the cache, since each machine's may differ.
    """

    def __init__(
        self,
        plan: Plan,
        network: Network,
        arrays: dict[str, Array],
        backend: Backend,
        reporter: Reporter,
        ranks: Ranks = ALONE,
    ) -> None:
        self._plan, self._network, self._backend, self._reporter = plan, network, backend, reporter
        self.precision, self._ranks = backend.precision, ranks
        self._weights, self._cache = network.flatten(arrays), None
        if plan.cache and plan.spec.backbone and ranks.leads:
            form = plan.spec.preprocessing
            setting = (
                f"{backend.name} {backend.precision} {plan.train.dtype} {form.mean} {form.scale}"
            )
            self._cache = FeatureCache(plan.cache, network, self._weights, setting, reporter)

    @cached_property
    def _runner(self) -> Runner:
        plan = self._plan
        runner = _runner(self._network, plan.spec, plan.train, self._backend, ENOUGH_ROWS)
        return runner.load(self._weights)

    def features(self, part: Split) -> Array:
        """A flat row for each sample, on every rank."""
        features = np.zeros((len(part), self._network.nodes[-1].output.size), FEATURE_TYPE)
        if not self._cache:
            return self._completed(part, np.arange(len(part)), features)
        identities = digests(sample for chunk in part.store.chunks(part.rows) for sample in chunk)
        missing = self._cache.read(identities, features)
        self._cache.write(identities, self._completed(part, missing, features), missing)
        return features

    def _completed(self, part: Split, missing: Array, features: Array) -> Array:
        """Compute the rows that the leader misses, and give every rank all rows."""
        ranks, is_missing = self._ranks, np.zeros(len(part), np.int32)
        is_missing[missing] = ranks.leads
        missing = np.flatnonzero(ranks.sum(is_missing))
        features[missing] = 0  # the cache may have had some of their pieces
        if len(own := missing[slice(*ranks.share(len(missing)))]):
            self._run(part, own, features)
        return _pooled(features, ranks)

    def _run(self, part: Split, positions: Array, features: Array) -> None:
        runner, count = self._runner, len(positions)
        for batch in runner.sweep(replace(part, rows=part.rows[positions]), 0, count):
            features[positions[batch]] = runner.outputs(batch)
            self._reporter.progress("Running the frozen layers", batch.stop, count)


class Head:
    """The layers that must run at every step, with a plan for them alone. Often that is all."""

    def __init__(
        self,
        plan: Plan,
        weights: Weights,
        backend: Backend,
        reporter: Reporter,
        ranks: Ranks = ALONE,
    ) -> None:
        self.plan, self._whole = plan, plan.spec
        self.samples = {"train": plan.train} | plan.held_out
        """Each part as the whole network takes it."""
        self.saved: ModelSpec | None = None
        """The spec of the whole model, once that has been handed to the writer."""
        self._fixed: dict[str, Array] = {}
        self.features: Features | None = None
        """Of the training part, if any layers were run to make them."""
        if reusable_maps(plan):
            self._fixed = plan.spec.network.name_arrays(weights)
            self.plan = decoder_plan(plan, self._fixed, backend, reporter)
            return
        split = reusable_split(plan)
        # The features may fit in one machine's memory and not in another's.
        if any(ranks.total(not split)) or not split:
            return
        self._fixed = plan.spec.network.name_arrays(weights)
        backbone, head = split
        learning, extractor = backend.with_precision(plan.training.precision), None
        parts, shape = {"train": plan.train} | plan.held_out, head.input_shape
        for role, part in parts.items():
            # Held-out scores must be those that `evaluate` gives.
            chosen = learning if role == "train" else backend
            if not extractor or extractor.precision != chosen.precision:
                extractor = Extractor(plan, backbone, self._fixed, chosen, reporter, ranks)
            features = extractor.features(part).reshape(-1, *shape)
            rows = np.arange(len(part), dtype=np.int32)
            parts[role] = Split(
                MemoryStore(features),
                rows,
                part.targets,
                part.rows.tolist(),
                part.learnt,
                part.group_ids,
            )
        emphasis = emphasis_of(backbone) if plan.spec.backbone else 1.0
        self.features = Features(np.asarray(parts["train"].array), emphasis)
        unchanged = {"shape": list(shape), "mean": [0.0] * shape[-1], "scale": [1.0] * shape[-1]}
        form = plan.spec.preprocessing.model_copy(update=unchanged)
        spec = replace(plan.spec, network=head, preprocessing=form)
        self.plan = Plan(
            spec, plan.training, parts["train"], parts.get("validation"), parts.get("test")
        )

    def narrowed(self, state: TrainState) -> TrainState:
        """The head's share of a state of the whole network."""
        return self._converted(state, self._whole.network, self.plan.spec.network)

    def widened(self, state: TrainState) -> TrainState:
        return self._converted(state, self.plan.spec.network, self._whole.network)

    def whole_model(self, model: Model) -> Model:
        weights = self.widened(TrainState(model.weights)).weights
        return Model(replace(self._whole, threshold=model.spec.threshold), weights)

    def _converted(self, state: TrainState, old: Network, new: Network) -> TrainState:
        if old is new:
            return state
        return replace(
            state,
            weights=new.flatten(self._fixed | old.name_arrays(state.weights)),
            best=state.best and new.flatten(self._fixed | old.name_arrays(state.best)),
            rank_states=[
                new.state.flatten(self._fixed | old.state.views(each)) for each in state.rank_states
            ],
        )
