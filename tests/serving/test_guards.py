"""Bad requests are refused by name, and harm neither the server nor other requests."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from cnnctl.core.errors import RunError
from cnnctl.data.images import png
from cnnctl.serving import connections, limits
from cnnctl.serving.batcher import Batcher
from cnnctl.serving.model import ServedModel
from tests.project import ROOT, blobs, wait_for
from tests.serving.client import FORM, MODELS, PHOTO, as_npy, as_text, form, serving
from tests.serving.test_answers import assert_same

PATH = str(MODELS / "photos/data/a/0.png")
BOMB = png.start(9000, 9000, 1, png.GREY) + png.chunk(b"IDAT") + png.chunk(b"IEND")
HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n"
REFUSALS = [
    ("400 the body is empty", b""),
    ("422 input 0: is not a JPEG", PATH.encode()),
    ("422 input 0: cannot be read", PHOTO[:70]),
    ("422 input 0: is text, but not a picture in base64", [PATH]),
    ("422 input 1: is text, but not a picture in base64", [as_text(PHOTO), f"file://{PATH}"]),
    ("422 input 0: is not numbers", [{"file": PATH}]),
    ("422 input 1 (b): is not a JPEG", {"a": PHOTO, "b": b"", "c": b""}),
    ("413 input 0: has more than the limit of 70,000,000 pixels", BOMB),
    ("413 the body is larger than the limit of 100 kB", bytes(100_001)),
    ("413 the request has more than the limit of 1,000 files", dict.fromkeys(range(1001), b"")),
    ("413 the request has more than the limit of 10,000 inputs", [[]] * 10_001),
    ("400 the body is not JSON", b'{"inputs": [1,'),
    ("400 the body is not JSON in UTF-8: recursion", b"[" * 50_000),
    ("400 the body is not JSON", b'{"inputs": ["\\ud800"]}'),
    ("422 the JSON has no list of inputs", b'\xef\xbb\xbf {"inputs": []}'),
    ("422 the JSON has tta beside inputs", b'{"inputs": [1], "tta": true}'),
    ("422 the array: ", [[1, 2, 3]]),
    ("422 the array: ", [[]]),
    ("422 the array: ", [None]),
    ("422 input 0: is not numbers", [10**400]),
    ("422 the array: holds pickled", as_npy(np.array([{}]))),
    ("400 the .npy file is truncated", as_npy(np.zeros(99))[:-1]),
]


@pytest.fixture(scope="module")
def client():
    with serving(MODELS / "photos", max_body=100_000, allow_hosts="Model.Test") as each:
        yield each


@pytest.fixture
def gate(monkeypatch):
    """Holds the model until it is set, and records the jobs and the batches."""
    gate, answer, submit = threading.Event(), ServedModel.answer, Batcher.submit
    gate.batches, gate.jobs = [], []

    def held(self, *arguments):
        gate.batches.append(arguments[0])
        assert gate.wait(60)
        return answer(self, *arguments)

    def counted(*arguments):
        gate.jobs.append(result := submit(*arguments))
        return result

    monkeypatch.setattr(ServedModel, "answer", held)
    monkeypatch.setattr(Batcher, "submit", counted)
    yield gate
    gate.set()


@pytest.mark.parametrize(("cause", "inputs"), REFUSALS, ids=range(len(REFUSALS)))
def test_bad_input_is_refused_by_its_cause(client, cause, inputs):
    refusal = client.refusal(inputs)
    assert refusal.startswith(cause) and str(ROOT) not in refusal


def test_a_file_name_is_only_a_name(client):
    assert "is not a JPEG" in client.refusal({PATH: b""})


def test_mangled_bodies_never_fail_the_server(client):
    random = np.random.default_rng(0)
    lists = json.dumps({"inputs": [np.ones((5, 5, 3)).tolist()]}).encode()
    array = as_npy(np.ones((1, 5, 5, 3), np.uint8))
    for body, headers in ((PHOTO, {}), (form({"a": PHOTO}), FORM), (lists, {}), (array, {})):
        for place in random.integers(min(len(body), 130), size=25):
            mangled = body[:place] + bytes(random.choice(list(b'\0\xff"[],(9-'), 1).tolist())
            reply = client.post(mangled + body[place + 1 :], "", headers)
            assert reply.status < 500 and reply.json


def test_other_faults_of_a_request(client, monkeypatch):
    assert client.refusal(iter([bytes(60_000)] * 2)).startswith("413 the body is larger")
    assert client.refusal(form({"a": PHOTO})[:-12], "", FORM).endswith("it is cut short")
    assert "Missing boundary" in client.refusal(b"x", "", {"Content-Type": "multipart/form-data"})
    assert client.refusal(PHOTO, "", {"Content-Encoding": "gzip"}).startswith("415")
    assert client.refusal(PHOTO, "heat=1").startswith("400 found the option 'heat'")
    assert client.refusal(PHOTO, "explain=2").startswith("400 explain: found '2'")
    assert client.call("GET", "/predict").headers["Allow"] == "POST"
    assert client.call("GET", "/../page.js").status == 404
    monkeypatch.setattr(limits, "MAX_JSON_VALUES", 10)
    assert client.refusal([0] * 11).endswith("10 JSON values; split it up")
    monkeypatch.setattr(limits, "MAX_REQUEST_PIXELS", 20)
    assert client.refusal({"a": PHOTO, "b": PHOTO}).endswith("20 pixels; split it up")


def test_other_sites_are_kept_out(client):
    for host, status in {
        "localhost:1": 200,
        "[::1]:1": 200,
        "model.test:1": 200,
        "evil.test": 403,
        "localhost.evil.test": 403,
        "[": 403,
    }.items():
        assert client.call("GET", "/model", headers={"Host": host}).status == status
    reply = client.post(PHOTO, "", {"Origin": "http://evil.test", "Sec-Fetch-Site": "cross-site"})
    assert reply.status == 403 and "Access-Control-Allow-Origin" not in reply.headers


def test_an_offer_of_http2_is_declined(client):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    assert client.predict(PHOTO, "", offer) == client.predict(PHOTO)


def test_slow_and_endless_requests_are_cut_off(client, monkeypatch):
    with client.connect() as endless:
        endless.sendall((HEAD + b"X: ").ljust(limits.MAX_HEAD_BYTES + 1, b"x"))
        assert endless.recv(99).startswith(b"HTTP/1.1 400")
    monkeypatch.setattr(limits, "UPLOAD_SECONDS", 0.02)
    with client.connect() as slow:
        slow.sendall(HEAD + b"Content-Length: 10\r\n\r\n123")
        assert slow.recv(99).startswith(b"HTTP/1.1 408")
    monkeypatch.setattr(connections, "GRACE_SECONDS", 0)
    with client.connect() as silent:
        assert not silent.recv(99)


def test_a_full_queue_refuses_and_health_still_answers(client, gate, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REQUESTS", 2)
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(client.predict, PHOTO) for _ in range(2)]
        wait_for(lambda: len(gate.jobs) == 2)
        reply, health = client.post(PHOTO), client.call("GET", "/health")
        gate.set()
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert health.json == {"status": "ok"}
    assert [each.result()[0]["label"] for each in waiting] == [
        client.predict(PHOTO)[0]["label"]
    ] * 2


def test_requests_share_a_batch_but_no_fault(project, gate):
    points, labels = blobs()
    project.config((points / 1e6, labels), epochs=1)
    project.train()
    inputs = [[each] for each in (*(points[:4] / 1e6).tolist(), [1e38, -1e38])]
    with serving("run") as client, ThreadPoolExecutor(5) as pool:
        replies = [pool.submit(client.post, inputs[0])]
        wait_for(lambda: gate.batches)
        replies += [pool.submit(client.post, each) for each in inputs[1:]]
        wait_for(lambda: len(gate.jobs) == 5)
        gate.set()
        *good, bad = (each.result() for each in replies)
        assert [len(each.samples) for each in gate.batches[:2]] == [1, 4]
        assert bad.status == 422 and "overflow" in bad.json["error"]
        for reply, each in zip(good, inputs, strict=False):
            assert reply.json["predictions"] == client.predict(each)


@pytest.mark.parametrize("sizes", [[2, 3.5], [2, None], ["1,125", "1,5"]])
def test_rows_share_a_batch_but_no_notice_or_notation(project, gate, sizes):
    lines = (f"{x:.4f},{y:.4f},class{c}" for (x, y), c in zip(*blobs(), strict=True))
    Path("data.csv").write_text("\n".join(["size,weight,kind", *lines]))
    project.config(data={"train": {"inputs": "data.csv", "target": "kind"}}, epochs=1)
    project.train()
    inputs = [[[size, 0.5]] for size in (0.5, 1, -1, *sizes)]
    with serving("run") as client, ThreadPoolExecutor(len(inputs)) as pool:
        replies = [pool.submit(client.post, inputs[0])]
        wait_for(lambda: gate.batches)
        replies += [pool.submit(client.post, each) for each in inputs[1:]]
        wait_for(lambda: len(gate.jobs) == len(inputs))
        gate.set()
        answers = [each.result().json for each in replies]
        assert max(len(each.cells["size"]) for each in gate.batches) > 1
        for answer, each in zip(answers, inputs, strict=True):
            alone = client.post(each).json
            assert answer.get("notices") == alone.get("notices")
            assert_same(answer["predictions"], alone["predictions"])


@pytest.mark.filterwarnings("default")
def test_a_fault_of_the_server_is_told_to_its_owner_alone(client, monkeypatch):
    def fail(*arguments):
        raise RunError("is full", file="/secret")

    monkeypatch.setattr(ServedModel, "answer", fail)
    with pytest.warns(match="/secret: is full"):
        assert client.refusal(PHOTO) == "500 the server failed; its log says why"
