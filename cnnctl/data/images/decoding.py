"""Decoding many image files on all cores, in order and in bounded memory."""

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
TASK_BYTES = 1 << 19


@dataclass(frozen=True)
class Decoded:
    """The outcome for some consecutive files."""

    pixels: Array
    """One picture for each file that could be read."""
    failures: dict[int, str]
    """What is wrong with each of the others, by its index among all files."""
    indices: list[int]
    end: int
    """The index after the last of these files."""
    levels: dict[int, Level]
    """Of the files that hold more than 8 bits, by the same index."""
    file_hashes: list[int]
    """A hash of the bytes of each file that could be read, if they were asked for."""


def decode_all(
    paths: Sequence[PictureSource], rule: PictureRule, may_fork: bool, with_hashes: bool = False
) -> Iterator[Decoded]:
    """Decode ahead of the caller by a few tasks per core."""
    workers = worker_count()
    size = max(1, min(TASK_BYTES // math.prod(rule.shape), len(paths) // (16 * workers), 256))
    executor = _executor(workers, may_fork and len(paths) >= FILES_WORTH_PROCESSES)
    tasks = ((paths[start : start + size], start) for start in range(0, len(paths), size))
    try:
        yield from map_ahead(partial(_decode_some, rule, with_hashes), tasks, executor)
    except BrokenExecutor as error:
        raise RunError("a process that decodes images died, perhaps for lack of memory") from error


def _decode_some(
    rule: PictureRule, with_hashes: bool, task: tuple[Sequence[PictureSource], int]
) -> Decoded:
    paths, start = task
    pixels = np.empty((len(paths), *rule.shape), rule.dtype)
    failures: dict[int, str] = {}
    levels: dict[int, Level] = {}
    hashes: list[int] = []
    for index, path in enumerate(paths):
        try:
            pixels[index - len(failures)], level = decode(path, rule)
            if with_hashes:
                hashes.append(file_hash(path))
            if level:
                levels[start + index] = level
        except InputError as error:
            failures[start + index] = error.message
    pixels = pixels[: len(paths) - len(failures)]
    indices = [i for i in range(start, start + len(paths)) if i not in failures]
    return Decoded(pixels, failures, indices, start + len(paths), levels, hashes)


def file_hash(source: PictureSource) -> int:
    """Return a 64-bit hash of an image file's bytes."""
    digest = hashlib.sha256()
    with reading(source) as file:
        while piece := file.read(1 << 16):
            digest.update(piece)
    return int.from_bytes(digest.digest()[:8], "little")


def _executor(workers: int, fork: bool) -> Executor:
    # Threads share out large pictures, but tiny ones spend their time holding Python's lock.
    # Only forking starts processes without running the caller's script again, and only on Linux
    # is it safe.
    if fork and sys.platform == "linux" and workers > 1:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import current_process, get_context

        if not current_process().daemon:
            return ProcessPoolExecutor(workers, get_context("fork"), _follow_parent)
    return ThreadPoolExecutor(workers)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does, however it ends."""

    from multiprocessing import parent_process

    def wait() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # not the handler that came with the fork
    threading.Thread(target=wait, daemon=True).start()
