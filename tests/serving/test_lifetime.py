"""Starting and stopping from the command line."""

import json
import signal
import socket
from pathlib import Path

import pytest

from tests.project import send, wait_for
from tests.serving.client import MODELS, PHOTO, Client

MAIN = "from cnnctl.cli.main import main; main()"


def is_closed(client):
    try:
        client.connect().close()
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_a_request_finish(project, number):
    process = project.start("serve", MODELS / "photos", "--port=0", "--json", script=MAIN)
    try:
        wait_for(lambda: Path("out.txt").read_text().endswith("\n"))
        client = Client(json.loads(Path("out.txt").read_text())["url"])
        with client.connect() as upload, upload.makefile("rb") as reply:
            head = f"Expect: 100-continue\r\nContent-Length: {len(PHOTO)}\r\n\r\n"
            upload.sendall(b"POST /predict HTTP/1.1\r\n" + head.encode())
            assert b"100 Continue" in reply.readline()
            send(process, number)
            wait_for(lambda: is_closed(client))
            upload.sendall(PHOTO)
            assert b'"label":' in reply.read()
        assert process.wait(60) == 128 + number
    finally:
        process.kill()
    assert Path("err.txt").read_text().endswith("Ctrl-C stops it.\nStopped.\n")


def test_a_start_that_fails_is_one_message(project, monkeypatch):
    model = MODELS / "photos"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is in use" in project.refusal("serve", model, "--port", port)
    assert project.refusal("serve", model, "--port", 70000).startswith("--port: found 70000")
    assert project.refusal("serve", model, "--host", "").startswith("--host: is empty")
    assert "missing.npz" in project.refusal("serve", "missing.npz")
    monkeypatch.setattr("cnnctl.core.extras.find_spec", lambda name: None)
    assert 'pip install "cnnctl[serve]"' in project.refusal("serve", model)
