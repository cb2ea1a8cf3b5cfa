"""How `cnnctl init` chooses among candidate configs for photos: linear probes on backbones.

Each frozen backbone runs once. Ridge regression needs only the Gram matrix of its features, and
that of any choice of stages, poolings and backbones is the sum of their own.

Choosing freely among many such probes fits the noise in their scores. So the one with the most
features is the default, and another must beat it clearly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.core.text import counted
from cnnctl.data.splits.split import Split
from cnnctl.data.store import MirroredStore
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
from cnnctl.training.solvers.ridge import left_out_predictions, of_originals, repeated
from cnnctl.training.solvers.ridge_regression import Standardized, solve_dual

BUDGETS = {"quick": 4.2e12, "normal": 70e12, "best": 270e12}
"""The multiplications for the trials and training together."""
BACKBONE_SHARE = 0.7
"""One more backbone may take this share of the budget that is left."""
SMALLER_SIDES = (196, 168, 140, 112, 98, 84)
"""A transformer loses little on smaller pictures. These sides are multiples of its patch."""
MAX_SCORED = {"quick": 600, "normal": 1000, "best": 2000}
MAX_SYSTEM = {"quick": 2000, "normal": 3200, "best": 6000}
"""The most samples or features, whichever are fewer, that training may have to solve for."""
MAX_FOR_LARGE = {"quick": 0, "normal": 1500, "best": 6000}
"""The most samples for which the large backbone is worth its download."""
LEAD = 0.05
"""A probe replaces the default if its error is lower by this share."""
GOOD_ENOUGH = {"quick": 0.07, "normal": 0.07, "best": 0.0}
"""Nothing more is tried once the error is under this share of the targets' variance.

For a few classes that is about 97% right, where another backbone gains a few tenths of a point.
"""
UNSEEN_MISTAKES = 3
"""Even a faultless score leaves room for this many mistakes in as many new samples."""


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
    scored = train.select(positions)
    base = base.updated(training={"solver": "ridge"})
    enough = _good_enough(trials, scored)
    probes = [_probe(trials, base, backbones[0], positions)]

    def try_backbone(backbone: Backbone) -> None:
        # The first is only the cheapest, so the second is tried whatever the first scores.
        if probes[1:] and _least(probes).error < enough and not trials.backbones.named:
            trials.explain("not tried", f"{backbone.title}, as little is left to gain")
        elif loaded := _loaded_for(trials, base, backbone, backbones[0]):
            probes.append(_probe(trials, loaded, backbone, positions))

    for backbone in backbones[1:]:
        try_backbone(backbone)
    if _least(probes).error >= enough and base.sample_count <= MAX_FOR_LARGE[trials.effort]:
        for backbone in trials.backbones.large():
            try_backbone(backbone)
    best = _least(probes)
    if best.error >= enough:
        best = _alone_or_joined(trials, base, probes, scored)
        best = _with_mirror_images(trials, best, positions)
    network = best.candidate.network
    if best.candidate.shape != base.shape:
        trials.explain("input", f"{format_shape(best.candidate.shape)} (shrunk to fit the effort)")
    stages = "; ".join(
        f"{', '.join(each['features'])} (pooled by {', '.join(each['pooling'])})"
        for each in (network, *network.get("beside", []))
    )
    return best.candidate.updated(
        reasons={
            "network": f"{best.title}\n"
            f"it is pretrained and stays as it is (frozen); its features are read at {stages}",
            "training": "only a last layer learns, in a single pass (ridge regression)",
        }
    )


def _good_enough(trials: Trials, scored: Split) -> float:
    """Return the error below which more trials are not worth their time."""
    targets = scored.targets.values
    variance = as_columns(targets, int(targets.max()) + 1).var(axis=0).sum()
    return float(GOOD_ENOUGH[trials.effort] * variance - UNSEEN_MISTAKES / len(scored))


def _least(probes: Sequence[Probe]) -> Probe:
    return min(probes, key=lambda each: each.error)


def _first_unless_beaten(probes: Sequence[Probe]) -> Probe:
    best = _least(probes)
    return best if best.error < (1 - LEAD) * probes[0].error else probes[0]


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

    # Textures and positions need early stages and the grid. Objects are told better without them.
    choices = [
        (stages, poolings),
        (stages[len(stages) // 2 :], poolings[:-1]),
        (stages[-1:], poolings[:1]),
    ]
    solvable = [choice for choice in choices if _is_solvable(trials, base, width(choice))]
    best = _first_unless_beaten([try_choice(choice) for choice in solvable or choices[-1:]])
    trials.explain(
        "tried",
        f"{backbone.title}, frozen, at {base.shape[0]} pixels: {best.summary} on "
        f"{counted(len(scored), 'left-out sample')}",
    )
    return best


def _alone_or_joined(trials: Trials, base: Candidate, probes: list[Probe], scored: Split) -> Probe:
    """Join as many backbones as the budget allows, since each sees what the others miss."""
    alike = [each for each in probes if each.candidate.dataset is base.dataset]
    joins = []
    for count in range(len(alike), 1, -1):
        affordable = [
            _join(trials, some, scored)
            for some in combinations(alike, count)
            if _cost(some) < BUDGETS[trials.effort] - trials.spent
            and _is_solvable(trials, base, sum(each.width for each in some))
        ]
        if affordable:
            joins.append(_least(affordable))
            trials.explain("tried", f"{joins[-1].title}, side by side: {joins[-1].summary}")
    return _first_unless_beaten([*joins, _least(probes)])


def _with_mirror_images(trials: Trials, probe: Probe, positions: Array) -> Probe:
    """Learn from mirror images too, if that lowers the error on the pictures as they are."""
    candidate, train = probe.candidate, probe.candidate.dataset.train
    plan = trials.plan(candidate)
    trunk = Network(plan.spec.network.nodes[:-1])
    cost = _cost([probe]) + forward_cost(trunk) * len(train)
    is_affordable = cost < BUDGETS[trials.effort] - trials.spent
    if trials.effort == "quick" or not is_affordable or 2 * len(train) > MAX_SYSTEM[trials.effort]:
        return probe
    scored = train.select(positions)
    mirrors = replace(scored, store=MirroredStore(scored.store, candidate.shape))
    features = np.concatenate([trials.features(plan, each) for each in (scored, mirrors)])
    gram = Standardized(features, emphasis_of(trunk)).sample_products()
    error, summary = _score(plan.spec, scored, gram)
    trials.explain("tried", f"{probe.title}, learning from mirror images too: {summary}")
    if error >= probe.error:
        return probe
    candidate = replace(candidate, cost=cost - forward_cost(trunk) * len(scored)).updated(
        data={"augment": [{"type": "flip"}]},
        reasons={"augmentation": "mirror images, which lowered the error"},
    )
    return replace(probe, candidate=candidate, gram=gram, error=error, summary=summary)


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
    """Return the leave-one-out squared error for a Gram matrix, and the scores in words.

    The matrix may go on with the samples' mirror images, which are learnt from but not scored.
    """
    targets = scored.targets.values
    views = len(gram) // len(scored)
    left_out, _ = solve_dual(gram, *repeated(scored, views), classes=spec.targets.outputs)
    left_out = of_originals(left_out, len(scored))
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
