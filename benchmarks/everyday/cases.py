"""What is timed. Each case gives cnnctl's job and, where there is one, the job it replaces."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import cnnctl
from benchmarks.commands import CNNCTL
from benchmarks.everyday.materials import COLUMNS, NETWORKS, TABLE_KINDS, Materials
from cnnctl.core.machine import usable_cores
from cnnctl.core.reporter import Reporter
from cnnctl.data.config import DataConfig, SourceConfig
from cnnctl.data.loading import load_dataset
from cnnctl.data.tables.dialect import open_table
from cnnctl.tasks import task_named

INSTEAD = Path(__file__).parent / "instead"
PHOTO_NETWORKS = [name for name in NETWORKS if name != "table"]
FEW_ROWS, MANY_ROWS = 1000, 300_000

Job = Callable[[], object]


class Pair(NamedTuple):
    ours: Job
    peer: str = ""
    theirs: Job | None = None


def process(*command: object) -> Job:
    """Runs in an empty folder, which takes whatever it writes."""

    def run() -> None:
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True)
        if done.returncode:
            raise RuntimeError(done.stderr.decode())

    return run


command = partial(process, *CNNCTL)


def script(name: str, *arguments: object) -> Job:
    return process(sys.executable, INSTEAD / f"{name}.py", *arguments)


def open_session(made: Materials, network: str):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Given a number it pins no thread, which on a busy machine would slow its first calls.
    options.intra_op_num_threads = usable_cores()
    return onnxruntime.InferenceSession(made.onnx(network), options)


def show_help(made: Materials) -> Pair:
    imports = process(sys.executable, "-c", "import numpy, click, pydantic")
    return Pair(command("--help"), "importing NumPy, click and pydantic", imports)


def predict_photos(network: str, count: int, made: Materials) -> Pair:
    photos = made.photo() if count == 1 else made.photos(count)
    theirs = script("predict_photos", made.onnx(network), photos)
    return Pair(command("predict", made.model(network), photos), "Pillow, ONNX Runtime", theirs)


def predict_table(rows: int, made: Materials) -> Pair:
    ours = command("predict", made.model("table"), made.table(rows), "-o", "out.csv")
    theirs = script("predict_table", made.onnx("table"), made.table(rows), "out.csv")
    return Pair(ours, "pandas, ONNX Runtime", theirs)


def evaluate_photos(count: int, made: Materials) -> Pair:
    ours = command("evaluate", made.model("resnet18"), made.photos(count))
    theirs = script("evaluate_photos", made.onnx("resnet18"), made.photos(count))
    return Pair(ours, "Pillow, ONNX Runtime", theirs)


def evaluate_table(rows: int, made: Materials) -> Pair:
    ours = command("evaluate", made.model("table"), made.table(rows))
    theirs = script("evaluate_table", made.onnx("table"), made.table(rows))
    return Pair(ours, "pandas, ONNX Runtime", theirs)


def explain(count: int, made: Materials) -> Pair:
    return Pair(command("explain", made.model("resnet18"), made.photos(count)))


def on_model(name: str, network: str, made: Materials) -> Pair:
    return Pair(command(name, made.model(network)))


def on_config(name: str, network: str, samples: int, made: Materials) -> Pair:
    return Pair(command(name, made.config(network, samples)))


def init_table(rows: int, made: Materials) -> Pair:
    return Pair(command("init", made.table(rows), "--target", "kind", "--effort", "quick"))


def init_photos(count: int, made: Materials) -> Pair:
    return Pair(command("init", made.photos(count), "--effort", "quick"))


def python_load(network: str, made: Materials) -> Pair:
    """Up to the first answer, since either side may put work off until then."""
    path, inputs = made.model(network), _samples(network, 1)
    return Pair(
        lambda: cnnctl.load(path).predict(inputs),
        "InferenceSession",
        lambda: open_session(made, network).run(None, {"input": inputs}),
    )


def python_predict(network: str, count: int, made: Materials) -> Pair:
    model, session = cnnctl.load(made.model(network)), open_session(made, network)
    inputs = _samples(network, count)
    return Pair(
        lambda: model.predict(inputs), "session.run", lambda: session.run(None, {"input": inputs})
    )


def python_train(rows: int, made: Materials) -> Pair:
    config = made.config("table", rows)

    def train() -> None:
        with tempfile.TemporaryDirectory() as folder:
            cnnctl.train(config, folder)

    return Pair(train)


def python_evaluate(rows: int, made: Materials) -> Pair:
    return Pair(partial(cnnctl.load(made.model("table")).evaluate, made.table(rows)))


def read_table(kind: int | str, made: Materials) -> Pair:
    """From text to the numbers of every column, with the dialect and the notations detected."""
    path, _ = _table(kind, made)

    def read() -> None:
        table = open_table(SourceConfig(inputs=str(path)), Reporter(), hold=True)
        for block in table.blocks():
            block.numbers(range(len(table.names)))

    return Pair(read, "pandas.read_csv", _read_csv(kind, made))


def load_table(kind: int | str, made: Materials) -> Pair:
    """All that `train` does with a table before its first step: checks and the split too."""
    path, _ = _table(kind, made)
    config = DataConfig.model_validate({"train": {"inputs": str(path), "target": "kind"}})
    ours = partial(load_dataset, config, task_named("classification").targets)
    return Pair(ours, "pandas.read_csv", _read_csv(kind, made))


def _table(kind: int | str, made: Materials) -> tuple[Path, dict[str, str]]:
    return (made.table(kind), {}) if isinstance(kind, int) else made.table_of_kind(kind)


def _read_csv(kind: int | str, made: Materials) -> Job:
    import pandas

    path, options = _table(kind, made)
    return partial(pandas.read_csv, path, **options)


def _samples(network: str, count: int) -> np.ndarray:
    random = np.random.default_rng(0)
    if network == "table":
        return random.normal(size=(count, COLUMNS)).astype(np.float32)
    shape = NETWORKS[network].get("input", (224, 224, 3))
    return random.integers(0, 256, (count, *shape)).astype(np.float32)


def _cases() -> dict[str, Callable[[Materials], Pair]]:
    cases = {"help": show_help, "schema": lambda _: Pair(command("schema"))}

    def add(name: str, case: Callable[..., Pair], *arguments: object) -> None:
        cases[name] = partial(case, *arguments)

    for count in (1, 400):
        for network in PHOTO_NETWORKS:
            add(f"predict-{network}-{count}", predict_photos, network, count)
    for count in (20, 400):
        add(f"evaluate-resnet18-{count}", evaluate_photos, count)
        add(f"init-photos-{count}", init_photos, count)
        add(f"train-resnet18-{count}", on_config, "train", "resnet18", count)
    for count in (1, 20):
        add(f"explain-resnet18-{count}", explain, count)
    for rows in (FEW_ROWS, MANY_ROWS):
        add(f"predict-table-{rows}", predict_table, rows)
        add(f"evaluate-table-{rows}", evaluate_table, rows)
        add(f"init-table-{rows}", init_table, rows)
        add(f"train-table-{rows}", on_config, "train", "table", rows)
        add(f"python-train-table-{rows}", python_train, rows)
        add(f"python-evaluate-table-{rows}", python_evaluate, rows)
    for kind in (FEW_ROWS, MANY_ROWS, *TABLE_KINDS):
        add(f"read-table-{kind}", read_table, kind)
        add(f"load-table-{kind}", load_table, kind)
    for network in ("table", "resnet18"):
        add(f"python-load-{network}", python_load, network)
        for name in ("summary", "export"):
            add(f"{name}-{network}", on_model, name, network)
        for name in ("profile", "check"):
            add(
                f"{name}-{network}",
                on_config,
                name,
                network,
                FEW_ROWS if network == "table" else 20,
            )
    for network, most in (("table", MANY_ROWS), ("small", 400), ("resnet18", 32)):
        for count in (1, most):
            add(f"python-predict-{network}-{count}", python_predict, network, count)
    return dict(sorted(cases.items()))


CASES = _cases()
