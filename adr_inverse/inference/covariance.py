"""The covariance of independent noise plus a few Markov processes, in time linear in the readings.

It is semiseparable, so its Cholesky factor follows from a recursion (Foreman-Mackey and others, 2017).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..compiled import compiled

DRIFT, OFFSETS, GAINS, MISFIT, EDDIES = range(5)


@dataclass(frozen=True)
class Processes:
    """Terms that run through the readings in this `order`. Each reading has the time since the one before it
    in `gaps`, which is infinite where all terms begin afresh. A term has one of the `shares` of its variance,
    and belongs to one of the `kinds` of process."""

    order: Array
    gaps: Array
    shares: Array
    kinds: Array

    @classmethod
    def within(cls, group: Array, time: Array, shares: Array, kinds: Array) -> "Processes":
        """Independent between the groups, which are numbers."""
        order, gaps = np.lexsort((time, group)), np.empty(len(time))
        gaps[order] = np.r_[np.inf, np.where(np.diff(group[order]), np.inf, np.diff(time[order]))]
        return cls(order, gaps, shares, kinds)

    @classmethod
    def of_each_sensor(cls, sensor: Array, time: Array) -> "Processes":
        """The misfit is differentiable: its correlation is 1.5 exp(−r) − 0.5 exp(−3r), which takes two
        terms."""
        kinds = np.array([DRIFT, OFFSETS, GAINS, MISFIT, MISFIT])
        return cls.within(
            np.unique(sensor, return_inverse=True)[1], time, np.array([1, 1, 1, 1.5, -0.5]), kinds
        )


@compiled
def _factorise(
    order: Array, gaps: Array, shares: Array, lengths: Array, weights: Array, white: Array
) -> tuple[Array, Array, Array, float]:
    count, terms, log_normaliser, product = len(white), len(shares), 0.0, 1.0
    decay, lower, scale = np.empty((count, terms)), np.empty((count, terms)), np.empty(count)
    # `known` is what the readings so far tell of the terms.
    known, gain, fading, gap = np.zeros((terms, terms)), np.zeros(terms), np.ones(terms), 0.0
    for i in order:
        for j in range(terms):
            gain[j], decay[i, j] = shares[j] * weights[i, j], 1.0
        if gaps[i] > 0:
            if gaps[i] != gap:
                gap = gaps[i]
                for j in range(terms):
                    fading[j] = math.exp(-gap / lengths[j])
            for j in range(terms):
                decay[i, j] = first = fading[j]
                for k in range(terms):
                    known[j, k] *= first * fading[k]
        for k in range(terms):
            weight = weights[i, k]
            if weight != 0:
                for j in range(terms):
                    gain[j] -= known[k, j] * weight
        variance = 0.0
        for j in range(terms):
            variance += gain[j] * weights[i, j]
        precision = 1 / (white[i] + max(variance, 0.0))
        scale[i] = math.sqrt(precision)
        product *= precision / (2 * math.pi) if precision else 1.0
        if not 1e-100 < product < 1e100:  # a logarithm for each reading would take as long as the rest
            log_normaliser, product = log_normaliser + math.log(product), 1.0
        for j in range(terms):
            lower[i, j] = share = gain[j] * precision
            for k in range(terms):
                known[j, k] += share * gain[k]
    return decay, lower, scale, (log_normaliser + math.log(product)) / 2


@compiled
def _sweep(
    order: Array, decay: Array, read: Array, write: Array, scale: Array, values: Array, solve: bool
) -> Array:
    """scale · (I + L)⁻¹ values, or else scale · L values. For j before i in the `order`, L[i, j] is
    Σₖ read[i, k] write[j, k] times the product of decay[·, k] after j and up to i."""
    terms, result = read.shape[1], np.empty(values.shape)
    if terms == 5:  # too few to vectorise over, so they are scalars and the loop over the columns is
        state = np.zeros((terms, values.shape[1]))
        a, b, c, d, e = state[0], state[1], state[2], state[3], state[4]
        for i in order:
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
    state = np.zeros((values.shape[1], terms))
    for i in order:
        for at in range(values.shape[1]):
            past = 0.0
            for k in range(terms):
                past += read[i, k] * decay[i, k] * state[at, k]
            new = values[i, at] - past if solve else values[i, at]
            for k in range(terms):
                state[at, k] = decay[i, k] * state[at, k] + write[i, k] * new
            result[i, at] = scale[i] * (new if solve else past)
    return result


class Covariance:
    """diag(`white`) + Σₖ shareₖ weights[i, k] weights[j, k] exp(−|time i − time j| / lengths[k]), within each
    group of the `processes`. A reading whose `white` variance is infinite is left out."""

    def __init__(self, processes: Processes, lengths: Array, weights: Array, white: Array) -> None:
        self.processes, self.weights, self.white = processes, weights, white
        self._given = processes.order, processes.gaps, processes.shares, lengths, weights
        self._decay, self._lower, self._scale, self.log_normaliser = _factorise(*self._given, white)

    def variance(self, *kinds: int) -> Array:
        """Of those kinds of process, or else of all."""
        return self.weights**2 @ (
            self.processes.shares * (np.isin(self.processes.kinds, kinds) | (not kinds))
        )

    def _forward(self, read: Array, write: Array, values: Array) -> Array:
        values = np.ascontiguousarray(values)
        return _sweep(self.processes.order, self._decay, read, write, np.ones(len(values)), values, False)

    def _backward(self, read: Array, write: Array, values: Array, solve: bool) -> Array:
        order, values = self.processes.order[::-1].copy(), np.ascontiguousarray(values)
        return _sweep(order, self._decay_back, read, write, np.ones(len(values)), values, solve)

    @cached_property
    def _decay_back(self) -> Array:
        after = np.empty(len(order := self.processes.order), dtype=int)
        after[order] = np.roll(order, -1)
        return self._decay[after]

    def whiten(self, values: Array) -> Array:
        """W values, for (readings, columns), where WᵀW is the inverse of the covariance."""
        values = np.ascontiguousarray(values)
        return _sweep(self.processes.order, self._decay, self.weights, self._lower, self._scale, values, True)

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
        _, lower, scale, _ = _factorise(*self._given, jitter * white + 1e-9 * self.variance() + 1e-200)
        own, steps = rng.standard_normal((2, len(white)))
        processes = self._forward(self.weights, lower, (steps / scale)[:, None])
        return np.sqrt((1 - jitter) * white) * own, processes[:, 0] + steps / scale

    def process_times(self, kinds: int | tuple[int, ...], values: Array) -> Array:
        """The covariance of one or more kinds of process, such as DRIFT, times (readings, columns)."""
        own = self.weights * self.processes.shares * np.isin(self.processes.kinds, kinds)
        earlier, later = (
            self._forward(self.weights, own, values),
            self._backward(self.weights, own, values, False),
        )
        return earlier + later + np.sum(own * self.weights, axis=1, keepdims=True) * values
