"""How `cnnctl init` builds a candidate config for pictures, to train from scratch or fine-tune."""

import math
from dataclasses import replace

from cnnctl.core.arrays import format_shape
from cnnctl.core.text import counted
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks.recipes.backbones import CONVNEXT, THUMBNAIL_SIDE, has_8_bits
from cnnctl.tasks.recipes.base import Candidate, Fields, Trials
from cnnctl.tasks.recipes.flips import flips_keep_labels
from cnnctl.tasks.recipes.networks import image_network, whitened_network
from cnnctl.tasks.recipes.settings import (
    MIN_EPOCHS,
    MUON,
    USUAL_EPOCHS,
    batch_size,
    trained_plainly,
    with_layers,
)

MANY_PICTURES = 2000
"""A set of at least this many pictures is fine-tuned on, or trained on with Muon."""
SCRATCH_BUDGETS = {"quick": 4e12, "normal": 20e12, "best": 100e12}
"""The multiplications that the forward passes of a run from scratch may take."""
FINE_TUNED = CONVNEXT
FINE_TUNING_SIDE = 64
FINE_TUNING_PICTURES = {"quick": 0, "normal": 50_000, "best": 250_000}
"""How many pictures fine-tuning may see, counting each epoch anew."""
MAX_FINE_TUNING_EPOCHS = 10


def choose(trials: Trials, base: Candidate) -> Candidate:
    """Choose the network by the number and size of the pictures, and the flips by a trial."""
    are_many = len(base.dataset.train) >= MANY_PICTURES
    outputs = base.dataset.preprocessing.targets.outputs
    if backbone := backbone_to_fine_tune(trials, base):
        chosen = _fine_tuned(trials, base, backbone)
    elif are_many:
        chosen = _whitened(trials, base)
    else:
        stack = image_network(base.shape, outputs, is_regression=False)
        chosen = trained_plainly(base, stack, trials.effort)
    if chosen.training["epochs"] == 1:  # No picture is seen twice, so augmentation is of no use.
        return chosen
    padding = min(chosen.shape[:2]) // (16 if are_many else 14)
    return _augmented(chosen, padding, flips_keep_labels(trials, base))


def backbone_to_fine_tune(trials: Trials, base: Candidate) -> Backbone | None:
    """Return a backbone if these are many small colour pictures, and `--backbone` allows it.

    On those, fine-tuning gets further than the same work from scratch, or a frozen backbone.
    """
    *sides, channels = base.shape
    are_ordinary = channels == 3 and has_8_bits(base.dataset.preprocessing)
    are_small = min(sides) >= THUMBNAIL_SIDE and math.prod(sides) <= FINE_TUNING_SIDE**2
    # With many more pictures than it could see, scoring them would take longer than learning.
    most = 1.2 * FINE_TUNING_PICTURES[trials.effort]
    is_affordable = MANY_PICTURES <= len(base.dataset.train) <= most
    if not (base.may_resize and are_ordinary and are_small and is_affordable):
        return None
    allowed = trials.backbones.available([FINE_TUNED])
    return next((backbone for backbone in allowed if backbone.name == FINE_TUNED), None)


def _fine_tuned(trials: Trials, base: Candidate, backbone: Backbone) -> Candidate:
    """Return a candidate that fine-tunes all but the backbone's last stage, which is dropped."""
    zoom = FINE_TUNING_SIDE / math.sqrt(math.prod(base.shape[:2]))
    shape = (*(16 * round(side * zoom / 16) for side in base.shape[:2]), 3)
    trials.explain("input", f"{format_shape(shape)} (resized for the pretrained network)")
    # The last stage would see a map of 2 × 2, and holds half of the weights.
    stage = list(backbone.architecture.stages)[-2]
    affordable = FINE_TUNING_PICTURES[trials.effort] // len(base.dataset.train)
    epochs = min(MAX_FINE_TUNING_EPOCHS, max(1, affordable))
    return replace(base, dataset=trials.load(shape, backbone, base.data)).updated(
        network={
            "pretrained": backbone.name,
            "input": list(shape),
            "features": [stage],
            "freeze": False,
            "trunk_rate_scale": 0.07,
            "layers": [{"type": "layer_norm"}, {"type": "dense"}],
        },
        training={
            "epochs": epochs,
            "batch_size": 64,
            "optimizer": {"type": "adamw", "learning_rate": 0.003},
            "schedule": {"type": "one_cycle", "rise": 0.1},
        },
        reasons={
            "network": f"the pretrained {backbone.name} up to {stage}, all of which learns",
            "training": f"{counted(epochs, 'epoch')} of AdamW on a one-cycle schedule",
        },
    )


def _whitened(trials: Trials, base: Candidate) -> Candidate:
    """Return a candidate that follows airbench (Jordan, 2024), which gets far in few epochs."""
    count = len(base.dataset.train)
    widening = 2 if trials.effort == "best" else 1
    stack = whitened_network(base.shape, base.dataset.preprocessing.targets.outputs, widening)
    affordable = SCRATCH_BUDGETS[trials.effort] / (stack.multiplications * count)
    epochs = max(MIN_EPOCHS, math.floor(min(widening * USUAL_EPOCHS, affordable)))
    candidate = with_layers(base, stack.layers, f"{stack.description}, which start as the identity")
    return candidate.updated(
        training={"epochs": epochs, "batch_size": batch_size(count), **MUON},
        reasons={"training": f"{epochs} epochs of Muon on a one-cycle schedule"},
    )


def _augmented(candidate: Candidate, padding: int, flips: bool) -> Candidate:
    """Add random shifts of up to `padding` pixels and, if `flips`, horizontal flips."""
    steps: list[Fields] = [{"type": "flip", "alternate": True}] if flips else []
    how = "flips, since a trial" if flips else "no flips, since no trial"
    how += " showed that a mirror image keeps its label"
    if padding:
        steps.append({"type": "pad_crop", "padding": padding})
        how = f"shifts of up to {counted(padding, 'pixel')}; {how}"
    if not steps:
        return candidate
    return candidate.updated(data={"augment": steps}, reasons={"augmentation": how})
