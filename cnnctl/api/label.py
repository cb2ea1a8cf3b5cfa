"""`label` serves a page on which to label pictures, or to review a config's labels."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from cnnctl.api.api import open_backend
from cnnctl.api.loaded_model import PathLike
from cnnctl.api.warner import Warner
from cnnctl.backends.base import Backend
from cnnctl.config.source import ConfigLike, read_config
from cnnctl.core.errors import InputError
from cnnctl.core.extras import require_extra
from cnnctl.core.files import make_folder
from cnnctl.core.reporter import Reporter
from cnnctl.core.shared_files import holding
from cnnctl.core.text import listing
from cnnctl.data.archives import on_disk
from cnnctl.data.images.folders import find_images
from cnnctl.data.kinds import require_present
from cnnctl.labelling.features import FeatureWorker
from cnnctl.labelling.label_file import UNWRITABLE, LabelFile, checked_label
from cnnctl.labelling.review import review
from cnnctl.labelling.session import Session, picture_paths

if TYPE_CHECKING:
    from cnnctl.serving.server import Server

DEFAULT_FILE = "labels.csv"


def label(
    data: ConfigLike,
    out: PathLike = DEFAULT_FILE,
    *,
    classes: Sequence[str] = (),
    port: int = 8000,
    wait: bool = True,
    backend: str = "auto",
    threads: int | None = None,
) -> "Server":
    """Serve a page on which to label a folder of pictures, or to review a config's labels.

    It runs until Ctrl-C, and each label is saved to `out` as it is given. Without `wait` it
    returns once it is ready. The server has a `url`, and runs until its `stop()` or the end of a
    `with` block.
    """
    names = classes.split(",") if isinstance(classes, str) else classes
    engine = open_backend(backend, threads)
    server = start_labelling(data, Path(out), names, port, engine, Warner())
    if wait:
        server.wait()
    return server


def start_labelling(
    data: ConfigLike,
    out: Path,
    classes: Sequence[str],
    port: int,
    backend: Backend,
    reporter: Reporter,
) -> "Server":
    """Start to serve the page on another thread, and return once there is something to ask."""
    require_extra("serve", "label", "uvicorn", "starlette", "httptools")
    from cnnctl.labelling.app import make_app
    from cnnctl.serving.server import Server, listen

    classes = [checked_label(name, "--classes") for name in classes]
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"found {out}; name a .csv file", place="--output")
    make_folder((path := out.resolve()).parent)
    with ExitStack() as stack:
        if not stack.enter_context(holding(path.with_name(f".{path.name}.lock"))):
            raise InputError("is in use by another `cnnctl label`; stop that one first", file=out)
        listener = stack.enter_context(listen("127.0.0.1", port))
        file = LabelFile(path, reporter)
        if isinstance(data, Mapping) or Path(data).suffix.lower() == ".json":
            reviewed = review(read_config(data, ()), file, backend, reporter)
            found = reviewed.pictures
        else:
            reviewed, found = None, _pictures_in(Path(data), file, reporter)
        worker = FeatureWorker(picture_paths(file, found, reporter), backend, reporter)
        stack.callback(worker.close)
        app = make_app(Session(file, worker, classes, reviewed), reporter)
        server = Server(app, listener, (), stack.pop_all().close)
    try:
        reporter.status(f"Labelling at {server.url}; open that in a browser. Ctrl-C stops it.")
        worker.wait_until_ready()
    except BaseException:
        server.stop()
        raise
    return server


def _pictures_in(folder: Path, file: LabelFile, reporter: Reporter) -> list[str]:
    """Return the names that the file has, or would have, for a folder's pictures."""
    require_present(unpacked := on_disk(folder, reporter))
    if not unpacked.is_dir():
        message = "is neither a folder of pictures nor a config; name the file of labels with -o"
        raise InputError(message, file=folder)
    names = file.names_of(find_images(unpacked.resolve(), reporter).paths())
    if unwritable := list(filter(UNWRITABLE.search, names)):
        shown = listing(list(map(ascii, unwritable)), 3)
        reporter.notice(f"left out, since a table cannot hold their names: {shown}")
    if len(unwritable) == len(names):
        raise InputError("holds no pictures", file=folder)
    return [name for name in names if name not in unwritable]
