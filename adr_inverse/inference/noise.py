"""What the sensors add to the modelled concentration: noise, outliers, drift, offsets, gains and misfit."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import ndtr

from ..arrays import Array
from ..compiled import compiled
from .covariance import DRIFT, GAINS, MISFIT, OFFSETS, Covariance, Processes
from .observations import Observations
from .sizes import Size

KEYS = (
    "readings.noise_sd",
    "readings.noise_share",
    "readings.drift.sd",
    "readings.drift.length",
    "readings.offsets.sd",
    "discrepancy.sd",
    "discrepancy.share",
    "discrepancy.length",
    "readings.gains.sd",
)
FLOOR, SHARE, DRIFT_SD, DRIFT_LENGTH, OFFSETS_SD, MISFIT_SD, MISFIT_SHARE, MISFIT_LENGTH, GAINS_SD = range(
    len(KEYS)
)
OUTLIER_FACTORS = np.array([1, 6, 30, 300, 1e4, 1e6])  # on the noise's sd; the first is an ordinary reading
OUTLIER_WEIGHTS = np.array([0.3, 0.35, 0.25, 0.05, 0.05])
OUTLIER_PRIOR = (0.5, 50.0)  # the beta law of their share of the readings
FALSE_REPORTS = 0.002  # the chance that a reading is put on the wrong side of its limit


@compiled
def _parts(
    sizes: Array, shape: Array, least: float, signal: Array, outliers: Array, own: Array
) -> tuple[Array, ...]:
    """The processes' correlation times and weights, and the independent noise's variance. Where a reading has
    its `own` factor on the misfit's sd, that is its index among the `sizes`, and else zero."""
    lengths = np.array([sizes[DRIFT_LENGTH], 1e300, 1e300, sizes[MISFIT_LENGTH], sizes[MISFIT_LENGTH] / 3])
    weights, white = np.empty((len(signal), len(lengths))), np.empty(len(signal))
    for i in range(len(signal)):
        weights[i, DRIFT], weights[i, OFFSETS] = sizes[DRIFT_SD], sizes[OFFSETS_SD]
        carried, misfit = signal[i, 0], sizes[MISFIT_SD] * (sizes[own[i]] if own[i] else 1.0)
        weights[i, MISFIT] = np.sqrt(misfit**2 + (sizes[MISFIT_SHARE] * carried) ** 2)
        weights[i, GAINS], weights[i, MISFIT + 1] = sizes[GAINS_SD] * carried, weights[i, MISFIT]
        ordinary = sizes[FLOOR] ** 2 * shape[i] + least**2 + (sizes[SHARE] * carried) ** 2
        white[i] = ordinary * OUTLIER_FACTORS[outliers[i]] ** 2
    return lengths, weights, white


@dataclass(frozen=True)
class NoiseModel:
    """`priors` are those of the sizes `keys`. The floor is a multiple of the sd that the observations give.

    `precision` is a least sd, for the readings' rounding and the maps' tolerance. `outliers` says whether
    there may be any. In the methods, `outliers` index `OUTLIER_FACTORS`, and `signal` is (readings, 2): the
    part of `mean` that the flow carried, and its change when the wind turns by the plume's sd.
    """

    observations: Observations
    priors: tuple[Size, ...]
    precision: float
    outliers: bool
    unlike: tuple[str, ...] = field(default=(), kw_only=True)
    """Sensors whose misfits differ by factors, of which the priors follow the others."""
    keys: ClassVar[tuple[str, ...]] = KEYS
    dear: ClassVar[bool] = False
    """Whether the likelihood takes several times longer, and has informed priors for its sizes."""
    proportional: ClassVar[tuple[int, ...]] = ()
    """The sizes whose scores follow the signal's own size, as `shift` says."""

    @cached_property
    def unknown(self) -> list[int]:
        return [index for index, size in enumerate(self.priors[: len(self.keys)]) if size.unknown]

    @cached_property
    def _own(self) -> Array:
        index = {name: len(self.keys) + at for at, name in enumerate(self.unlike)}
        return np.array([index.get(name, 0) for name in self.observations.sensor.tolist()])

    @cached_property
    def is_gaussian(self) -> bool:
        """Whether the likelihood is Gaussian in the concentration."""
        scaled = any(self.priors[index].median for index in (SHARE, MISFIT_SHARE, GAINS_SD))
        return not (scaled or len(self._censored))

    @cached_property
    def _censored(self) -> Array:
        return np.flatnonzero(self.observations.censored)

    @cached_property
    def _processes(self) -> Processes:
        return Processes.of_each_sensor(self.observations.sensor, self.observations.time)

    @cached_property
    def _lasting(self) -> Array:
        """For each reading, the term that is its sensor's own level."""
        return np.full(len(self.observations), OFFSETS)

    @cached_property
    def _shape(self) -> Array:
        return np.array(self.observations.covariance.diagonal(), dtype=float)

    def sizes(self, scores: Array) -> Array:
        return np.array([size(score) for size, score in zip(self.priors, scores.tolist(), strict=True)])

    def shift(self, signal: Array, reference: Array) -> Array:
        """A state's scores of the sizes less the true ones. Many readings fix the noise itself far better
        than the signal, so a state holds each share as that of the `reference`. The shift fades where a
        source comes or goes. Any function of the signal would leave the posterior as it is."""
        shift, norms = np.zeros(len(self.priors)), [own[:, 0] @ own[:, 0] for own in (signal, reference)]
        if self.proportional and min(norms) > 0:
            change = math.log(norms[0] / norms[1]) / 2
            for index in self.proportional:
                shift[index] = change * math.exp(-(change**2) * 2) / math.log(self.priors[index].factor)
        return shift

    def _terms(self, sizes: Array, signal: Array, outliers: Array) -> tuple[Array, ...]:
        return _parts(sizes, self._shape, self.precision, signal, outliers, self._own)

    def ordinary_variance(self, sizes: Array, signal: Array) -> Array:
        return self._terms(sizes, signal, np.zeros(len(signal), np.int8))[2]

    def scatter(self, sizes: Array, signal: Array, covariance: Covariance) -> Array:
        """The variance by which ordinary readings are expected to miss the fit."""
        return self.ordinary_variance(sizes, signal)

    def misfit_sd(self, sizes: Array, signal: Array) -> Array:
        """By which a prediction may miss. `sizes` are (…, sizes) and `signal` is (…, rows, 2)."""
        return np.hypot(sizes[..., [MISFIT_SHARE]] * signal[..., 0], sizes[..., [MISFIT_SD]])

    def covariance(self, sizes: Array, signal: Array, outliers: Array) -> Covariance:
        """Of the readings that were detected."""
        lengths, weights, white = self._terms(sizes, signal, outliers)
        white[self._censored] = np.inf
        return Covariance(self._processes, lengths, weights, white)

    def gaussian_covariance(self, sizes: Array, signal: Array, outliers: Array) -> Covariance:
        """Of the `filled` readings, in which the non-detects are as uncertain as their limit, singly and
        together. It only guides the sampler's proposals."""
        lengths, weights, white = self._terms(sizes, signal, outliers)
        if len(self._censored):
            half = self.observations.filled[self._censored]
            white[self._censored] += self.observations.value[self._censored] ** 2
            weights[self._censored, self._lasting[self._censored]] += half
        return Covariance(self._processes, lengths, weights, white)

    def log_likelihood(self, sizes: Array, signal: Array, outliers: Array, mean: Array) -> float:
        """Each non-detect counts on its own, with the variance of all its errors."""
        covariance, excess = self.covariance(sizes, signal, outliers), self.observations.value - mean
        found, rows = covariance.log_density(excess), self._censored
        if len(rows):
            variance = self.ordinary_variance(sizes, signal)[rows] + covariance.variance()[rows]
            found += np.log(
                FALSE_REPORTS + (1 - 2 * FALSE_REPORTS) * ndtr(excess[rows] / variance**0.5)
            ).sum()
        return found

    def outlier_chances(self, count: int, among: int, rng: np.random.Generator) -> Array:
        """The probability of each factor, drawn given `count` outliers `among` so many readings."""
        share = rng.beta(OUTLIER_PRIOR[0] + count, OUTLIER_PRIOR[1] + among - count) * self.outliers
        return np.concatenate([[1 - share], share * OUTLIER_WEIGHTS])

    def redraw_outliers(
        self, sizes: Array, signal: Array, outliers: Array, mean: Array, rng: np.random.Generator
    ) -> Array:
        """A Gibbs step: the processes by Matheron's rule, the outliers' share, and then each one's factor."""
        covariance, found = self.covariance(sizes, signal, outliers), ~self.observations.censored
        own, processes = covariance.sample(rng)
        missed = covariance.solve(self.observations.value - mean - own - processes)
        own += np.where(found, covariance.white, 0) * missed
        chances = self.outlier_chances(int(np.count_nonzero(outliers)), int(found.sum()), rng)
        squares = own**2 / self.ordinary_variance(sizes, signal)
        return _choose_factors(squares, chances / OUTLIER_FACTORS, rng.random(len(own))) * found


@compiled
def _choose_factors(squares: Array, heights: Array, uniform: Array) -> Array:
    chosen, sums = np.zeros(len(squares), np.int8), np.zeros(len(heights))
    for i in range(len(squares)):
        total = 0.0
        for at in range(len(heights)):
            total += heights[at] * np.exp(
                squares[i] / 2 * (OUTLIER_FACTORS[-1] ** -2 - OUTLIER_FACTORS[at] ** -2)
            )
            sums[at] = total
        while sums[chosen[i]] < uniform[i] * total:
            chosen[i] += 1
    return chosen
