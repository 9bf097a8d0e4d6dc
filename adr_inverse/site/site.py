"""Everything that a job knows before it solves anything."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..case import Case
from ..case.clock import Clock
from ..case.fields import Uncertain
from ..case.inputs import Rows, Sites
from ..case.plane import Plane
from ..case.readings import Measured
from ..case.sections import Domain
from ..case.series import History
from ..maps import Maps
from ..meshing.mesh import Mesh
from .coefficients import per_cell
from .geometry import holds
from .modflow import Aquifer
from .stencil import Stencil
from .water import PerCell
from .weather import Weather


@dataclass(frozen=True)
class Site:
    """`rows` are the readings, followed by `predicted` rows that are only to be predicted.

    `tables` holds what the case's other tables gave, by key: histories at the time nodes, fields at the
    mesh's vertices, and coefficients in its cells. `doses` are the histories whole. `case` has its positions
    in the `plane`, if there is one, and `given` is the case as the user wrote it. A site has either a `mesh`
    or the user's own `maps`.
    """

    case: Case
    clock: Clock
    sites: Sites
    rows: Rows
    domain: Mesh | None = None
    maps: Maps | None = None
    measured: Measured | None = None
    predicted: int = 0
    placed: int = 0
    """How many of `sites` hold a sensor. The rest are candidates, or places to predict at."""
    aquifer: Aquifer | None = None
    weather: Weather | None = None
    """Over open ground, where the mesh is only a plan of the site."""
    set_aside: dict[str, int] = field(default_factory=dict)
    """How many readings the wind does not explain, by cause."""
    changes: bool = False
    """Whether the flow changes in time."""
    variation: float | None = None
    """For a flux: the sum of its changes over the run, as a multiple of its size."""
    lateral: bool = False
    """Whether water joins and leaves where a given velocity diverges."""
    pumped: Array | None = None
    """For each cell, a label of the well that draws on it, or −1."""
    stencil: Stencil | None = None
    spikes: pd.DataFrame | None = None
    """Readings that were left out of their means: row, sensor, time, value, residual."""
    tables: dict[str, Any] = field(default_factory=dict)
    doses: dict[str, History] = field(default_factory=dict)
    plane: Plane | None = None
    given: Case | None = None
    travel: dict[str, dict[str, float]] = field(default_factory=dict)
    """About how long a release takes from each source to each sensor; NaN upstream."""
    mixing_time: float = 0.0
    """In which dispersion carries as far as the flow does."""
    files: tuple[Path, ...] = ()
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def mesh(self) -> Mesh:
        assert self.domain is not None
        return self.domain

    @property
    def dimension(self) -> int:
        return 3 if self.weather else self.mesh.dimension

    @property
    def degree(self) -> int:
        return (self.aquifer or self.case.domain or Domain()).degree

    def nominal(self) -> "Site":
        """With each uncertain number at its prior's median."""
        return replace(self, case=self.case.nominal())

    def with_nodes(self, nodes: Array) -> "Site":
        """With its histories and its periods of release at these nodes."""
        clock, case = replace(self.clock, nodes=nodes), self.case
        tables = {key: dose.at(nodes) for key, dose in self.doses.items()}
        periods = {f"sources.{name}.on": source.on for name, source in case.sources.items()}
        for key, on in (periods | {"search.on": case.search.on if case.search else None}).items():
            tables |= {key: clock.shares(on, f"{case.file or 'case'}: {key}")} if on else {}
        return replace(self, clock=clock, tables=self.tables | tables)

    def in_steps(self, steps: int) -> "Site":
        nodes = self.clock.nodes
        return (
            self if steps == len(nodes) - 1 else self.with_nodes(np.linspace(nodes[0], nodes[-1], steps + 1))
        )

    def during(self, nodes: slice) -> "Site":
        """For solves over some of its nodes. A later start is from rest, which the sensors soon forget."""
        clock = replace(self.clock, nodes=self.clock.nodes[nodes])
        later = {"initial": {"known": 0.0}} if nodes.start else {}
        tables = {key: own for key, own in self.tables.items() if not (later and key.startswith("initial."))}
        return replace(
            self,
            case=self.case.replace(later | {"solver.cache": False}),
            clock=clock,
            tables=tables | {key: tables[key][nodes] for key in self.doses},
            variation=self.variation and self.variation * len(clock.nodes) / len(self.clock.nodes),
        )

    def coefficient(self, key: str) -> PerCell:
        """One of the case's `coefficients`, which must hold plain numbers. Zero if it is not given."""
        return per_cell(self.case, key, self.mesh, self.tables)

    @property
    def capacity(self) -> PerCell:
        """The water in a unit of the mesh, by the case's [transport]."""
        return math.prod(self.coefficient(f"transport.{key}") for key in ("porosity", "thickness", "area"))

    @property
    def unknown_sources(self) -> list[str]:
        if self.maps is not None:
            return list(self.maps.sources)
        return [name for name, source in self.case.sources.items() if source.known is None]

    @property
    def sources_in_order(self) -> list[str]:
        """The order of the maps' columns: the unknown sources, then the known ones."""
        return sorted(self.case.sources, key=lambda name: self.case.sources[name].known is not None)

    @cached_property
    def _places(self) -> list[tuple[int, Uncertain, str, int]]:
        places = self.case.uncertain_places()
        return [
            (at, prior, *places[key])
            for at, (key, prior) in enumerate(self.case.uncertain().items())
            if key in places
        ]

    def centres(self, scores: Array) -> dict[str, list[float]]:
        """The sources' uncertain centres, at these scores of the uncertain numbers."""
        found: dict[str, Any] = {}
        for at, prior, name, axis in self._places:
            found.setdefault(name, list(self.case.sources[name].centre or ()))[axis] = prior.at(scores[at])
        return found

    def holds_sources(self, scores: Array) -> bool:
        centres = list(self.centres(scores).values())
        return not centres or bool(self.holds(np.array(centres)).all())

    def holds(self, points: Array) -> Array:
        return points[:, 2] >= 0 if self.weather else holds(self.mesh, points)

    def truth(self) -> Array | None:
        """The true histories, end to end, if every unknown source has one."""
        found = [self.tables.get(f"sources.{name}.truth") for name in self.unknown_sources]
        return None if any(history is None for history in found) else np.concatenate([np.zeros(0), *found])
