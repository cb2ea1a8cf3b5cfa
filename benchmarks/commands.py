"""Running cnnctl in a process of its own, as a user does."""

import json
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

CONFIGS = Path(__file__).parent.parent / "configs"
CNNCTL = (sys.executable, "-m", "cnnctl")


def train(config, *overrides, options=(), launcher=(), environment=None, quiet=True) -> dict:
    """The result of `cnnctl train --json`. The run folder is thrown away."""
    with tempfile.TemporaryDirectory() as folder:
        sets = [f"--set={override}" for override in overrides]
        command = [*launcher, *CNNCTL, "train", config, "--out", folder, "--json", *sets, *options]
        stderr = subprocess.PIPE if quiet else None
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=stderr, text=True, env=environment
        )
    if done.returncode:
        sys.exit(done.stderr or done.returncode)
    return json.loads(done.stdout)


def processor() -> str:
    """The processor's name. Virtual machines give vague ones, so Linux adds family and model."""
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    facts = {name.strip(): value.strip() for name, _, value in (x.partition(":") for x in lines)}
    if "model name" not in facts:
        return platform.processor() or platform.machine()
    return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"
