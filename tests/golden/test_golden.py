"""What the commands answer, pinned so that no change of structure can move it.

After a change that is meant, delete answers.json and run these tests twice.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from cnnctl.reporting.run import draw_run
from tests.model.write_format import data_in
from tests.project import flat, slashed

ANSWERS = Path(__file__).with_name("answers.json")
CASES = sorted((Path(__file__).parent.parent / "model" / "format-1").iterdir())
TARGETS = {"table": "label", "amounts": "cost,gain", "tags": "tags"}
VARYING = {"train_seconds", "threads", "backend", "bytes", "predict_bytes", "train_bytes"}


def answers(project, case):
    shutil.copytree(case, ".", dirs_exist_ok=True)
    data, options = data_in(Path()), ("--backend", "reference")
    found = {"train": project.train('data.allow_leaks=["groups", "serial"]', options=options)}
    found["evaluate"] = project.json("evaluate", "run", *options)
    found["predict"] = project.json("predict", "run", data, *options)["predictions"][:2]
    found["summary"] = project.json("summary", "run")
    found["export"] = project.json("export", "run")
    found["log"] = Path("run/log.csv").read_text().partition("\n")[0]
    found["report"] = re.findall("<h2>(.*?)</h2>", Path("run/report.html").read_text("utf-8"))
    targets = ["--target", TARGETS[case.name]] if case.name in TARGETS else []
    project.run("init", data, *targets)
    found["init"] = json.loads(Path("config.json").read_text())
    return {
        key: slashed(value) if isinstance(value, str) and not key.startswith("init.") else value
        for key, value in flat(found).items()
        if VARYING.isdisjoint(key.split("."))
    }


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.name)
def test_the_commands_answer_as_they_did(project, monkeypatch, case):
    pytest.importorskip("onnx")
    monkeypatch.setattr("cnnctl.commands.train.draw_run", draw_run)
    monkeypatch.setattr("cnnctl.init.trials.can_cross_validate", lambda dataset: False)
    found = answers(project, case)
    pinned = json.loads(ANSWERS.read_text()) if ANSWERS.exists() else {}
    if case.name not in pinned:
        lines = [
            f"{json.dumps(key)}: {json.dumps(each)}"
            for key, each in (pinned | {case.name: found}).items()
        ]
        ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert found == {
        key: pytest.approx(value, rel=2e-3, abs=1e-5) if isinstance(value, float) else value
        for key, value in pinned[case.name].items()
    }
