"""The runs that earlier releases wrote, and what can be asked of them.

Each folder below `format-N/` holds a config, its data, the run's files and what was expected:
`expected.npz` has the outputs and the weights after resuming, and `expected.json` has the rest.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import cnnctl
from tests.project import meta, rewrite

STORED = sorted(Path(__file__).parent.glob("format-*/*"))
STEPS, LONGER = 7, 12


def config_in(folder):
    return json.loads((folder / "net.json").read_text())


def data_in(folder):
    source = config_in(folder)["data"]["train"]
    return folder / (source if isinstance(source, str) else source["inputs"])


def run_in(folder):
    """The earliest cases keep only the run's archives, beside the data."""
    return folder / "run" if (folder / "run").exists() else folder


def restore(stored):
    """Copy a case to the working directory, as if it had been trained there into `run`."""
    shutil.copytree(stored, ".", dirs_exist_ok=True)
    Path("run").mkdir(exist_ok=True)
    for path in stored.glob("*.npz"):
        if path.stem in ("model", "checkpoint", "fingerprints"):
            shutil.move(path.name, "run")
    # A run records the absolute path of its data, which is always named `data`.
    here = json.dumps(str(Path("data").resolve())).removesuffix('"')
    for path in Path("run").rglob("*.npz"):
        if (fields := meta(path)).get("held_out"):
            rewrite(path, meta=re.sub(r'"/[^"]*/data\b', lambda _: here, json.dumps(fields)))


def decisions(model, inputs):
    """What each of these methods gives, for those that the model's task has."""
    found = {"classes": model.classes, "threshold": model.threshold}
    methods = "predict_labels", "predict_objects", "predict_counts", "unfamiliar", "anomaly_scores"
    for method in methods:
        try:
            answer = getattr(model, method)(inputs)
        except cnnctl.InputError:
            continue
        found[method] = answer.tolist() if isinstance(answer, np.ndarray) else answer
    return found


def resume(backend="auto"):
    """Continue `run`, for more steps if it counts them. Gives the scores."""
    counts_steps = "iterations" in config_in(Path())["training"]
    overrides = [f"training.iterations={LONGER}"] if counts_steps else []
    result = cnnctl.train("net.json", "run", overrides=overrides, resume=True, backend=backend)
    kept = ("steps", "positive", "threshold", "train", "validation", "test", "folds")
    return {key: getattr(result, key) for key in kept}


def approximately(values):
    """Equal to a flat dictionary whose floats differ from these only by rounding."""
    return {
        key: pytest.approx(value, rel=2e-3, abs=1e-5) if isinstance(value, float) else value
        for key, value in values.items()
    }
