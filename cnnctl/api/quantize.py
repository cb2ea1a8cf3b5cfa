"""`quantize`: a run's model with 8-bit weights and products, measured against the original."""

import math
import time
from pathlib import Path
from typing import Any

from cnnctl.api.api import open_backend
from cnnctl.api.loaded_model import PathLike, optional_path
from cnnctl.api.warner import Warner
from cnnctl.backends.base import Backend
from cnnctl.config.source import read_config
from cnnctl.core.errors import InputError
from cnnctl.core.outputs import check_output_path, record_output
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.quantization import Quantizer, calibration_samples
from cnnctl.inference.spec import Model
from cnnctl.metrics.scores import Scores
from cnnctl.reporting.headline import headline_of
from cnnctl.runs.archive import read_archive
from cnnctl.runs.folder import CHECKPOINT, CONFIG, fold_name
from cnnctl.runs.model_file import MODEL_NAME, load_model, model_path, save_model
from cnnctl.runs.resume import as_it_began, resumed_run
from cnnctl.runs.setup import Setup, prepare
from cnnctl.tasks import task_of

OUTPUT_NAME = "model-int8.npz"
TOLERANCE = 0.05
"""The raw outputs may change by this share of their standard deviation."""
RMSE_TOLERANCE = 0.1
"""They may also change by at most this share of the RMSE, which that raises by 0.5%."""
TIMED_SAMPLES, TIMED_RUNS = 8, 3


def quantize(
    run: PathLike, out: PathLike | None = None, *, backend: str = "auto", threads: int | None = None
) -> dict[str, Any]:
    """Write the model of a run folder, or of a result of `train`, in 8 bits.

    It gives what `cnnctl quantize --json` prints. By default the file goes into the run folder.
    """
    engine = open_backend(backend, threads)
    return quantize_run(Path(run), optional_path(out), engine, Warner())


def quantize_run(
    run: Path, output: Path | None, backend: Backend, reporter: Reporter
) -> dict[str, Any]:
    """Round the model on its training samples, write it, and score and time both models."""
    if backend.name == "cuda":
        raise InputError("cuda cannot run a model in int8; use native", place="--backend")
    file = model_path(run)
    model, output = load_model(file), output or file.with_name(OUTPUT_NAME)
    check_output_path(output, ".npz")
    setup = _setup_of(file, reporter)
    data, network = setup.dataset, model.spec.network
    samples = calibration_samples(network, setup.plan.train)

    def scores(model: Model, split: Split) -> Scores:
        return task_of(model.spec).make_evaluator(model, backend).evaluate(split, reporter).scores

    splits = {"test": data.test, "validation": data.validation, "train": data.train}
    name, split = next((name, split) for name, split in splits.items() if split)
    before, tolerance = scores(model, split), TOLERANCE
    if "r2" in before:  # The test split must not guide the choice, so another is scored.
        r2 = scores(model, calibration_samples(network, data.validation or data.train))["r2"]
        tolerance = min(tolerance, RMSE_TOLERANCE * math.sqrt(max(0, 1 - r2)))
    rounded = Quantizer(model, samples, backend, reporter).within(tolerance)
    save_model(rounded.model, output)
    record_output(output)

    def facts(model: Model, found: Scores, path: Path) -> dict[str, float]:
        speed, value = _predict_ms(model, samples, backend), (found["clean"] or found)[key]
        return {key: value, "bytes": path.stat().st_size, "predict_ms": speed}

    key, small = headline_of(name, before).key, load_model(output)
    return {
        "output": output,
        "split": name,
        "score": key,
        "before": facts(model, before, file),
        "after": facts(small, scores(small, split), output),
        **{field: value for field, value in rounded._asdict().items() if field != "model"},
    }


def _setup_of(file: Path, reporter: Reporter) -> Setup:
    """Load a run's data again, split as it was."""
    checkpoint = file.with_name(CHECKPOINT)
    if file.name != MODEL_NAME or not (checkpoint.exists() and file.with_name(CONFIG).exists()):
        message = f"needs its run folder, whose {CHECKPOINT} and {CONFIG} lead to the training data"
        raise InputError(message, file=file)
    config, earlier = as_it_began(read_config(file.with_name(CONFIG)).config, checkpoint)
    if config.data and config.data.folds:  # The model that is kept has learnt from all folds.
        if not file.with_name(fold_name(0)).exists():
            raise InputError("is only one fold; name the run folder around it", file=file.parent)
        whole = config.data.model_copy(update={"folds": None, "train_rate": 1.0})
        config = config.model_copy(update={"data": whole})
    quiet = Reporter(progress_to=reporter)  # Training has given the notices about this data.
    setup = prepare(config, quiet, 0, earlier, resumed_run(checkpoint, checkpoint))
    saved = read_archive(checkpoint, with_arrays=False).meta["run"]
    if setup.dataset.fingerprint != saved["fingerprint"]:
        raise InputError("its data has changed since training; train again", file=file.parent)
    return setup


def _predict_ms(model: Model, samples: Split, backend: Backend) -> float:
    """Return the network's time for each sample of a batch, at best."""
    forward = ForwardPass(model, backend, shares_weights=True)
    batch, seconds = samples.take(slice(max(TIMED_SAMPLES, len(samples) // 4))), []
    for _ in range(1 + TIMED_RUNS):  # The first run also compiles.
        start = time.perf_counter()
        forward.run(batch)
        seconds.append(time.perf_counter() - start)
    return 1e3 * min(seconds) / len(batch)
