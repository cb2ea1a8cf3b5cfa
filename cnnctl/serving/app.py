"""The routes, and what every answer and refusal looks like."""

import asyncio
import ipaddress
import json
import traceback
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from cnnctl.core.errors import InputError
from cnnctl.core.machine import format_bytes
from cnnctl.core.reporter import Reporter
from cnnctl.serving import limits
from cnnctl.serving.answerer import Answerer, Options
from cnnctl.serving.description import describe
from cnnctl.serving.limits import MALFORMED, UNFIT, Place, RefusedError
from cnnctl.serving.openapi import openapi
from cnnctl.serving.pipeline import Pipeline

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
FLAGS = {"": True, "true": True, "1": True, "false": False, "0": False}
JSON = "application/json"
LONGEST_MESSAGE = 2000
ENCODER = json.JSONEncoder(allow_nan=False, check_circular=False, separators=(",", ":"))


class App:
    """An ASGI application. With `hosts`, it answers to no name but those and `localhost`."""

    def __init__(
        self, answerer: Answerer, hosts: Collection[str] | None, most_body: int, reporter: Reporter
    ) -> None:
        self._answerer, self._most_body, self._reporter = answerer, most_body, reporter
        self._hosts = None if hosts is None else frozenset(name.lower() for name in hosts)
        self._room, self.pipeline = limits.Room(), Pipeline(answerer)
        model, folder = describe(answerer, most_body), files("cnnctl.serving") / "page"
        page_headers = HEADERS | {"content-security-policy": POLICY}
        self._fixed = {
            "/health": _json({"status": "ok"}),
            "/model": _json(model),
            "/openapi.json": _json(openapi(model)),
        } | {
            path: Response((folder / name).read_bytes(), 200, page_headers, kind)
            for path, (name, kind) in PAGE_FILES.items()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except ClientDisconnect:
            return
        except Exception as error:
            response = self._refusal(error)
            # Its frames hold the body, and would keep it until the next garbage collection.
            traceback.clear_frames(error.__traceback__)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        # Starlette's own view would search all the headers again for each name.
        pairs = request.scope["headers"]
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in pairs}
        host, path = headers.get("host", "localhost"), request.scope["path"]
        if self._hosts is not None and not _is_own(host, self._hosts):
            raise RefusedError(
                limits.FORBIDDEN,
                f"this server does not answer to the name {host[:100]!r}; use localhost, or "
                "start it with --allow-host NAME",
            )
        if path != "/predict" and path not in self._fixed:
            raise RefusedError(404, "there is no such address; see /openapi.json")
        methods = ("POST",) if path == "/predict" else ("GET", "HEAD")
        if request.method not in methods:
            refusal = {"error": f"{path} takes {methods[0]}, not {request.method}"}
            return _json(refusal, 405, allow=", ".join(methods))
        return self._fixed.get(path) or await self._predict(request, headers)

    async def _predict(self, request: Request, headers: dict[str, str]) -> Response:
        if headers.get("sec-fetch-site") == "cross-site":
            raise RefusedError(limits.FORBIDDEN, "the pages of other sites may not use this server")
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise RefusedError(limits.UNSUPPORTED, "the body is compressed; send it as it is")
        self._require_short(int(headers.get("content-length", 0)))
        options, place = self._options(request.scope["query_string"]), Place(self._room)
        try:
            body, reporter = await self._body(request, place), Reporter()
            place.take(0, requests=1)  # only now, so that stalled uploads keep nobody out
            kind = headers.get("content-type", "")
            rows = await self.pipeline.answer(body, kind, options, place, reporter)
        finally:
            place.leave()
        notices = [line[:LONGEST_MESSAGE] for line in reporter.lines]
        return _json({"predictions": rows} | ({"notices": notices} if notices else {}))

    async def _body(self, request: Request, place: Place) -> bytes:
        pieces, size = [], 0
        try:
            async with asyncio.timeout(limits.UPLOAD_SECONDS):
                async for piece in request.stream():
                    self._require_short(size := size + len(piece))
                    place.take(len(piece))
                    pieces.append(piece)
        except TimeoutError:
            message = f"the body did not arrive within the limit of {limits.UPLOAD_SECONDS:g} s"
            raise RefusedError(limits.TOO_SLOW, message) from None
        return b"".join(pieces)

    def _require_short(self, size: int) -> None:
        if size > self._most_body:
            raise RefusedError(
                limits.TOO_LARGE,
                f"the body is larger than the limit of {format_bytes(self._most_body)}; split it "
                "up, or start the server with a larger --max-body",
            )

    def _options(self, query: bytes) -> Options:
        if not query:
            return Options()
        given = dict(parse_qsl(query.decode(errors="replace"), keep_blank_values=True))
        label = given.pop("class", None)
        for key, value in given.items():
            if key not in ("probabilities", "explain"):
                message = f"found the option {key!r}; use probabilities, explain or class"
                raise RefusedError(MALFORMED, message)
            if value.lower() not in FLAGS:
                raise RefusedError(MALFORMED, f"{key}: found {value!r}; use true or false")
        options = Options(label=label, **{key: FLAGS[each.lower()] for key, each in given.items()})
        if options.probabilities and not self._answerer.spec.postprocessing.classes:
            raise RefusedError(UNFIT, "probabilities: this model gives values, not classes")
        if options.explain and self._answerer.why_no_explanation:
            raise RefusedError(UNFIT, f"explain: {self._answerer.why_no_explanation}")
        if label is not None and not options.explain:
            raise RefusedError(UNFIT, "class: says what a heat map is for; add explain=true")
        return options

    def _refusal(self, error: Exception) -> Response:
        if isinstance(error, MemoryError):
            error = RefusedError(limits.BUSY, "the server is out of memory; send less at once")
        if not isinstance(error, InputError):
            # Such a message may name the server's files, so only its owner sees it.
            self._reporter.show("".join(traceback.format_exception(error)))
            return _json({"error": "the server failed; its log says why"}, 500)
        status = error.status if isinstance(error, RefusedError) else UNFIT
        headers = {limits.BUSY: {"retry-after": "1"}, limits.TOO_SLOW: {"connection": "close"}}
        return _json({"error": str(error)[:LONGEST_MESSAGE]}, status, **headers.get(status, {}))


def _json(content: Any, status: int = 200, **headers: str) -> Response:
    return Response(ENCODER.encode(content), status, HEADERS | headers, JSON)


@lru_cache(maxsize=16)
def _is_own(host: str, allowed: frozenset[str]) -> bool:
    """A site can point its own name at this machine, and its page then counts as ours.

    It can do that neither with an address nor with `localhost`.
    """
    with suppress(ValueError):
        name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
        is_named = name in allowed or name.rpartition(".")[2] == "localhost"
        return is_named or bool(ipaddress.ip_address(name))
    return False
