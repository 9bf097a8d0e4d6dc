"""The readings that a run conditions on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array, groups


@dataclass(frozen=True)
class Observations:
    """Readings in order of sensor and time. Where `censored`, the value is a limit that was not reached.

    `covariance` is the noise's, sparse, or only its shape unless `noise_stated`. `true_error` is what the
    true initial state adds, where that is known. `line` is each reading's row in its file.
    """

    sensor: Array
    time: Array
    value: Array
    censored: Array
    covariance: Any
    noise_stated: bool
    true_error: Array
    line: Array | None = None

    def __len__(self) -> int:
        return len(self.value)

    def combined(self, weights: Any, like: Array) -> "Observations":
        """`weights @ readings`, labelled as the rows `like`."""
        return Observations(
            self.sensor[like],
            self.time[like],
            weights @ self.value,
            self.censored[like],
            weights @ self.covariance @ weights.T,
            self.noise_stated,
            weights @ self.true_error,
        )

    @property
    def filled(self) -> Array:
        """The values, with half the limit for a non-detect."""
        return np.where(self.censored, self.value / 2, self.value)

    @property
    def resolution(self) -> float:
        """The step to which the values were rounded, if most of them occur more than once; else zero."""
        found = self.value[~self.censored]
        steps = np.diff(np.unique(found))
        return float(steps.min()) if 0 < 2 * len(steps) < len(found) else 0.0

    def despiked(self, values: Array, source_map: Array) -> Array:
        """Each of the `values` as the median of itself and its neighbours, wherever those are so close in
        time that no release could reach it alone."""
        result = values.copy()
        for rows in groups(self.sensor).values():
            if len(rows) >= 8:
                around, own = np.pad(rows, 1, mode="reflect"), source_map[rows]
                alike = np.einsum("ij,ij->i", own, source_map[around[:-2]] + source_map[around[2:]])
                medians = np.median([values[around[:-2]], values[rows], values[around[2:]]], axis=0)
                result[rows] = np.where(alike >= np.einsum("ij,ij->i", own, own), medians, values[rows])
        return result
