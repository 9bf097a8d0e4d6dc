"""Fit a hierarchy's unknown numbers, and keep an optional term only where the readings ask for it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ..arrays import Array, groups
from .gaussian import Gaussian, Posterior
from .hierarchy import Hierarchy
from .posteriors import joint
from .sampling import climb
from .terms import Burst, Discrepancy, Pauses, Readings, Size, Term, Uniform, Unknown
from .truncated import approximate_nonnegative

# A term that is there by chance in about one case in a thousand.
DECISIVE_LOG_ODDS = 4.0
BURST_LOG_ODDS = 3.0
FEWEST_READINGS = 5
MOST_NOISE_REFITS = 4
QUIET = 0.1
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
    """A hierarchy at the peak of its density. Coefficients marked `nonnegative` are so in `posterior`."""

    hierarchy: Hierarchy
    scores: Array
    nonnegative: Array | None = None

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
        free = coefficients(self.hierarchy, self.scores)
        if self.nonnegative is None:
            return free
        bound = approximate_nonnegative(free, self.nonnegative)[0]
        return Posterior(bound.mean, bound.factor, free.log_evidence)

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
    readings = fit.hierarchy.readings
    if fit.hierarchy.discrepancy or len(readings.value) < FEWEST_READINGS or not fit.suspicious:
        return fit
    gaps = np.diff(readings.time)[np.diff(readings.sensor) == 0]
    span = float(np.ptp(readings.time)) or 1.0
    gap = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
    excess = max(float(np.sqrt(np.mean(fit.white_residuals**2))), 1.0)
    sizes = (
        Unknown("discrepancy.ratio", excess, 10.0),
        Unknown("discrepancy.length", float(np.sqrt(gap * span)), 5.0),
    )
    hierarchy = replace(fit.hierarchy, discrepancy=Discrepancy(*sizes))
    starts = [hierarchy.carry(fit.hierarchy, fit.scores)] + [np.zeros(hierarchy.dimension)] * (
        hierarchy.work < CHEAP_WORK
    )
    rough = Fit.of(hierarchy, starts)
    if rough.height < fit.height + DECISIVE_LOG_ODDS / 2:
        return fit
    hierarchy = replace(hierarchy, discrepancy=Discrepancy(*sizes, smooth=True))
    best = max(
        rough, Fit.of(hierarchy, [rough.scores, starts[0]][: len(starts)]), key=lambda each: each.height
    )
    if best.height < fit.height + DECISIVE_LOG_ODDS:
        return fit
    assert best.hierarchy.discrepancy is not None
    uneven = best.refit(
        replace(hierarchy, discrepancy=replace(best.hierarchy.discrepancy, profile=_activity(best)))
    )
    return uneven if uneven.height > best.height else best


def _activity(fit: Fit) -> Array:
    """How much the fitted curves change near each reading, up to one. Errors of transport show where they
    do."""
    readings, spread = fit.hierarchy.readings, np.zeros(len(fit.fitted))
    for rows in groups(readings.sensor).values():
        times, values = readings.time[rows], fit.fitted[rows]
        around = [
            np.interp(times + shift * np.ptp(times) / 10, times, values) for shift in np.linspace(-1, 1, 9)
        ]
        spread[rows] = np.std(around, axis=0)
    return np.hypot(QUIET, spread / (spread.max() or 1))


def with_bursts_if_needed(fit: Fit) -> Fit:
    """One scale for a whole run is far too wide away from a short release, and too narrow at it."""
    for index, term in enumerate(fit.hierarchy.wanted):
        if isinstance(term.scale, Unknown) and term.size >= FEWEST_READINGS:
            burst, fresh = _burst_about(fit, term)
            hierarchy = _with_term(fit.hierarchy, index, replace(term, burst=burst))
            other = Fit.of(hierarchy, [hierarchy.carry(fit.hierarchy, fit.scores, fresh)])
            fit = other if other.height > fit.height + BURST_LOG_ODDS else fit
    return fit


def _burst_about(fit: Fit, term: Term) -> tuple[Burst, dict[str, float]]:
    """A burst's priors, and scores that start it where the fitted history is large."""
    nodes, key = np.array(term.nodes), f"sources.{term.name}.burst"
    span = float(np.ptp(nodes))
    burst = Burst(
        Uniform(f"{key}.time", nodes[0] - span / 10, nodes[-1] + span / 10),
        Unknown(f"{key}.width", span / 8, 3.0, span / len(nodes)),
        Unknown(f"{key}.rest", 0.02, 8.0),
    )
    energy = np.cumsum((fit.posterior.mean[fit.hierarchy.slice_of(term)] - (term.mean or 0)) ** 2) + 1e-300
    first, last = nodes[np.searchsorted(energy / energy[-1], [0.05, 0.95])]
    time = ndtri(((first + last) / 2 - burst.time.lower) / (burst.time.upper - burst.time.lower))
    width = np.log(max(0.6 * (last - first), burst.width.floor) / burst.width.median) / np.log(
        burst.width.factor
    )
    return burst, {burst.time.key: float(time), burst.width.key: float(width)}


def with_pauses(fit: Fit, names: tuple[str, ...]) -> Fit:
    """Let these histories be all but zero where the readings show no release.

    A Gaussian prior cut at zero keeps every node clearly above it, which over a long pause inflates the
    total.
    """
    for index, term in enumerate(fit.hierarchy.wanted):
        if term.name in names and isinstance(term.scale, Unknown) and not term.mean:
            active = _releasing(fit.posterior.marginal(fit.hierarchy.slice_of(term)))
            if not active.all():
                pauses = Pauses(active, Unknown(f"sources.{term.name}.pause", 1e-3, 10.0))
                other = fit.refit(_with_term(fit.hierarchy, index, replace(term, pauses=pauses)))
                fit = other if other.height > fit.height - 1 else fit
    return fit


def _releasing(history: Gaussian) -> Array:
    """The stretches above zero in which some short mean is clearly so, widened by a node."""
    apart = np.abs(np.subtract.outer(*[np.arange(history.size)] * 2))
    means = [
        history.predict(1.0 * (apart <= reach)) for reach in (0, 1, history.size // 20, history.size // 8)
    ]
    clear = np.any([law.mean > SIGNIFICANT * law.sd for law in means], axis=0)
    above = history.mean > np.minimum(history.sd / 2, 0.03 * history.mean.max())
    stretch = np.cumsum(~above)
    active = above & np.isin(stretch, stretch[clear & above])
    return (apart <= 1) @ active if active.any() else np.ones(history.size, dtype=bool)


def _with_term(hierarchy: Hierarchy, index: int, term: Term) -> Hierarchy:
    return replace(hierarchy, wanted=(*hierarchy.wanted[:index], term, *hierarchy.wanted[index + 1 :]))


def under_constraint(fit: Fit, nonnegative: Array, discrepancy: bool) -> Fit:
    """The fit with some coefficients held non-negative.

    Free coefficients can hide a model's error in swings below zero, and the noise then seems too small.
    If the constraint spoils the fit, the noise and discrepancy are taken from the constrained residuals
    instead.
    """
    bound = replace(fit, nonnegative=nonnegative)
    for _ in range(MOST_NOISE_REFITS):
        spoilt = bound.white_residuals @ bound.white_residuals - fit.white_residuals @ fit.white_residuals
        if spoilt < max(50, nonnegative.sum() / 2):
            break
        readings = bound.hierarchy.readings
        alone = _noise_alone(readings, bound.fitted)
        alone = with_discrepancy_if_needed(alone) if discrepancy else alone
        found = alone.hierarchy.discrepancy
        found = found and replace(found, ratio=_held(alone, found.ratio), length=_held(alone, found.length))
        scale = (
            _held(alone, alone.hierarchy.readings.scale)
            if isinstance(readings.scale, Unknown)
            else readings.scale
        )
        hierarchy = replace(fit.hierarchy, readings=replace(readings, scale=scale), discrepancy=found)
        fit = Fit.of(hierarchy, [hierarchy.carry(fit.hierarchy, fit.scores), np.zeros(hierarchy.dimension)])
        bound = replace(fit, nonnegative=nonnegative)
    return bound


def _noise_alone(readings: Readings, fitted: Array) -> Fit:
    """The fit of the noise to the residuals of `fitted`."""
    scale = replace(readings.scale, factor=10.0) if isinstance(readings.scale, Unknown) else readings.scale
    matrix, idle = np.column_stack([np.ones(len(fitted)), fitted]), Term("none", slice(0, 1), 0.0)
    return Fit.of(Hierarchy(replace(readings, scale=scale), lambda _: matrix, (), (idle,)))


def _held(fit: Fit, size: Size) -> Unknown:
    assert isinstance(size, Unknown)
    return Unknown(size.key, fit.hierarchy.value(size, fit.scores), 1.02)
