"""What loading must know of a run that is being resumed, to give it the same data again."""

from dataclasses import dataclass

from cnnctl.core.arrays import Array
from cnnctl.data.preprocessing import Preprocessing


@dataclass(frozen=True, eq=False)
class ResumedRun:
    """How a run had its data when it began."""

    first_format: int
    """The file format of the release that began the run. Later checkpoints carry it on."""
    preprocessing: Preprocessing
    """The one that its checkpoint stores. For a fold that has not begun, it is the first fold's."""
    splits: Array
    """The split of each sample as an index into `SPLIT_NAMES`, with the training source first.

    It is empty if the run folder does not record it."""

    @property
    def is_split_by_position(self) -> bool:
        """Formats 1 and 2 shuffled the samples by their positions, and not by their content."""
        return self.first_format < 3
