"""Results in the user's terms: a unit beside every number, and places in degrees where the case has them
so."""

import re
from dataclasses import replace
from typing import Any

import pandas as pd

from ..case import Case
from ..maps import Maps
from ..results import Results
from ..site import Site

_KINDS = {
    "": r"(?!flow\.walls|flow\.inlets).*\.scale",
    "speed": r"flow\.(velocity|walls|inlets|\w*conductivity|recharge).*",
    "discharge": r"flow\.(discharge|wells\..*)",
    "diffusivity": r"transport\.diffusivity.*|flow\.viscosity",
    "frequency": r"(transport|discrepancy)\.(storage\.)?(decay|exchange).*",
    "length": r"transport\.(\w+_dispersivity|thickness).*|flow\.(heads.*|height|roughness)|.*(\.width"
    r"|\.centre\[\d\])",
    "area": r"(transport|flow)\.area.*",
    "time": r"(?!initial).*(\.length|\.stay)",
    "concentration": r"(boundaries|initial)\..*",
    "reading": r"readings\.(noise_sd|background|(drift|offsets|background)\.sd)|discrepancy\.sd",
}
_FIXED = {"discrepancy.direction": "degree", "discrepancy.stability": "K", "discrepancy.roughness": "m"}


def labels_of(case: Case) -> dict[str, str]:
    """The unit of each kind of quantity. `reading` is that of the readings which are fitted."""
    if case.units is None:
        return {}
    found = case.units.labels
    per_time = f"/{case.units.time}" * (case.sensors.operator != "point")
    return found | {"reading": found["concentration"] + per_time}


def in_degrees(site: Site, table: pd.DataFrame) -> pd.DataFrame:
    """A table of places with their unit, and their longitude and latitude if the site was given in those."""
    table = table.assign(length_unit=site.case.units.length) if site.case.units else table
    if site.plane and site.plane.geographic:
        for end in ["", "2"] if "x2" in table else [""]:
            for axis, name in enumerate(("longitude", "latitude")):
                table = table.assign(**{name + end: site.plane.degrees(table["xy"[axis] + end], axis)})
    return table


def labelled(results: Results, site: Site, maps: Maps) -> Results:
    labels, plane = labels_of(site.case), site.plane
    changes: dict[str, Any] = {}
    if labels:
        inlets = dict.fromkeys(results.samples, False) | dict(
            zip(maps.sources, maps.interior == 0, strict=True)
        )
        rates, totals = (
            {name: labels[kinds[inlet]] for name, inlet in inlets.items()}
            for kinds in ({True: "concentration", False: "rate"}, {True: "exposure", False: "mass"})
        )
        own = {f"sources.{name}.prior.sd": unit for name, unit in rates.items()}

        def of_key(key: str) -> str:
            kinds = (kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, key))
            return own.get(key) or _FIXED.get(key) or labels.get(next(kinds, ""), "")

        columns: dict[str, Any] = {
            "sources": ("source", rates),
            "rates": ("source", rates),
            "totals": ("source", totals),
        }
        columns |= dict.fromkeys(("parameters", "estimates"), ("key", of_key))
        for name, (key, units) in columns.items():
            changes[name] = getattr(results, name).assign(unit=getattr(results, name)[key].map(units))
        uniform = {"timing": "time", "fit": "reading", "outliers": "reading"}
        for name, kind in (uniform | dict.fromkeys(("predictions", "initial"), "concentration")).items():
            if (table := getattr(results, name)) is not None:
                changes[name] = table.assign(unit=labels[kind])
        if results.search_map is not None:
            changes["search_map"] = results.search_map.assign(unit=labels["rate"])
    results = replace(results, units=labels, **changes)
    changes = {
        name: in_degrees(site, own)
        for name in ("location", "initial", "found", "search_map")
        if (own := getattr(results, name)) is not None
    }
    if plane and plane.geographic:
        parameters, draws = results.parameters.copy(), dict(results.parameter_samples)
        for key, (_, axis) in site.case.uncertain_places().items():
            if axis < 2:
                row, ends = parameters["key"] == key, ["mean", "lower", "upper"]
                parameters.loc[row, ends] = plane.degrees(parameters.loc[row, ends], axis)
                parameters.loc[row, "sd"] = plane.degrees(parameters.loc[row, "sd"], axis) - plane.degrees(
                    0, axis
                )
                parameters.loc[row, "unit"], draws[key] = "degree", plane.degrees(draws[key], axis)
        changes |= {"parameters": parameters, "parameter_samples": draws}
    return replace(results, **changes)
