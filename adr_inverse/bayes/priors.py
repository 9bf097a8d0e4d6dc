"""Priors for histories."""

import numpy as np
from numpy.typing import ArrayLike

from .gaussian import Gaussian


def matern(times: ArrayLike, mean: ArrayLike, sd: float, length: float) -> Gaussian:
    """The Matérn 3/2 process at `times`: covariance sd² (1 + r) exp(−r) with r = √3 |s − t| / length."""
    if not (sd > 0 and length > 0):
        raise ValueError("A Matérn prior needs a positive sd and length.")
    scaled = np.asarray(times, dtype=float) * (np.sqrt(3) / length)
    distance = np.minimum(
        np.abs(scaled[:, None] - scaled), 200
    )  # beyond this, denormal numbers slow the factorisation
    return Gaussian.from_covariance(mean, sd**2 * (1 + distance) * np.exp(-distance))
