"""What the HTML report, `evaluate` and `explain` show of segmentation: masks over pictures."""

from dataclasses import replace

import numpy as np
from PIL import Image

from cnnctl.backends.base import Backend
from cnnctl.data.masks.mask import resized_mask
from cnnctl.data.stream import InputStream
from cnnctl.figures.overlays import class_colours, original, tinted
from cnnctl.figures.sections import Section
from cnnctl.figures.tables import TextTable, score_rows
from cnnctl.figures.thumbnails import Thumbnail, as_thumbnail
from cnnctl.inference.predictor import Predictions
from cnnctl.inference.spec import Model
from cnnctl.metrics.formulas import mean_iou
from cnnctl.metrics.scores import Scores
from cnnctl.program.primitives import VOID
from cnnctl.tasks.explainers import Explainer, Explanation
from cnnctl.tasks.reports.base import Report, Review, by_label, class_table
from cnnctl.tasks.segmentation.metrics import pixel_accuracy
from cnnctl.tasks.segmentation.targets import masks_of

CLASS_SCORES = ("precision", "recall", "dice", "iou")
WORST_PICTURES = 6
OTHER_PICTURES = 4
SIDE = 400
WRONG_COLOUR = (255, 30, 30)


class MaskReport(Report):
    """Shows each picture under its true mask, under the model's, and with their difference."""

    def tables(self, scores: Scores) -> list[TextTable]:
        return [
            TextTable(score_rows("class", by_label(scores["classes"]), CLASS_SCORES, ["pixels"]))
        ]

    def notes(self, review: Review) -> list[str]:
        return [
            "Pixels are pooled over whole pictures at their own size, and classes count alike.",
            "The curves, and the score of a large training part, are of a sample.",
        ]

    def sections(self, review: Review) -> list[Section]:
        no_scores = dict.fromkeys(CLASS_SCORES)
        classes = [
            each | no_scores if each["iou"] is None else each for each in review.details["classes"]
        ]
        table = class_table("Each class", classes, "pixels", CLASS_SCORES)
        sections: list[Section] = [replace(table, colours=class_colours(len(classes)).tolist())]
        order = np.argsort(-review.measured.results.severity, kind="stable")
        note = "The true mask, the model's, and in red where they differ. Check the masks too."
        sections.append(self.gallery(review, "Worst pictures", note, order[:WORST_PICTURES]))
        if len(rest := order[WORST_PICTURES:]):
            usual = rest[np.linspace(0, len(rest) - 1, 1 + OTHER_PICTURES).astype(int)[1:]]
            sections.append(self.gallery(review, "Other pictures", "From bad to best.", usual))
        return sections

    def pictures(self, review: Review, position: int) -> list[Thumbnail]:
        split = review.measured.split
        path = str(split.all_names[int(split.rows[position])])
        picture = original(path)
        picture.thumbnail((SIDE, SIDE))
        inputs = InputStream(review.spec.preprocessing, [path])
        found = list(review.open_predictor().predict(inputs, "masks"))
        if inputs.failures:
            raise inputs.failures[0]
        true, predicted = (
            resized_mask(mask, picture.size[::-1])
            for mask in (masks_of(split).read(position), found[0].outputs["masks"][0])
        )
        masked = [tinted(picture, mask, review.spec.targets.outputs) for mask in (true, predicted)]
        picture.paste(WRONG_COLOUR, mask=Image.fromarray((true != predicted) & (true != VOID)))
        return [as_thumbnail(each) for each in (*masked, picture)]

    def facts(self, review: Review, position: int) -> dict[str, str]:
        """Return the caption of one picture in a gallery."""
        table = review.measured.results.tables[position]
        return {
            "mean IoU": f"{mean_iou(table):.3f}",
            "pixels right": f"{pixel_accuracy(table):.1%}",
        }


class MaskExplainer(Explainer):
    """Tints each pixel with the colour of its predicted class."""

    suffix = "overlay"

    def __init__(self, model: Model, backend: Backend, layer: str | None = None) -> None:
        super().__init__(model, backend, layer)
        count = model.spec.targets.outputs
        self.colours = [f"#{colour.tobytes().hex()}" for colour in class_colours(count)[:count]]

    def explain(
        self, predictions: Predictions, row: int, picture: Image.Image, output: int | None
    ) -> Explanation:
        mask = resized_mask(predictions.outputs["masks"][row], picture.size[::-1])
        return Explanation(tinted(picture, mask, len(self.colours)), {})
