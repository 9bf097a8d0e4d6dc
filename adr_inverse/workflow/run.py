"""Infer the sources, and whatever else the case leaves unknown."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..bayes import Gaussian
from ..bayes.selection import Fit
from ..case import Case
from ..maps import Maps
from ..parallel import Team
from ..progress import stage
from ..results import Results
from ..site import Site
from .assessment import Inference, assess
from .fields import plume_fields, scene_of, with_initial_state
from .formulation import ERROR_TOLERANCE, Columns, formulate, leading_error
from .inference import WITHOUT_ERROR, Answer, Exploration, Rules, answer, explore_scales, for_method
from .job import checked_site, dense_work, job
from .model import Model, error_shape
from .observations import Observations, mesh_error_of, observe, stencil_weights
from .output import RUN_FILES, Folder, Output
from .reference import LearnedError, learn, reference_site
from .stencils import spacing_advice
from .uncertain import MOST_ERROR_DIRECTIONS, Physics, case_at, maps_solver


def run(
    case: Case | str | os.PathLike[str], out: Folder = None, *, maps: Maps | None = None, comm: Any = None
) -> Results:
    """Run a case, and write its files if `out` names a folder. Your own `maps` can stand in for the PDE."""
    with job(comm) as team:
        site = checked_site(case, "run", team, maps)
        output = Output(out, RUN_FILES, site.files, team)
        results = (
            _run_on_maps(site, team)
            if site.maps is not None
            else run_site(site, team, with_fields=out is not None)
        )
        output.write(lambda folder: _report().write_results(results, folder))
        return results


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


def _report() -> Any:
    from ..report import files

    return files


def _run_on_maps(site: Site, team: Team) -> Results:
    maps, case = site.maps, site.case
    assert maps is not None
    if (
        maps.error_shape
        and (case.initial.prior.length or case.initial.prior.gamma or "gamma" in maps.error_shape)
        and maps.error_shape != error_shape(case)
    ):
        raise case.refuse(
            "initial.prior",
            f"the maps were exported for {maps.error_shape}. State the same, or export them again.",
        )
    if site.measured is None and site.truth() is None:
        raise case.refuse("readings.path", "is missing. Give it, or a truth for each source of the maps.")
    state = case.initial.truth if isinstance(case.initial.truth, float) else 0.0
    observations = observe(
        site, None if site.measured else maps, state * (maps.background if maps.level is None else maps.level)
    )
    return team.first(lambda: assess(infer(site, maps, observations), None))


def run_site(site: Site, team: Team, with_fields: bool) -> Results:
    case, uncertain = site.case, bool(site.case.uncertain())
    reference = reference_site(site, "run", team) if case.model_error else None
    model = Model(replace(site, case=case.nominal()), team)
    maps = model.maps(with_fields and not uncertain)
    source = reference or site
    true = (
        model if source is site and not uncertain else Model(replace(source, case=source.case.true()), team)
    )
    true_error = (
        true.true_error()["readings"]
        if site.measured is None or "best" in case.inference.methods
        else np.zeros(len(site.rows))
    )
    observations = observe(
        site,
        None if site.measured else true.maps(with_fields and true is model, with_error=False),
        true_error,
    )
    mesh_error, notes = None if reference or site.stencil else mesh_error_of(model, maps), []
    if site.stencil:
        weights, centres = stencil_weights(model)
        maps, observations = maps.combined(weights, centres), observations.combined(weights)
        ideal = model.varied(model.case.replace({"sensors.operator": "pde"})).maps().take(centres)
    learned = learn(site, reference, team) if reference else None
    serial = Model(model.site, team.alone()) if team.size > 1 else model

    def plan(solve_maps: Callable[[Sequence[Array]], list[Maps | None]]) -> tuple[Results, dict[str, Any]]:
        with stage("Inferring"), dense_work(team, maps):
            inference = infer(site, maps, observations, learned, mesh_error, serial, solve_maps)
            if site.stencil:
                notes.append(spacing_advice(site.stencil, inference.joint.exploration.fit, maps, ideal))
            results = assess(inference, mesh_error, notes)
            return results, inference.for_fields()

    results, beliefs = team.lead(plan, maps_solver(site, serial))
    if uncertain:
        model = model.varied(case_at(case, beliefs["scores"]))
    if case.initial.infer:
        results = with_initial_state(results, model, *beliefs["initial"])
    shares = model.sources(with_fields)["inside"]
    outside = [
        f"Only {share:.0%} of the footprint of '{name}' lies in the domain, so only that share of "
        "its total was released into it."
        for name, share in zip(site.unknown_sources, shares, strict=True)
        if share < 0.98
    ]
    scene = scene_of(model)
    fields = team.first(lambda: plume_fields(model, beliefs["histories"])) if with_fields else None
    return replace(results, scene=team.share(scene), fields=fields, warnings=results.warnings + outside)


def infer(
    site: Site,
    maps: Maps,
    observations: Observations,
    learned: LearnedError | None = None,
    mesh_error: Array | None = None,
    serial: Model | None = None,
    solve_maps: Any = None,
) -> Inference:
    """Each of the case's methods, and the joint posterior on which the diagnostics rest."""
    case, rng = site.case, np.random.default_rng([site.case.inference.seed, 5])
    stated = case.initial.prior.sd or case.initial.prior.gamma
    if maps.error_factor is not None and not case.initial.infer and (case.uncertain() or not stated):
        limits = (1e-4, MOST_ERROR_DIRECTIONS) if case.uncertain() else (ERROR_TOLERANCE, None)
        maps = replace(maps, error_factor=leading_error(maps.error_factor, *limits))
    correct = learned.correct if learned else lambda maps: maps
    columns = Columns(case, len(observations.values), np.zeros((len(maps.time), 0)))

    def formulated(columns: Columns) -> Any:
        return formulate(
            columns, correct(maps), observations.values, observations.covariance, observations.noise_stated
        )

    if learned:
        first = explore_scales(formulated(columns), Rules(False), rng).fit
        histories: Gaussian = first.hierarchy.problem(first.scores).prior
        columns = replace(columns, learned=learned.factor(histories, rng))
    hierarchy, explore = formulated(columns), explore_scales
    carried = bool(case.inference.discrepancy and (hierarchy.unknowns or case.uncertain()))
    if mesh_error is not None and carried:
        # Even far below the noise, the mesh's error is systematic and so can bias a total.
        fitted = Fit.of(hierarchy).posterior.mean[: maps.source_map.shape[1]]
        columns = replace(columns, learned=(mesh_error @ np.r_[fitted, 1])[:, None])
        hierarchy = formulated(columns)
    if case.uncertain():
        assert serial is not None
        explore = Physics(
            site, columns, maps, correct, serial, solve_maps, carried and mesh_error is not None
        ).explore
    explorations: dict[str, Exploration] = {}
    answers: dict[str, Answer] = {}
    nonnegative = tuple(
        name for name, source in case.sources.items() if source.nonnegative and name in maps.sources
    )
    for method in dict.fromkeys(("marginal", *case.inference.methods)):
        family = method if method in WITHOUT_ERROR else "marginal"
        if family not in explorations:
            variant = for_method(hierarchy, method, observations.true_error)
            explorations[family] = explore(
                variant,
                Rules(case.inference.discrepancy and family == "marginal", nonnegative),
                np.random.default_rng([case.inference.seed, 6]),
            )
        answers[method] = (
            answers["marginal"]
            if method == "joint"
            else answer(case, explorations[family], method, np.random.default_rng([case.inference.seed, 7]))
        )
    return Inference(
        site,
        columns,
        maps,
        observations,
        {method: answers[method] for method in case.inference.methods},
        answers["marginal"],
    )
