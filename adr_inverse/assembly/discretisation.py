"""One site's discrete problem: its spaces, flow, loads and sweeps, each made when first needed."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sparse

from ..arrays import Array, Factored, apply_factored
from ..case.fields import Bump
from ..case.sections import Source
from ..maps import ACCOUNTS
from ..meshing.locate import probes
from ..pde import footprints
from ..pde.field_prior import FieldPrior, coefficients_for
from ..pde.linalg import Settings, total
from ..pde.space import Grid, Space
from ..pde.transport import Current, Load, Medium, Transport
from ..site import Site, sizes
from ..site.wells import samples
from .current import current_of, evaluate
from .observer import Drives, Observer, Response
from .steady import SteadySweeps
from .timegrid import TimeGrid
from .varying import VaryingSweeps

FLUSHES = 10.0  # crossings of the domain at the top speed, after which an initial state has usually gone
DOSE_TOLERANCE = 0.01  # of a known history's mass, which the nodes may put at other times
MOST_DOSE_STEPS = {False: 4000, True: 1000}  # in a steady flow, and in one that changes
MOST_DOSE_ENTRIES = 2e7  # readings × steps


class Discretisation:
    """`site.case` must hold plain numbers. `solved_flow` gives a flow that takes a solve. `factors` multiply
    the whole operator, and then its dispersion. `follow` refines a time grid for a flow that changes."""

    def __init__(
        self,
        site: Site,
        space: Space,
        solved_flow: Callable[[], dict[str, Any]],
        follow: Callable[[TimeGrid], TimeGrid],
        factors: tuple[float, float] = (1.0, 1.0),
    ) -> None:
        self.site, self.case, self.space = site, site.case, space
        self.solved_flow, self.follow, self.factors = solved_flow, follow, factors
        self.grid: Grid = space.grid
        self.team, self.mesh = space.team, site.mesh
        assert self.case.time is not None
        self.scheme = self.case.time.scheme

    def settings(self, size: float, largest: Any) -> Settings:
        solver = self.case.solver
        direct = sizes.fits_direct(size, self.mesh.dimension, largest, self.team.size, solver.linear)
        return Settings(all(self.team.everyone(direct)), solver.petsc)

    @cached_property
    def current(self) -> Current:
        return current_of(self.site, self.grid, self.space.degree, self.solved_flow, self.factors[0])

    @cached_property
    def medium(self) -> Medium:
        (speed, dispersion), stated = self.factors, self.case.coefficients()

        def given(key: str) -> Any:
            return self.site.coefficient(f"transport.{key}")

        upward = self.mesh.dimension == 3 and "transport.vertical_dispersivity" in stated
        storage = given("storage.ratio"), speed * given("storage.exchange"), speed * given("storage.decay")
        return Medium(
            retardation=given("retardation"),
            decay=speed * given("decay"),
            diffusivity=speed * dispersion * given("diffusivity"),
            longitudinal=dispersion * given("longitudinal_dispersivity"),
            transverse=dispersion * given("transverse_dispersivity"),
            vertical=dispersion * given("vertical_dispersivity") if upward else None,
            storage=storage if "transport.storage.ratio" in stated else None,
        )

    def load_of(self, name: str, source: Source) -> Load:
        strength = self.case.strength(source)
        if source.boundary:
            return (
                Load(values={source.boundary: strength})
                if source.inlet == "value" and source.boundary in self.mesh.boundaries
                else Load(inflows={source.boundary: strength})
            )
        if source.region:
            return Load(strength * footprints.region(self.space, self.mesh.regions[source.region]))
        if (function := source.footprint) is not None:

            def density(points: Array) -> Array:
                flat = points.reshape(-1, self.mesh.dimension) + self.mesh.origin
                return np.broadcast_to(np.asarray(function(flat), dtype=float), len(flat)).reshape(
                    points.shape[:-1]
                )

            moments = footprints.integrate(self.space, density, np.ones(len(self.mesh.cells), dtype=bool), 8)
            return Load(
                strength * evaluate(lambda: moments, self.grid, f"sources.{name}.footprint", moments.shape)
            )
        return Load(strength * footprints.gaussian(self.space, np.array(source.centre), source.width))  # type: ignore[arg-type]

    @cached_property
    def inputs(self) -> tuple[list[Load], Drives]:
        """The unknown sources, then the known ones, then the boundaries' own values if they have any."""
        names = self.site.sources_in_order
        loads = [self.load_of(name, self.case.sources[name]) for name in names]
        drives: Drives = [self.site.tables.get(f"sources.{name}.known") for name in names]
        boundaries: dict[str, Any] = self.case.boundaries
        values = {name: own.value for name, own in boundaries.items() if own.value is not None}
        inflows = {
            name: self.site.coefficient(f"boundaries.{name}.inflow")
            for name, own in boundaries.items()
            if own.inflow is not None
        }
        if any(map(np.any, [*values.values(), *inflows.values()])):
            drives.append(np.ones(len(self.site.clock.nodes)))
        return [*loads, Load(None, values, inflows)], drives

    def shares_inside(self) -> Array:
        """How much of each unknown source's normal density lies in the domain."""
        sources = [self.case.sources[name] for name in self.site.unknown_sources]
        masses = [
            load.moments.sum() / self.case.strength(source)
            if source.centre and load.moments is not None
            else 1 / self.team.size
            for load, source in zip(self.inputs[0], sources, strict=False)
        ]
        return total(self.team, np.array(masses))

    @property
    def mixed(self) -> float:
        """The concentration that a rate of one would cause if the domain were well mixed."""
        flushing = self.current.top_speed / self.mesh.extent.max()
        losses = (
            np.mean(self.medium.retardation / np.ptp(self.site.clock.nodes) + self.medium.decay) + flushing
        )
        return float(1 / (losses * self.mesh.extent.prod() * np.mean(self.current.mean.capacity)))

    def well_mixed(self) -> Array:
        """That of each unknown history of one."""
        sources: list[Any] = [self.case.sources[name] for name in self.site.unknown_sources]
        return np.array(
            [
                abs(self.case.strength(own)) * (1 if own.boundary else self.mixed * (not own.footprint))
                for own in sources
            ]
        )

    @cached_property
    def transport(self) -> Transport:
        size, aquifer, largest = self.space.total, self.site.aquifer, sizes.LARGEST_DIRECT
        settings = self.settings(size, largest)
        if aquifer and self.mesh.dimension == 3 and size > largest[3]:
            # A few layers fill in far less than a cube does, and are hard for iterative solvers.
            sheets = size / sizes.unknowns(len(aquifer.plan.mesh.points), 2, self.space.degree)
            settings = replace(self.settings(size, {3: sizes.LARGEST_LAYERED / sheets}), fronts=True)
        elif self.site.changes and self.mesh.dimension == 3 and not aquifer:
            # Short steps take few iterations, and each factorisation would serve only a few solves.
            tolerance = 0.01 * self.case.solver.tolerance
            settings = replace(self.settings(size, {3: sizes.LARGEST_CHANGING}), tolerance=tolerance)
        return Transport(self.space, self.medium, self.current, self.inputs[0], settings)

    @cached_property
    def time_grid(self) -> TimeGrid:
        nodes, rows = self.site.clock.nodes, self.site.rows
        grid = TimeGrid.resolving(nodes, self.scheme, rows.time, rows.window)
        return self.follow(grid) if self.site.changes and self.scheme == "exponential" else grid

    @cached_property
    def sweeps(self) -> SteadySweeps | VaryingSweeps:
        solver = self.case.solver
        if self.site.changes:
            return VaryingSweeps(
                self.transport, self.current.during, self.scheme, self.time_grid, solver.tolerance
            )
        system = self.transport.system(self.current.mean)
        return SteadySweeps(system, self.scheme, self.time_grid, solver.tolerance, solver.method == "full")

    @property
    def _zones(self) -> int:
        return 2 if self.medium.storage else 1

    @cached_property
    def observer(self) -> Observer:
        site, rows = self.site, self.site.rows
        matrix = self.space.matrix_of(samples(self.mesh, site.sites, self.current.mean, site.pumped))
        matrix.resize(len(site.sites), self._zones * self.space.size)
        return Observer(matrix, rows.site, self.time_grid.weights(rows.time, rows.window))

    def state(self, key: str) -> Array:
        """The case's `initial.known` or `initial.truth` on this rank. The truth defaults to what is known."""
        initial, points = self.case.initial, self.space.points[: self.space.size]
        if key == "truth" and initial.truth is None:
            key = "known"
        given = getattr(initial, key)
        if f"initial.{key}" in self.site.tables:
            return self.space.from_vertices(self.site.tables[f"initial.{key}"])[: self.space.size]
        if isinstance(given, str):
            noise = self.prior.white_noise(np.random.default_rng([self.case.inference.seed, 1]), 1)
            return (initial.prior.mean or 0.0) + (initial.prior.sd or 1.0) * self.prior.colour(noise)[0]
        if isinstance(given, Bump):
            return given.base + given.height * np.exp(
                -0.5 * np.sum((points - given.centre) ** 2, axis=1) / given.width**2
            )
        if callable(given):
            return evaluate(given, self.grid, f"initial.{key}", (len(points),), points).copy()
        return np.full(len(points), given or 0.0)

    @cached_property
    def prior(self) -> FieldPrior:
        stated, settings = (
            self.case.initial.prior,
            self.settings(self.space.total, sizes.LARGEST_DIRECT_PRIOR),
        )
        if stated.gamma and stated.delta:
            return FieldPrior(self.space, stated.gamma, stated.delta, False, settings)
        length = stated.length or float(np.linalg.norm(self.mesh.extent)) / 4
        # An sd that is estimated need not be made exact first.
        return FieldPrior(
            self.space, *coefficients_for(length, self.mesh.dimension), stated.sd is not None, settings
        )

    def forward(self, drives: Drives, states: Array, snapshots: Array) -> Response:
        weights = (
            self.time_grid.weights(snapshots, 0 * snapshots)
            if len(snapshots)
            else sparse.csr_array((0, len(self.time_grid.times)))
        )
        # A storage zone starts as the mobile water does. Fields are of the latter.
        response = self.sweeps.forward(self.observer, drives, np.tile(states, self._zones), weights)
        return replace(
            response, fields=[replace(own, basis=own.basis[:, : self.space.size]) for own in response.fields]
        )

    def budget(self, response: Response) -> Array:
        """The `ACCOUNTS` of the inputs' columns, in concentration times volume."""
        loads, drives = self.inputs
        if response.ledger is None:
            return np.zeros((0, len(ACCOUNTS)))
        widths = [len(self.site.clock.nodes) if drive is None else 1 for drive in drives]
        parts = np.split(response.ledger, np.cumsum(widths)[:-1])
        return np.vstack([self.transport.budget(*pair) for pair in zip(loads, parts, strict=False)])

    def in_finer_steps(self) -> Array | None:
        """The readings of each known input, if some history needs shorter steps than the run's."""
        site, nodes = self.site, self.site.clock.nodes
        doses = {key: dose for key, dose in site.doses.items() if key.endswith(".known")}
        most = min(MOST_DOSE_STEPS[site.changes], MOST_DOSE_ENTRIES / len(site.rows))
        while 2 * len(nodes) <= most and any(
            dose.missed_by(nodes) > DOSE_TOLERANCE for dose in doses.values()
        ):
            nodes = np.linspace(nodes[0], nodes[-1], 2 * len(nodes) - 1)
        if nodes is site.clock.nodes or self.scheme != "exponential":  # a named scheme keeps its own steps
            return None
        tables = site.tables | {key: dose.at(nodes) for key, dose in doses.items()}
        finer = replace(site, clock=replace(site.clock, nodes=nodes), tables=tables)
        fine = Discretisation(finer, self.space, self.solved_flow, self.follow, self.factors)
        drives: Drives = [0 * nodes if drive is None else drive for drive in fine.inputs[1]]
        readings = fine.forward(drives, np.zeros((0, self.space.size)), np.zeros(0)).readings
        return readings[:, len(site.unknown_sources) :]

    def level(self) -> Array:
        """The readings of an initial state of one."""
        uniform = np.ones((1, self.space.size))
        if "backward" in vars(self):
            return self.through_adjoint(uniform)[:, 0]
        return self.forward([], uniform, np.zeros(0)).readings[:, 0]

    @property
    def adjoint_pays(self) -> bool:
        """Whether one adjoint sweep of a changing flow is quicker than a forward one: if the readings are
        fewer than the columns, or if an unknown initial state needs it over most of the run anyway."""
        if not self.site.changes:
            return False
        nodes, unknown = self.site.clock.nodes, self.case.initial.known is None
        lingers = self.current.top_speed * np.ptp(nodes) < FLUSHES * self.mesh.extent.max()
        fewer = len(self.site.rows) < len(nodes) * len(self.site.unknown_sources)
        return fewer or (unknown and lingers)

    @cached_property
    def backward(self) -> tuple[Array, list[Factored]]:
        assert isinstance(self.sweeps, VaryingSweeps)
        readings, blocks = self.sweeps.backward(self.observer, self.inputs[1])
        return readings, [*map(self._on_one_state, blocks)]

    def through_adjoint(self, states: Array) -> Array:
        """The readings of initial states, from the `backward` sweep: (readings, states)."""
        return total(self.team, apply_factored(self.backward[1], len(self.site.rows), states))

    def initial_map(self, slack: float) -> Iterable[Factored]:
        if "backward" in vars(self):
            return self.backward[1]
        if isinstance(self.sweeps, VaryingSweeps):
            return map(self._on_one_state, self.sweeps.initial_map(self.observer))
        return map(self._on_one_state, self.sweeps.initial_map(self.observer, slack * self.sweeps.tolerance))

    def _on_one_state(self, block: Factored) -> Factored:
        """A map from the states of both zones as one from the state that they share."""
        return block if self._zones == 1 else replace(block, basis=np.add(*np.hsplit(block.basis, 2)))

    def release_factors(self) -> None:
        if "sweeps" in vars(self):
            self.sweeps.system.solvers.clear()

    def at_vertices(self, blocks: list[Factored]) -> list[Factored]:
        return [
            Factored(block.rows, block.coefficients, self.space.gather(block.basis, vertices_only=True))
            for block in blocks
        ]

    def mean_velocity(self) -> Array:
        """The run's mean flow at the vertices, on the first rank."""
        mean, space = self.current.mean, self.current.space
        if mean.flux is not None:
            return self.mesh.at_vertices(mean.velocity[:, None].repeat(self.mesh.dimension + 1, axis=1))
        values = mean.velocity
        return (
            np.tile(values, (len(self.mesh.points), 1))
            if space is None
            else space.gather(values[: space.size].T, vertices_only=True).T
        )

    def velocity_at_sites(self) -> Array:
        values, space, sites = self.current.mean.velocity, self.current.space, self.site.sites
        if space is None:
            return np.tile(values, (len(sites), 1))
        return total(
            self.team, space.matrix_of(probes(self.mesh, sites.start, sites.end)) @ values[: space.size]
        )
