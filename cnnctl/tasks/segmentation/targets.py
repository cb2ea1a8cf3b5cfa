"""The targets of segmentation: masks, with a coding that says which colour marks which class."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter, Status
from cnnctl.core.text import listing
from cnnctl.data.archives import in_archive
from cnnctl.data.collection import Collection, SplitName
from cnnctl.data.config import DataConfig, SourceConfig
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.in_memory import save_masks
from cnnctl.data.labels import label_name
from cnnctl.data.masks.assembly import MaskLayer, assemble_masks, require_finished
from cnnctl.data.masks.coding import MAX_CLASSES, MaskCoding
from cnnctl.data.masks.legends import find_legend
from cnnctl.data.masks.reading import read_mask, read_masks
from cnnctl.data.masks.strokes import refuse_strokes
from cnnctl.data.masks.survey import survey_masks
from cnnctl.data.splits.split import Split
from cnnctl.data.store import digests
from cnnctl.data.target_reader import SavedSource, TargetReader, Tiling
from cnnctl.data.targets import RawTargets, TargetCoding, Targets
from cnnctl.tasks.labels import inverse_frequencies, missing_classes
from cnnctl.tasks.segmentation.instances import learn_min_areas
from cnnctl.tasks.tiling.geometry import usual_tile, zoomed_size

if TYPE_CHECKING:  # Prediction starts without importing discovery.
    from cnnctl.data.discover.manifest import Samples

SOURCE_KEYS = {"inputs", "masks", "folder", "group_pattern", "missing_targets"}
"""The keys that a source of pictures with masks may have."""


@dataclass(frozen=True, eq=False)
class MaskTargets(Targets):
    """The `Mask` of each picture, with what one reading of them all has found."""

    coding: MaskCoding
    pixel_counts: Array
    """The number of pixels of each class in each mask, as [pictures, classes]."""
    hashes: Array
    """A uint64 hash of each mask's pixels."""

    def read(self, position: int) -> Array:
        """Return one mask as the uint8 class of each pixel, or `VOID`."""
        return read_mask(self.values[position], self.coding)

    def digest(self) -> bytes:
        """Return bytes that identify the masks, so that a change in the data is noticed."""
        # Runs stored in formats 1 and 2, whose codings lack this flag, hashed only the counts.
        pixels = self.hashes.tobytes() if self.coding.read_as_numbers else b""
        return self.pixel_counts.tobytes() + pixels

    def balanced_weights(self, classes: int) -> Array:
        return inverse_frequencies(self.pixel_counts.sum(axis=0))

    def texts(self, coding: TargetCoding) -> list[str]:
        return [";".join(map(in_archive, mask.files)) for mask in self.values]


def masks_of(split: Split) -> MaskTargets:
    """Return the masks of a split of whole pictures."""
    assert isinstance(split.targets, MaskTargets)
    return split.targets


class MaskReader(TargetReader):
    """Pairs pictures with mask files or with drawn shapes, and finds the classes that they mark."""

    task = "segmentation"
    source_key = "masks"
    annotations = ("masks",)
    cells = None

    def source_for(self, folder: Path, count: int, targets: Any, names: list[str]) -> SavedSource:
        """Save masks that were given in Python to a temporary folder, to be read as a source."""
        return folder, save_masks(folder, targets), {}

    def shortcut_splits(self, splits: Mapping[SplitName, Split]) -> list[Split]:
        """Return no splits, since masks are not checked for spurious shortcuts."""
        return []

    def checked(self, source: SourceConfig) -> SourceConfig:
        """Return the source, refusing keys that do not apply to masks."""
        usual = vars(SourceConfig(inputs=source.inputs))
        others = [key for key, value in source if key not in SOURCE_KEYS and value != usual[key]]
        if others:
            raise InputError(
                f'holds pictures to segment, so its source takes "masks" but no {listing(others)}',
                file=source.inputs,
            )
        return source

    def collect(
        self, samples: "Samples", source: SourceConfig, skip_unreadable: bool, reporter: Reporter
    ) -> Collection:
        layers = [
            samples.faults.get(rows[0].image)
            or [MaskLayer(str(samples.root / row.mask), row.label) for row in rows if row.mask]
            for rows in samples.rows
        ]
        images, missing = samples.images, source.missing_targets
        kept = assemble_masks(images, layers, reporter, skip_unreadable, missing)
        if (groups := samples.groups()) is None or not isinstance(kept.inputs, ImageFiles):
            return kept
        return replace(kept, groups=groups[np.isin(images.names, kept.inputs.names)])

    def tiling(self, config: DataConfig, picture: Shape) -> Tiling:
        """Return the factor by which pictures are resized, and the default size of a tile."""
        return Tiling(config.zoom, usual_tile(zoomed_size(picture, config.zoom, picture)))

    def coding(
        self, config: DataConfig, sources: Sequence[RawTargets], reporter: Reporter
    ) -> TargetCoding:
        """Find the classes that the masks mark, and name them."""
        masks = [mask for raw in sources for mask in raw.values[:, 0]]
        for raw in sources:
            require_finished(list(raw.values[:, 0]), raw.origin)
        legend = find_legend(masks)
        coding = survey_masks(masks, legend.with_void(config.void), reporter)
        if config.void is None and not legend.names:
            refuse_strokes(masks, coding)
        if config.positive is not None:
            raise InputError("does not apply to masks; remove it", place="data.positive")
        renames = {label_name(old): label_name(new) for old, new in config.labels.items()}
        known = legend.class_names(coding)
        # A class may be renamed by its mark or by the name that the data set gives it.
        pairs = zip(coding.classes, known, strict=True)
        names = [renames.get(mark, renames.get(name, name)) for mark, name in pairs]
        if set(renames) - {*coding.classes, *known} or len(set(names)) < len(names):
            raise InputError(
                f"must give some of the classes {listing(known, 30)} a name each",
                place="data.labels",
            )
        bordered = {label_name(name) for name in config.borders}
        if not bordered <= set(names) or len(names) + len(bordered) > MAX_CLASSES:
            message = f"must list some of the classes {listing(names, 30)}"
            raise InputError(message, place="data.borders")
        coding = coding.model_copy(update={"borders": sorted(map(names.index, bordered))})
        return TargetCoding(task=self.task, names=names, masks=coding)

    def measure(self, coding: TargetCoding, raw: RawTargets, training: Array) -> TargetCoding:
        """Add the least area of each class's objects."""
        if coding.masks is None:
            return coding
        areas = learn_min_areas(list(raw.values[training, 0]), coding.masks)
        masks = coding.masks.model_copy(update={"min_areas": areas})
        return coding.model_copy(update={"masks": masks})

    def resumed_coding(self, stored: TargetCoding) -> TargetCoding | None:
        return stored if stored.masks else None

    def encode(self, coding: TargetCoding, raw: RawTargets) -> Targets:
        assert coding.masks is not None
        masks, counts, hashes = raw.values[:, 0], [], []
        for mask in read_masks(masks, coding.masks):
            counts.append(pixels_by_class(mask, coding.outputs))
            hashes.append(digests([np.ascontiguousarray(mask)])[0])
        return MaskTargets(masks, coding.masks, np.array(counts), np.array(hashes))

    def describe(self, coding: TargetCoding, splits: Mapping[str, Targets]) -> Iterator[str]:
        counts = {
            name: masks.pixel_counts.sum(axis=0)
            for name, masks in splits.items()
            if isinstance(masks, MaskTargets)
        }
        shares = 100 * counts["train"] / max(counts["train"].sum(), 1)
        pairs = [f"{name} ({share:.3g}%)" for name, share in zip(coding.names, shares, strict=True)]
        yield Status(f"training pixels per class: {listing(pairs, 12)}")
        yield from missing_classes(coding.names, counts)


def pixels_by_class(mask: Array, classes: int) -> Array:
    """Count a mask's pixels. Unlike NumPy, Pillow does so without a copy of 8 bytes a pixel."""
    return np.array(Image.fromarray(mask).histogram()[:classes])
