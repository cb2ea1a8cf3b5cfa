"""A segmenter is explained by its own mask, laid over the picture."""

from PIL.Image import Image

from cnnctl.backends.base import Backend
from cnnctl.data.masks.mask import resized_mask
from cnnctl.figures.masks import class_colours, tinted
from cnnctl.inference.predictor import Predictions
from cnnctl.inference.spec import Model
from cnnctl.tasks.explainers import Explainer, Explanation


class MaskExplainer(Explainer):
    """Tints each pixel with the colour of its predicted class."""

    suffix = "overlay"

    def __init__(self, model: Model, backend: Backend, layer: str | None = None) -> None:
        super().__init__(model, backend, layer)
        count = model.spec.targets.outputs
        self.colours = [f"#{colour.tobytes().hex()}" for colour in class_colours(count)[:count]]

    def explain(
        self, predictions: Predictions, row: int, picture: Image, output: int | None
    ) -> Explanation:
        mask = resized_mask(predictions.outputs["masks"][row], picture.size[::-1])
        return Explanation(tinted(picture, mask, len(self.colours)), {})
