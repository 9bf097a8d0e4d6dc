"""A site as a function of its uncertain numbers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..inference.emulator import Physics
from ..maps import Maps
from ..progress import stage
from ..site import Site
from .model import Model
from .reference import LearnedError


def physics_of(site: Site, model: Model, errors: list[str], learned: LearnedError | None) -> Physics:
    """`errors` are those of the transport that the model allows for."""
    case, correct = site.case, learned.correct if learned else lambda maps: maps
    serial = Model(model.site, model.team.alone()) if model.team.size > 1 else model
    # These solves are not worth caching.
    quick = case.replace({"solver.cache": False, "solver.tolerance": max(case.solver.tolerance, 1e-6)})

    def solved_at(scores: Array) -> Maps:
        own = serial.varied(quick.at(scores))
        return replace(
            own.maps(with_error=False), level=own.problem.level() if case.initial.known is None else None
        )

    def complete_at(scores: Array) -> Maps:
        own = model.varied(quick.at(scores))
        return correct(own.with_variants(own.maps(), errors))

    name = _sought_source(site)
    maps_at = _locator(site, name, serial, solved_at(np.zeros(len(case.uncertain())))) if name else solved_at
    return Physics(
        len(case.uncertain()),
        site.holds_sources,
        lambda scores: correct(maps_at(scores)),
        complete_at,
        bool(name),
    )


def _sought_source(site: Site) -> str | None:
    """The source whose position is all that is uncertain, if adjoint responses can locate it."""
    case = site.case
    owners = {case.uncertain_places().get(key, ("",))[0] for key in case.uncertain()}
    causal = case.time is not None and case.time.scheme != "galerkin" and not site.changes
    name = owners.pop() if len(owners) == 1 else ""
    return name if causal and name in case.sources and case.sources[name].known is None else None


def _locator(site: Site, name: str, serial: Model, nominal: Maps) -> Callable[[Array], Maps]:
    """The maps for any position of that source, with no solve."""
    from ..assembly.receptors import Receptors

    with stage("Computing the sensors' adjoint responses"):
        receptors = Receptors(serial.problem)
    first = nominal.sources.index(name) * len(nominal.nodes)

    def maps_at(scores: Array) -> Maps:
        source = serial.case.sources[name].model_copy(update={"centre": tuple(site.centres(scores)[name])})
        source_map = nominal.source_map.copy()
        source_map[:, first : first + len(nominal.nodes)] = receptors.source_map(name, source)
        return replace(nominal, source_map=source_map)

    return maps_at
