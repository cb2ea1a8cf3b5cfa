"""`explain`: draws a heat map or the like over each image, or ranks a table's columns."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cnnctl.api.api import open_backend
from cnnctl.api.importance import has_columns, importances
from cnnctl.api.loaded_model import PathLike
from cnnctl.api.warner import Warner
from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.core.files import clear_partials, make_folder, numbered, replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.data.archives import on_disk
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.kinds import kind_of
from cnnctl.data.stream import InputStream
from cnnctl.figures.overlays import original
from cnnctl.figures.tables import printable
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.runs.model_file import load_model
from cnnctl.runs.provenance import read_provenance
from cnnctl.tasks import task_of
from cnnctl.tasks.explainers import Explainer

MAX_STEM_CHARACTERS = 50
"""Each character may take 4 of the 255 bytes that a file's name can have."""


class Explained(NamedTuple):
    """What `explain` has found, both as the JSON and as the table that the command can print."""

    result: dict[str, Any]
    header: list[str]
    rows: list[dict[str, Any]]
    failures: Sequence[InputError] = ()
    """The error of each image that could not be read."""


def explain(
    model: PathLike,
    inputs: PathLike | Sequence[PathLike] = (),
    out: PathLike = "explanations",
    *,
    label: str | None = None,
    layer: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Show what a model's answers rest on: parts of images, or a table's columns.

    `inputs` are the paths of images, of folders of them, or of one table. Pictures are written
    into `out`, and `label` is the class to explain. It gives what `cnnctl explain --json` prints.
    """
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if not isinstance(given, Sequence) or not all(isinstance(p, str | os.PathLike) for p in given):
        raise InputError("must be paths; save pictures or a frame as files first", place="inputs")
    paths, engine = list(map(Path, given)), open_backend(backend, threads)
    name = None if label is None else str(label)
    explained = run_explain(Path(model), paths, Path(out), name, layer, engine, Warner())
    if explained.failures:
        raise explained.failures[0]
    return explained.result


def run_explain(
    path: Path,
    inputs: Sequence[Path],
    folder: Path,
    label: str | None,
    layer: str | None,
    backend: Backend,
    reporter: Reporter,
) -> Explained:
    """Rank the columns if the model at `path` reads a table, and otherwise explain each image."""
    model = load_model(path)
    if has_columns(model.spec):
        if inputs[1:] or label or layer:
            raise InputError("a model of a table takes one TABLE, and no --class or --layer")
        table = next(iter(inputs), None)
        ranked = importances(model, read_provenance(path), table, backend, reporter)
        ranks = [{"column": name, "importance": value} for name, value in ranked.items()]
        return Explained({"columns": ranks}, ["column", "importance"], ranks)
    explainer = task_of(model.spec).explainer(model, backend, layer)
    if not inputs:
        raise InputError("name the images to explain, or a folder of them")
    chosen = explainer.chosen_output(label, "--class")
    images, rows = _open_images(model.spec, inputs, reporter), []
    grid = " × ".join(map(str, explainer.shape[:2]))
    reporter.status(f"Drawing what {explainer.layer} sees, on a grid of {grid}.")
    for row in _write_explanations(model, backend, explainer, chosen, images, folder):
        rows.append(row)
        reporter.progress("Explaining", len(rows), images.total or 0)
    result = {"layer": explainer.layer, "explanations": rows}
    return Explained(result, ["input", *explainer.columns, "output"], rows, images.failures)


def _open_images(spec: ModelSpec, images: Sequence[Path], reporter: Reporter) -> InputStream:
    """Open image files and folders of them, refusing any other kind of input."""
    for path in images:
        if not is_image_name(path.name) and kind_of(on_disk(path, reporter)) != "images":
            raise InputError("is not an image or a folder of images", file=path)
    return InputStream(spec.preprocessing, images, None, reporter)


def _write_explanations(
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
    paths = (folder / f"{name}.png" for name in numbered(stem))
    return next(path for path in paths if not path.exists())
