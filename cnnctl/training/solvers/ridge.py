"""The ridge solver, a linear probe: it finds the last dense layer in closed form.

The head is that layer, which is fitted to the outputs of the frozen ones. A `Plan` holds the
model's description (its spec), the settings and the data splits. The link is the output activation,
a softmax or a sigmoid. Left-out outputs come from leave-one-group-out validation.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError, RunError
from cnnctl.core.machine import format_bytes, usable_memory
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.core.text import listing
from cnnctl.data.augment import Flip
from cnnctl.data.splits.split import Split
from cnnctl.data.store import MirroredStore
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.metrics.scores import Scores
from cnnctl.network.layers.linear import Dense
from cnnctl.network.network import OUTPUT, Network, Weights
from cnnctl.network.objective import Objective, without_link
from cnnctl.training.calibration import MIN_TO_CALIBRATE, likeliest_scaling, probabilities
from cnnctl.training.context import Context
from cnnctl.training.head import Head, emphasis_of, head_on_features
from cnnctl.training.plan import Plan
from cnnctl.training.solvers.base import Fitted, Solver, history_row, refuse_settings
from cnnctl.training.solvers.leave_group_out import LeftOut
from cnnctl.training.solvers.ridge_regression import solve
from cnnctl.training.state import TrainState

TINY = 1e-12
"""The least probability or class weight that a logarithm is taken of."""
MATRICES_HELD = 5
"""An eigendecomposition holds about this many square float64 matrices."""
USE_GRADIENTS = 'or set training.solver to "gradient"'


class RidgeSolver(Solver):
    """Leaves every layer as it starts, but for the last dense one."""

    def freeze(self, network: Network, objective: Objective) -> Network:
        last = without_link(network, objective.link)[-1]
        if not isinstance(last.layer, Dense) or not last.layer.bias:
            raise last.site.error(
                "the ridge solver needs a last dense layer with a bias, and with no batch norm or "
                f"activation; end the network with one, {USE_GRADIENTS}"
            )
        cut = network.nodes.index(last)
        frozen = [replace(node, rate_scale=0.0) for node in network.nodes[:cut]]
        return Network([*frozen, *network.nodes[cut:]])

    def check(self, plan: Plan) -> None:
        remedy, thaws = f"remove this, {USE_GRADIENTS}", plan.spec.config.freeze not in (None, True)
        steps = plan.augmenter.steps if plan.augmenter else []
        changes = any(not isinstance(s, Flip) or s.direction != "horizontal" for s in steps)
        faults = {
            "data.augment": (changes, f"can add only a horizontal flip; {remedy}"),
            "network.freeze": (thaws, f"leaves the backbone as it is; {remedy}"),
        }
        refuse_settings("the ridge solver", faults)

    def fit(self, state: TrainState, plan: Plan, context: Context) -> Fitted:
        head, reporter = ridge_head(plan, state.weights, context), context.reporter
        mirrors = [_mirrored_head(plan, state.weights, context)] if plan.augmenter else []
        state, plan = head.narrowed(state), head.plan
        if unused := plan.training.unused:
            reporter.notice(
                f"The ridge solver takes no steps, so has no use for {listing(unused)}."
            )
        weights, left_out = solve_head(head, context.ranks, mirrors)
        if state.step:
            reporter.status("The run already ended.")
        else:
            reporter.status("Fitted the last layer in a single pass, so there are no epochs.")
            evaluator = plan.evaluator(Model(plan.spec, weights), context)
            scores = {name: evaluator.scores(split) for name, split in plan.splits.items()}
            history = [history_row(plan, 1, 1, 0.0, scores)]
            sums = evaluator.metrics.new_state().sums
            state = TrainState(weights, 1, {}, [weights.state], sums, history)
        context.writer.begin(state.history)
        context.writer.checkpoint(head.widened(state))
        return Fitted(Model(plan.spec, state.weights), head, state.history, left_out=left_out)


def ridge_head(plan: Plan, weights: Weights, context: Context) -> Head:
    """Run the layers before the last dense one, and return the head that starts with that."""
    nodes = plan.spec.network.nodes
    cut = sum(node.is_frozen for node in nodes)
    samples, width = sum(map(len, plan.splits.values())), nodes[cut].inputs[0].size
    samples += len(plan.train) if plan.augmenter else 0
    needed = np.float32().nbytes * samples * width
    needed += np.float64().nbytes * MATRICES_HELD * min(samples, width) ** 2
    if needed > usable_memory():
        raise InputError(
            f"solving for {width:,} features of {samples:,} samples needs {format_bytes(needed)} "
            f"of memory, but this machine has {format_bytes(usable_memory())}; use fewer features",
            place="training.solver",
        )
    if not cut:
        return Head(plan)
    return head_on_features(plan, weights, Network(nodes[:cut]), Network(nodes[cut:]), context)


def _mirrored_head(plan: Plan, weights: Weights, context: Context) -> Head:
    """Return the head whose only samples are the mirror images of the training split."""
    train = replace(
        plan.train, store=MirroredStore(plan.train.store, plan.spec.network.input_shape)
    )
    return ridge_head(replace(plan, train=train, validation=None, test=None), weights, context)


def solve_head(
    head: Head, ranks: Ranks = ALONE, mirrors: Sequence[Head] = ()
) -> tuple[Weights, LeftOut]:
    """Return the head's calibrated weights, and its outputs for groups that were left out.

    It also learns from the training samples of `mirrors`, which are left out with their originals.
    """
    spec, train, validation = head.plan.spec, head.plan.train, head.plan.validation
    views = [_features(each, each.plan.train) for each in (head, *mirrors)]
    features, targets = np.concatenate(views) if mirrors else views[0], train.targets.values
    if not np.isfinite([features.min(), features.max()]).all():
        raise RunError("the layers before the last give values that are not finite numbers")
    frozen = [node for node in head.whole.spec.network.nodes if node.is_frozen]
    emphasis = emphasis_of(Network(frozen)) if spec.backbone else 1.0
    classes = spec.targets.outputs
    weight, bias, left_out = solve(features, *repeated(train, len(views)), emphasis, ranks, classes)
    left_out = of_originals(left_out, len(train))
    outputs, wanted = left_out.outputs, targets[left_out.positions]
    # Starting weights may have learnt from the training split, which leaving out cannot undo.
    if spec.config.weights and validation and len(validation) >= MIN_TO_CALIBRATE:
        outputs, wanted = _features(head, validation) @ weight + bias, validation.targets.values
    scale, offsets = _scaling(spec, outputs, wanted)
    path = spec.network.nodes[0].path
    arrays = {f"{path}.weight": scale * weight, f"{path}.bias": scale * bias + offsets}
    return spec.network.flatten(arrays), left_out


def repeated(split: Split, views: int) -> tuple[Array, Array]:
    """Return the targets and the groups to leave out, once for each view of the samples."""
    groups = split.stretches(to_leave_out=True)
    if not np.ptp(groups):  # With only one group, each sample is left out with its own views.
        groups = np.arange(len(groups))
    return np.concatenate([split.targets.values] * views), np.tile(groups, views)


def of_originals(left_out: LeftOut, count: int) -> LeftOut:
    """Keep the outputs of the first `count` samples, which are those that are not mirrored."""
    kept = left_out.positions < count
    return left_out._replace(positions=left_out.positions[kept], outputs=left_out.outputs[kept])


def _features(head: Head, split: Split) -> Array:
    """Return what the dense layer reads, as a row for each sample."""
    if head.plan is not head.whole:
        return np.asarray(split.array).reshape(len(split), -1)
    chunks = map(head.plan.spec.preprocessing.normalize, split.store.chunks(split.rows))
    return np.concatenate(list(chunks)).reshape(len(split), -1)


def left_out_predictions(spec: ModelSpec, left_out: LeftOut, targets: Array) -> Array:
    """Return the left-out outputs as the finished model would give them."""
    if (link := spec.objective.link) is None:
        return left_out.outputs
    scale, offsets = _scaling(spec, left_out.outputs, targets[left_out.positions])
    return probabilities(scale * left_out.outputs + offsets, link)


def left_out_scores(plan: Plan, left_out: LeftOut) -> Scores:
    """Score the left-out outputs. Their `loss` is the task's default one, without weights."""
    link, metrics = plan.spec.objective.link, plan.metrics(plan.spec)
    outputs = left_out_predictions(plan.spec, left_out, plan.train.targets.values)
    targets, loss = plan.train.targets.select(left_out.positions), left_out.error
    if link == "softmax":
        loss = -np.log(outputs[np.arange(len(targets)), targets.values].clip(TINY)).mean()
    elif link == "sigmoid":
        loss = -np.log(np.where(targets.values > 0, outputs, 1 - outputs).clip(TINY)).mean()
    state = metrics.new_state()
    state.add_loss(len(targets), loss * len(targets))
    metrics.update(state, {OUTPUT: outputs}, targets)
    return metrics.compute(state)


def _scaling(spec: ModelSpec, outputs: Array, wanted: Array) -> tuple[float, Array]:
    """Return the factor and offsets that turn outputs aimed at 0 and 1 into calibrated logits."""
    if (link := spec.objective.link) is None:
        return 1.0, np.zeros(1)
    scale, offsets = likeliest_scaling(outputs, wanted, link, with_offsets=link == "sigmoid")
    # Weighing a class in the loss multiplies its odds.
    return scale, offsets + np.log(np.maximum(spec.class_weights or 1, TINY))
