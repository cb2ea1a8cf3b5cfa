"""All that needs an NVIDIA GPU, in 8 minutes, on a machine without a network.

    python -m tools.gpu_kit pack [--python 3.12]   # where there is a network: fills kit/
    python3 -m tools.gpu_kit run                   # on the GPU's machine, in a copy of the checkout

`run` installs nothing and needs no compiler, so this file imports only what comes with Python.
"""

import argparse
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

KIT = Path("kit")
MAX_BYTES, MAX_SECONDS = 60e6, 470
FASHION = Path("/usr/share/datasets/fashion-mnist")
CARRIED = ["click", "filelock", "platformdirs", "psutil", "pydantic", "tqdm"]
"""What a machine set up for PyTorch may lack, or have in too old a version."""
EXPECTED = ["cuda-bindings", "hypothesis", "jinja2", "matplotlib", "numpy", "pillow", "pytest"]
EXPECTED += ["safetensors", "timm", "torch", "transformers"]
CARD = """from cnnctl.backends.cuda.compiler import known_architectures
from cnnctl.backends.select import select_backend
from cnnctl import InputError
try:
    print(select_backend("cuda").describe(), "- NVRTC builds for", known_architectures())
except InputError as error:
    raise SystemExit(error.message)"""
STAGES = {
    "the card": (30, ["-c", CARD]),
    "tests": (170, ["-m", "pytest", "-q", "-rs", "-k", "hardware", "tests/backends/cuda"]),
    "accuracy": (110, ["-m", "benchmarks.cuda", "accuracy", KIT.absolute() / "fashion-mnist"]),
    "steps": (MAX_SECONDS, ["-m", "benchmarks.cuda", "steps", KIT.absolute() / "backbones"]),
}
"""The most seconds of each, and Python's arguments. The last has all the time that is left."""


def pack(python: str) -> None:
    from benchmarks.backbones import NAMES
    from cnnctl.network.pretrained import files

    if not FASHION.is_dir():
        sys.exit(f"{FASHION} is missing; run `apt-get install dataset-fashion-mnist`")
    shutil.rmtree(KIT, ignore_errors=True)
    shutil.copytree(FASHION, KIT / "fashion-mnist")
    for name in NAMES:  # only what describes each, since random weights take the same time
        files.read_card(name)
        home = files.find(name, files.CARD).parent
        shutil.copytree(
            home, KIT / "backbones" / name, ignore=shutil.ignore_patterns(files.WEIGHTS)
        )
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in (12, 17, 28)]
    options = ["-q", "--only-binary=:all:", f"--python-version={python}", *platforms]
    download = [sys.executable, "-m", "pip", "download", *options, "-d", KIT / "wheels"]
    subprocess.run([*download, *CARRIED], check=True)
    size = sum(path.stat().st_size for path in KIT.rglob("*") if path.is_file())
    print(f"{KIT}/ holds {size / 1e6:.1f} MB.")
    sys.exit(size > MAX_BYTES)


def show_packages() -> None:
    """Before anything relies on them."""
    versions = {
        each.name.lower().replace("_", "-"): each.version
        for each in importlib.metadata.distributions()
    }
    names = sorted({*EXPECTED, *(name for name in versions if name.startswith(("cuda", "nvidia")))})
    print(f"Python {sys.version.split()[0]}")
    print(", ".join(f"{name} {versions.get(name, 'IS MISSING')}" for name in names), flush=True)


def run() -> None:
    """Each stage is a process, so one that fails or hangs leaves the others their turn."""
    deadline, verdicts = time.monotonic() + MAX_SECONDS, {}
    if not KIT.is_dir():
        sys.exit(f"{KIT}/ is missing; bring the one that `pack` fills")
    show_packages()
    with tempfile.TemporaryDirectory() as site:
        for wheel in KIT.glob("wheels/*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
        variables = {"PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}
        variables["PYTHONPATH"] = os.pathsep.join([str(Path.cwd()), site])
        for name, (most, arguments) in STAGES.items():
            print(f"\n== {name}", flush=True)
            seconds = min(most, deadline - time.monotonic())
            command = [sys.executable, *arguments]
            try:
                code = subprocess.call(command, env=os.environ | variables, timeout=seconds)
                verdicts[name] = "failed" if code else "passed"
            except subprocess.TimeoutExpired:
                verdicts[name] = "ran out of time"
            if verdicts["the card"] != "passed":
                break
    print("\n" + "; ".join(f"{name}: {verdict}" for name, verdict in verdicts.items()))
    sys.exit(set(verdicts.values()) != {"passed"})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=["pack", "run"])
    parser.add_argument("--python", default="3.12", help="the version on the GPU's machine")
    options = parser.parse_args()
    if options.job == "pack":
        pack(options.python)
    else:
        run()
