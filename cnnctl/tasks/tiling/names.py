"""Naming the files that `predict` writes for its inputs, so that no two get the same name."""

import os
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from cnnctl.core.files import allowed_name, folded


def output_stems(inputs: Sequence[str], stems: Sequence[str]) -> list[Path]:
    """Name each output by its input's stem. Where stems repeat, keep folders and then whole names.

    `stems` has each input's path without its suffix.
    """
    below = below_shared_folder([*inputs, *stems])
    pairs = list(zip(below[: len(inputs)], below[len(inputs) :], strict=True))
    if max(_uses({whole: Path(stem.name) for whole, stem in pairs}).values()) == 1:
        return [Path(stem.name) for _, stem in pairs]
    uses = _uses(dict(pairs))
    return [stem if uses[folded(stem)] == 1 else whole for whole, stem in pairs]


def below_shared_folder(paths: Sequence[str]) -> list[Path]:
    """Return each path from the folder that all share. Several drives each become a folder."""
    absolute = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links stay links)
    levels = zip(*(each.parent.parts for each in absolute), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [Path(*map(allowed_name, each.parts[shared:])) for each in absolute]


def _uses(names: dict[Path, Path]) -> Counter[str]:
    return Counter(map(folded, names.values()))
