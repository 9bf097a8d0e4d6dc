"""Whether independent chains agree, by the rank-normalised diagnostics of Vehtari and others (2021). They
equal ArviZ's, which takes half a second to load."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..arrays import Array

R_HAT = 1.05  # for a total or an uncertain number
HISTORY_R_HAT = 1.1  # for the largest of a history's many nodes
FEWEST_EFFECTIVE = 50


@dataclass(frozen=True)
class Mixing:
    """The R-hat and bulk effective sample size of (chains, draws, quantities). NaN for one that is
    constant."""

    r_hat: Array
    ess: Array

    @classmethod
    def of(cls, draws: Array, with_ess: bool = True) -> "Mixing":
        r_hat, ess = np.full((2, draws.shape[-1]), np.nan)
        if (half := draws.shape[1] // 2) > 1 and (varies := np.ptp(draws, axis=(0, 1)) > 0).any():
            halves = np.concatenate([draws[:, :half, varies], draws[:, -half:, varies]])
            bulk, tails = (
                _normal_ranks(halves),
                _normal_ranks(np.abs(halves - np.median(halves, axis=(0, 1)))),
            )
            with np.errstate(invalid="ignore", divide="ignore"):
                r_hat[varies] = np.sqrt(np.fmax(*(np.divide(*_variances(own)) for own in (bulk, tails))))
                ess[varies] = _effective(bulk) if with_ess else np.nan
        return cls(r_hat, ess)

    def failures(self, r_hat: float = R_HAT, ess: float = FEWEST_EFFECTIVE) -> Array:
        return (self.r_hat > r_hat) | (self.ess < ess)


def _normal_ranks(draws: Array) -> Array:
    ranks = pd.DataFrame(np.concatenate([*draws])).rank().to_numpy()
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape)


def _variances(draws: Array) -> tuple[Array, Array]:
    """Among all the chains, and within one."""
    return draws.var(1).mean(0) + draws.mean(1).var(0, ddof=1), draws.var(1, ddof=1).mean(0)


def _effective(draws: Array) -> Array:
    """By Geyer's initial monotone sequence of the autocorrelations' sums in pairs."""
    (chains, count, size), (among, within) = draws.shape, _variances(draws)
    spectrum = np.abs(np.fft.rfft(draws - draws.mean(1, keepdims=True), 2 * count, axis=1)) ** 2
    correlations = 1 - (within - np.fft.irfft(spectrum.mean(0), axis=0)[:count] / count) / among
    correlations[0] = 1
    pairs = correlations[: max((count - 1) // 2, 1) * 2].reshape(-1, 2, size).sum(1)
    ends = np.vstack([pairs[:-1] <= 0, np.ones(size, dtype=bool)]).argmax(0)
    sums = np.sum(np.minimum.accumulate(pairs) * (np.arange(len(pairs))[:, None] < ends), axis=0)
    last, falls = correlations[2 * ends, np.arange(size)], pairs[ends, np.arange(size)] < 0
    time = 2 * sums - 1 + np.where(falls, last.clip(0), last)
    return chains * count / np.maximum(time, 1 / np.log10(chains * count))
