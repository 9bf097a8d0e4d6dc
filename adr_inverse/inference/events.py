"""The events of one source, and a Markov chain on their number and shapes.

An event is height · envelope · (1 + a process). The envelope exp(−|(t − peak) / width|^p) has its own width on
each side, so it spans spikes, bells, boxes and sudden leaks that decay. The process is a cosine series with
standard normal weights. The chain sees the readings as exp(pull · θ − θᵀ precision θ / 2) for a history θ.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .compiled import compiled

HEIGHT, START, DURATION, PEAK, POWER, ROUGHNESS, SPECTRUM = range(SCORES := 7)
CHANCE_OF_RELEASE = 0.5
CHANCE_OF_ANOTHER = 0.4  # event, given those so far
HEIGHT_FACTOR = 4.0  # one sd of the log-normal height
HEIGHT_SD = 0.25  # of the process's constant mode
LEAST_MEAN = 0.5  # of 1 + process: a far higher event, mostly cancelled, could take any shape
SHAPE_SD = 0.2  # of its first cosine, whatever the roughness: no real release is a pure bell
EARLIEST_START = 0.25  # of the run, before it: a release may be under way when the run begins
LONGEST_EVENT = 4.0  # runs; the shortest is one step
ENVELOPE_CUT = 1e-3  # of the height; below it the release is exactly zero
MODES = 49
_CONSTANT_WIDTH = 9.0  # runs
DEATHS, REDRAWS = 0.1, 0.2  # shares of the steps on an event


class Source(NamedTuple):
    """`on` is the share of each node's time in which it may release. The median height is `lasting` for a long
    event, and `brief` more for one of a single step. A `constant` source has one flat event at most."""

    nodes: Array
    on: Array
    lasting: float
    brief: float
    constant: bool


@compiled
def log_count(count: int, source: Source) -> float:
    """The log prior probability of so many events."""
    if not count:
        return math.log(1 - CHANCE_OF_RELEASE)
    another = 0.0 if source.constant else CHANCE_OF_ANOTHER
    return np.log(CHANCE_OF_RELEASE * (1 - another) * another ** (count - 1))


@compiled
def log_prior(scores: Array) -> float:
    """The start, the log duration and the peak's place are uniform; the other scores are standard normal."""
    total = 0.0
    for at in range(SCORES):
        uniform = START <= at <= PEAK
        if not (0 < scores[at] < 1 if uniform else abs(scores[at]) < 6):
            return -math.inf
        total -= 0.0 if uniform else (scores[at] ** 2 + math.log(2 * math.pi)) / 2
    return total


@compiled
def draw_scores(rng: np.random.Generator) -> Array:
    scores = np.empty(SCORES)
    for at in range(SCORES):
        scores[at] = rng.random() if START <= at <= PEAK else rng.standard_normal()
    return scores


@compiled
def _outline(scores: Array, source: Source) -> tuple[float, float, float, float, float]:
    """The height, the peak's time, the widths before and after it, and the power p."""
    nodes, factor = source.nodes, HEIGHT_FACTOR ** scores[HEIGHT]
    span, steps = nodes[-1] - nodes[0], len(nodes) - 1
    if source.constant:
        height, width = source.lasting + source.brief / source.on.sum(), _CONSTANT_WIDTH * span
        return height * factor, nodes[0], width, width, 99.0
    start = nodes[-1] - (1 + EARLIEST_START) * span * (1 - scores[START])
    length = (LONGEST_EVENT * steps) ** scores[DURATION]
    duration = length * span / steps
    rise = duration * (1e-3 + 0.998 * scores[PEAK])
    power = 1 + math.exp(0.5 + 1.6 * scores[POWER])
    return (source.lasting + source.brief / length) * factor, start + rise, rise, duration - rise, power


@compiled
def _envelope(scores: Array, source: Source) -> tuple[int, Array, float, float]:
    """The first node that it covers, its values from there on, and its ends within the run."""
    nodes, (height, peak, rise, fall, power) = source.nodes, _outline(scores, source)
    reach = (-math.log(ENVELOPE_CUT)) ** (1 / power)
    start, stop = max(peak - reach * rise, nodes[0]), min(peak + reach * fall, nodes[-1])
    first = last = 0
    for time in nodes:
        first += time < start
        last += time <= stop
    values = np.empty(max(last - first, 0))
    for at in range(len(values)):
        lag = nodes[first + at] - peak
        falling = math.exp(-(max(-lag / rise, lag / fall) ** power))
        values[at] = height * source.on[first + at] * max(falling - ENVELOPE_CUT, 0.0)
    return first, values, start, stop


@compiled
def event_basis(scores: Array, source: Source) -> tuple[int, Array, Array]:
    """The first node, and the history from there on and its walls, as matrices on [1, weights]."""
    first, envelope, start, stop = _envelope(scores, source)
    roughness, corner = 1 / (1 / 0.6 + 1 / (0.15 * 3.0 ** scores[ROUGHNESS])), 3.0 * 2.5 ** scores[SPECTRUM]
    count = 1 if source.constant else min(len(envelope), 8 + len(envelope) // 2, MODES)
    sd, total = np.empty(MODES), 0.0
    for mode in range(1, MODES):
        sd[mode] = 1 / (1 + (mode / corner) ** 2)
        total += sd[mode]
    for mode in range(1, count):
        sd[mode] = math.sqrt(2 * roughness**2 * sd[mode] / total + (SHAPE_SD / mode**2) ** 2)
    sd[0] = HEIGHT_SD
    factor, basis = np.zeros((len(envelope) + 1, 1 + count)), np.empty((len(envelope), 1 + count))
    factor[-1, 0], factor[-1, min(count, 1)] = 1 - LEAST_MEAN, HEIGHT_SD
    for at in range(len(envelope)):
        turn = math.cos(math.pi * (source.nodes[first + at] - start) / max(stop - start, 1e-300))
        factor[at, 0], now, before = 1.0, 1.0, turn
        for mode in range(count):
            factor[at, 1 + mode] = now * sd[mode]
            now, before = 2 * turn * now - before, now
        for column in range(1 + count):
            basis[at, column] = envelope[at] * factor[at, column]
    return first, basis, factor


@compiled
def _moments(scores: Array, source: Source) -> tuple[float, float, float, float, float, float]:
    """The envelope's area, mean time, sd and height, and when it has risen and fallen half way."""
    height, peak, rise, fall, power = _outline(scores, source)
    gamma, half = math.gamma(1 / power), math.log(2) ** (1 / power)
    shift = (fall - rise) * math.gamma(2 / power) / gamma
    sd = math.sqrt((rise**3 + fall**3) / (rise + fall) * math.gamma(3 / power) / gamma - shift**2)
    return (
        height * (rise + fall) * gamma / power,
        peak + shift,
        sd,
        height,
        peak - half * rise,
        peak + half * fall,
    )


@compiled
def _shear(scores: Array, source: Source, delay: float, longer: float, higher: float) -> None:
    """Start later by `delay`, and multiply the duration and the height's own factor."""
    scores[START] += delay / ((1 + EARLIEST_START) * (source.nodes[-1] - source.nodes[0]))
    scores[DURATION] += math.log(longer) / math.log(LONGEST_EVENT * (len(source.nodes) - 1))
    scores[HEIGHT] += math.log(higher) / math.log(HEIGHT_FACTOR)


@compiled
def _like(scores: Array, source: Source, area: float, mean: float, sd: float) -> Array:
    """The scores, changed so that the envelope has these moments."""
    moved = scores.copy()
    _shear(moved, source, 0.0, 1.0 if source.constant else sd / _moments(moved, source)[2], 1.0)
    after = _moments(moved, source)
    _shear(moved, source, 0.0 if source.constant else mean - after[1], 1.0, area / after[0])
    return moved


def scores_like(history: Array, source: Source) -> Array:
    """Of a rounded box with about the history's area, mean time and sd."""
    scores, times = np.array([0, 0.5, 0.5, 0.5, 0.3, 0, 0]), source.nodes
    mean, area = np.average(times, weights=history), (times[1] - times[0]) * history.sum()
    sd = math.sqrt(np.average((times - mean) ** 2, weights=history) + (times[1] - times[0]) ** 2 / 4)
    if source.constant:
        area = 2 * _CONSTANT_WIDTH * np.ptp(times) * history.sum() / source.on.sum()
    return _like(scores, source, area, mean, sd).clip(
        [-5, 1e-3, 1e-3, 0, 0, 0, 0], [5, 0.999, 0.999, 1, 1, 0, 0]
    )


@compiled
def _bulk(response: Array, nodes: Array) -> tuple[float, float, float]:
    """Its sum, mean time and variance. The last two are from its square, so that a faint tail counts little."""
    total, weight, first, second = 1e-300, 1e-300, 0.0, 0.0
    for at in range(len(nodes)):
        square, time = response[at] ** 2, nodes[at] - nodes[0]
        total, weight = total + abs(response[at]), weight + square
        first, second = first + square * time, second + square * time**2
    return total, first / weight, 2 * (second / weight - (first / weight) ** 2)


@compiled
def carry(scores: Array, source: Source, target: Source, before: Array, after: Array) -> tuple[Array, float]:
    """The `target`'s event that reads through the response `after` much as this one does through `before`, and
    the log of that change's Jacobian."""
    area, mean, sd, _, _, _ = _moments(scores, source)
    old, new = _bulk(before, source.nodes), _bulk(after, source.nodes)
    kept = 1.0 if source.constant else max(1 - (new[2] - old[2]) / sd**2, 1e-300)
    return _like(
        scores, target, area * old[0] / new[0], mean + new[1] - old[1], sd * math.sqrt(kept)
    ), -math.log(kept)


@compiled
def _proposal(scores: Array, source: Source, rng: np.random.Generator) -> Array:
    """A symmetric step in one score, then a shear that keeps the moments or an edge."""
    trial, index, anchor = scores.copy(), int(rng.random() * (1 if source.constant else SCORES)), rng.random()
    area, mean, sd, height, risen, fallen = _moments(scores, source)
    largest = (0.8, 1.6 * sd / (source.nodes[-1] - source.nodes[0]), 0.15, 0.6, 1.5, 2.5, 3.0)[index]
    trial[index] += (
        largest * rng.standard_normal() * 10 ** -(rng.random() * (1.7 if START <= index <= POWER else 0.8))
    )
    if index < DURATION or index > POWER or log_prior(trial) == -math.inf:
        return trial
    if index != DURATION and anchor < 0.75:
        after = _moments(trial, source)
        _shear(
            trial,
            source,
            0.0,
            sd / after[2] if anchor < 0.5 else (fallen - risen) / (after[5] - after[4]),
            1.0,
        )
    after = _moments(trial, source)
    if anchor < 0.5:
        _shear(trial, source, mean - after[1], 1.0, area / after[0])
    else:
        _shear(trial, source, fallen - after[5] if anchor < 0.7 else risen - after[4], 1.0, height / after[3])
    return trial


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
    first, envelope, _, _ = _envelope(scores, source)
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

    The weights follow each change of shape as the same standard normal noise about their posterior. Births and
    deaths are screened by `_birth_odds`, as in delayed acceptance.
    """
    first, basis, factor = event_basis(scores, source)
    evidence, root, centre = _posterior(first, basis[: len(basis) * (len(weights) > 0)], precision, pull)
    noise = _noise(root[: len(weights)], centre, weights, MODES, rng)
    for _ in range(steps):
        kind, absent = rng.random(), len(weights) == 0
        if absent or kind < DEATHS:
            trial, sign = draw_scores(rng) if absent else scores, 1 if absent else -1
            aim = rng.standard_normal() if absent and kind < 0.5 else math.nan
            rough, log_ratio = _birth_odds(trial, source, precision, pull, aim)
            if not sign * (rough + log_ratio + log_odds + math.log(DEATHS)) > math.log(rng.random()):
                continue
            if not absent:
                weights = weights[:0] if rough - evidence > math.log(rng.random()) else weights
                continue
            log_ratio, noise = -rough, _noise(root[:0], centre, weights, MODES, rng)
        elif kind < DEATHS + REDRAWS:
            angle = math.pi / 2 * rng.random()
            fresh = math.cos(angle) * noise + math.sin(angle) * _noise(root[:0], centre, weights, MODES, rng)
            drawn = _weights(root, centre, fresh)
            if _nonnegative(factor, drawn):
                noise, weights = fresh, drawn
            continue
        else:
            trial = _proposal(scores, source, rng)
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
            for k in range(i + 1):
                for at in range(size):
                    reach[i, at] = (
                        reach[i, at] / root[i, i] if k == i else reach[i, at] - root[i, k] * reach[k, at]
                    )
        scores, own = draw_scores(rng), np.zeros(0)
        if taken < len(table):
            scores = table[taken, :SCORES].copy()
            own = table[taken, SCORES : SCORES + event_basis(scores, source)[1].shape[1]].copy()
        noise = _noise(root, centre - reach @ _history(scores, own, source), weights, len(root), rng)
        rest = precision - reach.T @ reach, pull - seen[0] - centre @ reach
        scores, own = _walk(scores, own, log_odds, source, rest[0], rest[1], 25, rng)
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
