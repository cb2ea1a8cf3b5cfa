"""What `cnnctl serve` costs beside `predict`, and whether it holds its memory. Runs on Linux.

python -m benchmarks.serve [CASE ...] [--photos FOLDER] [--keep FOLDER]

`predict` is that of a loaded model in Python, so it pays for no start. The clients are raw
sockets on one thread, since they share the cores with the server.
"""

import argparse
import csv
import json
import re
import selectors
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from pathlib import Path

from PIL import Image

import cnnctl
from benchmarks.commands import CNNCTL
from benchmarks.everyday.materials import Materials

CLIENTS, ROUNDS, ALONE = 16, 3, 40
MAX_ADDED_MS, MIN_SHARE, MAX_GROWTH_MB = 5, 0.8, 10
CASES = {
    "dinov2": ("dinov2", 96, 1),
    "resnet18": ("resnet18", 256, 1),
    "photos": ("small", 1024, 1),
    "icons": ("small", 4096, 1),
    "icons-32": ("small", 4096, 32),
    "rows": ("table", 10_000, 1),
    "rows-1000": ("table", 100_000, 1000),
}
"""The network, how many inputs a round has, and how many of them go in a request."""
LENGTH = re.compile(rb"content-length: (\d+)")


def request(body: bytes, kind: str = "application/octet-stream") -> bytes:
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def form(files: list[bytes]) -> bytes:
    start = b'--cut\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n'
    body = b"".join(start + each + b"\r\n" for each in files) + b"--cut--\r\n"
    return request(body, "multipart/form-data; boundary=cut")


def inputs_of(case: str, materials: Materials) -> tuple[object, object, list[bytes]]:
    """All inputs and one of them as `predict` takes them, and the same as requests."""
    network, count, each = CASES[case]
    if network == "table":
        with materials.table(count).open(encoding="utf-8") as file:
            rows = [
                {k: float(v) for k, v in r.items() if k != "kind"} for r in csv.DictReader(file)
            ]
        bodies = (json.dumps({"inputs": rows[i : i + each]}) for i in range(0, count, each))
        return materials.table(count), [[*rows[0].values()]], [request(b.encode()) for b in bodies]
    paths = sorted(materials.photos(min(count, 256)).rglob("*.jpg"))
    if case.startswith("icons"):
        (folder := materials.folder / "icons").mkdir(exist_ok=True)
        for path in paths:
            Image.open(path).resize((32, 32)).save(folder / path.name)
        paths = sorted(folder.iterdir())
    paths = list(islice(cycle(paths), count))
    files = [path.read_bytes() for path in paths]
    groups = (files[i : i + each] for i in range(0, count, each))
    return paths, paths[0], [request(some[0]) if each == 1 else form(some) for some in groups]


@contextmanager
def serving(model: Path):
    command = [*CNNCTL, "serve", model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid, int(process.stdout.readline().rpartition(b":")[2])
        finally:
            process.terminate()


def send_all(port: int, requests: list[bytes], clients: int, status=b"200") -> list[float]:
    """Each client sends its next request once it has its answer. Gives each one's seconds."""
    waiting, seconds = iter(requests), []
    with selectors.DefaultSelector() as selector, ExitStack() as stack:

        def send(client: socket.socket) -> None:
            if data := next(waiting, None):
                selector.modify(client, selectors.EVENT_READ, (bytearray(), time.perf_counter()))
                client.sendall(data)

        for _ in range(clients):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(client, selectors.EVENT_READ)
            send(client)
        while len(seconds) < len(requests):
            for key, _ in selector.select():
                reply, start = key.data
                reply += key.fileobj.recv(1 << 20)
                end = reply.find(b"\r\n\r\n")
                if end > 0 and len(reply) == end + 4 + int(LENGTH.search(reply)[1]):
                    assert reply[9:12].startswith(status), reply[:500]
                    seconds.append(time.perf_counter() - start)
                    send(key.fileobj)
    return seconds


def timed(work, *arguments) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def speed(case: str, materials: Materials) -> None:
    network, count, each = CASES[case]
    everything, one, requests = inputs_of(case, materials)
    model, line = cnnctl.load(materials.model(network)), f"{case:10}"
    with serving(materials.model(network)) as (_, port):
        rounds = [
            (timed(model.predict, everything), timed(send_all, port, requests, CLIENTS))
            for _ in range(ROUNDS)
        ]
        own, served = (count / min(times) for times in zip(*rounds, strict=True))
        line += f" {served:7,.0f}/s, {served / own:4.0%} of predict's {own:9,.0f}/s"
        if each == 1:
            own = statistics.median(timed(model.predict, one) for _ in range(ALONE))
            served = statistics.median(send_all(port, requests[:1] * ALONE, 1))
            line += f"; alone {1e3 * served:5.2f} ms, {1e3 * (served - own):+.2f} ms on predict"
    print(line, flush=True)


def memory(materials: Materials) -> None:
    good = inputs_of("photos", materials)[2][:900]
    bad = [request(each[-20_000:]) for each in good[:100]]
    with serving(materials.model("small")) as (process, port):
        sizes = []
        for _ in range(11):
            send_all(port, good, CLIENTS)
            send_all(port, bad, CLIENTS, status=b"4")
            status = Path(f"/proc/{process}/status").read_text(encoding="utf-8")
            sizes.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024 / 1e6)
    print(
        f"memory     {sizes[0]:.1f} MB after 1,000 requests, a tenth of them bad, and "
        f"{sizes[-1]:.1f} MB after 10,000 more"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, "memory"])
    parser.add_argument("--photos", type=Path, help="JPEGs to use in the place of noise")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the models between runs")
    options = parser.parse_args()
    print(
        f"Bars: under {MAX_ADDED_MS} ms added, {MIN_SHARE:.0%} of predict's throughput with "
        f"{CLIENTS} clients, under {MAX_GROWTH_MB} MB of growth"
    )
    with tempfile.TemporaryDirectory() as folder:
        materials = Materials(options.keep or Path(folder), options.photos)
        materials.folder.mkdir(parents=True, exist_ok=True)
        for case in options.cases:
            memory(materials) if case == "memory" else speed(case, materials)


if __name__ == "__main__":
    main()
