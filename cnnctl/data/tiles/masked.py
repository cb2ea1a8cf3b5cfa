"""Sources of pictures with masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.collection import Collection, SplitName
from cnnctl.data.config import SourceConfig
from cnnctl.data.masks.coding import MaskCoding
from cnnctl.data.masks.layouts import find_layout
from cnnctl.data.masks.mask import Mask
from cnnctl.data.masks.pairing import MaskSource, pair_masks
from cnnctl.data.masks.reading import read_mask, read_masks
from cnnctl.data.store import digests
from cnnctl.data.targets import RawTargets

KEYS = {"inputs", "masks", "folder", "group_pattern"}


@dataclass(frozen=True)
class MaskSet:
    """The mask of each row, which is read when it is needed."""

    masks: Sequence[Mask]
    coding: MaskCoding

    def read(self, row: int) -> Array:
        return read_mask(self.masks[row], self.coding)

    def digest(self, rows: Array | slice = slice(None)) -> bytes:
        """What a fingerprint adds for these rows, since their coded targets are only histograms."""
        return self._hashes[rows].tobytes() if self.coding.read_as_numbers else b""

    @cached_property
    def _hashes(self) -> Array:
        return digests(read_masks(self.masks, self.coding))


def open_masked(
    source: SourceConfig, reporter: Reporter, skip_unreadable: bool
) -> dict[SplitName, Collection]:
    """The source's pictures with its `masks`, or else the parts that its folder is laid out in."""
    path = Path(source.inputs)
    plain = SourceConfig(inputs=source.inputs)
    if others := [
        k for k, value in vars(source).items() if k not in KEYS and value != vars(plain)[k]
    ]:
        raise InputError(
            f'holds pictures to segment, so its source takes "masks" but no {listing(others)}',
            file=path,
        )
    layout: dict[SplitName, MaskSource] | None = None
    if source.masks:
        folder = Path(source.folder) if source.folder else None
        layout = {"train": MaskSource(path, Path(source.masks), folder)}
    elif path.is_dir():
        layout = find_layout(path, reporter)
    if not layout:
        raise InputError(
            'has no masks that could be found; give the source "masks" (or --masks)', file=path
        )
    return {role: _collection(each, reporter, skip_unreadable) for role, each in layout.items()}


def _collection(source: MaskSource, reporter: Reporter, skip_unreadable: bool) -> Collection:
    pairs = pair_masks(source, reporter, skip_unreadable)
    masks = np.array(pairs.masks, object)[:, None]
    return Collection(pairs.images, RawTargets(masks, str(source.masks)), has_masks=True)
