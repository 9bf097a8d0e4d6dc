"""Bayesian inversion on plain matrices and functions. Needs NumPy and SciPy, and no PDE stack."""

from .gaussian import Gaussian, Posterior
from .noise import Noise
from .posteriors import JointPosterior, Problem, approximate, best, enhanced, joint, marginal
from .priors import matern

__all__ = [
    "Gaussian",
    "JointPosterior",
    "Noise",
    "Posterior",
    "Problem",
    "approximate",
    "best",
    "enhanced",
    "joint",
    "marginal",
    "matern",
]
