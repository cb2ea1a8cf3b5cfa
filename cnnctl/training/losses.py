"""The `loss` section of a config, and the class weights that it asks for."""

from typing import Annotated, Literal

from pydantic import Field

from cnnctl.core.errors import InputError
from cnnctl.core.strict import StrictModel
from cnnctl.core.text import listing
from cnnctl.data.labels import label_name
from cnnctl.data.targets import Targets
from cnnctl.program.primitives import LossKind
from cnnctl.training.shorthand import named_or_object

WEIGHTS_PLACE = "training.loss.class_weights"

Weight = Annotated[float, Field(ge=0, le=1e9)]


class LossConfig(StrictModel):
    """The loss that training minimises, as a mean over the batch."""

    type: LossKind | None = None
    """The kind of loss. `squared_error` is half the sum over the outputs, and `mean_squared_error`
    is their mean. Default: `cross_entropy` for classification and segmentation,
    `binary_cross_entropy` for multilabel and detection, and otherwise `mean_squared_error`."""
    label_smoothing: float = Field(default=0, ge=0, lt=1)
    """The share of each target that a cross entropy spreads over all classes."""
    class_weights: Literal["balanced"] | dict[str, Weight] | list[Weight] | None = None
    """How much each class counts: an object by label (1 if left out), a list in the classes' order,
    or `balanced`, by which rare classes count more. For multilabel they weigh the positive term.
    Unlike in PyTorch, the sum is divided by the batch size and not by the weights. Default: all
    count alike."""
    delta: float = Field(default=1, gt=0)
    """The error, in standard deviations of the target, past which the `huber` loss is linear."""
    dice: float = Field(default=1, ge=0, le=1e9, exclude_if=lambda weight: weight == 1)
    """The weight of the soft Dice loss that segmentation adds to the cross entropy."""

    @property
    def settings(self) -> list[str]:
        """The keys, besides `type`, that differ from their defaults."""
        usual = LossConfig(type=self.type)
        return [key for key, value in self if value != getattr(usual, key)]

    def weights(self, classes: list[str], targets: Targets) -> list[float] | None:
        """Return a weight for each class, given the targets of the training split."""
        if (given := self.class_weights) is None:
            return None
        if given == "balanced":
            return [float(weight) for weight in targets.balanced_weights(len(classes))]
        weights = given if isinstance(given, list) else _by_name(given, classes)
        if len(weights) != len(classes) or not any(weights):
            raise InputError(
                f"found {weights}; give a weight, not all 0, for each of {listing(classes)}",
                place=WEIGHTS_PLACE,
            )
        return weights


Loss = Annotated[LossConfig, named_or_object(LossKind | LossConfig)]


def _by_name(given: dict[str, float], classes: list[str]) -> list[float]:
    named = {label_name(label): weight for label, weight in given.items()}
    if unknown := sorted(set(named) - set(classes)):
        raise InputError(
            f"names {listing(unknown)}, but the classes are {listing(classes, 30)}",
            place=WEIGHTS_PLACE,
        )
    return [named.get(name, 1.0) for name in classes]
