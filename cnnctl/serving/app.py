"""The server's routes, and the form of its answers and refusals."""

import asyncio
import ipaddress
import traceback
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from cnnctl.core.errors import InputError
from cnnctl.core.machine import format_bytes
from cnnctl.core.reporter import Reporter
from cnnctl.serving import limits
from cnnctl.serving.batcher import Batcher
from cnnctl.serving.bodies import media_type, parse_body, parse_form
from cnnctl.serving.description import describe, openapi
from cnnctl.serving.inputs import Inputs
from cnnctl.serving.limits import MALFORMED, UNFIT, RefusedError, Reservation
from cnnctl.serving.model import Options, Row, ServedModel

PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
HEADERS = {"x-content-type-options": "nosniff", "cache-control": "no-store"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
REFUSAL_HEADERS = {limits.BUSY: {"retry-after": "1"}, limits.TOO_SLOW: {"connection": "close"}}
FLAGS = {"": True, "true": True, "1": True, "false": False, "0": False}
MAX_MESSAGE_CHARACTERS = 2000
MAX_BYTES_PARSED_IN_LOOP = 20_000
"""A longer body is parsed on another thread, so that it does not hold up the event loop."""


def make_app(
    model: ServedModel,
    batcher: Batcher,
    hosts: Collection[str] | None,
    max_body: int,
    reporter: Reporter,
) -> Starlette:
    """Return the application. With `hosts`, it answers to no name but those and `localhost`."""
    description = describe(model, max_body)
    endpoint = PredictEndpoint(model, batcher, max_body, reporter)
    routes = [
        Route("/predict", endpoint.respond, methods=["POST"]),
        Route("/health", _json({"status": "ok"}), methods=["GET"]),
        Route("/model", _json(description), methods=["GET"]),
        Route("/openapi.json", _json(openapi(description)), methods=["GET"]),
    ]
    for path, (name, kind) in PAGE_FILES.items():
        content = (files("cnnctl.serving") / "page" / name).read_bytes()
        page = Response(content, 200, HEADERS | {"content-security-policy": POLICY}, kind)
        routes.append(Route(path, page, methods=["GET"]))
    guards = [] if hosts is None else [Middleware(HostGuard, frozenset(map(str.lower, hosts)))]
    app = Starlette(routes=routes, middleware=guards, exception_handlers={HTTPException: _no_route})
    app.router.redirect_slashes = False
    return app


class HostGuard:
    """Middleware against DNS rebinding, in which another site points its name at this machine.

    Unlike Starlette's `TrustedHostMiddleware`, it allows every IP address, as none can be rebound.
    """

    def __init__(self, app: ASGIApp, names: frozenset[str]) -> None:
        self._app = app
        self._names = names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host = Headers(scope=scope).get("host", "localhost")
        if _is_allowed(host, self._names):
            return await self._app(scope, receive, send)
        message = (
            f"this server does not answer to the name {host[:100]!r}; use localhost, or start it "
            "with --allow-host NAME"
        )
        await _json({"error": message}, limits.FORBIDDEN)(scope, receive, send)


@lru_cache(maxsize=16)
def _is_allowed(host: str, names: frozenset[str]) -> bool:
    with suppress(ValueError):
        name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
        is_named = name in names or name.rpartition(".")[2] == "localhost"
        return is_named or bool(ipaddress.ip_address(name))
    return False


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
            response = self._refusal(error)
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
        if options.explain and not pieces[0].pictures:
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
        return _json({"predictions": predictions} | ({"notices": notices} if notices else {}))

    async def _read(
        self, request: Request, reservation: Reservation, reporter: Reporter
    ) -> Sequence[Inputs]:
        """Receive the body, and return its inputs."""
        reader, kind = self._model.reader, media_type(request.headers)
        chunks = self._chunks(request, reservation)
        async with asyncio.timeout(limits.UPLOAD_SECONDS):
            if kind == "multipart/form-data":
                uploads = await parse_form(request.headers, chunks, reader.max_inputs)
                return reader.read(uploads, reporter)
            body = b"".join([chunk async for chunk in chunks])

        def parse() -> Sequence[Inputs]:
            return reader.read(parse_body(body, kind, reader.max_inputs), reporter)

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
        for key, value in query.items():
            if key not in ("probabilities", "explain"):
                message = f"found the option {key!r}; use probabilities, explain or class"
                raise RefusedError(MALFORMED, message)
            if value.lower() not in FLAGS:
                raise RefusedError(MALFORMED, f"{key}: found {value!r}; use true or false")
        probabilities = FLAGS[query.get("probabilities", "false").lower()]
        if probabilities and not self._model.spec.postprocessing.classes:
            raise InputError("this model gives values, not classes", place="probabilities")
        if not FLAGS[query.get("explain", "false").lower()]:
            if label is not None:
                raise InputError("says what a heat map is for; add explain=true", place="class")
            return Options(probabilities)
        if self._model.explainer is None:
            raise InputError(self._model.why_no_explainer, place="explain")
        return Options(probabilities, True, self._model.explainer.chosen_output(label, "class"))

    def _refusal(self, error: Exception) -> Response:
        """Turn an exception into a JSON error with the right HTTP status."""
        if isinstance(error, MemoryError):
            error = RefusedError(limits.BUSY, "the server is out of memory; send less at once")
        if isinstance(error, TimeoutError):
            message = f"the body did not arrive within the limit of {limits.UPLOAD_SECONDS:g} s"
            error = RefusedError(limits.TOO_SLOW, message)
        if not isinstance(error, InputError):
            # Such a message may name the server's files, so only its owner sees it.
            self._reporter.show("".join(traceback.format_exception(error)))
            return _json({"error": "the server failed; its log says why"}, 500)
        status = error.status if isinstance(error, RefusedError) else UNFIT
        message = str(error)[:MAX_MESSAGE_CHARACTERS]
        return _json({"error": message}, status, REFUSAL_HEADERS.get(status))


async def _no_route(request: Request, error: Any) -> Response:
    """Answer a request for an unknown address, or one with the wrong method."""
    return _json({"error": f"{error.detail}; see /openapi.json"}, error.status_code, error.headers)


def _json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse(content, status, {**HEADERS, **(headers or {})})
