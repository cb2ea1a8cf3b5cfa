"""Decoding many pictures on all cores, in order and in bounded memory.

A `PictureRule` gives the size and channels to decode to.
"""

import hashlib
import math
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError, RunError
from cnnctl.core.parallel import map_ahead, worker_count
from cnnctl.data.images.in_memory import PictureSource
from cnnctl.data.images.picture_files import reading
from cnnctl.data.images.pictures import PictureRule, decode
from cnnctl.data.images.raster import Level

FILES_WORTH_PROCESSES = 1000
"""Sets of this many files are decoded in processes, since the GIL slows threads on small files."""
MAX_CHUNK_BYTES = 1 << 19
MAX_CHUNK_FILES = 256
MIN_CHUNKS_PER_WORKER = 16


@dataclass(frozen=True)
class DecodedChunk:
    """The result for some consecutive pictures. Indices count from the first of all pictures."""

    indices: list[int]
    """The indices of the pictures that could be read."""
    pixels: Array
    """The pixels of the pictures that could be read."""
    file_hashes: list[int]
    """The hashes of their files, if hashes were asked for."""
    failures: dict[int, str]
    """Why each other picture failed."""
    levels: dict[int, Level]
    """The value range of each picture of more than 8 bits."""
    end: int
    """The index after the chunk's last picture."""


def decode_all(
    sources: Sequence[PictureSource], rule: PictureRule, with_hashes: bool = False
) -> Iterator[DecodedChunk]:
    """Decode pictures in chunks, a few for each core ahead of the caller."""
    workers = worker_count()
    even_share = len(sources) // (MIN_CHUNKS_PER_WORKER * workers)
    size = max(1, min(MAX_CHUNK_BYTES // math.prod(rule.shape), MAX_CHUNK_FILES, even_share))
    are_files = all(isinstance(source, str) for source in sources)
    executor = _executor(workers, are_files and len(sources) >= FILES_WORTH_PROCESSES)
    chunks = ((start, sources[start : start + size]) for start in range(0, len(sources), size))
    try:
        yield from map_ahead(partial(_decode_chunk, rule, with_hashes), chunks, executor)
    except BrokenExecutor as error:
        raise RunError("a process that decodes images died, perhaps for lack of memory") from error


def _decode_chunk(
    rule: PictureRule, with_hashes: bool, chunk: tuple[int, Sequence[PictureSource]]
) -> DecodedChunk:
    """Decode consecutive pictures, given with the index of the first, and record any failures."""
    start, sources = chunk
    pixels = np.empty((len(sources), *rule.shape), rule.dtype)
    indices: list[int] = []
    hashes = []
    failures = {}
    levels = {}
    for index, source in enumerate(sources, start):
        try:
            pixels[len(indices)], level = decode(source, rule)
            if with_hashes:
                hashes.append(_file_hash(source))
        except InputError as error:
            failures[index] = error.message
            continue
        indices.append(index)
        if level:
            levels[index] = level
    end = start + len(sources)
    return DecodedChunk(indices, pixels[: len(indices)], hashes, failures, levels, end)


def _file_hash(source: PictureSource) -> int:
    digest = hashlib.sha256()
    with reading(source) as file:
        while piece := file.read(1 << 16):
            digest.update(piece)
    return int.from_bytes(digest.digest()[:8], "little")


def _executor(workers: int, fork: bool) -> Executor:
    # Only forking starts processes without running the caller's script again, and it is safe only
    # on Linux.
    if fork and sys.platform == "linux" and workers > 1:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import current_process, get_context

        if not current_process().daemon:
            return ProcessPoolExecutor(workers, get_context("fork"), _follow_parent)
    return ThreadPoolExecutor(workers)


def _follow_parent() -> None:
    """Make a worker leave Ctrl-C to its parent, and exit when the parent does."""
    from multiprocessing import parent_process

    def exit_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The fork copied the parent's handler.
    threading.Thread(target=exit_with_parent, daemon=True).start()
