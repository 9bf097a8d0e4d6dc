"""Products and solves on blocks of distributed fields, (fields, this rank's unknowns)."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import scipy.linalg
import scipy.sparse as sparse
from mpi4py import MPI
from petsc4py import PETSc

from ..arrays import Array
from ..errors import SolverError
from ..parallel import Team
from .cholmod import cholesky_solver
from .panels import PanelFactors

# Added to right-hand sides, so that the tails of a narrow source never become slow denormal numbers.
FLOOR = 1e-100
MULTIGRID = {
    "pc_type": "hypre",
    "pc_hypre_boomeramg_strong_threshold": 0.5,
    "pc_hypre_boomeramg_coarsen_type": "HMIS",
    "pc_hypre_boomeramg_interp_type": "ext+i",
    "pc_hypre_boomeramg_P_max": 4,
}
# GMRES with incomplete factors. Multigrid takes over once those prove too weak.
ATTEMPTS = (
    {"pc_type": "bjacobi", "sub_pc_factor_zeropivot": 0.0, "ksp_max_it": 90},
    MULTIGRID | {"ksp_max_it": 200},
    {"pc_type": "asm", "sub_pc_factor_levels": 2, "sub_pc_factor_zeropivot": 0.0, "ksp_max_it": 3000},
)
# A solver aims at its tolerance in the preconditioner's norm. The true residual may be this much larger.
RESIDUAL_MARGIN = 1e3
ROUND_OFF = 1e-14
WIDE = 24  # fields in a block, from which dense products repay their set-up
LARGEST_FOR_PANELS = 300_000  # unknowns, beyond which MUMPS is quicker


@dataclass(frozen=True)
class Settings:
    """Whether to factorise, and the user's PETSc options. Factors with large dense `fronts` go to MUMPS.
    An iterative solver aims at `tolerance`."""

    direct: bool = True
    options: dict[str, Any] = field(default_factory=dict)
    fronts: bool = False
    tolerance: float = 1e-11

    def configures(self, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in self.options)


class Solver(Protocol):
    def solve(self, block: Array, transpose: bool = False) -> Array: ...


def total(team: Team, values: Array) -> Array:
    """The sum of `values` over the ranks."""
    values = np.ascontiguousarray(values, dtype=float)
    if team.size > 1:
        team.comm.Allreduce(MPI.IN_PLACE, values)
    return values


def _each(matrix: Any, action: Callable[[Any, Any], None], block: Array, transpose: bool = False) -> Array:
    block = np.ascontiguousarray(block, dtype=float)
    layouts = matrix.getSizes()[:: 1 if transpose else -1]
    result = np.zeros((len(block), layouts[1][0]))
    given, wanted = (
        PETSc.Vec().createWithArray(np.empty(sizes[0]), sizes, comm=matrix.comm) for sizes in layouts
    )
    for row, out in zip(block, result, strict=True):
        given.placeArray(row)
        wanted.placeArray(out)
        action(given, wanted)
        given.resetArray()
        wanted.resetArray()
    given.destroy()
    wanted.destroy()
    return result


def multiply(matrix: Any, block: Array, transpose: bool = False) -> Array:
    if len(block) >= WIDE and block.flags.f_contiguous and matrix.comm.size == 1:
        rows = own_rows(matrix)  # one pass over it serves all fields
        return ((rows.T if transpose else rows) @ block.T).T
    return _each(matrix, matrix.multTranspose if transpose else matrix.mult, block, transpose)


def combine(first: Any, weight: float, second: Any) -> Any:
    """first + weight · second, for matrices of one sparsity."""
    result = first.copy()
    result.axpy(weight, second, PETSc.Mat.Structure.SAME_NONZERO_PATTERN)
    return result


def own_rows(matrix: Any) -> Any:
    """This rank's rows as a SciPy matrix."""
    return sparse.csr_array(
        matrix.getValuesCSR()[::-1], shape=(matrix.getLocalSize()[0], matrix.getSize()[1])
    )


def from_own_rows(rows: Any, team: Team) -> Any:
    """A square PETSc matrix from each rank's rows, which are a SciPy matrix in compressed rows."""
    csr = (rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data)
    return PETSc.Mat().createAIJ([rows.shape, rows.shape], csr=csr, comm=team.comm)


def whole(matrix: Any, team: Team) -> Any:
    """A copy of the whole matrix on each rank."""
    return matrix.getRedundantMatrix(team.size) if team.size > 1 else matrix


def orthonormalise(team: Team, block: Array) -> tuple[Array, Array]:
    """(weights, basis) with block = weights @ basis and orthonormal rows in the basis."""
    local, triangle = scipy.linalg.qr(block.T, mode="economic", check_finite=False)
    if team.size == 1:
        return triangle.T, local.T
    triangles = team.everyone(triangle)
    mixing, triangle = np.linalg.qr(np.vstack(triangles))
    first = sum(map(len, triangles[: team.rank]))
    return triangle.T, mixing[first : first + local.shape[1]].T @ local.T


@contextmanager
def options_for(prefix: str, defaults: dict[str, Any], settings: Settings) -> Iterator[None]:
    """Put `defaults`, overridden by the user's options with this prefix, in PETSc's database for a while."""
    database = PETSc.Options()
    chosen = {prefix + key: value for key, value in defaults.items() if not database.hasName(prefix + key)}
    chosen |= {key: value for key, value in settings.options.items() if key.startswith(prefix)}
    try:
        for key, value in chosen.items():
            database[key] = value
        yield
    except PETSc.Error as error:
        reason = str(error).splitlines()[-1].partition("] ")[2].rstrip(".")
        raise SolverError(
            f"PETSc failed in the {prefix[:-1]} solver: {reason}. Check the options that begin with {prefix}."
        ) from None
    finally:
        for key in chosen:
            del database[key]


class Factorised:
    """A direct solver. Each rank holds the factors and solves a share of the block's fields.

    A parallel triangular solve is several times slower than a serial one, so this scales far better.
    """

    def __init__(self, matrix: Any, team: Team, symmetric: bool, fronts: bool = False) -> None:
        self.team, self._fronts = team, fronts or matrix.getSize()[0] >= LARGEST_FOR_PANELS
        self.sizes = np.diff(matrix.getOwnershipRanges())
        self._matrix, self._symmetric = whole(matrix, team), symmetric
        self._latest: dict[bool, Any] = {}

    @cached_property
    def _cholesky(self) -> Callable[[Array], Array]:
        return cholesky_solver(own_rows(self._matrix).T)

    def _lu(self, transpose: bool) -> Any:
        """The transpose gets factors of its own, since PETSc's transposed solve is three times slower."""
        if transpose not in self._latest:
            self._latest.clear()
            solver = PETSc.PC().create(self._matrix.comm)
            solver.setOperators(self._matrix.transpose(PETSc.Mat()) if transpose else self._matrix)
            solver.setType("lu")
            solver.setFactorSolverType("mumps" if self._fronts else "petsc")
            # PETSc's test for a zero pivot is absolute, and would depend on the user's units.
            solver.setFactorPivot(zeropivot=0.0)
            solver.setUp()
            self._latest[transpose] = solver
        return self._latest[transpose]

    @cached_property
    def _panels(self) -> PanelFactors:
        return PanelFactors(own_rows(self._matrix))

    def solve(self, block: Array, transpose: bool = False) -> Array:
        if self.team.size == 1:
            return self._solve_whole(block, transpose)
        shares = np.diff(np.linspace(0, len(block), self.team.size + 1).round().astype(int))
        mine, comm = shares[self.team.rank], self.team.comm
        outgoing, incoming = shares * block.shape[1], mine * self.sizes
        received, result = np.empty(incoming.sum()), np.empty(block.shape)
        comm.Alltoallv([np.ascontiguousarray(block, dtype=float), outgoing], [received, incoming])
        pieces = np.split(received, np.cumsum(incoming)[:-1])
        solved = self._solve_whole(
            np.hstack([p.reshape(mine, s) for p, s in zip(pieces, self.sizes, strict=True)]), transpose
        )
        returned = np.concatenate(
            [part.ravel() for part in np.split(solved, np.cumsum(self.sizes)[:-1], axis=1)]
        )
        comm.Alltoallv([returned, incoming], [result, outgoing])
        return result

    def _solve_whole(self, block: Array, transpose: bool) -> Array:
        if not len(block):
            return block
        if self._symmetric:
            return self._cholesky(block.T + FLOOR).T
        if self._fronts:
            return self._by_fronts(block + FLOOR, transpose)
        if len(block) >= WIDE:
            return self._panels.solve(block, transpose, FLOOR)
        factors = self._lu(transpose).getFactorMatrix()
        return _each(factors, factors.solve, block + FLOOR)

    def _by_fronts(self, block: Array, transpose: bool) -> Array:
        """MUMPS solves a block in one pass over its factors, and the transpose with the same ones."""
        factors, result = self._lu(False), np.empty(block.shape)
        given, wanted = (
            PETSc.Mat().createDense(block.shape[::-1], array=np.ravel(own), comm=self._matrix.comm)
            for own in (block, result)
        )
        (factors.matApplyTranspose if transpose else factors.matApply)(given, wanted)
        given.destroy()
        wanted.destroy()
        return result


def krylov_solver(matrix: Any, prefix: str) -> Any:
    solver = PETSc.KSP().create(matrix.comm)
    solver.setOptionsPrefix(prefix)
    solver.setOperators(matrix)
    solver.setFromOptions()
    solver.setTolerances(atol=0.0)  # an absolute tolerance would depend on the user's units
    return solver


def converge(excess: Callable[[], float], improve: Callable[[], bool]) -> bool:
    """Call `improve` until `excess`, a residual as a multiple of its goal, is at most one.

    PETSc's own verdict is not enough: under some options it reports success without looking at a residual.
    This gives up when `improve` fails, or does not halve the residual.
    """
    last = np.inf
    while improve():
        if (now := excess()) <= 1:
            return True
        if not now < last / 2:
            break
        last = now
    return False


class Iterative:
    """A PETSc solver, with each of `attempts` as its default options in turn until one converges."""

    def __init__(
        self,
        matrix: Any,
        settings: Settings,
        prefix: str,
        tolerance: float = 1e-11,
        attempts: tuple[dict[str, Any], ...] = ATTEMPTS,
        remedy: str = 'Set solver.linear = "direct".',
    ) -> None:
        self.matrix, self.settings, self.prefix, self.tolerance = matrix, settings, prefix, tolerance
        self.remedy = f"Change or remove the {prefix} options." if settings.configures(prefix) else remedy
        self._attempts = [{"ksp_rtol": tolerance} | attempt for attempt in attempts]
        self._diagonal = matrix.getDiagonal()
        self._solvers: dict[bool, Any] = {}

    def solve(self, block: Array, transpose: bool = False) -> Array:
        return _each(self.matrix, lambda given, wanted: self._solve_one(given, wanted, transpose), block)

    def _solve_one(self, given: Any, wanted: Any, transpose: bool) -> None:
        while self._attempts:
            with options_for(self.prefix, self._attempts[0], self.settings):
                if transpose not in self._solvers:
                    matrix = self.matrix.transpose(PETSc.Mat()) if transpose else self.matrix
                    self._solvers[transpose] = krylov_solver(matrix, self.prefix)
                if self._refine(self._solvers[transpose], given, wanted):
                    return
            self._attempts, self._solvers = self._attempts[1:], {}
        raise SolverError(f"The {self.prefix[:-1]} solver did not converge. {self.remedy}")

    def _refine(self, solver: Any, given: Any, wanted: Any) -> bool:
        """Iterative refinement from zero, which takes a single solve under the default options."""
        matrix, residual, step = solver.getOperators()[0], given.copy(), given.duplicate()
        goal = RESIDUAL_MARGIN * self.tolerance * given.norm()
        wanted.set(0.0)

        def correct() -> bool:
            step.set(0.0)
            solver.solve(residual, step)
            wanted.axpy(1.0, step)
            return solver.getConvergedReason() > 0

        def excess() -> float:
            matrix.mult(wanted, residual)
            residual.aypx(-1.0, given)
            step.pointwiseMult(self._diagonal, wanted)  # the size of the terms that cancel in the residual
            return residual.norm() / (goal + ROUND_OFF * step.norm())

        converged = goal == 0 or converge(excess, correct)
        residual.destroy()
        step.destroy()
        return converged


def solver_for(
    matrix: Any, team: Team, settings: Settings, prefix: str, symmetric: bool = False
) -> Factorised | Iterative:
    if settings.direct and not settings.configures(prefix):
        return Factorised(matrix, team, symmetric, settings.fronts)
    return Iterative(matrix, settings, prefix, settings.tolerance)
