"""The samples that a report shows: the worst ones and, for an autoencoder, usual ones too."""

from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.text import listing
from cnnctl.data.part import Part
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.reporting.report.thumbnails import Thumbnail, is_picture, thumbnail
from cnnctl.reporting.scores import format_score
from cnnctl.training.review import Review

MISTAKES, RECONSTRUCTIONS, MOST_VALUES = 24, 8, 4


class Card(NamedTuple):
    name: str
    pictures: list[Thumbnail]
    """None at all for a table's row."""
    facts: dict[str, str]


class Gallery(NamedTuple):
    title: str
    note: str
    cards: list[Card]


def galleries(review: Review, part: Part, preprocessing: Preprocessing) -> list[Gallery]:
    """`part` and `preprocessing` are of the samples as read; the review may have seen features."""
    spec = review.spec
    if spec.targets.task == "autoencoder":
        return _reconstructions(review, part)
    positions = review.worst(MISTAKES)
    is_drawn = is_picture(preprocessing) or len(preprocessing.shape) == 2
    cards = []
    for position, name in zip(positions, _names(part, positions), strict=True):
        pictures = [thumbnail(part.take(position[None])[0], preprocessing)] if is_drawn else []
        cards.append(Card(name, pictures, _facts(review, part, position)))
    if not spec.classes:
        return [Gallery("Largest errors", "", cards)]
    wrong = np.count_nonzero(review.badness >= 0)
    note = f"The model is wrong on {wrong:,} of {len(part):,} samples."
    if wrong:
        note += " Where it is sure and wrong, check the label too."
    return [Gallery("Most confident mistakes", note, cards)]


def _names(part: Part, positions: Array) -> list[str]:
    return [f"row {name}" if name.isdecimal() else name for name in part.names(positions)]


def _facts(review: Review, part: Part, position: int) -> dict[str, str]:
    assert part.targets is not None
    spec, true, answer = review.spec, part.targets[position], review.answers[position]
    names = spec.targets.names
    if not spec.classes:
        values = (spec.targets.restore(each[None])[0] for each in (true, answer))
        texts = [[format_score("value", value) for value in each] for each in values]
        return {"true": listing(texts[0], MOST_VALUES), "predicted": listing(texts[1], MOST_VALUES)}
    confidence = {"confidence": f"{review.badness[position]:.1%}"}
    if spec.targets.task == "classification":
        return {"true": names[true], "predicted": names[answer]} | confidence
    flags = {"true": true > 0, "predicted": spec.decide(answer[None])[0]}
    return {
        key: listing([names[index] for index in np.flatnonzero(chosen)]) or "(none)"
        for key, chosen in flags.items()
    } | confidence


def _reconstructions(review: Review, part: Part) -> list[Gallery]:
    preprocessing, order = review.spec.preprocessing, np.argsort(-review.badness)
    spread = (np.arange(RECONSTRUCTIONS)[::-1] + 0.5) * len(order) / RECONSTRUCTIONS
    usual = order[list(dict.fromkeys(spread.astype(int).tolist()))]

    def cards(positions: Array) -> list[Card]:
        pairs = zip(part.take(positions), review.reconstructions(positions), strict=True)
        return [
            Card(
                name,
                [thumbnail(each, preprocessing, like=pair[0]) for each in pair],
                {"error": format_score("error", error)},
            )
            for name, pair, error in zip(
                _names(part, positions), pairs, review.badness[positions], strict=True
            )
        ]

    note = "From well to badly reconstructed. In each pair the input is on the left."
    return [
        Gallery("Reconstructions", note, cards(usual)),
        Gallery(
            "Largest errors",
            "The likeliest anomalies, by the error that predict prints.",
            cards(order[:RECONSTRUCTIONS]),
        ),
    ]
