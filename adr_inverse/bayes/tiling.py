"""Quadrature of a peaked density of one to three variables, on boxes that are halved where its mass is."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from ..arrays import Array

FIRST_GRID = {1: 100, 2: 22, 3: 9}
BUDGET = {1: 400, 2: 1800, 3: 3000}
LARGEST_SHARE = 0.008
SPLITS_AT_ONCE = 20


@dataclass(frozen=True)
class Tiling:
    """Boxes, (boxes, variables), with the log density at their centres."""

    centres: Array
    sizes: Array
    values: Array

    @classmethod
    def regular(cls, density: Callable[[Array], float], lower: Array, upper: Array) -> "Tiling":
        count = FIRST_GRID[len(lower)]
        centres = (
            lower
            + (upper - lower)
            * (np.array(list(itertools.product(range(count), repeat=len(lower)))) + 0.5)
            / count
        )
        return cls(
            centres,
            np.tile((upper - lower) / count, (len(centres), 1)),
            np.array([density(centre) for centre in centres]),
        )

    @property
    def peak(self) -> Array:
        return self.centres[np.argmax(self.values)]

    def shares(self, power: float = 1.0) -> Array:
        return softmax(power * self.values + np.log(self.sizes).sum(1))

    @property
    def log_integral(self) -> float:
        return float(logsumexp(self.values + np.log(self.sizes).sum(1)))

    def refined(self, density: Callable[[Array], float]) -> "Tiling":
        tiling, size = self, self.centres.shape[1]
        corners = np.array(list(itertools.product((-0.25, 0.25), repeat=size)))
        while tiling.shares().max() > LARGEST_SHARE and len(tiling.values) < BUDGET[size]:
            # A flattened density picks the boxes, so that a narrow peak far from the best one is followed
            # too.
            power = next(
                (
                    power
                    for power in 0.5 ** np.arange(40)
                    if 1 / np.sum(tiling.shares(power) ** 2) > 1.5 * SPLITS_AT_ONCE
                ),
                1e-12,
            )
            chosen = np.argsort(-tiling.shares(power), kind="stable")[:SPLITS_AT_ONCE]
            gaps = (
                np.abs(tiling.centres[:, None] - tiling.centres[chosen])
                - (tiling.sizes[:, None] + tiling.sizes[chosen]) * 0.5001
            )
            # A much larger neighbour may hide the rest of a ridge.
            split = ((gaps < 0).all(2) & (tiling.sizes[:, :1] > 1.5 * tiling.sizes[chosen, 0])).any(1)
            split[chosen] = True
            centres = (tiling.centres[split, None] + corners * tiling.sizes[split, None]).reshape(-1, size)
            fresh = (
                centres,
                np.repeat(tiling.sizes[split] / 2, len(corners), axis=0),
                [density(centre) for centre in centres],
            )
            tiling = Tiling(
                *(
                    np.concatenate([old[~split], new])
                    for old, new in zip(vars(tiling).values(), fresh, strict=True)
                )
            )
        return tiling

    def averaged(self, densities: list[Callable[[Array], float]], most: int = 300) -> "Tiling":
        """The mean of several densities, each normalised, on the boxes that may matter."""
        chosen = np.argsort(-self.shares(0.3), kind="stable")[:most]
        shares = np.zeros(len(self.values))
        for density in densities:
            values = self.values.copy()
            values[chosen] = [density(centre) for centre in self.centres[chosen]]
            rest = np.isfinite(values)
            rest[chosen] = False
            values[rest] += np.max(values[chosen]) - np.max(self.values)
            shares += replace(self, values=values).shares()
        with np.errstate(divide="ignore"):
            return replace(self, values=np.log(shares) - np.log(self.sizes).sum(1))

    def jump(self, points: Array, random: Any) -> tuple[Array, Array]:
        """A Metropolis proposal that redraws the leading variables from a flattened tiling."""
        shares, size = self.shares(0.7), self.centres.shape[1]
        heights = np.log(shares + 1e-300) - np.log(self.sizes).sum(1)
        chosen, fresh = random.choice(len(shares), len(points), p=shares), points.copy()
        fresh[:, :size] = self.centres[chosen] + self.sizes[chosen] * random.uniform(
            -0.5, 0.5, (len(points), size)
        )
        holding = (np.abs(points[:, None, :size] - self.centres) <= self.sizes / 2).all(2)
        return fresh, np.where(holding.any(1), heights[holding.argmax(1)], -np.inf) - heights[chosen]
