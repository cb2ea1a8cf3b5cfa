"""What all our servers share: the page's files, the form of answers, and the guard on hosts."""

import ipaddress
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.serving import limits
from cnnctl.serving.limits import UNFIT, RefusedError

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
HEADERS = {"x-content-type-options": "nosniff", "cache-control": "no-store"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
REFUSAL_HEADERS = {limits.BUSY: {"retry-after": "1"}, limits.TOO_SLOW: {"connection": "close"}}
MAX_MESSAGE_CHARACTERS = 2000


def app_with_page(package: str, routes: Sequence[Route], guide: str) -> Starlette:
    """Return an application with these routes and the files in the package's folder `page`.

    A request for any other address is told to see the `guide`.
    """
    routes = list(routes)
    for file in (files(package) / "page").iterdir():
        if kind := MEDIA_TYPES.get(Path(file.name).suffix):
            headers = HEADERS | {"content-security-policy": POLICY}
            page = Response(file.read_bytes(), 200, headers, kind)
            routes.append(Route(f"/{file.name}".removesuffix("index.html"), page, methods=["GET"]))
    app = Starlette(routes=routes, exception_handlers={HTTPException: _no_route})
    app.router.redirect_slashes = False
    app.state.guide = guide
    return app


def json_response(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return JSONResponse(content, status, {**HEADERS, **(headers or {})})


def refusal(error: Exception, reporter: Reporter) -> Response:
    """Turn an exception into a JSON error with the right HTTP status."""
    if isinstance(error, MemoryError):
        error = RefusedError(limits.BUSY, "the server is out of memory; send less at once")
    if isinstance(error, TimeoutError):
        message = f"the body did not arrive within the limit of {limits.UPLOAD_SECONDS:g} s"
        error = RefusedError(limits.TOO_SLOW, message)
    if not isinstance(error, InputError):
        # Such a message may name the server's files, so only its owner sees it.
        reporter.show("".join(traceback.format_exception(error)))
        return json_response({"error": "the server failed; its log says why"}, 500)
    status = error.status if isinstance(error, RefusedError) else UNFIT
    message = str(error)[:MAX_MESSAGE_CHARACTERS]
    return json_response({"error": message}, status, REFUSAL_HEADERS.get(status))


async def _no_route(request: Request, error: Any) -> Response:
    """Answer a request for an unknown address, or one with the wrong method."""
    message = f"{error.detail}; see {request.app.state.guide}"
    return json_response({"error": message}, error.status_code, error.headers)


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
            f"this server does not answer to the name {host[:100]!r}; use localhost, or start "
            "`serve` with --allow-host NAME"
        )
        await json_response({"error": message}, limits.FORBIDDEN)(scope, receive, send)


@lru_cache(maxsize=16)
def _is_allowed(host: str, names: frozenset[str]) -> bool:
    with suppress(ValueError):
        name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
        is_named = name in names or name.rpartition(".")[2] == "localhost"
        return is_named or bool(ipaddress.ip_address(name))
    return False
