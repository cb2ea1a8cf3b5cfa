"""`compare`: what differs between runs, and whether their scores differ by more than chance."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cnnctl.api.api import open_backend
from cnnctl.api.evaluate import evaluate
from cnnctl.api.loaded_model import PathLike, optional_path
from cnnctl.api.warner import Warner, warn
from cnnctl.backends.base import Backend
from cnnctl.comparing.pairing import Pairer, Pairing
from cnnctl.comparing.saved_run import SavedRun, open_run
from cnnctl.comparing.text import cautions
from cnnctl.config.contrast import UNKNOWN, contrast
from cnnctl.config.whole import Config
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.metrics.paired import LEVEL, Paired, adjusted
from cnnctl.metrics.scores import SCORES
from cnnctl.reporting.headline import headline_of, last_split, run_headline

TEST_KEYS = ("difference", "interval", "p_value", "adjusted_p_value", "verdict", "reason", "shared")


def compare(
    *runs: PathLike | Sequence[PathLike],
    data: PathLike | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Compare run folders, model files or results of `train` with the first of them.

    It gives what `cnnctl compare --json` prints. `data` says where the held-out data is now.
    """
    given = runs[0] if len(runs) == 1 and isinstance(runs[0], list | tuple) else runs
    paths = [Path(each) for each in given if isinstance(each, str | os.PathLike)]
    if len(paths) < len(given):
        raise InputError("must be run folders, model files or results of train", place="runs")
    engine = open_backend(backend, threads)
    result = compare_runs(paths, optional_path(data), engine, Warner())
    warn(cautions(result))
    return result


def compare_runs(
    paths: Sequence[Path], data: Path | None, backend: Backend, reporter: Reporter
) -> dict[str, Any]:
    """Describe each run, and test each of the others against the first."""
    if len(paths) < 2:
        raise InputError("compare needs two runs or more")
    runs = [open_run(path, data) for path in paths]
    pairer = Pairer(backend, reporter)
    untested: dict[str, Any] = dict.fromkeys(TEST_KEYS)
    entries = [_describe(run, backend, reporter) | untested for run in runs]
    for entry, run in zip(entries[1:], runs[1:], strict=True):
        entry |= _test_fields(pairer.pair(runs[0], run))
    tested = [entry for entry in entries if entry["p_value"] is not None]
    for entry, p_value in zip(tested, adjusted([each["p_value"] for each in tested]), strict=True):
        is_better = (entry["difference"] > 0) == SCORES[entry["shared"]["score"]].higher_is_better
        verdict = "unclear" if p_value >= LEVEL else "better" if is_better else "worse"
        entry |= {"adjusted_p_value": p_value, "verdict": verdict}
    return {"runs": entries, "settings": contrast([_settings(run) for run in runs])}


def _describe(run: SavedRun, backend: Backend, reporter: Reporter) -> dict[str, Any]:
    nodes = run.model.spec.network.listed()
    results = [each.result for each in (run, *run.folds)]
    seconds = [result["train_seconds"] for result in results if result]
    return {
        "run": run.name,
        "task": run.model.spec.targets.task,
        "finished": run.is_finished,
        **_own_scores(run, backend, reporter),
        "epochs": run.result and run.result["epochs"],
        "train_seconds": sum(seconds) if len(seconds) == len(results) else None,
        "parameters": sum(node.parameter_count for node in nodes),
        "flops": sum(node.flops for node in nodes),
        "model_bytes": run.file.stat().st_size,
    }


def _own_scores(run: SavedRun, backend: Backend, reporter: Reporter) -> dict[str, Any]:
    """Return the scores that a run reported. If it has no record of them, try to score it now."""
    if result := run.result:
        headline = run_headline(result)
        scores = result[last_split(result)]
        scores = result["folds"]["mean"] if result["folds"] else scores["clean"] or scores
    else:
        try:
            scores = evaluate(run.model, run.provenance, None, None, backend, Reporter(reporter))
        except InputError:
            return {"part": None, "samples": None, "scores": {}}
        headline, scores = headline_of("test", scores), scores["clean"] or scores
    kept = {key: scores[key] for key in SCORES if scores.get(key) is not None}
    first = {headline.key: headline.value}
    return {"part": headline.title, "samples": headline.samples, "scores": first | kept | first}


def _test_fields(pairing: Pairing) -> dict[str, Any]:
    """Return the outcome of a paired test as the keys of `--json`."""
    scores = {key: _score_fields(each) for key, each in pairing.scores.items()}
    key = next(iter(scores), None)
    shared = {"samples": pairing.samples, "units": pairing.groups, "part": pairing.split}
    headline = {name: scores[key][name] for name in TEST_KEYS[:3]} if key else {}
    return headline | {
        "reason": pairing.reason,
        "shared": shared | {"notes": pairing.notes, "score": key, "scores": scores},
    }


def _score_fields(paired: Paired) -> dict[str, Any]:
    return {
        "first": paired.first,
        "this": paired.second,
        "difference": paired.second - paired.first,
        "interval": paired.interval,
        "p_value": paired.p_value,
    }


def _settings(run: SavedRun) -> Config:
    """Return a run's config. A model file on its own knows only its task and its network."""
    spec = run.model.spec
    bare = {"task": spec.targets.task, "data": UNKNOWN, "training": UNKNOWN}
    return run.config or Config(network=spec.config).model_copy(update=bare)
