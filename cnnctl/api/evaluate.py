"""`evaluate`: a saved model's scores on labelled data."""

import math
from pathlib import Path
from typing import Any

from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.config import SourceConfig
from cnnctl.data.held_out import load_to_score
from cnnctl.inference.spec import Model
from cnnctl.metrics.judges import judge_of
from cnnctl.metrics.verdict import judge
from cnnctl.runs.provenance import Provenance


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
    """Score `data` or, without it, the part that training held out. `reading` has source keys."""
    if data is None and targets is not None:
        raise InputError("needs DATA, the inputs that these targets belong to", place="--targets")
    task, (history, held_out) = model.spec.task, provenance
    side = {"masks" if task.takes_masks else "targets": targets and str(targets)}
    keys = {"inputs": str(data)} | side | (reading or {})
    given = SourceConfig.model_validate(keys) if data else None
    part = load_to_score(type(task), task.preprocessing, given, held_out, history, reporter)
    if task.takes_masks and part.targets is not None and not part.targets.any():
        raise InputError("its masks are all void, which leaves nothing to score", file=data)
    scores = judge(judge_of(model, backend, part, tta), part, reporter, detailed=True).scores
    if math.isnan(scores["loss"]):
        raise InputError("holds values so large that the model's outputs overflow", file=data)
    return scores
