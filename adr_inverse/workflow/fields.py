"""The site and its fields, for the report and for ParaView."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array, Factored
from ..bayes import Gaussian
from ..bayes.gaussian import compress
from ..case.inputs import AXES
from ..inference.posterior import Posterior
from ..maps import unpack
from ..progress import stage
from ..results import Fields, Results, Scene
from ..site import Site
from ..site.plausibility import source_points
from .labels import labels_of
from .masses import counted_histories, inlet_masses, mass_budget
from .model import Model


def scene_of(model: Model) -> Scene:
    site, mesh = model.site, model.site.mesh
    sources = {
        name: own
        for name, source in model.case.sources.items()
        if (own := source_points(mesh, source)) is not None
    }
    sensors = site.sites.take(np.arange(site.placed))
    return Scene(mesh, model.flow_fields["velocity"], sensors, sources, labels_of(site.case))


def combine(blocks: list[Factored], times: int, weights: Array, vertices: int) -> Array:
    """The root sum of squares of the k fields that `weights`, (columns, k), mix; for k = 1 the field."""
    result = np.zeros((times, vertices))
    for snapshot in range(times):
        parts = [(block, block.rows // len(weights) == snapshot) for block in blocks]
        parts = [(block, rows) for block, rows in parts if rows.any()]
        if not parts:
            continue
        mixed = np.hstack(
            [weights[block.rows[rows] % len(weights)].T @ block.coefficients[rows] for block, rows in parts]
        )
        mixed = compress(mixed)
        pieces = np.split(mixed, np.cumsum([len(block.basis) for block, _ in parts])[:-1], axis=1)
        for start in range(0, vertices, 50_000):
            values: Any = sum(
                piece @ block.basis[:, start : start + 50_000]
                for piece, (block, _) in zip(pieces, parts, strict=True)
            )
            result[snapshot, start : start + 50_000] = (
                np.linalg.norm(values, axis=0) if weights.shape[1] > 1 else values[0]
            )
    return result


def source_fields(model: Model, histories: Array, known: float) -> Array:
    """The fields of the `histories`, (nodes, k), plus `known` times that of the known inputs."""
    stored = model.sources(with_fields=True)
    weights = np.pad(
        histories, ((0, stored["readings"].shape[1] - len(histories)), (0, 0)), constant_values=known
    )
    return combine(unpack("fields", stored), len(model.snapshots), weights, len(model.site.mesh.points))


def plume_fields(model: Model, histories: Gaussian) -> Fields:
    """What the unknown sources add to the concentration, with its sd."""
    changing = {}
    if histories.size:
        changing = {
            "plume": source_fields(model, histories.mean[:, None], 0),
            "plume_sd": source_fields(model, histories.factor, 0),
        }
    return Fields(model.snapshots if changing else model.snapshots[:1], changing, model.flow_fields)


def with_site(results: Results, site: Site, model: Model, posterior: Posterior, with_fields: bool) -> Results:
    """The `results` with what only the PDE can add, at the draw of the numbers that is nearest their
    median."""
    scores = np.zeros(0)
    if site.case.uncertain():
        draws = np.concatenate(list(posterior.numbers))
        scores = draws[np.abs(draws - np.median(draws, axis=0)).sum(1).argmin()]
        model = model.varied(site.case.at(scores))
    if posterior.fit and posterior.fit.start:
        results = _with_initial_state(results, model, posterior.fit.start, posterior.fit.field_sd)
    outside = [
        f"Only {share:.0%} of the footprint of '{name}' lies in the domain, so only that share of "
        "its total was released into it."
        for name, share in zip(site.unknown_sources, model.sources(True)["inside"], strict=True)
        if share < 0.98
    ]
    scene = model.team.share(scene_of(model))
    fields = model.team.first(lambda: plume_fields(model, posterior.moments())) if with_fields else None
    histories = counted_histories(site, posterior)
    return replace(
        results,
        scene=scene,
        fields=fields,
        mass_budget=mass_budget(model, histories.mean(0)),
        masses=inlet_masses(site, model, posterior, scores),
        warnings=results.warnings + outside,
    )


def _with_initial_state(results: Results, model: Model, belief: Gaussian, scale: float) -> Results:
    """`belief` is the posterior of the state's level, followed by its fluctuation's coefficients."""
    from ..assembly.initial_state import posterior_field

    problem, seen = model.problem, model.seen_field
    with stage("Computing the initial state's posterior"):
        block = posterior_field(problem.prior, seen, belief, scale, model.case.inference.seed)
    points = problem.space.points[: problem.space.size].T
    values = model.team.share(problem.space.gather(np.vstack([points, block])))
    columns = [*AXES[: len(points)], "mean", "sd", "prior_sd"]
    return replace(
        results,
        initial=pd.DataFrame(dict(zip(columns, values, strict=False))),
        initial_samples=values[len(columns) :],
    )
