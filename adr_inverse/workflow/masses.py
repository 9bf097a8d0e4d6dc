"""Where the released mass has gone by the end of the run, and an inlet's total as a mass."""

import numpy as np
import pandas as pd

from ..arrays import Array, trapezoid_weights
from ..case import Case
from ..inference.posterior import Posterior
from ..maps import ACCOUNTS
from ..site import Site
from .model import Model
from .summaries import keyed_table

BOUNDARIES = "[boundaries]"  # the row of all that the boundaries' own values bring


def _mass_factor(case: Case) -> float:
    return (case.units and case.units.mass_factor) or 1.0


def _by_node(model: Model) -> Array:
    """(unknown sources, nodes, accounts)"""
    budget = model.sources(with_fields=True)["budget"][: model.columns]
    return _mass_factor(model.case) * budget.reshape(-1, len(model.site.clock.nodes), len(ACCOUNTS))


def counted_histories(site: Site, posterior: Posterior) -> Array:
    """The draws over the period that each total covers: (draws, sources, nodes)."""
    nodes, weights = site.clock.nodes, posterior.periods.weights
    shares = np.zeros(weights.shape)
    for row, period in zip(shares, weights > 0, strict=True):
        row[period] = trapezoid_weights(nodes[period]) / trapezoid_weights(nodes)[period]
    return posterior.histories.reshape(np.prod(posterior.histories.shape[:2]), *weights.shape) * shares


def mass_budget(model: Model, histories: Array) -> pd.DataFrame:
    """A row for each unknown source with these `histories`, (sources, nodes), and for each known input."""
    case = model.case
    known = _mass_factor(case) * model.sources(with_fields=True)["budget"][model.columns :]
    rows = np.vstack([np.einsum("sn,sna->sa", histories, _by_node(model)), known])
    names = [*model.site.sources_in_order, BOUNDARIES]
    table = pd.DataFrame(rows, columns=list(ACCOUNTS)).assign(residual=rows[:, 0] - rows[:, 1:].sum(1))
    table.insert(0, "source", names[: len(rows)])
    if case.units:
        labels = case.units.labels
        table["unit"] = (
            labels["mass"] if case.units.mass_factor else f"{labels['concentration']}·{labels['length']}³"
        )
    return table


def inlet_masses(site: Site, model: Model, posterior: Posterior, scores: Array) -> pd.DataFrame | None:
    """What entered by each inlet that is seen. `model` is at these `scores` of the uncertain numbers, and the
    mass's logarithm is taken as linear in those."""
    case, dimension = site.case, site.mesh.dimension
    stated = case.transport.model_fields_set if case.transport else set()
    sized = dimension == 3 or case.flow.kind in ("river", "modflow") or {"area", "thickness"} & stated
    inlets = [
        at
        for at, name in enumerate(site.unknown_sources)
        if case.sources[name].boundary and posterior.periods.weights[at].any()
    ]
    if not (inlets and sized) or (case.units and not case.units.mass_factor):
        return None
    histories = counted_histories(site, posterior)[:, inlets]
    masses = np.einsum("dsn,sn->ds", histories, _by_node(model)[inlets, :, 0])
    typical, numbers = masses.mean(0), posterior.numbers.reshape(len(masses), -1)
    for at, key in enumerate(case.uncertain()):
        if key not in case.uncertain_places() and (step := numbers[:, at].std()):
            moved = model.varied(case.at(scores + step * np.eye(len(scores))[at]))
            other = np.einsum("sn,sn->s", histories.mean(0), _by_node(moved)[inlets, :, 0])
            ratio = np.divide(other, typical, out=np.ones(len(other)), where=other * typical > 0)
            masses *= ratio ** ((numbers[:, [at]] - scores[at]) / step)
    table = keyed_table(
        {site.unknown_sources[at]: own[:, None] for at, own in zip(inlets, masses.T, strict=True)}, "source"
    )
    return table.assign(unit=case.units.mass) if case.units else table
