"""How `cnnctl init` chooses among candidate configs for photos: linear probes on backbones.

Each frozen backbone runs once. Ridge regression needs only the Gram matrix of its features, and
that of any choice of stages, poolings and backbones is the sum of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.core.text import counted
from cnnctl.data.splits.split import Split
from cnnctl.inference.feature_cache import piece_columns
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.network import Network
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks.recipes.backbones import all_poolings, useful_stages
from cnnctl.tasks.recipes.base import Candidate, Fields, Trials
from cnnctl.tasks.recipes.costs import forward_cost, network_of
from cnnctl.training.calibration import as_columns
from cnnctl.training.head import emphasis_of
from cnnctl.training.solvers.leave_group_out import spread_over_groups
from cnnctl.training.solvers.ridge import left_out_predictions
from cnnctl.training.solvers.ridge_regression import Standardized, solve_dual

BUDGETS = {"quick": 4.2e12, "normal": 46e12, "best": 270e12}
"""The multiplications for the trials and training together."""
BACKBONE_SHARE = 0.7
"""One more backbone may take this share of the budget that is left."""
SMALLER_SIDES = (196, 168, 140, 112, 98, 84)
"""A transformer loses little on smaller pictures. These sides are multiples of its patch."""
MAX_SCORED = {"quick": 600, "normal": 1000, "best": 2000}
MAX_SYSTEM = {"quick": 2000, "normal": 3200, "best": 6000}
"""The most samples or features, whichever are fewer, that training may have to solve for."""
WORTH_JOINING = 0.97
"""One more backbone is kept if the error falls below this share of the best."""


@dataclass(frozen=True)
class Probe:
    """A ridge regression on some features, scored by leaving out each group of samples."""

    candidate: Candidate
    title: str
    gram: Array
    """The products of the features between all pairs of scored samples."""
    width: int
    """The number of features."""
    error: float
    """The mean squared error, which for probabilities tells more than a count of mistakes."""
    summary: str


def choose(trials: Trials, base: Candidate, backbones: Sequence[Backbone]) -> Candidate:
    """Try the backbones that the budget allows. `base` is loaded for the first of them."""
    train = base.dataset.train
    positions = spread_over_groups(train.group_ids, MAX_SCORED[trials.effort])
    base = base.updated(training={"solver": "ridge"})
    probes = [_probe(trials, base, backbones[0], positions)]
    for backbone in backbones[1:]:
        if loaded := _loaded_for(trials, base, backbone, backbones[0]):
            probes.append(_probe(trials, loaded, backbone, positions))
    best = _best_alone_or_joined(trials, base, probes, train.select(positions))
    network = best.candidate.network
    if best.candidate.shape != base.shape:
        trials.explain("input", f"{format_shape(best.candidate.shape)} (shrunk to fit the effort)")
    stages = "; ".join(
        f"{', '.join(each['features'])} (pooled by {', '.join(each['pooling'])})"
        for each in (network, *network.get("beside", []))
    )
    return best.candidate.updated(
        reasons={
            "network": f"{best.title}, which had the least error\n"
            f"it is pretrained and stays as it is (frozen); its features are read at {stages}",
            "training": "only a last layer learns, in a single pass (ridge regression)",
        }
    )


def _loaded_for(
    trials: Trials, base: Candidate, backbone: Backbone, first: Backbone
) -> Candidate | None:
    """Return the data at the largest size that this backbone can afford, or say why not."""
    allowed = BACKBONE_SHARE * (BUDGETS[trials.effort] - trials.spent) / base.sample_count
    shapes = [base.shape]
    if backbone.architecture.token_norm and base.may_resize:
        shapes += [(side, side, 3) for side in SMALLER_SIDES if side < base.shape[0]]
    affordable = (
        shape
        for shape in shapes
        if forward_cost(network_of({"input": list(shape), "pretrained": backbone.name})) <= allowed
    )
    # What the user names is tried, whatever it costs.
    shape = next(affordable, base.shape if trials.backbones.named else None)
    if shape is None:
        trials.explain("not tried", f"{backbone.title}, which needs a higher --effort")
        return None
    if shape == base.shape and backbone.pixel_standard == first.pixel_standard:
        return base
    dataset = trials.load(shape, backbone, base.data)
    # Near copies can differ with the size, and a test sample of one split must not choose.
    if not np.array_equal(dataset.train.rows, base.dataset.train.rows):
        trials.explain("not tried", f"{backbone.title}, at whose size the data splits otherwise")
        return None
    return replace(base, dataset=dataset)


def _probe(trials: Trials, base: Candidate, backbone: Backbone, positions: Array) -> Probe:
    """Run a backbone on the training samples at these positions, and find its best features."""
    stages = useful_stages(backbone)
    poolings = all_poolings(backbone)
    plan = trials.plan(base.updated(network=_network(backbone, base.shape, stages, poolings)))
    scored = base.dataset.train.select(positions)
    features = trials.features(plan, scored)
    trunk = Network(plan.spec.network.nodes[:-1])
    emphasis = emphasis_of(trunk)
    columns = dict(zip(product(stages, poolings), piece_columns(trunk).values(), strict=True))
    widths = {piece: len(emphasis[at]) for piece, at in columns.items()}
    grams = {
        piece: Standardized(features[:, at], emphasis[at]).sample_products()
        for piece, at in columns.items()
    }
    # `train` finds the features of the scored samples in the cache.
    base = replace(base, cost=forward_cost(trunk) * (base.sample_count - len(scored)))

    def try_choice(choice: tuple[list[str], list[str]]) -> Probe:
        gram = np.asarray(sum(grams[piece] for piece in product(*choice)))
        candidate = base.updated(network=_network(backbone, base.shape, *choice))
        return Probe(
            candidate, backbone.title, gram, width(choice), *_score(plan.spec, scored, gram)
        )

    def width(choice: tuple[list[str], list[str]]) -> int:
        return sum(widths[piece] for piece in product(*choice))

    depths = [stages, stages[-1:]]
    if trials.effort != "quick":
        depths += [stages[len(stages) // 2 :], stages[:-1]]
    choices = list(product(depths, [poolings, poolings[:-1], poolings[:1]]))
    solvable = [choice for choice in choices if _is_solvable(trials, base, width(choice))]
    best = min(map(try_choice, solvable or [min(choices, key=width)]), key=lambda each: each.error)
    trials.explain(
        "tried",
        f"{backbone.title}, frozen, at {base.shape[0]} pixels: {best.summary} on "
        f"{counted(len(scored), 'left-out sample')}",
    )
    return best


def _best_alone_or_joined(
    trials: Trials, base: Candidate, probes: list[Probe], scored: Split
) -> Probe:
    """Try backbones side by side. Each sees what the others miss, but adds to the model's size."""
    best = min(probes, key=lambda each: each.error)
    alike = [each for each in probes if each.candidate.dataset is base.dataset]
    for count in range(2, len(alike) + 1):
        joins = [
            _join(trials, some, scored)
            for some in combinations(alike, count)
            if _cost(some) < BUDGETS[trials.effort] - trials.spent
            and _is_solvable(trials, base, sum(each.width for each in some))
        ]
        if joined := min(joins, key=lambda each: each.error, default=None):
            trials.explain("tried", f"{joined.title}, side by side: {joined.summary}")
            if joined.error < WORTH_JOINING * best.error:
                best = joined
    return best


def _join(trials: Trials, probes: Sequence[Probe], scored: Split) -> Probe:
    first, *others = (each.candidate for each in probes)
    keys = ("pretrained", "features", "pooling")
    beside = [{key: each.network[key] for key in keys} for each in others]
    candidate = replace(first.updated(network={"beside": beside}), cost=_cost(probes))
    title = " + ".join(each.title for each in probes)
    gram = np.asarray(sum(each.gram for each in probes))
    width = sum(each.width for each in probes)
    return Probe(candidate, title, gram, width, *_score(trials.plan(first).spec, scored, gram))


def _score(spec: ModelSpec, scored: Split, gram: Array) -> tuple[float, str]:
    """Return the leave-one-out squared error for a Gram matrix, and the scores in words."""
    targets = scored.targets.values
    groups = scored.stretches(to_leave_out=True)
    left_out, _ = solve_dual(gram, targets, groups, classes=spec.targets.outputs)
    outputs = left_out_predictions(spec, left_out, targets)
    wanted = as_columns(targets, outputs.shape[1])
    error = float(np.square(outputs - wanted).sum(axis=1).mean())
    summary = f"squared error {error:.3f}"
    if spec.objective.link == "softmax":
        summary = f"accuracy {np.mean(outputs.argmax(axis=1) == targets):.1%}, {summary}"
    return error, summary


def _is_solvable(trials: Trials, base: Candidate, width: int) -> bool:
    """Return whether a ridge regression on `width` features is small enough to solve."""
    return min(len(base.dataset.train), width) <= MAX_SYSTEM[trials.effort]


def _cost(probes: Sequence[Probe]) -> float:
    return sum(each.candidate.cost or 0 for each in probes)


def _network(backbone: Backbone, shape: Shape, stages: list[str], poolings: list[str]) -> Fields:
    """Return the config's `network` section for these stages and poolings of a backbone."""
    return {
        "input": list(shape),
        "pretrained": backbone.name,
        "features": stages,
        "pooling": poolings,
    }
