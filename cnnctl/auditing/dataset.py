"""Loading all samples for `audit` as one numbered set, despite faults that would stop training."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cnnctl.auditing.pictures import affordable_side
from cnnctl.auditing.screening import Screen, qualified
from cnnctl.config.whole import Config
from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter, Skipped, Status
from cnnctl.data.archives import naming_archives
from cnnctl.data.collection import SPLIT_NAMES, SplitName
from cnnctl.data.config import DataConfig
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.image_sets import survey_images
from cnnctl.data.leaks.refusal import refuse_leaks
from cnnctl.data.loading import load_dataset
from cnnctl.data.opening import OpenedSource, open_source
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.splits.assignment import with_defaults
from cnnctl.data.splits.split import Split
from cnnctl.data.targets import Targets
from cnnctl.figures.thumbnails import is_picture
from cnnctl.tasks.label_checks.base import LabelCheck
from cnnctl.tasks.recipes.backbones import EFFICIENTNET, PHOTO_SIDE, are_ordinary


@dataclass(frozen=True)
class AuditedData:
    """Every readable sample. A sample's index counts through the splits in order."""

    check: LabelCheck
    preprocessing: Preprocessing
    splits: dict[SplitName, Split]
    """The splits that the data comes in. What training would divide is all in the first."""
    copy_ids: Array
    """An id for each sample, which it shares with its copies."""
    unreadable: dict[str, str]
    """What is wrong with each sample that was left out, by its name."""
    remarks: list[str]
    """What loading found that the user should know."""

    def __len__(self) -> int:
        return len(self.copy_ids)

    @property
    def are_rows(self) -> bool:
        """Whether the samples are rows of values, and neither pictures nor signals."""
        return len(self.preprocessing.shape) == 1 and not is_picture(self.preprocessing)

    @property
    def can_be_relabelled(self) -> bool:
        """Whether the samples are picture files with one class each, as `label` takes them."""
        return bool(self.preprocessing.resize) and isinstance(self.label(0), str)

    @cached_property
    def group_ids(self) -> Array:
        """An id for each sample, which it shares with its copies and the members of its group."""
        return np.concatenate([split.group_ids for split in self.splits.values()])

    @cached_property
    def targets(self) -> Array:
        return np.concatenate([split.targets.values for split in self.splits.values()])

    @cached_property
    def split_names(self) -> list[SplitName]:
        """The name of each sample's split."""
        return [name for name, split in self.splits.items() for _ in range(len(split))]

    def name(self, index: int) -> str:
        """Return a sample's path, or a name such as `line 7`, `row 5` or `test row 5`."""
        split, row = self._locate(index)
        name = self.splits[split].all_names[row]
        if self.preprocessing.resize and not isinstance(name, int):
            return naming_archives(str(name))
        return qualified(split, f"row {name}" if isinstance(name, int) else str(name))

    def label(self, index: int) -> object:
        """Return a sample's target as `--json` shows it."""
        return self.check.label(self.targets[index], self.preprocessing.targets)

    def take(self, index: int) -> Array:
        """Return one sample in stored units."""
        split, row = self._locate(index)
        return np.asarray(self.splits[split].take(slice(row, row + 1))[0])

    def chunks(self) -> Iterator[Array]:
        """Yield all samples in order, some at a time."""
        return (chunk for split in self.splits.values() for chunk in split.store.chunks())

    def _locate(self, index: int) -> tuple[SplitName, int]:
        """Return a sample's split, and its row there."""
        for name, split in self.splits.items():
            if index < len(split):
                return name, index
            index -= len(split)
        raise IndexError(index)


def load_for_audit(config: Config, data: DataConfig, reporter: Reporter) -> AuditedData:
    """Load the config's `data`, and note what had to be left out."""
    check = config.task_object.label_check()
    tolerant = _tolerant(data, check)
    screen = Screen(data)
    reader = check.reader.listing_faults(screen.target_faults)
    opened = open_source(tolerant.train, reader, Reporter(reporter), None, True, data.cache)
    shape = _input_shape(config, check, opened)
    notices = Reporter(progress_to=reporter)
    loaded = load_dataset(
        tolerant, reader, shape, reporter=notices, screen=screen.without_faults, lists_copies=True
    )
    splits = {}
    for name in SPLIT_NAMES:
        if split := getattr(loaded, name):
            # The whole store is taken, since a task may train on only some of its samples.
            rows = np.arange(split.store.count, dtype=np.int32)
            names = screen.kept_rows.get(name, split.all_names)
            splits[name] = replace(split, rows=rows, all_names=names)
    skipped = [line.faults for line in notices.lines if isinstance(line, Skipped)]
    files = {naming_archives(path): fault for faults in skipped for path, fault in faults.items()}
    targets: dict[str, Targets] = {name: split.targets for name, split in splits.items()}
    lines = [*notices.lines, *reader.describe(loaded.preprocessing.targets, targets)]
    remarks = [line for line in lines if not isinstance(line, Skipped | Status)]
    return AuditedData(
        check,
        loaded.preprocessing,
        splits,
        copy_ids=np.concatenate([loaded.copies[name] for name in splits]),
        unreadable=files | screen.faults(),
        remarks=list(map(naming_archives, [*_refused_leaks(config, data, opened), *remarks])),
    )


def _tolerant(data: DataConfig, check: LabelCheck) -> DataConfig:
    """Return settings under which nothing is split off, and no sample or leak stops loading."""
    sources = {name: check.tolerant(each) for name in SPLIT_NAMES if (each := getattr(data, name))}
    whole = {"train_rate": 1.0, "validation_rate": None, "folds": None, "split": None}
    allowed = ["serial", "shortcuts", *{"groups"}.intersection(data.allow_leaks)]
    lenient = {"skip_unreadable": True, "allow_leaks": allowed, "normalize": "standard"}
    return data.model_copy(update=sources | whole | lenient)


def _input_shape(config: Config, check: LabelCheck, opened: OpenedSource) -> Shape | None:
    """Return the shape to load samples in. For photos it suits the audit, not the network."""
    inputs = opened.splits["train"].inputs
    network = config.network
    if not isinstance(inputs, ImageFiles):
        return tuple(network.input) if network.input and not network.pretrained else None
    survey = survey_images(inputs)
    if min(survey.shape[:2]) < PHOTO_SIDE or not are_ordinary(survey):
        return None
    side = affordable_side(EFFICIENTNET, sum(map(len, opened.splits.values())))
    return check.photo_shape((side, side, 3))


def _refused_leaks(config: Config, data: DataConfig, opened: OpenedSource) -> Iterator[str]:
    """Yield a remark on the leak in a table at which training would stop, if there is one."""
    if not (opened.table and opened.layout):
        return
    has_groups = opened.splits["train"].groups is not None
    given = [name for name in SPLIT_NAMES if name in opened.splits or getattr(data, name)]
    try:
        filled = with_defaults(
            data, config.task_object.targets, given, has_groups, config.training.needs_validation
        )
        refuse_leaks(filled, opened.table, opened.layout, has_groups, "test" in given)
    except InputError as error:
        yield f"train would refuse this: {error}"
