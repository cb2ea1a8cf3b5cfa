"""The model file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import (
    Field,
    ValidationError,
    model_validator,
)

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.strict import LenientModel
from cnnctl.data.augment import Flip, PadCrop
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.inference.archive import REMEDY, open_archive, write_archive
from cnnctl.inference.familiarity import Familiarity, Region, Tap, tappable
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.network.config import NetworkConfig
from cnnctl.network.network import Network, Weights, build_network
from cnnctl.network.objective import Objective, check_output
from cnnctl.network.parameters import copy_array
from cnnctl.program.primitives import LossKind
from cnnctl.tasks import TaskName, task_named
from cnnctl.tasks.base import Task

MODEL_NAME = "model.npz"
REGION_ARRAYS = {"scale": 1, "mean": 1, "centres": 2, "axes": 2}
"""With the number of axes of each."""


class StoredObjective(LenientModel):
    task: TaskName
    loss: LossKind
    smoothing: float = 0.0
    delta: float = 1.0
    weighted: bool = False
    dice: float = Field(default=0.0, exclude_if=lambda weight: not weight)


class StoredFamiliarity(LenientModel):
    taps: list[Tap] = Field(min_length=1)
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
    familiarity: StoredFamiliarity | None = None

    @property
    def task(self) -> type[Task]:
        return task_named(self.objective.task)

    @model_validator(mode="after")
    def _check(self) -> Self:
        form, objective, targets = self.preprocessing, self.objective, self.preprocessing.targets
        channels = {len(each) for each in (form.mean, form.scale, form.low, form.high)}
        units = targets.outputs if self.task.takes_numbers else 0
        fits = {
            "preprocessing": self.network.input == form.shape and channels == {form.shape[-1]},
            "objective": objective.task == targets.task and objective.loss in self.task.losses,
            "threshold": not self.task.link or (self.threshold or 0) <= 1,
            "augment": not self.augment or len(form.shape) > 1,
            "classes": self.classes == (targets.names if self.task.link else []),
            "preprocessing.targets.masks": (targets.masks and len(targets.masks.classes))
            == (targets.outputs if self.task.takes_masks else None),
            "class_weights": not objective.weighted
            or len(self.class_weights or ()) == targets.outputs,
            "preprocessing.targets": len(targets.mean) == len(targets.deviation) == units
            and all(deviation > 0 for deviation in targets.deviation)
            and targets.positive in ((None, 0, 1) if targets.outputs == 2 else (None,)),
        }
        for name, does_fit in fits.items():
            if not does_fit:
                raise ValueError(f"`{name}` does not fit the rest of it")
        return self


def describe(spec: ModelSpec) -> dict[str, Any]:
    """The `meta` of a model file."""
    config, backbone, familiarity = spec.config, spec.backbone, spec.familiarity
    if backbone:
        config = config.model_copy(update={"layers": backbone.layers(config)})
    return {
        "classes": spec.task.classes,
        "network": config.model_dump(mode="json", include={"input", "layers"}),
        "pretrained": spec.pretrained,
        "preprocessing": spec.preprocessing.model_dump(mode="json"),
        "objective": StoredObjective.model_validate(
            vars(spec.objective) | {"task": spec.task.name}
        ).model_dump(),
        "class_weights": spec.class_weights,
        "threshold": spec.threshold,
        "miss_cost": spec.miss_cost,
        "lineage": spec.lineage,
        "augment": [step.model_dump() for step in spec.augment],
        "familiarity": familiarity
        and StoredFamiliarity(
            taps=list(familiarity.taps),
            threshold=familiarity.threshold,
            range_margin=familiarity.range_margin,
        ).model_dump(),
    }


def save_model(model: Model, path: Path) -> None:
    arrays = model.spec.network.name_arrays(model.weights)
    for index, region in enumerate(
        model.spec.familiarity.regions if model.spec.familiarity else ()
    ):
        arrays |= {f"familiarity.{index}.{name}": getattr(region, name) for name in REGION_ARRAYS}
    write_archive(path, describe(model.spec), arrays)


def model_path(path: Path) -> Path:
    """The model that `path` means: itself, or the one in a run folder."""
    return path / MODEL_NAME if path.is_dir() else path


def read_meta(fields: dict[str, Any]) -> Meta:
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
    model.spec.task.check_threshold(threshold, "--threshold")
    return Model(replace(model.spec, threshold=float(threshold)), model.weights)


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
    network = build_network(meta.network.layers, tuple(meta.preprocessing.input_shape))
    if outputs := meta.preprocessing.targets.outputs:
        wanted = meta.task(meta.preprocessing).output_shape
        check_output(network, meta.task.link, wanted, f"{outputs} outputs")
    return ModelSpec(
        meta.network,
        network,
        meta.preprocessing,
        Objective(
            target=meta.task.target,
            link=meta.task.link,
            **meta.objective.model_dump(exclude={"task"}),
        ),
        meta.class_weights,
        meta.threshold,
        meta.lineage,
        augment=tuple(meta.augment),
        miss_cost=meta.miss_cost,
        pretrained=meta.pretrained,
        familiarity=_familiarity(meta.familiarity, network, arrays) if meta.familiarity else None,
    )


def _familiarity(
    stored: StoredFamiliarity, network: Network, arrays: Mapping[str, Array]
) -> Familiarity:
    values, regions = tappable(network), []
    for index, tap in enumerate(stored.taps):
        place, value = f"familiarity.{index}", values.get(tap.layer)
        damage = InputError(f"does not fit the network; {REMEDY}", place=place)
        if value is None or (tap.is_pooled and len(value.shape) == 1):
            raise damage
        if not tap.start < tap.stop <= (value.shape[-1] if tap.is_pooled else value.size):
            raise damage
        own = {}
        for name, axes in REGION_ARRAYS.items():
            array = arrays.get(f"{place}.{name}")
            if array is None or array.ndim != axes or array.shape[-1] != tap.width:
                raise damage
            _check_values(array, f"{place}.{name}")
            own[name] = array.astype(np.float32, copy=False)
        if not len(own["centres"]):
            raise damage
        regions.append(Region(**own))
    return Familiarity(stored.taps, regions, stored.threshold, stored.range_margin)


def checked_weights(network: Network, arrays: Mapping[str, Array]) -> Weights:
    """The network's weights from named arrays, which must all be there and hold numbers."""
    weights = network.zeros()
    for name, view in network.name_arrays(weights).items():
        array = arrays.get(name)
        if array is not None:
            _check_values(array, name)
        copy_array(array, view, name)
    return weights


def _check_values(array: Array, name: str) -> None:
    largest = np.finfo(np.float32).max
    is_number = array.dtype.kind in "fiu"
    if not (
        is_number and -largest <= (least := array.min(initial=0)) <= array.max(initial=0) <= largest
    ):
        raise InputError("holds values that are not finite numbers in float32", place=name)
    if name.endswith("running_var") and least < 0:
        raise InputError("holds a negative variance", place=name)
