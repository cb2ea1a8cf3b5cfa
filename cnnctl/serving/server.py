"""Opening the server's port, running it on a thread, and stopping it in good order."""

import asyncio
import errno
import ipaddress
import socket
import threading
from collections.abc import Callable, Collection
from typing import Self

import uvicorn
from starlette.types import ASGIApp

from cnnctl.core.errors import InputError
from cnnctl.serving import limits
from cnnctl.serving.connections import BoundedProtocol
from cnnctl.serving.responses import HostGuard
from cnnctl.training.interrupts import Interrupts, Stopped

MAX_PORT = 65535
POLL_SECONDS = 0.05
"""Waits are this short because Windows delivers no signal to a thread while it waits."""
IDLE_SECONDS = 75
"""This is longer than proxies keep an idle connection, so none is closed as they reuse it."""


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket, or raise an error that names the option at fault."""
    if not 0 <= port <= MAX_PORT:
        raise InputError(f"found {port}; use 1 to {MAX_PORT}, or 0 for any", place="--port")
    if not host:  # The system would take this for every address.
        raise InputError("is empty; use 127.0.0.1, or 0.0.0.0 for every address", place="--host")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family)
    except (OSError, TypeError) as error:
        problems = {errno.EADDRINUSE: "is in use", errno.EACCES: "is not open to this user"}
        if problem := problems.get(getattr(error, "errno", 0)):
            message = f"port {port} {problem}; name another, or 0 for any that is free"
            raise InputError(message, place="--port") from None
        message = f"{host} is no address of this machine; use 127.0.0.1, or 0.0.0.0 for all"
        raise InputError(message, place="--host") from None


class _Uvicorn(uvicorn.Server):
    """A Uvicorn server that shuts down without printing tracebacks."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # On Windows, asyncio prints a traceback for a client that connects as the port closes.
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)
        await super().shutdown(sockets)


class Server:
    """A server that runs on a thread of its own, until `stop` or the end of a `with` block."""

    def __init__(
        self,
        app: ASGIApp,
        listener: socket.socket,
        allowed_hosts: Collection[str],
        close: Callable[[], None],
    ) -> None:
        """Start to serve. `close` is called after the last request has been answered.

        On a local address, it answers to no name but `localhost` and the `allowed_hosts`.
        """
        host, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(host)
        self.is_local = address.is_loopback
        if address.is_unspecified:  # Windows cannot connect to 0.0.0.0.
            host = "::1" if address.version == 6 else "127.0.0.1"
        self.url = f"http://[{host}]:{port}" if address.version == 6 else f"http://{host}:{port}"
        self._close = close
        config = uvicorn.Config(
            HostGuard(app, frozenset(map(str.lower, allowed_hosts))) if self.is_local else app,
            http=BoundedProtocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            workers=1,
            log_config=None,
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=round(2 * limits.UPLOAD_SECONDS),
        )
        self._server = _Uvicorn(config)
        self._ended = threading.Event()
        threading.Thread(target=self._run, args=[listener], name="cnnctl http", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Take no more requests, and finish those that are under way."""
        self._server.should_exit = True
        while not self._ended.wait(POLL_SECONDS):
            pass

    def wait(self, ready: Callable[[], None] = lambda: None) -> None:
        """Serve until Ctrl-C or SIGTERM, then stop and raise it. A second one stops at once."""
        interrupts = Interrupts()
        with interrupts:
            interrupts.defer()
            try:
                ready()
                while not interrupts.number and not self._ended.wait(POLL_SECONDS):
                    pass
                self.stop()
            finally:
                self._server.should_exit = self._server.force_exit = True
        if interrupts.number:
            raise Stopped("Stopped.", interrupts.number)

    def _run(self, listener: socket.socket) -> None:
        try:
            with listener:
                self._server.run([listener])
        finally:
            self._close()
            self._ended.set()
