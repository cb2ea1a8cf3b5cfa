"""Shortcuts in image files: their format and their size."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.images.picture_files import is_tiff, open_image, read_header, reading
from cnnctl.data.shortcuts.scoring import (
    NEARLY_PERFECT,
    NOTABLE,
    Outcomes,
    Shortcut,
    code_values,
)


def picture_shortcuts(paths: Sequence[str], outcomes: Outcomes) -> Iterator[Shortcut]:
    formats = [_real_format(path) for path in paths]
    sizes = np.array([read_header(path).size for path in paths])
    size_names = [f"{height} × {width}" for height, width in sizes.tolist()]
    # Sizes that never repeat can still give a class away, by being larger or wider than others.
    heights, widths = sizes.T
    measures = [heights * widths, widths / heights]
    yield from _shortcut("format", formats, [], outcomes)
    yield from _shortcut("size", size_names, measures, outcomes)


def _real_format(path: str) -> str:
    """The format of the file's content, whatever its suffix says."""
    with reading(path) as file:
        name = "TIFF" if is_tiff(file) else str(open_image(file).format)
    return "JPEG" if name == "MPO" else name  # Pillow's name for a JPEG with a preview inside


def _shortcut(
    fact: str, values: list[str], measures: list[Array], outcomes: Outcomes
) -> Iterator[Shortcut]:
    codes = code_values(np.array(values))[1]
    scores = np.max([outcomes.score(codes), *map(outcomes.score_numbers, measures)], axis=0)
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
    counts = Counter(compress(values, flags))
    commonest = counts.most_common(1)[0][0]
    return (
        f"only {commonest}" if len(counts) == 1 else f"{len(counts):,} kinds, such as {commonest}"
    )
