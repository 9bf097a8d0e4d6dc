"""The posterior of a case that states the noise and every prior."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from .. import bayes
from ..arrays import Array
from ..bayes import Gaussian, Noise
from ..design import project
from ..maps import VARIANTS
from .formulation import Formulation
from .linear import Linear
from .mapped import DISPERSION_SCALE, SPEED_SCALE, design_matrix
from .posterior import Fit, Law, Posterior, accuracy_factors
from .priors import Priors
from .sampler import CHAINS

DRAWS = 250  # for each chain of posterior.nc
HISTORIES = 24  # drawn from the prior, to turn a change of the maps into an error of the readings


def _linear(form: Formulation, learned: Sequence[Array], noise: Any, rng: np.random.Generator) -> Linear:
    """With every size at its median, and the `learned` changes as Gaussian errors."""
    priors = Priors(form)
    blocks, design = [term.block(np.zeros(term.dimension)) for term in priors.terms], design_matrix(form.maps)
    linear = Linear.of(design, blocks, priors.field[1].median * priors.field[0], form.values, noise)
    columns = [
        change @ np.c_[linear.prior.sample(rng, HISTORIES), np.ones(HISTORIES)].T / np.sqrt(HISTORIES)
        for change in learned
    ]
    return replace(linear, error=Gaussian(linear.error.mean, np.hstack([linear.error.factor, *columns])))


def expected_problem(form: Formulation, signal: Array) -> bayes.Problem:
    """For a design: the whitened problem that the model expects, given each row's typical `signal`.

    The sensors' errors, the speed and the dispersion are each one prior sd above their medians.
    """
    learned, noise = list(form.learned), Priors(form).noise()
    for name, scale in (("faster", SPEED_SCALE), ("wider", DISPERSION_SCALE)):
        if (change := form.maps.change(name)) is not None:
            learned.append(change * scale * np.sinh(1) / np.log(np.prod(VARIANTS[name])))
    covariance = noise.covariance(
        noise.sizes(np.ones(len(noise.priors))), np.outer(signal, [1, 0]), np.zeros(len(signal), np.int8)
    )
    return _linear(form, learned, covariance, np.random.default_rng([form.case.inference.seed, 5])).problem


def exact_posterior(form: Formulation, with_fit: bool) -> Posterior:
    case, method, rng = form.case, form.method, np.random.default_rng([form.case.inference.seed, 5])
    noise = Noise.of(form.observations.covariance, len(form.observations))
    linear = _linear(form, list(form.learned) * form.with_error, noise, rng)
    projection = project(linear.problem, case.inference.directions) if method == "projected" else None
    whole, linear = linear, linear.projected(projection.directions) if projection else linear
    law = bayes.enhanced(linear.problem) if method == "enhanced" else linear.posterior.unknowns
    draws = law.sample(rng, CHAINS * DRAWS).reshape(CHAINS, DRAWS, law.size)
    periods = form.periods
    return Posterior(
        draws * accuracy_factors(form.accuracy, draws.shape[:2], case.inference.seed),
        np.zeros((CHAINS, DRAWS, 0)),
        periods,
        np.nan if projection else law.log_evidence,
        None if form.accuracy else law,
        _fit(form, linear, whole, periods.matrix, Priors(form).field[1].median) if with_fit else None,
        projection,
    )


def _fit(form: Formulation, linear: Linear, whole: Linear, totals: Array, field_sd: float) -> Fit:
    count, zeros = len(linear.values), np.zeros(len(linear.values))
    variance, background, gains = linear.variances(totals)
    noise = np.sum(gains**2, axis=0)
    estimates: dict[str, Law] = {}
    floors = None
    if linear.baseline[1, 1:].any():
        estimates["readings.background"] = level = linear.start().marginal(slice(1, 2))
        if form.handover:
            floors = np.outer(level.mean + level.sd * ndtri(np.linspace(0, 1, 101)[1:-1]), np.ones(count))
    return Fit(
        fitted=linear.fitted + form.observations.value - form.values,
        sd=np.sqrt(form.observations.covariance.diagonal()),
        outlier=zeros,
        mesh_error=form.mesh_error(linear.posterior.unknowns.mean),
        checks=form.checks(linear),
        baseline=zeros,
        linear=linear,
        budgets={"noise": noise, "background": background, "history": variance - noise - background},
        estimates=estimates,
        predictions=linear.rows(slice(count, None)),
        start=initial_state(whole.start(), field_sd) if form.case.initial.infer else None,
        field_sd=field_sd,
        floors=floors,
    )


def initial_state(start: Gaussian, field_sd: float) -> Gaussian:
    """From `Linear.start`. The background was there at the start too."""
    mean, factor = start.mean, start.factor
    return Gaussian(
        np.r_[mean[:2].sum(), field_sd * mean[2:]], np.vstack([factor[:2].sum(0), field_sd * factor[2:]])
    )
