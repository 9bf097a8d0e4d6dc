"""The paper's space-time Galerkin system (4.7): piecewise linear trial and test functions in time."""

from typing import Any

import numpy as np
import scipy.sparse as sparse
from petsc4py import PETSc

from ..arrays import Array
from ..errors import SolverError
from .linalg import multiply, options_for, own_rows
from .transport import System


def time_matrices(nodes: Array) -> tuple[Any, Any]:
    """∫ψᵢψⱼ′ and ∫ψᵢψⱼ. The first row of each is empty: the initial condition takes its place."""
    count, step = len(nodes), nodes[1] - nodes[0]
    inner, last = np.r_[0.0, np.ones(count - 2)], np.eye(1, count, count - 1)[0]
    derivative = sparse.diags_array([np.full(count - 1, -0.5), last / 2, inner / 2], offsets=[-1, 0, 1])
    mass = sparse.diags_array([np.ones(count - 1), 4 * np.r_[inner, 0.5], inner], offsets=[-1, 0, 1]) * (
        step / 6
    )
    return derivative.tocsr(), mass.tocsr()


class SpaceTime:
    """The whole system, ordered by space and then by time, so that it is shared out as the mesh is."""

    def __init__(self, system: System, nodes: Array) -> None:
        self.system, self.count = system, len(nodes)
        derivative, self.time_mass = time_matrices(nodes)
        mass, stiffness = (
            own_rows(m.transpose(PETSc.Mat()) if system.transposed else m)
            for m in (system.mass, system.stiffness)
        )
        self.scale = max(system.team.everyone(np.abs(mass.data).max(initial=0)))
        identity = sparse.eye_array(*mass.shape, k=system.mass.getOwnershipRange()[0])
        first = sparse.coo_array(([self.scale], ([0], [0])), shape=derivative.shape)
        rows = sparse.csr_array(
            sparse.kron(mass, derivative)
            + sparse.kron(stiffness, self.time_mass)
            + sparse.kron(identity, first)
        )
        csr = (rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data)
        self.matrix = PETSc.Mat().createAIJ([rows.shape, rows.shape], csr=csr, comm=system.team.comm)
        self._solver = PETSc.KSP().create(system.team.comm)
        defaults = {
            "ksp_type": "gmres",
            "ksp_rtol": 1e-13,
            "ksp_max_it": 10,
            "pc_type": "lu",
            "pc_factor_mat_solver_type": "mumps",
            "mat_mumps_icntl_14": 100,
        }
        with options_for("spacetime_", defaults, system.settings):
            self._solver.setOptionsPrefix("spacetime_")
            self._solver.setOperators(self.matrix)
            self._solver.setFromOptions()
            self._solver.setUp()

    def solve(self, state: Array, load: Array, history: Array) -> Array:
        """The solution at each time node: (nodes, own unknowns)."""
        right = np.outer(load, self.time_mass @ history)
        right[:, 0] = self.scale * state
        solution, vector = self.matrix.createVecs()
        vector.array_w[:] = right.ravel()
        self._solver.solve(vector, solution)
        if (reason := self._solver.getConvergedReason()) <= 0:
            raise SolverError(
                f"The space-time solve failed (PETSc reason {reason}). "
                "Use fewer steps or another time.scheme."
            )
        states = solution.array_r.reshape(-1, self.count).T.copy()
        return states * self.system.free if self.system.transposed else states

    def residual(self, states: Array) -> Array:
        """A·u, the weak form of (∂ₜ + 𝓛)u at each time node after the first."""
        return multiply(self.matrix, states.T.reshape(1, -1)).reshape(-1, self.count).T[1:]
