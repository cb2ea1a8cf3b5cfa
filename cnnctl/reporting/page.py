"""Filling the report's template, which escapes all text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from cnnctl.core.arrays import Array
from cnnctl.core.files import replace_atomically
from cnnctl.core.version import VERSION
from cnnctl.figures.masks import class_colours
from cnnctl.figures.tables import format_count
from cnnctl.figures.thumbnails import data_address
from cnnctl.inference.spec import ModelSpec
from cnnctl.metrics.base import Measurement
from cnnctl.metrics.scores import SCORES, format_score
from cnnctl.network.network import Network
from cnnctl.reporting.headline import run_headline
from cnnctl.reporting.report import anomalies, charts
from cnnctl.reporting.report.samples import galleries, mask_galleries
from cnnctl.reporting.scores import caveats, describe_headline, score_keys, score_rows
from cnnctl.tasks import task_of

MAX_ROWS = 500


@dataclass(frozen=True)
class Run:
    """What a report tells of."""

    name: str
    result: Mapping[str, Any]
    """As `train --json` gives it."""
    spec: ModelSpec
    role: str
    """Which part is reviewed: test if there is one, else validation, else train."""
    measured: Measurement[Any]
    predict: Callable[[Array], Array]
    segment: Callable[[str], Array]
    """The mask of the picture in a file."""
    audit: list[str]
    config: str
    curves: bytes | None
    shorten: Callable[[str], str]
    """Takes the folders of this machine out of any text."""


class LayerRow(NamedTuple):
    name: str
    kinds: str
    output: list[int]
    parameters: int
    learning: int
    """Of those parameters."""
    flops: int
    rate_scale: float


def write_report(path: Path, run: Run) -> None:
    write_page(path, "report.html", _contents(run), run.shorten)


def write_page(
    path: Path, template: str, contents: Mapping[str, Any], shorten: Callable[[str], str]
) -> None:
    environment = Environment(
        loader=PackageLoader("cnnctl.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: shorten(value) if _is_plain_text(value) else value,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.globals |= {
        "score": format_score,
        "rounded": format_count,
        "names": {key: kind.title for key, kind in SCORES.items()},
    }
    page = environment.get_template(template).render(contents)
    with replace_atomically(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _is_plain_text(value: object) -> bool:
    return isinstance(value, str) and not hasattr(value, "__html__")


def _contents(run: Run) -> dict[str, Any]:
    spec, task, measured, result = run.spec, task_of(run.spec), run.measured, run.result
    with np.errstate(all="ignore"):
        details = task.metrics(spec).details(measured)
    classes = details["classes"] if "classes" in task.sections else []
    if is_sorted := len(classes) > charts.MAX_TABLED_CLASSES:
        classes = sorted(classes, key=lambda each: (not each["samples"], each["f1"]))
    return {
        "run": run,
        "version": VERSION,
        "pretrained": spec.backbone and spec.backbone.title,
        "task": task,
        "details": details,
        "labels": spec.postprocessing.classes,
        "headline": (headline := run_headline(result)),
        "headline_details": describe_headline(headline),
        "caveats": caveats(headline),
        "parts": score_rows(result),
        "keys": score_keys(result),
        "curves": run.curves and data_address(run.curves, "png"),
        "confusion": charts.confusion(spec, measured) if "confusion" in task.sections else None,
        "scatters": charts.scatters(spec, measured) if "scatters" in task.sections else [],
        "spread": anomalies.spread(spec, measured) if "anomalies" in task.sections else None,
        "classes": classes[:MAX_ROWS],
        "worst_first": is_sorted,
        "targets": details.get("targets", [])[:MAX_ROWS],
        "galleries": mask_galleries(spec, measured, run.segment)
        if "overlays" in task.sections
        else galleries(spec, measured, run.predict),
        "colours": class_colours(len(spec.postprocessing.classes)).tolist()
        if "regions" in task.sections
        else [],
        "layers": _layers(spec.network),
    }


def _layers(network: Network) -> list[LayerRow]:
    """A row for each layer of the config, with all that it holds."""
    rows, outputs = [], {node.site.index: node.output for node in network.nodes}
    for index, group in groupby(network.listed(), lambda node: node.site.index):
        nodes = list(group)
        row = LayerRow(
            name=f"layers.{index}",
            kinds=", ".join(dict.fromkeys(node.layer.type for node in nodes)),
            output=list(outputs[index].shape),
            parameters=sum(node.parameter_count for node in nodes),
            learning=sum(node.parameter_count for node in nodes if not node.is_frozen),
            flops=sum(node.flops for node in nodes),
            rate_scale=nodes[0].rate_scale,
        )
        rows.append(row)
    return rows
