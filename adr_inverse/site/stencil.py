"""The PDE operator from a cluster of point sensors, by central differences in space and time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sparse

from ..arrays import Array
from ..case.clock import Clock
from ..case.inputs import AXES, Rows, Sites


def clusters(centres: Sites, spacing: float) -> Sites:
    """Each centre `a`, followed by its neighbours `a:x-`, `a:x+`, `a:y-` and so on."""
    dimension = centres.start.shape[1]
    steps = np.vstack([np.zeros(dimension), *(sign * axis for axis in np.eye(dimension) for sign in (-1, 1))])
    suffixes = ["", *(f":{axis}{sign}" for axis in AXES[:dimension] for sign in "-+")]
    names = [f"{name}{suffix}" for name in centres.names for suffix in suffixes]
    return Sites.points(names, (centres.start[:, None] + spacing * steps).reshape(-1, dimension))


def cluster_rows(centres: int, dimension: int, times: Array, lag: float, clock: Clock) -> Rows:
    """What the clusters must read to give the operator at `times`."""
    around = np.sort(np.concatenate([times - lag, times, times + lag]))
    around = around[np.r_[True, np.diff(around) > clock.slack] & clock.covers(around)]
    each = [around if member == 0 else times for member in range(2 * dimension + 1)] * centres
    site = np.repeat(np.arange(len(each)), list(map(len, each)))
    return Rows(site, np.clip(np.concatenate(each), clock.nodes[0], clock.nodes[-1]), np.zeros(len(site)))


@dataclass(frozen=True)
class Stencil:
    """`members` lists, for each value of the operator, the rows of: the centre, its neighbours, and the
    centre one `lag` earlier and later."""

    members: Array
    spacing: float
    lag: float

    @classmethod
    def among(cls, rows: Rows, dimension: int, spacing: float, lag: float, clock: Clock) -> "Stencil":
        """A value wherever the `rows`, ordered by site and time, hold a whole stencil."""
        stride = 4 * (np.ptp(clock.nodes) + lag)
        keys = rows.site * stride + (rows.time - clock.nodes[0])
        centres = np.flatnonzero(rows.site % (2 * dimension + 1) == 0)
        wanted = keys[centres, None] + np.r_[stride * np.arange(2 * dimension + 1), -lag, lag]
        found = np.minimum(np.searchsorted(keys, wanted - 1e-6 * lag), len(keys) - 1)
        return cls(found[(np.abs(keys[found] - wanted) <= 1e-6 * lag).all(1)], spacing, lag)

    def weights(self, velocity: Array, coefficient: Callable[[str], Any], count: int) -> Any:
        """R ∂c/∂t + v·∇c − D Δc + λc, sparse on `count` readings. `velocity` is (values, dimension)."""
        keys = ("retardation", "diffusivity", "longitudinal_dispersivity", "decay")
        given = {key: coefficient(f"transport.{key}") for key in keys}
        spread = (
            given["diffusivity"] + given["longitudinal_dispersivity"] * np.linalg.norm(velocity, axis=1)
        ) / self.spacing**2
        neighbours = (velocity[:, :, None] * [-1, 1] / (2 * self.spacing)).reshape(
            len(velocity), -1
        ) - spread[:, None]
        change = np.full(len(velocity), given["retardation"] / (2 * self.lag))
        entries = np.column_stack(
            [given["decay"] + 2 * velocity.shape[1] * spread, neighbours, -change, change]
        )
        rows = np.repeat(np.arange(len(entries)), entries.shape[1])
        return sparse.csr_array((entries.ravel(), (rows, self.members.ravel())), shape=(len(entries), count))
