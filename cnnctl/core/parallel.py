"""Shares work among the cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

from cnnctl.core.machine import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_WORKERS = 32


def worker_count() -> int:
    return min(usable_cores(), MAX_WORKERS)


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], executor: Executor | None = None
) -> Iterator[Result]:
    """Yield `function(item)` in order, while threads or `executor` work a few items ahead."""
    workers = worker_count()
    executor = executor or ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
