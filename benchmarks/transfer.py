"""Pretrained networks and ONNX against their peers.

    python -m benchmarks.transfer frozen PHOTOS      a frozen ResNet-18, against a PyTorch script
    python -m benchmarks.transfer fine-tune PHOTOS   every layer learns
    python -m benchmarks.transfer onnx PHOTOS        ONNX Runtime against predict

PHOTOS holds `train/` and `val/` with a folder for each class. Downloads are never timed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import matplotlib
import numpy as np

import cnnctl
from benchmarks.backbones import NAMES
from benchmarks.commands import CNNCTL, CONFIGS, train
from cnnctl.api.export import export
from cnnctl.backends.select import select_backend
from cnnctl.config.source import read_config
from cnnctl.core.reporter import Reporter
from cnnctl.data.held_out import load_to_score
from cnnctl.inference.forward import ForwardPass
from cnnctl.network.network import OUTPUT
from cnnctl.network.pretrained import files
from cnnctl.runs.model_file import load_model
from cnnctl.runs.provenance import read_provenance
from cnnctl.runs.without_data import random_split, spec_without_data
from cnnctl.tasks import task_of

RESNET18 = NAMES[0]
KEEP_FREED_MEMORY = {f"MALLOC_{kind}_THRESHOLD_": "4000000000" for kind in ("MMAP", "TRIM")}
"""PyTorch's fastest setting on a CPU."""
FINE_TUNING = ("network.freeze=false", "training.epochs=5")


def timed(command, environment) -> tuple[dict, float]:
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout), time.perf_counter() - started


def write_config(photos: Path, folder: Path) -> Path:
    """What the PyTorch script does."""
    optimizer = {"type": "adamw", "learning_rate": 0.01, "weight_decay": 0.1}
    training = {"epochs": 38, "batch_size": 32, "optimizer": optimizer, "schedule": "cosine"}
    config = {"data": {"train": str(photos.resolve())}, "network": {"pretrained": RESNET18}}
    (path := folder / "config.json").write_text(json.dumps(config | {"training": training}))
    return path


def time_frozen(photos: Path, runs: int, folder: Path) -> None:
    files.find(RESNET18, files.CARD)
    script = [sys.executable, "-m", "benchmarks.transfer_torch", photos, RESNET18]
    weights = files.find(RESNET18, files.WEIGHTS)
    # Decoded photos go to a new cache in each run, while the weights and the font list stay.
    kept = {"HF_HUB_CACHE": str(weights.parents[3]), "MPLCONFIGDIR": matplotlib.get_cachedir()}
    rows, config = [], write_config(photos, folder)
    for run in range(runs):
        cold = kept | {"XDG_CACHE_HOME": str(folder / f"cache{run}")}
        ours, seconds = timed(
            [*CNNCTL, "train", config, "--out", folder / str(run), "--json"], cold
        )
        theirs, process_seconds = timed(script, KEEP_FREED_MEMORY)
        rows.append((seconds, process_seconds, theirs["seconds"]))
    training, process, after_imports = map(statistics.median, zip(*rows, strict=True))
    accuracy = ours["test"]["accuracy"]
    print(f"cnnctl   {accuracy:.1%} in {training:.1f} s")
    print(
        f"PyTorch  {theirs['accuracy']:.1%} in {process:.1f} s ({after_imports:.1f} after imports)"
    )


def fine_tune(photos: Path, runs: int, folder: Path) -> None:
    config = write_config(photos, folder)
    for seed in range(runs):
        result = train(config, *FINE_TUNING, f"training.seed={seed}")
        print(f"seed {seed}: {result['test']['accuracy']:.1%} in {result['train_seconds']:.0f} s")


def example(path: Path, folder: Path) -> dict:
    """An example config. If its data must be fetched first, noise takes that data's place."""
    config = read_config(path).config
    if Path(config.data.train.inputs).exists():
        return config.written()
    part = random_split(spec_without_data(config), 200)
    np.savez(noise := folder / f"{path.stem}.npz", x=part.array, y=part.targets.values)
    return config.written() | {"data": {"train": noise}}


def compare_onnx(photos: Path, _runs: int, folder: Path) -> None:
    import onnx
    import onnxruntime

    configs = {path.stem: example(path, folder) for path in sorted(CONFIGS.glob("*.json"))}
    for name in NAMES:
        configs[name] = {"data": {"train": photos / "val"}, "network": {"pretrained": name}}
    for name, config in configs.items():
        short = ["training.epochs=null", "training.iterations=10"]
        model = load_model(path := cnnctl.train(config, folder / name, overrides=short).model)
        export(path, exported := path.with_suffix(".onnx"))
        onnx.checker.check_model(exported, full_check=True)
        task, (history, held_out) = task_of(model.spec), read_provenance(path)
        part = load_to_score(
            task.targets, model.spec.preprocessing, None, held_out, history, Reporter()
        )
        samples = part.take(slice(32))
        outputs = ForwardPass(model, select_backend()).run(samples)[OUTPUT]
        ours = model.spec.postprocessing.values(outputs)
        session = onnxruntime.InferenceSession(exported)
        error = np.abs(session.run(None, {"input": samples.astype(np.float32)})[0] - ours).max()
        print(f"{name:30} largest difference {error:.1e}, largest output {np.abs(ours).max():.3g}")


MEASURES = {
    "frozen": time_frozen,
    "fine-tune": fine_tune,
    "onnx": compare_onnx,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=MEASURES)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        MEASURES[arguments.measure](arguments.photos.resolve(), arguments.runs, Path(scratch))
