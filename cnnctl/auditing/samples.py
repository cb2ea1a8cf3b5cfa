"""Every sample of every part as one numbered set, loaded past the faults that stop training."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cnnctl.auditing.backbones import photo_side
from cnnctl.auditing.masks import UncodedMasks
from cnnctl.auditing.screening import Screen, in_part
from cnnctl.config.whole import Config
from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter, Skipped, Status
from cnnctl.data.archives import naming_archives
from cnnctl.data.collection import SPLIT_NAMES, SplitName
from cnnctl.data.config import DataConfig
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.survey import survey_images
from cnnctl.data.leaks.refusal import refuse_leaks
from cnnctl.data.loading import load_dataset
from cnnctl.data.opening import Opened, open_source
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.splits.assignment import with_defaults
from cnnctl.data.splits.split import Split
from cnnctl.data.targets import Targets
from cnnctl.figures.thumbnails import is_picture
from cnnctl.inference.postprocessing import Postprocessing
from cnnctl.init.pretrained import PHOTO_SIDE, are_ordinary
from cnnctl.tasks.base import Task


@dataclass(frozen=True)
class Samples:
    """A sample's number counts through the parts in order."""

    task: Task
    postprocessing: Postprocessing
    parts: dict[SplitName, Split]
    """As the data gives them. What training would split is all in the first."""
    copies: Array
    """Equal for a sample and its copies."""
    unreadable: dict[str, str]
    remarks: list[str]
    """What loading found that the user should know."""

    def __len__(self) -> int:
        return len(self.copies)

    @property
    def form(self) -> Preprocessing:
        return self.postprocessing.preprocessing

    @property
    def are_rows(self) -> bool:
        """Neither pictures nor signals."""
        return len(self.form.shape) == 1 and not is_picture(self.form)

    @cached_property
    def group_ids(self) -> Array:
        """Equal for samples that must not vouch for each other: copies, and those of one group."""
        return np.concatenate([part.group_ids for part in self.parts.values()])

    @cached_property
    def targets(self) -> Array:
        return np.concatenate([part.targets.values for part in self.parts.values()])

    @cached_property
    def roles(self) -> list[SplitName]:
        return [role for role, part in self.parts.items() for _ in range(len(part))]

    def name(self, number: int) -> str:
        """A file, `line 7` of a table or `row 5` of an array; `test row 5` in another part."""
        role, row = self._place(number)
        name = self.parts[role].all_names[row]
        if self.form.resize and not isinstance(name, int):
            return naming_archives(str(name))
        return in_part(role, f"row {name}" if isinstance(name, int) else str(name))

    def take(self, number: int) -> Array:
        role, row = self._place(number)
        return np.asarray(self.parts[role].take(slice(row, row + 1))[0])

    def chunks(self) -> Iterator[Array]:
        return (chunk for part in self.parts.values() for chunk in part.store.chunks())

    def _place(self, number: int) -> tuple[SplitName, int]:
        for role, part in self.parts.items():
            if number < len(part):
                return role, number
            number -= len(part)
        raise IndexError(number)


def load_samples(config: Config, data: DataConfig, reporter: Reporter) -> Samples:
    task = config.kind
    reader = UncodedMasks() if task.takes_masks else task.targets
    quiet, tolerant = Screen(data, reporter), _tolerant(data, task.takes_masks)
    opened = open_source(tolerant.train, reader, Screen(data, reporter), None, True, data.cache)
    shape = _shape(config, opened)
    dataset = load_dataset(
        tolerant, reader, shape, reporter=quiet, screen=quiet.sound, lists_copies=True
    )
    found = zip(SPLIT_NAMES, (dataset.train, dataset.validation, dataset.test), strict=True)
    # Whole stores, since training on good samples alone leaves the faulty ones out.
    parts = {
        role: replace(part, rows=np.arange(part.store.count, dtype=np.int32))
        for role, part in found
        if part
    }
    parts |= {role: replace(parts[role], all_names=at.tolist()) for role, at in quiet.rows.items()}
    skipped = [line for line in quiet.lines if isinstance(line, Skipped)]
    files = {
        naming_archives(path): fault for line in skipped for path, fault in line.faults.items()
    }
    targets: dict[str, Targets] = {role: part.targets for role, part in parts.items()}
    lines = [*quiet.lines, *reader.describe(dataset.preprocessing.targets, targets)]
    remarks = [line for line in lines if not isinstance(line, Skipped | Status)]
    return Samples(
        task,
        task.postprocessing(dataset.preprocessing),
        parts,
        np.concatenate([dataset.copies[role] for role in parts]),
        files | quiet.faults,
        [*_refusals(config, data, opened), *remarks],
    )


def _tolerant(data: DataConfig, has_masks: bool) -> DataConfig:
    """With nothing split off or refused."""
    sources = {
        role: source.model_copy(update={"missing_targets": "drop"})
        for role in SPLIT_NAMES
        if (source := getattr(data, role)) and source.missing_targets == "stop" and not has_masks
    }
    whole = {"train_rate": 1.0, "validation_rate": None, "folds": None, "split": None}
    allowed = ["serial", "shortcuts", *{"groups"}.intersection(data.allow_leaks)]
    lenient = {"skip_unreadable": True, "allow_leaks": allowed, "normalize": "standard"}
    return data.model_copy(update=sources | whole | lenient)


def _shape(config: Config, opened: Opened) -> Shape | None:
    """Pictures are looked at in the size that suits the audit, whatever the network takes."""
    inputs, network = opened.parts["train"].inputs, config.network
    if not isinstance(inputs, ImageFiles):
        return tuple(network.input) if network.input and not network.pretrained else None
    found = survey_images(inputs)
    if config.kind.takes_masks or min(found.shape[:2]) < PHOTO_SIDE or not are_ordinary(found):
        return None
    side = photo_side(sum(map(len, opened.parts.values())))
    return (side, side, 3)


def _refusals(config: Config, data: DataConfig, opened: Opened) -> Iterator[str]:
    """The leaks of a table at which training would stop."""
    if not (opened.table and opened.layout):
        return
    has_groups = opened.parts["train"].groups is not None
    given = [role for role in SPLIT_NAMES if role in opened.parts or getattr(data, role)]
    try:
        filled = with_defaults(
            data, config.kind.targets, given, has_groups, config.training.needs_validation
        )
        refuse_leaks(filled, opened.table, opened.layout, has_groups)
    except InputError as error:
        yield f"train would refuse this: {error}"
