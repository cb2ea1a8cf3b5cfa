"""From a request's body to its answers, with the slow steps kept off the event loop."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from cnnctl.core.parallel import worker_count
from cnnctl.core.reporter import Reporter
from cnnctl.data.stream import Batch
from cnnctl.serving.answerer import Answerer, Options, Row
from cnnctl.serving.batcher import Batcher
from cnnctl.serving.bodies import Upload, Uploads, kind_of, read_body
from cnnctl.serving.limits import UNFIT, Place, RefusedError
from cnnctl.tasks import task_of

Piece = TypeVar("Piece")
Result = TypeVar("Result")

LIGHT_BYTES = {"picture": math.inf, "form": 250_000, "npy": 8000, "json": 8000}
"""So short a body is taken apart sooner than a thread could be woken. That decodes no picture."""
PICTURES_AT_ONCE = 8


class Pipeline:
    def __init__(self, answerer: Answerer) -> None:
        self._answerer, self._reader = answerer, answerer.reader
        self._batcher = Batcher(answerer)
        self._picture_bytes = math.prod(self._reader.form.shape) * self._reader.usual_dtype.itemsize
        # One more than the cores, so that some work goes on while a thread waits for the model.
        self._workers = worker_count() + 1
        self._pool = ThreadPoolExecutor(self._workers, "cnnctl reading")

    def close(self) -> None:
        self._batcher.close()
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def answer(
        self, body: bytes, content_type: str, options: Options, place: Place, reporter: Reporter
    ) -> list[Row]:
        arguments = body, content_type, options, reporter
        is_light = len(body) <= LIGHT_BYTES[kind_of(body, content_type)]
        inputs = self._read(*arguments) if is_light else await self._aside(self._read, *arguments)
        if isinstance(inputs, Batch):
            place.take(inputs.samples.nbytes)
            return await self._of_samples(inputs, options)
        if options.explain or task_of(self._answerer.spec).takes_masks:
            return await self._of_each_alone(inputs, options, reporter)
        place.take(len(inputs) * self._picture_bytes)
        return await self._of_pictures(inputs, options, reporter)

    def _read(
        self, body: bytes, content_type: str, options: Options, reporter: Reporter
    ) -> Uploads | Batch:
        inputs = read_body(body, content_type, self._reader.most)
        if isinstance(inputs, Uploads):
            self._reader.require_pictures()
            return inputs
        if options.explain or task_of(self._answerer.spec).takes_masks:
            raise RefusedError(
                UNFIT,
                "masks and heat maps are made for image files; send one as the body, several as "
                "a form, or each in base64",
            )
        return self._reader.values(inputs, reporter)

    async def _of_samples(self, batch: Batch, options: Options) -> list[Row]:
        """A batch at a time, so that other requests get their turns in between."""
        rows, step = list[Row](), self._answerer.most_rows
        for start in range(0, len(batch.names), step):
            piece = Batch(batch.samples[start : start + step], batch.names[start : start + step])
            rows += await self._batcher.answer(piece, options.probabilities)
        return rows

    async def _of_pictures(
        self, uploads: Uploads, options: Options, reporter: Reporter
    ) -> list[Row]:
        async def answer(some: list[Upload]) -> list[Row]:
            batch = await self._aside(self._reader.pictures, some, reporter)
            return await self._batcher.answer(batch, options.probabilities)

        step = min(PICTURES_AT_ONCE, math.ceil(len(uploads) / self._workers))
        pieces = [uploads[start : start + step] for start in range(0, len(uploads), step)]
        return await _in_lanes(answer, pieces, 2 * self._workers)

    async def _of_each_alone(
        self, uploads: Uploads, options: Options, reporter: Reporter
    ) -> list[Row]:
        async def answer(upload: Upload) -> list[Row]:
            return [await self._aside(self._answerer.answer_alone, upload, options, reporter)]

        return await _in_lanes(answer, uploads, self._workers - 1)

    def _aside(self, work: Callable[..., Result], *arguments: Any) -> asyncio.Future[Result]:
        return asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)


async def _in_lanes(
    answer: Callable[[Piece], Awaitable[list[Row]]], pieces: Sequence[Piece], lanes: int
) -> list[Row]:
    """The pieces' rows in order, or the first one's fault. Only `lanes` are under way at once."""
    if len(pieces) == 1:
        return await answer(pieces[0])
    waiting, done, faults = enumerate(pieces), dict[int, list[Row]](), dict[int, Exception]()

    async def lane() -> None:
        for index, piece in waiting:
            try:
                done[index] = await answer(piece)
            except Exception as error:
                faults[index] = error
            if faults:
                return

    await asyncio.gather(*(lane() for _ in range(min(lanes, len(pieces)))))
    if faults:
        try:
            raise faults[min(faults)]
        finally:
            faults.clear()  # or they and their pictures would wait for the garbage collector
    return [row for index in sorted(done) for row in done[index]]
