"""Reading and writing the chunks of a PNG file, where Pillow would hold the whole picture."""

import struct
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np

from cnnctl.core.arrays import Array

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
HEADER = struct.Struct(">IIBBBBB")
"""The header holds width, height, bit depth, colour type, two zeros and an interlace flag."""


def chunk(name: bytes, data: bytes = b"") -> bytes:
    """Return a whole chunk, with its length and checksum."""
    return len(data).to_bytes(4) + name + data + zlib.crc32(data, zlib.crc32(name)).to_bytes(4)


def start(width: int, height: int, depth: int, colour_type: int) -> bytes:
    """Return the signature and the header with which a file begins."""
    return SIGNATURE + chunk(b"IHDR", HEADER.pack(width, height, depth, colour_type, 0, 0, 0))


def lines(rows: Array) -> bytes:
    """Return rows of bytes as scan lines, each led by the zero that marks it as unfiltered."""
    return np.pad(rows, ((0, 0), (1, 0))).tobytes()


def depth_of(file: IO[bytes]) -> int:
    """Return the bits of each of a pixel's channels."""
    return _header(file)[2]


def channels_of(file: IO[bytes]) -> int:
    """Return the number of channels that the file stores for a pixel."""
    return CHANNELS[_header(file)[3]]


def _header(file: IO[bytes]) -> tuple[int, ...]:
    file.seek(len(SIGNATURE) + 8)
    return HEADER.unpack(file.read(HEADER.size))


def chunks(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Yield each chunk's name and length, with the file positioned at the chunk's data."""
    place = len(SIGNATURE)
    while file.seek(place) and len(head := file.read(8)) == 8 and head[4:] != b"IEND":
        length = int.from_bytes(head[:4])
        yield head[4:], length
        place += length + 12
