"""The prior averages and divergences that enter the paper's bounds, for matrices and for model functions.

Readings are whitened and turned onto the principal axes of the model error, whose sds there are `widths`.
The enhanced noise then has the diagonal covariance 1 + widths².
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations, permutations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, logsumexp

from ..arrays import Array
from .distances import Estimate, discrete_divergence, exp_remainder, kullback_leibler
from .gaussian import Gaussian, condition
from .noise import Noise
from .posteriors import Problem

log = logging.getLogger(__name__)

type Pair = tuple[str, str]


@dataclass
class Terms:
    """Pairs are in the order best, approximate, enhanced, joint. Divergences come in both orders."""

    widening: float  # C_E² − 1, with C_E of (2.7)
    excess: float  # mean of |y − OM − Om|² in the weight Σ⁻¹ − (Σ + OΣᵤO*)⁻¹
    misfit: dict[str, float]  # mean of Φ
    gap: dict[Pair, float] = field(default_factory=dict)  # rms distance between the two predictions
    difference: dict[Pair, Estimate] = field(default_factory=dict)  # mean of |Φ₁ − Φ₂|
    divergence: dict[Pair, float] = field(default_factory=dict)
    remainder: dict[Pair, float] = field(default_factory=dict)  # the integral in Proposition 2.13


def _square(values: Array) -> float:
    return float(np.vdot(values, values))


def linear_terms(problem: Problem, rng: np.random.Generator, samples: int) -> Terms:
    """Closed forms, but for the mean of |Φ₁ − Φ₂|. θ is replaced by its standard normal prior scores."""
    prior, error, truth = problem.prior, problem.error_prior, problem.true_error
    rows = problem.whitener.reduce(
        error.factor,
        problem.forward,
        problem.data - problem.forward @ prior.mean,
        error.mean,
        np.zeros(error.size) if truth is None else truth - error.mean,
    )
    axes, widths, _ = np.linalg.svd(rows[:, : error.factor.shape[1]])
    rows = axes.T @ rows[:, error.factor.shape[1] :]
    forward, (data, mean, surprise) = rows[:, :-3] @ prior.factor, rows[:, -3:].T
    count, rank = forward.shape[1], len(widths)
    variances = np.pad(widths**2, (0, len(rows) - rank))
    shrink = 1 / np.sqrt(1 + variances)

    # Each method's prediction, less the error's prior mean.
    offsets = {"best": surprise, "approximate": -mean, "enhanced": 0 * mean, "joint": 0 * mean}
    if truth is None:
        del offsets["best"]
    centred = data - mean
    power = centred**2 + (forward**2).sum(axis=1)
    misfit = {name: (_square(centred - offset) + _square(forward)) / 2 for name, offset in offsets.items()}
    misfit["enhanced"] = float(power @ shrink**2) / 2
    misfit["joint"] += _square(widths) / 2
    terms = Terms(float(variances.max(initial=0)), float(power @ (variances * shrink**2)), misfit)

    residuals = centred - rng.standard_normal((samples, count)) @ forward.T
    moves = offsets | {"joint": rng.standard_normal(residuals.shape) * np.sqrt(variances)}
    # Φ − |residual|² / 2, so that nearly equal misfits do not cancel
    changes = {name: (move * (move / 2 - residuals)).sum(axis=1) for name, move in moves.items()}
    changes["enhanced"] = -(residuals**2) @ (variances * shrink**2) / 2
    for first, second in combinations(offsets, 2):
        spread = _square(widths) if second == "joint" else 0.0
        terms.gap[first, second] = np.sqrt(_square(offsets[first] - offsets[second]) + spread)
        terms.difference[first, second] = Estimate.of_mean(np.abs(changes[first] - changes[second]))

    weights = {name: shrink if name == "enhanced" else np.ones(len(rows)) for name in offsets}
    del weights["joint"]
    laws = {
        name: condition(
            Gaussian.standard(count), weight[:, None] * forward, weight * (centred - offsets[name])
        )
        for name, weight in weights.items()
    }
    for first, second in permutations(laws, 2):
        terms.divergence[first, second] = kullback_leibler(laws[first], laws[second])
    matrix = np.hstack([forward, np.eye(len(rows), rank) * widths])
    both = condition(Gaussian.standard(count + rank), matrix, centred)
    alone = both.marginal(slice(count))

    # Given θ, the error's scores are independent with variance 1 / (1 + width²) and mean gain × residual.
    gain, log_precision = widths / (1 + widths**2), np.log1p(widths**2)

    def squared_means(law: Gaussian) -> Array:
        residual = law.predict(-forward[:rank], centred[:rank])
        return gain**2 * (residual.mean**2 + residual.sd**2)

    for name, law in laws.items():
        lifted = Gaussian.independent(law, Gaussian.standard(rank))
        terms.divergence[name, "joint"] = kullback_leibler(lifted, both)
        terms.divergence["joint", name] = kullback_leibler(both, lifted)
        terms.divergence[name, "marginal"] = kullback_leibler(law, alone)
        terms.divergence["marginal", name] = kullback_leibler(alone, law)
        terms.remainder["marginal", name] = (exp_remainder(-log_precision) + squared_means(alone)).sum() / 2
        terms.remainder[name, "marginal"] = (
            exp_remainder(log_precision) + squared_means(law) * (1 + widths**2)
        ).sum() / 2
    return terms


def sampled_terms(
    accurate: Callable[[Array], ArrayLike] | None,
    approximate: Callable[[Array], ArrayLike],
    data: Array,
    noise: Any,
    error: Gaussian,
    draws: Array,
    error_draws: Array,
) -> Terms:
    """Exact for the prior that puts equal weight on every pair of one of `draws` and one of `error_draws`."""
    from scipy.spatial.distance import cdist

    whitener = Noise.of(noise, len(data))

    def white(rows: Array) -> Array:
        return whitener.whiten(rows.T).T

    def readings(model: Callable[[Array], ArrayLike]) -> Array:
        values = np.array([np.atleast_1d(model(draw)) for draw in draws], dtype=float)
        if values.shape[1:] != data.shape or not np.isfinite(values).all():
            raise ValueError(f"A model must return {len(data)} finite readings for every draw.")
        return values

    predicted = readings(approximate)
    residuals, mean, errors = white(data - predicted), white(error.mean[None]), white(error_draws)
    moves = {"approximate": 0 * mean, "enhanced": mean}
    if accurate is not None:
        moves = {"best": white(readings(accurate) - predicted), **moves}
    axes, widths, _ = np.linalg.svd(whitener.whiten(error.factor), full_matrices=False)
    along = (residuals - mean) @ axes
    excess = along**2 @ (widths**2 / (1 + widths**2))

    # Misfits are (draws, 1) or (draws, error draws).
    misfits = {name: ((residuals - move) ** 2).sum(axis=1)[:, None] / 2 for name, move in moves.items()}
    across = ((residuals - mean - along @ axes.T) ** 2).sum(axis=1)
    misfits["enhanced"] = (across + along**2 @ (1 / (1 + widths**2)))[:, None] / 2
    misfits["joint"] = cdist(residuals, errors, "sqeuclidean") / 2
    terms = Terms(
        float(widths.max(initial=0) ** 2),
        float(excess.mean()),
        {name: float(values.mean()) for name, values in misfits.items()},
    )
    for first, second in combinations(misfits, 2):
        if second == "joint":
            squares = cdist(moves[first], errors, "sqeuclidean")
        else:
            squares = ((moves[first] - moves[second]) ** 2).sum(axis=1)
        terms.gap[first, second] = np.sqrt(squares.mean())
        differences = np.abs(misfits[first] - misfits[second])
        value, standard_error = Estimate.of_mean(differences.mean(axis=1))
        if second == "joint":
            standard_error = np.hypot(standard_error, Estimate.of_mean(differences.mean(axis=0)).error)
        terms.difference[first, second] = Estimate(value, standard_error)

    both = log_softmax(-misfits.pop("joint"))
    laws = {name: log_softmax(-values[:, 0]) for name, values in misfits.items()}
    laws["marginal"] = alone = np.asarray(logsumexp(both, axis=1))
    for first, second in permutations(laws, 2):
        terms.divergence[first, second] = float(discrete_divergence(laws[first], laws[second]))
    given, uniform = both - alone[:, None], np.full(len(errors), -np.log(len(errors)))
    for name in misfits:
        lifted = laws[name][:, None] + uniform
        terms.divergence[name, "joint"] = discrete_divergence(lifted, both).sum()
        terms.divergence["joint", name] = discrete_divergence(both, lifted).sum()
        terms.remainder["marginal", name] = np.exp(alone) @ discrete_divergence(given, uniform)
        terms.remainder[name, "marginal"] = np.exp(laws[name]) @ discrete_divergence(uniform, given)
    effective = min(1 / np.exp(2 * law).sum() for law in laws.values())
    if effective < 30:
        log.warning("A posterior rests on about %.0f prior draws, so its divergences are rough.", effective)
    return terms
