"""The elliptic prior of a field: covariance S A⁻¹MA⁻¹ S with A = γK + δM + βM_boundary and S diagonal."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import scipy.linalg
import ufl

from ..arrays import Array, Factored
from .footprints import reference_mass
from .linalg import Settings, multiply, own_rows, solver_for, total, whole
from .selected_inverse import inverse_diagonal
from .space import Space, assemble_matrix

ROBIN = 1.42  # β = √(γδ)/1.42 keeps the variance near a boundary close to that inside
FIELDS_AT_ONCE = 1 << 24  # entries
# Of the largest variance among the functionals: the square of the sweeps' usual tolerance.
NEGLIGIBLE_VARIANCE = 1e-14


def coefficients_for(length: float, dimension: int) -> tuple[float, float]:
    """(γ, δ) of the Matérn field of sd 1 in free space whose correlation is about 0.14 at `length`."""
    smoothness = 2 - dimension / 2
    wavenumber = math.sqrt(8 * smoothness) / length
    gamma = math.sqrt(math.gamma(smoothness) / (4 * math.pi) ** (dimension / 2)) / wavenumber**smoothness
    return gamma, gamma * wavenumber**2


class FieldPrior:
    """With `unit_sd`, S makes the pointwise sd exactly one on this mesh. Otherwise S is the identity."""

    def __init__(self, space: Space, gamma: float, delta: float, unit_sd: bool, settings: Settings) -> None:
        self.space, self.team, self.delta, self.unit_sd = space, space.team, delta, unit_sd
        grid = space.grid
        u, w = ufl.TrialFunction(space.functions), ufl.TestFunction(space.functions)
        weights = [grid.constant(value) for value in (gamma, delta, math.sqrt(gamma * delta) / ROBIN)]
        form = (weights[0] * ufl.dot(ufl.grad(u), ufl.grad(w)) + weights[1] * u * w) * ufl.dx + weights[
            2
        ] * u * w * ufl.ds
        self.operator, self.mass = (
            assemble_matrix(grid.compile(form)),
            assemble_matrix(grid.compile(u * w * ufl.dx)),
        )
        self.scaling = self._unscaled_variance**-0.5 if unit_sd else np.ones(space.size)
        self.solver = solver_for(self.operator, space.team, settings, "prior_", symmetric=True)

    @cached_property
    def _unscaled_variance(self) -> Array:
        """diag(A⁻¹MA⁻¹) is the derivative of −diag((A + εM)⁻¹), taken here by a central difference."""
        operator, mass = (own_rows(whole(matrix, self.team)) for matrix in (self.operator, self.mass))
        step = 5e-4 * self.delta
        below, above = self.team.spread(
            lambda shift: inverse_diagonal(operator + shift * mass), [-step, step]
        )
        return ((below - above) / (2 * step))[slice(*self.space.index_map.local_range)]

    def variance(self) -> Array:
        return self._unscaled_variance * self.scaling**2

    def white_noise(self, rng: np.random.Generator, count: int) -> Array:
        """Loads of covariance M, drawn cell by cell in the mesh's order so that the ranks do not matter."""
        grid = self.space.grid
        root, sizes = np.linalg.cholesky(reference_mass(self.space)), np.sqrt(grid.mesh.volumes(grid.cells))
        draws = (rng.standard_normal((len(grid.mesh.cells), len(root)))[grid.cells] for _ in range(count))
        return np.array([self.space.from_cells(sizes[:, None] * draw @ root.T) for draw in draws])

    def colour(self, loads: Array) -> Array:
        """S A⁻¹ loads: a sample of the prior for each white noise."""
        return self.solver.solve(loads) * self.scaling


class SeenField:
    """The finitely many directions of a field's prior that some functionals see.

    With z standard normal, the functionals are `factor @ z`, and the field is `lift(z)` plus a remainder
    that is independent of z. `level` holds the functionals of a field of one.
    """

    def __init__(self, prior: FieldPrior, blocks: Iterable[Factored], count: int) -> None:
        """The `blocks` are taken one at a time, since together they may not fit in memory."""
        self.prior, self.level, self._largest, parts = prior, np.zeros(count), 0.0, []
        self._basis = np.zeros((0, prior.space.size))  # orthonormal in M
        width = int(np.clip(FIELDS_AT_ONCE // prior.space.total, 8, 160))
        for block in blocks:
            self.level[block.rows] += block.coefficients @ total(prior.team, block.basis.sum(1))
            for some in (slice(start, start + width) for start in range(0, len(block.basis), width)):
                scores = self._span(prior.solver.solve(block.basis[some] * prior.scaling))
                parts.append((block.rows, block.coefficients[:, some], scores))
        self.factor = np.zeros((count, len(self._basis)))
        for rows, coefficients, scores in parts:
            self.factor[rows, : scores.shape[1]] += coefficients @ scores

    def _products(self, fields: Array, others: Array) -> Array:
        return total(self.prior.team, fields @ others.T)

    def _span(self, fields: Array) -> Array:
        """Extend the basis to hold the `fields`, by block Gram–Schmidt. Returns their coefficients."""
        mass, known = self.prior.mass, len(self._basis)
        weighted = multiply(mass, fields)
        self._largest = total(self.prior.team, np.einsum("fn,fn->f", fields, weighted)).max(
            initial=self._largest
        )
        scores, floor = self._products(weighted, self._basis), NEGLIGIBLE_VARIANCE * self._largest
        fields -= scores @ self._basis
        gram = self._products(fields, multiply(mass, fields))
        if gram.diagonal().max() <= floor:
            return scores
        lower, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram, lower=1, tol=floor)
        fields = np.linalg.inv(np.tril(lower[:rank, :rank])) @ fields[pivots[:rank] - 1]
        # Round-off has left the faint ones only roughly orthonormal.
        fields -= self._products(multiply(mass, fields), self._basis) @ self._basis
        fields = np.linalg.inv(np.linalg.cholesky(self._products(fields, multiply(mass, fields)))) @ fields
        self._basis.resize((known + rank, fields.shape[1]), refcheck=False)
        self._basis[known:] = fields
        return np.hstack([scores, self._products(weighted, fields)])

    def lift(self, scores: Array) -> Array:
        """The fields of `scores`, (fields, directions)."""
        return self.prior.colour(multiply(self.prior.mass, scores @ self._basis))

    def remainders(self, rng: np.random.Generator, count: int) -> Array:
        """Samples of the part of the field that the functionals do not see."""
        noise = self.prior.white_noise(rng, count)
        return self.prior.colour(noise) - self.lift(self._products(noise, self._basis))
