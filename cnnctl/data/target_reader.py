"""The interface through which loading reads and encodes a task's targets.

A source is the config's entry for a data file or folder, and a manifest lists its pictures with
their labels and masks. A coding (`TargetCoding`) says what the network's outputs mean, such as the
class names.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.collection import Annotation, Collection, SplitName
from cnnctl.data.config import DataConfig, SourceConfig, Zoom
from cnnctl.data.images.in_memory import save_labels
from cnnctl.data.splits.split import Split
from cnnctl.data.tables.source import TargetCells
from cnnctl.data.targets import RawTargets, TargetCoding, Targets

if TYPE_CHECKING:  # Prediction starts without importing discovery.
    from cnnctl.data.discover.manifest import Manifest, Samples

SplitMethod = Literal["stratified", "random", "ordered", "group"]
SavedSource = tuple[Path, Path | None, dict[str, Any]]
"""The inputs, the targets if they lie apart, and the other keys of a source."""


class Tiling(NamedTuple):
    """The factor by which pictures are resized, and the default height and width of a tile."""

    zoom: Zoom
    tile: Shape


class TargetReader:
    """Reads, encodes and describes one task's targets. The defaults suit targets in a table."""

    task: ClassVar[str]
    """The name of the task."""
    annotations: ClassVar[tuple[Annotation, ...]] = ("labels",)
    """The kinds of annotation that a source may have for this task."""
    cells: TargetCells | None = TargetCells()
    """How a table's reader is to read the target columns; with None it skips them."""
    source_key: ClassVar[str] = "targets"
    """The key of a source that names a separate file or folder of targets."""
    use_of_labels: ClassVar[str] = ""
    """What `init` adds when it finds a column of labels that the user has not named."""

    def listing_faults(self, faults: list[InputError]) -> Self:
        """Return a reader that adds a table's unreadable targets to `faults`, and goes on."""
        reader = copy(self)
        reader.cells = self.cells and replace(self.cells, faults=faults)
        return reader

    def checked(self, source: SourceConfig) -> SourceConfig:
        """Return a source as this task reads it, and refuse keys that do not suit the task."""
        if source.masks:
            message = f'{self.task} takes no masks; set "task": "segmentation", or remove them'
            raise InputError(message, file=source.masks)
        return source

    def collect(
        self, samples: "Samples", source: SourceConfig, skip_unreadable: bool, reporter: Reporter
    ) -> Collection:
        """Return the pictures of one split of a manifest, with their targets and groups."""
        return Collection(samples.images, samples.labels(), samples.groups())

    def for_writing(self, manifest: "Manifest", source: Mapping[str, Any]) -> "Manifest":
        """Return the manifest of a `source` in the form that reads back as this task's."""
        return manifest

    def without_targets(self, found: Collection, advice: str, reporter: Reporter) -> Collection:
        """Refuse samples that have no targets, or else return them as this task takes them."""
        raise InputError(f"has no targets; {advice}", file=str(found.inputs))

    def source_for(self, folder: Path, count: int, targets: Any, names: list[str]) -> SavedSource:
        """Save the targets that Python gave for the `count` pictures in a temporary folder."""
        table, keys = save_labels(folder, count, targets, names)
        return table, None, keys

    def split_method(self, asked: SplitMethod | None) -> SplitMethod:
        """Return how samples without groups or times are split, refusing what cannot be done."""
        if asked == "stratified":
            raise InputError(f'needs classes; for {self.task} use "random"', place="data.split")
        return asked or "random"

    def tiling(self, config: DataConfig, picture: Shape) -> Tiling | None:
        """Return how pictures of this size are tiled, or None if they are resized whole."""
        return None

    def coding(
        self, config: DataConfig, sources: Sequence[RawTargets], reporter: Reporter
    ) -> TargetCoding:
        """Decide what the outputs mean, given every source's targets, the training ones first."""
        return TargetCoding(task=self.task)

    def resumed_coding(self, stored: TargetCoding) -> TargetCoding | None:
        """Return the coding that a resumed run keeps, or None to have it decided again."""
        return None

    def widened(self, coding: TargetCoding, raw: RawTargets) -> TargetCoding:
        """Return the coding with any classes appended that these targets have and it lacks."""
        return coding

    def measure(self, coding: TargetCoding, raw: RawTargets, training: Array) -> TargetCoding:
        """Complete the coding with statistics of the `training` rows."""
        return coding

    def encode(self, coding: TargetCoding, raw: RawTargets) -> Targets:
        """Turn a source's targets into those that the network learns."""
        return Targets.empty(len(raw.values))

    def strata(self, coding: TargetCoding, raw: RawTargets) -> Array | None:
        """Return the class of each sample that a split should be stratified by, if there is one."""
        return None

    def learnable(self, coding: TargetCoding, raw: RawTargets) -> Array | None:
        """Flag the samples that may be trained on, or return None if all may."""
        return None

    def describe(self, coding: TargetCoding, splits: Mapping[str, Targets]) -> Iterable[str]:
        """Return the lines on each split's targets that are shown before training."""
        return ()

    def shortcut_splits(self, splits: Mapping[SplitName, Split]) -> list[Split]:
        """Return the splits to search for inputs that give the target away: all but the test."""
        return [split for name, split in splits.items() if name != "test"]
