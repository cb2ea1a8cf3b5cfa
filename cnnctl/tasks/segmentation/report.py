"""What the HTML report, `evaluate` and `explain` show of segmentation: masks over pictures."""

from dataclasses import replace

import numpy as np
from PIL import Image

from cnnctl.backends.base import Backend
from cnnctl.data.masks.mask import resized_mask
from cnnctl.data.stream import InputStream
from cnnctl.figures.overlays import WRONG, class_colours, css_colour, original, tinted
from cnnctl.figures.sections import Section
from cnnctl.figures.tables import TextTable, score_rows
from cnnctl.figures.thumbnails import Thumbnail, as_thumbnail
from cnnctl.inference.predictor import Predictions
from cnnctl.inference.spec import Model
from cnnctl.metrics.formulas import mean_iou
from cnnctl.metrics.scores import Scores
from cnnctl.program.primitives import VOID
from cnnctl.tasks.explainers import Explainer, Explanation
from cnnctl.tasks.reports.base import PICTURE_SIDE, Report, Review, by_label, class_table
from cnnctl.tasks.segmentation.metrics import pixel_accuracy
from cnnctl.tasks.segmentation.targets import masks_of

CLASS_SCORES = ("precision", "recall", "dice", "iou")
WORST_PICTURES = 6
OTHER_PICTURES = 4
CAPTIONS = ("true mask", "the model's mask", "wrong pixels")


class MaskReport(Report):
    """Shows each picture under its true mask, under the model's, and with their difference."""

    def in_words(self, scores: Scores) -> str:
        words = f"The model gets {scores['pixel_accuracy']:.1%} of the pixels right."
        if not (present := [each for each in scores["classes"] if each["pixels"]]):
            return words
        worst = min(present, key=lambda each: each["iou"])
        return (
            f"{words} Its worst class is “{worst['label']}”, with an IoU of {worst['iou']:.2f}: "
            f"it finds {worst['recall']:.0%} of its area, and {worst['precision']:.0%} of what it "
            "marks as that is right."
        )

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
        colours = class_colours(len(classes)).tolist()
        results = review.measured.results
        order = np.argsort(-results.severity, kind="stable")
        note = "Where the model's mask looks better than the true one, correct the true one."
        galleries = [
            self.gallery(review, "Worst pictures", note, order[:WORST_PICTURES], len(order))
        ]
        if len(rest := order[WORST_PICTURES:]):
            usual = rest[np.linspace(0, len(rest) - 1, 1 + OTHER_PICTURES).astype(int)[1:]]
            galleries.append(self.gallery(review, "Other pictures", "From bad to best.", usual))
        key = [*zip(review.spec.targets.names, colours, strict=False), ("wrong", WRONG)]
        if results.pixels.sum() > results.tables[:, 2].sum():
            key.append(("not labelled", colours[VOID]))
        keyed = [replace(each, captions=CAPTIONS, key=key) for each in galleries]
        return [replace(table, colours=colours), *keyed]

    def pictures(self, review: Review, position: int) -> list[Thumbnail]:
        split = review.measured.split
        path = str(split.all_names[int(split.rows[position])])
        picture = original(path)
        picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
        inputs = InputStream(review.spec.preprocessing, [path])
        found = list(review.open_predictor().predict(inputs, "masks"))
        if inputs.failures:
            raise inputs.failures[0]
        true, predicted = (
            resized_mask(mask, picture.size[::-1])
            for mask in (masks_of(split).read(position), found[0].outputs["masks"][0])
        )
        masked = [tinted(picture, mask, review.spec.targets.outputs) for mask in (true, predicted)]
        picture = picture.convert("L").convert("RGB")
        picture.paste(WRONG, mask=Image.fromarray((true != predicted) & (true != VOID)))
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
        self.colours = list(map(css_colour, class_colours(count)[:count]))

    def explain(
        self, predictions: Predictions, row: int, picture: Image.Image, output: int | None
    ) -> Explanation:
        mask = resized_mask(predictions.outputs["masks"][row], picture.size[::-1])
        return Explanation(tinted(picture, mask, len(self.colours)), {})
