"""The limits on a request and on the queue, and the HTTP status of each kind of refusal."""

from dataclasses import dataclass
from typing import Self

from cnnctl.core.errors import InputError

MAX_BODY_BYTES = 64_000_000
MAX_HEAD_BYTES = 65_536
MAX_INPUTS = 10_000
MAX_FILES = 1000
MAX_SAMPLE_VALUES = 40_000_000
"""This counts a request's values at the network's input size, to which a tiny picture grows."""
MAX_JSON_VALUES = 4_000_000
MAX_PIXELS = 70_000_000
MAX_REQUEST_PIXELS = 500_000_000
MAX_REQUESTS = 256
MAX_HELD_BYTES = 512_000_000
UPLOAD_SECONDS = 30.0

MALFORMED, FORBIDDEN, TOO_SLOW, TOO_LARGE, UNSUPPORTED, UNFIT = 400, 403, 408, 413, 415, 422
BUSY = 503


class RefusedError(InputError):
    """A refusal with its own HTTP status. Any other `InputError` has the status `UNFIT`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def require_few(count: int, limit: int, what: str) -> None:
    """Refuse a request that has more of something than the limit."""
    if count > limit:
        raise RefusedError(
            TOO_LARGE, f"the request has more than the limit of {limit:,} {what}; split it up"
        )


class PixelBudget:
    """Limits the pixels that one request decodes, since a small file can hold a huge picture."""

    def __init__(self, pictures: int) -> None:
        self._pixels = [0] * pictures
        self.is_exceeded = False

    def admit(self, index: int, pixels: int) -> None:
        """Count a picture that is about to be decoded, or refuse it."""
        self._pixels[index] = pixels
        self.is_exceeded |= pixels > MAX_PIXELS or sum(self._pixels) > MAX_REQUEST_PIXELS
        if pixels > MAX_PIXELS:
            limit = f"the limit of {MAX_PIXELS:,} pixels, counting bands and pages"
            raise InputError(f"has more than {limit}; shrink it")
        require_few(sum(self._pixels), MAX_REQUEST_PIXELS, "pixels")


@dataclass
class Load:
    """The requests that the server holds, and their bytes. Only the event loop changes it."""

    requests: int = 0
    bytes: int = 0


class Reservation(Load):
    """One request's share of the server's load, which it gives back at the end of `with`."""

    def __init__(self, total: Load) -> None:
        self._total = total

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._total.requests -= self.requests
        self._total.bytes -= self.bytes

    def add(self, size: int, requests: int = 0) -> None:
        """Reserve more, or refuse. A request that is alone may exceed `MAX_HELD_BYTES`."""
        for load in (self, self._total):
            load.requests += requests
            load.bytes += size
        is_too_large = self._total.bytes > max(MAX_HELD_BYTES, self.bytes)
        if is_too_large or self._total.requests > MAX_REQUESTS:
            raise RefusedError(BUSY, "the server's queue is full; try again in a moment")
