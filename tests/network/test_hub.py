"""Downloads from a stand-in for the model hub, on this machine."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cnnctl.core.errors import InputError
from cnnctl.network.pretrained.backbone import obtain_backbone
from cnnctl.network.pretrained.files import CARD, find

NAME, CONTENT, TOKEN = "someone/model", b'{"architecture": "resnet18"}', "hf_madeup"


class Hub(BaseHTTPRequestHandler):
    """Gives each of the server's `failures` in turn, and then the file. The token skips them."""

    def do_HEAD(self):
        is_failing = self.server.failures and self.headers["Authorization"] != f"Bearer {TOKEN}"
        status, code = self.server.failures.pop(0) if is_failing else (200, None)
        self.send_response(status)
        headers = {"X-Error-Code": code} if code else {"ETag": '"abc"', "X-Repo-Commit": "0" * 40}
        for name, value in (headers | {"Content-Length": len(CONTENT)}).items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    return waits


@pytest.fixture
def aim_at(monkeypatch, tmp_path, waits):
    def aim_at(port):
        endpoint = f"http://127.0.0.1:{port}"
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_TOKEN_PATH": str(tmp_path / "token"),
            "HF_HUB_ETAG_TIMEOUT": 20,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")

    return aim_at


@pytest.fixture
def hub(aim_at):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        aim_at(server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("status", [429, 500, 502, 503, 504])
def test_a_busy_hub_is_waited_for(hub, waits, status):
    hub.failures = [(status, None)] * 4
    assert find(NAME, CARD).read_bytes() == CONTENT
    assert waits and not hub.failures


@pytest.mark.parametrize("status", [429, 503])
def test_a_hub_that_stays_down_is_named_by_its_status(hub, status):
    hub.failures = [(status, None)] * 20
    with pytest.raises(InputError, match=f"could not be downloaded .*{status} .* into a folder"):
        find(NAME, CARD)


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ((401, "GatedRepo"), "is gated"),
        ((403, "GatedRepo"), "is gated"),
        ((401, "RepoNotFound"), "if it is private"),
        ((404, "RepoNotFound"), "if it is private"),
        ((403, None), "was refused"),
    ],
)
def test_a_closed_model_names_the_token_which_then_opens_it(hub, monkeypatch, failure, words):
    hub.failures = [failure] * 20
    with pytest.raises(InputError, match=f"{words}.*HF_TOKEN"):
        find(NAME, CARD)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert find(NAME, CARD).read_bytes() == CONTENT


def test_a_missing_file_is_not_blamed_on_the_token(hub):
    hub.failures = [(404, "EntryNotFound")]
    with pytest.raises(InputError, match=f"with a {CARD}") as refusal:
        find(NAME, CARD)
    assert "TOKEN" not in str(refusal.value)


def test_no_connection_fails_without_waiting(aim_at, waits):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        aim_at(deaf.getsockname()[1])
        with pytest.raises(InputError, match="could not be downloaded"):
            find(NAME, CARD)
        assert obtain_backbone(NAME) is None
    assert not waits
