"""Priors of positive numbers, each as a function of a standard normal score."""

import math
from dataclasses import dataclass
from statistics import NormalDist

LARGEST_SCORE = 6.0
_NORMAL = NormalDist()
normal_cdf, normal_quantile = _NORMAL.cdf, _NORMAL.inv_cdf


@dataclass(frozen=True)
class Size:
    """With probability `chance` log-normal, median · factor^z, bent to stay below `cap`; otherwise zero.

    A `factor` of one makes it a known number. Once other readings have narrowed it, z has the mean `centre`
    and the sd `spread`.
    """

    median: float
    factor: float = 1.0
    cap: float = math.inf
    chance: float = 1.0
    centre: float = 0.0
    spread: float = 1.0

    @property
    def unknown(self) -> bool:
        return self.factor != 1 and self.median > 0

    def __call__(self, score: float) -> float:
        score = self.centre + self.spread * score
        if self.chance < 1:
            above = normal_cdf(-score) / self.chance
            if above >= 1:
                return 0.0
            score = -normal_quantile(max(above, 1e-12))
        value = self.median * self.factor**score
        return value / (1 + value / self.cap)


ABSENT = Size(0.0)
