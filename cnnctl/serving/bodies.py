"""Parsing a request's body. Nothing in it is ever taken for a path or a URL."""

import base64
import codecs
import io
import logging
import math
import re
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

import numpy as np
from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from cnnctl.core.arrays import Array
from cnnctl.core.text import listing
from cnnctl.data.arrays.files import DAMAGE, check_array, npy_header
from cnnctl.data.images.in_memory import PictureInMemory
from cnnctl.serving import limits
from cnnctl.serving.limits import MALFORMED, UNFIT, UNSUPPORTED, RefusedError, require_few

JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s{0,100}[{\[]")
DATA_URL_START = re.compile(r"data:[\w/+.=;-]{0,100};base64,")
NPY_START = np.lib.format.MAGIC_PREFIX
ENVELOPE = 'send {"inputs": [...]}, with an item for each input'
MAX_NAME_CHARACTERS = 1000

# The form parser would log each error that it also raises.
logging.getLogger("python_multipart").addHandler(logging.NullHandler())


class Uploads:
    """The pictures of a request, from each file's name and content."""

    def __init__(self, files: list[tuple[str, bytes]]) -> None:
        self.budget = limits.PixelBudget(len(files))
        self.names = [name for name, _ in files]
        self.files: list[PictureInMemory] = []
        for index, (name, data) in enumerate(files):
            called = f"input {index} ({name})" if name else f"input {index}"
            self.files.append(PictureInMemory(called, data, partial(self.budget.admit, index)))


Body = Uploads | Array | list[Any]
"""A parsed body holds pictures, an array, or the items of JSON's `inputs`."""


def media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def parse_body(body: bytes, stated_type: str, max_inputs: int) -> Body:
    """Parse any body but a form. Its first bytes decide, since clients often misstate its type."""
    if not body:
        raise RefusedError(MALFORMED, f"the body is empty; send a picture, or {ENVELOPE}")
    if body.startswith(NPY_START):
        return _npy(body)
    if JSON_START.match(body) or stated_type == "application/json":
        return _json_inputs(body, max_inputs)
    if stated_type in ("text/csv", "text/tab-separated-values"):
        raise RefusedError(UNSUPPORTED, f"rows are taken as JSON, not {stated_type}; {ENVELOPE}")
    return Uploads([("", body)])


def _json_inputs(body: bytes, max_inputs: int) -> Body:
    """Parse a JSON body into its list of inputs. Strings are files in base 64."""
    # Values are counted before parsing, since each takes many times the bytes of its text.
    if len(body) > limits.MAX_JSON_VALUES:
        require_few(sum(map(body.count, b",[{")), limits.MAX_JSON_VALUES, "JSON values")
    try:
        # Unlike `json`, this bounds the depth and refuses half of a surrogate pair.
        document = from_json(body.removeprefix(codecs.BOM_UTF8), cache_strings="keys")
    except ValueError as error:
        raise RefusedError(MALFORMED, f"the body is not JSON in UTF-8: {error}") from None
    inputs = document.get("inputs") if type(document) is dict else None
    if type(inputs) is not list or not inputs:
        raise RefusedError(UNFIT, f"the JSON has no list of inputs; {ENVELOPE}")
    if others := [key[:50] for key in document if key != "inputs"]:
        raise RefusedError(
            UNFIT,
            f"the JSON has {listing(others, 3)} beside inputs; options go in the address, as in "
            "/predict?probabilities=true",
        )
    if isinstance(inputs[0], str | list | dict):  # Bare numbers may be a single input.
        require_few(len(inputs), max_inputs, "inputs")
    if set(map(type, inputs)) == {str}:
        return Uploads([("", _from_base64(text, index)) for index, text in enumerate(inputs)])
    return inputs


def _from_base64(text: str, index: int) -> bytes:
    start = match.end() if (match := DATA_URL_START.match(text)) else 0
    try:
        return base64.b64decode(text[start:].encode().translate(None, b"\r\n"), validate=True)
    except ValueError:
        raise RefusedError(
            UNFIT,
            f"input {index}: is text, but not a picture in base64; paths and URLs are never opened",
        ) from None


def _npy(body: bytes) -> Array:
    try:
        shape, is_fortran, dtype = npy_header(file := io.BytesIO(body))
        check_array(shape, dtype, "the array")
        values = np.frombuffer(body, dtype, math.prod(shape), file.tell())
        return values.reshape(shape, order="F" if is_fortran else "C")
    except (*DAMAGE, OverflowError, RecursionError, SyntaxError, TypeError):
        raise RefusedError(MALFORMED, "the .npy file is truncated or damaged") from None


class _FormParser(MultiPartParser):
    """Starlette's parser, which here keeps files in memory and notes whether the form ended."""

    spool_max_size = 0  # This means that no file is ever moved to disk.
    is_whole = False

    def on_part_end(self) -> None:
        super().on_part_end()
        require_few(len(self.items), int(self.max_files) - 1, "files")

    def on_end(self) -> None:
        self.is_whole = True


async def parse_form(headers: Headers, chunks: AsyncGenerator[bytes], max_inputs: int) -> Uploads:
    """Return the files of a multipart form, whatever its fields are called."""
    # The parser may take one file too many, which is then refused with the usual status.
    parser = _FormParser(headers, chunks, max_files=min(max_inputs, limits.MAX_FILES) + 1)
    try:
        form = await parser.parse()
        if not parser.is_whole or not form:
            raise MultiPartException("it has no file" if parser.is_whole else "it is cut short")
        files = []
        for field, value in form.multi_items():
            if isinstance(value, str):
                raise MultiPartException(f"its field {field[:50]!r} is text, and not a file")
            with value.file as file:
                files.append(((value.filename or "")[:MAX_NAME_CHARACTERS], file.read()))
    except (MultiPartException, ValueError) as error:
        raise RefusedError(MALFORMED, f"the multipart form cannot be read: {error}") from None
    return Uploads(files)
