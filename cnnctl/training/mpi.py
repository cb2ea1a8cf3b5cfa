"""Ranks under an MPI launcher. Only a process that a launcher started imports mpi4py."""

import os
import socket
import zlib
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cnnctl.backends.select import MAX_THREADS
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.extras import install_line
from cnnctl.core.machine import allowed_cores, physical_cores
from cnnctl.core.ranks import Ranks

# Each launcher's variables for the number of ranks and for this one. Slurm's SLURM_NTASKS will
# not do, since a batch script has it too, where a plain `cnnctl train` runs once. The last two
# may be left over from an `srun` that started the shell in which `mpiexec` then ran.
LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)


class Launch(NamedTuple):
    """What the launcher says of this process."""

    size: int
    rank: int


def find_launch() -> Launch | None:
    """Return the size and rank that a launcher has set, or None if this process is alone."""
    for size_name, rank_name in LAUNCHERS:
        size, rank = os.environ.get(size_name, ""), os.environ.get(rank_name, "")
        if size.isdecimal():
            return Launch(int(size), int(rank) if rank.isdecimal() else 0) if size != "1" else None
    return None


def binding_notice() -> str | None:
    """Return a warning if Open MPI leaves cores idle, as it binds each rank to one by default."""
    local = os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "")
    if not local.isdecimal():
        return None
    with suppress(OSError):  # A container may hide the launcher's process.
        own, offered = (len(allowed_cores(each)) for each in (0, os.getppid()))
        if (used := own * int(local)) <= offered - int(local):
            return (
                f"Open MPI has bound the ranks to {used} of this machine's {offered} cores; "
                "to use them all, give mpiexec --bind-to none."
            )
    return None


class MpiRanks(Ranks):
    """The ranks of an MPI job, whose collective operations go through mpi4py."""

    def __init__(self, launch: Launch) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise InputError(
                f"started as one of {launch.size} MPI ranks, but mpi4py cannot be loaded "
                f"({str(error).splitlines()[0]}); run {install_line('mpi')}, and "
                "`pip install mpich` too if this machine has no MPI library"
            ) from error
        self._world = MPI.COMM_WORLD
        self.rank, self.size = self._world.Get_rank(), self._world.Get_size()
        if self.size != launch.size:
            raise InputError(
                f"the launcher started {launch.size} ranks, but MPI sees {self.size}; use the "
                "mpiexec of the library that mpi4py loads, or give srun its --mpi option"
            )

    def sum(self, values: Array, room: Array | None = None) -> Array:
        result = np.empty_like(values) if room is None else room
        self._world.Allreduce(values, result)
        return result

    def total(self, *numbers: float) -> tuple[float, ...]:
        return tuple(self.sum(np.array(numbers, np.float64)).tolist())

    def gather(self, values: Array) -> Array:
        result = np.empty((self.size, *values.shape), values.dtype)
        self._world.Allgather(values, result)
        return result

    def cores(self) -> int:
        """Return this rank's share of the cores that it has in common with other ranks."""
        core_set = f"{socket.gethostname()} {sorted(allowed_cores())}"
        core_sets = self.gather(np.array([zlib.crc32(core_set.encode())]))
        share = physical_cores() // int((core_sets == core_sets[self.rank]).sum())
        return min(max(share, 1), MAX_THREADS)

    def abort(self, exit_code: int) -> None:
        """End every rank; one that merely exits would leave the others waiting."""
        self._world.Abort(exit_code)
