"""The HTML pages: what each template is given, and how numbers are written."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from ..results import Layout, Results, Study
from . import charts, gas, maps
from .canvas import embed, style
from .tables import first_method, of_first_method

MOST_ROWS = 40
MOST_HISTORIES = 24
HEADINGS = {
    "key": "quantity",
    "lower": "2.5%",
    "upper": "97.5%",
    "r_hat": "R-hat",
    "ess": "effective samples",
    "exceedance": "chance above the limit",
    "left_out": "error when left out",
    "error": "relative error",
    "divergence": "KL divergence from the best",
    "log10_bound": "log₁₀ of its bound",
}
SHARES = {"coverage", "exceedance", "probability"}
BESIDE_SD = {"mean", "lower", "upper", "truth"}
IN_FULL = {"x", "y", "z", "x2", "y2", "z2", "limit", "longitude", "latitude", "longitude2", "latitude2"}


@dataclass(frozen=True)
class Table:
    """Cells as text. `numeric` says which columns align right, and `omitted` counts the rows not shown."""

    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    omitted: int


def number(value: Any, sd: float = math.nan) -> str:
    """Three digits, or as many as reach the second digit of `sd`."""
    if pd.isna(value):
        return "–"
    if isinstance(value, int | np.integer):
        return f"{value:,}".replace("-", "−")
    digits = 3
    if value and math.isfinite(value):
        power = math.floor(math.log10(abs(value)))
        if 0 < sd < math.inf:
            digits = min(max(digits, power - math.floor(math.log10(sd)) + 2), 12)
        if -4 <= power < 9:
            return f"{value:,.{max(digits - 1 - power, 0)}f}".replace("-", "−")
    return f"{value:.{digits}g}".replace("-", "−")


def share(value: float) -> str:
    """A probability in per cent, which rounding never turns into a certainty."""
    return "< 0.1%" if 0 < value < 0.001 else "> 99.9%" if 0.999 < value < 1 else f"{100 * value:.3g}%"


def chance(value: float) -> str:
    """A share of a few hundred draws."""
    return "over 99%" if value > 0.99 else "under 1%" if value < 0.01 else f"{value:.0%}"


def _cell(row: dict[Any, Any], column: str) -> str:
    value = row[column]
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return "–"
    if column in SHARES:
        return share(value)
    if column in IN_FULL:
        return f"{value:.9g}"
    if column == "noise":
        return f"{value:g}"
    precision = {"log_evidence": 1.0, "r_hat": 0.01}.get(column, math.nan)
    return number(value, row.get("sd", math.nan) if column in BESIDE_SD else precision)


def table(frame: pd.DataFrame, most: int | None = None) -> Table:
    """The first `most` rows, without the columns that hold nothing."""
    shown = frame.iloc[:most].drop(columns=["period", "budget"], errors="ignore").dropna(axis=1, how="all")
    return Table(
        [HEADINGS.get(column, column.replace("_", " ")) for column in shown.columns],
        [pd.api.types.is_numeric_dtype(kind) for kind in shown.dtypes],
        [[_cell(row, column) for column in shown.columns] for row in shown.to_dict("records")],
        len(frame) - len(shown),
    )


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, share=share, chance=chance, table=table)
    environment.tests["known"] = pd.notna
    return environment


def _answers(results: Results) -> list[dict[str, Any]]:
    """Each source's total, with a figure of its history."""
    histories = of_first_method(results, results.sources)
    answers: list[dict[str, Any]] = []
    for total in of_first_method(results, results.totals).to_dict("records"):
        name = total["source"]
        answer: dict[str, Any] = {"total": total, "figure": None}
        rows = histories[histories["source"] == name]
        if (
            total["period"]
            and len(answers) < MOST_HISTORIES
            and rows.filter(["mean", "truth"]).nunique().max() > 1
        ):
            answer["figure"] = embed(charts.history(rows, results.clock, results.unconstrained.get(name, [])))
        answer["rate"] = results.rates.set_index("source").loc[name]
        masses = [] if results.masses is None else results.masses.to_dict("records")
        answer["mass"] = next((own for own in masses if own["source"] == name), None)
        answer["timing"] = results.timing[results.timing["source"] == name].to_dict("records")
        answer["budget"] = sorted((total["budget"] or {}).items(), key=lambda pair: -pair[1])
        answers.append(answer)
    return answers


def _found(results: Results) -> Table | None:
    if results.found is None or not len(results.found):
        return None
    # Places to the digits that their draws support.
    shown, spreads = (
        results.found.drop(columns="length_unit", errors="ignore"),
        results.place_samples.values(),
    )
    for axis, name in enumerate(own for own in "xyz" if own in shown):
        pairs = zip(shown[name], (float(np.nanstd(own[..., axis])) for own in spreads), strict=True)
        shown[name] = [f"{number(mean, sd)} ± {sd:.2g}" if sd > 1e-9 else number(mean) for mean, sd in pairs]
    return table(shown.assign(probability=shown["probability"].map(chance)))


def _figures(results: Results) -> dict[str, Any]:
    """The figures that these results have something for."""
    clock, scene = results.clock, results.scene
    figures: dict[str, Any] = {"locations": {}}
    if results.location is not None:
        for name, boxes in results.location.groupby("source", sort=False):
            if (figure := maps.location(boxes, scene)) is not None:
                figures["locations"][name] = embed(maps.with_units(figure, results.units))
    if scene is not None:
        cuts = maps.views(scene)
        figures["site"] = embed(maps.with_units(maps.site(scene, cuts), results.units))
        if results.initial is not None:
            figures["initial"] = embed(
                maps.with_units(maps.initial_state(results.initial, scene, cuts), results.units)
            )
    if results.search_map is not None:
        figures["search"] = embed(maps.with_units(gas.search(results), results.units))
    if results.wind is not None:
        figures["wind"] = embed(gas.wind(results))
    if results.spectrum is not None and (results.spectrum > 0).any():
        figures["spectrum"] = embed(charts.spectrum(results.spectrum))
    if results.predictions is not None and len(results.predictions):
        figures["predictions"] = embed(charts.predictions(results.predictions, clock))
    if len(results.fit):
        if series := charts.shown_series(results):
            figures["fit"] = embed(charts.fit(series, clock))
            figures["residuals"] = embed(charts.residuals(series, clock))
        if len(series) < results.fit["sensor"].nunique():
            figures["parity"] = embed(charts.parity(results.fit))
    if len(results.methods) > 1 and len(results.sources):
        figures["methods"] = embed(charts.methods(results))
    if results.trade_off is not None and len(results.trade_off):
        figures["trade_off"] = embed(charts.trade_off(results.trade_off))
    return figures


def results_page(results: Results) -> str:
    """A run's report, with its figures inside it."""
    with style():
        answers, figures = _answers(results), _figures(results)
    sensors = results.sensors
    if len(sensors) > MOST_ROWS:
        sensors = sensors.sort_values("rms", ascending=False)
    return _render(
        "results.html",
        results=results,
        method=first_method(results),
        answers=answers,
        figures=figures,
        found=_found(results),
        sensors=table(sensors, MOST_ROWS),
        most_panels=charts.MOST_PANELS,
    )


def layout_page(layout: Layout) -> str:
    """A design's report, with its figures inside it."""
    with style():
        figures = {
            "map": embed(maps.with_units(maps.chosen_sites(layout), layout.scene.units)),
            "gain": embed(charts.gain(layout.values)),
        }
        if layout.search_map is not None:
            figures["watched"] = embed(maps.with_units(gas.watched(layout), layout.scene.units))
    sites = layout.sensors.assign(criterion=layout.values[1:], gain=-np.diff(layout.values))
    sites.insert(0, "site", [str(place + 1) for place in range(len(sites))])
    return _render("layout.html", layout=layout, figures=figures, sites=sites)


def study_page(study: Study, captions: dict[str, str]) -> str:
    """The study's index, which links to the figures and runs beside it."""
    return _render("study.html", study=study, captions=captions)


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)
