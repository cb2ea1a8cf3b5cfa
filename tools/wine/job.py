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
PHOTOS, CONFIG = "mes données", "réglages.json"
TRAIN = ["train", CONFIG, "--set", "training.epochs=12", "--out"]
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
    with subprocess.Popen([*WINDOWS, *TRAIN, folder], **PIPES):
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
    run(WINDOWS, "init", PHOTOS, "--pretrained", "none", "-o", CONFIG)
    whole = run(WINDOWS, *TRAIN, "entière")
    require(whole["backend"] == "native", "init and train, on the native back end")
    require("żółw" in Path("entière/report.html").read_text("utf-8"), "the report")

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
