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
from ..design.detection import place_to_detect
from ..design.placement import Placement
from ..inference.errors import estimates_background, stated_in_full, transport_errors
from ..inference.exact import expected_problem
from ..inference.formulation import Formulation
from ..inference.observations import Observations
from ..inference.survey import grid
from ..maps import Maps
from ..progress import stage
from ..results import Layout, Scene
from ..site import Site
from .air import AirModel, model_of
from .fields import scene_of
from .job import checked_site, job
from .labels import in_degrees
from .model import Model
from .output import Folder, Output
from .physics import Roaming
from .places import cell_table
from .reference import LearnedError, learn, reference_site
from .setting import formulate

CRITERIA = {
    "a": "mean posterior variance of the histories",
    "d": "log determinant of the posterior covariance, relative to the prior's",
    "total": "posterior variance of the totals",
    "divergence": "expected divergence from the best posterior",
    "detection": "root mean square, over the search's box, of the smallest leak that shows",
}
DETECTION_CELLS = 400
ASSUMED_NOISE = 0.02  # of a well-placed sensor's signal


def place_sensors(case: Case | str | os.PathLike[str], out: Folder = None, *, comm: Any = None) -> Layout:
    """Choose among the case's candidate sites, with the model error marginalised."""
    with job(comm) as team:
        site = checked_site(case, "design", team)
        output = Output(out, ("sensors.csv", "report.html"), site.files, team)
        model = model_of(site, team)
        choice = _to_detect if site.case.design_criterion == "detection" else _to_infer
        layout = choice(site, model)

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


def _to_infer(site: Site, model: Model) -> Layout:
    case, team, learned = site.case, model.team, None
    if case.model_error or case.uncertain():
        # No readings are at hand to narrow an uncertain number, so its whole prior is model error.
        reference = reference_site(site, "design", team) if case.model_error else site
        learned = learn(site.nominal(), reference, team)
    maps, scene = model.maps(), scene_of(model)
    if (
        errors := transport_errors(
            model.case, stated_in_full(model.case, maps.sources, maps.level is not None)
        )
    ) and not site.weather:
        maps = replace(maps, variants={name: model.variant(name) for name in ("faster", "wider")})
    with stage("Choosing the sites"):
        return _layout(site, scene, *team.first(lambda: _choose(site, model, maps, learned, bool(errors))))


def _to_detect(site: Site, model: Model) -> Layout:
    """A leak is constant while the search is `on`. Each sensor's own level is unknown, so only its readings'
    changes count."""
    case, design, maps = model.case, model.case.design, model.maps(with_error=False)
    assert design is not None
    if not isinstance(model, AirModel):
        maps = Roaming(model.site, model).completed(model, maps, [])
    scene, form = scene_of(model), _expecting(model.site, model, maps, np.ones(len(maps.time)), 1.0, None)
    frame, places = form.responses().frame(np.zeros(form.responses().dimension)), form.places
    assert frame is not None and places.on is not None
    slot, counts = places.slots[0], np.bincount(site.rows.site, minlength=len(site.sites)).clip(1)

    def information(centre: Array) -> Array:
        view = frame.view(slot, centre)
        own = view.times(np.c_[places.on])[:, 0] if view else np.full(len(maps.time), np.nan)
        sums, squares = (np.bincount(site.rows.site, each, len(counts)) for each in (own, own**2))
        return squares - sums**2 / counts * estimates_background(case)

    with stage("Choosing the sites"):
        cells = grid(places.of[slot], DETECTION_CELLS)[2]
        found = np.array(model.team.spread(information, list(cells))).clip(0)
        cells, found = cells[inside := ~np.isnan(found[:, 0])], found[inside]
        if not found.any():
            raise case.refuse("search.box", "no site sees any place in it. Check the positions and the flow.")
        noise = case.readings.noise_sd or ASSUMED_NOISE * float(np.quantile(np.sqrt(found / counts), 0.9))
        given = found.T / noise**2, range(site.placed), design.count, design.budget, site.sites.cost
        placement, smallest = model.team.first(lambda: place_to_detect(*given))
    assumed = [
        f"The case gives no readings.noise_sd, so the design assumes {noise:.3g}, and the leaks scale with "
        "it."
    ]
    layout = _layout(site, scene, placement, assumed * (not case.readings.noise_sd))
    return replace(layout, search_map=cell_table(cells).assign(smallest_rate=smallest))


def _expecting(
    site: Site, model: Model, maps: Maps, signal: Array, noise_sd: float, learned: LearnedError | None
) -> Formulation:
    noise = sparse.eye_array(len(signal), format="csr") * noise_sd**2
    expected = Observations(
        site.rows.site, maps.time, signal + maps.offset, signal < 0, noise, True, 0 * signal
    )
    form = formulate(site, maps, expected, learned)
    return replace(form, plumes=model.plumes) if isinstance(model, AirModel) else form


def _choose(
    site: Site, model: Model, maps: Maps, learned: LearnedError | None, with_errors: bool
) -> tuple[Placement, list[str]]:
    case, design = site.case, site.case.design
    assert design is not None
    sizes, signal, assumed = assumptions(site, maps)
    filled = sizes | {"inference.discrepancy": with_errors, "readings.relative_noise": None, "search": None}
    site = replace(site, case=case.nominal().replace(filled))
    form = _expecting(site, model, maps, signal, site.case.readings.noise_sd or 1.0, learned)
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
        criterion=case.design_criterion,
        totals=np.kron(np.diag(form.total_factors), trapezoid_weights(maps.nodes)),
    )
    return placement, assumed


def _layout(site: Site, scene: Scene, placement: Placement, assumed: list[str]) -> Layout:
    chosen, offered = (
        in_degrees(site, _table(site.sites.take(np.array(placement.sites, dtype=int)))),
        _table(site.sites.take(np.arange(site.placed, len(site.sites)))),
    )
    criterion = site.case.design_criterion
    unit = criterion == "detection" and scene.units.get("rate")
    return Layout(
        site.case.title,
        CRITERIA[criterion] + f", in {unit}" * bool(unit),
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
