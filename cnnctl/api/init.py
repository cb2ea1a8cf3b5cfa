"""`init`: finds the data at a path, tries the task's candidate configs on it, and writes one."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from cnnctl.api.api import open_backend
from cnnctl.api.loaded_model import PathLike, optional_path
from cnnctl.api.profile import time_forward, time_steps
from cnnctl.api.warner import Warner
from cnnctl.backends.base import Backend
from cnnctl.config.document import format_config
from cnnctl.core.arrays import Shape
from cnnctl.core.errors import InputError
from cnnctl.core.files import clear_partials, replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.drafting.draft import Draft
from cnnctl.drafting.examples import write_example
from cnnctl.drafting.sources import DataRequest, find_data
from cnnctl.drafting.trials import DraftTrials
from cnnctl.network.pretrained.terms import backbone_terms
from cnnctl.tasks import TaskName
from cnnctl.tasks.recipes.backbones import BackboneOption
from cnnctl.tasks.recipes.base import Effort
from cnnctl.tasks.recipes.costs import forward_cost
from cnnctl.training.plan import Plan

SCORING_COST = 0.3
"""Scoring a sample takes about this share of the time of training on it."""
TIMED_SECONDS = 0.3


@dataclass(frozen=True)
class InitResult:
    """What `init` has found and chosen. Wherever a path is wanted, it stands for its `config`."""

    config: Path
    task: str
    layout: str
    files: dict[str, int]
    """The number of inputs, of annotations, and of files left out for each reason."""
    choices: dict[str, str]
    """What was chosen and why, by subject."""
    backbones: dict[str, str]
    """The licence terms of each pretrained network that the config uses."""
    estimated_seconds: float

    def __fspath__(self) -> str:
        return str(self.config)


@dataclass(frozen=True)
class Request:
    """What the user has said; the rest is chosen from the data."""

    data: Path | None
    example: str | None
    about_data: dict[str, Any]
    """The other fields of a `DataRequest`, and the options for reading a table."""
    input_shape: Shape | None
    effort: Effort
    backbones: tuple[str, ...]
    """The only pretrained networks that may be tried, if any are named."""
    allow_shortcuts: bool


def init(
    data: PathLike | None = None,
    out: PathLike = "config.json",
    *,
    target: str | int | PathLike | Sequence[str | int] = (),
    task: TaskName | None = None,
    test: PathLike | None = None,
    masks: PathLike | None = None,
    test_masks: PathLike | None = None,
    boxes: PathLike | None = None,
    test_boxes: PathLike | None = None,
    void: str | int | Sequence[str | int] = (),
    input_shape: Sequence[int] | None = None,
    effort: Effort = "normal",
    backbone: PathLike | Sequence[str] = (),
    allow_shortcuts: bool = False,
    manifest: PathLike | None = None,
    example: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    day_first: bool | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> InitResult:
    """Look at the data at a path, and write a config for it to `out`, which must not exist yet.

    The arguments are the options of `cnnctl init`, and `train` takes the result as its config.
    """
    if not isinstance(data, str | os.PathLike | None):
        raise InputError("must be a path; save a frame or an array as a file first", place="data")
    if task is not None and task not in get_args(TaskName):
        raise InputError(f"found {task!r}; use {listing(get_args(TaskName))}", place="task")
    if effort not in get_args(Effort):
        raise InputError(f"found {effort!r}; use {listing(get_args(Effort))}", place="effort")
    paths = {"test": test, "masks": masks, "test_masks": test_masks, "manifest": manifest}
    paths |= {"boxes": boxes, "test_boxes": test_boxes}
    about: dict[str, Any] = {name: optional_path(path) for name, path in paths.items()}
    about |= {"targets": _as_texts(target), "task": task, "void": _as_texts(void)}
    about |= {"sheet": sheet, "encoding": encoding, "day_first": day_first}
    shape = None if input_shape is None else tuple(input_shape)
    request = Request(
        optional_path(data), example, about, shape, effort, _as_texts(backbone), allow_shortcuts
    )
    return write_config(request, Path(out), open_backend(backend, threads), Warner())


def _as_texts(given: object) -> tuple[str, ...]:
    """Return one value or several, as a repeatable option of the command would give them."""
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(str(value) for value in values if value is not None)


def write_config(
    request: Request, output: Path, backend: Backend, reporter: Reporter
) -> InitResult:
    """Write a config for the data, and say what was chosen and how long it will train."""
    _require_free(output)
    backbones = BackboneOption(request.backbones, reporter)
    draft = Draft(reporter=reporter)
    if request.allow_shortcuts:
        draft.data["allow_leaks"] = ["shortcuts"]
    found = find_data(draft, _data_request(request, output.parent, reporter))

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
    layout, files = found["layout"], found["files"]
    return InitResult(output, draft.task, layout, files, draft.choices, terms, seconds)


def _data_request(request: Request, folder: Path, reporter: Reporter) -> DataRequest:
    """Return where the data is and how to read it. An example is first written into `folder`."""
    about = dict(request.about_data)
    reading = {key: about.pop(key) for key in ("sheet", "encoding", "day_first")}
    targets, manifest = list(about.pop("targets")), about.pop("manifest")
    if request.example is None:
        if request.data is None:
            raise InputError("give DATA, or --example shapes to try cnnctl without any")
        return DataRequest(request.data, targets, reading=reading, manifest=manifest, **about)
    if any([request.data, targets, request.input_shape, *about.values()]):
        raise InputError(
            "--example brings its own data; give it no DATA, and no option that describes data"
        )
    path, targets = write_example(request.example, folder)
    reporter.status(f"Wrote {path}")
    return DataRequest(path, targets, manifest=manifest)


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
