"""A run's curves.png and report.html, which are made once training has let go of its memory."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.config.whole import Config
from cnnctl.core.files import cache_folder
from cnnctl.core.version import VERSION
from cnnctl.figures.sections import Gallery
from cnnctl.figures.tables import TextTable, format_count, score_rows
from cnnctl.figures.thumbnails import data_address
from cnnctl.metrics.scores import SCORES, format_score
from cnnctl.network.network import Network
from cnnctl.reporting.headline import run_headline
from cnnctl.reporting.page import path_shortener, write_page
from cnnctl.reporting.scores import (
    caveats,
    describe_headline,
    fold_scores,
    run_in_words,
    score_keys,
    split_scores,
)
from cnnctl.runs.folder import CONFIG, CURVES, REPORT
from cnnctl.runs.model_file import load_model
from cnnctl.runs.setup import Setup
from cnnctl.tasks import task_of
from cnnctl.tasks.reports.base import Review
from cnnctl.training.finishing import Trained


@np.errstate(all="ignore")
def draw_run(
    folder: Path, setup: Setup, trained: Trained, result: Mapping[str, Any], backend: Backend
) -> None:
    """Draw the curves and write the report, given the `result` as `train --json` has it."""
    from cnnctl.reporting.curves import draw_curves

    spec, task = trained.spec, task_of(trained.spec)
    split_name = list(trained.evaluations)[-1]
    measured = trained.evaluations[split_name].clean
    review = Review(
        spec=spec,
        split_name=split_name,
        measured=measured,
        details=task.metrics(spec).details(measured),
        history=trained.history,
        splits=setup.plan.splits,
        open_predictor=cache(lambda: task.predictor(load_model(folder), backend)),
    )
    report = task.report()
    curves = report.curves(review)
    if curves and result["steps"] <= 1:  # A fit of one step has no course to show.
        curves = curves._replace(history=[]) if curves.regions else None
    if curves:
        draw_curves(folder / CURVES, curves.history, curves.regions)
    shows_curves = curves and (len(curves.history) > 1 or curves.regions)
    sections = report.sections(review)
    contents = _summary(result) | {
        "name": folder.resolve().name,
        "version": VERSION,
        "task": task.name,
        "pretrained": spec.backbone and spec.backbone.title,
        "result": result,
        "in_words": run_in_words(report, result, review.details),
        "split_name": split_name,
        "notes": [*report.notes(review), *_notes(review, result)],
        "has_epochs": curves and curves.history,
        "curves": shows_curves and data_address((folder / CURVES).read_bytes(), "png"),
        "sections": sections,
        "audit": [*setup.dataset.audit, *setup.dataset.notices],
        "network": _describe_network(spec.network),
        "layers": _layer_table(spec.network),
        "config": (folder / CONFIG).read_text("utf-8"),
    }
    files = [card.name for each in sections if isinstance(each, Gallery) for card in each.cards]
    shorten = path_shortener(named_paths(setup.config), files)
    write_page(folder / REPORT, "report.html", contents, shorten)


def named_paths(config: Config) -> list[str | None]:
    """Return every path that a config names, which a page must not show in full."""
    data = config.data
    assert data is not None
    return [
        *data.paths,
        str(cache_folder(data.cache)),
        config.network.weights,
        config.network.pretrained,
        *(each.pretrained for each in config.network.beside or []),
    ]


def _summary(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return the headline and the table of scores at the top of the page."""
    headline, folds = run_headline(result), fold_scores(result)
    details = describe_headline(headline)
    if folds:
        deviation = format_score(headline.key, result["folds"]["deviation"].get(headline.key))
        details.append(f"± {deviation} (standard deviation) over {len(folds)} folds")
    scores = split_scores(result) | {f"fold {number}": each for number, each in folds.items()}
    return {
        "headline": format_score(headline.key, headline.value),
        "headline_name": f"{headline.title} {SCORES[headline.key].title}",
        "headline_details": details,
        "has_interval": bool(headline.interval),
        "headline_title": SCORES[headline.key].title,
        "caveats": caveats(headline),
        "scores": list(zip(*score_rows("part", scores, score_keys(result)), strict=True)),
    }


def _notes(review: Review, result: Mapping[str, Any]) -> Iterator[str]:
    if result["threshold"] is not None:
        yield f"The threshold is {result['threshold']:.4g}."
    if (flags := review.measured.results.unfamiliar) is not None:
        yield (
            f"Of the {review.split_name} samples, {flags.mean():.1%} are unfamiliar: "
            "unlike the training data."
        )
    if result["best_epoch"]:
        yield f"Early stopping kept epoch {result['best_epoch']}."


def _describe_network(network: Network) -> str:
    nodes = network.listed()
    parameters = sum(node.parameter_count for node in nodes)
    learning = sum(node.parameter_count for node in nodes if not node.is_frozen)
    flops = format_count(sum(node.flops for node in nodes))
    return (
        f"An input of {list(network.input_shape)}; {parameters:,} parameters, "
        f"of which {learning:,} learn; {flops} FLOPs for each sample."
    )


def _layer_table(network: Network) -> TextTable:
    """Return a row for each layer of the config, summed over the layers that it holds."""
    rows = [["layer", "holds", "output", "parameters", "FLOPs", ""]]
    outputs = {node.site.index: node.output for node in network.nodes}
    for index, group in groupby(network.listed(), lambda node: node.site.index):
        nodes = list(group)
        kinds = ", ".join(dict.fromkeys(node.layer.type for node in nodes))
        parameters = sum(node.parameter_count for node in nodes)
        flops = sum(node.flops for node in nodes)
        sizes = [f"{parameters:,}" if parameters else "", format_count(flops) if flops else ""]
        scale = nodes[0].rate_scale if parameters else 1
        rate = {0.0: "frozen", 1.0: ""}.get(scale, f"rate × {scale:g}")
        rows.append([f"layers.{index}", kinds, str(list(outputs[index].shape)), *sizes, rate])
    return TextTable(rows, left=(0, 1, 5))
