"""An observation operator W whose kernel holds the model error, built from ordinary readings."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from ..arrays import Array, truncated_svd
from ..bayes.gaussian import Gaussian, Posterior, absorb, condition
from ..bayes.noise import Noise
from ..bayes.posteriors import Problem, approximate

ROUND_OFF = 1e-13  # singular values below this share of the largest are not directions
SCALES = np.logspace(0, 12, 601)
LEAST_INFORMATION = np.log(2) / 2  # nats: what halving one variance is worth


@dataclass(frozen=True)
class _Operator:
    """W: whiten, reflect the removed directions onto the first rows, and drop those rows."""

    noise: Noise
    reflectors: Array
    weights: Array

    def __call__(self, values: Array) -> Array:
        white = self.noise.whiten(values)
        if len(self.weights) and white.size:
            columns = white.reshape(len(white), -1)
            space = 64 * (columns.shape[1] + 65)
            turned = scipy.linalg.lapack.dormqr("L", "T", self.reflectors, self.weights, columns, space)[0]
            white = turned.reshape(white.shape)
        return white[len(self.weights) :]


@dataclass(frozen=True)
class Projection:
    """A problem seen through W, which removes `directions` directions and leaves standard normal noise.

    `error_scale` is the model error's estimated size over its stated size, at least 1. At that size,
    `bias_left` is the rms over the unknowns of (expected bias / posterior sd). `information_lost` is the
    share of the best posterior's expected information gain that W discards. `useful` is False when what is
    left is worth less than halving one variance, or when the bias outweighs the fall in variance.

    `trade_off` has one entry per possible number of `directions`: the rms `bias` and rms `sd` in the units of
    the unknowns, and `information_lost`.
    """

    problem: Problem
    directions: int
    bias_left: float
    information_lost: float
    useful: bool
    error_scale: float
    trade_off: dict[str, Array]
    _operator: _Operator = field(repr=False)

    @cached_property
    def posterior(self) -> Posterior:
        return approximate(self.problem)

    def apply(self, values: ArrayLike) -> Array:
        """W values, for a vector or matrix with one row per reading. It has `directions` fewer rows."""
        return self._operator(np.asarray(values, dtype=float))


def error_from_basis(basis: ArrayLike, sd: ArrayLike = 1.0) -> Gaussian:
    """The error `basis @ z`. `basis` is (readings, k), and z has independent entries with mean 0 and `sd`."""
    columns = np.asarray(basis, dtype=float)
    return Gaussian(np.zeros(len(columns)), columns.reshape(len(columns), -1) * np.asarray(sd, dtype=float))


def error_from_samples(samples: ArrayLike) -> Gaussian:
    """The error with the mean and covariance of `samples`, which is (count, readings)."""
    rows = np.asarray(samples, dtype=float)
    if rows.ndim != 2 or len(rows) < 2:
        raise ValueError("Give at least two samples of the model error, one in each row.")
    mean = rows.mean(axis=0)
    return Gaussian(mean, (rows - mean).T / np.sqrt(len(rows) - 1))


def project(problem: Problem, directions: int | None = None, *, exact: bool = False) -> Projection:
    """Remove the leading singular directions of Σ^(−1/2) [error factor, error mean] from the readings.

    By default the error's scale is estimated by its evidence. At that scale, the number that minimises
    variance plus leaked bias is the fewest to remove. From there up, the number with the least expected
    squared error given the data is taken. `exact` removes the error's whole range, as does any number of
    `directions` above its rank.
    """
    if directions is not None and (exact or directions < 0):
        raise ValueError("Give either exact=True or a number of directions that is not negative.")
    noise, error = problem.whitener, problem.error_prior
    basis, sizes, _ = truncated_svd(noise.whiten(np.column_stack([error.factor, error.mean])), ROUND_OFF)
    path = _Path.of(problem, basis, sizes)
    if exact:
        directions = len(sizes)
    removed = path.choice() if directions is None else min(directions, len(sizes))

    operator = _Operator(noise, *scipy.linalg.qr(basis[:, :removed], mode="raw")[0])
    projected = Problem(
        operator(problem.forward),
        operator(problem.data),
        problem.prior,
        1.0,
        None if problem.error is None else Gaussian(operator(error.mean), operator(error.factor)),
        None if problem.true_error is None else operator(np.asarray(problem.true_error, dtype=float)),
    )
    information = path.information
    lost = 1 - information / information[0] if information[0] > 0 else np.zeros_like(information)
    variance, squared_bias = path.variance[removed], path.squared_bias[removed]
    stated = problem.prior.sd**2
    better_than_prior = _ratio(variance + squared_bias - stated, stated).sum() < 0
    return Projection(
        projected,
        removed,
        bias_left=float(np.sqrt(_ratio(squared_bias, variance).mean())),
        information_lost=float(lost[removed]),
        useful=bool(information[removed] > LEAST_INFORMATION and better_than_prior),
        error_scale=path.scale,
        trade_off={
            "directions": np.arange(len(lost)),
            "bias": np.sqrt(path.squared_bias.mean(axis=1)),
            "sd": np.sqrt(path.variance.mean(axis=1)),
            "information_lost": lost,
        },
        _operator=operator,
    )


@dataclass(frozen=True)
class _Path:
    """Row j is for j directions removed: each unknown's variance and squared bias, and the nats gained.

    `squared_bias` is an average over model errors. `squared_error` is that of the mean, given these data.
    """

    variance: Array
    squared_bias: Array
    information: Array
    scale: float
    squared_error: Array

    @staticmethod
    def of(problem: Problem, basis: Array, sizes: Array) -> "_Path":
        """Start with the whole range removed, and take the directions back from the weakest up.

        They then arrive as a sequence of readings, so one triangle gives every posterior along the way.
        """
        prior, rank = problem.prior, len(sizes)
        rows = problem.whitener.whiten(
            np.column_stack([problem.forward @ prior.factor, problem.data - problem.forward @ prior.mean])
        )
        inside = basis.T @ rows
        triangle = absorb(np.diag(np.r_[np.ones(prior.factor.shape[1]), 0.0]), rows - basis @ inside)
        root, inside = triangle[:-1, :-1], inside[::-1]
        factor, seen = _solve(root, prior.factor.T), _solve(root, inside[:, :-1].T)

        innovations = absorb(np.eye(rank), seen)
        gains = _solve(innovations, seen.T @ factor)
        reach = _solve(innovations, np.diag(sizes[::-1]))
        residual = _solve(innovations, inside[:, -1] - triangle[:-1, -1] @ seen)
        scale = _likeliest_scale(reach, residual)

        squared_bias = np.zeros((rank + 1, prior.size))
        leak = np.zeros((prior.size, rank))
        for back in range(rank):
            leak += np.outer(gains[back], scale * reach[back])
            squared_bias[rank - 1 - back] = np.einsum("ij,ij->i", leak, leak)
        # Variances are summed up from the smallest, since differences from the largest would cancel.
        smallest = (_solve(absorb(np.eye(len(root)), seen.T), factor) ** 2).sum(axis=0)
        variance = np.cumsum(np.vstack([smallest, gains[::-1] ** 2]), axis=0)
        steps = np.r_[np.log(np.abs(root.diagonal())).sum(), np.log(np.abs(innovations.diagonal()))]

        # The last leak is the one with nothing removed, and `shifts` leads from each mean to that one's.
        scores = condition(Gaussian(np.zeros(rank), np.eye(rank)), scale * reach, residual)
        bias = scores.predict(leak)
        shifts = np.cumsum(np.vstack([np.zeros(prior.size), (gains * residual[:, None])[::-1]]), axis=0)
        squared_error = smallest + bias.sd**2 + (bias.mean - shifts) ** 2
        return _Path(variance, squared_bias, np.cumsum(steps)[::-1], scale, squared_error)

    def choice(self) -> int:
        """The least squared error, each unknown's in units of the variance that it has with no model error.

        Fewer directions than are best on average may suit the data by luck, but their bands are too narrow.
        """
        fewest = _ratio(self.variance + self.squared_bias, self.variance[0]).sum(axis=1).argmin()
        return int(fewest + _ratio(self.squared_error[fewest:], self.variance[0]).sum(axis=1).argmin())


def _likeliest_scale(reach: Array, residual: Array) -> float:
    """The s ≥ 1 that makes `residual` likeliest under N(0, I + s² reach reachᵀ).

    Each direction that stands above the noise has one vote, however broad it is.
    """
    left, values, _ = np.linalg.svd(reach)
    variances = 1 + np.outer(SCALES, values) ** 2
    return float(SCALES[((residual @ left) ** 2 / variances + np.log(variances)).sum(axis=1).argmin()])


def _solve(root: Array, values: Array) -> Array:
    return scipy.linalg.solve_triangular(root, values, trans="T")


def _ratio(top: Array, bottom: Array) -> Array:
    """Zero for an unknown that the prior fixes."""
    return top / np.where(bottom > 0, bottom, np.inf)
