"""Training under a real mpiexec. Skipped without mpi4py and a launcher."""

import importlib.util
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from cnnctl.core.machine import physical_cores
from cnnctl.training.mpi import LAUNCHERS, binding_notice, find_launch
from tests.pretrained import write_timm_folder
from tests.project import (
    ALTERNATE,
    AUGMENT,
    DROPOUT_NET,
    EAGER_SAVER,
    NORM_NET,
    WHITE_NET,
    arrays,
    assert_same_run,
    blobs,
    flat,
    log,
    meta,
    pictures,
    wait_for,
)
from tests.scenes import write_config, write_scenes

MPIEXEC = (
    os.environ.get("MPIEXEC")
    or shutil.which("mpiexec", path=Path(sys.executable).parent)
    or shutil.which("mpiexec")
)
# Open MPI 4 and 5 otherwise refuse root, and more ranks than cores.
LENIENCE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs mpi4py and mpiexec"
)

TRAIN = ("train", "net.json", "--out", "run")
SGD = {"type": "sgd", "learning_rate": 0.01, "momentum": 0.9}
CHECKPOINT = Path("run/checkpoint.npz")
# Each rank leaves its process number in a file. Rank 1 may work in a folder of its own.
RANK = f"""
import os, pathlib
from cnnctl.training.mpi import find_launch
rank = find_launch().rank
pathlib.Path(f"pid-{{rank}}").write_text(str(os.getpid()))
if rank == 1 and os.path.isdir("elsewhere"):
    os.chdir("elsewhere")
{EAGER_SAVER}
"""
# Each rank notes how many samples it gave the frozen layers, and has a cache of its own.
COUNTING_RANK = f"""
import os
from cnnctl.inference import forward
from cnnctl.training.solvers import ridge_regression
def counting(self, outputs, positions, split, reporter, run=forward.ForwardPass._fill):
    with open(f"computed-{{rank}}", "a") as file:
        print(len(positions), file=file)
    run(self, outputs, positions, split, reporter)
forward.ForwardPass._fill, forward.VALUES_SENT_AT_ONCE = counting, 1000
ridge_regression.CHUNK = 16
from cnnctl.training.mpi import find_launch
os.environ["XDG_CACHE_HOME"] = os.path.abspath(f"cache-{{find_launch().rank}}")
{RANK}
"""
# Each rank stays in the midst of writing a file, and rank 1 is slow to leave.
WRITING_RANK = f"""
import pathlib, time, cnnctl.api.train
from cnnctl.core.files import replace_atomically
def write(*arguments, **options):
    with replace_atomically(pathlib.Path(f"cache-{{rank}}")):
        try:
            pathlib.Path(f"writing-{{rank}}").touch()
            time.sleep(60)
        finally:
            time.sleep(0.3 * rank)
cnnctl.api.train.prepare = write
{RANK}
"""


@pytest.fixture
def launch(project):
    started = []

    def launch(ranks, *arguments, script=RANK):
        launcher = (MPIEXEC, "-n", str(ranks))
        started.append(
            project.start(*arguments, launcher=launcher, script=script, environment=LENIENCE)
        )
        return started[-1]

    yield launch
    for process in started:
        process.terminate()


def stderr():
    return Path("err.txt").read_text()


def assert_close_runs(first, second):
    wanted = arrays(f"{second}/model.npz")
    for name, array in arrays(f"{first}/model.npz").items():
        np.testing.assert_allclose(array, wanted[name], atol=1e-4, rtol=0)
    for row, other in zip(log(first), log(second), strict=True):
        assert row == pytest.approx(other, abs=1e-4)


@needs_mpi
def test_ranks_agree_under_muon_an_average_and_alternating_flips(project, launch):
    data = {"augment": [ALTERNATE]}
    project.config(pictures(), WHITE_NET, data=data, optimizer="muon", average=0.7, epochs=2)
    project.train(out="alone")
    assert launch(2, *TRAIN).wait(60) == 0
    assert_close_runs("run", "alone")


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_train_the_model_that_one_process_does(project, launch, ranks):
    # Of 33 samples in batches of 16, the shares are unequal and the last ones empty.
    data = {"augment": AUGMENT, "train_rate": 0.74, "validation_rate": 0.1, "positive": 1}
    project.config(pictures(), DROPOUT_NET, data=data, optimizer=SGD, clip_norm=2, epochs=2)
    alone = project.train("training.threshold.recall=1", out="alone")
    assert alone["train"]["samples"] == 33
    assert launch(ranks, *TRAIN, "--json", "--set=training.threshold.recall=1").wait(60) == 0
    result = json.loads(Path("out.txt").read_text())
    assert_close_runs("run", "alone")
    for key in ("train", "validation", "test", "threshold"):
        assert flat(result[key]) == pytest.approx(flat(alone[key]), abs=1e-4)
    assert result["ranks"] == ranks and result["threads"] == max(1, physical_cores() // ranks)
    assert stderr().count("epoch 1/2") == 1


@needs_mpi
def test_ranks_fill_the_bank_that_one_process_does(project, launch):
    layers = [{"type": "layer_norm"}, {"type": "nearest", "size": 300}]
    project.config((np.random.default_rng(0).normal(size=(60, 11, 6)), None), layers, "anomaly")
    alone = project.train("network.input=[11,6]", out="alone")
    assert launch(2, *TRAIN, "--json", "--set=network.input=[11,6]").wait(60) == 0
    assert_close_runs("run", "alone")
    assert flat(json.loads(Path("out.txt").read_text())["test"]) == pytest.approx(
        flat(alone["test"])
    )


@needs_mpi
@pytest.mark.parametrize("solver", ["gradient", "ridge"])
def test_ranks_calibrate_as_one_process_does(project, launch, solver):
    project.config(blobs(spread=1), data={"validation_rate": 0.3}, optimizer=SGD, solver=solver)
    project.train(out="alone")
    assert launch(2, *TRAIN).wait(60) == 0
    assert_close_runs("run", "alone")


@needs_mpi
@pytest.mark.parametrize(("solver", "ranks"), [("gradient", 2), ("ridge", 3)])
def test_ranks_divide_the_samples_whose_features_are_not_cached(project, launch, solver, ranks):
    x = np.random.default_rng(0).integers(0, 256, (24, 32, 32, 3), np.uint8)
    network = {"pretrained": write_timm_folder("mobile", side=32), "features": ["blocks.2"]}
    training = {"solver": solver} | ({"optimizer": SGD, "epochs": 2} if solver != "ridge" else {})
    config = {"data": {"train": "data.npz", "train_rate": 1}, "network": network}
    Path("net.json").write_text(json.dumps(config | {"training": training}))

    def computed(name):
        np.savez("data.npz", x=x, y=np.arange(24) % 2)
        project.train(out=f"{name}-alone")
        assert launch(ranks, *TRAIN[:-1], name, script=COUNTING_RANK).wait(60) == 0
        assert_close_runs(name, f"{name}-alone")
        return sorted(
            int(n) for path in Path().glob("computed-*") for n in path.read_text().split()
        )

    assert computed("first") == [24 // ranks] * ranks
    x[5] = 255 - x[5]
    assert computed("changed") == [1] + [24 // ranks] * ranks


@needs_mpi
def test_ranks_share_the_products_of_more_samples_than_features(project, launch):
    project.config(blobs(spread=1), solver="ridge")
    project.train(out="alone")
    assert launch(2, *TRAIN, script=COUNTING_RANK).wait(60) == 0
    assert_close_runs("run", "alone")


@needs_mpi
def test_a_killed_rank_ends_the_job_and_the_run_resumes_on_fewer_ranks(project, launch):
    project.config(pictures(), DROPOUT_NET, optimizer=SGD, epochs=100_000)
    job = launch(2, *TRAIN)
    wait_for(CHECKPOINT.exists)
    os.kill(int(Path("pid-1").read_text()), signal.SIGKILL)
    assert job.wait(10) != 0
    step = meta(CHECKPOINT)["run"]["step"]
    process = project.start(*TRAIN, "--resume")
    wait_for(lambda: meta(CHECKPOINT)["run"]["step"] > step)
    process.terminate()
    assert process.wait(60) == 143
    project.train(f"training.iterations={log()[-1]['step']:.0f}", out="unbroken")
    assert_close_runs("run", "unbroken")


@needs_mpi
def test_a_signal_to_one_rank_stops_all_and_batch_norm_resumes_exactly(project, launch):
    project.config(pictures(), NORM_NET, optimizer=SGD, iterations=1_000_000)
    job = launch(2, *TRAIN)
    wait_for(CHECKPOINT.exists)
    os.kill(int(Path("pid-1").read_text()), signal.SIGTERM)
    assert job.wait(60) == 143 and stderr().count("Stopped after step") == 1
    assert meta(CHECKPOINT)["run"]["step"] == log()[-1]["step"]

    project.config(pictures(), NORM_NET, optimizer=SGD, iterations=4)
    assert launch(2, "train", "net.json", "--out", "parts").wait(60) == 0
    with np.load("parts/checkpoint.npz") as saved:
        first, second = saved["rank_states"][:, :4]
        assert not np.allclose(first, second)
        mean = saved["layers.0.batch_norm.running_mean"]
        np.testing.assert_allclose(mean, (first + second) / 2, rtol=1e-6)
    longer = ("train", "net.json", "--set", "training.iterations=101", "--out")
    assert launch(2, *longer, "parts", "--resume").wait(60) == 0
    assert launch(2, *longer, "whole").wait(60) == 0
    assert_same_run("parts", "whole")


@needs_mpi
def test_sigterm_before_training_leaves_no_partial_file_on_any_rank(project, launch):
    project.config()
    job = launch(2, *TRAIN, script=WRITING_RANK)
    wait_for(lambda: len(list(Path().glob("writing-*"))) == 2)
    for path in Path().glob("pid-*"):
        os.kill(int(path.read_text()), signal.SIGTERM)
    assert job.wait(30) == 143 and not any(Path().glob("*.partial"))


@needs_mpi
@pytest.mark.parametrize("mistake", ["--set=training.epoch=1", "--epochs=1"])
def test_a_fault_on_every_rank_is_one_message(project, launch, mistake):
    project.config()
    assert launch(2, *TRAIN, mistake).wait(60) == 2
    assert stderr().count("Error:") == 1 and "Traceback" not in stderr()


@needs_mpi
def test_a_rank_without_the_data_or_with_other_data_ends_the_job(project, launch):
    project.config()
    Path("elsewhere").mkdir()
    shutil.copy("net.json", "elsewhere")
    assert launch(2, *TRAIN).wait(60) == 2
    assert stderr().count("Error:") == 1 and "Rank 1: Error:" in stderr()
    x, y = blobs(seed=1)
    np.savez("elsewhere/data.npz", x=x, y=y)
    assert launch(2, *TRAIN).wait(60) == 2
    assert stderr().count("Error:") == 1 and "rank 1 and rank 0 differ in their data" in stderr()
    assert not Path("run").exists()


def test_a_launcher_without_mpi4py_says_what_to_install(project, monkeypatch):
    project.config()
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert project.train(out="in a batch script")["ranks"] == 1
    monkeypatch.setenv("PMI_SIZE", "4")
    assert 'pip install "cnnctl[mpi]"' in project.refusal(*TRAIN)
    assert not Path("run").exists()


SRUN = {"SLURM_NTASKS": 8, "SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 3}
SHELL_OF_SRUN = {"SLURM_STEP_NUM_TASKS": 1, "SLURM_PROCID": 0, "PMI_SIZE": 1, "PMI_RANK": 0}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SLURM_NTASKS": 8, "SLURM_PROCID": 0}, None),
        (SRUN, (4, 3)),
        (SRUN | {"PMI_SIZE": 6, "PMI_RANK": 5}, (6, 5)),
        (SHELL_OF_SRUN, None),
        (SHELL_OF_SRUN | {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_RANK": 1}, (2, 1)),
    ],
)
def test_the_innermost_launcher_is_believed(monkeypatch, variables, expected):
    for size, _ in LAUNCHERS:
        monkeypatch.delenv(size, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert find_launch() == expected


@pytest.mark.parametrize(
    ("ranks", "each", "is_told"), [(1, 1, True), (2, 2, True), (2, 16, False), (9, 1, False)]
)
def test_ranks_that_open_mpi_binds_to_few_cores_say_so(monkeypatch, ranks, each, is_told):
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", str(ranks))
    monkeypatch.setattr("os.getppid", lambda: 1)
    monkeypatch.setattr(
        "os.sched_getaffinity", lambda process: range(16 if process else each), raising=False
    )
    assert ("--bind-to none" in (binding_notice() or "")) == is_told


@needs_mpi
def test_ranks_segment_as_one_process_does(project, launch):
    write_scenes()
    write_config(data={"augment": AUGMENT}, optimizer=SGD, epochs=2)
    alone = project.train(out="alone")
    assert launch(2, *TRAIN, "--json").wait(60) == 0
    assert_close_runs("run", "alone")
    result = json.loads(Path("out.txt").read_text())
    assert result["test"]["mean_iou"] == pytest.approx(alone["test"]["mean_iou"], abs=1e-3)
