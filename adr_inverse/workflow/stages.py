"""The cache of a site's PDE work. Each stage is kept under all that it depends on, and nothing else."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from .. import cache
from ..arrays import Array
from ..case.fields import Mapped
from ..parallel import Team
from ..progress import stage
from ..site import Site

type Arrays = dict[str, Array]


class Stages:
    """A stage may depend on `flow`, `transport`, `sources` and `state`. `geometry` stands for the mesh."""

    def __init__(self, site: Site, team: Team, geometry: str | None) -> None:
        self.site, self.case, self.team, self.geometry = site, site.case, team, geometry

    def _coefficients(self, *keys: str) -> Any:
        """Those that begin so, by their values and not by the files that gave them."""
        return [
            (key, (given.scale, self.site.tables[key]) if isinstance(given, Mapped) else given)
            for key, given in self.case.coefficients().items()
            if key.startswith(keys)
        ]

    @cached_property
    def flow(self) -> Any:
        case, varying = self.case, self.case.coefficients()
        keys = {
            key: own
            for key, own in case.flow
            if key not in ("path", "scale") and f"flow.{key}" not in varying
        }
        sections = ("transport.thickness", "transport.area") * (case.flow.kind == "darcy")
        return (
            (self.geometry, self.site.degree if case.flow.viscous else None),
            keys,
            self._coefficients("flow", *sections),
            case.solver.linear,
            case.solver.petsc,
        )

    @cached_property
    def transport(self) -> Any:
        case, site = self.case, self.site
        assert case.time
        inlets = [(source.boundary, source.inlet) for source in case.sources.values() if source.boundary]
        values = {name: own.value for name, own in case.boundaries.items()}
        water = case.flow.scale, site.tables.get("flow"), site.lateral
        physics = water, self._coefficients("transport", "boundaries"), values, inlets
        numerics = site.degree, site.clock.nodes, case.time.scheme, case.solver
        places = site.sites.start, site.sites.end, site.sites.screened, site.pumped
        return self.flow, physics, numerics, (places, site.rows, case.sensors.operator == "pde")

    @cached_property
    def sources(self) -> Any:
        shapes = [
            (s.centre, s.width, s.region, s.boundary, s.footprint, self.case.strength(s))
            for s in self.case.sources.values()
        ]
        histories = [self.site.doses.get(f"sources.{name}.known") for name in self.case.sources]
        return self.transport, shapes, histories, self.state("known")

    def state(self, key: str) -> Any:
        initial = self.case.initial
        given = self.site.tables.get(f"initial.{key}", getattr(initial, key))
        return (given, initial.prior, self.case.inference.seed) if isinstance(given, str) else given

    def key(self, *parts: Any) -> str | None:
        """None for what is not to be cached."""
        return cache.fingerprint(*parts) if self.case.solver.cache else None

    def load(self, key: str | None) -> Arrays | None:
        return self.team.first(lambda: cache.load(key)) if key else None

    def store(self, key: str | None, arrays: Arrays) -> None:
        if key and self.team.rank == 0:
            cache.store(key, arrays)

    def result(self, name: str, depends_on: Any, compute: Callable[[], Arrays]) -> Arrays:
        key = self.key(name, depends_on)
        if (arrays := self.load(key)) is None:
            with stage(name):
                arrays = compute()
            self.store(key, arrays)
        return arrays
