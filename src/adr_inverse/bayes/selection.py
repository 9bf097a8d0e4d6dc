"""Fit a hierarchy's unknown numbers, and keep an optional term only where the readings ask for it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Array, groups
from .gaussian import Posterior
from .hierarchy import Discrepancy, Hierarchy, Unknown
from .posteriors import joint
from .sampling import climb

# A term that is there by chance in about one case in a thousand.
DECISIVE_LOG_ODDS = 4.0
SIGNIFICANT = 3.3
SUSPICIOUS = 2.0
CHEAP_WORK = 2e8


def coefficients(hierarchy: Hierarchy, scores: Array) -> Posterior:
    """The posterior of every term's coefficients at these scores."""
    problem = hierarchy.problem(scores)
    both = joint(problem)
    mean, sd = hierarchy.nuisance_prior(scores)
    padding = (both.size - len(sd), 0)
    scale = np.pad(sd, padding, constant_values=1)
    log_evidence = (
        both.log_evidence - problem.whitener.log_normaliser + hierarchy.noise(scores).log_normaliser
    )
    return Posterior(np.pad(mean, padding) + scale * both.mean, scale[:, None] * both.factor, log_evidence)


@dataclass(frozen=True)
class Fit:
    """A hierarchy at the peak of its density."""

    hierarchy: Hierarchy
    scores: Array

    @classmethod
    def of(cls, hierarchy: Hierarchy, starts: list[Array] | None = None) -> "Fit":
        if not hierarchy.dimension:
            return cls(hierarchy, np.zeros(0))
        if starts is None:
            # A rough history read precisely and a smooth one read roughly are often separate peaks.
            rough = np.array(
                [-1.5 if unknown.key.endswith(".length") else 0.0 for unknown in hierarchy.unknowns]
            )
            starts = [np.zeros(hierarchy.dimension)]
            starts += (
                [np.r_[np.zeros(hierarchy.physical), rough]]
                if rough.any() and hierarchy.work < CHEAP_WORK
                else []
            )
        peaks = [climb(hierarchy.log_density, start) for start in starts]
        # Ties go to the first start, so that round-off does not choose.
        return cls(
            hierarchy,
            next(peak for peak, height in peaks if height >= max(height for _, height in peaks) - 0.1),
        )

    def refit(self, hierarchy: Hierarchy) -> "Fit":
        return Fit.of(hierarchy, [hierarchy.carry(self.hierarchy, self.scores)])

    @cached_property
    def height(self) -> float:
        """The log density at the peak, without the constants that would favour fewer unknowns."""
        return self.hierarchy.log_evidence(self.scores) - float(self.scores @ self.scores) / 2

    @cached_property
    def posterior(self) -> Posterior:
        return coefficients(self.hierarchy, self.scores)

    @cached_property
    def fitted(self) -> Array:
        matrix = self.hierarchy.matrix(self.scores)[: len(self.hierarchy.readings.value)]
        return matrix[:, self.hierarchy.columns] @ self.posterior.mean + matrix[:, -1]

    @cached_property
    def white_residuals(self) -> Array:
        return self.hierarchy.noise(self.scores).whiten(self.hierarchy.readings.value - self.fitted)

    @property
    def suspicious(self) -> bool:
        """Whether the residuals look too large, or too alike over a few readings or a whole sensor."""
        residuals, sensor = self.white_residuals, self.hierarchy.readings.sensor
        unit = residuals / (np.sqrt(np.mean(residuals**2)) or 1)
        scores = [(residuals @ residuals - len(unit)) / np.sqrt(2 * len(unit))]
        for lags in ((1,), range(1, 9)):
            products = np.concatenate(
                [(unit[lag:] * unit[:-lag])[sensor[lag:] == sensor[:-lag]] for lag in lags]
            )
            scores.append(products.sum() / np.sqrt(max(len(products), 1)))
        sums = np.array([unit[rows].sum() ** 2 / len(rows) for rows in groups(sensor).values()])
        return max(*scores, (sums.sum() - len(sums)) / np.sqrt(2 * len(sums))) > SUSPICIOUS


def without_idle_term(fit: Fit, name: str) -> Fit:
    """Drop a one-column term that the readings cannot tell from zero, since it would only blur the rest."""
    for term in fit.hierarchy.nuisance:
        law = fit.posterior.marginal(fit.hierarchy.slice_of(term)) if term.name == name else None
        if law is not None and abs(law.mean[0]) < SIGNIFICANT * law.sd[0]:
            return fit.refit(
                replace(
                    fit.hierarchy,
                    nuisance=tuple(other for other in fit.hierarchy.nuisance if other is not term),
                )
            )
    return fit


def with_discrepancy_if_needed(fit: Fit) -> Fit:
    if not fit.suspicious:
        return fit
    readings = fit.hierarchy.readings
    gaps = np.diff(readings.time)[np.diff(readings.sensor) == 0]
    span, gap = (
        float(np.ptp(readings.time)) or 1.0,
        float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0,
    )
    excess = max(float(np.sqrt(np.mean(fit.white_residuals**2))), 1.0)
    term = Discrepancy(
        Unknown("discrepancy.ratio", excess, 10.0),
        Unknown("discrepancy.length", float(np.sqrt(gap * span)), 5.0),
    )
    hierarchy = replace(fit.hierarchy, discrepancy=term)
    wider = Fit.of(
        hierarchy,
        [hierarchy.carry(fit.hierarchy, fit.scores)]
        + [np.zeros(hierarchy.dimension)] * (hierarchy.work < CHEAP_WORK),
    )
    return wider if wider.height > fit.height + DECISIVE_LOG_ODDS else fit
