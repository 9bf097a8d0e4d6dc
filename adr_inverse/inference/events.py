"""The events of one source: their prior, and changes of their shape.

An event is height · envelope · (1 + a process). The envelope exp(−|(t − peak) / width|^p) has its own width
on each side, so it spans spikes, bells, boxes and sudden leaks that decay. The process is a cosine series
with standard normal weights.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array, trapezoid_weights
from ..compiled import compiled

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


class Source(NamedTuple):
    """`on` is the share of each node's time in which it may release. The median height is `lasting` for a
    long event, and `brief` more for one of a single step. A `constant` source has one flat event at most.
    `step` is the nodes' usual spacing, and `chance` is that of any event. One that fills the run is no lower
    than `least`, which falls as the root of a shorter one's duration."""

    nodes: Array
    on: Array
    lasting: float
    brief: float
    constant: bool
    step: float
    chance: float = CHANCE_OF_RELEASE
    least: float = 0.0


def collapsed(source: Source) -> Source:
    """A constant source with its rate as its history's first node, which is all that it needs."""
    lasting = source.lasting + source.brief / source.on.sum()
    return source._replace(nodes=source.nodes[[0, -1]], on=np.array([1.0, 0.0]), lasting=lasting, brief=0.0)


@compiled
def log_count(count: int, source: Source) -> float:
    """The log prior probability of so many events."""
    if not count:
        return np.log(1 - source.chance)
    another = 0.0 if source.constant else CHANCE_OF_ANOTHER
    return np.log(source.chance * (1 - another) * another ** (count - 1))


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
    span = nodes[-1] - nodes[0]
    if source.constant:
        height, width = source.lasting + source.brief / source.on.sum(), _CONSTANT_WIDTH * span
        return height * factor, nodes[0], width, width, 99.0
    start = nodes[-1] - (1 + EARLIEST_START) * span * (1 - scores[START])
    length = (LONGEST_EVENT * span / source.step) ** scores[DURATION]
    duration = length * source.step
    rise = duration * (1e-3 + 0.998 * scores[PEAK])
    power = 1 + math.exp(0.5 + 1.6 * scores[POWER])
    return (source.lasting + source.brief / length) * factor, start + rise, rise, duration - rise, power


@compiled
def envelope_of(scores: Array, source: Source) -> tuple[int, Array, float, float]:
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
    first, envelope, start, stop = envelope_of(scores, source)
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
    least = (
        source.least * math.sqrt(len(envelope) / len(source.nodes)) / (envelope.max() + 1e-200)
        if len(envelope)
        else 0.0
    )
    factor[-1, 0], factor[-1, min(count, 1)] = 1 - max(LEAST_MEAN, least), HEIGHT_SD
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
    span = source.nodes[-1] - source.nodes[0]
    scores[START] += delay / ((1 + EARLIEST_START) * span)
    scores[DURATION] += math.log(longer) / math.log(LONGEST_EVENT * span / source.step)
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
    masses = history * trapezoid_weights(times).clip(source.step)
    mean, area = np.average(times, weights=masses), masses.sum()
    sd = math.sqrt(np.average((times - mean) ** 2, weights=masses) + source.step**2 / 4)
    if source.constant:
        area = 2 * _CONSTANT_WIDTH * np.ptp(times) * history.sum() / source.on.sum()
    return _like(scores, source, area, mean, sd).clip(
        [-5, 1e-3, 1e-3, 0, 0, 0, 0], [5, 0.999, 0.999, 1, 1, 0, 0]
    )


@compiled
def _bulk(response: Array, nodes: Array) -> tuple[float, float, float]:
    """Its sum, mean time and variance. The last two are from its square, so that a faint tail counts
    little."""
    total, weight, first, second = 1e-300, 1e-300, 0.0, 0.0
    for at in range(len(nodes)):
        square, time = response[at] ** 2, nodes[at] - nodes[0]
        total, weight = total + abs(response[at]), weight + square
        first, second = first + square * time, second + square * time**2
    return total, first / weight, 2 * (second / weight - (first / weight) ** 2)


@compiled
def carry(scores: Array, source: Source, target: Source, before: Array, after: Array) -> tuple[Array, float]:
    """The `target`'s event that reads through the response `after` much as this one does through `before`,
    and the log of that change's Jacobian."""
    area, mean, sd, _, _, _ = _moments(scores, source)
    old, new = _bulk(before, source.nodes), _bulk(after, source.nodes)
    kept = 1.0 if source.constant else max(1 - (new[2] - old[2]) / sd**2, 1e-300)
    return _like(
        scores, target, area * old[0] / new[0], mean + new[1] - old[1], sd * math.sqrt(kept)
    ), -math.log(kept)


@compiled
def propose(scores: Array, source: Source, rng: np.random.Generator) -> Array:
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
