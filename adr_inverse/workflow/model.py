"""A site's maps, stage by stage."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import cache
from ..arrays import Array, Factored
from ..case import Case
from ..inference.errors import DISPERSION, SPEED
from ..maps import VARIANTS, Maps, pack, unpack
from ..parallel import Team
from ..progress import stage
from ..site import Site, sizes
from .stages import Arrays, Stages

if TYPE_CHECKING:
    from ..assembly.discretisation import Discretisation
    from ..pde.field_prior import SeenField
    from ..pde.space import Space

SNAPSHOTS = 11
MOST_ADJOINT_SITES = 100
LARGEST_KEPT_MAP = 32 << 20  # bytes of an initial map; a larger one costs every first run time and memory
SMOOTH_SLACK = 1000.0  # times the tolerance: a smooth state reads far better than a sweep has its whole field
FEW_SOURCES = 3
CHECK_TOLERANCE = 1e-4
CHECK_PACE = 4.0  # times the usual length of a changing flow's steps
LARGEST_CHECK = {1: 200_000, 2: 60_000, 3: 40_000}  # unknowns, for a few sources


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
        self._origin: Model | None = None

    def varied(self, case: Case) -> "Model":
        other = type(self)(replace(self.site, case=case), self.team, self._shared)
        other._origin = self._origin or self
        return other

    def on(self, site: Site) -> "Model":
        """Of the same place, at other times."""
        return type(self)(site.nominal(), self.team, self._shared)

    def space(self, degree: int) -> "Space":
        from ..pde.space import Grid, Space

        return _once(
            self._shared,
            degree,
            lambda: Space(_once(self._shared, "grid", lambda: Grid(self.site.mesh, self.team)), degree),
        )

    def _discretise(
        self, extra_degree: int = 0, factors: tuple[float, float] = (1.0, 1.0), pace: float = 1.0
    ) -> "Discretisation":
        from ..assembly.discretisation import Discretisation
        from ..assembly.following import following

        def follow(grid: Any) -> Any:
            origin = self._origin or self  # varied models share its steps, so that their maps vary smoothly
            return following(grid, origin.site, origin.problem.current.top_speed, pace)

        space = self.space(self.site.degree + extra_degree)
        return Discretisation(self.site, space, self._solved_flow, follow, factors)

    @cached_property
    def problem(self) -> "Discretisation":
        return self._discretise()

    @cached_property
    def stages(self) -> Stages:
        mesh = self.site.mesh
        parts = mesh.origin, mesh.points, mesh.cells, mesh.boundaries, mesh.regions
        return Stages(self.site, self.team, _once(self._shared, "mesh", lambda: cache.fingerprint(*parts)))

    @cached_property
    def _flow(self) -> Arrays:
        """A flow that takes a solve. The latest on this mesh is kept."""
        mesh = self.site.mesh

        def viscous() -> Arrays:
            from ..assembly.viscous import viscous_flow

            settings = partial(self.problem.settings, largest=sizes.LARGEST_DIRECT_FLOW)
            return viscous_flow(self.site, self.space(2), settings)

        def darcy() -> Arrays:
            from ..assembly.current import darcy_flow

            settings = self.problem.settings(mesh.cells.size / 2, sizes.LARGEST_DIRECT_PRIOR)
            return darcy_flow(self.site, self.problem.grid, settings)

        key = cache.fingerprint(self.stages.flow)
        if self._shared.get("flow", [None])[0] != key:
            solve = viscous if self.case.flow.viscous else darcy
            self._shared["flow"] = key, self.stages.result("Solving the flow", self.stages.flow, solve)
        return self._shared["flow"][1]

    def _solved_flow(self) -> dict[str, Any]:
        return self._flow | ({"space": self.space(2)} if self.case.flow.viscous else {})

    @cached_property
    def flow_fields(self) -> Arrays:
        """The velocity at the vertices, with the pressure or the head if that was solved for."""
        mesh, flow = self.site.mesh, self.case.flow
        if flow.viscous:
            scale: Any = flow.scale
            values = self._flow["flow"][:, : len(mesh.points)]
            return {"velocity": scale * values[:-1].T, "pressure": values[-1]}
        heads = {"head": mesh.at_vertices(self._flow["head"])[:, 0]} if flow.kind == "darcy" else {}
        return heads | self.stages.result(
            "Sampling the flow", self.stages.transport, lambda: {"velocity": self.problem.mean_velocity()}
        )

    @cached_property
    def velocity_at_sites(self) -> Array:
        return self.stages.result(
            "Sampling the flow at the sensors",
            self.stages.transport,
            lambda: {"at": self.problem.velocity_at_sites()},
        )["at"]

    @property
    def snapshots(self) -> Array:
        nodes = self.site.clock.nodes
        return nodes[np.unique(np.linspace(0, len(nodes) - 1, SNAPSHOTS).round().astype(int))]

    @property
    def columns(self) -> int:
        return len(self.site.unknown_sources) * len(self.site.clock.nodes)

    @property
    def _hides_state(self) -> bool:
        """Whether the readings are those of the PDE operator, which no initial state reaches."""
        return self.case.sensors.operator == "pde"

    def _known_states(self, problem: "Discretisation") -> Array:
        return problem.state("known")[None][: int(any(self.team.everyone(problem.state("known").any())))]

    def _responses(self, problem: "Discretisation", with_fields: bool) -> Arrays:
        drives, states = problem.inputs[1], self._known_states(problem)
        known = problem.in_finer_steps()
        if known is not None and not with_fields:  # their readings are at hand
            if not (self.columns or len(states)):
                return {"readings": known}
            drives = [None if drive is None else 0 * drive for drive in drives]
        if not with_fields and problem.adjoint_pays:
            readings, more = np.hstack([problem.backward[0], problem.through_adjoint(states)]), {}
        else:
            response = problem.forward(drives, states, self.snapshots[: SNAPSHOTS * with_fields])
            readings = response.readings
            more = {
                "budget": problem.budget(response),
                **pack("fields", problem.at_vertices(response.fields)),
            }
        if known is not None:
            readings[:, self.columns : self.columns + known.shape[1]] = known
        return {"readings": readings, **more}

    def sources(self, with_fields: bool) -> Arrays:
        """`readings` of each history node, then of each known input; with their fields and mass `budget`."""

        def compute() -> Arrays:
            from ..assembly import pde_operator

            problem, found = self.problem, self._responses(self.problem, with_fields)
            if self._hides_state:
                own = pde_operator.source_readings(problem)
                found["readings"] = np.pad(own, ((0, 0), (0, found["readings"].shape[1] - own.shape[1])))
            return found | {"inside": problem.shares_inside(), "typical": problem.well_mixed()}

        with_fields = with_fields or (self.case.solver.cache and not self.site.changes)  # they come free
        return _once(
            self._own,
            ("sources", with_fields),
            lambda: self.stages.result(
                "Computing the sources' responses", (self.stages.sources, with_fields), compute
            ),
        )

    def gathered(self, blocks: Iterable[Factored]) -> list[Factored]:
        return [replace(block, basis=self.problem.space.gather(block.basis)) for block in blocks]

    @cached_property
    def initial_map(self) -> list[Factored]:
        """This rank's columns of the map from the initial state."""
        return list(self._initial_blocks(1.0))

    def _initial_blocks(self, slack: float) -> Iterator[Factored]:
        """The same, one at a time, from reduced models with `slack` times the tolerance."""
        space, count = self.problem.space, len(self.site.rows)
        key = self.stages.key("initial map", self.stages.transport, slack)
        if self._hides_state:
            yield Factored(np.arange(count), np.zeros((count, 1)), np.zeros((1, space.size)))
        elif (stored := self.stages.load(key)) is not None:
            yield from (replace(own, basis=own.basis[:, space.order]) for own in unpack("map", stored))
        else:
            kept: list[Factored] = []
            room = LARGEST_KEPT_MAP * bool(key)
            with stage("Computing the initial state's responses"):
                for block in self.problem.initial_map(slack):
                    room -= 8 * space.total * len(block.basis)
                    kept = [*kept, block] if room > 0 else []
                    yield block
            if kept:
                self.stages.store(key, pack("map", self.gathered(kept)))

    @cached_property
    def seen_field(self) -> "SeenField":
        """The initial state's prior as the readings see it."""
        from ..pde.field_prior import SeenField

        blocks = vars(self).get("initial_map") or self._initial_blocks(SMOOTH_SLACK)
        seen = SeenField(self.problem.prior, blocks, len(self.site.rows))
        self.problem.release_factors()
        return seen

    def _error(self) -> Arrays:
        def compute() -> Arrays:
            from ..assembly.initial_state import fluctuation_by_modes

            if len(self.site.sites) > MOST_ADJOINT_SITES and not self.case.initial.infer:
                return {"level": self.problem.level(), "error_factor": fluctuation_by_modes(self.problem)}
            seen = self.seen_field
            if not self.case.initial.infer:
                del self.seen_field  # it may be large
            return {"level": seen.level, "error_factor": seen.factor}

        if self.case.initial.infer:  # the factor must be the one that the field is rebuilt from
            return compute()
        depends_on = (self.stages.transport, error_shape(self.case), self.case.initial.prior.sd is None)
        return self.stages.result("Carrying the initial state's prior to the readings", depends_on, compute)

    def maps(self, with_fields: bool = False, with_error: bool = True) -> Maps:
        site, pde = self.site, self._hides_state
        found = self.sources(with_fields)
        readings = found["readings"]
        error: dict[str, Any] = {}
        if with_error and self.case.initial.known is None and not pde:
            error = {**_once(self._own, "error", self._error), "error_shape": error_shape(self.case)}
        return Maps(
            source_map=readings[:, : self.columns],
            sensor=site.sites.names[site.rows.site],
            time=site.rows.time,
            nodes=site.clock.nodes,
            sources=tuple(site.unknown_sources),
            offset=readings[:, self.columns :].sum(1),
            window=site.rows.window,
            background=float(not pde),
            interior=[float(not self.case.sources[name].boundary) for name in site.unknown_sources],
            typical=found["typical"] * (not pde),
            units=self.case.units.text if self.case.units else "",
            **error,
        )

    def true_error(self, snapshots: Array | None = None) -> Arrays:
        """The `readings` and fields of the true initial state, less those of the known one."""
        times = np.zeros(0) if snapshots is None else snapshots

        def compute() -> Arrays:
            problem = self.problem
            response = problem.forward([], (problem.state("truth") - problem.state("known"))[None], times)
            return {
                "readings": response.readings[:, 0] * (not self._hides_state),
                **pack("fields", problem.at_vertices(response.fields)),
            }

        if self.case.initial.truth is None:
            return {"readings": np.zeros(len(self.site.rows))}
        depends_on = (self.stages.transport, self.stages.state("truth"), self.stages.state("known"), times)
        return self.stages.result("Carrying the true initial state forward", depends_on, compute)

    def with_variants(self, maps: Maps, errors: Sequence[str]) -> Maps:
        """Its own `maps` with the variants that the transport's `errors` need, and the finer one if cheap."""
        case, mesh = self.case, self.site.mesh
        assert case.time
        if case.sensors.operator != "point":
            return maps
        size = sizes.unknowns(len(mesh.points), mesh.dimension, self.site.degree + 1)
        sweeps = len(case.sources) + len(self.site.sites) * bool(case.search)
        cheap = size * max(sweeps / FEW_SOURCES, 1) <= LARGEST_CHECK[mesh.dimension]
        # In a steady flow the unknown sources' responses are stretched in time instead.
        speed = SPEED in errors and (self.site.changes or case.time.scheme == "galerkin" or maps.offset.any())
        names = ["slower", "faster"] * bool(speed) + ["narrower", "wider"] * (DISPERSION in errors)
        names += ["finer"] * bool(
            cheap and (self.columns or case.search) and not self.site.changes and not case.model_error
        )
        shift: Any = 0.0
        if names and self.site.changes:  # its long steps' own error is taken out
            level = np.zeros(len(maps.time)) if maps.level is None else maps.level
            shift = np.column_stack([maps.source_map, maps.offset, level]) - self.variant(None)
        return replace(maps, variants={name: self.variant(name) + shift for name in names})

    def roughly(self, variant: str | None, tolerance: float, pace: float = 1.0) -> "Discretisation":
        """One of the `VARIANTS`, or the model itself, to no finer a `tolerance` than that."""
        tolerance = max(self.case.solver.tolerance, tolerance)
        other = self.varied(self.case.replace({"solver.method": "auto", "solver.tolerance": tolerance}))
        return other._discretise(int(variant == "finer"), VARIANTS.get(variant or "", (1.0, 1.0)), pace)

    def variant(self, name: str | None) -> Array:
        """[source_map, offset, level] for one of the `VARIANTS`, or for the model itself solved as they
        are."""

        def compute() -> Arrays:
            problem = self.roughly(name, CHECK_TOLERANCE, CHECK_PACE)
            unknown, known = np.split(self._responses(problem, False)["readings"], [self.columns], axis=1)
            level = problem.level() if self.case.initial.known is None else np.zeros(len(known))
            return {"maps": np.column_stack([unknown, known.sum(1), level])}

        label = f"Solving a {name or 'quick'} variant of the model"
        return self.stages.result(label, self.stages.sources, compute)["maps"]

    def stencil_weights(self) -> tuple[Any, Array]:
        """The matrix that turns a cluster's readings into the operator's, and the row of each one's
        centre."""
        site = self.site
        assert site.stencil is not None
        centres = site.stencil.members[:, 0]
        velocity = self.velocity_at_sites[site.rows.site[centres]]
        return site.stencil.weights(velocity, site.coefficient, len(site.rows)), centres
