"""What a run ended with, kept so that it can be compared later, even without its data."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cnnctl.core.files import replace_atomically
from cnnctl.runs.folder import RESULT

KEPT = ("train_seconds", "epochs", "best_epoch", "train", "validation", "test", "folds")


def write_result(folder: Path, result: Mapping[str, Any], stopped: bool) -> None:
    """The time adds to that of the invocations which this one resumed."""
    kept = {key: result[key] for key in KEPT} | {"stopped": stopped}
    kept["shortcuts"] = result.get("shortcuts", [])
    if earlier := read_result(folder):
        kept["train_seconds"] += earlier["train_seconds"]
    with replace_atomically(folder / RESULT) as file:
        file.write(json.dumps(kept, indent=1).encode())


def read_result(folder: Path) -> dict[str, Any] | None:
    """None for a run that was killed or is older than this file, or whose file is damaged."""
    try:
        found = json.loads((folder / RESULT).read_bytes())
        result = {key: found[key] for key in (*KEPT, "stopped")}
        result["shortcuts"] = found.get("shortcuts", [])
        return result if math.isfinite(result["train_seconds"]) and result["train"] else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
