"""A storage zone as a second block of the system. Each rank's state is its c, followed by its s.

At each node s′ = k(c − s) − λₛs, with k = exchange · θ / θₛ. The mobile water loses what the zone gains.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from petsc4py import PETSc

from ..arrays import Array
from ..site.water import PerCell
from .linalg import Solver, multiply
from .space import Space


class StorageZone:
    """Its `capacity` θₛ is `ratio` times the mobile water's `mean` one, whose mass matrix is `gram`."""

    def __init__(
        self, space: Space, mean: PerCell, ratio: PerCell, exchange: PerCell, decay: PerCell, gram: Any
    ) -> None:
        self.space, self.capacity, self._exchange = space, mean * ratio, exchange
        self._gram, self._own_gram = gram, gram * float(np.mean(ratio))
        self._around = self._at_nodes(self.capacity)
        self._decay = self._at_nodes(self.capacity * decay) / self._around
        # The rows of s are scaled to the size of the others.
        self._sizes = self._own_gram.getDiagonal().array_r.copy()

    def _at_nodes(self, density: PerCell) -> Array:
        """Its integral over the cells around each node."""
        grid = self.space.grid
        return self.space.from_cells(np.repeat(grid.own(density) * grid.volumes, self.space.element.dim))

    def _diagonal(self, values: Array) -> Any:
        matrix = PETSc.Mat().createAIJ(self._gram.getSizes(), nnz=(1, 0), comm=self._gram.comm)
        matrix.setDiagonal(_vector(self._gram, values))
        matrix.assemble()
        return matrix

    def coupled(self, mass: Any, stiffness: Any, own_mass: Any, mobile: PerCell) -> tuple[Any, Any, Any]:
        """M, K and the Gram matrix of both zones. `own_mass` is weighted by θₛ, and `mobile` is θ."""
        rate, exchange = self._at_nodes(self._exchange * mobile) / self._around, own_mass
        exchange.diagonalScale(R=_vector(exchange, rate))
        lower = [self._diagonal(self._sizes * own) for own in (-rate, rate + self._decay)]
        blocks = (
            [[mass, None], [None, self._diagonal(self._sizes)]],
            [[stiffness + exchange, -exchange], lower],
            [[self._gram, None], [None, self._own_gram]],
        )
        first, second, third = (PETSc.Mat().createNest(own, comm=mass.comm).convert("aij") for own in blocks)
        return first, second, third

    def accounts(self) -> tuple[Array, Array]:
        """The mass in the zone, and the rate at which it decays, as functionals of s."""
        stored = self.space.from_cells(self.space.moments(self.capacity))
        return stored, stored * self._decay

    def solver(self, mass: Any, shift: float, stiffness: Any, make: Callable[[Any], Solver]) -> Solver:
        matrix = stiffness * shift
        matrix.axpy(1.0, mass, PETSc.Mat.Structure.SUBSET_NONZERO_PATTERN)
        return _Condensed(matrix, make)


def _vector(matrix: Any, values: Array) -> Any:
    vector = matrix.createVecRight()
    vector.array_w[:] = values
    return vector


class _Condensed:
    """Solves [[A, B], [C, D]] with diagonal C and D through A − B D⁻¹ C, which is as sparse as A."""

    def __init__(self, matrix: Any, make: Callable[[Any], Solver]) -> None:
        start, size = matrix.getOwnershipRange()[0], matrix.getLocalSize()[0] // 2
        halves = [PETSc.IS().createStride(size, start + at * size, 1, matrix.comm) for at in range(2)]
        first, self._upper, *lower = (matrix.createSubMatrix(rows, own) for rows in halves for own in halves)
        self._lower, self._last = (own.getDiagonal().array_r.copy() for own in lower)
        coupling = self._upper.copy()
        coupling.diagonalScale(R=_vector(coupling, self._lower / self._last))
        first.axpy(-1.0, coupling, PETSc.Mat.Structure.SUBSET_NONZERO_PATTERN)
        self._solver = make(first)

    def solve(self, block: Array, transpose: bool = False) -> Array:
        mobile, stored = np.hsplit(block, 2)
        if transpose:
            solved = self._solver.solve(mobile - self._lower * stored / self._last, True)
            return np.hstack([solved, (stored - multiply(self._upper, solved, True)) / self._last])
        solved = self._solver.solve(mobile - multiply(self._upper, stored / self._last))
        return np.hstack([solved, (stored - self._lower * solved) / self._last])
