"""From a request's body to its inputs. Nothing in it is ever taken for a path or a URL."""

import base64
import codecs
import io
import logging
import math
import re
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic_core import from_json
from python_multipart.multipart import MultipartParser, parse_options_header

from cnnctl.core.arrays import Array
from cnnctl.core.text import listing
from cnnctl.data.arrays.files import DAMAGE, check_array, npy_header
from cnnctl.data.images.in_memory import PictureInMemory
from cnnctl.serving import limits
from cnnctl.serving.limits import MALFORMED, UNFIT, UNSUPPORTED, RefusedError, require_few

Kind = Literal["picture", "form", "npy", "json"]

JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s{0,100}[{\[]")
DATA_URL_START = re.compile(r"data:[\w/+.=;-]{0,100};base64,")
NPY_START = np.lib.format.MAGIC_PREFIX
ENVELOPE = 'send {"inputs": [...]}, with an item for each input'
LONGEST_NAME = 1000

# It logs what it also raises.
logging.getLogger("python_multipart").addHandler(logging.NullHandler())


class Upload(NamedTuple):
    name: str
    """For the answer's `input`: the client's name for the file, or else its position."""
    file: PictureInMemory


class Uploads(list[Upload]):
    """The pictures of a request."""


def kind_of(body: bytes, content_type: str) -> Kind:
    """Clients label bodies carelessly, curl as a form, so the first bytes count for more."""
    if not body:
        raise RefusedError(MALFORMED, f"the body is empty; send a picture, or {ENVELOPE}")
    stated = content_type.partition(";")[0].strip().lower()
    if stated == "multipart/form-data":
        return "form"
    if body.startswith(NPY_START):
        return "npy"
    if JSON_START.match(body) or stated == "application/json":
        return "json"
    if stated in ("text/csv", "text/tab-separated-values"):
        raise RefusedError(UNSUPPORTED, f"rows are taken as JSON, not as {stated}; {ENVELOPE}")
    return "picture"


def read_body(body: bytes, content_type: str, most: int) -> Uploads | Array | list[Any]:
    """Pictures, an array, or the items of JSON's `inputs`; at most `most` of them."""
    match kind_of(body, content_type):
        case "form":
            return _uploads(_form_files(body, content_type, min(most, limits.MAX_FILES)))
        case "npy":
            return _npy(body)
        case "json":
            return _json_inputs(body, most)
        case "picture":
            return _uploads([("", body)])


def _uploads(files: list[tuple[str, bytes]]) -> Uploads:
    budget, uploads = limits.PixelBudget(len(files)), Uploads()
    for index, (name, data) in enumerate(files):
        called = f"input {index} ({name})" if name else f"input {index}"
        file = PictureInMemory(called, data, partial(budget.admit, index))
        uploads.append(Upload(name or str(index), file))
    return uploads


def _json_inputs(body: bytes, most: int) -> Uploads | list[Any]:
    # Before parsing, since Python takes many times the text's bytes for each value.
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
    if isinstance(inputs[0], str | list | dict):  # bare numbers may be a single input
        require_few(len(inputs), most, "inputs")
    if set(map(type, inputs)) == {str}:
        return _uploads([("", _from_base64(text, index)) for index, text in enumerate(inputs)])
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


class _Form:
    """Collects the parts in memory, where Starlette's own parser would spool them to disk."""

    def __init__(self, most: int) -> None:
        self.files: list[tuple[str, bytes]] = []
        self.is_whole, self._most = False, most
        self._name, self._field, self._value, self._pieces = "", b"", b"", list[bytes]()

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._field += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def on_header_end(self) -> None:
        if self._field.lower() == b"content-disposition":
            name = parse_options_header(self._value)[1].get(b"filename", b"")
            self._name = name[:LONGEST_NAME].decode(errors="replace")
        self._field = self._value = b""

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._pieces.append(data[start:end])

    def on_part_end(self) -> None:
        self.files.append((self._name, b"".join(self._pieces)))
        self._name, self._pieces = "", []
        require_few(len(self.files), self._most, "files")

    def on_end(self) -> None:
        self.is_whole = True


def _form_files(body: bytes, content_type: str, most: int) -> list[tuple[str, bytes]]:
    form = _Form(most)
    callbacks: Any = {name: getattr(form, name) for name in vars(_Form) if name.startswith("on_")}
    try:
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise ValueError("its Content-Type names no boundary")
        MultipartParser(boundary, callbacks).write(body)
        if not form.is_whole or not form.files:
            raise ValueError("it has no file" if form.is_whole else "it is cut short")
    except ValueError as error:
        raise RefusedError(MALFORMED, f"the multipart form cannot be read: {error}") from None
    return form.files
