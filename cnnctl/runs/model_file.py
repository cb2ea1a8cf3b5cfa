"""Writing a model file, and reading it back with checks. A spec is a model without its weights."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, ValidationError, model_validator

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.strict import LenientModel
from cnnctl.data.augment import Flip, PadCrop
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.inference.detector import Detector, FeatureOutput, Gaussians, readable_values
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.network.config import NetworkConfig
from cnnctl.network.network import Network, Weights, build_network
from cnnctl.network.parameters import copy_array
from cnnctl.network.quantized import (
    INPUT_SCALE,
    STEP,
    quantized_prefixes,
    restore_weights,
    weight_levels,
    with_steps,
)
from cnnctl.program.primitives import LossKind
from cnnctl.runs.archive import REMEDY, open_archive, write_archive
from cnnctl.tasks import TaskName, task_named
from cnnctl.tasks.base import Task

MODEL_NAME = "model.npz"
GAUSSIAN_ARRAYS = {"scale": 1, "mean": 1, "centres": 2, "axes": 2}
"""The arrays that are stored for each of the detector's feature outputs, with their dimensions."""
MAX_COMPRESSED_BYTES = 10_000_000
"""A quantised model is also compressed, unless that would slow its loading noticeably."""


class StoredObjective(LenientModel):
    """The task and the loss, as a model file stores them."""

    task: TaskName
    loss: LossKind
    smoothing: float = 0.0
    delta: float = 1.0
    weighted: bool = False
    dice: float = Field(default=0.0, exclude_if=lambda weight: not weight)


class StoredDetector(LenientModel):
    """The out-of-distribution detector without its arrays. `taps` are its feature outputs."""

    taps: list[FeatureOutput] = Field(min_length=1)
    threshold: float
    range_margin: float | None = Field(default=None, gt=0)


class Meta(LenientModel):
    """What a spec is read from. Other keys, such as a checkpoint's, are passed over."""

    classes: list[str]
    network: NetworkConfig
    preprocessing: Preprocessing
    objective: StoredObjective
    class_weights: list[float] | None = None
    threshold: float | None = Field(default=None, ge=0)
    miss_cost: float | None = Field(default=None, gt=0)
    pretrained: str | None = None
    lineage: str | None = None
    augment: list[Flip | PadCrop] = Field(default=[])
    familiarity: StoredDetector | None = None
    errors: list[list[NonNegativeFloat]] | None = None

    @property
    def task(self) -> Task:
        return task_named(self.objective.task)

    @model_validator(mode="after")
    def _check(self) -> Self:
        objective, inputs, targets = self.objective, self.preprocessing, self.preprocessing.targets
        channels = {len(each) for each in (inputs.mean, inputs.scale, inputs.low, inputs.high)}
        classes = self.task.postprocessing(self.preprocessing).classes
        positives = (None, 0, 1) if targets.outputs == 2 else (None,)
        fits = {
            "preprocessing": self.network.input == inputs.shape and channels == {inputs.shape[-1]},
            "objective": objective.task == targets.task and objective.loss in self.task.losses,
            "threshold": not classes or (self.threshold or 0) <= 1,
            "augment": not self.augment or len(inputs.shape) > 1,
            "classes": self.classes == classes,
            "errors": self.errors is None
            or [len(each) for each in self.errors]
            == [*map(len, self.errors[:1])] * len(targets.mean),
            "class_weights": not objective.weighted
            or len(self.class_weights or ()) == targets.outputs,
            "preprocessing.targets": self.task.check_coding(targets)
            and targets.positive in positives,
        }
        for name, does_fit in fits.items():
            if not does_fit:
                raise ValueError(f"`{name}` does not fit the rest of it")
        return self


def describe(spec: ModelSpec) -> dict[str, Any]:
    """Return the `meta` of a model file."""
    config, detector = spec.config, spec.detector
    stored_detector = None
    if spec.backbone:
        config = config.model_copy(update={"layers": spec.backbone.layers(config)})
    if detector:
        stored_detector = StoredDetector(
            taps=list(detector.features),
            threshold=detector.threshold,
            range_margin=detector.range_margin,
        ).model_dump()
    objective = StoredObjective.model_validate(vars(spec.objective) | {"task": spec.targets.task})
    return {
        "classes": spec.postprocessing.classes,
        "network": config.model_dump(mode="json", include={"input", "layers"}),
        "pretrained": spec.pretrained,
        "preprocessing": spec.preprocessing.model_dump(mode="json"),
        "objective": objective.model_dump(),
        "class_weights": spec.class_weights,
        "threshold": spec.threshold,
        "miss_cost": spec.postprocessing.miss_cost,
        "lineage": spec.lineage,
        "augment": [step.model_dump() for step in spec.augment],
        "familiarity": stored_detector,
        **({"errors": spec.errors} if spec.errors else {}),
    }


def save_model(model: Model, path: Path) -> None:
    arrays, detector = model.spec.network.name_arrays(model.weights), model.spec.detector
    for index, gaussians in enumerate(detector.gaussians if detector else ()):
        arrays |= {f"familiarity.{index}.{key}": getattr(gaussians, key) for key in GAUSSIAN_ARRAYS}
    if quantized := quantized_prefixes(arrays):
        arrays |= {f"{each}weight": weight_levels(arrays, each) for each in quantized}
        arrays |= {key: arrays[key].astype(np.float16) for key in arrays if key.endswith(".axes")}
    is_small = sum(each.nbytes for each in arrays.values()) <= MAX_COMPRESSED_BYTES
    write_archive(path, describe(model.spec), arrays, compressed=bool(quantized) and is_small)


def model_path(path: Path) -> Path:
    """Return the model that `path` means: itself, or the one in a run folder."""
    return path / MODEL_NAME if path.is_dir() else path


def read_meta(fields: dict[str, Any]) -> Meta:
    """Validate a model file's `meta`, and name the first field that is damaged."""
    try:
        return Meta.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        place = ".".join(map(str, ("meta", *first["loc"])))
        raise InputError(f"is damaged ({reason}); {REMEDY}", place=place) from None


def load_model(path: Path, threshold: float | None = None) -> Model:
    """Read a model file or a run's model. A `threshold` takes the place of the stored one."""
    model = _read_model(model_path(path))
    if threshold is None:
        return model
    model.spec.postprocessing.check_threshold(threshold, "--threshold")
    return model.with_threshold(float(threshold))


def _read_model(path: Path) -> Model:
    with open_archive(path) as archive:
        if not archive.meta:
            raise InputError(f"has no `meta`, so it is not a cnnctl model; {REMEDY}", file=path)
        try:
            spec = _spec(read_meta(archive.meta), archive)
            return Model(spec, checked_weights(spec.network, archive))
        except InputError as error:
            error.file = path
            raise


def _spec(meta: Meta, arrays: Mapping[str, Array]) -> ModelSpec:
    """Rebuild a model's spec, with its out-of-distribution detector, from a file's content."""
    task, preprocessing = meta.task, meta.preprocessing
    outputs = task.objective.output_layers
    network = build_network(meta.network.layers, preprocessing.input_shape, outputs=outputs)
    spec = ModelSpec(
        config=meta.network,
        network=with_steps(network, set(arrays)),
        preprocessing=preprocessing,
        postprocessing=task.postprocessing(preprocessing, meta.threshold, meta.miss_cost),
        objective=task.objective(**meta.objective.model_dump(exclude={"task"})),
        class_weights=meta.class_weights,
        lineage=meta.lineage,
        pretrained=meta.pretrained,
        augment=tuple(meta.augment),
        errors=meta.errors or None,
    )
    task.check_network(spec)
    if (stored := meta.familiarity) is None:
        return spec
    gaussians = [
        _gaussians(output, f"familiarity.{index}", spec.network, arrays)
        for index, output in enumerate(stored.taps)
    ]
    detector = Detector(
        spec.network, preprocessing, stored.taps, gaussians, stored.threshold, stored.range_margin
    )
    return replace(spec, detector=detector)


def _gaussians(
    output: FeatureOutput, place: str, network: Network, arrays: Mapping[str, Array]
) -> Gaussians:
    """Read the arrays of one of the detector's feature outputs, which must fit the network."""
    damage = InputError(f"does not fit the network; {REMEDY}", place=place)
    value = readable_values(network).get(output.layer)
    if value is None or (output.is_pooled and len(value.shape) == 1):
        raise damage
    if not output.start < output.stop <= (value.shape[-1] if output.is_pooled else value.size):
        raise damage
    own = {}
    for name, axes in GAUSSIAN_ARRAYS.items():
        array = arrays.get(f"{place}.{name}")
        if array is None or array.ndim != axes or array.shape[-1] != output.width:
            raise damage
        _check_values(array, f"{place}.{name}")
        own[name] = array.astype(np.float32, copy=False)
    if not len(own["centres"]):
        raise damage
    return Gaussians(**own)


def checked_weights(network: Network, arrays: Mapping[str, Array]) -> Weights:
    """Return the network's weights from named arrays, which must all be there and hold numbers."""
    weights = network.zeros()
    views = network.name_arrays(weights)
    for name, view in views.items():
        array = arrays.get(name)
        if array is not None:
            _check_values(array, name)
        copy_array(array, view, name)
    restore_weights(views)
    return weights


def _check_values(array: Array, name: str) -> None:
    largest = np.finfo(np.float32).max
    is_number = array.dtype.kind in "fiu"
    if not is_number or not -largest <= array.min(initial=0) <= array.max(initial=0) <= largest:
        raise InputError("holds values that are not finite numbers in float32", place=name)
    if name.endswith("running_var") and array.min(initial=0) < 0:
        raise InputError("holds a negative variance", place=name)
    if name.endswith((STEP, INPUT_SCALE)) and array.min(initial=1) <= 0:
        raise InputError("holds a scale that is not positive", place=name)
