"""Gathering what report.html tells of a run that has ended."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cnnctl.backends.base import Backend
from cnnctl.config.whole import Config
from cnnctl.data.part import Part
from cnnctl.data.sample_set import cache_folder
from cnnctl.evaluation.verdict import without_leaks
from cnnctl.model.archive import read_archive
from cnnctl.model.file import MODEL_NAME
from cnnctl.model.spec import Model
from cnnctl.reporting.report.paths import path_shortener
from cnnctl.runs.folder import CONFIG, CURVES, REPORT
from cnnctl.runs.setup import Setup
from cnnctl.training.plan import Plan
from cnnctl.training.review import Review


class Ending(NamedTuple):
    result: Mapping[str, Any]
    plan: Plan
    """What the loop ran. Behind a frozen backbone that is the head, on outputs already computed."""


def report_run(folder: Path, setup: Setup, ending: Ending, backend: Backend) -> None:
    from cnnctl.reporting.report.page import Run, write_report

    result, plan = ending
    role = [*_parts(plan)][-1]
    spec = replace(plan.spec, threshold=result["threshold"])
    weights = spec.network.flatten(read_archive(folder / MODEL_NAME).arrays)
    run = Run(
        name=folder.resolve().name,
        result=result,
        spec=setup.plan.spec,
        role=role,
        part=without_leaks(_parts(setup.plan)[role]),
        review=Review(Model(spec, weights), without_leaks(_parts(plan)[role]), backend),
        audit=[*setup.dataset.audit, *setup.dataset.notices],
        config=(folder / CONFIG).read_text("utf-8"),
        curves=(folder / CURVES).read_bytes(),
        shorten=path_shortener(_paths(setup.config)),
    )
    write_report(folder / REPORT, run)


def _paths(config: Config) -> list[str | None]:
    data = config.data
    assert data is not None
    sources = [source for source in (data.train, data.validation, data.test) if source]
    paths = [
        path for each in sources for path in (each.inputs, each.targets, each.folder, each.groups)
    ]
    return [
        *paths,
        str(cache_folder(data.cache)),
        config.network.weights,
        config.network.pretrained,
    ]


def _parts(plan: Plan) -> dict[str, Part]:
    """From the one that says least of new samples to the one that says most."""
    return {"train": plan.train} | plan.held_out
