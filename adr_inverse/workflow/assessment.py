"""Turn posteriors into results: tables, findings and provenance."""

import contextlib
import platform
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd

from .. import __version__
from ..arrays import Array
from ..inference.posterior import Fit, Posterior
from ..results import Results
from ..site import Site
from . import summaries
from .diagnostics import Findings
from .output import digest
from .places import with_places
from .setting import Setting


def assess(site: Site, setting: Setting, posteriors: dict[str, Posterior]) -> Results:
    form, first = setting.form, next(iter(posteriors.values()))
    fit, names = first.fit, form.maps.sources
    assert fit is not None
    tables = {method: summaries.history_tables(site, form, method, own) for method, own in posteriors.items()}
    methods = [
        {"method": method, "log_evidence": own.log_evidence, **summaries.accuracy(tables[method][0])}
        for method, own in posteriors.items()
    ]
    sources, totals = (pd.concat(part, ignore_index=True) for part in zip(*tables.values(), strict=True))
    numbers = {
        key: np.vectorize(prior.at)(first.numbers[..., at])
        for at, (key, prior) in enumerate(site.case.uncertain().items())
    }
    rates, timing = summaries.release_tables(form, site.clock.nodes, first)
    found = Findings(site, form, first, fit)
    mixing = found.convergence(numbers)
    parameters = summaries.keyed_table({key: draws[..., None] for key, draws in numbers.items()})
    found.residuals()
    found.sources(next(iter(tables.values()))[0])
    found.wander()
    found.search()
    found.model_error(setting.ideal)
    projection = posteriors["projected"].projection if "projected" in posteriors else None
    histories = np.split(first.histories, max(len(names), 1), axis=2)
    visible = np.where(form.seen, 1.0, np.nan)
    results = Results(
        title=site.case.title,
        clock=site.clock,
        sources=sources,
        totals=totals,
        rates=rates,
        timing=timing,
        methods=pd.DataFrame(methods),
        parameters=parameters.assign(r_hat=mixing.r_hat, ess=mixing.ess),
        estimates=summaries.keyed_table(fit.estimates),
        fit=found.table,
        sensors=found.sensors,
        outliers=found.outliers,
        trade_off=found.projection(projection) if projection else None,
        unconstrained=found.unconstrained,
        warnings=[*found.warnings, *site.warnings],
        notes=[*found.notes, *site.notes],
        samples={name: own * seen for name, own, seen in zip(names, histories, visible, strict=False)},
        total_samples=dict(zip(names, np.moveaxis(first.totals * visible, 2, 0), strict=True)),
        parameter_samples=numbers,
        provenance=provenance(site),
        diagnostics=found.figures | {"dropped_readings": site.measured.dropped if site.measured else 0},
        predictions=summaries.prediction_table(site, fit) if site.predicted else None,
        spectrum=_spectrum(fit) if site.case.initial.infer else None,
    )
    return with_places(results, site, form, first.search)


def _spectrum(fit: Fit) -> Array:
    seen = fit.linear.whiten(fit.linear.error.factor[:, fit.linear.baseline.shape[1] - 1 :])
    values = np.linalg.eigvalsh(seen.T @ seen)[::-1]
    return values[values > 1e-12 * values.max(initial=0)]


def provenance(site: Site) -> dict[str, Any]:
    versions = {"adr_inverse": __version__, "python": platform.python_version()}
    for package in ("numpy", "scipy", "fenics-dolfinx", "petsc4py"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    hashes = {}
    for path in site.files:
        hashes[path.name if path.name not in hashes else f"{path.parent.name}/{path.name}"] = digest(path)
    return {"seed": site.case.inference.seed, "versions": versions, "input_hashes": hashes}
