"""The paper's space-time Galerkin system (4.7): piecewise linear trial and test functions in time."""

from typing import Any

import numpy as np
import scipy.sparse as sparse
from petsc4py import PETSc

from ..arrays import Array
from .linalg import Iterative, from_own_rows, multiply, own_rows
from .system import System

ATTEMPTS = (
    {"ksp_max_it": 10, "pc_type": "lu", "pc_factor_mat_solver_type": "mumps", "mat_mumps_icntl_14": 100},
)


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
        self.matrix = from_own_rows(rows, system.team)
        self._solver = Iterative(
            self.matrix,
            system.settings,
            "spacetime_",
            1e-13,
            ATTEMPTS,
            "Use fewer steps or another time.scheme.",
        )

    def solve(self, state: Array, load: Array, history: Array) -> Array:
        """The solution at each time node: (nodes, own unknowns)."""
        right = np.outer(load, self.time_mass @ history)
        right[:, 0] = self.scale * state
        states = self._solver.solve(right.reshape(1, -1)).reshape(-1, self.count).T.copy()
        return states * self.system.free if self.system.transposed else states

    def residual(self, states: Array) -> Array:
        """A·u, the weak form of (∂ₜ + 𝓛)u at each time node after the first."""
        return multiply(self.matrix, states.T.reshape(1, -1)).reshape(-1, self.count).T[1:]
