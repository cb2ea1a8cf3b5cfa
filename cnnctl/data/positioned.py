"""Reading from given places in a file that others may be reading or writing too."""

import io
import threading
from collections.abc import Sequence
from typing import IO

_seeking = threading.Lock()
"""A file has one position for all threads and for all copies of its descriptor."""


def read_at(file: IO[bytes], starts: Sequence[int], length: int) -> bytearray:
    """Read `length` bytes from each start, bypassing buffers. Fewer come back if the file ends."""
    data, done = bytearray(len(starts) * length), 0
    with _seeking, io.FileIO(file.fileno(), closefd=False) as raw, memoryview(data) as view:
        position = raw.tell()
        try:
            for start in starts:
                raw.seek(start)
                end = done + length
                while done < end and (count := raw.readinto(view[done:end])):
                    done += count
                if done < end:
                    break
        finally:
            raw.seek(position)
    return data if done == len(data) else data[:done]
