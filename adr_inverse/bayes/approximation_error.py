"""Learn a cheap model's error from paired runs with an accurate model."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from ..arrays import Array, truncated_svd
from ..parallel import Team
from .gaussian import Gaussian
from .posteriors import Problem

FEWEST_SAMPLES = 6


@dataclass(frozen=True)
class ApproximationError:
    """accurate − approximate ≈ mean + slope @ (θ − centre) + factor @ z + floor * w, z and w standard normal.

    `centre` is the prior mean. `floor` is an sd per reading for the directions that the samples missed.
    `directions` counts the prior's principal directions on which `slope` was fitted.
    """

    mean: Array
    slope: Array
    centre: Array
    factor: Array
    floor: Array
    directions: int

    @property
    def sd(self) -> Array:
        """Of each reading's error, given θ."""
        return np.hypot(np.linalg.norm(self.factor, axis=1), self.floor)

    def apply(self, problem: Problem) -> Problem:
        """The approximate model's problem with this error added, for `enhanced`, `joint` or `marginal`.

        An error that the problem already has stays, as an independent one. `true_error` is dropped, since it
        refers to the former forward map.
        """
        if problem.forward.shape != self.slope.shape:
            raise ValueError(
                f"This error fits a forward map of shape {self.slope.shape}, not {problem.forward.shape}."
            )
        before = problem.error_prior
        error = Gaussian(
            before.mean + self.mean - self.slope @ self.centre, np.hstack([before.factor, self.factor])
        )
        noise = problem.whitener.widened(self.floor)
        return replace(
            problem, forward=problem.forward + self.slope, noise=noise, error=error, true_error=None
        )


def approximation_error(
    accurate: Callable[..., ArrayLike],
    approximate: Callable[..., ArrayLike],
    prior: Gaussian,
    rng: np.random.Generator,
    samples: int = 100,
    spread: Callable[[Callable[[int], Array], Sequence[int]], list[Array]] | None = None,
    *,
    nuisance: Gaussian | None = None,
    comm: Any = None,
) -> ApproximationError:
    """Run both models at `samples` draws of θ and regress their difference on θ.

    With `nuisance`, each model that requires a second argument gets the same draw from it. The runs are
    spread over the ranks of `comm`, which must all make this call, or by your own `spread(work, tasks)`.
    The first rank draws and fits, so the result does not depend on the number of ranks.
    """
    if samples < FEWEST_SAMPLES:
        raise ValueError(f"Estimating an error needs at least {FEWEST_SAMPLES} samples.")
    takes = [nuisance is not None and _requires_two(model) for model in (accurate, approximate)]
    if nuisance is not None and not any(takes):
        raise ValueError("With a nuisance, at least one model must require it as its second argument.")
    draws, extras = prior.sample(rng, samples), (nuisance or Gaussian.standard(0)).sample(rng, samples)
    team = Team(comm).alone() if spread else Team(comm)
    draws, extras = team.share((draws, extras))

    def difference(index: int) -> Array:
        fine, coarse = (
            np.array(model(*(draws[index].copy(), extras[index].copy())[: 1 + both]), dtype=float, ndmin=1)
            for model, both in zip((accurate, approximate), takes, strict=True)
        )
        if fine.ndim != 1 or fine.shape != coarse.shape:
            raise ValueError(
                f"The models must return vectors of one size, not {fine.shape} and {coarse.shape}."
            )
        if not np.isfinite([fine, coarse]).all():
            raise ValueError(f"A model returned readings that are not finite, at sample {index}.")
        return fine - coarse

    errors = np.array((spread or team.spread)(difference, range(samples)))
    return team.first(lambda: _fit(prior, draws, errors))


def _requires_two(model: Callable[..., ArrayLike]) -> bool:
    try:
        inspect.signature(model).bind(None)
    except TypeError:
        return True
    except ValueError:  # a built-in function without a signature
        pass
    return False


def _fit(prior: Gaussian, draws: Array, errors: Array) -> ApproximationError:
    """Regress on as many leading principal directions of the prior as predict a new sample best."""
    count = len(draws)
    axes, widths, _ = truncated_svd(prior.factor, 1e-12)
    to_scores = (axes / widths)[:, : count - 1 - max(FEWEST_SAMPLES - 1, count // 4)]
    most = to_scores.shape[1]
    design = np.column_stack([np.ones(count), (draws - prior.mean) @ to_scores])
    (reflectors, scalars), triangle = scipy.linalg.qr(design, mode="raw")
    # Past row m, the rows of Qᵀ errors are independent draws of what m directions leave unexplained.
    turned = scipy.linalg.lapack.dormqr("L", "T", reflectors, scalars, errors, 64 * errors.shape[1])[0]
    scale = np.linalg.norm(turned[1:], axis=0)
    energy = ((turned[1:] / np.where(scale > 0, scale, 1)) ** 2).sum(axis=1)
    tried = np.arange(most + 1)
    # A new sample also meets the error of the fitted mean and slope.
    inflation = (1 + 1 / count) * (count - 2) / (count - tried - 2)
    left_over = np.cumsum(energy[::-1])[::-1][: most + 1] / (count - tried - 1)
    used = int(np.argmin(left_over * inflation))
    coefficients = scipy.linalg.solve_triangular(triangle[: used + 1, : used + 1], turned[: used + 1])
    factor, floor = _predictive_covariance(np.sqrt(inflation[used]) * turned[used + 1 :])
    return ApproximationError(
        coefficients[0], (to_scores[:, :used] @ coefficients[1:]).T, prior.mean, factor, floor, used
    )


def _predictive_covariance(residuals: Array) -> tuple[Array, Array]:
    """The factor and the floor of a S + b diag(S), for the sample covariance S of zero-mean rows.

    S alone is certain of every direction that the rows miss. b / a maximises the likelihood of each row
    given the others, and a is the largest of three estimates, the last being that of a Student t.
    """
    count, size = residuals.shape
    sd = np.sqrt((residuals**2).mean(axis=0))
    live = int((sd > 0).sum())
    if not live:
        return np.zeros((size, 0)), sd
    left, values, right = truncated_svd(residuals / np.where(sd > 0, sd, 1), 1e-10)
    ridges = count * np.logspace(-16, 2, 73)
    totals = values[:, None] ** 2 + ridges
    shares = left**2
    outside = np.maximum(1 - shares.sum(axis=1, keepdims=True), 0) * (len(values) < count)
    leverage, rest = shares @ (values[:, None] ** 2 / totals), shares @ (ridges / totals) + outside
    gains = (leverage / rest).mean(axis=0) / live
    log_determinants = np.log(totals).sum(axis=0) + (live - len(values)) * np.log(ridges)
    chosen = np.argmin(live * np.log(gains) + log_determinants + np.log(rest).mean(axis=0))
    ridge, totals, rest = ridges[chosen], totals[:, chosen], rest[:, chosen]
    # Inference leans on the directions that look quietest, where a sample covariance is most too small.
    # So match tr(C⁻¹ Σ C⁻¹), the variance that it incurs, with tr(C⁻¹), the variance that it reports.
    pulls = shares @ (values / totals) ** 2
    missed = live - len(values) if len(values) == count else 0  # otherwise the rows span all there is
    reported = (1 / totals).sum() + missed / ridge + pulls / rest
    leaning = (pulls / rest**2 / reported).mean()
    student = values @ values / (values @ values + live * ridge) / (count - 2)
    gain = max(gains[chosen], leaning, student)
    return np.sqrt(gain) * sd[:, None] * right.T * values, np.sqrt(gain * ridge) * sd
