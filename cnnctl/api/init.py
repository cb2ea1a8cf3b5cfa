"""`init`: finds the data at a path, tries the task's candidate configs on it, and writes one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cnnctl.api.profile import time_forward, time_steps
from cnnctl.backends.base import Backend
from cnnctl.config.document import format_config
from cnnctl.core.arrays import Shape
from cnnctl.core.errors import InputError
from cnnctl.core.files import clear_partials, replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.drafting.draft import Draft
from cnnctl.drafting.examples import write_example
from cnnctl.drafting.sources import DataRequest, find_data
from cnnctl.drafting.trials import DraftTrials
from cnnctl.network.pretrained.terms import backbone_terms
from cnnctl.tasks.recipes.backbones import BackboneOption
from cnnctl.tasks.recipes.base import Effort
from cnnctl.tasks.recipes.costs import forward_cost
from cnnctl.training.plan import Plan

SCORING_COST = 0.3
"""Scoring a sample takes about this share of the time of training on it."""
TIMED_SECONDS = 0.3


@dataclass(frozen=True)
class Request:
    """What the user has said; the rest is chosen from the data."""

    data: DataRequest
    input_shape: Shape | None = None
    effort: Effort = "normal"
    backbones: tuple[str, ...] = ()
    """The only pretrained networks that may be tried, if any are named."""
    allow_shortcuts: bool = False


def init(request: Request, output: Path, backend: Backend, reporter: Reporter) -> dict[str, Any]:
    """Write a config for the data, and say what was chosen and how long it will train."""
    _require_free(output)
    backbones = BackboneOption(request.backbones, reporter)
    draft = Draft(reporter=reporter)
    if request.allow_shortcuts:
        draft.data["allow_leaks"] = ["shortcuts"]
    found = find_data(draft, request.data)

    trials = DraftTrials(draft, request.effort, request.input_shape, backbones, backend)
    chosen = draft.task_object.recipe().choose(trials)
    for line in (*chosen.dataset.notices, *chosen.dataset.audit):
        reporter.notice(line)
    for subject, reason in chosen.reasons.items():
        draft.explain(subject, reason)
    plan = trials.plan(chosen)
    seconds = _estimate_seconds(plan, chosen.cost, backend)
    if terms := backbone_terms(plan.spec.pretrained):
        draft.explain("terms", "\n".join(f"{name}: {text}" for name, text in terms.items()))

    output.parent.mkdir(parents=True, exist_ok=True)
    clear_partials(output.parent, [output.name])
    text = format_config(draft.written(chosen, output.parent)).encode(errors="backslashreplace")
    with replace_atomically(output) as file:
        file.write(text)
        _require_free(output)  # A file may have been saved there during the trials.
    return {
        "config": output,
        "task": draft.task,
        **found,
        "choices": draft.choices,
        "backbones": terms,
        "estimated_seconds": seconds,
    }


def init_example(
    name: str, effort: Effort, output: Path, backend: Backend, reporter: Reporter
) -> dict[str, Any]:
    """Write an example's data beside `output`, and a config for it."""
    _require_free(output)
    path, targets = write_example(name, output.parent)
    reporter.notice(f"Wrote {path}")
    return init(Request(DataRequest(path, targets), effort=effort), output, backend, reporter)


def _require_free(output: Path) -> None:
    if output.exists() or output.is_symlink():
        raise InputError(
            "exists already and is never overwritten; name another with -o", file=output
        )


def _estimate_seconds(plan: Plan, cost: float | None, backend: Backend) -> float:
    """Return about how long training will take here. Nothing else in `init` reads a clock.

    If the recipe has counted the multiplications, their speed is that of a forward pass.
    """
    backend = backend.with_precision(plan.training.precision)
    if cost is not None:
        return cost * time_forward(plan, backend) / forward_cost(plan.spec.network)
    scored = plan.length.epochs * sum(map(len, plan.held_out.values())) + len(plan.train)
    if plan.length.total == 1:
        return scored * time_forward(plan, backend)
    steps = plan.length.total + SCORING_COST * scored / plan.batch_size
    return steps * time_steps(plan, backend, TIMED_SECONDS)
