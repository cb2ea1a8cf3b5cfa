"""The ridge solver: the last dense layer in closed form, on what the layers before it give."""

from dataclasses import replace

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError, RunError
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.data.splits.split import Split
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.layers.linear import Dense
from cnnctl.network.network import Network, Weights
from cnnctl.network.objective import Link, without_link
from cnnctl.tasks.base import Scores
from cnnctl.training.confidence import (
    MIN_TO_CALIBRATE,
    likeliest_scaling,
    probabilities,
)
from cnnctl.training.frozen import Features
from cnnctl.training.leaving_out import LeftOut
from cnnctl.training.plan import Plan
from cnnctl.training.ridge_regression import CHUNK, solve

MIN_WEIGHT = 1e-12
USE_GRADIENTS = 'or set training.solver to "gradient"'


def frozen_but_last(network: Network, link: Link | None) -> Network:
    """The network as the solver treats it. Refuses one that does not end in a plain dense layer."""
    last = without_link(network, link)[-1]
    if not isinstance(last.layer, Dense) or not last.layer.bias:
        raise last.site.error(
            "the ridge solver needs a last dense layer with a bias, and with no batch norm or "
            f"activation; end the network with one, {USE_GRADIENTS}"
        )
    cut = network.nodes.index(last)
    fixed = [replace(node, rate_scale=0.0) for node in network.nodes[:cut]]
    return Network([*fixed, *network.nodes[cut:]])


def check_plan(plan: Plan) -> None:
    """Refuse what asks for something that the solver cannot give."""
    faults = {
        "task": (plan.train.targets is None, "needs targets; choose a task that has them"),
        "data.augment": (plan.augmenter, "sees each sample once, as it is; remove this"),
        "network.freeze": (
            plan.spec.config.freeze not in (None, True),
            "leaves the backbone as it is; remove this",
        ),
    }
    for place, (is_faulty, reason) in faults.items():
        if is_faulty:
            raise InputError(f"the ridge solver {reason}, {USE_GRADIENTS}", place=place)


def solve_head(plan: Plan, made: Features | None, ranks: Ranks = ALONE) -> tuple[Weights, LeftOut]:
    """For a plan whose network starts with the dense layer. `made` are those of earlier layers."""
    spec, part = plan.spec, plan.train
    features, emphasis = made or Features(_features(spec, part))
    if not np.isfinite([features.min(), features.max()]).all():
        raise RunError("the layers before the last give values that are not finite numbers")
    targets, classes = np.asarray(part.targets), spec.targets.outputs
    features = features.reshape(len(part), -1)
    weight, bias, left_out = solve(features, targets, part.group_ids, emphasis, ranks, classes)
    outputs, wanted = left_out.outputs, targets[left_out.positions]
    other = plan.validation
    # Starting weights may have learnt from the training part, which leaving out cannot undo.
    if spec.config.weights and other and len(other) >= MIN_TO_CALIBRATE:
        outputs, wanted = _features(spec, other) @ weight + bias, np.asarray(other.targets)
    scale, offsets = _scaling(spec, outputs, wanted)
    path = spec.network.nodes[0].path
    arrays = {f"{path}.weight": scale * weight, f"{path}.bias": scale * bias + offsets}
    return spec.network.flatten(arrays), left_out


def _features(spec: ModelSpec, part: Split) -> Array:
    batches = (spec.preprocessing.normalize(samples) for samples, _ in part.batches(CHUNK))
    return np.concatenate([batch.astype(np.float32).reshape(len(batch), -1) for batch in batches])


def left_out_answers(spec: ModelSpec, left_out: LeftOut, targets: Array) -> Array:
    """The left-out outputs as the model would give them."""
    link = spec.objective.link
    scale, offsets = _scaling(spec, left_out.outputs, targets[left_out.positions])
    return probabilities(scale * left_out.outputs + offsets, link) if link else left_out.outputs


def left_out_scores(spec: ModelSpec, left_out: LeftOut, targets: Array) -> Scores:
    """The task's scores of the left-out outputs. `loss` is the default one, without weights."""
    task, link, wanted = spec.task, spec.objective.link, targets[left_out.positions]
    outputs, loss = left_out_answers(spec, left_out, targets), left_out.error
    if link:
        if link == "softmax":
            right = outputs[np.arange(len(wanted)), wanted]
        else:
            right = np.where(wanted > 0, outputs, 1 - outputs)
        loss = -float(np.log(right.clip(MIN_WEIGHT)).mean())
    tally = task.new_tally()
    tally.add_loss(len(wanted), loss * len(wanted))
    task.count(tally, outputs, wanted)
    return task.scores(tally)


def _scaling(spec: ModelSpec, outputs: Array, wanted: Array) -> tuple[float, Array]:
    """What turns outputs that aim at 0 and 1 into raw scores of calibrated probabilities."""
    if (link := spec.objective.link) is None:
        return 1.0, np.zeros(1)
    scale, offsets = likeliest_scaling(outputs, wanted, link, link == "sigmoid")
    # Weighing a class in the loss multiplies its odds.
    return scale, offsets + np.log(np.maximum(spec.class_weights or 1, MIN_WEIGHT))
