"""The routes of `label`. They change a file, so only its own page and scripts may use them."""

import asyncio
import io
import json
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from PIL import Image
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cnnctl.core.errors import RunError
from cnnctl.core.reporter import Reporter
from cnnctl.data.images.pictures import preview
from cnnctl.data.labels import natural_key
from cnnctl.labelling.session import Session
from cnnctl.serving import limits
from cnnctl.serving.limits import MALFORMED, RefusedError
from cnnctl.serving.responses import HEADERS, app_with_page, json_response, refusal

USUAL_COUNT = 10
THUMBNAIL_SIDE, MAX_SIDE = 400, 8192
NOT_FOUND, CONFLICT = 404, 409
BODY = 'send JSON such as {"labels": {"a.jpg": "cat"}}'


def make_app(session: Session, reporter: Reporter) -> Starlette:
    """Return the application."""
    lock, sort_key = threading.Lock(), cache(natural_key)

    def route(
        path: str, answer: Callable[[Request, bytes], Response], method: str = "GET"
    ) -> Route:
        async def respond(request: Request) -> Response:
            try:
                _require_own_page(request)
                return await asyncio.to_thread(answer, request, await _body(request))
            except RunError as error:  # The disk is full, or a spreadsheet holds the file.
                return refusal(RefusedError(CONFLICT, str(error)), reporter)
            except Exception as error:
                return refusal(error, reporter)

        return Route(path, respond, methods=[method])

    def job(work: Callable[[Request, bytes], Any]) -> Callable[[Request, bytes], Response]:
        """Make a use of the session wait for its turn, and see the file as it is now."""

        def answer(request: Request, body: bytes) -> Response:
            with lock:
                session.file.refresh()
                return json_response(work(request, body))

        return answer

    def items(request: Request, _: bytes) -> Any:
        names = session.worker.paths.keys() | session.file.rows.keys()
        if wanted := request.query_params.getlist("input"):
            names.intersection_update(wanted)
        return {"items": session.items(sorted(names, key=sort_key))}

    def save(_: Request, body: bytes) -> Any:
        labels, skipped = _changes(body)
        session.save(labels, skipped)
        return {"saved": len(labels)}

    def picture(request: Request, _: bytes) -> Response:
        if not (path := session.worker.paths.get(request.query_params.get("input", ""))):
            raise RefusedError(NOT_FOUND, "input: is not among the pictures; /items lists them")
        pixels = preview(str(path), min(_number(request, "side", THUMBNAIL_SIDE), MAX_SIDE))
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=92)
        return Response(file.getvalue(), 200, HEADERS, "image/jpeg")

    routes = [
        route("/queue", job(lambda asked, _: session.queue(_number(asked, "count", USUAL_COUNT)))),
        route("/items", job(items)),
        route("/labels", job(save), "POST"),
        route("/status", job(lambda *_: session.status())),
        route("/groups", job(lambda *_: {"sections": session.groups()})),
        route("/sure", job(lambda *_: {"sections": session.sure()})),
        route("/copies", job(lambda *_: {"sections": session.copies()})),
        route("/picture", picture),
    ]
    return app_with_page("cnnctl.labelling", routes, "`cnnctl label --help`")


def _require_own_page(request: Request) -> None:
    """Refuse what a browser sends for any other page, even one on another port of this machine."""
    headers = request.headers
    own = f"http://{headers.get('host')}"
    is_own = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    if not is_own or headers.get("origin", own) != own:
        raise RefusedError(limits.FORBIDDEN, "the pages of other sites may not use this server")


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        limits.require_few(len(body), limits.MAX_BODY_BYTES, "bytes")
    return bytes(body)


def _number(request: Request, key: str, default: int) -> int:
    text = request.query_params.get(key, str(default))
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise RefusedError(MALFORMED, f"{key}: found {text[:20]!r}; give a whole number from 1")
    return int(text)


def _changes(body: bytes) -> tuple[dict[str, object], list[str]]:
    """Return the labels in a request's body, and the pictures that it skips."""
    try:
        match json.loads(body):
            case {"labels": dict(labels), **others} if others.keys() <= {"skipped"}:
                skipped = others.get("skipped", [])
                if isinstance(skipped, list):
                    return labels, list(map(str, skipped))
    except (ValueError, RecursionError):
        pass
    raise RefusedError(MALFORMED, BODY)
