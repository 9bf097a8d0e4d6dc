"""Whether independent chains agree, by ArviZ's rank-normalised diagnostics (Vehtari and others, 2021)."""

from dataclasses import dataclass

import numpy as np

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
        if (varies := np.ptp(draws, axis=(0, 1)) > 0).any():
            from arviz_stats.base import array_stats

            with np.errstate(invalid="ignore", divide="ignore"):
                r_hat[varies] = array_stats.rhat(draws[..., varies], chain_axis=0, draw_axis=1)
                if with_ess:
                    ess[varies] = array_stats.ess(draws[..., varies], chain_axis=0, draw_axis=1)
        return cls(r_hat, ess)

    def failures(self, r_hat: float = R_HAT, ess: float = FEWEST_EFFECTIVE) -> Array:
        return (self.r_hat > r_hat) | (self.ess < ess)
