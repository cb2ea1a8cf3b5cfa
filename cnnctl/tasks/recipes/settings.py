"""The usual training settings that `cnnctl init` gives to the configs, or candidates, it tries."""

import math
from typing import NamedTuple

from cnnctl.tasks.recipes.base import Candidate, Effort, Fields
from cnnctl.tasks.recipes.networks import LayerStack

MAX_FORWARD_MULTIPLICATIONS = 12e12
"""What the forward passes of a whole run may cost, which takes a few minutes on two cores."""
QUICK_MULTIPLICATIONS = 0.4e12
"""A quick run goes beyond the usual epochs only while its forward passes cost less than this."""
MIN_EPOCHS = 3
USUAL_EPOCHS = 30
MAX_EPOCHS = 2000


class Preset(NamedTuple):
    """Settings for AdamW that suit one kind of data."""

    steps: int
    """Training takes about this many, if the usual epochs would be fewer."""
    learning_rate: float
    weight_decay: float
    schedule: str = "cosine"

    def training(self, count: int, multiplications: int, effort: Effort = "normal") -> Fields:
        """Return the `training` section for `count` samples, given one sample's forward cost."""
        wanted = self.steps / math.ceil(count / batch_size(count))
        if effort == "quick":
            wanted = min(wanted, QUICK_MULTIPLICATIONS / (multiplications * count))
        wanted = max(USUAL_EPOCHS, wanted)
        epochs = min(wanted, MAX_EPOCHS, MAX_FORWARD_MULTIPLICATIONS / (multiplications * count))
        rates = {"learning_rate": self.learning_rate, "weight_decay": self.weight_decay}
        return {
            "epochs": max(MIN_EPOCHS, round(rounded(epochs))),
            "batch_size": batch_size(count),
            "optimizer": {"type": "adamw", **rates},
            "schedule": self.schedule,
        }


FOR_CONVOLUTIONS = Preset(1200, 0.003, 0.05, "one_cycle")
MUON = {
    "optimizer": {"type": "muon", "learning_rate": 0.005, "weight_decay": 0.1},
    "schedule": {"type": "one_cycle", "rise": 0.05},
}


def rounded(value: float, digits: int = 2) -> float:
    """Return a value with as few significant digits as a person would write."""
    return float(f"{value:.{digits}g}")


def batch_size(count: int) -> int:
    """Return the usual batch size for this many training samples."""
    return 128 if count >= 8000 else 64 if count >= 2000 else 32 if count >= 100 else 16


def with_layers(base: Candidate, layers: list[Fields], description: str) -> Candidate:
    """Return the candidate with a network of these layers."""
    # A table's width is left to the data, since another split can meet other categories.
    is_table_row = len(base.shape) == 1 and base.dataset.preprocessing.columns
    network: Fields = {} if is_table_row else {"input": list(base.shape)}
    return base.updated(network=network | {"layers": layers}, reasons={"network": description})


def trained_plainly(
    base: Candidate, stack: LayerStack, effort: Effort = "normal", preset: Preset = FOR_CONVOLUTIONS
) -> Candidate:
    """Return the candidate with a network that AdamW trains from scratch."""
    training = preset.training(len(base.dataset.train), stack.multiplications, effort)
    schedule = preset.schedule.replace("_", "-")
    epochs = training["epochs"]
    how = f"{epochs:,} epochs (passes over the data) of AdamW on a {schedule} schedule"
    candidate = with_layers(base, stack.layers, stack.description)
    return candidate.updated(training=training, reasons={"training": how})


def solved_by_ridge(base: Candidate, layers: list[Fields], description: str) -> Candidate:
    """Return the candidate with these fixed layers and a dense one that is found in closed form."""
    how = "only a last layer learns, in a single pass (ridge regression)"
    candidate = with_layers(base, [*layers, {"type": "dense"}], description)
    return candidate.updated(training={"solver": "ridge"}, reasons={"training": how})
