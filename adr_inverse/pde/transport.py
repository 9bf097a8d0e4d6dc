"""The transport equation's one spatial form, assembled into a `System`.

    ∂(Rθc)/∂t + ∇·(qc − θD∇c) + λθc = sources + W⁺c_in − W⁻c,    ∂θ/∂t + ∇·q = W⁺ − W⁻

θ is the capacity, q the flux, and W⁺ and W⁻ the water that joins and leaves. What is assembled is the first
equation less c times the second, Rθ ∂c/∂t + q·∇c − ∇·(θD∇c) + (λθ + W⁺)c, over the mean of θ. It keeps a
uniform state, and keeps mass because q meets the balance exactly. Water enters clean unless a load says so.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sparse
import ufl
from dolfinx import fem
from petsc4py import PETSc

from ..arrays import Array
from ..case.headers import fold
from ..maps import ACCOUNTS
from ..site.water import LATERAL, PerCell, Water
from .balance import Balance
from .footprints import reference_mass
from .linalg import Settings, Solver, combine, multiply, solver_for, total
from .space import Space, assemble_matrix, assemble_vector
from .storage import StorageZone
from .system import Ledger, System

# Streamline-upwind Petrov–Galerkin terms fade in above this cell Péclet number.
STABLE_PECLET = 1.5


@dataclass(frozen=True)
class Load:
    """What one history drives: a footprint's cell moments, boundary values, and the concentrations of water
    that enters by a boundary or joins inside."""

    moments: Array | None = None
    values: dict[str, float] = field(default_factory=dict)
    inflows: dict[str, PerCell] = field(default_factory=dict)


@dataclass(frozen=True)
class Current:
    """`during(start, stop)` is the mean water, and `mean` that of the whole run.

    With a `space` its velocity is at that space's nodes and ghosts. With `smoothing` its flux has yet to be
    balanced, and its divergence on longer scales than that is lateral water.
    """

    during: Callable[[float, float], Water]
    mean: Water
    top_speed: float
    space: Space | None = None
    smoothing: float | None = None


@dataclass(frozen=True)
class Medium:
    """The coefficients. `vertical` is the transverse dispersivity upwards, where that differs in 3D.

    `storage` holds a storage zone's ratio, exchange and decay.
    """

    retardation: PerCell
    decay: PerCell
    diffusivity: PerCell
    longitudinal: PerCell
    transverse: PerCell
    vertical: PerCell | None = None
    storage: tuple[PerCell, PerCell, PerCell] | None = None


class Transport:
    """Assembles the system for any of the current's waters. `capacity` is the mean that it is divided by."""

    def __init__(
        self, space: Space, medium: Medium, current: Current, loads: list[Load], settings: Settings
    ) -> None:
        self.space, self.medium, self.loads, self.settings = space, medium, loads, settings
        self.grid, mean = space.grid, current.mean
        self.capacity = float(np.mean(mean.capacity))
        given = {
            name: value for name, value in vars(medium).items() if name != "storage" and value is not None
        }
        self._varies = mean.flux is not None or any(
            map(np.ndim, [mean.capacity, *given.values(), *(medium.storage or ())])
        )
        self._cell_space = fem.functionspace(self.grid.domain, ("DG", 0))
        self._given = {name: self._holder(self._varies) for name in (*given, "capacity", "joining", "weight")}
        for name, value in given.items():
            self._fill(self._given[name], value)
        cell = 2 * self.grid.mesh.radii.max() / space.degree
        along = np.min(medium.diffusivity + medium.longitudinal * current.top_speed)
        self.stabilised = mean.flux is not None or bool(current.top_speed * cell > 2 * STABLE_PECLET * along)
        self._write_forms(current)
        self._fill(self._given["capacity"], mean.capacity / self.capacity)
        self._gram = assemble_matrix(self._gram_form)
        self._zone = medium.storage and StorageZone(
            space, mean.capacity / self.capacity, *medium.storage, self._gram
        )
        self._nodes = {
            name: space.on_boundary(self.grid.facets(name)) for load in loads for name in load.values
        }
        self._nodes = {name: nodes[nodes < space.size] for name, nodes in self._nodes.items()}
        # Boundaries with values share their corners equally.
        self.size = space.size * (2 if self._zone else 1)
        self._shares = np.bincount(
            np.concatenate([np.zeros(0, dtype=int), *self._nodes.values()]), minlength=self.size
        )

    def _holder(self, varies: bool) -> Any:
        return fem.Function(self._cell_space) if varies else self.grid.constant(0.0)

    def _fill(self, holder: Any, values: PerCell) -> None:
        if isinstance(holder, fem.Constant):
            holder.value[...] = values
        else:
            dofs = holder.function_space.dofmap.list
            own = self.grid.own(values) if np.ndim(values) < 2 else np.asarray(values)[self.grid.cells]
            width = holder.function_space.dofmap.bs
            holder.x.array.reshape(-1, width)[dofs.ravel()] = own.reshape(-1, width)

    def _write_forms(self, current: Current) -> None:
        grid, degree, given = self.grid, self.space.degree, self._given
        u, w = ufl.TrialFunction(self.space.functions), ufl.TestFunction(self.space.functions)

        def vector(family: str, degree: int) -> Any:
            return fem.Function(fem.functionspace(grid.domain, (family, degree, (grid.mesh.dimension,))))

        if current.mean.flux is not None:
            self._velocity, self._flux = vector("DG", 0), vector("DG", 1)
        else:
            nodal = current.space and vector("Lagrange", current.space.degree)
            self._velocity = grid.constant(np.zeros(grid.mesh.dimension)) if nodal is None else nodal
            self._flux = given["capacity"] * self._velocity
        order = 2 * degree + (current.space.degree - 1 if current.space else 0)
        dx, ds, v, q = ufl.dx(degree=order), ufl.ds(degree=order + 1), self._velocity, self._flux
        outward = ufl.dot(q, ufl.FacetNormal(grid.domain))
        entering, self._outflow = ufl.max_value(-outward, 0), ufl.max_value(outward, 0) * w * ds
        self._balance, joining = None, given["joining"]
        if current.smoothing is not None:
            self._balance = Balance(
                self.space, q, given["capacity"], current.smoothing, dx, ds, self.settings
            )
            q, joining = self._balance.flux, ufl.max_value(self._balance.gain, 0)
        speed = ufl.sqrt(ufl.dot(v, v) + 1e-200)
        spread = given["capacity"] * self._dispersion(v, speed, ufl.grad(u))
        carried = ufl.dot(q, ufl.grad(u)) + (given["decay"] * given["capacity"] + joining) * u
        stiffness, test = ufl.dot(spread, ufl.grad(w)) + carried * w, w
        if self.stabilised:
            crossings = ufl.JacobianInverse(grid.domain) * v
            rate = (
                degree * (sum(abs(part) for part in crossings) + abs(sum(part for part in crossings)))
                + 1e-100
            )
            peclet = speed**2 / (rate * (given["diffusivity"] + given["longitudinal"] * speed) + 1e-200)
            fading = 1 - (STABLE_PECLET / ufl.max_value(peclet, STABLE_PECLET)) ** 2
            upwind = fading / rate * ufl.dot(v, ufl.grad(w))
            stiffness += (carried - ufl.div(spread) if degree > 1 else carried) * upwind
            test = w + upwind
            self._density = fem.Function(fem.functionspace(grid.domain, ("DG", degree)))
            self._source = self._density * test * dx
            self._source_form = grid.compile(self._source)
        self._stiffness_form = grid.compile(stiffness * dx + entering * u * w * ds)
        self._gram_form = grid.compile((given["capacity"] * u * w if self._varies else u * w) * ufl.dx)
        self._mass_form = (
            grid.compile(given["weight"] * u * test * dx) if self.stabilised or self._varies else None
        )
        names = sorted({name for load in self.loads for name in load.inflows})
        self._carried = self._holder(True)
        self._inflow_forms = {}
        for name in names:
            if name in grid.mesh.boundaries:
                surface = grid.surface(name, order + 1)
                self._inflow_forms[name] = grid.compile(self._carried * entering * w * surface)
            elif self._balance and fold(name) == LATERAL:
                self._inflow_forms[name] = grid.compile(self._carried * joining * test * dx)

    def _dispersion(self, v: Any, speed: Any, gradient: Any) -> Any:
        """D ∇c. With h = (−v_y, v_x, 0), the dispersion tensor is

        D = (κ + α_V|v|) I + (α_L − α_V) v vᵀ/|v| + (α_T − α_V) h hᵀ/|v|.
        """
        given, medium = self._given, self.medium
        spread = given["diffusivity"] * gradient
        if any(np.any(own) for own in (medium.longitudinal, medium.transverse, medium.vertical)):
            least = given.get("vertical", given["transverse"])
            spread += (
                least * speed * gradient + (given["longitudinal"] - least) * v * ufl.dot(v, gradient) / speed
            )
            if "vertical" in given:
                sideways = ufl.as_vector([-v[1], v[0], 0])
                spread += (given["transverse"] - least) * sideways * ufl.dot(sideways, gradient) / speed
        return spread

    def _weighted_mass(self, weight: PerCell) -> Any:
        if self._mass_form is None:
            return self._gram * float(weight)
        self._fill(self._given["weight"], weight)
        return assemble_matrix(self._mass_form, like=self._gram)

    def _take(self, water: Water) -> None:
        self._water = water
        self._fill(self._given["capacity"], water.capacity / self.capacity)
        self._fill(self._given["joining"], sum(water.joining.values()) / self.capacity)
        if water.flux is not None:
            self._fill(self._velocity, water.velocity)
            self._fill(self._flux, water.flux / self.capacity)
        elif isinstance(self._velocity, fem.Constant):
            self._velocity.value[:] = water.velocity
        else:
            self._velocity.x.array[:] = water.velocity.ravel()
        if self._balance:
            self._balance.update()

    def system(self, water: Water) -> System:
        """Its ledger is to be asked for before the next system is."""
        self._take(water)
        team, zone, capacity = self.space.team, self._zone, water.capacity / self.capacity
        stiffness, gram = assemble_matrix(self._stiffness_form, like=self._gram), self._gram
        mass = self._weighted_mass(self.medium.retardation * capacity)
        if zone:
            mass, stiffness, gram = zone.coupled(
                mass, stiffness, self._weighted_mass(zone.capacity), capacity
            )
        free = self._shares == 0
        scale = max(team.everyone(np.abs(stiffness.getDiagonal().array_r).max(initial=0))) or 1.0
        # What enters where a value is prescribed is what that row's own equation misses.
        rows = np.zeros((len(self._nodes), self.size))
        for row, nodes in zip(rows, self._nodes.values(), strict=True):
            row[nodes] = 1 / self._shares[nodes]
        reactions = [multiply(matrix, rows, transpose=True) for matrix in (mass, stiffness)]
        for matrix, entry in ((mass, 0.0), (stiffness, scale)) if self._nodes else ():
            matrix.setOption(PETSc.Mat.Option.KEEP_NONZERO_PATTERN, True)
            matrix.zeroRows(
                (matrix.getOwnershipRange()[0] + np.flatnonzero(~free)).astype(PETSc.IntType), entry
            )
        supplies = np.reshape([self.supply(load) for load in self.loads], (len(self.loads), self.size))
        values = [[load.values.get(name, 0.0) for name in self._nodes] for load in self.loads]
        loads = supplies * free + scale * np.reshape(values, (len(self.loads), len(rows))) @ rows

        def solver_at(shift: float) -> Solver:
            solver = functools.partial(solver_for, team=team, settings=self.settings, prefix="transport_")
            return (
                zone.solver(mass, shift, stiffness, solver)
                if zone
                else solver(combine(mass, shift, stiffness))
            )

        def ledger() -> Ledger:
            others = np.zeros((len(supplies), len(ACCOUNTS) - 1))
            supplied = total(team, np.column_stack([supplies.sum(1), others, -supplies @ rows.T]))
            held, rates = (np.vstack(pair) for pair in zip(self._accounts(), reactions, strict=True))
            return Ledger(team, held, rates, supplied)

        return System(
            team, mass, stiffness, gram, loads, free, self.settings, solver_at, functools.cache(ledger)
        )

    def supply(self, load: Load) -> Array:
        """What a load adds to each row in the latest system, but for the values that it prescribes."""
        vector, moments = np.zeros(self.size), load.moments
        own = vector[: self.space.size]
        for name, concentration in load.inflows.items():
            if name in self._inflow_forms:
                self._fill(self._carried, concentration)
                own += assemble_vector(self._inflow_forms[name])
            else:
                joins = self.space.moments(concentration * self._water.joining.get(fold(name), 0.0))
                moments = joins if moments is None else moments + joins
        if moments is not None and self.stabilised:
            density = np.linalg.solve(reference_mass(self.space), moments.T).T / self.grid.volumes[:, None]
            self._density.x.array[self._density.function_space.dofmap.list] = density / self.capacity
            own += assemble_vector(self._source_form)
        elif moments is not None:
            own += self.space.from_cells(moments) / self.capacity
        return vector

    def supplies(self) -> Any:
        """On one rank: the sparse matrix that takes a footprint's moments, flattened, to its `supply`."""
        functions = self.space.functions.dofmap.list
        shape, moments = (self.size, functions.size), np.arange(functions.size)
        if not self.stabilised:
            return sparse.csr_array(
                (np.full(shape[1], 1 / self.capacity), (functions.ravel(), moments)), shape
            )
        starts, columns, values = assemble_matrix(self._supplies_form).getValuesCSR()
        matrix: Any = sparse.csr_array((values, columns, starts), (self.space.size, shape[1]))
        matrix.resize(shape)
        densities = sparse.kron(
            sparse.diags_array(1 / self.grid.volumes), np.linalg.inv(reference_mass(self.space))
        )
        return matrix[:, self._density.function_space.dofmap.list.ravel()] @ densities / self.capacity

    @functools.cached_property
    def _supplies_form(self) -> Any:
        trial = ufl.TrialFunction(self._density.function_space)
        return self.grid.compile(ufl.replace(self._source, {self._density: trial}))

    @functools.cached_property
    def _outflow_form(self) -> Any:
        return self.grid.compile(self._outflow)

    def _accounts(self) -> tuple[Array, Array]:
        """The ledger's `held` and `rates` for the `ACCOUNTS`. They are integrals of their own, and no sums of
        the matrices, so a budget that closes checks those."""
        water, medium = self._water, self.medium

        def integral(density: PerCell) -> Array:
            return self.space.from_cells(self.space.moments(density)) / self.capacity

        leaving = self._balance.leaving() if self._balance else assemble_vector(self._outflow_form)
        none = np.zeros(self.space.size)
        held = np.array([none, integral(medium.retardation * water.capacity), none, none])
        rates = np.array(
            [
                none,
                integral(water.storing),
                integral(medium.decay * water.capacity),
                leaving + integral(water.leaving),
            ]
        )
        if self._zone:
            stored, decayed = self._zone.accounts()
            held, rates = (
                np.hstack([held, [none, stored, none, none]]),
                np.hstack([rates, [none, none, decayed, none]]),
            )
        return held, rates

    def budget(self, load: Load, accounts: Array) -> Array:
        """The `ACCOUNTS` of a load's columns, from the ledger's.

        What crosses a boundary whose value the load sets is released. What crosses another has gone out.
        """
        folded = np.vstack(
            [
                np.eye(len(ACCOUNTS)),
                *([1, 0, 0, 0] if load.values.get(name) else [0, 0, 0, -1] for name in self._nodes),
            ]
        )
        return self.capacity * accounts @ folded
