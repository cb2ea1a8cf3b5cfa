"""The routes of `label`. They change a file, so only its own page and scripts may use them."""

import asyncio
import io
import json
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cnnctl.core.errors import RunError
from cnnctl.core.reporter import Reporter
from cnnctl.data.images.pictures import preview
from cnnctl.labelling.session import Session
from cnnctl.serving import limits
from cnnctl.serving.limits import MALFORMED, RefusedError
from cnnctl.serving.responses import HEADERS, app_with_page, json_response, refusal

USUAL_COUNT = 10
THUMBNAIL_SIDE, MAX_SIDE = 400, 8192
NOT_FOUND, CONFLICT = 404, 409


def make_app(session: Session, reporter: Reporter) -> Starlette:
    """Return the application."""
    lock = threading.Lock()
    jobs: dict[str, Callable[[QueryParams, bytes], Any]] = {
        "/queue": lambda query, _: session.queue(_number(query, "count", USUAL_COUNT)),
        "/items": lambda query, _: session.listing(query.getlist("input") or session.names),
        "/labels": lambda _, body: {"saved": session.save(*_changes(body))},
        "/status": lambda *_: session.status(),
        "/groups": lambda *_: {"sections": session.groups()},
        "/sure": lambda *_: {"sections": session.sure()},
        "/copies": lambda *_: {"sections": session.copies()},
    }

    def answer(path: str, query: QueryParams, body: bytes) -> Response:
        if path == "/picture":  # Decoding takes long, and need not wait for its turn.
            return _picture(session.worker.paths, query)
        with lock:
            session.file.refresh()
            return json_response(jobs[path](query, body))

    async def respond(request: Request) -> Response:
        try:
            _require_own_page(request)
            body = await _body(request)
            return await asyncio.to_thread(answer, request.url.path, request.query_params, body)
        except RunError as error:  # The disk is full, or a spreadsheet holds the file.
            return refusal(RefusedError(CONFLICT, str(error)), reporter)
        except Exception as error:
            return refusal(error, reporter)

    routes = [
        Route(path, respond, methods=["POST" if path == "/labels" else "GET"])
        for path in (*jobs, "/picture")
    ]
    return app_with_page("cnnctl.labelling", routes, "`cnnctl label --help`")


def _picture(paths: Mapping[str, Path], query: QueryParams) -> Response:
    """Return a listed picture as an upright JPEG, which any browser can show."""
    if not (path := paths.get(query.get("input", ""))):
        raise RefusedError(NOT_FOUND, "input: is not among the pictures; /items lists them")
    pixels = preview(str(path), min(_number(query, "side", THUMBNAIL_SIDE), MAX_SIDE))
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=92)
    return Response(file.getvalue(), 200, HEADERS, "image/jpeg")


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


def _number(query: QueryParams, key: str, default: int) -> int:
    text = query.get(key, str(default))
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise RefusedError(MALFORMED, f"{key}: found {text[:20]!r}; give a whole number from 1")
    return int(text)


def _changes(body: bytes) -> tuple[dict[str, object], list[str]]:
    """Return the labels in a request's body, and the pictures that it skips."""
    with suppress(ValueError, RecursionError):
        match json.loads(body):
            case {"labels": dict(labels), "skipped": list(skipped)}:
                return labels, list(map(str, skipped))
            case {"labels": dict(labels), **others} if not others:
                return labels, []
    raise RefusedError(MALFORMED, 'send JSON such as {"labels": {"a.jpg": "cat"}}')
