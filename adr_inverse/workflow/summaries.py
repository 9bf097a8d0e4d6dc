"""Posteriors as the tables of `Results`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ..arrays import Array
from ..bayes import Gaussian
from ..case.sections import Source
from ..inference.formulation import Formulation
from ..inference.posterior import Fit, Law, Posterior
from ..site import Site

STATISTICS = ["mean", "sd", "lower", "upper"]
TIMING = ["source", "event", *STATISTICS]
RELEASING = 0.05  # of a history's peak: above it, the source counts as on


def summary(law: Law) -> dict[str, Array]:
    """The `STATISTICS` of each quantity."""
    if isinstance(law, Gaussian):
        return dict(zip(STATISTICS, (law.mean, law.sd, *law.band()), strict=True))
    draws = law.reshape(np.prod(law.shape[:-1]), law.shape[-1])
    found = draws.mean(0), draws.std(0), *np.quantile(draws, [0.025, 0.975], axis=0)
    return dict(zip(STATISTICS, found, strict=True))


def keyed_table(laws: Mapping[str, Law], key: str = "key") -> pd.DataFrame:
    rows = [[name, *(float(value[0]) for value in summary(law).values())] for name, law in laws.items()]
    return pd.DataFrame(rows, columns=[key, *STATISTICS])


def period(nodes: Array, weights: Array) -> tuple[float, ...] | None:
    return tuple(nodes[weights > 0][[0, -1]].tolist()) if weights.any() else None


def stretches(nodes: Array, chosen: Array) -> list[tuple[float, float]]:
    edges = np.flatnonzero(np.diff(np.r_[False, chosen, False])).reshape(-1, 2)
    return [(float(nodes[start]), float(nodes[stop - 1])) for start, stop in edges if stop - start > 1]


def _above(law: Law, limits: Array) -> Array:
    if isinstance(law, Gaussian):
        return ndtr((law.mean - limits) / (law.sd + 1e-300))
    return np.where(np.isnan(limits), np.nan, np.mean(law > limits, axis=(0, 1)))


def history_tables(
    site: Site, form: Formulation, method: str, posterior: Posterior
) -> tuple[pd.DataFrame, ...]:
    """One method's histories and totals. A source that no sensor sees has no numbers."""
    names, nodes, weights = form.maps.sources, site.clock.nodes, posterior.periods.weights
    truth = np.reshape(
        [site.tables.get(f"sources.{name}.truth", nodes * np.nan) for name in names], weights.shape
    )
    limits = np.array([source.limit for source in form.sources], dtype=float)
    seen = np.where(form.seen, 1.0, np.nan)
    found = summary(posterior.exact or posterior.histories)
    histories = {"method": method, "source": np.repeat(names, len(nodes)), "time": np.tile(nodes, len(names))}
    histories |= {key: values * np.repeat(seen, len(nodes)) for key, values in found.items()}
    histories |= {"truth": truth.ravel()} if np.isfinite(truth).any() else {}
    law = posterior.exact.predict(posterior.periods.matrix) if posterior.exact else posterior.totals
    totals: dict[str, Any] = {key: values * seen for key, values in summary(law).items()}
    totals |= {
        "truth": (truth * weights).sum(1) * seen,
        "limit": limits,
        "exceedance": _above(law, limits) * seen,
        # A Matérn process is never exactly zero, so its prior has settled that question.
        "probability": _above(law, np.array([np.nan if own.gaussian else 0 for own in form.sources])) * seen,
        "period": [period(nodes, own) for own in weights],
        "budget": _budgets(posterior, form) if posterior.fit else None,
    }
    return pd.DataFrame(histories), pd.DataFrame({"method": method, "source": list(names)} | totals)


def _budgets(posterior: Posterior, form: Formulation) -> list[dict[str, float] | None]:
    assert posterior.fit is not None
    causes = {name: np.maximum(values, 0) for name, values in posterior.fit.budgets.items()}
    # For a total T times an independent factor f: Var(f T) = E[f²] Var(T) + Var(f) E[T]², here over E[f²].
    square = np.exp(form.accuracy**2)
    causes["accuracy"] = (1 - 1 / square) / square * posterior.totals.mean((0, 1)) ** 2
    whole = np.sum([*causes.values()], axis=0) + 1e-300
    return [
        {name: float(values[at] / whole[at]) for name, values in causes.items()} if seen else None
        for at, seen in enumerate(form.seen)
    ]


def release_rows(
    name: str, source: Source, draws: Array, nodes: Array, weights: Array, visible: Array, allowed: Array
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A source's mean rate while on; and when it started and stopped, in the `draws` with a release. Events
    count only at the nodes that are `visible`, but one that is under way there may start or stop unseen."""
    weights = weights * (visible | source.constant | source.gaussian)
    rate = draws / np.where(allowed > 0, allowed, 1)
    above = rate > RELEASING * np.maximum((rate * (weights > 0)).max(1, keepdims=True), 0)
    on = above & (weights > 0)
    counted = on | bool(source.on or source.constant or (source.gaussian and not source.nonnegative))
    found = (draws * counted) @ weights / np.maximum(counted @ (weights * allowed), 1e-300)
    ends = {}
    if not source.gaussian and on.any():
        spells = np.cumsum(~above, axis=1) + (len(nodes) + 1) * np.arange(len(rate))[:, None]
        on = (above & np.isin(spells, spells[on]))[on.any(1)]
        ends = {"start": nodes[on.argmax(1), None], "stop": nodes[::-1][on[:, ::-1].argmax(1), None]}
    timing = keyed_table(ends, "event").assign(source=name)[TIMING]
    return keyed_table({name: found[:, None] * (1 if weights.any() else np.nan)}, "source"), timing


def release_tables(
    form: Formulation, nodes: Array, posterior: Posterior
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The `release_rows` of all named sources."""
    draws = posterior.histories.reshape(np.prod(posterior.histories.shape[:2]), *form.on.shape)
    weights, visible = posterior.periods.weights, posterior.periods.visible
    rows = [
        release_rows(name, source, draws[:, at], nodes, weights[at], visible[at], form.on[at])
        for at, (name, source) in enumerate(zip(form.maps.sources, form.sources, strict=True))
    ]
    rates, timing = keyed_table({}, "source"), pd.DataFrame(columns=TIMING)
    return stacked([rates, *(own for own, _ in rows)]), stacked([timing, *(own for _, own in rows)])


def stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """With the first one's columns. Empty ones would spoil the others' types."""
    filled = [own for own in tables if len(own)] or tables[:1]
    return pd.concat(filled, ignore_index=True).reindex(columns=tables[0].columns)


def accuracy(history: pd.DataFrame) -> dict[str, float]:
    """The mean's relative error and the bands' coverage, where the truth is known."""
    if "truth" not in history or not (known := history.dropna(subset=["truth", "mean"]))["truth"].any():
        return {"error": np.nan, "coverage": np.nan}
    error = np.linalg.norm(known["mean"] - known["truth"]) / np.linalg.norm(known["truth"])
    return {
        "error": float(error),
        "coverage": float(known["truth"].between(known["lower"], known["upper"]).mean()),
    }


def prediction_table(site: Site, fit: Fit) -> pd.DataFrame:
    rows = site.rows.take(slice(-site.predicted, None))
    return pd.DataFrame({"sensor": site.sites.names[rows.site], "time": rows.time} | summary(fit.predictions))
