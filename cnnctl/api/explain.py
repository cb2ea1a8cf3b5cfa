"""`explain`: writes each image with an explanation, such as a heat map, drawn over it."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.core.files import clear_partials, make_folder, replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.data.archives import on_disk
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.kinds import kind_of
from cnnctl.data.stream import InputStream
from cnnctl.figures.overlays import original
from cnnctl.figures.tables import printable
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.tasks import task_of
from cnnctl.tasks.explainers import Explainer

MAX_STEM_CHARACTERS = 50
"""Each character may take 4 of the 255 bytes that a file's name can have."""


def open_images(spec: ModelSpec, images: Sequence[Path], reporter: Reporter) -> InputStream:
    """Open image files and folders of them, refusing any other kind of input."""
    for path in images:
        if not is_image_name(path.name) and kind_of(on_disk(path, reporter)) != "images":
            raise InputError("is not an image or a folder of images", file=path)
    return InputStream(spec.preprocessing, images, None, reporter)


def write_explanations(
    model: Model,
    backend: Backend,
    explainer: Explainer,
    output: int | None,
    images: InputStream,
    folder: Path,
) -> Iterator[dict[str, Any]]:
    """Write a picture into `folder` for each image, and yield a record of it.

    `output` is the index of the class or target to explain, if one was chosen.
    """
    clear_partials(folder)
    predictor = task_of(model.spec).predictor(model, backend)
    for predictions in predictor.predict(images, model.spec.postprocessing.file_result):
        for row, name in enumerate(map(str, predictions.names)):
            picture, facts, remark = explainer.explain(predictions, row, original(name), output)
            stem = Path(name).stem[:MAX_STEM_CHARACTERS]
            path = _free_path(folder, f"{stem}-{explainer.suffix}")
            with replace_atomically(path) as file:
                picture.save(file, "PNG", compress_level=1)
            if remark:
                images.reporter.notice(printable(f"{name}: {remark}."))
            yield {"input": name, **facts, "output": path}


def _free_path(folder: Path, stem: str) -> Path:
    """Return a path that is not taken yet, since images in different folders often share a name."""
    make_folder(folder)
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (folder / f"{stem}{ending}.png" for ending in endings)
    return next(path for path in paths if not path.exists())
