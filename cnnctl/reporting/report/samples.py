"""The samples that a report shows: the worst ones and, for an autoencoder, usual ones too."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.figures.heat_maps import oddness
from cnnctl.figures.sections import Card
from cnnctl.figures.thumbnails import heated, is_picture, thumbnail
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement
from cnnctl.reporting.report.anomalies import selections
from cnnctl.reporting.report.overlays import overlays
from cnnctl.tasks import task_of

MISTAKES, RECONSTRUCTIONS = 24, 8
WORST_MASKS, OTHER_MASKS = 6, 4


class Gallery(NamedTuple):
    title: str
    note: str
    cards: list[Card]


def galleries(
    spec: ModelSpec, measured: Measurement[Any], predict: Callable[[Array], Array]
) -> list[Gallery]:
    part, form = measured.split, spec.preprocessing
    task = task_of(spec)
    metrics = task.metrics(spec)
    reconstructs = "reconstructions" in task.sections
    is_drawn = reconstructs or is_picture(form) or len(form.shape) == 2

    def card(position: int) -> Card:
        some = slice(position, position + 1)
        (name,), samples = part.names(some), part.take(some)
        shown = [*samples, *predict(samples)] if reconstructs else [*samples]
        pictures = [thumbnail(each, form, like=samples[0]) for each in shown if is_drawn]
        if "anomalies" in task.sections and len(form.shape) > 1:
            heat = oddness(measured.results.maps[position], spec.threshold or 1)
            pictures.append(heated(samples[0], heat, form))
        name = f"row {name}" if name.isdecimal() else name
        return Card(name, pictures, metrics.facts(measured, position))

    def gallery(title: str, note: str, positions: Iterable[int]) -> Gallery:
        return Gallery(title, note, list(map(card, positions)))

    if reconstructs:
        order = np.argsort(-measured.results.severity)
        spread = (np.arange(RECONSTRUCTIONS)[::-1] + 0.5) * len(order) / RECONSTRUCTIONS
        usual = "From well to badly reconstructed. In each pair the input is on the left."
        odd = "The likeliest anomalies, by the error that predict prints."
        return [
            gallery("Reconstructions", usual, dict.fromkeys(order[spread.astype(int)])),
            gallery("Largest errors", odd, order[:RECONSTRUCTIONS]),
        ]
    if "anomalies" in task.sections:
        return [gallery(*each) for each in selections(spec, measured)]
    if "errors" in task.sections:
        return [gallery("Largest errors", "", measured.results.worst(MISTAKES))]
    wrong = np.count_nonzero(measured.results.severity >= 0)
    note = f"The model is wrong on {wrong:,} of {len(part):,} samples."
    if wrong:
        note += " Where it is sure and wrong, check the label too."
    return [gallery("Most confident mistakes", note, measured.results.worst(MISTAKES))]


def mask_galleries(
    spec: ModelSpec, measured: Measurement[Any], segment: Callable[[str], Array]
) -> list[Gallery]:
    metrics = task_of(spec).metrics(spec)

    def card(position: int) -> Card:
        (name,) = measured.split.names(slice(position, position + 1))
        pictures = overlays(measured.split, position, len(spec.postprocessing.classes), segment)
        return Card(name, pictures, metrics.facts(measured, position))

    order = np.argsort(-measured.results.severity, kind="stable")
    worst, rest = order[:WORST_MASKS], order[WORST_MASKS:]
    note = "The true mask, the model's, and in red where they differ."
    shown = [Gallery("Worst pictures", f"{note} Check the masks too.", list(map(card, worst)))]
    if len(rest):
        usual = dict.fromkeys(rest[np.linspace(0, len(rest) - 1, 1 + OTHER_MASKS).astype(int)[1:]])
        shown.append(Gallery("Other pictures", "From bad to best.", list(map(card, usual))))
    return shown
