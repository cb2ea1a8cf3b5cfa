"""Shares work among the cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

from cnnctl.core.machine import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_WORKERS = 32

_limit = MAX_WORKERS


def limit_workers(threads: int | None) -> None:
    """Set how many workers this process may use from now on. None allows one on every core."""
    global _limit
    _limit = min(threads or MAX_WORKERS, MAX_WORKERS)


def worker_count() -> int:
    return min(usable_cores(), _limit)


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], executor: Executor | None = None
) -> Iterator[Result]:
    """Yield `function(item)` in order, while threads or `executor` work a few items ahead."""
    workers = worker_count()
    if workers == 1:
        yield from map(function, items)
        return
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
