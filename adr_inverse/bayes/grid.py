"""Bayes' theorem on a grid, for any prior, noise density and nonlinear model in a few dimensions.

Functions take all points at once, as a (points, dimensions) array. Densities are given by their logarithms.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from ..arrays import Array
from .bounds import Bound
from .distances import discrete_divergence

type Function = Callable[[Array], ArrayLike]

MOST_POINTS = 50_000_000


@dataclass(frozen=True)
class GridDensity:
    """Probabilities exp(log_weights) of equal cells with midpoints `points`.

    `log_evidence` is the logarithm of the density of all data assimilated so far.
    """

    points: Array
    log_weights: Array
    cell_volume: float
    log_evidence: float = 0.0

    @staticmethod
    def on_box(log_density: Function, box: ArrayLike, cells: ArrayLike) -> "GridDensity":
        """A prior, normalised over `box`: one (low, high) per dimension. `cells` counts along each."""
        limits = np.atleast_2d(np.asarray(box, dtype=float))
        if limits.shape[1:] != (2,) or not (np.isfinite(limits).all() and (np.diff(limits) > 0).all()):
            raise ValueError("A box needs a finite (low, high) with low < high for each dimension.")
        counts = np.broadcast_to(np.asarray(cells, dtype=int), len(limits))
        if counts.min() < 1 or np.prod(counts, dtype=float) > MOST_POINTS:
            raise ValueError(f"A grid needs between 1 and {MOST_POINTS:,} cells in all.")
        steps = np.diff(limits)[:, 0] / counts
        indices = np.indices(counts.tolist()).reshape(len(limits), -1).T
        points = limits[:, 0] + (indices + 0.5) * steps
        log_weights, _ = _normalise(_log_product(log_density(points), len(points)), "prior")
        return GridDensity(points, log_weights, float(steps.prod()))

    def update(self, model: Function, log_noise_density: Function, data: ArrayLike) -> "GridDensity":
        """The posterior for data = model(u) + noise. Update it again for further data with independent noise.

        The noise's density gets residuals of shape (points, readings). It returns one value per point, or
        one per residual when the readings are independent.
        """
        readings, observed = _rows(model(self.points), len(self.points)), np.atleast_1d(data)
        if observed.shape != readings.shape[1:]:
            raise ValueError(
                f"The model gives {readings.shape[1]} readings, but the data has shape {observed.shape}."
            )
        likelihood = _log_product(log_noise_density(observed - readings), len(self.points))
        log_weights, log_evidence = _normalise(self.log_weights + likelihood, "posterior")
        return GridDensity(self.points, log_weights, self.cell_volume, self.log_evidence + log_evidence)

    @property
    def weights(self) -> Array:
        return np.exp(self.log_weights)

    @property
    def density(self) -> Array:
        return self.weights / self.cell_volume

    @property
    def mean(self) -> Array:
        return self.weights @ self.points

    @property
    def map(self) -> Array:
        """The midpoint of the most probable cell."""
        return self.points[np.argmax(self.log_weights)]

    @property
    def covariance(self) -> Array:
        centred = self.points - self.mean
        return (centred.T * self.weights) @ centred

    @property
    def sd(self) -> Array:
        return np.sqrt(self.covariance.diagonal())

    def expectation(self, function: Function) -> Array:
        return self.weights @ _rows(function(self.points), len(self.points))

    def conditional_expectation(self, function: Function, given: Function) -> Array:
        """E[function | given] at each point: the L² projection onto the functions of `given`.

        Points with equal values of `given` form one event, so round a continuous one into bins. On an event
        of probability zero the result is zero.
        """
        values, labels = (_rows(each(self.points), len(self.points)) for each in (function, given))
        events = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
        weights = self.weights
        mass = np.bincount(events, weights)
        sums = np.column_stack([np.bincount(events, weights * column) for column in values.T])
        return (sums / np.where(mass > 0, mass, 1)[:, None])[events]

    def total_variation(self, other: "GridDensity") -> float:
        return min(float(np.abs(self.weights - self._matching(other).weights).sum()) / 2, 1.0)

    def hellinger(self, other: "GridDensity") -> float:
        roots = np.exp(self.log_weights / 2) - np.exp(self._matching(other).log_weights / 2)
        return min(float(np.sqrt(roots @ roots / 2)), 1.0)

    def kullback_leibler(self, other: "GridDensity") -> float:
        return float(discrete_divergence(self.log_weights, self._matching(other).log_weights))

    def _matching(self, other: "GridDensity") -> "GridDensity":
        if self.points is not other.points and not np.array_equal(self.points, other.points):
            raise ValueError("A distance needs two densities on the same grid.")
        return other


def lecture_bounds(p: GridDensity, q: GridDensity, function: Function = np.asarray) -> dict[str, Bound]:
    """Lemmas 15 to 18. The last two bound the change in the mean of `function`, by default u itself."""
    variation, hellinger = p.total_variation(q), p.hellinger(q)
    values = _rows(function(p.points), len(p.points))
    change = float(np.linalg.norm((p.weights - q.weights) @ values))
    squares = (values**2).sum(axis=1)
    moment = np.sqrt((p.weights + q.weights) @ squares)
    statements = {
        "Lemma 15": (max(variation, hellinger), 1.0, "the larger of the two distances"),
        "Lemma 16, lower": (variation / np.sqrt(2), hellinger, "total variation over √2, against Hellinger"),
        "Lemma 16, upper": (hellinger, np.sqrt(variation), "Hellinger, against the root of total variation"),
        "Lemma 17": (change, 2 * np.sqrt(squares.max()) * variation, "the mean's change, by total variation"),
        "Lemma 18": (change, 2 * moment * hellinger, "the mean's change, by Hellinger"),
    }
    with np.errstate(divide="ignore"):
        return {
            name: Bound(float(quantity), float(np.log(bound)), description)
            for name, (quantity, bound, description) in statements.items()
        }


@dataclass(frozen=True)
class Stability:
    """How far the posterior moves for each size of perturbation."""

    sizes: Array
    hellinger: Array
    total_variation: Array
    mean_shift: Array

    @property
    def order(self) -> float:
        """The slope of log Hellinger distance against log size: 1 when O(δ) gives O(δ)."""
        moved = (self.hellinger > 0) & (self.sizes != 0)
        if moved.sum() < 2:
            return np.nan
        return float(np.polyfit(np.log(np.abs(self.sizes[moved])), np.log(self.hellinger[moved]), 1)[0])


def stability(
    prior: GridDensity,
    model: Callable[[Array, float], ArrayLike],
    log_noise_density: Function,
    data: ArrayLike,
    sizes: ArrayLike,
) -> Stability:
    """Compare the posterior of model(u, δ) with that of model(u, 0), for each δ in `sizes`."""

    def posterior(size: float) -> GridDensity:
        return prior.update(lambda points: model(points, size), log_noise_density, data)

    sizes, exact = np.atleast_1d(np.asarray(sizes, dtype=float)), posterior(0.0)
    moves = [
        (exact.hellinger(moved), exact.total_variation(moved), np.linalg.norm(moved.mean - exact.mean))
        for moved in map(posterior, sizes)
    ]
    return Stability(sizes, *np.array(moves).reshape(-1, 3).T)


def _rows(values: ArrayLike, count: int) -> Array:
    array = np.asarray(values, dtype=float)
    if array.ndim == 0:
        return np.full((count, 1), array)
    if len(array) != count:
        raise ValueError(
            f"A function must return one row for each of {count} points, not shape {array.shape}."
        )
    return array.reshape(count, -1)


def _log_product(log_densities: ArrayLike, count: int) -> Array:
    return _rows(log_densities, count).sum(axis=1)


def _normalise(log_weights: Array, name: str) -> tuple[Array, float]:
    total = float(logsumexp(log_weights))
    if total == -np.inf:
        raise ValueError(f"The {name} is zero on the whole grid. Widen the box or use more cells.")
    if not np.isfinite(total):
        raise ValueError(f"The {name} is infinite or not a number somewhere on the grid.")
    return log_weights - total, total
