"""Let large dense algebra use the cores that a serial job leaves idle."""

import contextlib
import os
from typing import Any

from .. import THREADS_CHOSEN_BY_USER
from ..maps import Maps
from ..parallel import Team

WORTH_THREADS = 1e10  # readings × columns²


def dense_work(team: Team, maps: Maps) -> Any:
    columns = maps.source_map.shape[1] + (0 if maps.error_factor is None else maps.error_factor.shape[1])
    if THREADS_CHOSEN_BY_USER or team.size > 1 or len(maps.time) * columns**2 < WORTH_THREADS:
        return contextlib.nullcontext()
    from threadpoolctl import threadpool_limits

    return threadpool_limits(min(len(os.sched_getaffinity(0)), 8))
