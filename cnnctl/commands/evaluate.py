"""`evaluate`: a saved model's scores on labelled data."""

import math
from pathlib import Path
from typing import Any

from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.held_out import load_held_out, load_labelled
from cnnctl.evaluation.scorer import Scorer
from cnnctl.evaluation.verdict import judge
from cnnctl.model.spec import Model
from cnnctl.runs.provenance import Provenance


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
    task = type(model.spec.task)
    if data is not None:
        part = load_labelled(
            task,
            preprocessing,
            data,
            targets,
            held_out=held_out,
            lineage=lineage,
            reporter=reporter,
        )
    elif targets is None:
        part = load_held_out(task, preprocessing, held_out, lineage, reporter)
    else:
        raise InputError("needs DATA, the inputs that these targets belong to", place="--targets")
    scorer = Scorer(model.spec, backend, part, Ranks())
    scorer.load(model)
    scores = judge(scorer, part, reporter, detailed=True).scores
    if math.isnan(scores["loss"]):
        raise InputError("holds values so large that the model's outputs overflow", file=data)
    return scores
