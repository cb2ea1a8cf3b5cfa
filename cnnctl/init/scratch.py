"""The recipes for pictures whose whole network learns: from nothing, unless they are thumbnails."""

import math

from cnnctl.backends.base import Backend
from cnnctl.core.text import counted
from cnnctl.data.loading import Dataset
from cnnctl.init import thumbnails
from cnnctl.init.draft import Draft, Fields
from cnnctl.init.flips import flips_keep_targets
from cnnctl.init.recipes import MIN_EPOCHS, USUAL_EPOCHS, batch_size, train_plainly
from cnnctl.tasks.networks import whitened_network

PLENTY = 2000
MULTIPLICATIONS = {"quick": 4e12, "normal": 20e12, "best": 100e12}
"""What the forward passes of a whole run on plenty of pictures may cost."""
SMOOTHING = 0.1


def choose(draft: Draft, dataset: Dataset, backend: Backend) -> None:
    if not draft.kind.bears_shifts:
        train_plainly(draft, dataset)
        return
    is_plenty = len(dataset.train) >= PLENTY
    flips = flips_keep_targets(draft, dataset, backend)
    if backbone := thumbnails.backbone_for(draft, dataset):
        dataset = thumbnails.choose(draft, backbone, dataset)
    elif is_plenty:
        _train_briskly(draft, dataset)
    else:
        train_plainly(draft, dataset)
    if draft.kind.has_classes and is_plenty:
        draft.training["loss"] = {"label_smoothing": SMOOTHING} | draft.training.get("loss", {})
    if draft.training["epochs"] > 1:  # else nothing is seen twice
        side = min(dataset.preprocessing.input_shape[:2])
        choose_augmentation(draft, side // (16 if is_plenty else 14), flips)


def _train_briskly(draft: Draft, dataset: Dataset) -> None:
    """After Keller Jordan's airbench, which gets the most out of few epochs."""
    form, count = dataset.preprocessing, len(dataset.train)
    widening = 2 if draft.effort == "best" else 1
    stack = whitened_network(form.input_shape, form.targets.outputs, widening)
    draft.network = {"input": list(form.input_shape), "layers": stack.layers}
    draft.explain("network", f"{stack.describe()}, which start as the identity")
    affordable = MULTIPLICATIONS[draft.effort] / (stack.multiplications * count)
    epochs = max(MIN_EPOCHS, math.floor(min(widening * USUAL_EPOCHS, affordable)))
    draft.training = {
        "epochs": epochs,
        "batch_size": batch_size(count),
        "optimizer": {"type": "muon", "learning_rate": 0.005, "weight_decay": 0.1},
        "schedule": {"type": "one_cycle", "rise": 0.05},
    } | draft.training
    draft.explain("training", f"{epochs} epochs of Muon on a one-cycle schedule")


def choose_augmentation(draft: Draft, padding: int, flips: bool) -> None:
    steps: list[Fields] = []
    words = []
    if padding:
        steps.append({"type": "pad_crop", "padding": padding})
        words.append(f"shifts of up to {counted(padding, 'pixel')}")
    if flips:
        steps.insert(0, {"type": "flip", "alternate": True})
        words.append("flips, since a trial showed that a mirror image keeps its label")
    else:
        words.append("no flips, since no trial showed that a mirror image keeps its label")
    if steps:
        draft.data["augment"] = steps
        draft.explain("augmentation", "; ".join(words))
