"""What one request may ask for, and how it is told that it asks for too much."""

import math

from cnnctl.core.errors import InputError
from cnnctl.data.form import InputSpec

MAX_BODY_BYTES = 64_000_000
MAX_HEAD_BYTES = 65_536
MAX_INPUTS = 10_000
MAX_FILES = 1000
MAX_SAMPLE_VALUES = 40_000_000
"""Of a request's inputs once they have the network's size, which a tiny picture grows to."""
MAX_JSON_VALUES = 4_000_000
MAX_PIXELS = 70_000_000
MAX_REQUEST_PIXELS = 500_000_000
MAX_REQUESTS = 256
MAX_HELD_BYTES = 512_000_000
UPLOAD_SECONDS = 30.0

MALFORMED, FORBIDDEN, TOO_SLOW, TOO_LARGE, UNSUPPORTED, UNFIT = 400, 403, 408, 413, 415, 422
BUSY = 503


class RefusedError(InputError):
    """With its HTTP status. Any other `InputError` is about an input that is unfit."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def most_inputs(form: InputSpec) -> int:
    return max(1, min(MAX_INPUTS, MAX_SAMPLE_VALUES // math.prod(form.shape)))


def require_few(count: int, most: int, what: str) -> None:
    if count > most:
        raise RefusedError(
            TOO_LARGE, f"the request has more than the limit of {most:,} {what}; split it up"
        )


class PixelBudget:
    """Of one request. A small file can hold a huge picture, so its size says nothing."""

    def __init__(self, pictures: int) -> None:
        self._pixels = [0] * pictures

    def admit(self, index: int, pixels: int) -> None:
        if pixels > MAX_PIXELS:
            raise RefusedError(
                TOO_LARGE,
                f"has more than the limit of {MAX_PIXELS:,} pixels, counting bands and pages; "
                "shrink it",
            )
        self._pixels[index] = pixels
        require_few(sum(self._pixels), MAX_REQUEST_PIXELS, "pixels")


class Room:
    """The requests that the server holds. Only the event loop's thread uses it."""

    def __init__(self) -> None:
        self.requests = self.bytes = 0


class Place:
    """One request's share of the room. A request that is alone may take more than all of it."""

    def __init__(self, room: Room) -> None:
        self._room, self._requests, self._bytes = room, 0, 0

    def take(self, size: int, requests: int = 0) -> None:
        room = self._room
        room.requests, room.bytes = room.requests + requests, room.bytes + size
        self._requests, self._bytes = self._requests + requests, self._bytes + size
        if room.requests > MAX_REQUESTS or room.bytes > max(MAX_HELD_BYTES, self._bytes):
            raise RefusedError(BUSY, "the server's queue is full; try again in a moment")

    def leave(self) -> None:
        self._room.requests -= self._requests
        self._room.bytes -= self._bytes
