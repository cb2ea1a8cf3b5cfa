"""The means that fill in a table's missing numbers."""

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.tables.formats.base import TableFile

RUN_CELLS = 8_000


class Means:
    """Adds rows in runs of lines, so that not even the last bit depends on where blocks end.

    A checkpoint stores a hash of the filled samples, so the runs are fixed.
    """

    def __init__(self, file: TableFile, columns: int) -> None:
        rows = RUN_CELLS // file.padded_width
        self._first_line, self._rows = max(file.heading_line, 1), max(16, rows, min(8 * rows, 128))
        self._counts, self._totals = np.zeros((2, columns))
        self._run, self._values = 0, np.zeros((0, columns))

    def add(self, lines: Array, values: Array) -> None:
        runs, starts = np.unique((lines - self._first_line) // self._rows, return_index=True)
        for run, rows in zip(runs.tolist(), np.split(values, starts[1:]), strict=False):
            if run != self._run:
                self._close()
            self._run = run
            self._values = np.concatenate([self._values, rows]) if len(self._values) else rows

    def result(self) -> Array:
        """NaN for a column without a number."""
        self._close()
        return np.asarray(self._totals / np.where(self._counts, self._counts, np.nan))

    def _close(self) -> None:
        values = np.ascontiguousarray(self._values)
        if (known := np.isfinite(values)).all():
            self._counts += len(values)
            self._totals += values.sum(axis=0)
        else:
            self._counts += known.sum(axis=0)
            self._totals += values.sum(axis=0, where=known)
        self._values = values[:0]
