"""A posterior as equally likely parts, one for each draw of the scales: all Gaussians, or all sets of
samples."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ..arrays import Array
from .gaussian import Gaussian

TAILS = (0.025, 0.975)


@dataclass(frozen=True)
class Marginals:
    """Each quantity as a mixture of normals: `means` and `sds` are (parts, quantities). Samples have no
    sd."""

    means: Array
    sds: Array | None = None

    @property
    def mean(self) -> Array:
        return self.means.mean(0)

    @property
    def sd(self) -> Array:
        return np.sqrt(self.means.var(0) + (0 if self.sds is None else np.mean(self.sds**2, axis=0)))

    def below(self, limit: Array | float) -> Array:
        if self.sds is None:
            return np.mean(self.means <= limit, axis=0)
        with np.errstate(over="ignore"):
            return ndtr((limit - self.means) / np.maximum(self.sds, 1e-300)).mean(0)

    def quantile(self, probability: float) -> Array:
        if self.sds is None:
            return np.quantile(self.means, probability, axis=0)
        each = self.means + ndtri(probability) * self.sds
        lower, upper = each.min(0), each.max(0)
        for _ in range(40 if len(each) > 1 else 0):
            middle = (lower + upper) / 2
            low = self.below(middle) < probability
            lower, upper = np.where(low, middle, lower), np.where(low, upper, middle)
        return (lower + upper) / 2

    def summary(self) -> dict[str, Array]:
        return {
            "mean": self.mean,
            "sd": self.sd,
            "lower": self.quantile(TAILS[0]),
            "upper": self.quantile(TAILS[1]),
        }


@dataclass(frozen=True)
class Mixture:
    """With `samples`, (parts, chains, draws, size), the `parts` are the Gaussians that those restrict."""

    parts: list[Gaussian]
    samples: Array | None = None

    def marginals(self, of: Callable[[int], tuple[Array, Array | float]]) -> Marginals:
        """The quantities matrix @ x + offset, where `of(part)` gives both. The matrix may leave out last
        columns."""
        means, sds = [], []
        for index, part in enumerate(self.parts):
            matrix, offset = of(index)
            if self.samples is None:
                law = part.marginal(slice(matrix.shape[1])).predict(matrix, offset)
                means.append(law.mean)
                sds.append(law.sd)
            else:
                means.append(
                    self.samples[index].reshape(-1, part.size)[:, : matrix.shape[1]] @ matrix.T + offset
                )
        return Marginals(np.vstack(means), np.vstack(sds) if sds else None)

    def leading(self, count: int) -> Marginals:
        if self.samples is not None:
            return Marginals(self.samples.reshape(-1, self.samples.shape[-1])[:, :count])
        return Marginals(
            np.array([part.mean[:count] for part in self.parts]),
            np.array([part.sd[:count] for part in self.parts]),
        )

    def draw(self, rng: np.random.Generator, count: int, chains: int = 4, draws: int = 250) -> Array:
        """The first `count` components: (chains, draws, count)."""
        if self.samples is not None:
            return np.concatenate(list(self.samples[..., :count]), axis=1)
        each = -(-chains * draws // len(self.parts))
        pooled = np.vstack([part.marginal(slice(count)).sample(rng, each) for part in self.parts])
        return rng.permutation(pooled)[: chains * draws].reshape(chains, draws, count)

    def moments(self, components: Array | slice) -> Gaussian:
        """One Gaussian with the mixture's mean and covariance."""
        if self.samples is not None:
            means, factors = self.samples.reshape(-1, self.samples.shape[-1])[:, components], []
        else:
            means, factors = (
                np.array([part.mean[components] for part in self.parts]),
                [part.factor[components] for part in self.parts],
            )
        if len(factors) == 1:
            return Gaussian(means[0], factors[0])
        spread = means - means.mean(0)
        covariance = (spread.T @ spread + sum(factor @ factor.T for factor in factors)) / len(means)
        return Gaussian.from_covariance(means.mean(0), covariance)
