"""Limits read from made-up trees of files, laid out as Linux documents them."""

import threading
from types import SimpleNamespace

import pytest

from cnnctl.backends.select import select_backend
from cnnctl.core import machine
from cnnctl.core.machine import usable_cores, usable_memory
from cnnctl.core.parallel import map_ahead, worker_count

UNLIMITED = 2**63 - 4096
JOB = "slurm/uid_7/job_42"


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """Gives the cores and memory of a process on a machine of 64 cores and 1,000,000 bytes."""
    monkeypatch.setattr(machine, "PROCESS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1_000_000))

    def limits(groups, mounts, files):
        lines = ["21 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"] + [
            f"30 21 0:26 {top} {tmp_path}/{folder} rw,nosuid shared:4 - {kind} cgroup rw,{options}"
            for top, folder, kind, options in mounts
        ]
        texts = {"cgroup": "\n".join(groups), "mountinfo": "\n".join(lines)} | files
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return usable_cores(), usable_memory()

    return limits


def test_version_2_takes_the_tightest_limit_of_any_ancestor(limits):
    files = {
        "all/slurm/cpu.max": "250000 100000",
        "all/slurm/memory.max": 9000,
        f"all/{JOB}/cpu.max": "400000 50000",
        f"all/{JOB}/memory.max": 5000,
        f"all/{JOB}/step:0/cpu.max": "max 100000",
        f"all/{JOB}/step:0/memory.max": "max",
        "all/slurm/uid_7/job_43/memory.max": 1,
    }
    assert limits([f"0::/{JOB}/step:0"], [("/", "all", "cgroup2", "nsdelegate")], files) == (
        3,
        5000,
    )


def test_version_1_has_a_hierarchy_for_each_controller(limits):
    groups = [
        f"5:memory:/{JOB}/step_0",
        "4:cpuset:/other",
        "3:cpu,cpuacct:/a.slice/b.scope",
        "0::/",
    ]
    mounts = [
        ("/", "memory", "cgroup", "memory"),
        ("/", "cpuset", "cgroup", "cpuset"),
        ("/", "cpu,cpuacct", "cgroup", "cpu,cpuacct"),
        ("/", "unified", "cgroup2", "nsdelegate"),
    ]
    files = {
        "memory/memory.limit_in_bytes": UNLIMITED,
        f"memory/{JOB}/memory.limit_in_bytes": 7000,
        f"memory/{JOB}/step_0/memory.limit_in_bytes": UNLIMITED,
    }
    for group, quota in {"": -1, "a.slice": 50000, "a.slice/b.scope": -1}.items():
        files[f"cpu,cpuacct/{group}/cpu.cfs_quota_us"] = quota
        files[f"cpu,cpuacct/{group}/cpu.cfs_period_us"] = 100000
    assert limits(groups, mounts, files) == (1, 7000)


@pytest.mark.parametrize(
    ("group", "top", "memory"),
    [
        ("/", "/", 6000),
        ("/docker/abc", "/docker/abc", 6000),
        ("/docker/abc/inner", "/docker/abc", 4000),
        (r"/my\x2dpod/inner", r"/my\134x2dpod", 4000),
        ("/elsewhere", "/docker/abc", 1_000_000),
        ("/../elsewhere", "/", 1_000_000),
    ],
)
def test_a_container_sees_its_own_group_at_the_top(limits, group, top, memory):
    files = {"the top/memory.max": 6000, "the top/inner/memory.max": 4000}
    mount = (top, r"the\040top", "cgroup2", "nsdelegate")
    assert limits([f"0::{group}"], [mount], files) == (64, memory)


def test_a_system_without_control_groups_has_the_whole_machine(limits):
    assert (usable_cores(), usable_memory()) == (64, 1_000_000)


def test_the_default_is_a_thread_for_each_physical_core(limits, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "PROCESSORS", tmp_path)
    monkeypatch.setattr("sys.platform", "linux")
    # The first 48 hardware threads are pairs, as on Intel's hybrid processors.
    siblings = {
        f"cpu{core}/topology/thread_siblings_list": f"{core & ~1}-{core | 1}" if core < 48 else core
        for core in range(64)
    }
    limits(["0::/"], [], siblings)
    assert select_backend().threads == 24 + 16


def test_workers_obey_the_threads_that_were_asked_for(limits):
    select_backend(threads=1)
    assert set(map_ahead(lambda _: threading.get_ident(), range(9))) == {threading.get_ident()}
    select_backend(threads=3)
    assert worker_count() == 3
    select_backend()
    assert worker_count() == 32
