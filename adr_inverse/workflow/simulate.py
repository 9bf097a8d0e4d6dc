"""Make readings and fields from a case's true values."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..case import Case
from ..maps import unpack
from ..parallel import Team
from ..results import Fields, Simulation
from ..site import Site
from .air import model_of
from .fields import combine, scene_of, source_fields
from .job import checked_site, job
from .labels import labels_of
from .masses import mass_budget
from .output import Folder, Output
from .setting import observe


def simulate(case: Case | str | os.PathLike[str], out: Folder = None, *, comm: Any = None) -> Simulation:
    """Solve forward from the `truth` values. Noise is added only if the case states its size."""
    with job(comm) as team:
        site = checked_site(case, "simulate", team)
        output = Output(
            out,
            ("readings.csv", "stencil.csv", "fields"),
            site.files,
            team,
            ["stencil.csv"] * (not site.stencil) + ["fields"] * bool(site.weather),
        )
        simulation = simulate_site(site, team)

        def write(folder: Any) -> None:
            from ..report.files import write_simulation

            write_simulation(simulation, folder)

        output.write(write)
        return simulation


def simulate_site(site: Site, team: Team) -> Simulation:
    # As known inputs, the true histories take one column each and not one per time node.
    known = {f"sources.{name}.known": site.tables[f"sources.{name}.truth"] for name in site.unknown_sources}
    unsaid = {f"sources.{name}.{key}": None for name in site.unknown_sources for key in ("constant", "on")}
    doses = site.doses | {key: site.doses[key.removesuffix("known") + "truth"] for key in known}
    site = replace(
        site, case=site.case.true().replace(known | unsaid), tables=site.tables | known, doses=doses
    )
    model, vertices = model_of(site, team), len(site.mesh.points)
    maps, state = model.maps(with_fields=True, with_error=False), model.true_error(model.snapshots)
    values = observe(site, maps, state["readings"]).value
    stamps = maps.time - site.case.sensors.after_stamp * maps.window
    readings, stencil = pd.DataFrame({"sensor": maps.sensor, "time": stamps, "value": values}), None
    if site.rows.window.any():
        readings["window"] = maps.window if np.any(site.rows.window != site.case.sensors.window) else np.nan
        readings = readings.dropna(axis="columns")
    if site.stencil:
        weights, centres = model.stencil_weights()
        stencil = readings.iloc[centres].assign(value=weights @ values).reset_index(drop=True)
    if labels := labels_of(site.case):
        readings = readings.assign(
            unit=labels["concentration" if site.stencil else "reading"], time_unit=labels["time"]
        )
        stencil = (
            None if stencil is None else stencil.assign(unit=labels["reading"], time_unit=labels["time"])
        )
    scene = team.share(scene_of(model))
    if site.weather:
        return Simulation(readings, scene, None, list(site.warnings))

    def fields() -> Fields:
        initial = combine(unpack("fields", state), len(model.snapshots), np.ones((1, 1)), vertices)
        return Fields(
            model.snapshots,
            {"concentration": source_fields(model, np.zeros((0, 1)), 1) + initial},
            model.flow_fields,
        )

    budget = mass_budget(model, np.zeros((0, len(site.clock.nodes))))
    return Simulation(readings, scene, team.first(fields), list(site.warnings), stencil, budget)
