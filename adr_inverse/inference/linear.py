"""The model as a linear Gaussian problem: exactly so for a case that is fully stated, and otherwise given one
draw of everything but the weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .. import bayes
from ..arrays import Array, truncated_svd
from ..bayes import Gaussian, Noise
from .covariance import Covariance
from .terms import Block

FLAT = 1e7  # noise sds: a prior that says nothing


@dataclass(frozen=True)
class Linear:
    """rows = `forward` @ histories + `known` + `error`, of which the first are the readings `values`.

    The error's scores are those of the `baseline`, (level and background, 1 + scores), and then the field's.
    """

    forward: Array
    known: Array
    prior: Gaussian
    error: Gaussian
    baseline: Array
    values: Array
    noise: Noise | Covariance

    @classmethod
    def of(cls, design: Array, blocks: Sequence[Block], field: Array, values: Array, noise: Any) -> "Linear":
        size = design.shape[1] - 3
        mean, factors = np.zeros(size), [np.zeros((size, 0))]
        for block in blocks:
            if block.columns.start == size and len(block.basis):
                baseline = block.basis[:2]
                continue
            mean[block.columns] += block.basis[:, 0]
            factors.append(np.zeros((size, block.basis.shape[1] - 1)))
            factors[-1][block.columns] = block.basis[:, 1:]
        base = design[:, size:-1] @ baseline
        error = Gaussian(base[:, 0], np.hstack([base[:, 1:], field]))
        return cls(
            design[:, :size],
            design[:, -1],
            Gaussian(mean, np.hstack(factors)),
            error,
            baseline,
            values,
            noise,
        )

    @cached_property
    def problem(self) -> bayes.Problem:
        """Whitened, unless its noise is one that `bayes` knows."""
        count, plain = len(self.values), isinstance(self.noise, Noise)

        def seen(rows: Array) -> Array:
            return rows[:count] if plain else self.whiten(rows)

        error = Gaussian(seen(self.error.mean), seen(self.error.factor))
        data = seen(self.values - self.known[:count])
        return bayes.Problem(seen(self.forward), data, self.prior, self.noise if plain else 1.0, error)

    def whiten(self, rows: Array) -> Array:
        count = len(self.values)
        return self.noise.whiten(rows[:count].reshape(count, -1)).reshape(rows[:count].shape)

    @cached_property
    def posterior(self) -> bayes.JointPosterior:
        return bayes.joint(self.problem)

    def rows(self, which: slice) -> Gaussian:
        """The posterior of these rows, without noise."""
        matrix = np.hstack([self.forward[which], self.error.factor[which]])
        return self.posterior.predict(matrix, (self.known + self.error.mean)[which])

    @cached_property
    def fitted(self) -> Array:
        mean, size = self.posterior.mean, self.prior.size
        rows = self.forward @ mean[:size] + self.known + self.error.mean + self.error.factor @ mean[size:]
        return rows[: len(self.values)]

    @cached_property
    def reach(self) -> Array:
        """R such that R Rᵀ is the hat matrix of the whitened readings."""
        return self.whiten(self.rows(slice(len(self.values))).factor)

    def start(self) -> Gaussian:
        """The posterior of the level, the background and the field's scores."""
        scores, count = self.posterior.scores, self.baseline.shape[1] - 1
        base = scores.marginal(slice(count)).predict(self.baseline[:, 1:], self.baseline[:, 0])
        return Gaussian(
            np.r_[base.mean, scores.mean[count:]], np.vstack([base.factor, scores.factor[count:]])
        )

    def leading_error(self, directions: int) -> Array:
        """The error's leading directions as the readings see them, each of one noise unit in all."""
        columns = np.column_stack([self.error.factor, self.error.mean])
        _, sizes, right = truncated_svd(self.whiten(columns), 0.0)
        return columns @ (right[:directions].T / sizes[:directions])

    def projected(self, directions: int) -> "Linear":
        """With a flat prior along those directions, and no error in others."""
        error = Gaussian(np.zeros(len(self.known)), FLAT * self.leading_error(directions))
        return replace(self, error=error, baseline=np.zeros((2, 1)))

    def variances(self, totals: Array) -> tuple[Array, Array, Array]:
        """For `totals` @ histories: the posterior variance, the part of it that comes from the error, and the
        estimate's gain on the whitened readings, (readings, totals)."""
        factor, size = self.posterior.factor, self.prior.size
        own = totals @ factor[:size]
        moved = factor @ own.T
        gains = self.whiten(self.forward @ moved[:size] + self.error.factor @ moved[size:])
        return np.sum(own**2, axis=1), np.sum(moved[size:] ** 2, axis=0), gains
