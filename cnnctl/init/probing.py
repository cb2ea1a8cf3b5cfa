"""Trying a frozen backbone under a ridge head: which of its stages and poolings serve best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter
from cnnctl.data.loading import Dataset
from cnnctl.data.splits.split import Split
from cnnctl.inference.feature_cache import piece_columns
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.init.draft import Draft, Fields
from cnnctl.init.trials import rehearse, seconds_per_sample
from cnnctl.network.network import OUTPUT, Network
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.runs.starting_weights import starting_weights
from cnnctl.tasks import task_of
from cnnctl.training.calibration import as_columns
from cnnctl.training.head import emphasis_of, feature_extractor
from cnnctl.training.plan import Plan
from cnnctl.training.solvers.leave_group_out import spread_over_groups
from cnnctl.training.solvers.ridge import left_out_predictions
from cnnctl.training.solvers.ridge_regression import Standardized, solve_dual

MAX_SCORED = {"quick": 600, "normal": 1000, "best": 2000}
LARGEST_SYSTEM = {"quick": 2000, "normal": 3200, "best": 6000}
"""The samples or the features, whichever are fewer, that training can solve for in its time."""
MAX_STAGES, TRANSFORMER_STAGES = 6, 4


@dataclass(frozen=True)
class OutOfFold:
    """What a model says of training samples that it has not learnt from."""

    spec: ModelSpec
    part: Split
    outputs: Array

    @property
    def error(self) -> float:
        """Squared, as that of probabilities tells more than a count of mistakes does."""
        wanted = as_columns(self.part.targets.values, self.outputs.shape[1])
        return float(np.square(self.outputs - wanted).sum(axis=1).mean())

    @property
    def score(self) -> float:
        """Accuracy or R²."""
        metrics = task_of(self.spec).metrics(self.spec)
        state = metrics.new_state()
        state.add_loss(len(self.part), 0)
        metrics.update(state, {OUTPUT: self.outputs}, self.part.targets)
        return float(metrics.compute(state)["accuracy" if self.spec.objective.link else "r2"])

    def among(self, rows: Array) -> "OutOfFold":
        kept = np.isin(self.part.rows, rows)
        return OutOfFold(
            self.spec, replace(self.part, rows=self.part.rows[kept]), self.outputs[kept]
        )

    def __str__(self) -> str:
        score = f"accuracy {self.score:.1%}" if self.spec.objective.link else f"R² {self.score:.3f}"
        return f"{score}, squared error {self.error:.3f}"


@dataclass(frozen=True)
class Probe:
    backbone: Backbone
    network: Fields
    dataset: Dataset
    answers: OutOfFold
    seconds_left: float
    """What training will take for the samples whose features are not in the cache yet."""
    products: Array
    """Of the chosen features, between the samples that were left out in turn."""
    width: int
    """How many features those are."""


def sample_seconds(draft: Draft, backbone: Backbone, dataset: Dataset, backend: Backend) -> float:
    """What the backbone takes for one sample on this machine."""
    plan = _plan(draft, backbone, dataset)
    return seconds_per_sample(plan, Network(plan.spec.network.nodes[:-1]), backend)


def probe(
    draft: Draft, backbone: Backbone, dataset: Dataset, backend: Backend, seconds: float
) -> Probe:
    """The backbone runs once, and each choice of its features is a sum of their products."""
    plan, train = _plan(draft, backbone, dataset), dataset.train
    part = replace(
        train, rows=train.rows[spread_over_groups(train.group_ids, MAX_SCORED[draft.effort])]
    )
    model = Model(plan.spec, starting_weights(plan, Reporter()))
    trunk, reporter = Network(plan.spec.network.nodes[:-1]), draft.reporter
    backend = backend.with_precision(plan.training.precision)
    features = feature_extractor(plan, model, trunk, backend).collect(part, reporter=reporter)
    stages, poolings = useful_stages(backbone), all_poolings(backbone)
    columns = dict(zip(product(stages, poolings), piece_columns(trunk).values(), strict=True))
    pieces = {key: features[:, at] for key, at in columns.items()}
    emphasis = emphasis_of(trunk)
    products = {
        key: Standardized(pieces[key], emphasis[at]).sample_products()
        for key, at in columns.items()
    }

    def total(choice: tuple[list[str], list[str]]) -> Array:
        return np.asarray(sum(products[key] for key in product(*choice)))

    def width(choice: tuple[list[str], list[str]]) -> int:
        return sum(pieces[key].shape[1] for key in product(*choice))

    def size(choice: tuple[list[str], list[str]]) -> int:
        return min(len(train), width(choice))

    depths = [stages, stages[-1:]]
    if draft.effort != "quick":
        depths += [stages[len(stages) // 2 :], stages[:-1]]
    choices = list(product(depths, [poolings, poolings[:-1], poolings[:1]]))
    largest = max(LARGEST_SYSTEM[draft.effort], min(map(size, choices)))
    tried = [
        (each, _answers(plan.spec, part, total(each))) for each in choices if size(each) <= largest
    ]
    choice, best = min(tried, key=lambda pair: pair[1].error)
    unseen = sample_count(dataset) - len(part)
    network = _network(backbone, dataset, *choice)
    return Probe(backbone, network, dataset, best, seconds * unseen, total(choice), width(choice))


def join(draft: Draft, probes: Sequence[Probe]) -> Probe:
    """Backbones side by side, which were probed on the same samples. None runs again."""
    first, *others = probes
    keys = ("pretrained", "features", "pooling")
    network = first.network | {
        "beside": [{key: each.network[key] for key in keys} for each in others]
    }
    spec = _ridge_plan(draft, network, first.dataset).spec
    assert spec.backbone is not None
    products = np.asarray(sum(each.products for each in probes))
    answers = _answers(spec, first.answers.part, products)
    seconds, width = sum(each.seconds_left for each in probes), sum(each.width for each in probes)
    return Probe(spec.backbone, network, first.dataset, answers, seconds, products, width)


def _answers(spec: ModelSpec, part: Split, products: Array) -> OutOfFold:
    targets = part.targets.values
    left_out, _ = solve_dual(products, targets, part.group_ids, classes=spec.targets.outputs)
    return OutOfFold(spec, part, left_out_predictions(spec, left_out, targets))


def richest_network(draft: Draft, backbone: Backbone, dataset: Dataset) -> Fields:
    """All stages and poolings, but for the grid where its many features would take too long."""
    end = None if len(dataset.train) <= LARGEST_SYSTEM[draft.effort] else -1
    return _network(backbone, dataset, useful_stages(backbone), all_poolings(backbone)[:end])


def sample_count(dataset: Dataset) -> int:
    return sum(len(part) for part in (dataset.train, dataset.validation, dataset.test) if part)


def _plan(draft: Draft, backbone: Backbone, dataset: Dataset) -> Plan:
    network = _network(backbone, dataset, useful_stages(backbone), all_poolings(backbone))
    return _ridge_plan(draft, network, dataset)


def _ridge_plan(draft: Draft, network: Fields, dataset: Dataset) -> Plan:
    training = draft.training | {"solver": "ridge"}
    return rehearse(replace(draft, network=network, training=training), dataset).plan


def _network(backbone: Backbone, dataset: Dataset, stages: list[str], ways: list[str]) -> Fields:
    shape = list(dataset.preprocessing.input_shape)
    return {"input": shape, "pretrained": backbone.name, "features": stages, "pooling": ways}


def useful_stages(backbone: Backbone) -> list[str]:
    """Early ones hold the textures that pictures unlike photos are told apart by."""
    stages = [stage for stage in backbone.architecture.stages if stage != "stem"]
    if backbone.architecture.token_norm:
        return stages[:: -max(1, len(stages) // TRANSFORMER_STAGES)][:TRANSFORMER_STAGES][::-1]
    return stages[-MAX_STAGES:]


def all_poolings(backbone: Backbone) -> list[str]:
    return [*(["token"] if backbone.architecture.token_norm else []), "mean", "max", "grid"]
