"""The readings of a steady plume in each period: a tabulated crosswind integral, spread normally across the
wind, and averaged along each beam. Lengths are in metres."""

import math

import numpy as np

from ..arrays import Array
from ..compiled import compiled

DISTANCES = 128  # of a table, evenly spaced in the fourth root
UPWIND = 4.0  # widths of the source, at which its table begins
REACH = 4.5  # sds, beyond which a plume is nothing
_PER_SD = 64
# The standard normal density, with zeros as far as a turn can take it.
_BELL = np.exp(-0.5 * (np.arange(int(REACH + 3.5) * _PER_SD) / _PER_SD) ** 2)
_BELL = np.maximum(_BELL - math.exp(-(REACH**2) / 2), 0) / math.sqrt(2 * math.pi)


@compiled
def _bell(place: float) -> float:
    """At so many `_PER_SD`ths of an sd. Unsigned indices spare the test for negative ones."""
    at = np.uint32(place)
    return _BELL[at] + (place - at) * (_BELL[at + np.uint32(1)] - _BELL[at])


@compiled
def path_points(
    starts: Array, ends: Array, source: Array, width: float, step: float, heights: Array
) -> tuple[Array, Array, Array]:
    """A quadrature along each sensor: where its points begin, their x, y from the source and their weights as
    rows, and the nearest of the `heights`. Seen from the source, points are about `step` radians apart at
    most."""
    first, points, levels = np.zeros(len(starts) + 1, np.int64), [(0.0, 0.0, 0.0)][:0], [0][:0]
    between = (heights[1:] + heights[:-1]) / 2
    for sensor in range(len(starts)):
        start, span = starts[sensor], ends[sensor] - starts[sensor]
        x, y, length = start[0] - source[0], start[1] - source[1], math.sqrt(np.sum(span**2))
        foot = -(x * span[0] + y * span[1]) / max(length, 1e-300)
        scale = math.sqrt(max(x * x + y * y - foot * foot, 0.0) + width * width)
        # Evenly spaced in the arcsinh. The last piece is shorter, so that all is continuous in the place.
        angle, last = math.asinh(-foot / scale), math.asinh((length - foot) / scale)
        own = min(step, (last - angle) / 16) if span[2] else step
        while True:
            after = min(angle + own, last)
            along, weight = 0.0, 1.0
            if length:
                along = (foot + scale * math.sinh((angle + after) / 2)) / length
                weight = scale * (math.sinh(after) - math.sinh(angle)) / length
            points.append((x + along * span[0], y + along * span[1], weight))
            levels.append(int(np.sum(between < start[2] + along * span[2])))
            if (angle := after) >= last:
                break
        first[sensor + 1] = len(points)
    return first, np.array(points).T.copy().astype(np.float32), np.array(levels).astype(np.uint32)


@compiled
def plume(
    table: Array,
    periods: Array,
    pairs: Array,
    path: tuple[Array, Array, Array],
    width: float,
    start: float,
    per_metre: float,
) -> Array:
    """For each pair of a sensor and a period: the reading, and its change when the wind turns by the plume's
    sd. That is taken over such a turn each way, since a plume's edge is far from linear.

    `table` is (roughness, stability, heights, distances). The last axis runs from zero to one in the fourth
    root of `start` + `per_metre` · x. A period's row holds its place on the first two axes, the sine and
    cosine of its heading, its plume's angular sd, and a factor.
    """
    (first, points, levels), result = path, np.zeros((len(pairs), 2))
    single, one = np.float32, np.uint32(1)
    places, sds, turns, weights = np.empty((4, np.diff(first).max()), np.float32)
    stretch, shift, square = single(per_metre), single(start), single(width**2)
    for pair in range(len(pairs)):
        sensor, period = pairs[pair, 0], pairs[pair, 1]
        own = slice(first[sensor], first[sensor + 1])
        east, north, share, level = points[0, own], points[1, own], points[2, own], levels[own]
        sin, cos, slope = single(periods[period, 2]), single(periods[period, 3]), single(periods[period, 4])
        # The roots first, in a loop that is vectorised.
        for at in range(len(east)):
            x, y = east[at] * sin + north[at] * cos, east[at] * cos - north[at] * sin
            turn = slope * max(x, single(0))
            per_sd = single(1) / np.sqrt(square + turn * turn)
            places[at] = np.sqrt(np.sqrt(min(max(x * stretch + shift, single(0)), single(0.9999))))
            sds[at], turns[at], weights[at] = y * per_sd, turn * per_sd, share[at] * per_sd
        i, j = np.uint32(periods[period, 0]), np.uint32(periods[period, 1])
        p, q = periods[period, 0] - i, periods[period, 1] - j
        a, b, c, d = (1 - p) * (1 - q), (1 - p) * q, p * (1 - q), p * q
        value = sway = 0.0
        for at in range(len(east)):
            if places[at] == 0 or abs(sds[at]) > REACH + 1:
                continue
            place, h, y, turn = (
                places[at] * (DISTANCES - 1.0),
                level[at],
                sds[at] * _PER_SD,
                turns[at] * _PER_SD,
            )
            k = np.uint32(place)
            near = a * table[i, j, h, k] + b * table[i, j + one, h, k]
            near += c * table[i + one, j, h, k] + d * table[i + one, j + one, h, k]
            far = a * table[i, j, h, k + one] + b * table[i, j + one, h, k + one]
            far += c * table[i + one, j, h, k + one] + d * table[i + one, j + one, h, k + one]
            weight = weights[at] * (near + (place - k) * (far - near))
            value += weight * _bell(abs(y))
            sway += weight * (_bell(abs(y - turn)) - _bell(abs(y + turn)))
        result[pair, 0], result[pair, 1] = value * periods[period, 5], sway * periods[period, 5] / 2
    return result
