"""The parts of a hierarchy: unknown numbers, terms with Gaussian priors, and the noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sparse
from scipy.special import ndtr

from ..arrays import Array
from .noise import Noise

# Readings this close, relative to a smooth discrepancy's length, would make its banded form singular.
CLOSEST = 1e-3


@dataclass(frozen=True)
class Unknown:
    """A positive number with a log-normal prior: floor ⊕ median · factor^score."""

    key: str
    median: float
    factor: float
    floor: float = 0.0

    def at(self, score: float) -> float:
        return float(np.hypot(self.floor, self.median * self.factor**score))


@dataclass(frozen=True)
class Uniform:
    """A number with a uniform prior."""

    key: str
    lower: float
    upper: float

    def at(self, score: float) -> float:
        return self.lower + (self.upper - self.lower) * float(ndtr(score))


type Size = float | Unknown | Uniform


@dataclass(frozen=True)
class Burst:
    """A history that is large only near one time: its prior sd falls from there to a share `rest` of its
    peak."""

    time: Uniform
    width: Unknown
    rest: Unknown

    @staticmethod
    def envelope(nodes: Array, time: float, width: float, rest: float) -> Array:
        return np.hypot(rest, 1 / (1 + ((nodes - time) / width) ** 4))


@dataclass(frozen=True)
class Pauses:
    """Where a history is not `active`, its prior sd is only a share `rest` of what it would be."""

    active: Array
    rest: Unknown


@dataclass(frozen=True)
class Term:
    """Some `columns` of the design, with a Gaussian prior on their coefficients.

    With `nodes` the prior is a Matérn process on them, and otherwise independent. A `mean` of None is an
    unknown constant of the same scale.
    """

    name: str
    columns: slice
    scale: Size
    mean: float | None = 0.0
    length: Size = 1.0
    nodes: tuple[float, ...] | None = None
    burst: Burst | None = None
    pauses: Pauses | None = None

    @property
    def size(self) -> int:
        return self.columns.stop - self.columns.start

    @property
    def sizes(self) -> list[Size]:
        burst = vars(self.burst).values() if self.burst else ()
        return [self.scale, self.length, *burst, *([self.pauses.rest] if self.pauses else [])]


@dataclass(frozen=True)
class Discrepancy:
    """A process in time for each sensor, whose sd is `ratio` times the typical noise: Matérn 3/2 if `smooth`,
    and otherwise Ornstein–Uhlenbeck. `profile` scales it reading by reading."""

    ratio: Unknown
    length: Unknown
    smooth: bool = False
    profile: Array | None = None


@dataclass(frozen=True)
class Readings:
    """Values in order of sensor and time. Their noise has the sparse covariance `shape` times `scale`²."""

    value: Array
    sensor: Array
    time: Array
    shape: Any
    scale: Size = 1.0

    @cached_property
    def typical_sd(self) -> float:
        return float(np.sqrt(np.median(self.shape.diagonal())))

    def noise(self, ratio: float, length: float, kind: Discrepancy | None) -> Noise:
        """The noise with a discrepancy added. Both kinds are Markov, so differences of readings have a banded
        covariance, and the cost stays linear in the readings."""
        if kind is None:
            return Noise.correlated(self.shape)
        gaps = np.where(self.sensor[1:] == self.sensor[:-1], np.diff(self.time), np.inf) / length
        mixing, covariance = (_matern_bands if kind.smooth else _exponential_bands)(np.minimum(gaps, 30))
        if kind.profile is not None:
            up, down = sparse.diags_array(kind.profile), sparse.diags_array(1 / kind.profile)
            mixing, covariance = up @ mixing @ down, up @ covariance @ up
        return Noise.correlated(
            mixing @ self.shape @ mixing.T + (ratio * self.typical_sd) ** 2 * covariance, mixing
        )


def _exponential_bands(gaps: Array) -> tuple[Any, Any]:
    bands: Any = [-np.exp(-gaps), np.ones(len(gaps) + 1)]
    mixing = sparse.diags_array(bands, offsets=[-1, 0], format="csr")
    return mixing, sparse.diags_array(np.r_[1, -np.expm1(-2 * gaps)])


def _matern_bands(gaps: Array) -> tuple[Any, Any]:
    """A difference that annihilates exp(−t) and t·exp(−t) leaves only neighbours correlated."""
    count, steps = len(gaps) + 1, np.maximum(np.sqrt(3) * gaps, CLOSEST)
    slope = steps[1:] / steps[:-1]
    bands: Any = [
        np.exp(-steps[1:] - steps[:-1]) * slope,
        -np.exp(-steps) * np.r_[1, 1 + slope],
        np.ones(count),
    ]
    mixing = sparse.diags_array(bands, offsets=[-2, -1, 0], shape=(count, count), format="csr")
    apart = [steps, steps[1:] + steps[:-1], steps[2:] + steps[1:-1] + steps[:-2]]
    below = sparse.diags_array(
        [(1 + r) * np.exp(-r) for r in apart], offsets=[-1, -2, -3], shape=(count, count)
    )
    near = mixing @ (below + below.T + sparse.eye_array(count)) @ mixing.T
    return mixing, sparse.diags_array([near.diagonal(k) for k in (-1, 0, 1)], offsets=[-1, 0, 1])
