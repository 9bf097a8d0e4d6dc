"""The covariance of independent noise plus a few Markov processes, in time linear in the readings.

It is semiseparable, so its Cholesky factor follows from a recursion (Foreman-Mackey and others, 2017).
"""

import math

import numpy as np

from ..arrays import Array
from ..compiled import compiled

DRIFT, OFFSETS, GAINS, MISFIT, _ = range(TERMS := 5)
# The misfit is differentiable: its correlation is 1.5 exp(−r) − 0.5 exp(−3r), which takes two terms.
_SHARES = np.array([1, 1, 1, 1.5, -0.5])


@compiled
def _factorise(
    gaps: Array, lengths: Array, weights: Array, white: Array
) -> tuple[Array, Array, Array, float]:
    count, log_normaliser = len(white), 0.0
    decay, lower, scale = np.empty((count, TERMS)), np.empty((count, TERMS)), np.empty(count)
    # `known` is what the readings so far tell of the terms.
    known, gain, fading = np.zeros((TERMS, TERMS)), np.zeros(TERMS), np.zeros(TERMS)
    for i in range(count):
        if not i or gaps[i] != gaps[i - 1]:
            for j in range(TERMS):
                fading[j] = math.exp(-gaps[i] / lengths[j])
        variance = 0.0
        for j in range(TERMS):
            left = _SHARES[j] * weights[i, j]
            for k in range(TERMS):
                known[j, k] *= fading[j] * fading[k]
                left -= known[j, k] * weights[i, k]
            gain[j], decay[i, j], variance = left, fading[j], variance + left * weights[i, j]
        precision = 1 / (white[i] + max(variance, 0.0))
        scale[i] = math.sqrt(precision)
        log_normaliser += math.log(precision / (2 * math.pi)) / 2 if precision else 0.0
        for j in range(TERMS):
            lower[i, j] = own = gain[j] * precision
            for k in range(TERMS):
                known[j, k] += own * gain[k]
    return decay, lower, scale, log_normaliser


@compiled
def _sweep(decay: Array, read: Array, write: Array, scale: Array, values: Array, solve: bool) -> Array:
    """scale · (I + L)⁻¹ values, or else scale · L values, where L[i, j] = Σₖ read[i, k] write[j, k] times the
    product of decay[j + 1 … i, k], for j < i."""
    result, state = np.empty(values.shape), np.zeros((TERMS, values.shape[1]))
    a, b, c, d, e = state[0], state[1], state[2], state[3], state[4]
    for i in range(len(values)):
        # In scalars, so that the loop over the columns is vectorised.
        fa, fb, fc, fd, fe = decay[i, 0], decay[i, 1], decay[i, 2], decay[i, 3], decay[i, 4]
        ra, rb, rc, rd, re = read[i, 0], read[i, 1], read[i, 2], read[i, 3], read[i, 4]
        wa, wb, wc, wd, we = write[i, 0], write[i, 1], write[i, 2], write[i, 3], write[i, 4]
        factor = scale[i]
        for at in range(values.shape[1]):
            sa, sb, sc, sd, se = fa * a[at], fb * b[at], fc * c[at], fd * d[at], fe * e[at]
            past = ra * sa + rb * sb + rc * sc + rd * sd + re * se
            new = values[i, at] - past if solve else values[i, at]
            a[at], b[at], c[at] = sa + wa * new, sb + wb * new, sc + wc * new
            d[at], e[at] = sd + wd * new, se + we * new
            result[i, at] = factor * (new if solve else past)
    return result


class Covariance:
    """diag(`white`) + Σₖ shareₖ weights[i, k] weights[j, k] exp(−|time i − time j| / lengths[k]).

    `gaps` are the times since the reading before, and infinite where a sensor's series begins. A reading
    whose `white` variance is infinite is left out.
    """

    def __init__(self, gaps: Array, lengths: Array, weights: Array, white: Array) -> None:
        self._given, self.weights, self.white = (gaps, lengths, weights), weights, white
        self._decay, self._lower, self._scale, self.log_normaliser = _factorise(gaps, lengths, weights, white)

    @property
    def correlated_variance(self) -> Array:
        return self.weights**2 @ _SHARES

    def whiten(self, values: Array) -> Array:
        """W values, for (readings, columns), where WᵀW is the inverse of the covariance."""
        return _sweep(self._decay, self.weights, self._lower, self._scale, np.ascontiguousarray(values), True)

    def _backward(self, read: Array, write: Array, values: Array, solve: bool) -> Array:
        decay, read, write, values = (
            each[::-1].copy() for each in (np.roll(self._decay, -1, 0), read, write, values)
        )
        return _sweep(decay, read, write, np.ones(len(values)), values, solve)[::-1]

    def whiten_transposed(self, values: Array) -> Array:
        return self._backward(self._lower, self.weights, values * self._scale[:, None], True)

    def solve(self, residual: Array) -> Array:
        return self.whiten_transposed(self.whiten(residual[:, None]))[:, 0]

    def log_density(self, residual: Array) -> float:
        white = self.whiten(residual[:, None]).ravel()
        return self.log_normaliser - float(white @ white) / 2

    def sample(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """A draw of the independent noise, and one of the processes' sum."""
        white, jitter = np.nan_to_num(self.white, posinf=0.0), 1e-4  # keeps the processes' own factor regular
        decay, lower, scale, _ = _factorise(
            *self._given, jitter * white + 1e-9 * self.correlated_variance + 1e-290
        )
        own, steps = rng.standard_normal((2, len(white)))
        processes = _sweep(decay, self.weights, lower, np.ones(len(white)), (steps / scale)[:, None], False)
        return np.sqrt((1 - jitter) * white) * own, processes[:, 0] + steps / scale

    def process_times(self, process: int, values: Array) -> Array:
        """The covariance of one process, such as DRIFT, times (readings, columns)."""
        own = self.weights * _SHARES * (np.minimum(np.arange(TERMS), MISFIT) == process)
        earlier = _sweep(
            self._decay, self.weights, own, np.ones(len(values)), np.ascontiguousarray(values), False
        )
        later = self._backward(self.weights, own, values, False)
        return earlier + later + np.sum(own * self.weights, axis=1, keepdims=True) * values
