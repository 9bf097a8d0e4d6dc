"""Steady Stokes and Navier–Stokes flow with Taylor–Hood elements.

The equations are solved in units of the largest prescribed speed U and the domain's shortest side L:
−Δu + ∇p + Re (u·∇)u = 0 and ∇·u = 0, with Re = U L / ν.
"""

from collections.abc import Callable
from typing import Any

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem
from dolfinx.fem import petsc
from petsc4py import PETSc

from ..arrays import Array
from ..case.sections import Flow
from ..errors import InputError, SolverError
from ..progress import log
from .flow_boundary import boundary_velocity
from .linalg import MULTIGRID, Settings, converge, options_for, total
from .space import Space, assemble_matrix, assemble_vector
from .stokes import Stokes

TOLERANCE = 1e-9
SMALLEST_RESIDUAL = 1e-11
INNER_TOLERANCE = 0.1  # of each correction, since the next one mends what is left
LARGEST_FIXED_POINT_REYNOLDS = 150.0
SMALLEST_CONTINUATION_STEP = 1.05
_BLOCK_MULTIGRID = {
    "ksp_type": "fgmres", "ksp_gmres_restart": 100, "ksp_max_it": 1000,
    "pc_type": "fieldsplit", "pc_fieldsplit_type": "schur", "pc_fieldsplit_schur_fact_type": "upper",
    "pc_fieldsplit_schur_precondition": "a11",
    "fieldsplit_u_ksp_type": "preonly", **{f"fieldsplit_u_{key}": value for key, value in MULTIGRID.items()},
    "fieldsplit_p_ksp_type": "preonly", "fieldsplit_p_pc_type": "jacobi",
}  # fmt: skip


def newton_options(direct: bool, dimension: int = 2) -> dict[str, Any]:
    newton = {"snes_type": "newtonls", "snes_max_it": 12, "snes_rtol": TOLERANCE,
              "snes_atol": SMALLEST_RESIDUAL, "snes_stol": 1e-12}  # fmt: skip
    if not direct:
        return newton | _BLOCK_MULTIGRID | {"ksp_rtol": 1e-5}
    ordering = 0 if dimension == 2 else 5  # minimum degree, or METIS
    return newton | {"ksp_type": "preonly", "pc_type": "lu", "pc_factor_mat_solver_type": "mumps",
                     "mat_mumps_icntl_14": 60, "mat_mumps_icntl_7": ordering}  # fmt: skip


def nonlinear_solver(function: Callable[..., None], like: Any, jacobian: Any, is_pressure: Array) -> Any:
    """A solver for function(x) = 0, set up from the flow_ options. `like` is a vector of x's layout."""
    solver = PETSc.SNES().create(like.comm)
    solver.setFunction(function, like.duplicate())
    if jacobian:
        solver.setJacobian(*jacobian)
    solver.setOptionsPrefix("flow_")
    solver.setFromOptions()
    if jacobian:  # a looser absolute tolerance would keep Newton's method from its goal
        solver.setTolerances(atol=min(solver.atol, SMALLEST_RESIDUAL))
        solver.getKSP().setTolerances(atol=0.0)
    if (preconditioner := solver.getKSP().getPC()).getType() == "fieldsplit":
        numbers = np.arange(*like.getOwnershipRange(), dtype=PETSc.IntType)
        preconditioner.setFieldSplitIS(
            ("u", PETSc.IS().createGeneral(numbers[~is_pressure], like.comm)),
            ("p", PETSc.IS().createGeneral(numbers[is_pressure], like.comm)),
        )
    return solver


def solve_flow(quadratic: Space, flow: Flow, settings: Settings) -> tuple[Array, Array]:
    """The velocity and the kinematic pressure at the P2 nodes, ghosts included."""
    prescribed = boundary_velocity(quadratic, flow)
    speed = (
        max(quadratic.team.everyone(np.nan_to_num(np.linalg.norm(prescribed, axis=1)).max(initial=0))) or 1.0
    )
    length = float(quadratic.grid.mesh.extent.min())
    viscosity: Any = flow.viscosity or speed * length / (flow.reynolds or 1.0)  # type: ignore[operator]
    problem = _Problem(quadratic, prescribed / speed, length, bool(flow.outlets), settings)
    problem.solve(speed * length / viscosity if flow.kind == "navier-stokes" else 0.0)
    velocity = speed * problem.state.x.array[problem.velocity_dofs]
    return velocity, viscosity * speed / length * problem.pressure()


class _Problem:
    def __init__(
        self, quadratic: Space, prescribed: Array, length: float, has_outlet: bool, settings: Settings
    ) -> None:
        self.quadratic, self.grid, self.settings = quadratic, quadratic.grid, settings
        grid, dimension = self.grid, self.grid.mesh.dimension
        elements = [
            basix.ufl.element("Lagrange", grid.shape, 2, shape=(dimension,)),
            basix.ufl.element("Lagrange", grid.shape, 1),
        ]
        mixed = fem.functionspace(grid.domain, basix.ufl.mixed_element(elements))
        self.state, self.own = fem.Function(mixed), mixed.dofmap.index_map.size_local
        nodes = quadratic.functions.dofmap.list
        self.velocity_dofs = np.empty(prescribed.shape, dtype=np.int32)
        self.velocity_dofs[nodes] = mixed.dofmap.list[:, : -dimension - 1].reshape(*nodes.shape, dimension)
        self.pressure_dofs = mixed.dofmap.list[:, -dimension - 1 :]
        fixed = self.velocity_dofs[~np.isnan(prescribed)]
        self.state.x.array[fixed] = prescribed[~np.isnan(prescribed)]
        self.at_rest = self.state.x.petsc_vec.copy()
        if not has_outlet:  # the pressure is then known only up to a constant
            first_vertex = grid.mesh.cells[grid.cells] == grid.mesh.cells[0, 0]
            fixed = np.concatenate([fixed, np.unique(self.pressure_dofs[first_vertex])])
        self.held = ~np.isnan(prescribed[:, 0])
        self.fixed = fixed[fixed < self.own]
        self.conditions = [fem.dirichletbc(fem.Function(mixed), np.sort(fixed))]

        self.reynolds, self.expansion = grid.constant(0.0), grid.constant(0.0)
        unit, volume = grid.constant(length), grid.constant(length**-dimension)
        (v, q), (u, p), trial = ufl.TestFunctions(mixed), ufl.split(self.state), ufl.TrialFunctions(mixed)

        self.scales = grid.constant(length ** (2 - dimension)), grid.constant(length ** (1 - dimension))
        self.schur_form = -volume * trial[1] * q * ufl.dx
        stokes = (
            volume * unit * (unit * ufl.inner(ufl.grad(u), ufl.grad(v)) - p * ufl.div(v) - q * ufl.div(u))
        )
        inertia = volume * unit * self.reynolds * ufl.inner(ufl.grad(u) * u, v)
        self.equations = (stokes + inertia + volume * self.expansion * q) * ufl.dx(degree=5)
        self.residual_form = grid.compile(self.equations)
        self.is_pressure = np.isin(np.arange(self.own), self.pressure_dofs)
        if not has_outlet:
            self._balance(float(grid.mesh.volumes().sum()) / length**dimension)

    def _balance(self, volume: float) -> None:
        """A closed domain must let out what enters. What the mesh alone leaves over is spread evenly."""
        fluxes = assemble_vector(self.residual_form)[self.is_pressure]
        net, gross = total(self.grid.team, np.array([fluxes.sum(), np.abs(fluxes).sum()]))
        if abs(net) > 0.02 * gross + 1e-12:
            raise InputError(
                "flow.walls: more fluid enters than leaves, or the reverse. "
                "Name the open boundaries in flow.outlets."
            )
        self.expansion.value[...] = -net / volume

    def pressure(self) -> Array:
        element = self.quadratic.element
        values = np.empty(len(self.velocity_dofs))
        weights = np.column_stack([1 - element.points.sum(1), element.points])
        values[self.quadratic.functions.dofmap.list] = self.state.x.array[self.pressure_dofs] @ weights.T
        return values

    def _set(self, values: Array) -> None:
        self.state.x.array[: self.own] = values
        self.state.x.scatter_forward()

    def _residual(self, _: Any, x: Any, out: Any) -> None:
        self._set(x.array_r)
        values = assemble_vector(self.residual_form)
        values[self.fixed] = 0
        out.array_w[:] = values

    def _residual_norm(self, x: Any) -> float:
        residual = x.duplicate()
        self._residual(None, x, residual)
        return residual.norm()

    def _preconditioner(self, matrix: Any) -> Any:
        """The matrix itself, or for multigrid with the pressure's mass in place of its Schur complement."""
        if self.settings.direct:
            return matrix
        result = assemble_matrix(self.grid.compile(self.schur_form), self.conditions)
        result.axpy(1.0, matrix)
        return result

    def solve(self, reynolds: float) -> None:
        x, reached = self.at_rest.copy(), None
        # At a low Reynolds number the Stokes factors are all that is needed.
        if self.settings.direct and not self.settings.configures("flow_"):
            target = reynolds if reynolds <= LARGEST_FIXED_POINT_REYNOLDS else 0.0
            reached = target if self._fixed_point(x, target) else None
        if reached != reynolds:
            self._continue(x, reynolds, reached)
        self._set(x.array_r)

    def _fixed_point(self, x: Any, reynolds: float) -> bool:
        """Correct by Stokes solves of the residual, with Anderson's acceleration."""
        linear = Space(self.grid, 1)
        stokes = Stokes(self.quadratic, linear, self.held, *self.scales)
        pressures = np.empty(len(linear.points), dtype=np.int32)
        pressures[linear.functions.dofmap.list] = self.pressure_dofs
        velocities, pressures = self.velocity_dofs[: self.quadratic.size].T, pressures[: linear.size]
        free, pinned = ~self.held[: self.quadratic.size], np.isin(pressures, self.fixed)

        def correction(_: Any, x: Any, out: Any, tolerance: float = INNER_TOLERANCE) -> None:
            self._set(x.array_r)
            residual = assemble_vector(self.residual_form)
            solved = stokes.solve(residual[velocities] * free, residual[pressures], tolerance)
            if solved is None:
                out.set(np.nan)  # which ends the iteration
                return
            values = out.array_w
            values[velocities] = solved[0] * free
            values[pressures] = solved[1] - total(self.grid.team, solved[1][pinned].sum(keepdims=True))

        step = x.duplicate()
        correction(None, x, step, 1e-3 if reynolds else 0.01 * TOLERANCE)
        if not np.isfinite(step.norm()):
            return False
        x.axpy(-1.0, step)
        anderson = {"snes_type": "anderson", "snes_anderson_m": 8, "snes_max_it": 40,
                    "snes_atol": 10 * TOLERANCE * x.norm(), "snes_rtol": 0.0}  # fmt: skip
        self.reynolds.value[...] = reynolds
        return not reynolds or self._iterate(x, correction, anderson)

    def _continue(self, x: Any, reynolds: float, reached: float | None) -> None:
        """Newton's method, raising the Reynolds number in steps that shrink when one fails."""
        form = self.grid.compile(ufl.derivative(self.equations, self.state))
        matrix = assemble_matrix(form, self.conditions)
        preconditioner = self._preconditioner(matrix)
        options = newton_options(self.settings.direct, self.grid.mesh.dimension)

        def jacobian(_: Any, x: Any, *__: Any) -> None:
            self._set(x.array_r)
            matrix.zeroEntries()
            petsc.assemble_matrix(matrix, form, bcs=self.conditions)
            matrix.assemble()
            if preconditioner is not matrix:
                self._preconditioner(matrix).copy(preconditioner)

        def newton(target: float) -> bool:
            """Converged means a true residual that is small beside that of the first guess, or of rest."""
            self.reynolds.value[...] = target
            guess = x.copy()
            scale = max(self._residual_norm(x), self._residual_norm(self.at_rest))
            goal = 10 * max(TOLERANCE * scale, SMALLEST_RESIDUAL)
            converged = converge(
                lambda: self._residual_norm(guess) / goal,
                lambda: self._iterate(guess, self._residual, options, (jacobian, matrix, preconditioner)),
            )
            if converged:
                guess.copy(x)
            return converged

        if reached is None and not newton(0.0):
            raise SolverError("The Stokes solve failed. Refine the mesh, or check solver.petsc.")
        reached, ratio = 0.0, 3.0
        while reached < reynolds:
            target = min(reynolds, ratio * (reached or min(reynolds, 120.0) / 3))
            log.info("  Newton's method at Reynolds number %.4g", target)
            if newton(target):
                reached = target
            elif (ratio := (target / reached) ** 0.5 if reached else ratio / 2) < SMALLEST_CONTINUATION_STEP:
                remedy = (
                    "Change or remove the flow_ options."
                    if self.settings.configures("flow_")
                    else "Refine the mesh, or lower flow.reynolds: a steady flow may not exist."
                )
                raise SolverError(
                    f"The flow did not converge beyond Reynolds number {reached:.4g} of {reynolds:.4g}. "
                    + remedy
                )

    def _iterate(
        self, x: Any, function: Callable[..., None], options: dict[str, Any], jacobian: Any = None
    ) -> bool:
        """Solve from `x`, which is left as it was unless PETSc reports success."""
        guess = x.copy()
        with options_for("flow_", options, self.settings):
            solver = nonlinear_solver(function, x, jacobian, self.is_pressure)
            solver.solve(None, guess)
        converged = solver.getConvergedReason() > 0
        if converged:
            guess.copy(x)
        solver.destroy()
        return converged
