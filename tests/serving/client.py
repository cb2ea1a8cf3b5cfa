"""A client for servers that the tests start, and the small models that they serve."""

import base64
import http.client
import io
import json
import socket
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import cnnctl
from tests.project import MLP, ROOT

MODELS = ROOT / "tests/inference/format-2"
PHOTO = (MODELS / "photos/data/a/0.png").read_bytes()
FORM = {"Content-Type": "multipart/form-data; boundary=cut"}
MARKUP = "<img src=x onerror=alert(1)>"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body, parse_constant=lambda word: 1 / 0)


class Client:
    def __init__(self, url):
        self.url, self.port = url, int(url.rpartition(":")[2])

    def call(self, method, path, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def post(self, inputs, query="", headers=None):
        """A list is JSON's inputs, a dictionary the files of a form, and all else the body."""
        if isinstance(inputs, list):
            inputs = json.dumps({"inputs": inputs}).encode()
        elif isinstance(inputs, dict):
            inputs, headers = form(inputs), FORM
        return self.call("POST", f"/predict?{query}", inputs, headers)

    def predict(self, *arguments):
        reply = self.post(*arguments)
        assert reply.status == 200, reply.body
        return reply.json["predictions"]

    def refusal(self, *arguments):
        reply = self.post(*arguments)
        return f"{reply.status} {reply.json['error']}"

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)


@contextmanager
def serving(model, **options):
    with cnnctl.serve(model, port=0, wait=False, threads=1, **options) as server:
        yield Client(server.url)


def form(files):
    start = '--cut\r\nContent-Disposition: form-data; name="files"; filename="{}"\r\n\r\n'
    parts = (start.format(name).encode() + data + b"\r\n" for name, data in files.items())
    return b"".join(parts) + b"--cut--\r\n"


def as_text(data):
    return base64.b64encode(data).decode()


def picture_in(text):
    return Image.open(io.BytesIO(base64.b64decode(text)))


def as_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def train_on_table(project):
    """Markup names a column, a category and a class."""
    random, lines = np.random.default_rng(0), [f"size,{MARKUP},day,weight,kind"]
    for row in range(300):
        colour, kind = (("red", "a"), (MARKUP, f"b{MARKUP}"))[row % 2]
        day = f"2024-{random.integers(1, 13):02}-{random.integers(1, 29):02}"
        lines.append(f"{random.normal():.4f},{colour},{day},{random.integers(9, 99)},{kind}")
    Path("data.csv").write_text("\n".join(lines), encoding="utf-8")
    source = {"inputs": "data.csv", "target": "kind", "dates": ["day"]}
    project.config(layers=MLP, data={"train": source, "allow_leaks": ["shortcuts"]}, epochs=2)
    project.train()
