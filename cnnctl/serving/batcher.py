"""Running the samples of concurrent requests together.

Nothing waits for company: a batch is whatever has come while the one before it ran.
"""

import asyncio
import threading
from contextlib import suppress
from itertools import islice
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from cnnctl.data.stream import Batch
from cnnctl.serving.answerer import Answerer, Row


class Job(NamedTuple):
    batch: Batch
    probabilities: bool
    result: asyncio.Future[list[Row]]


Outcomes = list[tuple[Job, list[Row] | Exception]]


class Batcher:
    def __init__(self, answerer: Answerer) -> None:
        self._answerer, self._jobs = answerer, SimpleQueue[Job | None]()
        threading.Thread(target=self._work, name="cnnctl batches", daemon=True).start()

    def answer(self, batch: Batch, probabilities: bool) -> asyncio.Future[list[Row]]:
        self._jobs.put(job := Job(batch, probabilities, asyncio.get_running_loop().create_future()))
        return job.result

    def close(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        while jobs := self._next_jobs():
            alike: dict[object, list[Job]] = {}
            for job in jobs:
                alike.setdefault((job.batch.samples.dtype, job.probabilities), []).append(job)
            for group in alike.values():
                with suppress(RuntimeError):  # the loop has closed, on a second Ctrl-C
                    group[0].result.get_loop().call_soon_threadsafe(_settle, self._run(group))

    def _next_jobs(self) -> list[Job]:
        """Empty once it is closed."""
        jobs, rows = list[Job](), 0
        while not jobs or (rows < self._answerer.most_rows and not self._jobs.empty()):
            if (job := self._jobs.get()) is None:
                return []
            jobs.append(job)
            rows += len(job.batch.names)
        return jobs

    def _run(self, jobs: list[Job]) -> Outcomes:
        try:
            names = [str(name) for job in jobs for name in job.batch.names]
            whole = Batch(np.concatenate([job.batch.samples for job in jobs]), names)
            rows = iter(self._answerer.answer(whole, jobs[0].probabilities))
            return [(job, list(islice(rows, len(job.batch.names)))) for job in jobs]
        except Exception as error:
            if len(jobs) == 1:
                return [(jobs[0], error)]
        # One at a time, so that only the request at fault is refused.
        return [outcome for job in jobs for outcome in self._run([job])]


def _settle(outcomes: Outcomes) -> None:
    for job, outcome in outcomes:
        if job.result.cancelled():
            continue
        if isinstance(outcome, Exception):
            job.result.set_exception(outcome)
        else:
            job.result.set_result(outcome)
