"""What the commands answer on small data of each task, as text with a value to a line.

After a change that is meant, run `python -m tests.golden.commands [CASE...]` to write the files
in `answers/` again, and review them with `git diff`.
"""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tests.inference.stored_runs import config_in, data_in
from tests.project import ROOT, Project, flat, slashed

ANSWERS = Path(__file__).with_name("answers")
CASES = {
    "amounts": ["--target", "cost,gain"],
    "deep": [],
    "faults": [],
    "photos": [],
    "pixels": [],
    "readings": ["--target", "state", "--task", "anomaly"],
    "ridge": ["--target", "fruit"],
    "scenes": ["--masks", "data/masks"],
    "signals": [],
    "table": ["--target", "label"],
    "tags": ["--target", "tags"],
}
"""The stored runs whose data and config are used, and the options that `init` needs for each."""
POSITIVE = {"pixels": 1, "ridge": "plum"}
"""The class that a threshold protects, which the stored configs did not have to name."""
VARYING = {"train_seconds", "threads", "backend", "bytes", "predict_bytes", "train_bytes"}
"""These keys depend on the machine."""
REFERENCE = ("--backend", "reference")


def run_commands(case):
    """Train the case anew in the working directory, and give each command's answer."""
    unneeded = shutil.ignore_patterns("run", "expected.*", "model.*", "checkpoint.*", "finger*")
    shutil.copytree(
        ROOT / "tests/inference/format-2" / case, ".", ignore=unneeded, dirs_exist_ok=True
    )
    project, data = Project(), data_in(Path())
    segments = config_in(Path())["task"] == "segmentation"
    overrides = [f"data.positive={POSITIVE[case]}"] if case in POSITIVE else []
    found = {"train": project.train(*overrides, options=REFERENCE)}
    found["evaluate"] = project.json("evaluate", "run", *REFERENCE)
    output = ("-o", "masks") if segments else ()
    found["predict"] = project.json("predict", "run", data, *output, *REFERENCE)["predictions"][:2]
    found["summary"] = project.json("summary", "run")
    found["export"] = project.json("export", "run")
    found["log"] = Path("run/log.csv").read_text().partition("\n")[0]
    found["report"] = re.findall("<h2>(.*?)</h2>", Path("run/report.html").read_text("utf-8"))
    project.run("init", data, *CASES[case], "--effort=quick", "--backbone=none")
    found["init"] = json.loads(Path("config.json").read_text("utf-8"))
    return {
        key.removesuffix("."): slashed(value)
        if isinstance(value, str) and not key.startswith("init.")
        else value
        for key, value in flat(found).items()
        if VARYING.isdisjoint(key.split("."))
    }


def read_answers(case):
    lines = (ANSWERS / f"{case}.txt").read_text("utf-8").splitlines()
    return {key: json.loads(value) for key, value in (line.split(" = ", 1) for line in lines)}


def write_answers(case):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        found = run_commands(case)
    lines = []
    for key, value in found.items():
        rounded = float(f"{value:.5g}") if isinstance(value, float) else value
        lines.append(f"{key} = {json.dumps(rounded, ensure_ascii=False)}\n")
    (ANSWERS / f"{case}.txt").write_text("".join(lines), "utf-8", newline="\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        write_answers(name)
