"""`evaluate`: a saved model's scores on labelled data."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.data.held_out import load_held_out, load_labelled
from cnnctl.data.part import Part
from cnnctl.model.engine import require_memory
from cnnctl.model.model import Model
from cnnctl.model.provenance import Provenance
from cnnctl.training.details import detailed_scores
from cnnctl.training.judging import with_leaks
from cnnctl.training.observer import Observer
from cnnctl.training.ranks import Ranks
from cnnctl.training.scorer import Scorer


def evaluate(
    model: Model,
    provenance: Provenance,
    data: Path | None,
    targets: Path | None,
    backend: Backend,
    observer: Observer,
) -> dict[str, Any]:
    """Score `data` or, without it, the part that training held out."""
    preprocessing, (lineage, held_out) = model.blueprint.preprocessing, provenance
    if data is not None:
        part, notices = load_labelled(
            preprocessing,
            data,
            targets,
            held_out=held_out,
            lineage=lineage,
            progress=observer.progress,
        )
    elif targets is None:
        part, notices = load_held_out(preprocessing, held_out, lineage, observer.progress)
    else:
        raise InputError("needs DATA, the inputs that these targets belong to", place="--targets")
    for notice in notices:
        observer.notice(notice)
    scores = score_part(model, part, backend, observer)
    if math.isnan(scores["loss"]):
        raise InputError("holds values so large that the model's outputs overflow", file=data)
    return scores


def score_part(model: Model, part: Part, backend: Backend, observer: Observer) -> dict[str, Any]:
    scorer = Scorer(model.blueprint, backend, part, Ranks())
    require_memory(backend, scorer.program)
    scorer.progress = observer.progress
    scorer.load(model.weights)
    with np.errstate(all="ignore"):
        return with_leaks(partial(detailed_scores, scorer), part)
