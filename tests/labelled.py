"""Small sets of pictures, and the way from one to its sources and to a model."""

import json
from pathlib import Path

from PIL import Image

from cnnctl.core.reporter import Reporter
from cnnctl.data.config import DataConfig
from cnnctl.data.opening import open_source
from cnnctl.drafting.draft import Draft
from cnnctl.drafting.sources import DataRequest, find_data
from tests.project import pictures

NAMES = ("top", "low")


def save_pictures(folder, count=12, pattern="{index}.png", start=0):
    """Each one's name and label."""
    rows = []
    for index, (pixels, code) in list(enumerate(zip(*pictures(200), strict=True)))[start:][:count]:
        name = pattern.format(index=index, label=NAMES[code])
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path(folder, name))
        rows.append((name, NAMES[code]))
    return rows


def save_rows(path, rows, header=None, delimiter=","):
    lines = [delimiter.join(map(str, row)) for row in rows]
    Path(path).write_text("\n".join([*filter(None, [header]), *lines]) + "\n")


def chosen(path, *targets):
    """`init`'s draft, and the parts that its source then has."""
    find_data(draft := Draft(), DataRequest(Path(path), list(targets)))
    source = DataConfig.model_validate(draft.data_section()).train
    return draft, open_source(source, draft.task_object.targets, Reporter()).splits


def labelled(part):
    names, codes = part.targets.labels({})
    paths = part.inputs.paths()
    return [(Path(path).name, names[code]) for path, code in zip(paths, codes, strict=True)]


def train_on(project, source, task="classification", out="run", **network):
    config = {
        "task": task,
        "data": {"train": source},
        "network": {"layers": [{"type": "dense"}], **network},
        "training": {"epochs": 8, "batch_size": 4, "optimizer": {"learning_rate": 0.02}},
    }
    Path("net.json").write_text(json.dumps(config))
    return project.train(out=out, options=["--threads=1"])
