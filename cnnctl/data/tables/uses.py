"""Choosing for `init` the columns that are not plain inputs: identifiers, codes and labels.

Throughout, `columns` holds sampled cells of each column, and `inputs` the positions to consider.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cnnctl.data.collection import letter_words
from cnnctl.data.tables.fitting import survey
from cnnctl.data.tables.suspects import FEW_CATEGORIES, ID_WORDS
from cnnctl.data.tables.table import Table

MANY_CATEGORIES = 200
LABEL_WORDS = {
    *("label", "labels", "class", "target", "outcome", "diagnosis", "species"),
    *("anomaly", "anomalous", "outlier", "fraud", "fault", "faulty", "failure", "attack"),
}


@dataclass
class Uses:
    """The positions of the columns to `ignore`, and of numbers to read as `text` categories."""

    ignore: list[int] = field(default_factory=list)
    text: list[int] = field(default_factory=list)
    mixed: dict[int, str] = field(default_factory=dict)
    """The columns with too much text among their numbers, each with its first such text."""


def choose_uses(table: Table, columns: list[list[str]], inputs: Sequence[int]) -> Uses:
    """Find identifiers, and categories that look like numbers."""
    found, uses = survey(table, inputs), Uses()
    for index, position in enumerate(inputs):
        name, cells = table.names[position], [cell for cell in columns[position] if cell]
        distinct, is_id = len(set(cells)), ID_WORDS.intersection(letter_words(name))
        are_categories = distinct <= min(MANY_CATEGORIES, max(2, len(cells) // 2))
        is_numeric, texts = found.is_numeric(index), found.texts[index]
        if is_id and distinct <= FEW_CATEGORIES and are_categories:
            uses.text += [position] if is_numeric else []
        elif is_id and len(inputs) > 1 and "." not in "".join(cells):
            uses.ignore.append(position)
        elif not is_numeric:
            uses.ignore += [] if are_categories else [position]
        # These are codes such as 2, 3, 5more. A rare text is a mistake, which loading reports.
        elif texts >= 3 and texts > found.numbers[index] / 20:
            if distinct <= FEW_CATEGORIES:
                uses.text.append(position)
            else:
                uses.mixed[position] = found.first_text[index][1].strip()
    return uses


def label_columns(table: Table, columns: list[list[str]], inputs: Sequence[int]) -> list[int]:
    """Find the columns named as labels, or a first or last one that alone has few values."""
    few = [position for position in inputs if len(set(columns[position])) <= FEW_CATEGORIES]
    words = {position: letter_words(table.names[position]) for position in inputs}
    named = [p for p in few if LABEL_WORDS.intersection(words[p]) or words[p] == ["y"]]
    named += [p for p in inputs if p not in few and words[p] in (["label"], ["target"])]
    stands_apart = len(few) == 1 and few[0] in (inputs[0], inputs[-1])
    labels = named or (few if stands_apart else [])
    return labels if len(labels) < len(inputs) else []
