"""Distances between Gaussians, and between weights on the same points."""

from typing import NamedTuple

import numpy as np
from scipy.special import erf, ndtr

from ..arrays import Array
from .gaussian import Gaussian

EPSILON = float(np.finfo(float).eps)
DRAWS = 20_000


class Estimate(NamedTuple):
    """A value with its standard error. For a closed form, `error` is zero or of the size of rounding."""

    value: float
    error: float

    @staticmethod
    def of_mean(draws: Array) -> "Estimate":
        return Estimate(float(draws.mean()), float(draws.std(ddof=1) / np.sqrt(len(draws))))


def kullback_leibler(p: Gaussian, q: Gaussian) -> float:
    """∫ log(dp/dq) dp, which is infinite when the supports differ."""
    pair = _standardise(p, q)
    if pair is None:
        return np.inf
    shift, log_variance = pair
    return float(shift @ shift + exp_remainder(log_variance).sum()) / 2


def hellinger(p: Gaussian, q: Gaussian) -> float:
    """‖√p − √q‖ / √2, between 0 and 1."""
    pair = _standardise(p, q)
    if pair is None:
        return 1.0
    shift, log_variance = pair
    from_widths = np.log1p(2 * np.sinh(log_variance / 4) ** 2).sum() / 2
    from_means = (shift**2 / (1 + np.exp(log_variance))).sum() / 4
    return float(np.sqrt(-np.expm1(-from_widths - from_means)))


def total_variation(p: Gaussian, q: Gaussian, rng: np.random.Generator | None = None) -> Estimate:
    """‖p − q‖₁ / 2: exact for equal covariances or one dimension, otherwise sampled.

    The sampled form is the mean of |tanh(log(p/q) / 2)| under (p + q) / 2. It is bounded, and its relative
    error does not grow as the two laws approach. Without `rng` the draws are the same on every call.
    """
    pair = _standardise(p, q)
    if pair is None:
        return Estimate(1.0, 0.0)
    shift, log_variance = pair
    from_means = float(erf(np.linalg.norm(shift) / np.sqrt(8)))
    from_widths = float(np.sqrt(exp_remainder(log_variance).sum() / 4))  # at most, by Pinsker's inequality
    if from_widths <= 1e-6 * from_means:
        return Estimate(from_means, from_widths)
    views = [(shift, log_variance), (-shift * np.exp(-log_variance / 2), -log_variance)]
    if len(shift) == 1 and from_widths > 1e-12:
        centre, widening = views[int(log_variance[0] < 0)]
        return Estimate(_variation_on_line(centre[0], widening[0]), 4 * EPSILON)
    rng = rng or np.random.default_rng(0)
    draws = [
        sum(np.abs(np.tanh(_log_ratio(rng, *view, DRAWS // 20) / 2)) for view in views) / 2 for _ in range(20)
    ]
    value, error = Estimate.of_mean(np.hstack(draws))
    # Draws can miss a small overlap altogether. The distance is never below the squared Hellinger distance.
    unseen = min(1 / DRAWS, 1 - hellinger(p, q) ** 2) if value > 0.5 else 0.0
    return Estimate(value, max(error, unseen))


def discrete_divergence(log_p: Array, log_q: Array) -> Array:
    """Σ p log(p/q) over the last axis, from the logarithms of normalised weights, in nonnegative terms."""
    p, q = np.exp(log_p), np.exp(log_q)
    with np.errstate(invalid="ignore"):
        ratio = log_p - log_q
        terms = np.where(np.abs(ratio) < 1, p * exp_remainder(-np.clip(ratio, -1, 1)), q - p + p * ratio)
    return np.where(np.isneginf(log_p), q, np.where(np.isneginf(log_q), np.inf, terms)).sum(axis=-1)


def exp_remainder(x: Array) -> Array:
    """exp(x) − 1 − x, without cancellation near zero."""
    series = x**2 / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6 * (1 + x / 7)))))
    return np.where(np.abs(x) < 0.01, series, np.expm1(x) - x)


def _log_ratio(rng: np.random.Generator, shift: Array, log_variance: Array, count: int) -> Array:
    """log of N(shift, exp(log_variance)) over N(0, I), at draws from the latter."""
    points = rng.standard_normal((count, len(shift)))
    pull = shift * np.exp(-log_variance)
    return points @ pull - (points**2 @ np.expm1(-log_variance) + shift @ pull + log_variance.sum()) / 2


def _variation_on_line(shift: float, log_variance: float) -> float:
    """From the two points where N(0, 1) crosses the wider N(shift, exp(log_variance))."""
    sd, growth = np.exp(log_variance / 2), np.expm1(log_variance)
    far = -shift - np.copysign(sd * np.sqrt(shift**2 + growth * log_variance), shift)
    crossings = np.array([far / growth, -(shift**2 + sd**2 * log_variance) / far])
    excess = ndtr(crossings) - ndtr((crossings - shift) / sd)
    return float(abs(excess[0] - excess[1]))


def _standardise(p: Gaussian, q: Gaussian) -> tuple[Array, Array] | None:
    """p's mean and log variances in coordinates where q is N(0, I) and p has independent components.

    None when the two live on different affine subspaces. No covariance is formed, and each component is
    measured in its own sd, so widths down to about 1e-13 of the largest count as real.
    """
    if p.size != q.size:
        raise ValueError(f"Gaussians of sizes {p.size} and {q.size} have no distance.")
    free = q.sd > 0
    if (free != (p.sd > 0)).any() or not np.allclose(p.mean[~free], q.mean[~free], rtol=4 * EPSILON, atol=0):
        return None
    if not free.any():
        return np.zeros(0), np.zeros(0)
    p, q = p.marginal(free), q.marginal(free)
    scale = q.sd[:, None]
    left, widths, right = np.linalg.svd(q.factor / scale, full_matrices=False)
    spectra = [widths, np.linalg.svd(p.factor / p.sd[:, None], compute_uv=False)]
    rounding = 4 * EPSILON * np.sqrt(q.size)
    # Two thresholds, so that a width near rounding level cannot count for one law and not for the other.
    rank = min(int((values > rounding * values[0]).sum()) for values in spectra)
    if any((values[rank:] > 30 * rounding * values[0]).any() for values in spectra):
        return None
    left, widths, right = left[:, :rank], widths[:rank, None], right[:rank]

    columns = np.column_stack([p.mean - q.mean, p.factor]) / scale
    white = left.T @ columns / widths
    if rank < q.size:
        outside = np.linalg.norm(columns - left @ (left.T @ columns), axis=0)
        allowed = widths[0] * np.linalg.norm(white, axis=0)
        allowed[0] += np.linalg.norm((np.abs(p.mean) + np.abs(q.mean)) / q.sd)
        if outside[0] > 30 * rounding * allowed[0] or outside[1:].max() > 30 * rounding * allowed[1:].max():
            return None

    if p.factor.shape == q.factor.shape:
        change = left.T @ ((p.factor - q.factor) / scale) / widths
        if np.linalg.norm(change) < 0.5:  # the factors' difference keeps digits that their ratio loses
            cross = change @ right.T
            growth, axes = np.linalg.eigh(cross + cross.T + change @ change.T)
            return axes.T @ white[:, 0], np.log1p(growth)
    axes, ratios, _ = np.linalg.svd(white[:, 1:], full_matrices=False)
    return axes.T @ white[:, 0], 2 * np.log(np.where(ratios > 0, ratios, EPSILON * ratios[0]))
