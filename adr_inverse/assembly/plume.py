"""The readings of a steady plume in each period: a tabulated crosswind integral, spread normally across the
wind, and averaged along each beam. Lengths are in metres."""

import math

import numpy as np

from ..arrays import Array
from ..compiled import compiled

DISTANCES = 128  # of a table, evenly spaced in the fourth root
UPWIND = 4.0  # widths of the source, at which its table begins
TURN = math.radians(7.0)  # over which the sway is taken, since a plume's edge is far from linear
REACH = 5.0  # sds, beyond which a plume is nothing
_PER_SD = 256
_BELL = np.exp(-0.5 * (np.arange(int(REACH) * _PER_SD + 2) / _PER_SD) ** 2) / math.sqrt(2 * math.pi)


@compiled
def _bell(sds: float) -> float:
    """The standard normal density."""
    place = min(abs(sds), REACH) * _PER_SD
    at = int(place)
    return _BELL[at] + (place - at) * (_BELL[at + 1] - _BELL[at]) - _BELL[-2]


@compiled
def path_points(
    starts: Array, ends: Array, source: Array, width: float, step: float, heights: Array
) -> tuple[Array, Array, Array]:
    """A quadrature along each sensor: where its points begin, each one's (x, y, weight) from the source, and
    the nearest of the `heights`. Seen from the source, points are about `step` radians apart at most."""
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
    return first, np.array(points), np.array(levels)


@compiled
def plume(
    table: Array,
    periods: Array,
    pairs: Array,
    path: tuple[Array, Array, Array],
    width: float,
    schmidt: float,
    farthest: float,
) -> Array:
    """For each pair of a sensor and a period: the reading, and its change per radian of the wind's turn.

    `table` is (roughness, stability, heights, distances up to `farthest`). A period's row holds its place on
    the first two axes, the sine and cosine of its heading, its plume's angular sd, and a factor.
    """
    (first, points, levels), result = path, np.zeros((len(pairs), 2))
    for pair in range(len(pairs)):
        sensor, period = pairs[pair, 0], pairs[pair, 1]
        i, j = int(periods[period, 0]), int(periods[period, 1])
        p, q = periods[period, 0] - i, periods[period, 1] - j
        a, b, c, d = (1 - p) * (1 - q), (1 - p) * q, p * (1 - q), p * q
        sin, cos, slope = periods[period, 2], periods[period, 3], periods[period, 4]
        value = sway = 0.0
        for point in range(first[sensor], first[sensor + 1]):
            x = points[point, 0] * sin + points[point, 1] * cos
            y = points[point, 0] * cos - points[point, 1] * sin
            shifted, ahead = x / schmidt + UPWIND * width, max(x, 0.0)
            variance, beside = width * width + (slope * ahead) ** 2, max(abs(y) - TURN * ahead, 0.0)
            if shifted <= 0 or beside * beside > REACH * REACH * variance:
                continue
            place = min(math.sqrt(math.sqrt(shifted / farthest)), 0.99999) * (DISTANCES - 1)
            k, h, per_sd = int(place), levels[point], 1 / math.sqrt(variance)
            near = a * table[i, j, h, k] + b * table[i, j + 1, h, k]
            near += c * table[i + 1, j, h, k] + d * table[i + 1, j + 1, h, k]
            far = a * table[i, j, h, k + 1] + b * table[i, j + 1, h, k + 1]
            far += c * table[i + 1, j, h, k + 1] + d * table[i + 1, j + 1, h, k + 1]
            weight = points[point, 2] * per_sd * (near + (place - k) * (far - near))
            value += weight * _bell(y * per_sd)
            sway += weight * (_bell((y - TURN * ahead) * per_sd) - _bell((y + TURN * ahead) * per_sd))
        result[pair, 0], result[pair, 1] = value * periods[period, 5], sway * periods[period, 5] / (2 * TURN)
    return result
