"""`evaluate`: a saved model's scores on labelled data."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.held_out import load_held_out, load_labelled
from cnnctl.data.part import Part
from cnnctl.evaluation.scorer import Scorer
from cnnctl.evaluation.verdict import with_leaks
from cnnctl.model.runner import require_memory
from cnnctl.model.spec import Model
from cnnctl.runs.provenance import Provenance
from cnnctl.training.details import detailed_scores


def evaluate(
    model: Model,
    provenance: Provenance,
    data: Path | None,
    targets: Path | None,
    backend: Backend,
    reporter: Reporter,
) -> dict[str, Any]:
    """Score `data` or, without it, the part that training held out."""
    preprocessing, (lineage, held_out) = model.spec.preprocessing, provenance
    if data is not None:
        part = load_labelled(
            preprocessing,
            data,
            targets,
            held_out=held_out,
            lineage=lineage,
            reporter=reporter,
        )
    elif targets is None:
        part = load_held_out(preprocessing, held_out, lineage, reporter)
    else:
        raise InputError("needs DATA, the inputs that these targets belong to", place="--targets")
    scores = score_part(model, part, backend, reporter)
    if math.isnan(scores["loss"]):
        raise InputError("holds values so large that the model's outputs overflow", file=data)
    return scores


def score_part(model: Model, part: Part, backend: Backend, reporter: Reporter) -> dict[str, Any]:
    scorer = Scorer(model.spec, backend, part, Ranks())
    require_memory(backend, scorer.program)
    scorer.progress = reporter.progress
    scorer.load(model.weights)
    with np.errstate(all="ignore"):
        return with_leaks(partial(detailed_scores, scorer), part)
