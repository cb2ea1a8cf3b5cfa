"""`explain`: a Grad-CAM picture for each image."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cnnctl.backends.base import Backend
from cnnctl.commands.predict import predict
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.files import replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.labels import label_name
from cnnctl.data.opening import kind_of
from cnnctl.data.stream import InputStream
from cnnctl.model.grad_cam import GradCam
from cnnctl.model.predictor import Predictor
from cnnctl.model.spec import Model, ModelSpec
from cnnctl.reporting.heat import original, overlay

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


class Explainer:
    def __init__(
        self, model: Model, backend: Backend, label: str | None = None, layer: str | None = None
    ) -> None:
        """It explains the class named `label`, or else each image's predicted one."""
        self._spec = model.spec
        if not self._spec.targets.names:
            raise InputError("an autoencoder has no class or target to explain")
        self.grad_cam = GradCam(model, backend, layer)
        self._named = _output_named(self._spec, label)
        self._predictor = Predictor(model, backend)

    def open(self, images: Sequence[Path], reporter: Reporter) -> InputStream:
        for path in images:
            if not is_image_name(path.name) and kind_of(path) != "images":
                raise InputError("is not an image or a folder of images", file=path)
        return InputStream(self._spec.preprocessing, images, None, reporter)

    def explain(self, stream: InputStream, folder: Path) -> Iterator[Explanation]:
        """Write a picture into `folder` for each image."""
        spec = self._spec
        shape, resize = spec.network.input_shape, spec.preprocessing.resize or "stretch"
        for answers in predict(self._predictor, stream):
            for name, sample, values in zip(
                answers.names, answers.samples, spec.task.values(answers.outputs), strict=True
            ):
                index = self._explained(values)
                label, heat = spec.targets.names[index], self.grad_cam.heat(sample, index)
                picture = overlay(original(name), heat, shape, resize)
                output = _free_path(folder, Path(name).stem)
                with replace_atomically(output) as file:
                    picture.save(file, "PNG", compress_level=1)
                yield Explanation(name, label, float(values[index]), output, not heat.any())

    def _explained(self, values: Array) -> int:
        if self._named is not None:
            return self._named
        if self._spec.task.has_classes:
            return int(self._spec.task.decide(values[None])[0])
        return int(values.argmax())


def _output_named(spec: ModelSpec, label: str | None) -> int | None:
    names = spec.targets.names
    if label is None:
        if spec.task.classes or len(names) == 1:
            return None
        raise InputError(f"is needed to choose a target: {listing(names, 20)}", place="--class")
    for spelling in (label, label_name(label)):
        if spelling in names:
            return names.index(spelling)
    raise InputError(f"found {label!r}; use one of {listing(names, 20)}", place="--class")


def _free_path(folder: Path, stem: str) -> Path:
    """Images in different folders often share a name, and nothing is overwritten."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"cannot be made a folder: {error.strerror}; choose another with -o"
        raise InputError(message, file=folder) from error
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (folder / f"{stem[:LONGEST_NAME]}-gradcam{ending}.png" for ending in endings)
    return next(path for path in paths if not path.exists())
