"""Choose where to put sensors."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..bayes import Gaussian, matern
from ..case import Case
from ..case.inputs import AXES, Sites
from ..design import place
from ..maps import Maps
from ..progress import stage
from ..results import Layout
from ..site import Site
from .fields import scene_of
from .formulation import estimates_background, leading_error
from .job import checked_site, job
from .model import Model
from .output import Folder, Output
from .reference import LearnedError, learn, reference_site
from .summaries import totals_matrix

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
            learned = learn(replace(site, case=site.case.nominal()), reference, team)
        model = Model(replace(site, case=site.case.nominal()), team)
        maps, scene = model.maps(), scene_of(model)
        with stage("Choosing the sites"):
            layout = team.first(lambda: _choose(site, maps, learned, scene))

        def write(folder: Any) -> None:
            from ..report.files import write_layout

            write_layout(layout, folder)

        output.write(write)
        return layout


def assumptions(
    site: Site, maps: Maps, learned: LearnedError | None
) -> tuple[Gaussian, Array, float, list[str]]:
    """The histories' prior, the error factor and the noise. With no readings, what is left out is assumed."""
    case, span, assumed = site.case, float(np.ptp(maps.nodes)), []
    stated = [case.sources[name].prior for name in maps.sources]
    prior = Gaussian.independent(
        *(matern(maps.nodes, each.mean or 0.0, each.sd or 1.0, each.length or span / 10) for each in stated)
    )
    assumed += [
        f"an sd of 1 for '{name}'" for name, each in zip(maps.sources, stated, strict=True) if not each.sd
    ]
    assumed += [
        f"a length of {span / 10:.3g} for '{name}'"
        for name, each in zip(maps.sources, stated, strict=True)
        if not each.length
    ]
    signal = float(np.quantile(np.linalg.norm(maps.source_map @ prior.factor, axis=1), 0.9)) or 1.0
    noise = case.readings.noise_sd or ASSUMED_NOISE * signal
    assumed += [] if case.readings.noise_sd else [f"a noise sd of {noise:.3g}"]
    state, errors = case.initial.prior, [np.zeros((len(maps.time), 0))]
    if maps.error_factor is not None:
        scale = 1.0 if state.gamma else state.sd or signal
        errors.append(scale * maps.error_factor)
        assumed += [] if state.gamma or state.sd else [f"an sd of {scale:.3g} for the initial state"]
    if learned:
        errors.append(learned.factor(prior, np.random.default_rng([case.inference.seed, 5])))
    error = leading_error(np.hstack(errors), 1e-6)
    if estimates_background(case):
        error = np.column_stack([error, 100 * signal * maps.background])
    return (
        prior,
        error,
        noise,
        [f"The case leaves some sizes out, so the design assumes {', '.join(assumed)}."] * bool(assumed),
    )


def _choose(site: Site, maps: Maps, learned: LearnedError | None, scene: Any) -> Layout:
    case, design = site.case, site.case.design
    assert design is not None
    maps = learned.correct(maps) if learned else maps
    prior, error, noise, assumed = assumptions(site, maps, learned)
    placement = place(
        maps.source_map,
        error,
        site.rows.site,
        prior,
        noise,
        fixed=range(site.placed),
        count=design.count,
        budget=design.budget,
        cost=site.sites.cost,
        criterion=design.criterion,
        totals=totals_matrix(maps.nodes, len(maps.sources)),
    )
    chosen, offered = (
        _table(site.sites.take(np.array(placement.sites, dtype=int))),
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
    return pd.DataFrame({"sensor": sites.names, **columns, "cost": sites.cost})
