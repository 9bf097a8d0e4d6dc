"""How every job starts: its ranks, its threads and its checked input."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from threadpoolctl import threadpool_limits

from .. import THREADS_CHOSEN_BY_USER
from ..case import Case
from ..maps import Maps
from ..parallel import Team
from ..site import Site, prepare
from .costs import Costs
from .plan import Plan, needs_plan

WORTH_THREADS = 1e10  # readings × columns²


@contextlib.contextmanager
def job(comm: Any) -> Iterator[Team]:
    """A guarded team on one thread each, even if NumPy was loaded before this package set that default."""
    team = Team(comm)
    with team.guard(), threadpool_limits(None if THREADS_CHOSEN_BY_USER else 1):
        yield team


def checked_site(
    case: Case | str | os.PathLike[str], name: str, team: Team, maps: Maps | None = None
) -> Site:
    """The site for the job `name`, with the part of its input checked that only PETSc can judge."""
    site = prepare(case, name, team, maps)
    # Until a long record's responses have been timed, only the least that it could need is known.
    least = (
        Plan(min(len(site.clock.nodes) - 1, 100), bins=100) if name == "run" and needs_plan(site) else None
    )
    team.first(lambda: Costs.of(site, name, least).require(site))
    if site.case.solver.petsc and site.maps is None:
        from ..pde.trial import require_known_options

        require_known_options(site.case, team)
    return site


def dense_work(team: Team, maps: Maps, exact: bool) -> Any:
    """Let the large dense algebra of an `exact` posterior use the cores that a serial job leaves idle."""
    columns = maps.source_map.shape[1] + (0 if maps.error_factor is None else maps.error_factor.shape[1])
    if THREADS_CHOSEN_BY_USER or team.size > 1 or not exact or len(maps.time) * columns**2 < WORTH_THREADS:
        return contextlib.nullcontext()
    return threadpool_limits(min(len(os.sched_getaffinity(0)), 8))
