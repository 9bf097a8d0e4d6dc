"""The stretches' posteriors as one of the whole record."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..bayes import Gaussian
from .checks import Checks
from .convergence import HISTORY_R_HAT, Mixing
from .formulation import Formulation
from .posterior import Fit, Law, Posterior, accuracy_factors
from .stretches import Stretch

LASTING = ("background", "gains", "transport")  # causes whose errors may be alike in all stretches


def joined(
    form: Formulation, nodes: Array, stretches: list[Stretch], found: list[dict[str, Posterior]]
) -> dict[str, Posterior]:
    """`form` holds the whole record's readings, and `nodes` are its own."""
    names = np.unique(form.observations.sensor).tolist()
    views = np.zeros((len(names), *form.on.shape))
    for own in stretches:
        for name, view in own.form.views.items():
            views[names.index(name), :, own.core] = view[:, own.own_core]
    periods, seed = form.periods_of([*views], nodes), form.case.inference.seed
    fits = [fit for own in found if (fit := next(iter(own.values())).fit)]
    posteriors: dict[str, Posterior] = {}
    for method in found[0]:
        draws = min(own[method].histories.shape[1] for own in found)
        parts = [_core(own, each[method], draws) for own, each in zip(stretches, found, strict=True)]
        totals = np.array(
            [
                np.sum(part * periods.weights[:, own.core], axis=3)
                for part, own in zip(parts, stretches, strict=True)
            ]
        )
        budgets = _budgets(fits, totals.var((1, 2)))
        lasting = sum(budgets[cause] for cause in LASTING if cause in budgets)
        orders = _orders(totals, lasting / (totals.var((1, 2)) + 1e-300), np.random.default_rng([seed, 13]))
        histories = np.concatenate(
            [
                np.take_along_axis(part, order[..., None, None], 1)
                for part, order in zip(parts, orders, strict=True)
            ],
            axis=3,
        ).reshape(*totals.shape[1:3], -1)
        failed = Mixing.of(totals.transpose(1, 2, 0, 3).reshape(*totals.shape[1:3], -1), with_ess=False)
        unsettled = failed.failures(HISTORY_R_HAT).reshape(len(stretches), -1).any(1)
        posteriors[method] = Posterior(
            histories * accuracy_factors(form.accuracy, histories.shape[:2], seed),
            histories[..., :0],
            periods,
            np.nan,
            fit=None if posteriors else _fit(len(form.observations), stretches, fits, budgets, totals),
            diagnostics={"stretches": len(stretches), "unconverged_stretches": int(unsettled.sum())},
        )
    return posteriors


def _evenly(draws: Array, count: int) -> Array:
    return draws[:, np.linspace(0, draws.shape[1] - 1, count).round().astype(int)]


def _core(stretch: Stretch, posterior: Posterior, draws: int) -> Array:
    """(chains, draws, sources, nodes)"""
    histories = _evenly(posterior.histories, draws)
    return histories.reshape(*histories.shape[:2], *stretch.form.on.shape)[..., stretch.own_core]


def _budgets(fits: list[Fit], variances: Array) -> dict[str, Array]:
    """The `variances` of the cores' totals, (stretches, sources), by cause."""
    # In a fully stated case only the stretches with non-detects are sampled, and those have more causes.
    names, none = max((fit.budgets for fit in fits), key=len), np.zeros(variances.shape[1])
    causes = np.maximum([[fit.budgets.get(name, none) for name in names] for fit in fits], 0)
    causes *= (variances / (causes.sum(1) + 1e-300))[:, None]
    return dict(zip(names, causes.swapaxes(0, 1), strict=True))


def _orders(totals: Array, lasting: Array, rng: np.random.Generator) -> Array:
    """Which draw of each stretch goes into each of the record's: (stretches, chains, draws). The `lasting`
    share of each total's variance is fully correlated between the stretches, by a Gaussian copula to which
    the draws are matched. So it does not average out over the record, whether or not it truly lasts."""
    from scipy.optimize import linear_sum_assignment

    share = lasting[:, None, None].clip(0, 1)
    # The least certain stretch keeps its order, and with it the autocorrelation by which chains are judged.
    leader = np.take_along_axis(totals, totals.var((1, 2)).argmax(0)[None, None, None], 0)[0]
    normals = np.sort(rng.standard_normal(leader.shape), axis=1)
    common = np.take_along_axis(normals, _ranks(leader, rng), 1)
    latent = np.sqrt(share) * common + np.sqrt(1 - share) * rng.standard_normal(totals.shape)
    orders = np.zeros(totals.shape[:3], dtype=int)
    for order, own, targets in zip(orders, totals, latent, strict=True):
        scores = (own - own.mean((0, 1))) / (own.std((0, 1)) + 1e-300)
        # Sources that trade off against each other are uncorrelated first, so that their sum counts too.
        values, vectors = np.linalg.eigh(np.einsum("cdi,cdj->ij", scores, scores))
        scores = scores @ (vectors / np.sqrt(values.clip(1e-6 * values.max() + 1e-300)) @ vectors.T)
        for chain, pair in enumerate(zip(targets, scores, strict=True)):
            order[chain] = linear_sum_assignment(pair[0] @ pair[1].T, maximize=True)[1]
    return orders


def _ranks(values: Array, rng: np.random.Generator) -> Array:
    """Among each chain's draws, with ties broken at random."""
    return np.lexsort((rng.random(values.shape), values), axis=-2).argsort(-2)


def _fit(
    count: int, stretches: list[Stretch], fits: list[Fit], budgets: dict[str, Array], totals: Array
) -> Fit:
    rng = np.random.default_rng(0)

    def by_reading(part: Callable[[Fit], Any]) -> Array:
        whole = np.zeros(count)
        for own, fit in zip(stretches, fits, strict=True):
            kept = own.kept[own.rows < count]
            whole[own.rows[: len(kept)][kept]] = part(fit)[kept]
        return whole

    def draws(law: Law, shape: tuple[int, ...]) -> Array:
        if isinstance(law, Gaussian):
            return law.sample(rng, shape[0] * shape[1]).reshape(*shape, law.size)
        return (
            _evenly(law.reshape(shape[0], -1, law.shape[-1]), shape[1]) if law.size else np.zeros((*shape, 0))
        )

    shape, pairs = totals.shape[1:3], [*zip(stretches, fits, strict=True)]
    predictions = np.concatenate([draws(fit.predictions, shape) for fit in fits], axis=2)
    predicted = np.concatenate([own.rows[own.rows >= count] for own in stretches])
    # The transport's errors show only where something was released.
    estimates = dict(fits[int(np.abs(totals.mean((1, 2))).sum(1).argmax())].estimates)
    for key in {key for fit in fits for key in fit.estimates if key.startswith("readings.")}:
        estimates[key] = np.vstack([draws(fit.estimates[key], shape) for fit in fits if key in fit.estimates])
    unnarrowed = np.hstack([fit.checks.unnarrowed[:, own.own_core] for own, fit in pairs])
    return replace(
        fits[0],
        fitted=by_reading(lambda fit: fit.fitted),
        sd=by_reading(lambda fit: fit.sd),
        outlier=by_reading(lambda fit: fit.outlier),
        baseline=by_reading(lambda fit: fit.baseline),
        mesh_error=None if fits[0].mesh_error is None else by_reading(lambda fit: fit.mesh_error),
        checks=Checks(
            by_reading(lambda fit: fit.checks.white), by_reading(lambda fit: fit.checks.left_out), unnarrowed
        ),
        budgets={
            cause: np.sqrt(own).sum(0) ** 2 if cause in LASTING else own.sum(0)
            for cause, own in budgets.items()
        },
        estimates=dict(sorted(estimates.items())),
        predictions=predictions[..., predicted.argsort()],
        floors=None
        if fits[0].floors is None
        else by_reading(lambda fit: np.asarray(fit.floors).mean(0))[None],
    )
