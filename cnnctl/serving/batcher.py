"""Dynamic batching: the inputs of concurrent requests are read and predicted together.

No request waits for others to come. A batch is whatever arrived while the one before it ran.
"""

import asyncio
import threading
from contextlib import suppress
from itertools import islice
from queue import SimpleQueue
from typing import NamedTuple

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.serving.inputs import Inputs
from cnnctl.serving.model import Options, Row, ServedModel


class Job(NamedTuple):
    """Some inputs that wait for the model, and the future that gets their rows."""

    inputs: Inputs
    options: Options
    reporter: Reporter
    result: asyncio.Future[list[Row]]


RowsOrError = list[Row] | Exception


class Batcher:
    """Runs the model on a thread of its own, so that the event loop keeps answering."""

    def __init__(self, model: ServedModel) -> None:
        self._model = model
        self._jobs = SimpleQueue[Job | None]()
        threading.Thread(target=self._work, name="cnnctl batches", daemon=True).start()

    def submit(
        self, inputs: Inputs, options: Options, reporter: Reporter
    ) -> asyncio.Future[list[Row]]:
        """Queue some inputs, and return the future of their rows."""
        result = asyncio.get_running_loop().create_future()
        self._jobs.put(Job(inputs, options, reporter, result))
        return result

    def close(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        while batches := self._next_batches():
            for jobs in batches:
                results = self._predict_together(jobs) or list(map(self._predict_alone, jobs))
                with suppress(RuntimeError):  # A second Ctrl-C has closed the loop.
                    jobs[0].result.get_loop().call_soon_threadsafe(_resolve_futures, jobs, results)

    def _next_batches(self) -> list[list[Job]]:
        """Wait for jobs, and group those that can be joined. There are none after `close`."""
        batches: dict[object, list[Job]] = {}
        count = 0
        while not batches or (count < self._model.batch_size and not self._jobs.empty()):
            if (job := self._jobs.get()) is None:
                return []
            key = job.inputs.batch_key
            batches.setdefault(id(job) if key is None else (key, job.options), []).append(job)
            count += job.inputs.count
        return list(batches.values())

    def _predict_together(self, jobs: list[Job]) -> list[RowsOrError] | None:
        """Predict jobs as one batch, or return None if an error or notice needs tracing to one."""
        if len(jobs) == 1:
            return None
        first, *others = (job.inputs for job in jobs)
        reporter = Reporter()
        try:
            rows = iter(self._model.answer(first.joined(others), jobs[0].options, reporter))
        except Exception:
            return None
        if reporter.lines:
            return None
        return [list(islice(rows, job.inputs.count)) for job in jobs]

    def _predict_alone(self, job: Job) -> RowsOrError:
        try:
            return self._model.answer(job.inputs, job.options, job.reporter)
        except InputError as error:
            return job.inputs.refusal(error)
        except Exception as error:
            return error


def _resolve_futures(jobs: list[Job], results: list[RowsOrError]) -> None:
    for job, result in zip(jobs, results, strict=True):
        if job.result.cancelled():
            continue
        if isinstance(result, Exception):
            job.result.set_exception(result)
        else:
            job.result.set_result(result)
