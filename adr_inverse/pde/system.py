"""The discrete transport M u′ + K u = Σ loadᵢ θᵢ(t), and the ledger of its mass.

A row with a prescribed value is zero in M and a multiple of the identity in K, so it reads u = value.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from petsc4py import PETSc

from ..arrays import Array
from ..parallel import Team
from .linalg import Iterative, Settings, Solver, multiply, total


@dataclass(frozen=True)
class Ledger:
    """Each account changes at the rate `held` · u′ + `rates` · u + `supplied`ᵢ θᵢ(t).

    The `maps.ACCOUNTS` are followed by one for what enters through each boundary that has a value. `held` and
    `rates` are (accounts, this rank's unknowns), and `supplied` is (loads, accounts).
    """

    team: Team
    held: Array
    rates: Array
    supplied: Array

    def entries(self, changes: Array, integrals: Array) -> Array:
        """(states, accounts), from the states' changes and their integrals over the same time."""
        return total(self.team, changes @ self.held.T + integrals @ self.rates.T)


@dataclass(frozen=True)
class System:
    """M, K and the loads, or with `transposed` the adjoint system Mᵀ, Kᵀ. `gram` is the mass matrix of the
    water alone. `solver_at(shift)` factorises M + shift·K, and `ledger()` assembles the ledger."""

    team: Team
    mass: Any
    stiffness: Any
    gram: Any
    loads: Array
    free: Array
    settings: Settings
    solver_at: Callable[[float], Solver]
    ledger: Callable[[], Ledger]
    transposed: bool = False
    solvers: dict[float, Solver] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """This rank's unknowns."""
        return len(self.free)

    def adjoint(self) -> "System":
        return replace(self, transposed=True)

    def times_mass(self, block: Array) -> Array:
        return multiply(self.mass, block, self.transposed)

    def times_stiffness(self, block: Array) -> Array:
        return multiply(self.stiffness, block, self.transposed)

    def solve_with_boundary(self, shift: float, block: Array) -> Array:
        """(M + shift·K)⁻¹ block. The factors are kept."""
        if shift not in self.solvers:
            self.solvers[shift] = self.solver_at(shift)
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
