"""The paper's study: a packaged case, run under both operators at both noise levels."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .. import bayes
from ..case import Case
from ..parallel import Team
from ..progress import stage
from ..results import Results, Study
from ..site import Site, prepare
from .job import job
from .model import Model
from .new import EXAMPLES
from .output import Folder, Output
from .run import run_site
from .simulate import simulate_site
from .summaries import accuracy

OPERATORS = {"basic": "point", "pde": "pde"}
NOISE_LEVELS = (0.1, 0.02)
WINDOW = (0.1, 0.9)  # the times of the readings
PAPER = {
    "basic": (52.18, 56.63, 68.53),
    "pde": (0.0, 2e-6, 3.86e-3),
}  # least, median and largest reading, section 4.2
BOUNDS = {
    "approximate": "Proposition 2.3",
    "enhanced": "Proposition 2.5",
    "joint": "Proposition 2.10",
    "marginal": "Proposition 2.10",
}
_RUNS = [f"{operator}-{level}" for operator in OPERATORS for level in NOISE_LEVELS]
_FILES = [*_RUNS, "index.html", "signals.csv", "posteriors.csv", "operators.csv"] + [
    f"figure-{n}.{kind}" for n in range(1, 8) for kind in ("png", "pdf")
]


def study(out: Folder = None, *, comm: Any = None) -> Study:
    """Run the study, and write its figures, tables and four run folders if `out` names a folder."""
    with job(comm) as team:
        output = Output(out, _FILES, (), team)
        case = Case.load(EXAMPLES / "study")

        def site_with(changes: dict[str, Any]) -> Site:
            return prepare(case.replace(changes), "run", team)

        runs, rows = {}, []
        for operator, key in OPERATORS.items():
            for level in NOISE_LEVELS:
                site, name = (
                    site_with({"sensors.operator": key, "readings.relative_noise": level}),
                    f"{operator}-{level}",
                )
                with stage(f"The {operator} operator at noise {level}"):
                    runs[name] = replace(run_site(site, team, with_fields=out is not None), title=name)
                rows += [
                    {"operator": operator, "noise": level} | row
                    for row in _against_the_best(site, runs[name], team)
                ]
        states = [
            simulate_site(site_with({"inference.seed": case.inference.seed + shift}), team).fields
            for shift in (1, 0)
        ]
        with stage("Comparing operators at one sensor noise"):
            histories = _at_equal_noise(site_with, runs, team)
        compared = [
            {"operator": name} | accuracy(own) | {"band_width": (own["upper"] - own["lower"]).mean()}
            for name, own in _observed(histories).groupby("operator", sort=False)
        ]
        prior = case.sources["amplitude"].prior
        result = Study(
            runs,
            [own for own in states if own],
            (prior.mean or 0, prior.sd or 0),
            _signals(site_with({}), team),
            pd.DataFrame(rows),
            pd.DataFrame(compared),
            histories,
        )

        def write(folder: Any) -> None:
            from ..report.files import write_study

            write_study(result, folder)

        output.write(write)
        return result


def _observed(histories: pd.DataFrame) -> pd.DataFrame:
    return histories[histories["time"].between(WINDOW[0] - 1e-9, WINDOW[1] + 1e-9)]


def _against_the_best(site: Site, results: Results, team: Team) -> list[dict[str, Any]]:
    model, stated = Model(site, team), site.case.sources["amplitude"].prior
    maps, true_error = model.maps(), model.true_error()["readings"]
    assert stated.mean and stated.sd and stated.length and site.case.initial.prior.mean
    error = (
        None
        if maps.level is None or maps.error_factor is None
        else bayes.Gaussian(site.case.initial.prior.mean * maps.level, maps.error_factor)
    )
    prior = bayes.matern(maps.nodes, stated.mean, stated.sd, stated.length)
    problem = bayes.Problem(
        maps.source_map,
        results.fit["value"].to_numpy(),
        prior,
        results.fit["sd"].to_numpy(),
        error,
        true_error,
    )
    bounds, best = bayes.bounds(problem, np.random.default_rng(0), samples=200), bayes.best(problem)
    rows = []
    for method, own in _observed(results.sources).groupby("method", sort=False):
        posterior = getattr(bayes, str(method))(problem)
        divergence = bayes.kullback_leibler(posterior.unknowns if method == "joint" else posterior, best)
        bound = bounds[BOUNDS[str(method)]].log_bound / np.log(10) if method in BOUNDS else np.nan
        rows.append({"method": method} | accuracy(own) | {"divergence": divergence, "log10_bound": bound})
    return rows


def _at_equal_noise(site_with: Any, runs: dict[str, Results], team: Team) -> pd.DataFrame:
    """The operators that real sensors can give, all at the basic operator's noise, beside the paper's
    ideal one."""
    noise = {
        "readings.relative_noise": None,
        "readings.noise_sd": float(runs["basic-0.02"].fit["sd"].iloc[0]),
    }
    point = run_site(
        site_with(noise | {"inference.methods": ["approximate", "marginal", "projected"]}), team, False
    ).sources
    stencil = run_site(
        site_with(noise | {"inference.methods": ["marginal"], "sensors.operator": "stencil"}), team, False
    ).sources
    ideal = runs["pde-0.02"].sources
    chosen = {
        "point, error ignored": point[point["method"] == "approximate"],
        "point, error marginalised": point[point["method"] == "marginal"],
        "projected": point[point["method"] == "projected"],
        "stencil": stencil,
        "PDE (idealised noise)": ideal[ideal["method"] == "approximate"],
    }
    return pd.concat(
        [
            table[["time", "mean", "lower", "upper", "truth"]].assign(operator=name)
            for name, table in chosen.items()
        ],
        ignore_index=True,
    )


def _signals(site: Site, team: Team) -> pd.DataFrame:
    """Our signals beside the paper's. The PDE operator's come from solving (4.7) in full, on the paper's
    row scale."""
    from ..assembly.pde_operator import on_solution

    model, truth = Model(site, team), site.tables["sources.amplitude.truth"]
    state = model.problem.state("truth")
    with stage("Solving the space-time system in full"):
        whole, error = on_solution(
            model.problem, np.array([state, state]), np.array([truth, 0 * truth]), divide=False
        )
    signals = {"basic": model.maps().source_map @ truth + model.true_error()["readings"], "pde": whole}
    rows = [
        (
            f"{'basic' if operator == 'basic' else 'PDE'} operator, {name} reading",
            np.quantile(signal, share),
            published,
        )
        for operator, signal in signals.items()
        for name, share, published in zip(
            ("least", "median", "largest"), (0, 0.5, 1), PAPER[operator], strict=True
        )
    ]
    rows += [
        ("PDE operator on the model error, largest", np.abs(error).max(), 0.0),
        ("mesh vertices", len(site.mesh.points), 159),
    ]
    return pd.DataFrame(rows, columns=["quantity", "ours", "paper"])
