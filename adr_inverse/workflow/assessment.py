"""Turn an inference into results: tables, diagnostics and provenance."""

import contextlib
import hashlib
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd

from .. import __version__
from ..arrays import Array
from ..bayes import Gaussian, verdict
from ..maps import Maps
from ..results import Results
from ..site import Site
from . import diagnostics, summaries
from .formulation import Columns, background_term, estimates_background
from .inference import Answer
from .observations import Observations


@dataclass(frozen=True)
class Inference:
    """`answers` are the case's methods. `joint` also holds the model error, whatever those are."""

    site: Site
    columns: Columns
    maps: Maps
    observations: Observations
    answers: dict[str, Answer]
    joint: Answer

    @property
    def first(self) -> Answer:
        return next(iter(self.answers.values()))

    def for_fields(self) -> dict[str, Any]:
        """What the PDE side needs to draw fields: the peak's physical scores, the histories and the
        initial state."""
        fit = self.first.exploration.fit
        found = {
            "scores": fit.scores[: fit.hierarchy.physical],
            "histories": self.first.mixture.moments(slice(self.maps.source_map.shape[1])),
        }
        return found | ({"initial": self._initial_state()} if self.site.case.initial.infer else {})

    def _initial_state(self) -> tuple[Gaussian, float]:
        hierarchy = self.joint.exploration.fit.hierarchy
        terms = {term.name: term for term in hierarchy.nuisance}
        # The background was there at the start too.
        levels = [hierarchy.slice_of(terms[name]).start for name in ("level", "background") if name in terms]
        scores = np.arange(len(hierarchy.columns))[hierarchy.slice_of(terms["fluctuation"])]
        both, stated = (
            self.joint.mixture.moments(np.r_[levels, scores].astype(int)),
            self.site.case.readings.background,
        )
        level = both.mean[: len(levels)].sum() + (stated if isinstance(stated, int | float) else 0)
        belief = Gaussian(
            np.r_[level, both.mean[len(levels) :]],
            np.vstack([both.factor[: len(levels)].sum(0), both.factor[len(levels) :]]),
        )
        return belief, float(
            np.sqrt(
                np.mean([hierarchy.value(terms["fluctuation"].scale, row) ** 2 for row in self.joint.scores])
            )
        )


def assess(inference: Inference, mesh_error: Array | None, more_notes: Sequence[str] = ()) -> Results:
    """`mesh_error` maps the histories, followed by a one, to the readings' discretisation error."""
    site, maps, first, exploration = (
        inference.site,
        inference.maps,
        inference.first,
        inference.joint.exploration,
    )
    case, fit, rng = (
        site.case,
        exploration.fit,
        np.random.default_rng([inference.site.case.inference.seed, 8]),
    )
    count, size = len(inference.observations.values), maps.source_map.shape[1]
    sources, totals, methods = summaries.history_tables(site, inference.answers)
    draws, parameters = summaries.parameter_tables(site, first.exploration, rng)
    warnings, figures = summaries.convergence_findings(
        first, parameters, summaries.totals_matrix(maps.nodes, len(maps.sources))
    )
    if case.initial.known is not None and not estimates_background(case) and maps.background.any():
        warnings += diagnostics.wrong_initial_state(
            exploration.plain, background_term(inference.columns, maps, inference.observations.values)
        )
    table = diagnostics.fit_table(fit, maps.sensor[:count])
    sensors = diagnostics.sensor_table(fit, table)
    more, notes = diagnostics.residual_findings(
        exploration, table, sensors, inference.observations.line, site.clock
    )
    warnings += more
    if site.maps is None and case.sensors.operator == "point" and not case.model_error and size:
        change = None if mesh_error is None else mesh_error[:count] @ np.r_[fit.posterior.mean[:size], 1]
        more, said, figures["discretisation_error"] = diagnostics.discretisation_findings(
            change, table["sd"].to_numpy()
        )
        warnings, notes = warnings + more, notes + said
    for name, history in sources[sources["method"] == next(iter(inference.answers))].groupby("source"):
        warnings += diagnostics.negative_swings(history, str(name), site.clock)
    unconstrained = {term.name: diagnostics.unconstrained_periods(fit, term) for term in fit.hierarchy.wanted}
    for name, periods in unconstrained.items():
        if periods:
            listed = ", ".join(
                diagnostics.when(site.clock, *period) for period in periods[: diagnostics.MOST_LISTED]
            )
            warnings.append(
                f"The readings do not constrain '{name}' from {listed}. There the history, and "
                "its share of the total, follow the prior."
            )
    if size and fit.hierarchy.nuisance and not estimates_background(case):
        notes += verdict(fit.hierarchy.problem(fit.scores)).sentences
    trade_off = None
    if "projected" in inference.answers and (projection := inference.answers["projected"].projection):
        trade_off = pd.DataFrame(projection.trade_off).assign(
            chosen=lambda rows: rows["directions"] == projection.directions
        )
        figures |= {
            "directions_removed": projection.directions,
            "bias_left": projection.bias_left,
            "information_lost": projection.information_lost,
        }
        notes.append(
            f"The projection removes {projection.directions} directions and "
            f"{projection.information_lost:.0%} of the information. The bias left is "
            f"{projection.bias_left:.2g} of the posterior sd."
        )
        warnings += [
            "Nothing useful is left after the projection: the model error can mimic all that the "
            "sources do. Use the marginal method, or other sensors."
        ] * (not projection.useful)
    samples = first.mixture.draw(rng, size)
    return Results(
        title=case.title,
        clock=site.clock,
        sources=sources,
        totals=totals,
        methods=methods,
        parameters=parameters,
        estimates=summaries.estimate_table(inference.joint, rng),
        fit=table,
        sensors=sensors,
        unconstrained=unconstrained,
        warnings=warnings + list(site.warnings),
        notes=[*notes, *more_notes, *site.notes],
        samples=dict(zip(maps.sources, np.split(samples, max(len(maps.sources), 1), axis=2), strict=False)),
        parameter_samples=draws,
        provenance=provenance(site),
        diagnostics=figures | {"dropped_readings": site.measured.dropped if site.measured else 0},
        predictions=summaries.prediction_table(site, inference.joint) if site.predicted else None,
        spectrum=_spectrum(inference) if case.initial.infer else None,
        location=summaries.location_table(site, first.exploration, draws) if draws else None,
        trade_off=trade_off,
    )


def _spectrum(inference: Inference) -> Array:
    fit = inference.joint.exploration.fit
    term = next(term for term in fit.hierarchy.nuisance if term.name == "fluctuation")
    seen = fit.hierarchy.noise(fit.scores).whiten(
        fit.hierarchy.matrix(fit.scores)[: len(inference.observations.values), term.columns]
    )
    values = np.linalg.eigvalsh(seen.T @ seen)[::-1] * fit.hierarchy.value(term.scale, fit.scores) ** 2
    return values[values > 1e-12 * values[0]]


def provenance(site: Site) -> dict[str, Any]:
    versions = {"adr_inverse": __version__, "python": platform.python_version()}
    for package in ("numpy", "scipy", "fenics-dolfinx", "petsc4py"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    hashes = {}
    for path in site.files:
        with path.open("rb") as file:
            hashes[path.name if path.name not in hashes else f"{path.parent.name}/{path.name}"] = (
                hashlib.file_digest(file, "sha256").hexdigest()
            )
    return {"seed": site.case.inference.seed, "versions": versions, "input_hashes": hashes}
