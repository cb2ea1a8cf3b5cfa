"""Checking whether image files' format or size predicts the target, which a model would exploit.

Such a property is a `Shortcut`. `Outcomes` are the targets as yes-or-no facts, such as "is a cat".
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.images.picture_files import read_header
from cnnctl.data.shortcuts.scoring import NEARLY_PERFECT, NOTABLE, Outcomes, Shortcut, code_values


def picture_shortcuts(paths: Sequence[str], outcomes: Outcomes) -> Iterator[Shortcut]:
    """Yield the files' format and the pictures' size, if they predict an outcome."""
    headers = [read_header(path) for path in paths]
    # An MPO file is a JPEG with a preview inside.
    formats = [header.format.replace("MPO", "JPEG") for header in headers]
    sizes = np.array([header.size for header in headers])
    size_names = [f"{height} × {width}" for height, width in sizes.tolist()]
    # Sizes that never repeat can still give a class away, as when all were scaled to one width.
    heights, widths = sizes.T
    measures = [heights, widths, sizes.min(1), sizes.max(1), heights * widths, widths / heights]
    yield from _shortcut("format", formats, [], outcomes)
    yield from _shortcut("size", size_names, measures, outcomes)


def _shortcut(
    fact: str, values: list[str], measures: list[Array], outcomes: Outcomes
) -> Iterator[Shortcut]:
    """Score a fact by its `values` and by each of its `measures`, and yield it if it is notable."""
    as_categories = (outcomes.score(code_values(each)[1]) for each in [np.array(values), *measures])
    scores = np.max([*as_categories, *map(outcomes.score_numbers, measures)], axis=0)
    best = int(scores.argmax())
    if scores[best] >= NEARLY_PERFECT:
        flags = outcomes.flags(best)
        giveaway = (
            f"the pictures' {fact} gives the target away: {outcomes.names[best]} has "
            f"{_usual(values, flags)}, and the rest have {_usual(values, ~flags)}"
        )
        yield Shortcut(fact, float(scores[best]), giveaway)
    elif scores[best] >= NOTABLE:
        yield Shortcut(fact, float(scores[best]))


def _usual(values: list[str], flags: Array) -> str:
    """Describe the values of the flagged samples in a few words."""
    counts = Counter(compress(values, flags))
    commonest = counts.most_common(1)[0][0]
    lead = "only" if len(counts) == 1 else f"{len(counts):,} kinds, such as"
    return f"{lead} {commonest}"
