"""The recipe for many small colour pictures: a pretrained network, fine-tuned at a small input.

For the same work it gets further than one that starts from nothing, or than a frozen one.
"""

import math

from cnnctl.core.arrays import format_shape
from cnnctl.core.text import counted
from cnnctl.data.loading import Dataset
from cnnctl.init.draft import Draft
from cnnctl.init.pretrained import fetch
from cnnctl.network.pretrained.backbone import Backbone

BACKBONE = "timm/convnext_tiny.in12k_ft_in1k"
MIN_PICTURES, SMALLEST_SIDE, SIDE, BATCH = 2000, 32, 64, 64
PICTURES = {"normal": 50_000, "best": 250_000}
"""How many a run may learn from, counting each epoch anew."""
MAX_EPOCHS = 10


def backbone_for(draft: Draft, dataset: Dataset) -> Backbone | None:
    """The backbone, if the pictures suit it and it can be had."""
    form, most = dataset.preprocessing, PICTURES.get(draft.effort, 0)
    *sides, channels = form.input_shape
    are_ordinary = channels == 3 and form.white == 255 and not form.bands
    are_small = min(sides) >= SMALLEST_SIDE and math.prod(sides) <= SIDE**2
    # With more pictures than it could see, scoring them all would take longer than learning.
    is_affordable = MIN_PICTURES <= len(dataset.train) <= 1.2 * most
    if not (draft.may_resize and are_ordinary and are_small and is_affordable):
        return None
    return fetch(draft, BACKBONE)


def choose(draft: Draft, backbone: Backbone, dataset: Dataset) -> Dataset:
    """Gives the data at the size that it chose."""
    sides, count = dataset.preprocessing.input_shape[:2], len(dataset.train)
    zoom = SIDE / math.sqrt(math.prod(sides))
    shape = (*(16 * round(side * zoom / 16) for side in sides), 3)
    # The last stage would see a map of 2 × 2, and holds half of the weights.
    stage = list(backbone.architecture.stages)[-2]
    draft.backbone = backbone
    draft.network = {
        "pretrained": backbone.name,
        "input": list(shape),
        "features": [stage],
        "freeze": False,
        "trunk_rate_scale": 0.07,
        "layers": [{"type": "layer_norm"}, {"type": "dense"}],
    }
    epochs = min(MAX_EPOCHS, max(1, PICTURES[draft.effort] // count))
    draft.training = {
        "epochs": epochs,
        "batch_size": BATCH,
        "optimizer": {"type": "adamw", "learning_rate": 0.003},
        "schedule": {"type": "one_cycle", "rise": 0.1},
    } | draft.training
    draft.explain("input", f"{format_shape(shape)} (resized for the pretrained network)")
    draft.explain("network", f"the pretrained {backbone.name} up to {stage}, all of which learns")
    draft.explain("training", f"{counted(epochs, 'epoch')} of AdamW on a one-cycle schedule")
    return draft.reload(shape)
