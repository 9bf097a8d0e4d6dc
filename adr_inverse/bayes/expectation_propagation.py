"""Expectation propagation for a standard normal z behind the walls `offsets + normals @ z >= 0`."""

import logging
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.special import erfcx, log_ndtr

from ..arrays import Array
from .gaussian import absorb

logger = logging.getLogger(__name__)

MOST_SWEEPS = 200
DAMPING = 0.7


@dataclass(frozen=True)
class Approximation:
    """z ≈ N(mean, (rootᵀ root)⁻¹) with `root` upper triangular, and log P(z is behind all walls)."""

    mean: Array
    root: Array
    log_probability: float


def positive_moments(location: Array) -> tuple[Array, Array]:
    """The mean and variance of N(location, 1) restricted to positive values."""
    near = np.clip(location, -8, 30)
    hazard = np.sqrt(2 / np.pi) / erfcx(-near / np.sqrt(2))
    # In the far tail those formulas cancel. Laplace's continued fraction gives the differences themselves.
    depth = np.maximum(-location, 8)
    rest = np.zeros_like(depth)
    for term in range(20, 1, -1):
        rest = term / (depth + rest)
    tail_mean = 1 / (depth + rest)
    far = location < -8
    return (
        np.where(far, tail_mean, location + hazard),
        np.where(far, tail_mean * (rest - tail_mean), 1 - hazard * (near + hazard)),
    )


def _precision_root(rows: Array) -> Array:
    """R with a positive diagonal and RᵀR = I + rowsᵀ rows."""
    identity = np.eye(rows.shape[1])
    if np.vdot(rows, rows) < 1e6:  # squaring is faster, and harmless at this size
        return scipy.linalg.cholesky(identity + rows.T @ rows, check_finite=False)
    root = absorb(identity, rows)
    return root * np.sign(root.diagonal())[:, None]


def propagate(offsets: Array, normals: Array, tolerance: float) -> Approximation:
    """Replace each wall by a factor exp(shift x − precision x² / 2) in its x = offset + normal @ z.

    `normals` is (walls, dimension) with unit rows. All factors move at once, until every x has the mean and
    sd that it would have with its own wall put back, to within `tolerance` sds.
    """
    precision, shift = np.zeros((2, len(offsets)))
    mean = np.zeros(normals.shape[1])
    damping, previous = DAMPING, np.zeros(len(offsets))
    for _ in range(MOST_SWEEPS):
        root = _precision_root(np.sqrt(precision)[:, None] * normals)
        spread = scipy.linalg.solve_triangular(root, normals.T, trans="T", check_finite=False)
        variance = np.einsum("ij,ij->j", spread, spread)
        # A Newton step from the last mean, so that rounding errors shrink with the step.
        slope = normals.T @ (shift - precision * (offsets + normals @ mean)) - mean
        mean = mean + scipy.linalg.cho_solve((root, False), slope, check_finite=False)
        centre = offsets + normals @ mean

        share = np.maximum(1 - precision * variance, 1e-14)
        cavity_sd = np.sqrt(variance / share)
        location = (centre - variance * shift) / share / cavity_sd
        unit_mean, unit_variance = positive_moments(location)
        mismatch = (unit_mean * cavity_sd - centre) / np.sqrt(variance)
        error = max(np.abs(mismatch).max(), np.abs(np.sqrt(unit_variance / share) - 1).max())
        if error < tolerance or precision.max() > 1e26:  # the second: the walls leave no room
            break
        # Neighbouring walls all correct the same error, so together they can overshoot.
        overshot = mismatch @ previous < -0.5 * (previous @ previous)
        damping = max(damping / 2, 0.02) if overshot else min(damping * 1.2, DAMPING)
        previous = mismatch
        precision += damping * (np.maximum(1 / unit_variance - 1, 0) / cavity_sd**2 - precision)
        shift += damping * ((unit_mean / unit_variance - location) / cavity_sd - shift)
    logger.debug("Expectation propagation ended with moments that differ by %.2g sds.", error)
    walls = log_ndtr(location) + (centre / cavity_sd - location) ** 2 / 2 - np.log(share) / 2
    return Approximation(mean, root, float(walls.sum() - mean @ mean / 2 - np.log(root.diagonal()).sum()))
