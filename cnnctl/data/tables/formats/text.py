"""Opening a text file, plain or gzipped, and finding its encoding and its last lines."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO, Any

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter

MAX_LINE_BYTES = 16 << 20
CHUNK_BYTES, TAIL_BYTES = 1 << 18, 1 << 16
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
WESTERN = "cp1252"
"""Short texts do not tell one code page from another, so any other has to be named."""
FOREIGN_WORD = re.compile(r"[^\s,;|\"]{0,20}[^\0-\x7f][^\s,;|\"]{0,20}")


@dataclass(frozen=True)
class TextFile:
    """A text file whose encoding is known."""

    path: Path
    encoding: str | None = None
    """None stands for UTF-8."""
    last_lines: tuple[str, ...] = ()
    copy: bytes | None = field(default=None, repr=False)
    """If `path` is a workbook, this holds the sheet as CSV."""

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        try:
            with (
                _opened(self.path, self.copy) as file,
                TextIOWrapper(file, self.encoding or "utf-8-sig", newline="") as text,
            ):
                yield text
        except UnicodeError as error:
            raise InputError(
                f"is not {self.encoding or 'UTF-8'} text; save it as CSV UTF-8, or give its source "
                'the right "encoding", such as "cp1251"',
                file=self.path,
            ) from error


def scan_text(
    path: Path,
    reporter: Reporter,
    stated: str | None = None,
    expected: str | None = None,
    copy: bytes | None = None,
) -> TextFile:
    """Find a file's last lines and its encoding.

    The encoding is the `stated` one, else Unicode if that fits, else the `expected` one, else
    cp1252.
    """
    start, foreign, tail = b"", b"", b""
    for chunk in _chunks(path, copy):
        start, tail = start or chunk, chunk if len(chunk) > TAIL_BYTES else tail + chunk
        if not foreign and not _is_utf8(chunk):
            foreign = chunk
    encoding = _checked(stated, path)
    if foreign and not stated:
        encoding = _detect(path, start if b"\0" in start else foreign, expected, reporter)
    is_whole = len(tail) <= TAIL_BYTES
    if not is_whole:  # UTF-16 needs its byte order mark, and an even number of bytes.
        tail = start[:2] + tail[-TAIL_BYTES:]
    lines = re.split("\r*\n|\r", tail.decode(encoding or "utf-8-sig", "replace"))[not is_whole :]
    last_lines = tuple(lines if lines and lines[-1] else lines[:-1])
    return TextFile(path, encoding, last_lines, copy)


@contextmanager
def _opened(path: Path, copy: bytes | None) -> Iterator[IO[bytes]]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") if copy is None else BytesIO(copy) as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot be read: {reason}", file=path) from error


def _chunks(path: Path, copy: bytes | None) -> Iterator[bytes]:
    """Yield the file's bytes in pieces that end at the end of a line."""
    with _opened(path, copy) as file:
        rest = b""
        while chunk := file.read(CHUNK_BYTES):
            is_last = len(chunk) < CHUNK_BYTES
            end = 0 if is_last else max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
            if end:
                yield rest + chunk[:end]
                rest = b""
            rest += chunk[end:]
            if len(rest) > MAX_LINE_BYTES:
                raise InputError(
                    f"has a line past the limit of {MAX_LINE_BYTES >> 20} MiB; a table has a row "
                    "on each line, and such large samples belong in an .npy array",
                    file=path,
                )
        yield rest


def _is_utf8(data: bytes) -> bool:
    return b"\0" not in data and (data.isascii() or data.decode(errors="ignore").encode() == data)


def _detect(path: Path, sample: bytes, expected: str | None, reporter: Reporter) -> str | None:
    """Guess a file's encoding from a sample of its bytes, and say so if the guess is unsure."""
    import chardet

    sample = sample[: len(sample) // 2 * 2] if b"\0" in sample else sample
    found = chardet.detect(
        sample, max_bytes=len(sample), include_encodings=[*UNICODE, WESTERN], compat_names=False
    )["encoding"]
    if found is None:
        raise InputError("holds NUL bytes or the like, so it is no text; save it as CSV", file=path)
    if found != WESTERN:
        return _checked(found, path)
    found = expected if expected and not codecs.lookup(expected).name.startswith("utf") else WESTERN
    word = FOREIGN_WORD.search(sample.decode(found, "replace"))
    reporter.notice(
        f"{path}: read as {found}, as in {word and word[0]!r}; if that is misspelt, save the file "
        'as CSV UTF-8, or give its source the right "encoding"'
    )
    return found


def _checked(encoding: str | None, path: Path) -> str | None:
    try:
        b"a".decode(encoding or "utf-8", "replace")
    except (LookupError, ValueError):
        raise InputError(
            f'the encoding {encoding!r} is unknown; try "cp1252" or "utf-16"', file=path
        ) from None
    return None if codecs.lookup(encoding or "utf-8").name.startswith("utf-8") else encoding
