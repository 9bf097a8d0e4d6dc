"""A long record as overlapping stretches, each with maps of its own. Together those are the band of the whole
record's maps, in which all else has died out."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..case.inputs import Rows
from ..inference.errors import stated_in_full, transport_errors
from ..inference.formulation import Formulation
from ..inference.stretches import Stretch
from ..maps import Maps
from ..progress import stage, tracked
from ..site import Site
from .model import Model
from .plan import Plan
from .setting import formulate, observe


def stretches_of(site: Site, model: Model, plan: Plan) -> tuple[Formulation, list[Stretch]]:
    """The formulation has all of the readings, but only the first stretch's maps."""
    count, observations = len(site.rows) - site.predicted, observe(site, None, np.zeros(len(site.rows)))
    length = plan.core + 2 * plan.margin
    # The first stretch has no margin before it, and the last none after it.
    pieces = math.ceil((plan.steps - 2 * plan.margin) / plan.core)
    firsts = np.linspace(0, plan.steps - length, pieces).round().astype(int)
    joins = np.r_[0, firsts[1:] + plan.margin, plan.steps + 1]
    owner, members = _members(site, *site.clock.nodes[[firsts, joins[:-1], firsts + length]])
    # With a steady flow and no known history, all but the first have the same responses.
    alike = not site.changes and len(site.unknown_sources) == len(site.case.sources)
    shared = defaultdict(list)
    for at in range(pieces):
        shared[min(at, 1) if alike else at].append(at)
    hidden = site.case.initial.known is None
    stated = stated_in_full(site.case, site.unknown_sources, hidden, observations.noise_stated)
    errors = transport_errors(site.case, stated)
    stretches: list[Stretch] = []
    with stage("Computing the stretches' responses", quietly=True):
        for group in tracked([*shared.values()], "stretches"):
            spans = [slice(firsts[at], firsts[at] + length + 1) for at in group]
            found = _maps(site, model, spans, [members[at] for at in group], errors)
            for at, span, maps in zip(group, spans, found, strict=True):
                own = members[at]
                form = formulate(site, maps, observations.take(own[own < count]), nodes=span)
                form = replace(form, core=np.isin(np.r_[span], np.r_[joins[at] : joins[at + 1]]))
                stretches.append(Stretch(form, span, slice(*joins[at : at + 2]), own, owner[own] == at))
    strengths = np.max([own.form.strengths_of(own.form.maps) for own in stretches], axis=0)
    scale = max(own.form.size for own in stretches)
    stretches = [replace(own, form=replace(own.form, strengths=strengths, scale=scale)) for own in stretches]
    whole = formulate(site, stretches[0].form.maps, observations)
    return replace(whole, strengths=strengths, scale=scale), stretches


def _members(site: Site, starts: Array, joins: Array, ends: Array) -> tuple[Array, list[Array]]:
    """The stretch that keeps each row, and the rows of each stretch. Its readings begin where its core does,
    at its one of the `joins`, since earlier ones would remember what came before its start."""
    rows, count, slack = site.rows, len(site.rows) - site.predicted, site.clock.slack
    middles = rows.time - rows.window / 2
    order, owner, members = np.argsort(middles), (joins[1:] - slack).searchsorted(middles), []
    firsts, lasts = middles[order].searchsorted(joins - slack), middles[order].searchsorted(ends + slack)
    for at in range(len(joins)):
        own = np.sort(order[firsts[at] : lasts[at]])
        within = (rows.time[own] <= ends[at] + slack) & (
            rows.time[own] - rows.window[own] >= starts[at] - slack
        )
        own = own[within & ((own < count) | (owner[own] == at))]
        # Where nothing was read, another time's reading stands in, and sees no history.
        members.append(
            own if (own < count).any() else np.r_[np.abs(middles[:count] - starts[at]).argmin(), own]
        )
    return owner, members


def _maps(
    site: Site, model: Model, spans: list[slice], members: list[Array], errors: list[str]
) -> list[Maps]:
    """For these `spans` of the nodes and their rows, by one solve in the time of the first."""
    nodes, rows = site.clock.nodes, site.rows.take(np.concatenate(members))
    step, sizes = nodes[1] - nodes[0], [len(own) for own in members]
    lags = (rows.time - np.repeat([nodes[span.start] for span in spans], sizes)) / step
    inside = (lags > rows.window / step - 1e-6) & (lags < spans[0].stop - spans[0].start - 1 + 1e-6)
    labels = np.column_stack([rows.site, lags.round(8) * inside, rows.window * inside])
    distinct, index = np.unique(labels, axis=0, return_inverse=True)
    folded = Rows(distinct[:, 0].astype(int), nodes[spans[0].start] + step * distinct[:, 1], distinct[:, 2])
    own = model.on(replace(site.during(spans[0]), rows=folded, predicted=0, measured=None))
    maps = own.with_variants(own.maps(), errors)
    return [
        replace(maps.take(taken), time=nodes[span.start] + step * distinct[taken, 1], nodes=nodes[span])
        for span, taken in zip(spans, np.split(index.ravel(), np.cumsum(sizes)), strict=False)
    ]
