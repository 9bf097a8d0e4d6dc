"""The elliptic prior of a field: covariance S A⁻¹MA⁻¹ S with A = γK + δM + βM_boundary and S diagonal."""

import math
from functools import cached_property

import numpy as np
import scipy.linalg
import ufl

from ..arrays import Array, Factored
from ..progress import tracked
from .footprints import reference_mass
from .linalg import Settings, multiply, own_rows, solver_for, total, whole
from .selected_inverse import inverse_diagonal
from .space import Space, assemble_matrix

ROBIN = 1.42  # β = √(γδ)/1.42 keeps the variance near a boundary close to that inside
FIELDS_AT_ONCE = 1 << 24  # entries
# Of the largest variance among the functionals: a little above the round-off of their Gram matrix.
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


def _pivoted_root(gram: Array) -> tuple[Array, Array]:
    """A narrow R with R Rᵀ = gram, and the rows of R that form a lower triangle."""
    if not gram.any():
        return np.zeros((len(gram), 0)), np.zeros(0, dtype=int)
    floor = NEGLIGIBLE_VARIANCE * gram.diagonal().max()
    lower, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram, lower=1, tol=floor)
    return np.tril(lower[:, :rank])[np.argsort(pivots)], pivots[:rank] - 1


class SeenField:
    """The finitely many directions of a field's prior that some functionals see.

    With z standard normal, the functionals are `factor @ z`, and the field is `lift(z)` plus a remainder
    that is independent of z.
    """

    def __init__(self, prior: FieldPrior, blocks: list[Factored], count: int) -> None:
        """`blocks` are emptied as they are used, since they may fill half of the memory."""
        self.prior = prior
        layout = [(block.rows, block.coefficients) for block in blocks]
        size = sum(len(block.basis) for block in blocks)
        self._solved, done = np.empty((size, prior.space.size)), 0
        width = int(np.clip(FIELDS_AT_ONCE // prior.space.total, 8, 160))
        for _ in tracked(range(len(blocks)), "prior of the initial state"):
            basis = blocks.pop(0).basis
            for start in range(0, len(basis), width):
                part = prior.solver.solve(basis[start : start + width] * prior.scaling)
                self._solved[done : done + len(part)], done = part, done + len(part)
        root, pivots = _pivoted_root(self._gram(width))
        # The pivots' fields span all the others, which are dropped.
        kept = np.sort(pivots)
        for place, row in enumerate(kept):
            self._solved[place] = self._solved[row]
        self._solved.resize((len(kept), prior.space.size), refcheck=False)
        self._pivots, self._triangle = np.searchsorted(kept, pivots), root[pivots]
        self.factor, done = np.zeros((count, len(kept))), 0
        for rows, coefficients in layout:
            self.factor[rows] += coefficients @ root[done : done + coefficients.shape[1]]
            done += coefficients.shape[1]

    def _gram(self, width: int) -> Array:
        """The lower triangle of the functionals' covariance."""
        gram = np.zeros((len(self._solved), len(self._solved)))
        for start in range(0, len(gram), width):
            weighted = multiply(self.prior.mass, self._solved[start : start + width])
            gram[start:, start : start + width] = self._solved[start:] @ weighted.T
        return total(self.prior.team, gram)

    def lift(self, scores: Array) -> Array:
        """The fields of `scores`, (fields, directions)."""
        weights = np.zeros((len(scores), len(self._solved)))
        weights[:, self._pivots] = scipy.linalg.solve_triangular(
            self._triangle, scores.T, lower=True, trans="T"
        ).T
        return self.prior.colour(multiply(self.prior.mass, weights @ self._solved))

    def remainders(self, rng: np.random.Generator, count: int) -> Array:
        """Samples of the part of the field that the functionals do not see."""
        noise = self.prior.white_noise(rng, count)
        seen = total(self.prior.team, self._solved @ noise.T)[self._pivots]
        return self.prior.colour(noise) - self.lift(
            scipy.linalg.solve_triangular(self._triangle, seen, lower=True).T
        )
