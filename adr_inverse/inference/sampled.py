"""From the chains' draws to a `Posterior`."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.special import betaln, entr

from ..arrays import Array
from ..bayes import Gaussian
from . import noise as errors
from .chain import Chain
from .conditional import Conditional
from .covariance import DRIFT, GAINS, MISFIT, OFFSETS, Covariance
from .errors import DILUTION, MESH
from .exact import initial_state
from .formulation import Formulation
from .found import search_of
from .handover import WANDER_MODES, Tuning
from .linear import Linear
from .model import Draw, Model, State
from .posterior import Fit, Law, Posterior, accuracy_factors
from .priors import Priors
from .sampler import Sample, typical
from .surveying import displaced

FITTED_DRAWS = 100
LINEAR_DRAWS = 12


def sampled_posterior(form: Formulation, found: Sample, with_fit: bool) -> Posterior:
    responses, size = found.model.responses, form.maps.source_map.shape[1]
    histories = found.stacked(lambda draw: draw.coefficients[:size])
    periods = form.periods
    comparable = form.method != "projected" and not (found.model.slots or form.handover)
    return Posterior(
        histories * accuracy_factors(form.accuracy, histories.shape[:2], form.case.inference.seed),
        displaced(form, found.stacked(lambda draw: draw.state.transport[: responses.numbers])),
        periods,
        _log_evidence(found) if comparable else np.nan,
        fit=_fit(form, found, histories, periods.matrix) if with_fit else None,
        search=search_of(form, found) if with_fit and found.model.slots else None,
        tuning=_tuning(found) if form.handover else None,
    )


def _tuning(found: Sample) -> Tuning:
    noise = np.concatenate(found.stacked(lambda draw: draw.state.noise))
    return Tuning(noise, found.chains[0].steps, tuple(own.state.transport for own in found.chains))


def linear_at(model: Model, chain: Chain, draw: Draw) -> Linear:
    """What a search has found counts as known."""
    given = Conditional(model, draw.state, chain.reference)
    design, size = given.design.dense(), given.design.named * given.design.nodes
    design[:, -1] += given.design.read(np.r_[np.zeros(size), draw.coefficients[size:-3], 0, 0, 0])
    blocks = [
        replace(block, columns=slice(size, size + 3)) if model.terms[part.term].source is None else block
        for part, block in zip(draw.state.parts, given.blocks, strict=True)
        if model.terms[part.term].source not in model.slots
    ]
    field, covariance = given.field_sd * model.field, given.whitening.covariance
    return Linear.of(design, blocks, field, model.noise.observations.filled, covariance)


def _fit(form: Formulation, found: Sample, histories: Array, weights: Array) -> Fit:
    model, noise, totals, floors = found.model, found.model.noise, histories @ weights.T, []
    has_background = Priors(form).baseline.background
    fewer = 3 if form.handover else 1
    pairs, sums = found.thinned(FITTED_DRAWS // fewer), np.zeros((3, model.count))
    for chain, draw in pairs:
        given = Conditional(model, draw.state, chain.reference)
        (mean, signal), sizes = given.readings, draw.sizes
        covariance = noise.covariance(sizes, signal, draw.state.outliers)
        pull = covariance.solve(noise.observations.value - mean)[:, None]
        level, gains = (covariance.process_times(each, pull)[:, 0] for each in ((DRIFT, OFFSETS), GAINS))
        sums += mean + level + gains, noise.scatter(sizes, signal, covariance), level
        if form.handover and has_background:
            wander = slice(-WANDER_MODES if form.wanders else len(given.field), None)
            wandered = model.field[: model.count, wander] @ given.field[wander] * given.field_sd
            floors.append(draw.coefficients[-2] + wandered + level)
    fitted, variance, baseline = sums / len(pairs)
    some = found.thinned(LINEAR_DRAWS // fewer)
    budgets, starts = [], []
    for chain, draw in some:
        linear = linear_at(model, chain, draw)
        budgets.append(_causes(linear, weights))
        if form.case.initial.infer:
            starts.append(initial_state(linear.start(), model.field_sd(draw.state.field_sd)))
    field_sd = math.sqrt(np.mean([model.field_sd(draw.state.field_sd) ** 2 for _, draw in some]))
    linear = linear_at(model, *typical(found))
    return Fit(
        fitted=fitted + form.observations.value - form.values,
        sd=np.sqrt(variance),
        outlier=np.mean([draw.state.outliers > 0 for _, draw in pairs], axis=0),
        mesh_error=form.mesh_error(histories.mean((0, 1))),
        baseline=baseline,
        linear=linear,
        checks=form.checks(linear),
        budgets=_budgets(found, totals, np.mean(budgets, axis=0)),
        estimates=_estimates(form, found),
        predictions=_predictions(found, form.case.inference.seed),
        start=_whole_state(starts, Priors(form).field_directions, field_sd) if starts else None,
        field_sd=field_sd,
        floors=np.array(floors) if floors else None,
    )


def _causes(linear: Linear, weights: Array) -> Array:
    """Each total's variance given one draw's shapes and sizes, as that of its estimate under each error: the
    noise, the background, the gains, the misfit, and what the readings cannot resolve."""
    variance, background, white = linear.variances(weights)
    covariance = linear.noise
    assert isinstance(covariance, Covariance)
    weighted, sensors = covariance.whiten_transposed(white), np.sum(white**2, axis=0)
    level, gains, misfit = (
        np.sum(weighted * covariance.process_times(each, weighted), axis=0)
        for each in ((DRIFT, OFFSETS), GAINS, MISFIT)
    )
    return np.array(
        [sensors - level - gains - misfit, background + level, gains, misfit, variance - sensors - background]
    )


def _budgets(found: Sample, totals: Array, within: Array) -> dict[str, Array]:
    """What the draws vary by beyond `within` goes to the transport, as far as a quadratic regression on its
    scores explains it, and else to the history's shape."""
    totals = totals.reshape(np.prod(totals.shape[:2]), totals.shape[2])
    scores = found.stacked(lambda draw: draw.state.transport).reshape(
        len(totals), found.model.responses.dimension
    )
    columns = np.column_stack([np.ones(len(totals)), scores, scores**2])
    left = np.sum((totals - columns @ np.linalg.lstsq(columns, totals)[0]) ** 2, axis=0)
    left = np.minimum(left / max(len(totals) - columns.shape[1], 1), totals.var(0))
    within = np.maximum(within, 0)
    noise, background, gains, misfit, _ = within * np.minimum(left / (within.sum(0) + 1e-300), 1)
    return {
        "noise": noise,
        "background": background,
        "gains": gains,
        "transport": misfit + totals.var(0) - left,
        "history": left - noise - background - gains - misfit,
    }


def _estimates(form: Formulation, found: Sample) -> dict[str, Law]:
    model, noise = found.model, found.model.noise
    unit = math.sqrt(np.median(noise.observations.covariance.diagonal()))
    baseline, field = Priors(form).baseline, "readings.background.sd" if form.wanders else "initial.prior.sd"

    def values(draw: Draw) -> dict[str, float]:
        state, sizes = draw.state, draw.sizes.copy()
        sizes[errors.FLOOR] *= unit
        row = {noise.keys[at]: sizes[at] for at in noise.unknown}
        row |= {"readings.background": draw.coefficients[-2]} if baseline.background else {}
        row |= {"initial.prior.mean": draw.coefficients[-3]} if baseline.level.unknown else {}
        row |= {field: model.field_sd(state.field_sd)} if model.field_sd.unknown else {}
        row |= model.responses.values(state.transport)
        for part in sorted(state.parts, key=lambda part: part.term):
            row |= model.terms[part.term].estimates(part.scores)
        return row

    rows = [values(draw) for own in found.draws for draw in own]
    return {key: np.array([[row[key]] for row in rows]) for key in rows[0] if key not in (MESH, DILUTION)}


def _predictions(found: Sample, seed: int) -> Array:
    """What the model misses at the sensors, it misses elsewhere too."""
    sizes = found.stacked(lambda draw: draw.sizes)
    signal, mean = found.stacked(lambda draw: draw.signal), found.stacked(lambda draw: draw.mean)
    sd = found.model.noise.misfit_sd(sizes, signal)
    return mean + sd * np.random.default_rng([seed, 10]).standard_normal(mean.shape)


def _whole_state(starts: list[Gaussian], directions: Array | None, field_sd: float) -> Gaussian:
    """The mixture's moments, with the prior in the directions that the sampler left out."""
    assert directions is not None
    means = np.array([start.mean for start in starts])
    covariance = np.mean([start.covariance for start in starts], axis=0) + np.cov(means.T, bias=True)
    lift = np.zeros((1 + len(directions), means.shape[1]))
    lift[0, 0], lift[1:, 1:] = 1, directions
    covariance = lift @ covariance @ lift.T
    covariance[1:, 1:] += field_sd**2 * (np.eye(len(directions)) - directions @ directions.T)
    return Gaussian.from_covariance(lift @ means.mean(0), covariance)


def _log_evidence(found: Sample) -> float:
    """The mean log density plus the posterior's entropy, taken as a Gaussian's, among the draws with the most
    frequent numbers of events (the Laplace–Metropolis estimate). Each reading's outlier factor counts
    alone."""
    model, draws = found.model, [draw for own in found.draws for draw in own]
    counts = [tuple(sorted(part.term for part in draw.state.parts)) for draw in draws]
    usual = Counter(counts).most_common(1)[0][0]
    kept = [draw for draw, own in zip(draws, counts, strict=True) if own == usual]
    scores, densities = [], []
    for draw in kept:
        state = draw.state
        plain = np.r_[
            state.transport, state.noise[model.noise.unknown], [state.field_sd][: model.field_sd.unknown]
        ]
        parts = sorted(state.parts, key=lambda part: (part.term, *part.scores[1:2]))
        scores.append(np.concatenate([plain, *(part.scores for part in parts)]))
        priors = sum(model.terms[part.term].log_prior(part.scores) for part in parts)
        densities.append(draw.log_density + priors - (plain @ plain + len(plain) * math.log(2 * math.pi)) / 2)
    centred = scores - np.mean(scores, axis=0)
    covariance = centred.T @ centred / len(kept)
    covariance += np.diag(covariance.diagonal()) * len(covariance) / len(kept) + 1e-12 * np.eye(
        len(covariance)
    )
    entropy = np.linalg.slogdet(2 * math.pi * math.e * covariance)[1] / 2
    orders = sum(math.lgamma(count + 1) for count in Counter(usual).values())
    flags = _outlier_term([draw.state for draw in kept]) if model.noise.outliers else 0.0
    return float(np.mean(densities) + entropy + orders + flags - math.log(len(kept) / len(draws)))


def _outlier_term(states: list[State]) -> float:
    """The outlier factors' mean log prior plus their entropy."""
    factors, (a, b) = np.array([state.outliers for state in states]), errors.OUTLIER_PRIOR
    shares = np.array([np.mean(factors == at, axis=0) for at in range(len(errors.OUTLIER_FACTORS))])
    counts = np.count_nonzero(factors, axis=1)
    prior = np.mean(betaln(a + counts, b + factors.shape[1] - counts)) - betaln(a, b)
    return float(prior + shares[1:].sum(1) @ np.log(errors.OUTLIER_WEIGHTS) + entr(shares).sum())
