"""The training history: every sample that a model's earlier runs used, and the split it was in.

It keeps a later run or evaluation from testing on samples that the weights have seen. Samples are
known by their `Fingerprints`, which are hashes and thumbnails.
"""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.leaks.fingerprints import Fingerprints, plain_fingerprints
from cnnctl.data.preprocessing import Preprocessing

TRAINED, VALIDATED, TESTED, NEW = range(4)
"""The splits are numbered as in `SPLIT_NAMES`. A sample that was in several keeps the lowest."""


@dataclass(frozen=True, eq=False)
class TrainingHistory:
    """The samples of the runs that made a model's weights, the last run's first."""

    fingerprints: Fingerprints = field(
        default_factory=lambda: plain_fingerprints(np.zeros(0, np.uint64))
    )
    splits: Array = field(default_factory=lambda: np.zeros(0, np.uint8))
    inherited: int = 0
    """This many samples at the end come from the runs before the last."""
    gap: str | None = None
    """Why the history is incomplete, or None if it is complete."""
    guards_groups: bool = True
    """If set, groups are looked for, and training on a sample leaks its whole group."""
    group_pattern: str | None = None
    group_column: str | None = None
    """The training data's groups came from this pattern or column. Later data uses them too."""

    @cached_property
    def name(self) -> str:
        """A digest of the history.

        A model stores it, to recognise the history in its run folder.
        """
        return hashlib.sha256(
            self.fingerprints.cells.tobytes() + self.splits.tobytes()
        ).hexdigest()[:32]

    def before_last_run(self) -> "TrainingHistory":
        """Return the history that the last run started from."""
        return self._select(slice(len(self.splits) - self.inherited, None))

    def without_repeats(self) -> "TrainingHistory":
        """Keep one entry for each sample, so that a long chain of runs does not pile them up."""
        by_split = np.argsort(self.splits, kind="stable")
        kept = by_split[np.unique(self.fingerprints.cells[by_split], return_index=True)[1]]
        return self._select(kept)

    def _select(self, rows: Array | slice) -> "TrainingHistory":
        return replace(
            self, fingerprints=self.fingerprints.select(rows), splits=self.splits[rows], inherited=0
        )


@dataclass(frozen=True, eq=False)
class ResumedRun:
    """What a resumed run must keep from its start: its preprocessing and its splits."""

    first_format: int
    """The file format of the release that began the run. Later checkpoints carry it on."""
    preprocessing: Preprocessing
    """The preprocessing in the checkpoint or, for a fold that has not begun, the first fold's."""
    splits: Array
    """The split of each sample as an index into `SPLIT_NAMES`, with the training source first.

    It is empty if the run folder does not record it."""

    @property
    def is_split_by_position(self) -> bool:
        """Whether the run began in format 1 or 2, which split by position and not by content."""
        return self.first_format < 3
