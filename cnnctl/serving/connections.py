"""Limits on the size of a request's headers and on its time, which uvicorn's parser lacks."""

import asyncio
import re
import socket

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from cnnctl.serving import limits

UPGRADE = re.compile(rb"\r\nupgrade:[^\r]*", re.IGNORECASE)
GRACE_SECONDS = 1.0
"""The application has this long to say that an upload was too slow, before it is cut off."""


class BoundedProtocol(HttpToolsProtocol):
    """Cuts off a request whose headers are too long, or which does not arrive in time."""

    _head_bytes: int | None = 0
    """The size of the headers so far, or None while the body is coming."""
    _is_arriving = True
    _cutoff: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # An answer's body would otherwise wait up to 40 ms for its head to be acknowledged.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            end = found if (found := data.find(b"\r\n\r\n")) >= 0 else len(data)
            self._head_bytes += end
            if self._head_bytes > limits.MAX_HEAD_BYTES:
                return self.send_400_response("The headers are too long.")
            # Java and `curl --http2` offer HTTP/2, upon which the parser would drop the body.
            if UPGRADE.search(data, 0, end):
                data = UPGRADE.sub(b"", data[:end]) + data[end:]
        self._is_arriving = True
        super().data_received(data)
        if self._is_arriving:
            self._start_clock()

    def on_message_begin(self) -> None:
        self._is_arriving = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes, self._is_arriving = 0, False
        self._stop_clock()
        super().on_message_complete()

    def _start_clock(self) -> None:
        seconds = limits.UPLOAD_SECONDS + GRACE_SECONDS
        self._cutoff = self._cutoff or self.loop.call_later(seconds, self.transport.abort)

    def _stop_clock(self) -> None:
        if self._cutoff:
            self._cutoff.cancel()
        self._cutoff = None
