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

    def despiked(self, values: Array) -> Array:
        """`values`, with each that has two neighbours in its sensor's series as the median of the three."""
        result = values.copy()
        for rows in groups(self.sensor).values():
            if len(rows) >= 8:
                series = np.pad(values[rows], 1, mode="reflect")
                result[rows] = np.median([series[:-2], series[1:-1], series[2:]], axis=0)
        return result
