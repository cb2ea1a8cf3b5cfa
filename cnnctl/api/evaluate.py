"""`evaluate`: a saved model's scores. Its `provenance` records the samples that it has seen."""

import math
from pathlib import Path
from typing import Any

from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.config import SourceConfig
from cnnctl.data.held_out import load_to_score
from cnnctl.data.splits.split import Split
from cnnctl.inference.spec import Model
from cnnctl.runs.provenance import Provenance
from cnnctl.tasks import task_of


def evaluate(
    model: Model,
    provenance: Provenance,
    data: Path | None,
    targets: Path | None,
    backend: Backend,
    reporter: Reporter,
    tta: bool = False,
    reading: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Score `data` or, without it, the run's test split. `reading` has more keys of its source."""
    split = split_to_score(model, provenance, data, targets, reporter, reading)
    evaluator = task_of(model.spec).make_evaluator(model, backend, tta=tta)
    scores = evaluator.evaluate(split, reporter, detailed=True).scores
    if scores["loss"] is not None and math.isnan(scores["loss"]):
        raise InputError("holds values so large that the model's outputs overflow", file=data)
    return scores | ({"unknown_classes": split.unknown_classes} if split.unknown_classes else {})


def split_to_score(
    model: Model,
    provenance: Provenance,
    data: Path | None,
    targets: Path | None,
    reporter: Reporter,
    reading: dict[str, Any] | None = None,
) -> Split:
    """Load the samples that `evaluate` scores, with those marked that the model has seen."""
    if data is None and targets is not None:
        raise InputError("needs DATA, the inputs that these targets belong to", place="--targets")
    task, preprocessing = task_of(model.spec), model.spec.preprocessing
    keys = {"inputs": str(data), task.targets.source_key: targets and str(targets)}
    given = SourceConfig.model_validate(keys | (reading or {})) if data else None
    history, held_out = provenance
    return load_to_score(task.targets, preprocessing, given, held_out, history, reporter)
