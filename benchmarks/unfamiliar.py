"""How much of its own test data, of other data and of noise a classifier calls unfamiliar.

python -m benchmarks.unfamiliar DATA... [--effort quick] [--others FOLDER...] [--target COLUMN]

Each DATA is what `init` takes, such as a folder with `train/` and `test/` or `val/`. It gets
`init`'s recipe, and is shown noise and the test pictures of the other folders, class by class.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import cnnctl
from benchmarks.commands import CNNCTL
from cnnctl.inference.spec import ModelSpec
from cnnctl.runs.model_file import load_model
from cnnctl.tasks.classification import Classification

MAX_OWN, MIN_OTHER = 0.08, 0.9
NOISE_PICTURES, NOISE_ROWS = 50, 1000


def test_classes(folder: Path) -> list[Path]:
    """Return the class folders of the test split, or that split's own folder if it has none."""
    parts = [folder / name for name in ("test", "val") if (folder / name).is_dir()]
    classes = sorted(each for part in parts[:1] for each in part.iterdir() if each.is_dir())
    return classes or parts[:1]


def noises(spec: ModelSpec) -> dict[str, np.ndarray]:
    """Return uniform and Gaussian noise, which for rows and signals is scaled like the data."""
    random, shape, form = np.random.default_rng(0), spec.network.input_shape, spec.preprocessing
    if len(shape) == 3:
        shape = (NOISE_PICTURES, *shape)
        found = {
            "uniform": random.uniform(0, 256, shape),
            "Gaussian": random.normal(128, 40, shape),
        }
        return {name: each.clip(0, 255).astype(np.uint8) for name, each in found.items()}
    shape = (NOISE_ROWS, *shape)
    normal = random.normal(form.mean_array, 1 / form.scale_array, shape).clip(form.low, form.high)
    return {"uniform": random.uniform(form.low, form.high, shape), "Gaussian": normal}


def timed_training(config: Path, run: Path) -> tuple[float, float]:
    """Train, and return the seconds in all and those spent on fitting the detector."""
    measure, spent = Classification.fit_detector, []

    def timed(*arguments):
        start = time.perf_counter()
        found = measure(*arguments)
        spent.append(time.perf_counter() - start)
        return found

    Classification.fit_detector, start = staticmethod(timed), time.perf_counter()
    cnnctl.train(config, run)
    Classification.fit_detector = staticmethod(measure)
    return time.perf_counter() - start, sum(spent)


def report(name: str, share: float, is_met: bool, detail: str = "") -> None:
    print(f"  {name:16}{share:7.1%} {'' if is_met else 'MISSED':7}{detail}", flush=True)


def measure(data: Path, others: list[Path], options: list[str], folder: Path) -> None:
    config, run = folder / "config.json", folder / "run"
    command = [*CNNCTL, "init", data, "-o", config, *options]
    subprocess.run(command, check=True, capture_output=True)
    seconds, spent = timed_training(config, run)
    model, spec = cnnctl.load(run), load_model(run).spec
    with np.load(run / "model.npz") as file:
        added = sum(file[name].nbytes for name in file.files if name.startswith("familiarity."))
    size = (run / "model.npz").stat().st_size
    print(f"{data.name}: {spent:.2f} of {seconds:.1f} s, {added / 1e6:.2f} of {size / 1e6:.1f} MB")
    own = model.evaluate()["unfamiliar"]
    report("own test part", own, own <= MAX_OWN)
    for other in others:
        if flags := {each.name: model.unfamiliar(each) for each in test_classes(other)}:
            share = np.concatenate(list(flags.values())).mean()
            detail = ", ".join(f"{name} {each.mean():.0%}" for name, each in flags.items())
            report(other.name, share, share >= MIN_OTHER, detail)
    for name, noise in noises(spec).items():
        share = model.unfamiliar(noise).mean()
        report(f"{name} noise", share, share >= MIN_OTHER)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--others", type=Path, nargs="+", default=[])
    parser.add_argument("--target")
    given = parser.parse_args()
    options = ["--task", "classification", "--effort", given.effort]
    options += ["--target", given.target] if given.target else []
    warnings.simplefilter("ignore")
    for data in given.data:
        others = [each for each in (*given.data, *given.others) if each != data]
        with tempfile.TemporaryDirectory() as folder:
            measure(data, others, options, Path(folder))


if __name__ == "__main__":
    main()
