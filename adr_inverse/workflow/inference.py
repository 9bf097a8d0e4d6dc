"""Fit a hierarchy and form each method's posterior."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .. import bayes
from ..arrays import Array
from ..bayes.hierarchy import Hierarchy
from ..bayes.mixture import Mixture
from ..bayes.sampling import Draws, laplace, weigh
from ..bayes.selection import (
    DECISIVE_LOG_ODDS,
    Fit,
    coefficients,
    under_constraint,
    with_bursts_if_needed,
    with_discrepancy_if_needed,
    with_pauses,
    without_idle_term,
)
from ..bayes.tiling import Tiling
from ..bayes.truncated import sample_nonnegative
from ..case import Case
from ..design import Projection, project

EFFECTIVE_SCALE_DRAWS = 100
SCALE_WORK = 1.5e11  # floating-point operations for the draws of the scales
PART_WORK = 1e11
WITHOUT_ERROR = ("approximate", "best")


@dataclass(frozen=True)
class Exploration:
    """The posterior of a hierarchy's scores. `plain` is the fit before a discrepancy was considered."""

    fit: Fit
    plain: Fit
    draws: Draws
    tiling: Tiling | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    hidden: Array | None = None
    """An sd for each physical score, for model error that the readings cannot show."""


@dataclass(frozen=True)
class Rules:
    """Whether a discrepancy and bursts may be added, and the sources that cannot be negative."""

    discrepancy: bool
    nonnegative: tuple[str, ...] = ()
    bursts: bool = True

    def mask(self, hierarchy: Hierarchy) -> Array | None:
        if not self.nonnegative:
            return None
        return np.concatenate(
            [np.full(t.size, t.nodes is not None and t.name in self.nonnegative) for t in hierarchy.terms]
        )


def choose_terms(fit: Fit, rules: Rules) -> tuple[Fit, Fit]:
    """The fit with the optional terms that the readings ask for, and the one without a discrepancy."""
    chosen = with_discrepancy_if_needed(fit) if rules.discrepancy else fit
    if any(term.name == "level" and term.scale for term in fit.hierarchy.nuisance):
        chosen = without_idle_term(chosen, "level")
    chosen = with_bursts_if_needed(chosen) if rules.bursts else chosen
    if chosen.hierarchy.discrepancy and any(term.burst for term in chosen.hierarchy.wanted):
        # The misfit may have been a sharp release that one scale could not follow.
        plain = chosen.refit(replace(chosen.hierarchy, discrepancy=None))
        chosen = chosen if chosen.height > plain.height + DECISIVE_LOG_ODDS else plain
    chosen = with_pauses(chosen, rules.nonnegative) if rules.bursts else chosen
    mask = rules.mask(chosen.hierarchy)
    return chosen if mask is None else under_constraint(chosen, mask, rules.discrepancy), fit


def explore_scales(hierarchy: Hierarchy, rules: Rules, rng: np.random.Generator) -> Exploration:
    fit, plain = choose_terms(Fit.of(hierarchy), rules)
    if not fit.hierarchy.dimension:
        return Exploration(
            fit, plain, Draws(np.zeros((1, 0)), np.ones(1), log_evidence=fit.posterior.log_evidence)
        )
    density, budget = fit.hierarchy.log_density, int(np.clip(SCALE_WORK / fit.hierarchy.work, 60, 1200))
    draws = weigh(density, laplace(density, fit.scores), rng, EFFECTIVE_SCALE_DRAWS, budget)
    return Exploration(fit, plain, draws, diagnostics={"effective_scale_draws": draws.effective})


def for_method(hierarchy: Hierarchy, method: str, true_error: Array) -> Hierarchy:
    """The approximate posterior drops the model error, and the best one subtracts its true value."""
    if method not in WITHOUT_ERROR:
        return hierarchy
    values = hierarchy.readings.value - (true_error if method == "best" else 0)
    return replace(hierarchy, readings=replace(hierarchy.readings, value=values), nuisance=())


@dataclass(frozen=True)
class Answer:
    """One method's posterior. Part i of the `mixture` belongs to row i of `scores`."""

    exploration: Exploration
    scores: Array
    mixture: Mixture
    projection: Projection | None = None


def answer(case: Case, exploration: Exploration, method: str, rng: np.random.Generator) -> Answer:
    fit = exploration.fit
    hierarchy, size = fit.hierarchy, len(fit.hierarchy.columns)
    mask = fit.nonnegative
    most = (200 if hierarchy.physical else 64) if mask is None else (24 if hierarchy.physical else 8)
    count = int(np.clip(PART_WORK / (8 * size**3 + 1), 8, most)) if hierarchy.dimension else 1
    scores = exploration.draws.resample(rng, count)
    projection = (
        project(hierarchy.problem(fit.scores), case.inference.directions) if method == "projected" else None
    )

    def part(scores: Array) -> bayes.Gaussian:
        if projection:
            return (
                project(hierarchy.problem(scores), projection.directions).posterior
                if hierarchy.dimension
                else projection.posterior
            )
        if method == "enhanced":
            return bayes.enhanced(hierarchy.problem(scores))
        return coefficients(hierarchy, scores) if hierarchy.dimension or mask is not None else fit.posterior

    parts = [part(row) for row in scores]
    if mask is None:
        return Answer(exploration, scores, Mixture(parts), projection)
    draws = max(case.inference.samples * 5 // (2 * count), 40)
    samples = np.array([sample_nonnegative(each, mask[: each.size], rng, 4, draws) for each in parts])
    return Answer(exploration, scores, Mixture(parts, samples), projection)
