"""The targets of detection: the boxes of the objects in each picture, with their classes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter, Status
from cnnctl.core.text import listing
from cnnctl.data.boxes.boxes import Boxes
from cnnctl.data.collection import Collection, SplitName
from cnnctl.data.config import DataConfig, SourceConfig
from cnnctl.data.labels import in_natural_order
from cnnctl.data.splits.split import Split
from cnnctl.data.target_reader import SavedSource, SplitMethod, TargetReader, Tiling
from cnnctl.data.targets import RawTargets, TargetCoding, Targets
from cnnctl.tasks.labels import gather_labels, inverse_frequencies, label_indices, missing_classes
from cnnctl.tasks.tiling.geometry import usual_tile, zoomed_size

if TYPE_CHECKING:  # Prediction starts without importing discovery.
    from cnnctl.data.discover.manifest import Manifest, Samples

SOURCE_KEYS = {"inputs", "boxes", "folder", "group_pattern", "missing_targets"}
"""The keys that a source of pictures with boxes may have."""


@dataclass(frozen=True, eq=False)
class BoxTargets(Targets):
    """The `Boxes` of each picture, in pixels of the upright picture."""

    sizes: Array
    """The height and width of each upright picture, as [pictures, 2]."""

    def counts(self, classes: int) -> Array:
        """Return the number of objects that are not ignored, as [pictures, classes]."""
        found = [
            np.bincount(each.classes[~each.ignored], minlength=classes) for each in self.values
        ]
        return np.array(found, np.int64).reshape(-1, classes)

    def digest(self) -> bytes:
        boxes = Boxes.joined(list(self.values))
        lengths = np.array(list(map(len, self.values)), np.int64)
        return b"".join(each.tobytes() for each in (lengths, self.sizes, *vars(boxes).values()))

    @property
    def strata(self) -> Array:
        return _rarest_classes([each.classes[~each.ignored].tolist() for each in self.values])

    def balanced_weights(self, classes: int) -> Array:
        return inverse_frequencies(self.counts(classes).sum(axis=0))

    def texts(self, coding: TargetCoding) -> list[str]:
        """Return each picture's counts, such as `cat: 2; dog: 1`."""
        return [
            "; ".join(f"{coding.names[index]}: {row[index]}" for index in np.flatnonzero(row))
            for row in self.counts(coding.outputs)
        ]


def boxes_of(split: Split) -> BoxTargets:
    """Return the boxes of a split of whole pictures."""
    assert isinstance(split.targets, BoxTargets)
    return split.targets


class BoxReader(TargetReader):
    """Pairs pictures with the boxes that a labelling tool saved, and matches classes by name."""

    task = "detection"
    source_key = "boxes"
    annotations = ("boxes",)
    cells = None

    def checked(self, source: SourceConfig) -> SourceConfig:
        """Return the source as a folder or a manifest, refusing keys that do not apply to boxes."""
        from cnnctl.data.discover.search import speaks_for_folder

        usual = vars(SourceConfig(inputs=source.inputs))
        others = [key for key, value in source if key not in SOURCE_KEYS and value != usual[key]]
        if others:
            raise InputError(
                f'holds objects to detect, so its source takes "boxes" but no {listing(others)}',
                file=source.inputs,
            )
        named = {} if source.boxes else speaks_for_folder(Path(source.inputs), "boxes")
        return source.model_copy(update=named)

    def collect(
        self, samples: "Samples", source: SourceConfig, skip_unreadable: bool, reporter: Reporter
    ) -> Collection:
        from cnnctl.data.boxes.reading import collect_boxes

        return collect_boxes(samples, source, skip_unreadable, reporter)

    def for_writing(self, manifest: "Manifest", source: Mapping[str, Any]) -> "Manifest":
        """Return the manifest with a row for each box."""
        from cnnctl.data.boxes.rows import with_box_rows

        return with_box_rows(manifest, SourceConfig(**source))

    def source_for(self, folder: Path, count: int, targets: Any, names: list[str]) -> SavedSource:
        from cnnctl.data.boxes.rows import save_boxes

        return folder, save_boxes(folder, count, targets), {}

    def split_method(self, asked: SplitMethod | None) -> SplitMethod:
        return asked or "stratified"

    def strata(self, coding: TargetCoding, raw: RawTargets) -> Array | None:
        return self.encode(coding, raw).strata

    def shortcut_splits(self, splits: Mapping[SplitName, Split]) -> list[Split]:
        """Return no splits, since a file's format or size cannot give away where objects lie."""
        return []

    def tiling(self, config: DataConfig, picture: Shape) -> Tiling:
        """Return the factor by which pictures are resized, and the default size of a tile."""
        return Tiling(config.zoom, usual_tile(zoomed_size(picture, config.zoom, picture)))

    def coding(
        self, config: DataConfig, sources: Sequence[RawTargets], reporter: Reporter
    ) -> TargetCoding:
        """Name the classes that have a box. A category that nobody has used is left out."""
        from cnnctl.data.masks.assembly import require_finished

        for raw in sources:
            require_finished([each.mask for each in raw.values[:, 0]], raw.origin)
        if config.positive is not None:
            raise InputError("does not apply to boxes; remove it", place="data.positive")
        if not _labels(sources[0]):
            raise sources[0].fault("has no boxes to learn from")
        found, renames = gather_labels(config, sources, _labels)
        names = in_natural_order(set().union(*found))
        return TargetCoding(task=self.task, names=names, renames=renames)

    def encode(self, coding: TargetCoding, raw: RawTargets) -> BoxTargets:
        pictures = raw.values[:, 0]
        renamed = [coding.renames.get(label, label) for label in _labels(raw)]
        ends = np.cumsum([len(each.boxes) for each in pictures])
        classes = np.split(label_indices(coding, renamed, raw), ends[:-1])
        boxes = (replace(p.boxes, classes=own) for p, own in zip(pictures, classes, strict=True))
        sizes = np.array([each.mask.size for each in pictures], np.int64)
        return BoxTargets(np.fromiter(boxes, object, len(pictures)), sizes)

    def describe(self, coding: TargetCoding, splits: Mapping[str, Targets]) -> Iterator[str]:
        counts = {
            name: boxes.counts(coding.outputs).sum(axis=0)
            for name, boxes in splits.items()
            if isinstance(boxes, BoxTargets)
        }
        train = zip(coding.names, counts["train"], strict=True)
        pairs = [f"{name} ({count:,})" for name, count in train]
        yield Status(f"training objects per class: {listing(pairs, 12)}")
        yield from missing_classes(coding.names, counts)


def _labels(raw: RawTargets) -> list[str]:
    """Return the label of every box in a source."""
    return [label for each in raw.values[:, 0] for label in each.labels]


def _rarest_classes(classes: list[list[int]]) -> Array:
    """Return the rarest class in each picture. One without objects goes with the commonest."""
    pictures = Counter(index for own in classes for index in set(own))
    commonest = max(sorted(pictures), key=pictures.__getitem__, default=0)
    rarest = [min(sorted(own), key=pictures.__getitem__, default=commonest) for own in classes]
    return np.array(rarest, np.int32)
