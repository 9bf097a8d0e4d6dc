"""Infer the sources, and whatever else the case leaves unknown."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..case import Case
from ..inference.infer import infer
from ..inference.joining import joined
from ..inference.stretches import infer_stretches
from ..maps import Maps
from ..parallel import Team
from ..results import Results
from ..site import Site
from .air import model_of, with_wind
from .assessment import assess
from .costs import Costs
from .fields import scene_of, with_site
from .job import checked_site, dense_work, job
from .labels import labelled
from .model import Model
from .output import RUN_FILES, Folder, Output
from .plan import Passage, Plan, in_stated_steps, needs_plan
from .setting import Setting
from .stretches import stretches_of


def run(
    case: Case | str | os.PathLike[str], out: Folder = None, *, maps: Maps | None = None, comm: Any = None
) -> Results:
    """Run a case, and write its files if `out` names a folder. Your own `maps` can stand in for the PDE."""
    with job(comm) as team:
        site = checked_site(case, "run", team, maps)
        wanted = {
            "predictions": site.predicted,
            "initial": site.case.initial.infer,
            "location": site.case.uncertain_places() or site.case.search,
            "search": site.case.search,
        }
        output = Output(
            out, RUN_FILES, site.files, team, [f"{name}.csv" for name in wanted if not wanted[name]]
        )
        results = run_site(site, team, with_fields=out is not None)

        def write(folder: Any) -> None:
            from ..report.files import write_results

            write_results(results, folder)

        output.write(write)
        return results


def run_site(site: Site, team: Team, with_fields: bool) -> Results:
    given, model, plan = site, model_of(site, team) if site.maps is None else None, None
    if model and needs_plan(site):
        site, plan = _planned(site, model)
        model = model.on(site)
    if model and plan and plan.core:
        form, stretches = stretches_of(site, model, plan)
        found = infer_stretches(stretches, team)
        setting, posteriors = Setting(form), joined(form, site.clock.nodes, stretches, found)
        model = model.on(replace(site, rows=site.rows.take(slice(1))))  # only its fields are still needed
    else:
        setting = Setting.of(site, model) if model else Setting.of_maps(site)
        with dense_work(team, setting.form.maps, setting.form.is_gaussian):
            form, posteriors = infer(setting.form, setting.physics, team)
    with dense_work(team, form.maps, form.is_gaussian):
        results = team.first(lambda: assess(site, replace(setting, form=form), posteriors))
    if model and site.weather:
        results = with_wind(replace(results, scene=scene_of(model)), site)
    elif model:
        results = with_site(results, site, model, next(iter(posteriors.values())), with_fields)
    return labelled(in_stated_steps(results, given), site, setting.form.maps)


def _planned(site: Site, model: Model) -> tuple[Site, Plan]:
    passage = Passage.of(model)
    plan = Plan.of(site, passage)

    def applied() -> Site:
        Costs.of(site, "run", plan).require(site)
        return plan.applied(site, passage)

    return model.team.first(applied), plan


def predict(
    case: Case | str | os.PathLike[str], points: Any, times: Any, *, comm: Any = None
) -> pd.DataFrame:
    """The concentration with its 95% band at `points` (an array, or a table like the sensors') and
    `times`."""
    places = np.asarray(points, dtype=float) if isinstance(points, list | tuple) else points
    predictions = run(
        Case.load(case).replace({"predictions": {"path": places, "times": times}}), comm=comm
    ).predictions
    assert predictions is not None
    return predictions
