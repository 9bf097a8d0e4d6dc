"""A site's maps, stage by stage. Each stage is cached under all that it depends on, and nothing else."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import cache
from ..arrays import Array, Factored, apply_factored
from ..case import Case
from ..maps import Maps, pack, unpack
from ..parallel import Team
from ..progress import stage
from ..site import Site, sizes

if TYPE_CHECKING:
    from ..assembly.discretisation import Discretisation
    from ..pde.field_prior import SeenField
    from ..pde.space import Space

SNAPSHOTS = 11
MOST_ADJOINT_SITES = 100
LARGEST_CHECK = {1: 200_000, 2: 60_000, 3: 40_000}  # unknowns
type Arrays = dict[str, Array]


def error_shape(case: Case) -> str:
    """What the error factor assumes of the initial state's prior."""
    prior = case.initial.prior
    return f"gamma={prior.gamma}, delta={prior.delta}" if prior.gamma else f"length={prior.length}"


def _once[T](kept: dict[Any, Any], key: Any, make: Callable[[], T]) -> T:
    if key not in kept:
        kept[key] = make()
    return kept[key]


class Model:
    """`site.case` must hold plain numbers. DOLFINx is loaded only when a stage is not in the cache."""

    def __init__(self, site: Site, team: Team, shared: dict[Any, Any] | None = None) -> None:
        self.site, self.case, self.team = site, site.case, team
        self._shared = {} if shared is None else shared  # what models on one mesh have in common
        self._own: dict[Any, Any] = {}

    def varied(self, case: Case) -> "Model":
        return Model(replace(self.site, case=case), self.team, self._shared)

    def space(self, degree: int) -> "Space":
        from ..pde.space import Grid, Space

        return _once(
            self._shared,
            degree,
            lambda: Space(_once(self._shared, "grid", lambda: Grid(self.site.mesh, self.team)), degree),
        )

    def _discretise(self, extra_degree: int) -> "Discretisation":
        from ..assembly.discretisation import Discretisation

        assert self.case.domain is not None
        return Discretisation(
            self.site, self.space(self.case.domain.degree + extra_degree), self._solved_velocity
        )

    @cached_property
    def problem(self) -> "Discretisation":
        return self._discretise(0)

    @cached_property
    def _flow_key(self) -> Any:
        mesh, flow = self.site.mesh, self.case.flow
        geometry = _once(
            self._shared,
            "mesh",
            lambda: cache.fingerprint(mesh.origin, mesh.points, mesh.cells, mesh.boundaries, mesh.regions),
        )
        return (
            geometry,
            {key: value for key, value in flow if key not in ("path", "scale")},
            self.case.solver.linear,
            self.case.solver.petsc,
        )

    @cached_property
    def _transport_key(self) -> Any:
        case, site = self.case, self.site
        assert case.domain and case.time
        inlets = [(source.boundary, source.inlet) for source in case.sources.values() if source.boundary]
        physics = (
            case.domain.degree,
            case.flow.scale,
            site.tables.get("flow"),
            case.transport,
            case.boundaries,
            inlets,
        )
        reading = (site.sites.start, site.sites.end, site.rows, case.sensors.operator == "pde")
        return self._flow_key, physics, site.clock.nodes, case.time.scheme, reading, case.solver

    def _state_key(self, key: str) -> Any:
        initial = self.case.initial
        given = self.site.tables.get(f"initial.{key}", getattr(initial, key))
        return (given, initial.prior, self.case.inference.seed) if isinstance(given, str) else given

    @cached_property
    def _sources_key(self) -> Any:
        shapes = [
            (
                s.centre,
                s.width,
                s.region,
                s.boundary,
                s.footprint,
                s.strength,
                self.site.tables.get(f"sources.{name}.known"),
            )
            for name, s in self.case.sources.items()
        ]
        return self._transport_key, shapes, self._state_key("known")

    def _load(self, *parts: Any) -> tuple[str | None, Arrays | None]:
        key = cache.fingerprint(*parts) if self.case.solver.cache else None
        return key, self.team.first(lambda: cache.load(key)) if key else None

    def _cached(self, name: str, depends_on: Any, compute: Callable[[], Arrays]) -> Arrays:
        key, arrays = self._load(name, depends_on)
        if arrays is None:
            with stage(name):
                arrays = compute()
            if key and self.team.rank == 0:
                cache.store(key, arrays)
        return arrays

    @cached_property
    def _flow(self) -> Array:
        """Velocity components and pressure at all P2 nodes, for the latest flow on this mesh."""

        def compute() -> Arrays:
            from ..pde.flow import solve_flow

            space, mesh = self.space(2), self.site.mesh
            settings = self.problem.settings(
                sizes.flow_unknowns(len(mesh.points), mesh.dimension), sizes.LARGEST_DIRECT_FLOW
            )
            return {
                "flow": self.team.share(
                    space.gather(np.column_stack(solve_flow(space, self.case.flow, settings))[: space.size].T)
                )
            }

        key = cache.fingerprint(self._flow_key)
        if self._shared.get("flow", [None])[0] != key:
            self._shared["flow"] = key, self._cached("Solving the flow", self._flow_key, compute)["flow"]
        return self._shared["flow"][1]

    def _solved_velocity(self) -> tuple["Space", Array]:
        return self.space(2), self._flow[:-1, self.space(2).order_with_ghosts].T

    @cached_property
    def flow_fields(self) -> Arrays:
        """The velocity, and the pressure if there is one, at the vertices."""
        mesh, flow = self.site.mesh, self.case.flow
        if flow.solved:
            scale: Any = flow.scale
            return {
                "velocity": scale * self._flow[:-1, : len(mesh.points)].T,
                "pressure": self._flow[-1, : len(mesh.points)],
            }
        return self._cached(
            "Sampling the flow", self._transport_key, lambda: {"velocity": self.problem.mean_velocity()}
        )

    @cached_property
    def velocity_at_sites(self) -> Array:
        return self._cached(
            "Sampling the flow at the sensors",
            self._transport_key,
            lambda: {"at": self.problem.velocity_at_sites()},
        )["at"]

    @property
    def snapshots(self) -> Array:
        nodes = self.site.clock.nodes
        return nodes[np.unique(np.linspace(0, len(nodes) - 1, SNAPSHOTS).round().astype(int))]

    @property
    def columns(self) -> int:
        return len(self.site.unknown_sources) * len(self.site.clock.nodes)

    def _known_states(self, problem: "Discretisation") -> Array:
        return problem.state("known")[None][: int(any(self.team.everyone(problem.state("known").any())))]

    def sources(self, with_fields: bool) -> Arrays:
        """`readings` of each history node, then of each known input; with the fields that go with them."""
        pde = self.case.sensors.operator == "pde"

        def compute() -> Arrays:
            from ..assembly import pde_operator

            problem = self.problem
            drives, states, fields = problem.inputs[1], self._known_states(problem), []
            adjoint_pays = self.case.initial.known is None or len(self.site.rows) < self.columns
            if self.case.flow.changes and adjoint_pays and not with_fields:
                readings, blocks = problem.backward  # fewer sweeps, or needed in any case
                readings = np.hstack([readings, self._through(blocks, states)])
            else:
                response = problem.forward(drives, states, self.snapshots[: SNAPSHOTS * with_fields])
                readings, fields = response.readings, problem.at_vertices(response.fields)
            if pde:
                readings = np.pad(pde_operator.source_readings(problem), ((0, 0), (0, len(states))))
            return {"readings": readings, "inside": problem.shares_inside(), **pack("fields", fields)}

        with_fields = with_fields or (self.case.solver.cache and not self.case.flow.changes)  # they come free
        return _once(
            self._own,
            ("sources", with_fields),
            lambda: self._cached(
                "Computing the sources' responses", (self._sources_key, with_fields), compute
            ),
        )

    def _through(self, blocks: list[Factored], states: Array) -> Array:
        return sum(self.team.everyone(apply_factored(blocks, len(self.site.rows), states)))  # type: ignore[return-value]

    def gathered(self, blocks: list[Factored]) -> list[Factored]:
        return [replace(block, basis=self.problem.space.gather(block.basis)) for block in blocks]

    @cached_property
    def initial_map(self) -> list[Factored]:
        """This rank's columns of the map from the initial state."""
        space = self.problem.space
        if self.case.sensors.operator == "pde":
            return [
                Factored(
                    np.arange(len(self.site.rows)),
                    np.zeros((len(self.site.rows), 1)),
                    np.zeros((1, space.size)),
                )
            ]
        key, stored = self._load("initial map", self._transport_key)
        if stored is not None:
            return [replace(block, basis=block.basis[:, space.order]) for block in unpack("map", stored)]
        with stage("Computing the initial state's responses"):
            blocks = self.problem.initial_map()
        if key and 8 * space.total * sum(len(block.basis) for block in blocks) < cache.LARGEST_ENTRY:
            arrays = pack("map", self.gathered(blocks))
            if self.team.rank == 0:
                cache.store(key, arrays)
        return blocks

    @cached_property
    def seen_field(self) -> tuple["SeenField", Array]:
        """The initial state's prior as the readings see it, and the readings of a uniform state."""
        from ..pde.field_prior import SeenField

        blocks = self.initial_map
        del self.initial_map  # the blocks are used up below
        level = self._through(blocks, np.ones((1, self.problem.space.size)))[:, 0]
        self.problem.release_factors()
        return SeenField(self.problem.prior, blocks, len(self.site.rows)), level

    def _error(self) -> Arrays:
        def compute() -> Arrays:
            from ..assembly.initial_state import fluctuation_by_modes

            if len(self.site.sites) > MOST_ADJOINT_SITES and not self.case.initial.infer:
                level = self.problem.forward([], np.ones((1, self.problem.space.size)), np.zeros(0)).readings[
                    :, 0
                ]
                return {"level": level, "error_factor": fluctuation_by_modes(self.problem)}
            seen, level = self.seen_field
            if not self.case.initial.infer:
                del self.seen_field  # it may fill half of the memory
            return {"level": level, "error_factor": seen.factor}

        if self.case.initial.infer:  # the factor must be the one that the field is rebuilt from
            return compute()
        depends_on = (self._transport_key, error_shape(self.case), self.case.initial.prior.sd is None)
        return self._cached("Carrying the initial state's prior to the readings", depends_on, compute)

    def maps(self, with_fields: bool = False, with_error: bool = True) -> Maps:
        site, pde = self.site, self.case.sensors.operator == "pde"
        readings = self.sources(with_fields)["readings"]
        error: dict[str, Any] = {}
        if with_error and self.case.initial.known is None and not pde:
            error = {**_once(self._own, "error", self._error), "error_shape": error_shape(self.case)}
        return Maps(
            readings[:, : self.columns], site.sites.names[site.rows.site], site.rows.time, site.clock.nodes, tuple(site.unknown_sources),
            readings[:, self.columns :].sum(1), site.rows.window, float(not pde), **error,
        )  # fmt: skip

    def true_error(self, snapshots: Array | None = None) -> Arrays:
        """The `readings` and fields of the true initial state, less those of the known one."""
        times = np.zeros(0) if snapshots is None else snapshots

        def compute() -> Arrays:
            problem = self.problem
            response = problem.forward([], (problem.state("truth") - problem.state("known"))[None], times)
            return {
                "readings": response.readings[:, 0] * (self.case.sensors.operator != "pde"),
                **pack("fields", problem.at_vertices(response.fields)),
            }

        if self.case.initial.truth is None:
            return {"readings": np.zeros(len(self.site.rows))}
        depends_on = (self._transport_key, self._state_key("truth"), self._state_key("known"), times)
        return self._cached("Carrying the true initial state forward", depends_on, compute)

    def finer_readings(self) -> Array | None:
        """The sources' readings with elements of one degree more, if that is cheap."""
        assert self.case.domain is not None
        mesh = self.site.mesh
        size = sizes.unknowns(len(mesh.points), mesh.dimension, self.case.domain.degree + 1)
        if (
            size > LARGEST_CHECK[mesh.dimension]
            or self.case.flow.changes
            or self.case.sensors.operator == "pde"
        ):
            return None

        def compute() -> Arrays:
            rough = self.varied(
                self.case.replace({"solver.tolerance": max(self.case.solver.tolerance, 1e-4)})
            )._discretise(1)
            return {
                "readings": rough.forward(rough.inputs[1], self._known_states(rough), np.zeros(0)).readings
            }

        return self._cached("Estimating the discretisation error", self._sources_key, compute)["readings"]
