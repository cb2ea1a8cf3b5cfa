"""What `explain` and `serve` draw for a detector."""

from PIL.Image import Image

from cnnctl.backends.base import Backend
from cnnctl.figures.boxes import css_colours, draw_found
from cnnctl.inference.predictor import Predictions
from cnnctl.inference.spec import Model
from cnnctl.tasks.detection.postprocessing import BOXES, SIZE
from cnnctl.tasks.explainers import Explainer, Explanation


class BoxExplainer(Explainer):
    """Draws the box of each object, or of each object of one class."""

    suffix = "boxes"
    columns = ("objects",)

    def __init__(self, model: Model, backend: Backend, layer: str | None = None) -> None:
        super().__init__(model, backend, layer)
        self.choices = model.spec.targets.names
        self.colours = css_colours(len(self.choices))

    def explain(
        self, predictions: Predictions, row: int, picture: Image, output: int | None
    ) -> Explanation:
        boxes, size = predictions.outputs[BOXES][row], predictions.outputs[SIZE][row]
        boxes = boxes if output is None else boxes.select(boxes.classes == output)
        picture = draw_found(picture, boxes, tuple(size), self.spec.targets.names)
        return Explanation(picture, {"objects": len(boxes)})
