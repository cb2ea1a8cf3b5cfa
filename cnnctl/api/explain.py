"""`explain`: a heat map over each image, by Grad-CAM or of an anomaly detector's distances."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.files import clear_partials, make_folder, replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.archives import on_disk
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.kinds import kind_of
from cnnctl.data.labels import label_name
from cnnctl.data.stream import InputStream
from cnnctl.figures.heat_maps import oddness, original, overlay
from cnnctl.inference.grad_cam import GradCam
from cnnctl.inference.predictor import Predictor
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.network.network import OUTPUT
from cnnctl.tasks import task_of

LONGEST_NAME = 50
"""In characters, each of which may take 4 of a file name's 255 bytes."""


class Explanation(NamedTuple):
    input: str
    label: str
    """The class, or the target, that the heat speaks for."""
    confidence: float
    """Its probability, or the target's value."""
    output: Path
    is_blank: bool
    """Whether no part of the picture speaks for it."""

    @property
    def remark(self) -> str | None:
        return f"{self.input}: no part of it speaks for {self.label}." if self.is_blank else None


class Oddity(NamedTuple):
    input: str
    score: float
    anomalous: int
    output: Path

    @property
    def remark(self) -> None:
        return None


def open_images(spec: ModelSpec, images: Sequence[Path], reporter: Reporter) -> InputStream:
    for path in images:
        if not is_image_name(path.name) and kind_of(on_disk(path, reporter)) != "images":
            raise InputError("is not an image or a folder of images", file=path)
    return InputStream(spec.preprocessing, images, None, reporter)


class AnomalyExplainer:
    columns = Oddity._fields

    def __init__(
        self, model: Model, backend: Backend, label: str | None = None, layer: str | None = None
    ) -> None:
        self._spec, self._predictor = model.spec, Predictor(model, backend)
        self.layer, self.shape = model.spec.network.nodes[-1].path, model.spec.network.output_shape
        if label or layer:
            option = "--class" if label else "--layer"
            raise InputError("an anomaly detector has one map to show; remove it", place=option)
        if len(self.shape) != 3:
            raise InputError("explain draws over pictures, and this model does not take any")

    def explain(self, stream: InputStream, folder: Path) -> Iterator[Oddity]:
        """Write a picture into `folder` for each image."""
        spec = self._spec
        clear_partials(folder)
        for batch in self._predictor.predict(stream):
            columns = (column.tolist() for column in batch.columns().values())
            for name, score, flag, distances in zip(*columns, batch.outputs[OUTPUT], strict=True):
                heat = oddness(distances.reshape(self.shape[:2]), spec.threshold or 1)
                yield Oddity(name, score, flag, _draw(spec, name, heat, folder, "anomaly"))


class Explainer:
    columns = Explanation._fields[:-1]

    def __init__(
        self, model: Model, backend: Backend, label: str | None = None, layer: str | None = None
    ) -> None:
        """It explains the class named `label`, or else each image's predicted one."""
        self._spec = model.spec
        if task_of(self._spec).takes_masks:
            raise InputError("a mask already shows where each class is; use predict -o DIR")
        if not self._spec.targets.names:
            raise InputError("an autoencoder has no class or target to explain")
        self.grad_cam = GradCam(model, backend, layer)
        self.layer, self.shape = self.grad_cam.layer, self.grad_cam.shape
        self._named = output_named(self._spec, label)
        self._predictor = Predictor(model, backend)

    def explain(self, stream: InputStream, folder: Path) -> Iterator[Explanation]:
        """Write a picture into `folder` for each image."""
        spec = self._spec
        clear_partials(folder)
        for batch in self._predictor.predict(stream):
            names = map(str, batch.names)
            for name, sample, values in zip(names, batch.samples, batch.values(), strict=True):
                index = explained_output(spec, values, self._named)
                label, heat = spec.targets.names[index], self.grad_cam.heat(sample, index)
                output = _draw(spec, name, heat, folder, "gradcam")
                yield Explanation(name, label, float(values[index]), output, not heat.any())


def explained_output(spec: ModelSpec, values: Array, named: int | None) -> int:
    if named is not None:
        return named
    if task_of(spec).has_classes:
        return int(spec.postprocessing.decide(values[None])[0])
    return int(values.argmax())


def output_named(spec: ModelSpec, label: str | None) -> int | None:
    names = spec.targets.names
    if label is None:
        if spec.postprocessing.classes or len(names) == 1:
            return None
        raise InputError(f"is needed to choose a target: {listing(names, 20)}", place="--class")
    for spelling in (label, label_name(label)):
        if spelling in names:
            return names.index(spelling)
    raise InputError(f"found {label!r}; use one of {listing(names, 20)}", place="--class")


def _draw(spec: ModelSpec, name: str, heat: Array, folder: Path, kind: str) -> Path:
    shape, resize = spec.network.input_shape, spec.preprocessing.resize or "stretch"
    picture = overlay(original(name), heat, shape, resize)
    output = _free_path(folder, f"{Path(name).stem[:LONGEST_NAME]}-{kind}")
    with replace_atomically(output) as file:
        picture.save(file, "PNG", compress_level=1)
    return output


def _free_path(folder: Path, stem: str) -> Path:
    """Images in different folders often share a name, and nothing is overwritten."""
    make_folder(folder)
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (folder / f"{stem}{ending}.png" for ending in endings)
    return next(path for path in paths if not path.exists())
