"""The routes of `serve`."""

import asyncio
import traceback
from collections.abc import AsyncGenerator, Sequence

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from cnnctl.core.errors import InputError
from cnnctl.core.machine import format_bytes
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.tables.formats.delimiter import DELIMITERS
from cnnctl.serving import limits
from cnnctl.serving.batcher import Batcher
from cnnctl.serving.bodies import media_type, parse_body, parse_form
from cnnctl.serving.description import describe, openapi
from cnnctl.serving.inputs import Inputs
from cnnctl.serving.limits import MALFORMED, RefusedError, Reservation
from cnnctl.serving.model import Options, Row, ServedModel
from cnnctl.serving.responses import MAX_MESSAGE_CHARACTERS, app_with_page, json_response, refusal

OPTIONS = ("probabilities", "explain", "class", "original", "delimiter")
FLAGS = {"": True, "true": True, "1": True, "false": False, "0": False}
MAX_BYTES_PARSED_IN_LOOP = 20_000
"""A longer body is parsed on another thread, so that it does not hold up the event loop."""


def make_app(model: ServedModel, batcher: Batcher, max_body: int, reporter: Reporter) -> Starlette:
    """Return the application."""
    description = describe(model, max_body)
    endpoint = PredictEndpoint(model, batcher, max_body, reporter)

    async def model_now(request: Request) -> Response:
        return json_response(description | {"file_changed": model.stamp_now() != model.file_stamp})

    routes = [
        Route("/predict", endpoint.respond, methods=["POST"]),
        Route("/health", json_response({"status": "ok"}), methods=["GET"]),
        Route("/model", model_now, methods=["GET"]),
        Route("/openapi.json", json_response(openapi(description)), methods=["GET"]),
    ]
    return app_with_page("cnnctl.serving", routes, "/openapi.json")


class PredictEndpoint:
    """Answers `POST /predict`."""

    def __init__(
        self, model: ServedModel, batcher: Batcher, max_body: int, reporter: Reporter
    ) -> None:
        self._model = model
        self._batcher = batcher
        self._max_body = max_body
        self._reporter = reporter
        self._load = limits.Load()

    async def respond(self, request: Request) -> Response:
        try:
            with Reservation(self._load) as reservation:
                return await self._predict(request, reservation)
        except ClientDisconnect:
            return Response(status_code=MALFORMED)
        except Exception as error:
            response = refusal(error, self._reporter)
            # The traceback holds the body, and would keep it until the next garbage collection.
            traceback.clear_frames(error.__traceback__)
            return response

    async def _predict(self, request: Request, reservation: Reservation) -> Response:
        if request.headers.get("sec-fetch-site") == "cross-site":
            raise RefusedError(limits.FORBIDDEN, "the pages of other sites may not use this server")
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise RefusedError(limits.UNSUPPORTED, "the body is compressed; send it as it is")
        self._require_short(int(request.headers.get("content-length", 0)))
        options = self._options(dict(request.query_params))
        reporter = Reporter()
        pieces = await self._read(request, reservation, reporter)
        if (options.explain or options.original) and not pieces[0].pictures:
            raise InputError(
                "explanations are drawn on image files; send one as the body, several as a form, "
                "or each in base64"
            )
        # A request counts only once it is whole, so that stalled uploads keep nobody out.
        reservation.add(sum(inputs.nbytes for inputs in pieces), requests=1)
        predictions: list[Row] = []
        for inputs in pieces:
            predictions += await self._batcher.submit(inputs, options, reporter)
        file_names = (name for inputs in pieces for name in inputs.file_names)
        for position, row in enumerate(predictions):
            row["input"] = next(file_names, "") or str(position)
        notices = [line[:MAX_MESSAGE_CHARACTERS] for line in reporter.lines]
        return json_response(
            {"predictions": predictions} | ({"notices": notices} if notices else {})
        )

    async def _read(
        self, request: Request, reservation: Reservation, reporter: Reporter
    ) -> Sequence[Inputs]:
        """Receive the body, and return its inputs."""
        reader, kind = self._model.reader, media_type(request.headers)
        delimiter = request.query_params.get("delimiter", ",")
        chunks = self._chunks(request, reservation)
        async with asyncio.timeout(limits.UPLOAD_SECONDS):
            if kind == "multipart/form-data":
                uploads = await parse_form(request.headers, chunks, reader.max_inputs)
                return reader.read(uploads, reporter)
            body = b"".join([chunk async for chunk in chunks])

        def parse() -> Sequence[Inputs]:
            return reader.read(parse_body(body, kind, reader.max_inputs), reporter, delimiter)

        return parse() if len(body) <= MAX_BYTES_PARSED_IN_LOOP else await asyncio.to_thread(parse)

    async def _chunks(self, request: Request, reservation: Reservation) -> AsyncGenerator[bytes]:
        async for chunk in request.stream():
            self._require_short(reservation.bytes + len(chunk))
            reservation.add(len(chunk))
            yield chunk

    def _require_short(self, size: int) -> None:
        if size > self._max_body:
            raise RefusedError(
                limits.TOO_LARGE,
                f"the body is larger than the limit of {format_bytes(self._max_body)}; split it "
                "up, or start the server with a larger --max-body",
            )

    def _options(self, query: dict[str, str]) -> Options:
        """Parse the query string, refusing options that are unknown or do not suit the model."""
        label = query.pop("class", None)
        if query.pop("delimiter", ",") not in DELIMITERS:
            raise RefusedError(
                MALFORMED, "delimiter: use a comma, a semicolon, a tab, a space or |"
            )
        for key, value in query.items():
            if key not in OPTIONS:
                message = f"found the option {key!r}; use {listing(OPTIONS)}"
                raise RefusedError(MALFORMED, message)
            if value.lower() not in FLAGS:
                raise RefusedError(MALFORMED, f"{key}: found {value!r}; use true or false")
        flags = {key for key, value in query.items() if FLAGS[value.lower()]}
        probabilities, original = "probabilities" in flags, "original" in flags
        if probabilities and not self._model.spec.postprocessing.classes:
            raise InputError("this model gives values, not classes", place="probabilities")
        if "explain" not in flags:
            if label is not None:
                raise InputError("says what a heat map is for; add explain=true", place="class")
            return Options(probabilities, original=original)
        if self._model.explainer is None:
            raise InputError(self._model.why_no_explainer, place="explain")
        output = self._model.explainer.chosen_output(label, "class")
        return Options(probabilities, True, output, original)
