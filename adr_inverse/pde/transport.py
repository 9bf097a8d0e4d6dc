"""The transport equation's one spatial form, assembled into M u′ + K u = Σ loadᵢ θᵢ(t).

R ∂c/∂t + v·∇c − ∇·(D∇c) + λc = sources, with D = (κ + α_T|v|) I + (α_L − α_T) v vᵀ/|v|.
Fluid that enters is clean unless a load says otherwise. A row with a prescribed value is zero in M and a
multiple of the identity in K, so that it reads u = value at all times.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from petsc4py import PETSc

from ..arrays import Array
from ..case.sections import Transport as Coefficients
from ..parallel import Team
from .footprints import reference_mass
from .linalg import Factorised, Iterative, Settings, combine, multiply, solver_for
from .space import Space, assemble_matrix, assemble_vector

# Streamline-upwind Petrov–Galerkin terms fade in above this cell Péclet number.
STABLE_PECLET = 1.5


@dataclass(frozen=True)
class Load:
    """What one history drives: a footprint's cell moments, boundary values, and inflow concentrations."""

    moments: Array | None = None
    values: dict[str, float] = field(default_factory=dict)
    inflows: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class System:
    """M, K and the loads, or with `transposed` the adjoint system Mᵀ, Kᵀ. `gram` is the plain mass matrix."""

    team: Team
    mass: Any
    stiffness: Any
    gram: Any
    loads: Array
    free: Array
    settings: Settings
    transposed: bool = False
    solvers: dict[float, Factorised | Iterative] = field(default_factory=dict)

    def adjoint(self) -> "System":
        return replace(self, transposed=True)

    def times_mass(self, block: Array) -> Array:
        return multiply(self.mass, block, self.transposed)

    def times_stiffness(self, block: Array) -> Array:
        return multiply(self.stiffness, block, self.transposed)

    def solve_with_boundary(self, shift: float, block: Array) -> Array:
        """(M + shift·K)⁻¹ block. The factors are kept."""
        if shift not in self.solvers:
            self.solvers[shift] = solver_for(
                combine(self.mass, shift, self.stiffness), self.team, self.settings, "transport_"
            )
        return self.solvers[shift].solve(block, self.transposed)

    def solve(self, shift: float, block: Array) -> Array:
        """The same, but an adjoint state stays zero where values are prescribed."""
        solved = self.solve_with_boundary(shift, block)
        return solved * self.free if self.transposed else solved

    @cached_property
    def _mass_solver(self) -> tuple[Iterative, Array]:
        padded, diagonal = self.mass.copy(), self.gram.getDiagonal()
        sizes = diagonal.array_r.copy()
        diagonal.array_w[:] = sizes * ~self.free
        padded.setDiagonal(diagonal, PETSc.InsertMode.ADD_VALUES)
        return Iterative(padded, Settings(), "mass_", 1e-14), sizes

    def impulse(self, loads: Array) -> Array:
        """M⁻¹ loads on the free unknowns: the state just after an impulse."""
        return self._mass_solver[0].solve(loads * self.free, self.transposed) * self.free

    def project(self, states: Array) -> Array:
        """Initial states made zero where values are prescribed, with their mass kept."""
        return states if all(self.team.everyone(self.free.all())) else self.impulse(self.times_mass(states))

    def lifts(self, loads: Array) -> Array:
        """The part of the state that follows a load's prescribed values at once: M·lift = 0."""
        if self.transposed or not any(self.team.everyone(loads[:, ~self.free].any())):
            return np.zeros_like(loads)
        solver, sizes = self._mass_solver
        return solver.solve(
            loads * ~self.free * sizes / np.where(self.free, 1, self.stiffness.getDiagonal().array_r)
        )


class Transport:
    """Assembles the system for a velocity: one vector, or one at each node and ghost of `velocity_space`."""

    def __init__(
        self,
        space: Space,
        coefficients: Coefficients,
        loads: list[Load],
        velocity_space: Space | None,
        top_speed: float,
        settings: Settings,
    ) -> None:
        self.space, self.loads, self.settings, self.grid = space, loads, settings, space.grid
        grid, dimension = space.grid, space.grid.mesh.dimension
        given: dict[str, Any] = dict(coefficients)
        if velocity_space is None:
            self.velocity = grid.constant(np.zeros(dimension))
        else:
            self.velocity = fem.Function(
                fem.functionspace(grid.domain, ("Lagrange", velocity_space.degree, (dimension,)))
            )
        cell = 2 * grid.mesh.radii.max() / space.degree
        along = given["diffusivity"] + given["longitudinal_dispersivity"] * top_speed
        self.stabilised = bool(top_speed * cell > 2 * STABLE_PECLET * along)
        dispersive = bool(given["longitudinal_dispersivity"] or given["transverse_dispersivity"])
        self._write_forms(
            {name: grid.constant(value) for name, value in given.items()}, dispersive, velocity_space
        )
        self._nodes = {name: space.on_boundary(grid.facets(name)) for load in loads for name in load.values}
        # Boundaries with values share their corners equally.
        self._shares = np.bincount(
            np.concatenate([np.zeros(0, dtype=int), *self._nodes.values()]), minlength=space.size
        )[: space.size]

    def _write_forms(self, given: dict[str, Any], dispersive: bool, velocity_space: Space | None) -> None:
        grid, degree, v = self.grid, self.space.degree, self.velocity
        u, w = ufl.TrialFunction(self.space.functions), ufl.TestFunction(self.space.functions)
        order = 2 * degree + (velocity_space.degree - 1 if velocity_space else 0)
        dx = ufl.dx(degree=order)
        speed = ufl.sqrt(ufl.dot(v, v) + 1e-200)
        flux = given["diffusivity"] * ufl.grad(u)
        if dispersive:
            longitudinal, transverse = given["longitudinal_dispersivity"], given["transverse_dispersivity"]
            flux += (
                transverse * speed * ufl.grad(u)
                + (longitudinal - transverse) * v * ufl.dot(v, ufl.grad(u)) / speed
            )
        carried = ufl.dot(v, ufl.grad(u)) + given["decay"] * u
        stiffness, self._test = ufl.dot(flux, ufl.grad(w)) + carried * w, w
        if self.stabilised:
            crossings = ufl.JacobianInverse(grid.domain) * v
            rate = (
                degree * (sum(abs(part) for part in crossings) + abs(sum(part for part in crossings)))
                + 1e-100
            )
            peclet = speed**2 / (
                rate * (given["diffusivity"] + given["longitudinal_dispersivity"] * speed) + 1e-200
            )
            upwind = (
                (1 - (STABLE_PECLET / ufl.max_value(peclet, STABLE_PECLET)) ** 2)
                / rate
                * ufl.dot(v, ufl.grad(w))
            )
            stiffness += (carried - ufl.div(flux) if degree > 1 else carried) * upwind
            self._test = w + upwind
            self._density = fem.Function(fem.functionspace(grid.domain, ("DG", degree)))
            self._source_form = grid.compile(self._density * self._test * dx)
        entering = ufl.max_value(-ufl.dot(v, ufl.FacetNormal(grid.domain)), 0)
        self._stiffness_form = grid.compile(stiffness * dx + entering * u * w * ufl.ds(degree=order + 1))
        self._gram = assemble_matrix(grid.compile(u * w * ufl.dx))
        self._mass_form = (
            grid.compile(given["retardation"] * u * self._test * dx) if self.stabilised else None
        )
        self._retardation = float(given["retardation"].value)
        names = sorted({name for load in self.loads for name in load.inflows})
        self._inflow_forms = {
            name: grid.compile(entering * w * grid.surface(name, order + 1)) for name in names
        }

    def system(self, velocity: Array) -> System:
        if isinstance(self.velocity, fem.Constant):
            self.velocity.value[:] = velocity
        else:
            self.velocity.x.array[:] = velocity.ravel()
        stiffness = assemble_matrix(self._stiffness_form)
        mass = assemble_matrix(self._mass_form) if self._mass_form else self._gram * self._retardation
        free = self._shares == 0
        diagonal = np.abs(stiffness.getDiagonal().array_r)
        scale = max(self.space.team.everyone(diagonal.max(initial=0))) or 1.0
        if self._nodes:
            for matrix, entry in ((mass, 0.0), (stiffness, scale)):
                matrix.setOption(PETSc.Mat.Option.KEEP_NONZERO_PATTERN, True)
                matrix.zeroRowsLocal(np.flatnonzero(~free).astype(PETSc.IntType), entry)
        loads = np.array([self.vector(load, free, scale) for load in self.loads]).reshape(
            len(self.loads), self.space.size
        )
        return System(self.space.team, mass, stiffness, self._gram, loads, free, self.settings)

    def vector(self, load: Load, free: Array, scale: float = 1.0) -> Array:
        vector = np.zeros(self.space.size)
        if load.moments is not None and self.stabilised:
            density = np.linalg.solve(reference_mass(self.space), load.moments.T).T / self._volumes[:, None]
            self._density.x.array[self._density.function_space.dofmap.list] = density
            vector += assemble_vector(self._source_form)
        elif load.moments is not None:
            vector += self.space.from_cells(load.moments)
        for name, concentration in load.inflows.items():
            vector += concentration * assemble_vector(self._inflow_forms[name])
        vector *= free
        for name, value in load.values.items():
            nodes = self._nodes[name][self._nodes[name] < self.space.size]
            vector[nodes] += scale * value / self._shares[nodes]
        return vector

    @cached_property
    def _volumes(self) -> Array:
        return self.grid.mesh.volumes(self.grid.cells)
