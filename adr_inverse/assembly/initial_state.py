"""The unknown initial state: how its prior shows in the readings, and its posterior as a field."""

import numpy as np

from ..arrays import Array, Factored
from ..bayes import Gaussian
from ..pde.field_prior import FieldPrior, SeenField
from ..pde.linalg import multiply
from .discretisation import Discretisation

LEADING_MODES = 192
REMAINDER_SAMPLES = 64
VARIANCE_TOLERANCE = 2e-4
FIELDS_AT_ONCE = 48
SAMPLES = 4


def fluctuation_by_modes(problem: Discretisation) -> Array:
    """An error factor by forward sweeps, for when the sites are too many for an adjoint sweep each.

    The prior's leading modes are carried exactly. Samples of the rest make the covariance unbiased.
    """
    prior, rng = problem.prior, np.random.default_rng(0)
    functionals = multiply(prior.mass, prior.colour(prior.white_noise(rng, LEADING_MODES)))
    modes = Factored(np.arange(LEADING_MODES), np.eye(LEADING_MODES), functionals)
    seen = SeenField(prior, [modes], LEADING_MODES)
    rest = seen.remainders(rng, REMAINDER_SAMPLES) / np.sqrt(REMAINDER_SAMPLES)
    states = np.vstack([seen.lift(np.eye(seen.factor.shape[1])), rest])
    return problem.forward([], states, np.zeros(0)).readings


def posterior_field(prior: FieldPrior, seen: SeenField, belief: Gaussian, scale: float, seed: int) -> Array:
    """The mean, sd, prior sd and samples of level + the field, as one block.

    `belief` is the posterior of the level followed by `scale` times the scores of `seen`. Directions are
    taken in order of what the readings taught, until the rest cannot move a variance by VARIANCE_TOLERANCE.
    """
    covariance = belief.covariance
    taught, directions = np.linalg.eigh(scale**2 * np.eye(belief.size - 1) - covariance[1:, 1:])
    order = np.argsort(-np.abs(taught))
    mean, coupling = seen.lift(np.array([belief.mean[1:], covariance[0, 1:]]))
    unit = prior.variance()
    variance = scale**2 * unit + covariance[0, 0] + 2 * coupling
    for first in range(0, len(order), FIELDS_AT_ONCE):
        chosen = order[first : first + FIELDS_AT_ONCE]
        matters = abs(taught[chosen[0]]) * unit > VARIANCE_TOLERANCE * variance
        if not any(prior.team.everyone(matters.any())):
            break
        variance -= taught[chosen] @ seen.lift(directions[:, chosen].T) ** 2
    rng = np.random.default_rng([seed, 3])
    draws = belief.mean + rng.standard_normal((SAMPLES, belief.size)) @ _symmetric_root(
        covariance, taught, directions, scale
    )
    samples = draws[:, :1] + seen.lift(draws[:, 1:]) + scale * seen.remainders(rng, SAMPLES)
    # Only round-off can take the difference below zero.
    return np.vstack(
        [belief.mean[0] + mean, np.sqrt(np.maximum(variance, 0)), scale * np.sqrt(unit), samples]
    )


def _symmetric_root(covariance: Array, taught: Array, directions: Array, scale: float) -> Array:
    """Rows R with RᵀR = covariance, from the eigenvectors at hand."""
    spread = np.sqrt(np.maximum(scale**2 - taught, 0))
    level = np.divide(
        directions.T @ covariance[0, 1:], spread, out=np.zeros_like(spread), where=spread > 1e-7 * scale
    )
    root = np.zeros_like(covariance)
    root[1:, 0], root[1:, 1:] = level, spread[:, None] * directions.T
    root[0, 0] = np.sqrt(max(covariance[0, 0] - level @ level, 0))
    return root
