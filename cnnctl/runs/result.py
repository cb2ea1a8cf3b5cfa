"""The scores that a run ended with, in result.json and, for cross-validation, in folds.csv."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.files import replace_atomically
from cnnctl.metrics.scores import SCORES, Scores
from cnnctl.runs.folder import RESULT

KEPT = ("train_seconds", "epochs", "best_epoch", "train", "validation", "test", "folds")


def write_result(folder: Path, result: Mapping[str, Any], stopped: bool) -> None:
    """Write result.json, adding to the time of any invocations that this one resumed."""
    kept = {key: result[key] for key in KEPT} | {"stopped": stopped}
    kept["shortcuts"] = result.get("shortcuts", [])
    if earlier := read_result(folder):
        kept["train_seconds"] += earlier["train_seconds"]
    with replace_atomically(folder / RESULT) as file:
        file.write(json.dumps(kept, indent=1).encode())


def read_result(folder: Path) -> dict[str, Any] | None:
    """Return a run's result, or None if its file is missing or damaged."""
    try:
        found = json.loads((folder / RESULT).read_bytes())
        result = {key: found[key] for key in (*KEPT, "stopped")}
        result["shortcuts"] = found.get("shortcuts", [])
        return result if math.isfinite(result["train_seconds"]) and result["train"] else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def summarize_folds(scores: list[Scores]) -> dict[str, Any]:
    """Return each fold's scores, their mean, and their sample standard deviation."""
    keys = [key for key in SCORES if all(each.get(key) is not None for each in scores)]
    columns = {key: [each[key] for each in scores] for key in keys}
    return {
        "scores": scores,
        "mean": {key: float(np.mean(values)) for key, values in columns.items()},
        "deviation": {key: float(np.std(values, ddof=1)) for key, values in columns.items()},
    }


def write_folds(path: Path, summary: dict[str, Any]) -> None:
    """Write a row for each fold, and one each for the mean and the deviation."""
    keys = list(summary["mean"])
    rows = dict(enumerate(summary["scores"], 1)) | {k: summary[k] for k in ("mean", "deviation")}
    lines = [["fold", *keys]]
    lines += [[str(name), *(f"{row[key]:.7g}" for key in keys)] for name, row in rows.items()]
    with replace_atomically(path) as file:
        file.write("".join(",".join(line) + "\n" for line in lines).encode())
