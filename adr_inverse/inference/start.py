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
from .noise import OUTLIER_FACTORS
from .terms import Baseline, Events

ITERATIONS = 100
FAINT = 0.01  # of the readings' size: the noise that the deconvolution assumes
MOST_EVENTS = 16


def _first_state(model: Model, transport: Array, scores: Array, parts: tuple[Part, ...]) -> Conditional:
    """With the readings despiked, and their noise no less than `FAINT`."""
    noise, given = model.noise, model.noise.observations
    values = given.despiked(given.filled, model.responses.maps.source_map)
    smooth = replace(given, value=np.where(given.censored, given.value, values))
    blurred = replace(noise, observations=smooth, precision=max(noise.precision, FAINT * model.size))
    state = State(
        transport, scores, -1.0, np.zeros(model.count, np.int8), parts, np.zeros(model.field.shape[1])
    )
    return Conditional(replace(model, noise=blurred), state, np.zeros((model.count, 2)))


def without_sources(model: Model, transport: Array) -> Conditional:
    baseline = Part(
        len(model.terms) - 1, np.zeros(model.terms[-1].dimension), np.zeros(model.terms[-1].modes)
    )
    scores = np.r_[0.0, np.full(len(model.noise.priors) - 1, model.noise.dear - 1.0)]
    return _first_state(model, transport, scores, (baseline,))


def deconvolve(
    model: Model, transport: Array, rng: np.random.Generator, known: Array | None = None
) -> tuple[float, State]:
    """A first state at this `transport`, and the misfit of the deconvolution behind it. A slot whose scores
    are NaN stays empty. The scores of the noise's sizes may be `known`."""
    from scipy.optimize import minimize

    noise, count, places = model.noise, model.count, model.responses.places
    scores = np.r_[0.0, rng.normal(-1, 0.5, len(noise.priors) - 1)] if known is None else known
    single = [(at, term) for at, term in enumerate(model.terms) if not isinstance(term, Events)]
    parts = tuple(replace(model.part(at, rng), scores=np.zeros(term.dimension)) for at, term in single)
    given = _first_state(model, np.nan_to_num(transport), scores, parts)
    empty = [slot for slot in places.slots if np.isnan(transport[places.of[slot].scores]).any()]
    releases = {
        at: own for at, own in enumerate(model.terms) if isinstance(own, Events) and own.source not in empty
    }
    baseline = model.terms[-1]
    assert isinstance(baseline, Baseline)
    # The unknowns are the uniform initial state, and each history or its one rate.
    units, blocks = [], [given.design.rest[:, :1] * model.size * baseline.level.unknown]
    for term in releases.values():
        own = term.outline.lasting * term.outline.on
        units.append(own[:, None] if term.outline.constant else np.diag(own))
        blocks.append(given.design.view(term.source).times(units[-1]))
    widths = [block.shape[1] for block in blocks]
    white = given.whitening.covariance.whiten(np.hstack(blocks)[:count])
    explained, pull = given.unexplained(white)
    sparsity = np.repeat(3 * rng.lognormal(0, 0.7, len(widths)), widths)

    def misfit(amounts: Array) -> tuple[float, Array]:
        slope = white.T @ (white @ amounts) - explained.T @ (explained @ amounts) + 10 * amounts
        return amounts @ (slope / 2 - pull + sparsity), slope - pull + sparsity

    bounds = [(0, None)] * len(pull)
    found = minimize(
        misfit, 0 * pull, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": ITERATIONS}
    )
    (level,), *amounts = np.split(found.x, np.cumsum(widths)[:-1])
    segments = []
    for (at, term), unit, own, block in zip(releases.items(), units, amounts, blocks[1:], strict=True):
        view = given.design.view(term.source)
        history = unit @ (own if view.sway is None else _bridged(own, np.linalg.norm(block, axis=0)))
        for segment in _segments(history, term.outline.constant, rng):
            segments.append((float(np.abs(view.times(segment[:, None])[:count]).max()), at, term, segment))
    segments = sorted((each for each in segments if each[0] > FAINT * model.size), key=lambda each: -each[0])
    found_parts = [
        Part(at, events.scores_like(segment, term.outline), np.zeros(term.modes))
        for _, at, term, segment in segments[:MOST_EVENTS]
    ]
    found_parts = [
        own for own in found_parts if events.event_basis(own.scores, releases[own.term].outline)[2][-1, 0] > 0
    ]
    if baseline.level.unknown:
        level = math.log(level * model.size / baseline.level.median + 1, baseline.level.factor)
        parts = (*parts[:-1], replace(parts[-1], scores=np.array([level])))
    if known is None:
        scores = scores + np.r_[-0.5, np.ones(len(scores) - 1)] if noise.dear else np.r_[0.5, scores[1:]]
    spikes = np.abs(noise.observations.filled - given.model.noise.observations.filled) / (
        10 * FAINT * model.size
    )
    outliers = (OUTLIER_FACTORS[:-1].searchsorted(spikes) * noise.outliers).astype(np.int8)
    return found.fun - given.log_evidence, replace(
        given.state, noise=scores, outliers=outliers, parts=(*parts, *found_parts)
    )


def _bridged(amounts: Array, sights: Array) -> Array:
    """Straight lines over the nodes at which the wind carried little to the sensors."""
    seen = np.flatnonzero(
        sights >= 0.3 * np.quantile(sights, 0.5, weights=sights + 1e-300, method="inverted_cdf")
    )
    return np.interp(np.arange(len(amounts)), seen, amounts[seen])


def _segments(history: Array, constant: bool, rng: np.random.Generator) -> list[Array]:
    """The history cut where it falls far below the peaks on both sides."""
    if constant:
        return [history]
    from scipy.ndimage import maximum_filter1d, uniform_filter1d

    smooth, reach = uniform_filter1d(history, 3), max(len(history) // 16, 1)
    sides = [maximum_filter1d(smooth, 2 * reach + 1, origin=sign * reach) for sign in (-1, 1)]
    on = smooth > np.maximum(rng.uniform(0.2, 0.4) * np.minimum(*sides), FAINT * smooth.max())
    label = np.cumsum(on & ~np.r_[False, on[:-1]]) * on
    return [history * (label == each) for each in range(1, label.max() + 1)]
