"""An anomaly detector is explained by its own map of distances from the good patches."""

from PIL.Image import Image

from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.figures.heat_maps import oddness
from cnnctl.inference.predictor import Predictions
from cnnctl.inference.spec import Model
from cnnctl.network.network import OUTPUT
from cnnctl.tasks.explainers import Explainer, Explanation


class AnomalyExplainer(Explainer):
    """Draws the distances as heat, on a scale that the model's threshold sets."""

    suffix = "anomaly"
    columns = ("score", "anomalous")

    def __init__(self, model: Model, backend: Backend, layer: str | None = None) -> None:
        super().__init__(model, backend, layer)
        if len(self.shape) != 3:
            raise InputError("explain draws over pictures, and this model does not take any")

    def explain(
        self, predictions: Predictions, row: int, picture: Image, output: int | None
    ) -> Explanation:
        distances = predictions.outputs[OUTPUT][row].reshape(self.shape[:2])
        heat = oddness(distances, self.spec.threshold or 1)
        table = predictions.columns()
        facts = {name: table[name][row].item() for name in self.columns}
        return Explanation(self._under_heat(picture, heat), facts)
