"""The readings' errors under a wind. The plume that a period had is not the mean one, and all sensors saw the
same plume: most of their errors are shared."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..compiled import compiled
from .covariance import DRIFT, EDDIES, GAINS, MISFIT, Covariance, Processes
from .noise import FLOOR, OUTLIER_FACTORS, SHARE, NoiseModel
from .sizes import Size

KEYS = (
    "readings.noise_sd",
    "readings.noise_share",
    "readings.noise_turn",
    "readings.drift.sd",
    "readings.drift.length",
    "readings.background.sd",
    "readings.background.length",
    "turbulence.share",
    "turbulence.turn",
    "discrepancy.share",
    "discrepancy.turn",
    "discrepancy.length",
    "readings.gains.sd",
)
TURN, DRIFT_SD, DRIFT_LENGTH, WANDER_SD, WANDER_LENGTH, EDDY_SHARE, EDDY_TURN = range(2, 9)
MISFIT_SHARE, MISFIT_TURN, MISFIT_LENGTH, GAINS_SD = range(9, len(KEYS))
SHARED = (DRIFT, EDDIES, EDDIES, MISFIT, MISFIT)  # the terms before each sensor's own drift and gain
EDDY_TIME = 30.0  # seconds
MOST_TOGETHER = 11  # sensors that share their errors: the work for a reading grows as the square of it


def priors(floor: Size, size: float, span: float, second: float, offsets: bool) -> tuple[Size, ...]:
    """Of the `KEYS`, for readings of that `size`. Turns are in sds of the plume."""
    return (
        floor,
        Size(0.1, 3.0, cap=2.0),
        Size(0.1, 3.0, cap=3.0),
        Size((0.1 if offsets else 0.01) * size, 6.0),
        Size(span, 6.0),
        Size(0.01 * size, 6.0),
        Size(7200 * second, 4.0),
        Size(0.15, 3.0, cap=2.0),
        Size(0.3, 3.0, cap=3.0),
        Size(0.08, 2.5, cap=1.0),
        Size(0.15, 2.5, cap=2.0),
        Size(600 * second, 3.0, cap=7200 * second),
        Size(0.05, 2.0, cap=0.5),
    )


@compiled
def _parts(
    sizes: Array, shape: Array, least: float, signal: Array, outliers: Array, own: Array, terms: int
) -> tuple[Array, Array]:
    weights, white = np.zeros((len(signal), terms)), np.empty(len(signal))
    for i in range(len(signal)):
        carried, sway = signal[i, 0], signal[i, 1]
        weights[i, 0] = sizes[WANDER_SD]
        weights[i, 1], weights[i, 2] = sizes[EDDY_SHARE] * carried, sizes[EDDY_TURN] * sway
        weights[i, 3], weights[i, 4] = sizes[MISFIT_SHARE] * carried, sizes[MISFIT_TURN] * sway
        weights[i, own[i]], weights[i, own[i] + 1] = sizes[DRIFT_SD], sizes[GAINS_SD] * carried
        ordinary = sizes[FLOOR] ** 2 * shape[i] + least**2 + (sizes[SHARE] * carried) ** 2
        white[i] = (ordinary + (sizes[TURN] * sway) ** 2) * OUTLIER_FACTORS[outliers[i]] ** 2
    return weights, white


@dataclass(frozen=True)
class Turbulence(NoiseModel):
    """`second` is one in the case's unit of time."""

    second: float = 1.0
    keys = KEYS
    dear = True
    proportional = (SHARE, TURN, EDDY_SHARE, EDDY_TURN, MISFIT_SHARE, MISFIT_TURN, GAINS_SD)

    @cached_property
    def is_gaussian(self) -> bool:
        return False

    @cached_property
    def _seats(self) -> tuple[Array, Array]:
        """Each reading's group, of sensors that are listed together, and its sensor's place in that."""
        _, first, sensor = np.unique(self.observations.sensor, return_index=True, return_inverse=True)
        groups = -(-len(first) // MOST_TOGETHER)
        return np.divmod(np.argsort(np.argsort(first))[sensor], -(-len(first) // groups))

    @cached_property
    def _lasting(self) -> Array:
        return len(SHARED) + 2 * self._seats[1]

    @cached_property
    def _processes(self) -> Processes:
        terms = -(-(self._lasting.max() + 2) // 4) * 4  # whole vectors are faster
        kinds = np.r_[SHARED, np.tile([DRIFT, GAINS], terms)][:terms]
        return Processes.within(self._seats[0], self.observations.time, np.ones(terms), kinds)

    def _terms(self, sizes: Array, signal: Array, outliers: Array) -> tuple[Array, ...]:
        lengths = np.where(self._processes.kinds == DRIFT, sizes[DRIFT_LENGTH], 1e300)
        lengths[: len(SHARED)] = (
            sizes[WANDER_LENGTH],
            *[EDDY_TIME * self.second] * 2,
            *[sizes[MISFIT_LENGTH]] * 2,
        )
        return lengths, *_parts(
            sizes, self._shape, self.precision, signal, outliers, self._lasting, len(lengths)
        )

    def scatter(self, sizes: Array, signal: Array, covariance: Covariance) -> Array:
        return self.ordinary_variance(sizes, signal) + covariance.variance(EDDIES, MISFIT)

    def misfit_sd(self, sizes: Array, signal: Array) -> Array:
        shares = np.linalg.norm(
            sizes[..., [[SHARE, EDDY_SHARE, MISFIT_SHARE], [TURN, EDDY_TURN, MISFIT_TURN]]], axis=-1
        )
        return np.linalg.norm(shares[..., None, :] * signal, axis=-1)
