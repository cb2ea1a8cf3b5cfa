"""Running as one of several MPI ranks, so that a failure on any of them ends them all."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cnnctl.cli.failures import exit_code, report_failure
from cnnctl.core.errors import InputError
from cnnctl.core.ranks import Ranks
from cnnctl.training.interrupts import Interrupted
from cnnctl.training.mpi import Launch, MpiRanks, find_launch

# Most failures strike every rank. The others wait for the first to report it and end the job,
# and speak up in turn only if that does not happen.
PATIENCE_SECONDS = 2.0
TURN_SECONDS = 0.25
MAX_TURNS = 16
DRAIN_SECONDS = 0.1
"""The launcher gets this long to pass a message on, before it is told to kill all ranks."""
UNWIND_SECONDS = 1.0
"""After a signal, the other ranks get this long to remove their half-written files."""


@contextmanager
def joined_ranks() -> Iterator[Ranks]:
    """Yield the ranks of this job, which is a single one unless an MPI launcher started it."""
    launch = find_launch()
    if launch is None:
        yield Ranks()
        return
    ranks = _join(launch)
    try:
        yield ranks
    except Interrupted as agreed:
        code = report_failure(agreed) if ranks.leads else agreed.exit_code
        ranks.total(0)  # Wait for all, since some launchers kill the others when one exits.
        sys.exit(code)
    except BaseException as failure:
        try:
            if not ranks.leads:
                time.sleep(PATIENCE_SECONDS + TURN_SECONDS * min(ranks.rank, MAX_TURNS))
            report_failure(failure, "" if ranks.leads else f"Rank {ranks.rank}: ")
            time.sleep(UNWIND_SECONDS if isinstance(failure, KeyboardInterrupt) else DRAIN_SECONDS)
        finally:
            ranks.abort(exit_code(failure))


def _join(launch: Launch) -> MpiRanks:
    try:
        return MpiRanks(launch)
    except InputError as error:
        leave_to_first_rank(error.exit_code)
        raise


def leave_to_first_rank(code: int) -> None:
    """Exit silently on every rank but the first, which reports a fault that all of them have."""
    launch = find_launch()
    if launch and launch.rank:
        time.sleep(PATIENCE_SECONDS)
        sys.exit(code)
