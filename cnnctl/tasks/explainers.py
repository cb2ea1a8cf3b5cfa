"""Explainers draw over a picture why the model gave its answer. `explain` and `serve` use them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL.Image import Image

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.data.labels import label_name
from cnnctl.figures.overlays import SCALE_STEPS, ColourScale, heat_scale, overlay
from cnnctl.inference.grad_cam import GradCam
from cnnctl.inference.predictor import Predictions
from cnnctl.inference.spec import Model


class Explanation(NamedTuple):
    """A picture with the explanation drawn on it, and what `explain` says about it."""

    picture: Image
    facts: dict[str, Any]
    """The keys of the picture's row, which include the explainer's `columns`."""
    remark: str | None = None


class Explainer(ABC):
    """Explains one model's predictions. Creating it raises `InputError` if that cannot be done."""

    suffix: ClassVar[str]
    """What the names of its files end in."""
    columns: ClassVar[tuple[str, ...]] = ()
    """The columns that `explain` prints between the input and the output file."""
    choices: Sequence[str] = ()
    """The classes or targets of which one can be chosen for the explanation."""
    colours: Sequence[str] = ()
    """The CSS colour of each class, if classes are drawn in colours of their own."""
    scale: ColourScale | None = None
    """The key to its heat maps, if it draws any."""

    def __init__(self, model: Model, backend: Backend, layer: str | None = None) -> None:
        if layer:
            raise InputError("this model has only one map to show; remove it", place="--layer")
        self.spec = model.spec
        self.layer = model.spec.network.nodes[-1].path
        self.shape: Shape = model.spec.network.output_shape

    def chosen_output(self, label: str | None, place: str) -> int | None:
        """Return the index of the class `label`, if given. Errors name the option `place`."""
        if label is None:
            return None
        if not self.choices:
            raise InputError("this model has only one map to show; remove it", place=place)
        for spelling in (label, label_name(label)):
            if spelling in self.choices:
                return self.choices.index(spelling)
        raise InputError(f"found {label!r}; use one of {listing(self.choices, 20)}", place=place)

    @abstractmethod
    def explain(
        self, predictions: Predictions, row: int, picture: Image, output: int | None
    ) -> Explanation:
        """Draw over `picture`, which is the original of this row of the predictions."""

    def _under_heat(self, picture: Image, heat: Array) -> Image:
        resize = self.spec.preprocessing.resize or "stretch"
        return overlay(picture, heat, self.spec.network.input_shape, resize)


class GradCamExplainer(Explainer):
    """Draws the Grad-CAM heat map of one output, by default the largest."""

    suffix = "gradcam"
    columns = ("label", "confidence")

    def __init__(self, model: Model, backend: Backend, layer: str | None = None) -> None:
        super().__init__(model, backend)
        self._grad_cam = GradCam(model, backend, layer)
        self.layer = self._grad_cam.layer
        self.shape = self._grad_cam.shape
        self.choices = model.spec.targets.names
        self.scale = heat_scale(np.linspace(0, 1, SCALE_STEPS), [(0, "not at all"), (1, "most")])

    def explain(
        self, predictions: Predictions, row: int, picture: Image, output: int | None
    ) -> Explanation:
        values = predictions.values()[row]
        output = self._default_output(values) if output is None else output
        heat = self._grad_cam.heat(predictions.samples[row], output)
        label, is_blank = self.choices[output], not heat.any()
        facts = {"label": label, "confidence": float(values[output]), "is_blank": is_blank}
        remark = f"no part of it speaks for {label}" if is_blank else None
        return Explanation(self._under_heat(picture, heat), facts, remark)

    def _default_output(self, values: Array) -> int:
        return int(values.argmax())


class ClassExplainer(GradCamExplainer):
    """Explains the predicted class by default, which under a threshold may not be the likeliest."""

    def _default_output(self, values: Array) -> int:
        return int(self.spec.postprocessing.decide(values[None])[0])


class NumberExplainer(GradCamExplainer):
    """Explains one target. Among several it must be named, since their values do not compare."""

    def chosen_output(self, label: str | None, place: str) -> int | None:
        if label is None and len(self.choices) > 1:
            message = f"is needed to choose a target: {listing(self.choices, 20)}"
            raise InputError(message, place=place)
        return super().chosen_output(label, place)
