"""Repeated Stokes solves from the factors of one scalar Laplacian, a tenth of those of the whole system."""

from typing import Any

import numpy as np
import ufl
from dolfinx import fem

from ..arrays import Array
from .linalg import Factorised, multiply, total
from .space import Space, assemble_matrix

MOST_DIRECTIONS = 300


class Stokes:
    """Solves A uᵢ + Bᵢᵀp = fᵢ and Σ Bᵢuᵢ = g, with u zero at the `fixed` nodes and ghosts.

    A is the form `viscous`·∇u·∇v and Bᵢ is −`coupling`·q ∂ᵢu. Conjugate gradients find the pressure. Their
    directions are kept, so the pressures that are slow to converge are found only once for all solves.
    """

    def __init__(self, quadratic: Space, linear: Space, fixed: Array, viscous: Any, coupling: Any) -> None:
        grid, self.team = quadratic.grid, quadratic.team
        u, v = ufl.TrialFunction(quadratic.functions), ufl.TestFunction(quadratic.functions)
        p, q = ufl.TrialFunction(linear.functions), ufl.TestFunction(linear.functions)
        held = fem.dirichletbc(0.0, np.flatnonzero(fixed).astype(np.int32), quadratic.functions)
        laplacian = assemble_matrix(
            grid.compile(viscous * ufl.dot(ufl.grad(u), ufl.grad(v)) * ufl.dx), [held]
        )
        self._laplacian = Factorised(laplacian, self.team, symmetric=True)
        self._mass = Factorised(assemble_matrix(grid.compile(p * q * ufl.dx)), self.team, symmetric=True)
        self._parts = [
            assemble_matrix(grid.compile(-coupling * q * u.dx(axis) * ufl.dx), [held])
            for axis in range(grid.mesh.dimension)
        ]
        self._closed = all(self.team.everyone(fixed[quadratic.on_boundary(grid.exterior)].all()))
        self._count = 0
        self._directions, self._images = np.empty((2, MOST_DIRECTIONS, linear.size))
        self._pressures = linear.total

    def _divergence(self, velocity: Array) -> Array:
        return np.sum(
            [multiply(part, u[None])[0] for part, u in zip(self._parts, velocity, strict=True)], axis=0
        )

    def _pushed_by(self, pressure: Array) -> Array:
        return self._laplacian.solve(
            np.vstack([multiply(part, pressure[None], True) for part in self._parts])
        )

    def _dot(self, first: Array, second: Array) -> Array:
        return total(self.team, np.atleast_2d(first) @ second)

    def solve(self, forces: Array, expansion: Array, tolerance: float) -> tuple[Array, Array] | None:
        """(u, p) with the divergence's error cut to `tolerance`, or None if that takes too long."""
        velocity = self._laplacian.solve(forces)
        left = self._divergence(velocity) - expansion
        if self._closed:  # a constant pressure then does nothing
            left -= total(self.team, left.sum(keepdims=True)) / self._pressures
        goal = tolerance**2 * self._dot(self._mass.solve(left[None]), left)[0]
        weights = self._dot(self._directions[: self._count], left)
        pressure = weights @ self._directions[: self._count]
        if self._count:
            left -= weights @ self._images[: self._count]
            velocity -= self._pushed_by(pressure)
        while self._count < MOST_DIRECTIONS:
            direction = self._mass.solve(left[None])[0]
            if self._dot(direction, left)[0] <= goal:
                return velocity, pressure
            direction -= self._dot(self._images[: self._count], direction) @ self._directions[: self._count]
            pushed = self._pushed_by(direction)
            image = self._divergence(pushed)
            energy, slope = self._dot(np.array([image, left]), direction)
            if not energy > 0:
                break
            self._directions[self._count], self._images[self._count] = (
                np.array([direction, image]) / energy**0.5
            )
            self._count, step = self._count + 1, slope / energy
            pressure, left, velocity = (
                pressure + step * direction,
                left - step * image,
                velocity - step * pushed,
            )
        return None
