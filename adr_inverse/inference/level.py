"""What a long record's low readings say of its background. They scale priors, and no more."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .formulation import PRECISION, Formulation

PARTS = 4  # of a stretch
FEWEST = 5  # readings of a sensor in a part, for their lowest to count
# Over a stretch, a background changes by no more than this share of its level, or so many sds of the noise.
SHARE, NOISES = 0.06, 6.0


@dataclass(frozen=True)
class Level:
    """The readings are lowest in the stretch `quietest`, where the `background` has this mean and sd. Over a
    stretch it changes with the sd `wander`."""

    quietest: int
    background: tuple[float, float]
    wander: float

    @classmethod
    def of(cls, forms: list[Formulation]) -> "Level":
        readings = pd.concat([_readings(form).assign(stretch=at) for at, form in enumerate(forms)])
        parts = readings.groupby(["stretch", "part", "sensor"])["excess"]
        lows = parts.quantile(0.1)[parts.size() >= min(FEWEST, parts.size().max())].unstack()
        lowest = lows.groupby("stretch").min()
        quietest = int((lowest - lowest.median()).median(axis=1).idxmin())
        levels, noise = lowest.loc[quietest].dropna(), 1.05 * readings["jump"].median()
        # A Brownian motion's changes grow as the root of the time, and their sd is 1.5 times their median.
        changes = lowest.diff(), np.sqrt(PARTS) * lows.groupby("stretch").diff()
        limit = max(SHARE * abs(levels.min()), NOISES * noise * _of_one_reading(forms[quietest]))
        sizes = (own.median(axis=1).abs() for own in changes)
        usual = np.nanmax([PRECISION * forms[0].size, *(1.5 * own[own <= limit].median() for own in sizes)])
        # Only a release that differs between the sensors is believed to have gone on even at the quietest.
        sd = 2 * (usual + np.ptp(levels) + np.nan_to_num(noise))
        return cls(quietest, (float(f"{levels.min():.5g}"), float(f"{sd:.2g}")), float(f"{usual:.2g}"))


def _readings(form: Formulation) -> pd.DataFrame:
    own, nodes = form.observations, form.maps.nodes
    part = ((own.time - nodes[0]) / np.ptp(nodes) * PARTS).astype(int).clip(0, PARTS - 1)
    table = pd.DataFrame({"sensor": own.sensor, "part": part, "excess": form.excess, "value": own.filled})
    return table.assign(jump=table.groupby("sensor")["value"].diff().abs())


def _of_one_reading(form: Formulation) -> float:
    """Its noise over that of the usual one, which may be a mean."""
    own = form.observations
    variances = own.covariance.diagonal()
    one = form.case.readings.noise_sd or (np.sqrt(variances.max()) if own.noise_stated else 1.0)
    return float(one / np.sqrt(np.median(variances)))
