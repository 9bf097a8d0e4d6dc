"""Bayesian inversion on plain matrices and functions. Needs NumPy and SciPy, and no PDE stack."""

from .approximation_error import ApproximationError, approximation_error
from .bounds import Bound, bounds, sampled_bounds
from .distances import Estimate, hellinger, kullback_leibler, total_variation
from .gaussian import Gaussian, Posterior
from .grid import GridDensity, Stability, lecture_bounds, stability
from .noise import Noise
from .posteriors import JointPosterior, Problem, approximate, best, enhanced, joint, marginal
from .priors import matern
from .sequential import assimilate
from .verdict import Verdict, verdict

__all__ = [
    "ApproximationError",
    "Bound",
    "Estimate",
    "Gaussian",
    "GridDensity",
    "JointPosterior",
    "Noise",
    "Posterior",
    "Problem",
    "Stability",
    "Verdict",
    "approximate",
    "approximation_error",
    "assimilate",
    "best",
    "bounds",
    "enhanced",
    "hellinger",
    "joint",
    "kullback_leibler",
    "lecture_bounds",
    "marginal",
    "matern",
    "sampled_bounds",
    "stability",
    "total_variation",
    "verdict",
]
