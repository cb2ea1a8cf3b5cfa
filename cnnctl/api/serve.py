"""`serve` answers requests for predictions over HTTP."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from cnnctl.api.api import open_backend
from cnnctl.api.loaded_model import PathLike
from cnnctl.api.warner import Warner
from cnnctl.backends.base import Backend
from cnnctl.core.extras import require_extra
from cnnctl.core.reporter import Reporter
from cnnctl.program.precision import Precision
from cnnctl.serving.limits import MAX_BODY_BYTES

if TYPE_CHECKING:
    from cnnctl.serving.server import Server


def serve(
    model: PathLike,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    wait: bool = True,
    allow_hosts: Collection[str] = (),
    max_body: int = MAX_BODY_BYTES,
    threshold: float | None = None,
    tta: bool = False,
    precision: Precision = "float32",
    backend: str = "auto",
    threads: int | None = None,
) -> "Server":
    """Answer over HTTP until Ctrl-C, which is raised once the requests under way are answered.

    Without `wait` it returns at once. The server has a `url`, and runs until its `stop()` or the
    end of a `with` block.
    """
    names = [allow_hosts] if isinstance(allow_hosts, str) else allow_hosts
    engine = open_backend(backend, threads, precision)
    server = start_server(
        Path(model), host, port, names, max_body, engine, tta, threshold, Warner()
    )
    if wait:
        server.wait()
    return server


def start_server(
    model: Path,
    host: str,
    port: int,
    allow_hosts: Collection[str],
    max_body: int,
    backend: Backend,
    tta: bool,
    threshold: float | None,
    reporter: Reporter,
) -> "Server":
    """Load the model and start to serve it on another thread."""
    require_extra("serve", "serve", "uvicorn", "starlette", "python_multipart", "httptools")
    from cnnctl.serving.app import make_app
    from cnnctl.serving.batcher import Batcher
    from cnnctl.serving.model import ServedModel
    from cnnctl.serving.server import Server, listen

    served = ServedModel(model, backend, tta, threshold)
    listener, batcher = listen(host, port), Batcher(served)
    app = make_app(served, batcher, max_body, reporter)
    server = Server(app, listener, [host, *allow_hosts], batcher.close)
    if not server.is_local:
        reporter.notice(
            f"Listening on {host}: whoever can reach this machine can use the model, with no "
            "password and no encryption."
        )
    return server
