"""Bayesian inversion on plain matrices and functions. Needs NumPy and SciPy, and no PDE stack."""

from .bounds import Bound, bounds, sampled_bounds
from .distances import Estimate, hellinger, kullback_leibler, total_variation
from .gaussian import Gaussian, Posterior
from .noise import Noise
from .posteriors import JointPosterior, Problem, approximate, best, enhanced, joint, marginal
from .priors import matern
from .verdict import Verdict, verdict

__all__ = [
    "Bound",
    "Estimate",
    "Gaussian",
    "JointPosterior",
    "Noise",
    "Posterior",
    "Problem",
    "Verdict",
    "approximate",
    "best",
    "bounds",
    "enhanced",
    "hellinger",
    "joint",
    "kullback_leibler",
    "marginal",
    "matern",
    "sampled_bounds",
    "total_variation",
    "verdict",
]
