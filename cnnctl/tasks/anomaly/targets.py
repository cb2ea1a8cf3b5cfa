"""The targets of anomaly detection. A model's coding maps each label to good or to faulty."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Reporter, Status
from cnnctl.core.text import listing
from cnnctl.data.collection import Collection, SplitName
from cnnctl.data.config import DataConfig
from cnnctl.data.splits.split import Split
from cnnctl.data.target_reader import TargetReader
from cnnctl.data.targets import Questions, RawTargets, TargetCoding, Targets
from cnnctl.tasks.good_labels import FAULTY, GOOD, hinted_kind, says_good
from cnnctl.tasks.labels import gather_labels

if TYPE_CHECKING:
    from cnnctl.data.discover.manifest import Manifest

NO_FAULT = {"0", "false", "no", "negative"}
FAULT_FLAGS = {"true", "yes", "positive"}


@dataclass(frozen=True, eq=False)
class FaultTargets(Targets):
    """An int32 for each sample, which is 1 if it is faulty."""

    masks: Array | None = None
    """The paths of the masks that show where each picture's faults are."""

    @property
    def labels(self) -> Array:
        return self.values

    def questions(self, coding: TargetCoding) -> Questions:
        """Recast the labels as yes-or-no targets, for the check for spurious shortcuts."""
        return Questions(np.arange(len(self)), self.values, ["the good class", "the faulty class"])

    def texts(self, coding: TargetCoding) -> list[str]:
        return [FAULTY if is_faulty else GOOD for is_faulty in self.values.tolist()]


class FaultReader(TargetReader):
    """Reads labels, of which some mean good and all others a fault."""

    task = "anomaly"
    annotations = ("labels", "nothing")
    use_of_labels = "; as --target it keeps faulty rows out of training"

    def without_targets(self, found: Collection, advice: str, reporter: Reporter) -> Collection:
        reporter.status(f"{found.inputs}: has no labels, so every sample counts as {GOOD}")
        return replace(found, targets=RawTargets(np.full((len(found), 1), GOOD), str(found.inputs)))

    def for_writing(self, manifest: "Manifest", source: Mapping[str, Any]) -> "Manifest":
        """Return the list of pictures to save, with the unlabelled ones marked as good."""
        rows = [row._replace(label=row.label or GOOD) for row in manifest.rows]
        return replace(manifest, rows=rows)

    def coding(
        self, config: DataConfig, sources: Sequence[RawTargets], reporter: Reporter
    ) -> TargetCoding:
        return TargetCoding(task=self.task, renames=judge_labels(config, sources))

    def encode(self, coding: TargetCoding, raw: RawTargets) -> Targets:
        labels, codes = raw.labels({})
        are_faulty = [_judge(coding.renames, label) == FAULTY for label in labels]
        return FaultTargets(np.array(are_faulty, np.int32)[codes], raw.masks)

    def learnable(self, coding: TargetCoding, raw: RawTargets) -> Array:
        """Flag the good samples, which are the only ones to be trained on."""
        return np.asarray(self.encode(coding, raw).values == 0)

    def describe(self, coding: TargetCoding, splits: Mapping[str, Targets]) -> Iterator[str]:
        good = [label for label, kind in coding.renames.items() if kind == GOOD]
        if good != [GOOD]:
            yield (
                f"taken as good: {listing(good, 12)}; any other label is a fault, "
                f'unless data.labels renames it to "{GOOD}"'
            )
        for name, targets in splits.items():
            if faulty := int(targets.values.sum()):
                yield Status(f"{name} part: {len(targets) - faulty:,} good, {faulty:,} faulty")

    def shortcut_splits(self, splits: Mapping[SplitName, Split]) -> list[Split]:
        """Training sees no faults, so the test split is examined if it shows good samples too."""
        test = splits.get("test")
        return [test] if test and not test.targets.values.all() else list(splits.values())


def judge_labels(config: DataConfig, sources: Sequence[RawTargets]) -> dict[str, str]:
    """Map every label of the sources to `GOOD` or `FAULTY`. The first source is the training one.

    The model stores the result, so that a label means the same in every later file.
    """
    every = [label for raw in sources for label in raw.labels({})[0]]
    renames = gather_labels(config, sources[:1], lambda _: every)[1]
    names = {label: label for label in sources[0].labels({})[0]} | renames
    good = set(filter(says_good, names.values()))
    if good.isdisjoint(sources[0].labels(renames)[0]):
        good.update(_presumed_good(sources[0], renames))
    judged = {label: GOOD if name in good else FAULTY for label, name in names.items()}
    return judged | {label: _judge(judged, label) for label in every}


def _presumed_good(training: RawTargets, renames: dict[str, str]) -> list[str]:
    """Return the labels to take as good when none of the training labels says that it is.

    Folders may be batches or products, so all of them count. A column of labels is there to mark
    the faults, so only its commonest label does.
    """
    names, codes = training.labels(renames)
    are_flags = len(names) == 2 and any(name.lower() in NO_FAULT for name in names)
    are_folders = Path(training.origin).is_dir() and not are_flags
    usual = names if are_folders else [names[np.bincount(codes).argmax()]]
    return [name for name in usual if hinted_kind(name) != FAULTY] or usual


def _judge(judged: dict[str, str], label: str) -> str:
    """Judge a new label by its own name. A `0` or `no` is good, unless a `1` or `yes` is."""
    if label in judged:
        return judged[label]
    good = {name.lower() for name, kind in judged.items() if kind == GOOD} - NO_FAULT
    is_reversed = any(name in FAULT_FLAGS or name.lstrip("-").isdecimal() for name in good)
    return GOOD if says_good(label) or (label.lower() in NO_FAULT and not is_reversed) else FAULTY
