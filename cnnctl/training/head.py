"""Training behind frozen layers, whose outputs never change and so are computed only once.

The head is the rest of the network. A `Plan` holds a model's description (its spec), the training
settings and the data splits. In the head's plan, the splits hold the frozen layers' outputs.
"""

from dataclasses import replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.data.splits.split import Origin, Split
from cnnctl.data.store import MemoryStore
from cnnctl.inference.feature_cache import piece_columns
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.metrics.evaluation import Evaluator
from cnnctl.network.network import Network, Weights
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan
from cnnctl.training.state import TrainState

MAX_SCORED_IF_STOPPED = 1000
"""How many training samples are scored after a signal, whose sender is waiting."""


class Head:
    """The layers that run at every step, with their plan. Often they are the whole network."""

    def __init__(
        self, whole: Plan, plan: Plan | None = None, weights: Weights | None = None
    ) -> None:
        """Given a `plan` for some of the layers, the others keep their starting `weights`."""
        self.whole = whole
        self.plan = plan or whole
        self._frozen = whole.spec.network.name_arrays(weights) if weights else {}

    def narrowed(self, state: TrainState) -> TrainState:
        """Return the head's share of a state of the whole network."""
        return self._converted(state, self.whole.spec.network, self.plan.spec.network)

    def widened(self, state: TrainState) -> TrainState:
        """Return the state of the whole network, given the head's."""
        return self._converted(state, self.plan.spec.network, self.whole.spec.network)

    def whole_model(self, model: Model) -> Model:
        """Return the model that takes the samples themselves, given the head's."""
        return Model(self.whole_spec(model.spec), self.widened(TrainState(model.weights)).weights)

    def whole_spec(self, spec: ModelSpec) -> ModelSpec:
        whole = self.whole.spec
        return replace(spec, network=whole.network, preprocessing=whole.preprocessing)

    def final_splits(self, is_stopped: bool) -> dict[str, Split]:
        """Return the samples on which the finished model is scored."""
        train = self.plan.train
        scored = train.spread(MAX_SCORED_IF_STOPPED) if is_stopped else train
        return self.plan.splits | {"train": scored}

    def final_evaluator(self, model: Model, context: Context) -> Evaluator:
        """Return what scores the head's finished model on the `final_splits`."""
        return self.plan.evaluator(model, context)

    def _converted(self, state: TrainState, old: Network, new: Network) -> TrainState:
        if old is new:
            return state
        return replace(
            state,
            weights=new.flatten(self._frozen | old.name_arrays(state.weights)),
            best=state.best and new.flatten(self._frozen | old.name_arrays(state.best)),
            rank_states=[
                new.state.flatten(self._frozen | old.state.views(each))
                for each in state.rank_states
            ],
        )


def head_on_features(
    plan: Plan, weights: Weights, frozen: Network, rest: Network, context: Context
) -> Head:
    """Run the `frozen` layers once on every split, and return the head for the `rest`."""
    model, splits = Model(plan.spec, weights), {}
    extractor = feature_extractor(plan, model, frozen, context.backend)
    for name, split in plan.splits.items():
        # Held-out scores must be those that `evaluate` gives, in the back end's own precision.
        if name != "train" and extractor.backend.precision != context.backend.precision:
            extractor = ForwardPass(extractor.model, context.backend, cache=extractor.cache)
        features = extractor.collect(split, context.ranks, context.reporter)
        splits[name] = _as_split(features.reshape(-1, *rest.input_shape), split)
    spec = plan.spec.on_features(rest)
    return Head(plan, replace(plan, spec=spec, cache=None, **splits), weights)  # type: ignore[arg-type]


def feature_extractor(plan: Plan, model: Model, frozen: Network, backend: Backend) -> ForwardPass:
    """Return the pass through a model's frozen layers, at the precision of training.

    Only a backbone's is worth caching.
    """
    model, precision = model.subnetwork(frozen), plan.training.precision
    if plan.spec.backbone:
        return ForwardPass(model, backend.for_backbone(precision), cache=plan.cache)
    return ForwardPass(model, backend.with_precision(precision))


def _as_split(features: Array, split: Split) -> Split:
    """Return a split that has these features as its samples, and the targets of `split`."""
    rows = np.arange(len(split), dtype=np.int32)
    return Split(
        MemoryStore(features),
        rows,
        split.targets,
        all_leaked=split.leaked,
        all_group_ids=split.group_ids,
        origin=Origin(split, rows),
    )


def emphasis_of(network: Network) -> Array:
    """Return a weight for each output, which is less in a large piece of the joined features.

    Otherwise the many values of a last stage's grid would drown all the others.
    """
    sizes = [value.size for value in piece_columns(network)]
    return np.asarray(np.repeat(np.power(sizes, -0.25), sizes))
