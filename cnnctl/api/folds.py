"""The outcome of cross-validation."""

from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.core.files import replace_atomically
from cnnctl.metrics.scores import SCORES, Scores


def summarize_folds(scores: list[Scores]) -> dict[str, Any]:
    """Each fold's scores, their mean, and their sample standard deviation."""
    keys = [key for key in SCORES if all(each.get(key) is not None for each in scores)]
    columns = {key: [each[key] for each in scores] for key in keys}
    return {
        "scores": scores,
        "mean": {key: float(np.mean(values)) for key, values in columns.items()},
        "deviation": {key: float(np.std(values, ddof=1)) for key, values in columns.items()},
    }


def write_folds(path: Path, summary: dict[str, Any]) -> None:
    keys = list(summary["mean"])
    rows = dict(enumerate(summary["scores"], 1)) | {k: summary[k] for k in ("mean", "deviation")}
    lines = [["fold", *keys]]
    lines += [[str(name), *(f"{row[key]:.7g}" for key in keys)] for name, row in rows.items()]
    with replace_atomically(path) as file:
        file.write("".join(",".join(line) + "\n" for line in lines).encode())
