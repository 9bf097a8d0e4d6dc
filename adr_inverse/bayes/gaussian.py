"""Gaussians held as a mean and a covariance factor, and the one conditioning step behind every posterior."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from scipy.special import ndtri

from ..arrays import Array

ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Gaussian:
    """N(mean, factor @ factor.T). `factor` is (size, any number of columns), so it may be singular."""

    mean: Array
    factor: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", np.atleast_1d(np.asarray(self.mean, dtype=float)))
        object.__setattr__(self, "factor", np.asarray(self.factor, dtype=float))
        if self.mean.ndim != 1 or self.factor.ndim != 2 or len(self.factor) != len(self.mean):
            raise ValueError(
                f"A mean of shape {self.mean.shape} does not fit a factor of shape {self.factor.shape}."
            )

    @staticmethod
    def from_covariance(mean: ArrayLike, covariance: ArrayLike) -> "Gaussian":
        factor = square_root(np.atleast_2d(np.asarray(covariance, dtype=float)))
        return Gaussian(np.broadcast_to(np.asarray(mean, dtype=float), len(factor)), factor)

    @staticmethod
    def standard(size: int) -> "Gaussian":
        return Gaussian(np.zeros(size), np.eye(size))

    @staticmethod
    def independent(*parts: "Gaussian") -> "Gaussian":
        """The joint law of independent Gaussians."""
        return Gaussian(
            np.concatenate([part.mean for part in parts]),
            scipy.linalg.block_diag(*(part.factor for part in parts)),
        )

    @property
    def size(self) -> int:
        return len(self.mean)

    @property
    def map(self) -> Array:
        """The most probable point, which is the mean."""
        return self.mean

    @property
    def covariance(self) -> Array:
        return self.factor @ self.factor.T

    @property
    def sd(self) -> Array:
        return np.sqrt(np.einsum("ij,ij->i", self.factor, self.factor))

    def band(self, probability: float = 0.95) -> tuple[Array, Array]:
        """The central interval of each component."""
        if not 0 < probability < 1:
            raise ValueError("A band's probability must lie between 0 and 1.")
        reach = ndtri(0.5 + probability / 2) * self.sd
        return self.mean - reach, self.mean + reach

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """(count, size)"""
        return self.mean + rng.standard_normal((count, self.factor.shape[1])) @ self.factor.T

    def predict(self, matrix: Any, offset: ArrayLike = 0.0) -> "Gaussian":
        """The law of matrix @ x + offset."""
        return Gaussian(matrix @ self.mean + offset, matrix @ self.factor)

    def marginal(self, components: slice | Array) -> "Gaussian":
        return Gaussian(self.mean[components], self.factor[components])


@dataclass(frozen=True)
class Posterior(Gaussian):
    """A conditioned Gaussian, with the logarithm of the data's density under the model."""

    log_evidence: float


def square_root(covariance: Array) -> Array:
    """A factor of a symmetric positive semidefinite matrix."""
    try:
        return scipy.linalg.cholesky(covariance, lower=True)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(covariance)
        if values[0] < -1e-10 * abs(values[-1]):
            raise ValueError("A covariance must be positive semidefinite.") from None
        return vectors * np.sqrt(np.maximum(values, 0))


def absorb(triangle: Array, rows: Array) -> Array:
    """The triangle R with RᵀR = triangleᵀ triangle + rowsᵀ rows, by Householder reflections."""
    for start in range(0, len(rows) if len(triangle) else 0, ROWS_AT_ONCE):
        triangle = scipy.linalg.lapack.dtpqrt(
            0, min(32, len(triangle)), triangle, rows[start : start + ROWS_AT_ONCE]
        )[0]
    return triangle


def compress(rows: Array) -> Array:
    """No more rows than columns, with the same products rowsᵀ rows."""
    count = rows.shape[1]
    return rows if len(rows) <= count else absorb(np.zeros((count, count)), rows)


def condition(prior: Gaussian, matrix: Array, data: Array, log_normaliser: float = 0.0) -> Posterior:
    """Condition x ~ prior on data = matrix @ x + standard normal noise.

    Nothing is squared, so the result holds when the noise is 1e-9 of the signal. `log_normaliser` is the
    logarithm of the noise density's constant, which completes the evidence.
    """
    rank = prior.factor.shape[1]
    rows = np.column_stack([matrix, data - matrix @ prior.mean])
    rows = compress(rows) if len(rows) > 2 * rows.shape[1] else rows
    triangle = absorb(
        np.diag(np.r_[np.ones(rank), 0.0]), np.column_stack([rows[:, :-1] @ prior.factor, rows[:, -1]])
    )
    root = triangle[:-1, :-1]
    log_evidence = log_normaliser - triangle[-1, -1] ** 2 / 2 - np.log(np.abs(root.diagonal())).sum()
    # Solving from the left keeps root @ solution accurate, and so the directions that the data fix best.
    moved = prior.factor @ scipy.linalg.solve_triangular(
        root, np.column_stack([np.eye(rank), triangle[:-1, -1]])
    )
    return Posterior(prior.mean + moved[:, -1], moved[:, :-1], float(log_evidence))
