"""A Markov chain on the number and the shapes of one source's events.

It sees the readings as the likelihood exp(pull · θ − θᵀ precision θ / 2) of the source's history θ.
"""

import math

import numpy as np

from ..arrays import Array
from ..compiled import compiled
from .events import (
    HEIGHT,
    HEIGHT_FACTOR,
    HEIGHT_SD,
    MODES,
    SCORES,
    Source,
    draw_scores,
    envelope_of,
    event_basis,
    log_count,
    log_prior,
    propose,
)

SCREEN = 4.0  # log odds, up to which a birth may be rejected by a rough evidence
STEPS = 25  # on one event, in each visit
DEATHS, REDRAWS = 0.1, 0.2  # shares of the steps on an event


@compiled
def _dot(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for at in range(count):
        total += left[at] * right[at]
    return total


@compiled
def _posterior(first: int, basis: Array, precision: Array, pull: Array) -> tuple[float, Array, Array]:
    """For the history `basis` @ [1, weights] from node `first` on: the log evidence, the Cholesky factor L of
    the weights' precision, and c such that Lᵀ weights − c is standard normal."""
    size, count = basis.shape[0], basis.shape[1] - 1
    root, centre = np.zeros((count, count)), np.zeros(count)
    if not size:
        return 0.0, root, centre
    gram = basis.T @ (precision[first : first + size, first : first + size].copy() @ basis)
    linear = pull[first : first + size] @ basis
    evidence = linear[0] - gram[0, 0] / 2
    for i in range(count):
        for j in range(i):
            root[i, j] = (gram[i + 1, j + 1] - _dot(root[i], root[j], j)) / root[j, j]
        root[i, i] = math.sqrt(max(1 + gram[i + 1, i + 1] - _dot(root[i], root[i], i), 1.0))
        centre[i] = (linear[i + 1] - gram[i + 1, 0] - _dot(root[i], centre, i)) / root[i, i]
        evidence += centre[i] ** 2 / 2 - math.log(root[i, i])
    return evidence, root, centre


@compiled
def _weights(root: Array, centre: Array, noise: Array) -> Array:
    """[1, L⁻ᵀ (c + noise)]"""
    weights = np.ones(len(root) + 1)
    for i in range(len(root)):
        weights[i + 1] = centre[i] + noise[i]
    for i in range(len(root) - 1, -1, -1):
        weights[i + 1] /= root[i, i]
        for k in range(i):
            weights[k + 1] -= root[i, k] * weights[i + 1]
    return weights


@compiled
def _noise(root: Array, centre: Array, weights: Array, size: int, rng: np.random.Generator) -> Array:
    """The inverse of `_weights`, filled up to `size` with fresh normal numbers."""
    noise = np.empty(size)
    for i in range(size):
        noise[i] = -centre[i] if i < len(root) else rng.standard_normal()
        for k in range(i, len(root)):
            noise[i] += root[k, i] * weights[k + 1]
    return noise


@compiled
def _nonnegative(factor: Array, weights: Array) -> bool:
    lowest = 0.0
    for row in factor:
        lowest = min(lowest, _dot(row, weights, len(row)))
    return lowest == 0


@compiled
def _birth_odds(
    scores: Array, source: Source, precision: Array, pull: Array, aim: float
) -> tuple[float, float]:
    """The log evidence with only the constant mode free, and the log of the height's prior over its proposal.

    That proposal is the prior or, as often, a normal law about the least-squares height. A finite `aim` is a
    standard normal number by which the height is first drawn from the latter.
    """
    first, envelope, _, _ = envelope_of(scores, source)
    size, square = len(envelope), 1e-300
    for at in range(size):
        square += envelope[at] * _dot(precision[first + at, first:], envelope, size)
    linear, square = _dot(pull[first:], envelope, size), max(square, 1e-300)
    best = (max(linear, 0.0) + math.sqrt(square)) / square
    centre = min(scores[HEIGHT] + math.log(best) / math.log(HEIGHT_FACTOR), 1.0)
    sd = 0.2 + 0.5 / (best * math.sqrt(square))
    scale = HEIGHT_FACTOR ** (centre + sd * aim - scores[HEIGHT]) if math.isfinite(aim) else 1.0
    scores[HEIGHT] += math.log(scale) / math.log(HEIGHT_FACTOR)
    linear, square, height = linear * scale, square * scale**2, scores[HEIGHT]
    damping = 1 + HEIGHT_SD**2 * square
    evidence = linear - square / 2 + ((HEIGHT_SD * (linear - square)) ** 2 / damping - math.log(damping)) / 2
    return evidence, -math.log(0.5 + 0.5 * math.exp((height**2 - ((height - centre) / sd) ** 2) / 2) / sd)


@compiled
def _walk(
    scores: Array,
    weights: Array,
    log_odds: float,
    source: Source,
    precision: Array,
    pull: Array,
    steps: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Reversible steps on one event, which is absent if it has no `weights`, and has these prior `log_odds`.

    The weights follow each change of shape as the same standard normal noise about their posterior. Births
    and deaths are screened by `_birth_odds`, as in delayed acceptance.
    """
    first, basis, factor = event_basis(scores, source)
    evidence, root, centre = _posterior(first, basis[: len(basis) * (len(weights) > 0)], precision, pull)
    noise = _noise(root[: len(weights)], centre, weights, MODES, rng)
    for _ in range(steps):
        kind, absent = rng.random(), len(weights) == 0
        if absent or kind < DEATHS:
            trial = draw_scores(rng) if absent else scores
            aim = rng.standard_normal() if absent and kind < 0.5 else math.nan
            rough, log_ratio = _birth_odds(trial, source, precision, pull, aim)
            log_ratio += log_odds + math.log(DEATHS)
            screen = min(max(rough + log_ratio, -SCREEN), 0.0)
            if not absent:
                weights = weights[:0] if screen - log_ratio - evidence > math.log(rng.random()) else weights
            if not (absent and screen > math.log(rng.random())):
                continue
            log_ratio, noise = log_ratio - screen, _noise(root[:0], centre, weights, MODES, rng)
        elif kind < DEATHS + REDRAWS:
            angle = math.pi / 2 * rng.random()
            fresh = math.cos(angle) * noise + math.sin(angle) * _noise(root[:0], centre, weights, MODES, rng)
            drawn = _weights(root, centre, fresh)
            if _nonnegative(factor, drawn):
                noise, weights = fresh, drawn
            continue
        else:
            trial = propose(scores, source, rng)
            log_ratio = log_prior(trial) - log_prior(scores) - evidence
        if log_prior(trial) == -math.inf:
            continue
        first, basis, other_factor = event_basis(trial, source)
        other_evidence, other_root, other_centre = _posterior(first, basis, precision, pull)
        if log_ratio + other_evidence > math.log(rng.random()):
            drawn = _weights(other_root, other_centre, noise)
            if _nonnegative(other_factor, drawn):
                scores, weights, factor = trial, drawn, other_factor
                evidence, root, centre = other_evidence, other_root, other_centre
    return scores, weights


@compiled
def _history(scores: Array, weights: Array, source: Source) -> Array:
    history, (first, basis, _) = np.zeros(len(source.nodes)), event_basis(scores, source)
    for at in range(len(basis) if len(weights) else 0):
        history[first + at] = _dot(basis[at], weights, len(weights))
    return history


@compiled
def resample(
    table: Array, source: Source, precision: Array, pull: Array, visits: int, rng: np.random.Generator
) -> Array:
    """A reversible chain on the events, whose scores, a one and weights are the rows of `table`.

    Each visit takes out one event or none, integrates out the others' weights, and walks on that one.
    """
    size = len(source.nodes)
    for _ in range(visits):
        taken = int(rng.random() * len(table)) if rng.random() < 0.75 else len(table) + 1
        count = len(table) - (taken < len(table))
        # Three visits in four take an event out, which the odds must undo.
        log_odds = log_count(count + 1, source) - log_count(count, source) + math.log(3.0)
        if taken == len(table) or log_odds == -math.inf:
            continue
        after, walls = np.zeros((count + 1, table.shape[1])), []
        joint, weights, width = np.zeros((size, 1 + count * MODES)), np.ones(1 + count * MODES), 1
        for event in range(count):
            row = table[event + (event >= taken)]
            first, basis, factor = event_basis(row[:SCORES], source)
            walls.append(factor)
            for column in range(basis.shape[1]):
                place = width + column - 1 if column else 0
                weights[place] = row[SCORES + column]
                for at in range(len(basis)):
                    joint[first + at, place] += basis[at, column]
            width += basis.shape[1] - 1
            for at in range(SCORES):
                after[event, at] = row[at]
        joint = joint[:, :width].copy()
        _, root, centre = _posterior(0, joint, precision, pull)
        seen = joint.T @ precision
        reach = seen[1:]  # becomes L⁻¹ Bᵀ precision
        for i in range(len(root)):
            reach[i] = (reach[i] - root[i, :i] @ reach[:i]) / root[i, i]
        scores, own = draw_scores(rng), np.zeros(0)
        if taken < len(table):
            scores = table[taken, :SCORES].copy()
            own = table[taken, SCORES : SCORES + event_basis(scores, source)[1].shape[1]].copy()
        noise = _noise(root, centre - reach @ _history(scores, own, source), weights, len(root), rng)
        rest = precision - reach.T @ reach, pull - seen[0] - centre @ reach
        scores, own = _walk(scores, own, log_odds, source, rest[0], rest[1], STEPS, rng)
        weights, width = _weights(root, centre - reach @ _history(scores, own, source), noise), 0
        allowed = True
        for event, factor in enumerate(walls):
            for column in range(factor.shape[1]):
                after[event, SCORES + column] = weights[width + column] if column else 1.0
            width += factor.shape[1] - 1
            allowed &= _nonnegative(factor, after[event, SCORES:])
        for at in range(SCORES + len(own)):
            after[count, at] = scores[at] if at < SCORES else own[at - SCORES]
        table = after[: count + (len(own) > 0)] if allowed else table
    return table
