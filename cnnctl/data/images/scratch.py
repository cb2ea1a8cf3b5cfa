"""Arrays in temporary files, for decoders that can fill nothing but a whole picture."""

import math
import mmap
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import RunError

WRITTEN_BYTES = 1 << 20
PAUSE_SECONDS = 0.005


class Scratch:
    """A mapped page counts as memory until it is dropped, which leaves its content in the file.

    The files have no names, and vanish with their last array.
    """

    def __init__(self) -> None:
        self._maps: list[mmap.mmap] = []

    def array(self, shape: Shape, dtype: DTypeLike) -> Array:
        count = math.prod(shape)
        size = count * np.dtype(dtype).itemsize
        try:
            with tempfile.TemporaryFile() as file:
                # Written out, since a disk that fills up beneath a map kills the process.
                for _ in range(0, size, WRITTEN_BYTES):
                    file.write(bytes(WRITTEN_BYTES))
                file.flush()
                return np.frombuffer(self.map(file, mmap.ACCESS_WRITE), dtype, count).reshape(shape)
        except OSError as error:
            raise RunError(
                f"cannot hold a decoded picture of {size / 1e6:,.0f} MB: {error.strerror}; set "
                "TMPDIR to a folder with room",
                file=tempfile.gettempdir(),
            ) from error

    def map(self, file: IO[bytes], access: int = mmap.ACCESS_READ) -> mmap.mmap:
        self._maps.append(mmap.mmap(file.fileno(), 0, access=access))
        return self._maps[-1]

    def drop_pages(self) -> None:
        if sys.platform != "win32":  # which drops them by itself once memory is short
            for each in list(self._maps):
                each.madvise(mmap.MADV_DONTNEED)

    def fill(self, decode: Callable[[], object]) -> None:
        """Run a decoder, and keep dropping the pages that it has written."""
        with ThreadPoolExecutor(1) as pool:
            decoding = pool.submit(decode)
            while not wait([decoding], PAUSE_SECONDS).done:
                self.drop_pages()
        self.drop_pages()
        decoding.result()
