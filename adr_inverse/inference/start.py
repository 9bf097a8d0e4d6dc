"""Where a chain starts: at a rough non-negative deconvolution, cut into events.

That is a convex problem, so no chain begins with events that cancel the background or one another. Each
chain perturbs it in its own way.
"""

import math
from dataclasses import replace

import numpy as np

from ..arrays import Array
from . import events
from .conditional import Conditional
from .model import Model, Part, State
from .noise import FLOOR, OUTLIER_FACTORS
from .terms import Baseline, Events

ITERATIONS = 100
FAINT = 0.01  # of the readings' size: the noise that the deconvolution assumes
MOST_EVENTS = 16


def deconvolve(model: Model, transport: Array, rng: np.random.Generator) -> tuple[float, State]:
    """A first state at this `transport`, and the misfit of the deconvolution behind it."""
    from scipy.optimize import minimize

    noise, count = model.noise, model.count
    scores = np.r_[0.0, rng.normal(-1, 0.5, len(noise.priors) - 1)]
    single = [(at, term) for at, term in enumerate(model.terms) if not isinstance(term, Events)]
    parts = tuple(replace(model.part(at, rng), scores=np.zeros(term.dimension)) for at, term in single)
    state = State(transport, scores, -1.0, np.zeros(count, np.int8), parts, np.zeros(model.field.shape[1]))
    values = noise.observations.despiked(noise.observations.filled, model.responses.maps.source_map)
    smooth = replace(
        noise.observations, value=np.where(noise.observations.censored, noise.observations.value, values)
    )
    blurred = replace(noise, observations=smooth, precision=max(noise.precision, FAINT * model.size))
    given = Conditional(replace(model, noise=blurred), state, np.zeros(count))

    baseline, releases = model.terms[-1], [term for term in model.terms if isinstance(term, Events)]
    assert isinstance(baseline, Baseline)
    units = np.zeros(given.design.shape[1])
    units[baseline.first] = model.size * baseline.level.unknown
    for term in releases:
        units[term.columns] = term.outline.lasting * term.outline.on
    white = given.whitening.covariance.whiten(given.design[:count] * units)
    explained, pull = given.unexplained(white)
    sparsity = 3 * rng.lognormal(0, 0.7, len(units) // len(model.responses.maps.nodes) + 3)
    sparsity = sparsity[np.arange(len(units)) // len(model.responses.maps.nodes)]

    def misfit(amounts: Array) -> tuple[float, Array]:
        slope = white.T @ (white @ amounts) - explained.T @ (explained @ amounts) + 10 * amounts
        return amounts @ (slope / 2 - pull + sparsity), slope - pull + sparsity

    bounds = [(0, None)] * len(units)
    found = minimize(
        misfit, 0 * units, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": ITERATIONS}
    )
    amounts = found.x * units
    segments = [
        (float(np.abs(given.design[:count, term.columns] @ segment).max()), at, term, segment)
        for at, term in enumerate(model.terms)
        if isinstance(term, Events)
        for segment in _segments(amounts[term.columns], term.outline.constant, rng)
    ]
    segments = sorted((each for each in segments if each[0] > FAINT * model.size), key=lambda each: -each[0])
    found_parts = [
        Part(at, events.scores_like(segment, term.outline), np.zeros(term.modes))
        for _, at, term, segment in segments[:MOST_EVENTS]
    ]
    if baseline.level.unknown:
        level = math.log(amounts[baseline.first] / baseline.level.median + 1, baseline.level.factor)
        parts = (*parts[:-1], replace(parts[-1], scores=np.array([level])))
    scores[FLOOR] = 0.5
    spikes = np.abs(noise.observations.filled - smooth.filled) / (10 * FAINT * model.size)
    outliers = (OUTLIER_FACTORS[:-1].searchsorted(spikes) * noise.outliers).astype(np.int8)
    return found.fun - given.log_evidence, replace(
        state, noise=scores.copy(), outliers=outliers, parts=(*parts, *found_parts)
    )


def _segments(history: Array, constant: bool, rng: np.random.Generator) -> list[Array]:
    """The history cut where it falls far below the peaks on both sides."""
    from scipy.ndimage import maximum_filter1d, uniform_filter1d

    if constant:
        return [history]
    smooth, reach = uniform_filter1d(history, 3), max(len(history) // 16, 1)
    sides = [maximum_filter1d(smooth, 2 * reach + 1, origin=sign * reach) for sign in (-1, 1)]
    on = smooth > np.maximum(rng.uniform(0.2, 0.4) * np.minimum(*sides), FAINT * smooth.max())
    label = np.cumsum(on & ~np.r_[False, on[:-1]]) * on
    return [history * (label == each) for each in range(1, label.max() + 1)]
