"""A user's job through Windows' cnnctl.exe, held against Linux: `job.py WINDOWS_PYTHON FOLDER`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

# The launcher that pip made, started by Windows' Python so that it has Wine's settings.
LAUNCH = """import subprocess, sys
sys.exit(subprocess.call([sys.prefix + "/Scripts/cnnctl.exe", *sys.argv[1:]]))"""
WINDOWS, LINUX = [sys.argv[1], "-c", LAUNCH], [sys.executable, "-m", "cnnctl"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
EAGER_SAVER = """import cnnctl.cli.main, cnnctl.training.solvers.gradient
cnnctl.training.solvers.gradient.CHECKPOINT_SECONDS = 0.1
cnnctl.cli.main.main()"""
PHOTOS, CONFIG = "mes données", "réglages.json"
CONV = {"type": "conv", "filters": 32, "kernel": 3, "batch_norm": True, "activation": "relu"}
SCRATCH = {
    "data": {"train": PHOTOS},
    "network": {"layers": [CONV, CONV, {"type": "global_mean_pool"}, {"type": "dense"}]},
    "training": {"epochs": 20},
}
TRAIN = ["train", "réseau.json", "--out"]
TOLERANCE = 1e-5


def run(system, *arguments):
    done = subprocess.run([*system, *arguments, "--json"], input=b"", capture_output=True)
    if done.returncode:
        sys.exit(f"{arguments} failed: {done.stderr.decode()}")
    return json.loads(done.stdout)


def require(holds, what):
    print(f"{'yes' if holds else 'NO '}  {what}", flush=True)
    if not holds:
        sys.exit(1)


def make_photos():
    """Tinted noise, under names that a code page cannot all spell."""
    from PIL import Image

    random = np.random.default_rng(0)
    for index, name in enumerate(["crème brûlée", "żółw", "猫"]):
        Path(PHOTOS, name).mkdir(parents=True)
        for number in range(200):
            pixels = random.integers(0, 200, (32, 32, 3), np.uint8)
            pixels[..., index] += random.integers(0, 12, dtype=np.uint8)
            Image.fromarray(pixels).save(Path(PHOTOS, name, f"n° {number}.png"))


def kill_midway(folder):
    """With no warning, as the task manager does, once there is a checkpoint."""
    with subprocess.Popen([sys.argv[1], "-c", EAGER_SAVER, *TRAIN, folder], **PIPES):
        while not Path(folder, "checkpoint.npz").exists():
            time.sleep(0.01)
        for process in psutil.process_iter(["cmdline", "cwd"]):
            if process.info["cwd"] == str(Path.cwd()) and folder in (process.info["cmdline"] or []):
                process.kill()


def weights(folder):
    with np.load(Path(folder, "model.npz")) as file:
        return np.concatenate([file[name].ravel() for name in file if name.startswith("layers.")])


def answers(system, folder):
    run(system, "predict", folder, PHOTOS, "-o", "réponses.npy")
    return np.load("réponses.npy")


def main():
    os.chdir(sys.argv[2])
    make_photos()
    run(WINDOWS, "init", PHOTOS, "--effort", "quick", "-o", CONFIG)
    result = run(WINDOWS, "train", CONFIG)
    require(result["backend"] == "native", "init and train, on the native back end")
    require("żółw" in Path("runs/réglages/report.html").read_text("utf-8"), "the report")

    Path("réseau.json").write_text(json.dumps(SCRATCH), "utf-8")
    run(WINDOWS, *TRAIN, "entière")
    kill_midway("tuée")
    require(not Path("tuée/report.html").exists(), "a run is killed before its end")
    run(WINDOWS, *TRAIN, "tuée", "--resume")
    require(np.array_equal(weights("tuée"), weights("entière")), "it resumes to the same weights")

    run(WINDOWS, "export", "entière", "-o", "modèle.onnx")
    require(Path("modèle.onnx").stat().st_size, "export")
    run(LINUX, *TRAIN, "linux")
    error = np.abs(answers(WINDOWS, "linux") - answers(LINUX, "linux")).max()
    require(error <= TOLERANCE, f"predict gives a Linux model's answers within {error:.1e}")


if __name__ == "__main__":
    main()
