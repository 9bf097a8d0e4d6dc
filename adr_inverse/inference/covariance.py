"""The covariance of independent noise plus four Ornstein–Uhlenbeck processes, in time linear in the readings.

It is semiseparable, so its Cholesky factor follows from a recursion (Foreman-Mackey and others, 2017).
"""

import math

import numpy as np

from ..arrays import Array
from .compiled import compiled

PROCESSES = 4
_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


@compiled
def _factorise(
    gaps: Array, lengths: Array, weights: Array, white: Array
) -> tuple[Array, Array, Array, float]:
    count = len(white)
    decay, lower, scale = np.empty((count, PROCESSES)), np.empty((count, PROCESSES)), np.empty(count)
    # What the readings so far tell of the processes, as the ten entries of a symmetric matrix.
    aa = ab = ac = ad = bb = bc = bd = cc = cd = dd = 0.0
    a = b = c = d = log_normaliser = 0.0
    for i in range(count):
        if not i or gaps[i] != gaps[i - 1]:
            a, b = math.exp(-gaps[i] / lengths[0]), math.exp(-gaps[i] / lengths[1])
            c, d = math.exp(-gaps[i] / lengths[2]), math.exp(-gaps[i] / lengths[3])
        aa, ab, ac, ad, bb = aa * (a * a), ab * (a * b), ac * (a * c), ad * (a * d), bb * (b * b)
        bc, bd, cc, cd, dd = bc * (b * c), bd * (b * d), cc * (c * c), cd * (c * d), dd * (d * d)
        wa, wb, wc, wd = weights[i, 0], weights[i, 1], weights[i, 2], weights[i, 3]
        ga, gb = wa - (aa * wa + ab * wb + ac * wc + ad * wd), wb - (ab * wa + bb * wb + bc * wc + bd * wd)
        gc, gd = wc - (ac * wa + bc * wb + cc * wc + cd * wd), wd - (ad * wa + bd * wb + cd * wc + dd * wd)
        precision = 1 / (white[i] + max(ga * wa + gb * wb + gc * wc + gd * wd, 0.0))
        la, lb, lc, ld = ga * precision, gb * precision, gc * precision, gd * precision
        aa, ab, ac, ad, bb = aa + la * ga, ab + la * gb, ac + la * gc, ad + la * gd, bb + lb * gb
        bc, bd, cc, cd, dd = bc + lb * gc, bd + lb * gd, cc + lc * gc, cd + lc * gd, dd + ld * gd
        decay[i, 0], decay[i, 1], decay[i, 2], decay[i, 3] = a, b, c, d
        lower[i, 0], lower[i, 1], lower[i, 2], lower[i, 3] = la, lb, lc, ld
        scale[i] = math.sqrt(precision)
        if precision:
            log_normaliser += math.log(precision) / 2 - _HALF_LOG_TWO_PI
    return decay, lower, scale, log_normaliser


@compiled
def _eliminate(decay: Array, read: Array, write: Array, scale: Array, values: Array) -> Array:
    """scale · z, where z[i] = values[i] − Σ over j < i and k of read[i, k] write[j, k] Π decay[j+1…i, k] z[j]."""
    result, state = np.empty(values.shape), np.zeros((PROCESSES, values.shape[1]))
    first, second, third, fourth = state[0], state[1], state[2], state[3]
    for i in range(len(values)):
        d0, d1, d2, d3 = decay[i, 0], decay[i, 1], decay[i, 2], decay[i, 3]
        r0, r1, r2, r3 = read[i, 0], read[i, 1], read[i, 2], read[i, 3]
        w0, w1, w2, w3 = write[i, 0], write[i, 1], write[i, 2], write[i, 3]
        factor = scale[i]
        for at in range(values.shape[1]):
            a, b, c, d = d0 * first[at], d1 * second[at], d2 * third[at], d3 * fourth[at]
            left = values[i, at] - (r0 * a + r1 * b + r2 * c + r3 * d)
            first[at], second[at] = a + w0 * left, b + w1 * left
            third[at], fourth[at] = c + w2 * left, d + w3 * left
            result[i, at] = factor * left
    return result


@compiled
def _accumulate(decay: Array, values: Array) -> Array:
    """x[i] = decay[i] x[i − 1] + values[i], column by column."""
    result = values.copy()
    for i in range(1, len(values)):
        for at in range(values.shape[1]):
            result[i, at] += decay[i, at] * result[i - 1, at]
    return result


class Covariance:
    """diag(`white`) + Σₖ weights[i, k] weights[j, k] exp(−|time i − time j| / lengths[k]).

    `gaps` are the times since the reading before, and infinite where a sensor's series begins. A reading whose
    `white` variance is infinite is left out.
    """

    def __init__(self, gaps: Array, lengths: Array, weights: Array, white: Array) -> None:
        self.weights, self.white = weights, white
        self._decay, self._lower, self._scale, self.log_normaliser = _factorise(gaps, lengths, weights, white)

    def whiten(self, values: Array) -> Array:
        """W values, for (readings, columns), where WᵀW is the inverse of the covariance."""
        return _eliminate(self._decay, self.weights, self._lower, self._scale, np.ascontiguousarray(values))

    def whiten_transposed(self, values: Array) -> Array:
        backward = np.roll(self._decay, -1, axis=0), self._lower, self.weights, values * self._scale[:, None]
        decay, read, write, scaled = (each[::-1].copy() for each in backward)
        return _eliminate(decay, read, write, np.ones(len(values)), scaled)[::-1]

    def solve(self, residual: Array) -> Array:
        return self.whiten_transposed(self.whiten(residual[:, None]))[:, 0]

    def log_density(self, residual: Array) -> float:
        white = self.whiten(residual[:, None]).ravel()
        return self.log_normaliser - float(white @ white) / 2

    def sample_processes(self, rng: np.random.Generator) -> Array:
        """A draw of their sum."""
        steps = np.sqrt(1 - self._decay**2) * rng.standard_normal(self._decay.shape)
        return np.einsum("ik,ik->i", self.weights, _accumulate(self._decay, steps))

    def processes_times(self, vector: Array) -> Array:
        """Each process's covariance times `vector`: (readings, processes)."""
        weighted = self.weights * vector[:, None]
        later = _accumulate(np.roll(self._decay, -1, axis=0)[::-1].copy(), weighted[::-1].copy())[::-1]
        return self.weights * (_accumulate(self._decay, weighted) + later - weighted)
