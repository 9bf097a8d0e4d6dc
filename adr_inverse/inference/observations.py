"""The readings that a run conditions on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array, groups

FEWEST_STEPS = 5
GROSS = 20.0  # times the range of the running median
_PER_READING = ("sensor", "time", "value", "censored", "true_error", "line")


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

    def take(self, rows: Array) -> "Observations":
        own = {
            name: value[rows]
            for name, value in vars(self).items()
            if name in _PER_READING and value is not None
        }
        return replace(self, **own, covariance=self.covariance[rows][:, rows])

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

    @cached_property
    def filled(self) -> Array:
        """The values, with half the limit for a non-detect. A limit above all else says nothing of their
        size."""
        highest = self.value[~self.censored].max(initial=self.value[self.censored].min(initial=np.inf))
        return np.where(self.censored, np.minimum(self.value, highest) / 2, self.value)

    @property
    def resolution(self) -> float:
        """The step to which the values were rounded, if they often move by just that; else zero."""
        found = self.value[~self.censored]
        step = np.diff(np.unique(found)).min(initial=np.inf)
        return (
            float(step) if np.sum(np.abs(np.abs(np.diff(found)) / step - 1) < 0.01) >= FEWEST_STEPS else 0.0
        )

    def despiked(self, values: Array, source_map: Array) -> Array:
        """The `values` without what no release could cause, for sizes and first guesses.

        Where a release that reaches a reading also reaches its neighbours, it becomes the median of the
        three. A short run of gross values there, or of grossly low ones anywhere, becomes the median of
        seven.
        """
        narrow, wide, dense = values.copy(), values.copy(), np.zeros(len(values), dtype=bool)
        for rows in groups(self.sensor).values():
            if len(rows) >= 8:
                around = np.lib.stride_tricks.sliding_window_view(np.pad(rows, 3, mode="reflect"), 7)
                own, beside = source_map[rows], source_map[around[:, 2]] + source_map[around[:, 4]]
                dense[rows] = np.einsum("ij,ij->i", own, beside - own) >= 0
                narrow[rows], wide[rows] = np.median(values[around[:, 2:5]], 1), np.median(values[around], 1)
        limit = GROSS * np.ptp(wide) or np.inf
        result = np.where(dense, narrow, values)
        return np.where(np.where(dense, np.abs(result - wide), wide - result) > limit, wide, result)
