"""Choose where to put sensors."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sparse

from ..arrays import Array, trapezoid_weights
from ..bayes import matern
from ..case import Case
from ..case.inputs import AXES, Sites
from ..design import place
from ..inference.errors import stated_in_full, transport_errors
from ..inference.exact import expected_problem
from ..inference.observations import Observations
from ..maps import Maps
from ..progress import stage
from ..results import Layout
from ..site import Site
from .fields import scene_of
from .job import checked_site, job
from .labels import in_degrees
from .model import Model
from .output import Folder, Output
from .reference import LearnedError, learn, reference_site
from .setting import formulate

CRITERIA = {
    "a": "mean posterior variance of the histories",
    "d": "log determinant of the posterior covariance, relative to the prior's",
    "total": "posterior variance of the totals",
    "divergence": "expected divergence from the best posterior",
}
ASSUMED_NOISE = 0.02  # of a well-placed sensor's signal


def place_sensors(case: Case | str | os.PathLike[str], out: Folder = None, *, comm: Any = None) -> Layout:
    """Choose among the case's candidate sites, with the model error marginalised."""
    with job(comm) as team:
        site = checked_site(case, "design", team)
        output = Output(out, ("sensors.csv", "report.html"), site.files, team)
        learned = None
        if site.case.model_error or site.case.uncertain():
            # No readings are at hand to narrow an uncertain number, so its whole prior is model error.
            reference = reference_site(site, "design", team) if site.case.model_error else site
            learned = learn(site.nominal(), reference, team)
        model = Model(site.nominal(), team)
        maps, scene = model.maps(), scene_of(model)
        if transport_errors(model.case, stated_in_full(model.case, maps)):
            maps = replace(maps, variants={name: model.variant(name) for name in ("faster", "wider")})
        with stage("Choosing the sites"):
            layout = team.first(lambda: _choose(site, maps, learned, scene))

        def write(folder: Any) -> None:
            from ..report.files import write_layout

            write_layout(layout, folder)

        output.write(write)
        return layout


def assumptions(site: Site, maps: Maps) -> tuple[dict[str, float], Array, list[str]]:
    """With no readings to estimate them from, sizes that the case leaves out are assumed: those by key, each
    row's typical signal, and the assumptions in words."""
    case, span = site.case, float(np.ptp(maps.nodes))
    assumed: dict[str, float] = {}
    signal = np.zeros(len(maps.time))
    for name, block in zip(maps.sources, np.split(maps.source_map, len(maps.sources), axis=1), strict=True):
        own = case.sources[name]
        assumed |= {} if own.prior.sd else {f"sources.{name}.prior.sd": 1.0}
        assumed |= {} if own.prior.length or own.constant else {f"sources.{name}.prior.length": span / 10}
        prior = matern(maps.nodes, 0.0, own.prior.sd or 1.0, own.prior.length or span / 10)
        signal = np.hypot(signal, prior.predict(block).sd)
    typical, state = float(np.quantile(signal, 0.9)) or 1.0, case.initial.prior
    assumed |= {} if case.readings.noise_sd else {"readings.noise_sd": ASSUMED_NOISE * typical}
    assumed |= {} if maps.error_factor is None or state.gamma or state.sd else {"initial.prior.sd": typical}
    listed = ", ".join(f"{key} = {value:.3g}" for key, value in assumed.items())
    return (
        assumed,
        signal,
        [f"The case leaves some sizes out, so the design assumes {listed}."] * bool(assumed),
    )


def _choose(site: Site, maps: Maps, learned: LearnedError | None, scene: Any) -> Layout:
    case, design = site.case, site.case.design
    assert design is not None
    sizes, signal, assumed = assumptions(site, maps)
    noise = (
        sparse.eye_array(len(signal), format="csr")
        * (case.readings.noise_sd or sizes["readings.noise_sd"]) ** 2
    )
    expected = Observations(
        site.rows.site, maps.time, signal + maps.offset, signal < 0, noise, True, 0 * signal
    )
    filled = sizes | {"inference.discrepancy": bool(maps.variants), "readings.relative_noise": None}
    form = formulate(replace(site, case=case.nominal().replace(filled)), maps, expected, learned)
    problem = expected_problem(form, signal)
    placement = place(
        problem.forward,
        problem.error_prior.factor,
        site.rows.site,
        problem.prior,
        1.0,
        fixed=range(site.placed),
        count=design.count,
        budget=design.budget,
        cost=site.sites.cost,
        criterion=design.criterion,
        totals=np.kron(np.diag(form.total_factors), trapezoid_weights(maps.nodes)),
    )
    chosen, offered = (
        in_degrees(site, _table(site.sites.take(np.array(placement.sites, dtype=int)))),
        _table(site.sites.take(np.arange(site.placed, len(site.sites)))),
    )
    return Layout(
        case.title,
        CRITERIA[design.criterion],
        chosen,
        np.array(placement.values),
        offered,
        scene,
        [*assumed, *site.warnings],
        list(site.notes),
    )


def _table(sites: Sites) -> pd.DataFrame:
    columns = dict(zip(AXES, sites.start.T, strict=False))
    if (sites.start != sites.end).any():
        columns |= {f"{axis}2": values for axis, values in zip(AXES, sites.end.T, strict=False)}
    if sites.screened.any():
        columns |= {
            key: np.where(sites.screened, columns[own], np.nan)
            for key, own in (("top", "z"), ("bottom", "z2"))
        }
    return pd.DataFrame({"sensor": sites.names, **columns, "cost": sites.cost})
