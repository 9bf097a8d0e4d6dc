"""The ranks and threads that a job runs on."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from threadpoolctl import threadpool_limits

from .. import THREADS_CHOSEN_BY_USER
from ..maps import Maps
from ..parallel import Team

WORTH_THREADS = 1e10  # readings × columns²


@contextlib.contextmanager
def job(comm: Any) -> Iterator[Team]:
    """A guarded team on one thread each, even if NumPy was loaded before this package set that default."""
    team = Team(comm)
    with team.guard(), threadpool_limits(None if THREADS_CHOSEN_BY_USER else 1):
        yield team


def dense_work(team: Team, maps: Maps) -> Any:
    """Let large dense algebra use the cores that a serial job leaves idle."""
    columns = maps.source_map.shape[1] + (0 if maps.error_factor is None else maps.error_factor.shape[1])
    if THREADS_CHOSEN_BY_USER or team.size > 1 or len(maps.time) * columns**2 < WORTH_THREADS:
        return contextlib.nullcontext()
    return threadpool_limits(min(len(os.sched_getaffinity(0)), 8))
