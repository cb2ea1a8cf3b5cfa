"""Many texts in Arrow's layout, so that no Python runs for each of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnctl.core.arrays import Array

if TYPE_CHECKING:
    from arro3.core import Array as ArrowArray

SPACE = ord(" ")
MAX_PADDING = 64
"""Further spaces only make a cell slower to read."""


@dataclass(frozen=True, eq=False)
class Cells:
    """Cell `i` is the UTF-8 of `data[offsets[i] : offsets[i + 1]]`, less the space around it."""

    data: bytes
    offsets: Array

    @staticmethod
    def of(texts: Sequence[str]) -> "Cells":
        from arro3.core import Array, DataType

        return Cells.from_arrow(Array(texts, DataType.string()))

    @staticmethod
    def from_arrow(strings: "ArrowArray") -> "Cells":
        """A null is an empty cell."""
        _, offsets, data = _buffers(strings)
        return Cells(bytes(data), np.frombuffer(bytes(offsets) or bytes(4), np.int32))

    @staticmethod
    def joined(parts: Sequence["Cells"]) -> "Cells":
        sizes = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        data = b"".join(part.data[part.offsets[0] : part.offsets[-1]] for part in parts)
        return Cells(data, np.cumsum(sizes, dtype=np.int32))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def between(self, start: int, stop: int) -> "Cells":
        return Cells(self.data, self.offsets[start : stop + 1])

    def take(self, indices: Array) -> "Cells":
        from arro3.core import Array

        return Cells.from_arrow(self._arrow().take(Array.from_numpy(indices)))

    def holds(self, character: str) -> bool:
        return self.data.find(character.encode(), self.offsets[0], self.offsets[-1]) >= 0

    def count(self, character: str) -> int:
        span = self.offsets[0], self.offsets[-1]
        return self.data.count(character.encode(), *span) if self.holds(character) else 0

    def text(self, index: int) -> str:
        return self.data[self.offsets[index] : self.offsets[index + 1]].decode().strip()

    def texts(self) -> list[str]:
        names, codes = self.distinct()
        return list(np.array(names, object)[codes])

    def distinct(self) -> tuple[list[str], Array]:
        """The texts in the order of their first cells, and each cell's index among them.

        A text comes twice if it has other space around it the second time.
        """
        from arro3.core import DataType, dictionary_dictionary, dictionary_indices

        coded = self._arrow().cast(DataType.dictionary(DataType.int32(), DataType.string()))
        names = list(map(str.strip, dictionary_dictionary(coded).to_numpy()))
        return names, dictionary_indices(coded).to_numpy()

    def are_blank(self) -> Array:
        blank = np.diff(self.offsets) == 0
        filled = np.flatnonzero(~blank)
        first = np.frombuffer(self.data, np.int8)[self.offsets[filled]]
        # Every kind of space starts with a control character or a byte beyond ASCII.
        if len(unsure := filled[first <= SPACE]):
            names, codes = self.take(unsure).distinct()
            blank[unsure] = np.array([not name for name in names])[codes]
        return np.asarray(blank)

    def translated(self, table: bytes) -> "Cells":
        start, stop = self.offsets[0], self.offsets[-1]
        return Cells(self.data[start:stop].translate(table), self.offsets - start)

    def trimmed(self) -> "Cells":
        """Without the spaces that align them, with which Arrow would read no number."""
        data = np.frombuffer(self.data, np.uint8)
        edges = (data.take(self.offsets - before, mode="clip") for before in (0, 1))
        if not self.holds(" ") or not any(SPACE in edge.tobytes() for edge in edges):
            return self
        # The pieces between these bounds are by turns a cell and the padding after it.
        bounds = np.repeat(self.offsets, 2)[1:-1]
        starts, stops = bounds[::2], bounds[1::2]
        for edge, inside, step in ((starts, 0, 1), (stops, -1, -1)):
            padded = np.flatnonzero(data.take(edge + inside, mode="clip") == SPACE)
            for _ in range(MAX_PADDING):
                padded = padded[starts[padded] < stops[padded]]
                if not len(padded := padded[data[edge[padded] + inside] == SPACE]):
                    break
                edge[padded] += step
        return Cells(self.data, bounds).take(np.arange(0, len(bounds), 2))

    def floats(self) -> Array:
        """NaN for an empty cell, and infinity for all else but numbers such as `-1.5e3`."""
        from arro3.core import DataType

        validity, numbers = _buffers(self._arrow().cast(DataType.float64()))
        values = np.frombuffer(numbers, np.float64).copy()
        if len(validity):
            bits = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
            unread = np.flatnonzero(bits[: len(self)] == 0)
            is_empty = self.offsets[unread] == self.offsets[unread + 1]
            values[unread] = np.where(is_empty, np.nan, np.inf)
        return values

    def _arrow(self) -> "ArrowArray":
        import nanoarrow
        from arro3.core import Array

        buffers = [None, self.offsets, self.data]
        return Array.from_arrow(
            nanoarrow.c_array_from_buffers(nanoarrow.string(), len(self), buffers)
        )


def _buffers(array: "ArrowArray") -> list[Any]:
    import nanoarrow

    return list(nanoarrow.c_array(array).view().buffers)
