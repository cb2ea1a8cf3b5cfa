"""The guides' commands and programs work, in the order in which a reader meets them.

Each guide runs in an empty folder. Its `sh` and `python` blocks are run, and a block that follows
the words "as `NAME`:" is saved under that name. To be quick, and to download nothing:

- the examples' pictures are shrunk, and only a few of the shapes are kept;
- `init` gets `--effort quick --backbone none`, `train` one epoch and `tune` a moment;
- `serve` and `label` take a free port and run until the guide ends. The test gives the labels.

So this shows that every command is accepted and finds its files, and not that it scores well.
"""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from PIL import Image

from cnnctl.drafting.examples import EXAMPLES, TREES
from tests.project import IS_WINDOWS, ROOT

GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
BLOCK = re.compile(r"(?:as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHORTER = {
    "init": ["--effort", "quick", "--backbone", "none"],
    "train": ["--set", "training.epochs=1"],
    "tune": ["--minutes", "0.01"],
    "serve": ["--port", "0"],
    "label": ["--port", "0"],
}
SIDE = 32
MAX_SHAPES = 40
USUAL_URL = "http://127.0.0.1:8000"


def shrunk(example):
    def files(random):
        for name, content in example.files(random):
            if not isinstance(content, Image.Image):
                yield name, content
            elif example.path != "shapes":
                yield name, content.resize((SIDE, SIDE), Image.Resampling.NEAREST)
            elif int(Path(name).stem) < MAX_SHAPES:
                yield name, content

    return replace(example, files=files)


def label_leaves(url):
    """Do what the reader does on the page."""
    labels = {f"leaves/{index}.jpg": TREES[index % len(TREES)] for index in range(60)}
    body = json.dumps({"labels": labels}).encode()
    urlopen(Request(f"{url}/labels", body, {"Content-Type": "application/json"})).close()


@pytest.fixture
def servers(monkeypatch):
    """The servers that have started. Their commands return at once, and they run on."""
    started = []
    with ExitStack() as stack:
        monkeypatch.setattr(
            "cnnctl.serving.server.Server.wait",
            lambda server, ready: started.append(stack.enter_context(server)),
        )
        yield started


@pytest.fixture(autouse=True)
def small_and_offline(monkeypatch):
    for name, example in EXAMPLES.items():
        monkeypatch.setitem(EXAMPLES, name, shrunk(example))
    monkeypatch.setattr("cnnctl.labelling.features.backbones_at_hand", lambda *arguments: [])
    monkeypatch.setattr("cnnctl.auditing.features.choose_backbones", lambda *arguments: [])


def run_command(line, project, servers):
    program, *arguments = shlex.split(re.sub(r"--backbone \S+", "", line))
    if program == "cnnctl":
        threads = [] if arguments[0] == "export" else ["--threads", "1"]
        project.run(*arguments, *SHORTER.get(arguments[0], []), *threads)
        if arguments[0] == "label":
            label_leaves(servers[-1].url)
    elif program == "curl":
        line = line.replace(USUAL_URL, servers[-1].url)
        assert json.loads(subprocess.check_output(f"{line} --noproxy '*'", shell=True))[
            "predictions"
        ]
    else:
        subprocess.run(line, shell=True, check=True)


@pytest.mark.skipif(IS_WINDOWS or not shutil.which("curl"), reason="needs a POSIX shell and curl")
@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_reader_can_follow_the_guide(guide, project, servers):
    for package in ("uvicorn", "optuna", "onnx", "onnxruntime"):
        pytest.importorskip(package)
    for name, language, text in BLOCK.findall(guide.read_text("utf-8")):
        if name:
            Path(name).write_text(text)
        elif language == "python":
            exec(text, {})
        elif language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                run_command(line, project, servers)
    assert list(Path("runs").glob("*/model.npz"))
