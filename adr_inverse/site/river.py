"""A river in 1D, whose discharge and area vary along it and in time."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..arrays import Array, groups
from ..case.fields import Mapped
from ..case.inputs import coordinates
from ..case.reader import Reader
from ..case.series import logged
from ..case.times import read_times
from ..errors import InputError
from ..meshing.mesh import Mesh
from .coefficients import along, per_cell, read_values, require_span
from .site import Site
from .water import LATERAL, PerCell, Water, time_mean, variation

PLACE = r"chainage|distance|station(ing)?|(river )?(km|kilomet(er|re)|mile)|gau?ge|reach|position"


@dataclass(frozen=True)
class Hydrograph:
    """`values`, (times, places), that are linear in between. A time or a place that repeats is a step."""

    times: Array
    places: Array
    values: Array

    def at(self, places: Array, start: float, stop: float) -> Array:
        return np.interp(places, self.places, time_mean(self.times, self.values, start, stop))

    def variation(self, start: float, stop: float) -> float:
        first, last = int(self.times.searchsorted(start, "right")), int(self.times.searchsorted(stop))
        return variation(self.values[max(first - 1, 0) : last + 1])


def read_hydrograph(reader: Reader, key: str, given: Mapped, mesh: Mesh) -> Hydrograph:
    """From a table with x, with a time, or with both."""
    if callable(given.path) or isinstance(given.path, np.ndarray | float):
        raise reader.case.refuse(key, "is a number, a value for each region, or a table. Give one of those.")
    table, values = read_values(reader, key, given, "x or time")
    if not any(role in table for role in ("time", "date", "start", "end")):
        places, values = along(reader, table, values, mesh)
        return Hydrograph(np.zeros(1), places, values[None])
    places = coordinates(reader, table, 1)[:, 0] - mesh.origin[0] if "x" in table else np.zeros(len(table))
    if not np.ptp(places):
        for header in table.unused:
            if (header.role == "sensor" or re.fullmatch(PLACE, header.words)) and table.sample(
                header
            ).nunique() > 1:
                raise InputError(
                    f"{table.origin}: '{header.text}' names several places. Give each one's distance along "
                    "the domain in a column x."
                )
        times, values = logged(reader, table, values[:, None])
        return Hydrograph(times, np.zeros(1), values)
    rows = np.column_stack([places, read_times(reader, table, places), values])
    again = pd.DataFrame(rows[:, :2]).duplicated() & ~pd.DataFrame(rows).duplicated()
    table.require(~again, "x", "has another value at that time. For a step, move one row a little.")
    stations = groups(places)
    require_span(table, np.array(list(stations)), mesh)
    logs = [
        logged(
            reader,
            replace(
                table.take(places == place), origin=f"{table.origin} at x = {place + mesh.origin[0]:.10g}"
            ),
            values[own, None],
        )
        for place, own in stations.items()
    ]
    times = np.unique(np.concatenate([times for times, _ in logs]))
    columns = [np.interp(times, own, found[:, 0]) for own, found in logs]
    return Hydrograph(times, np.array(list(stations)), np.column_stack(columns))


def river_water(site: Site, start: float, stop: float) -> Water:
    """Lateral inflow is what the water balance needs: ∂area/∂t + ∂discharge/∂x.

    Solute leaves only as far as the discharge falls along x. Any more that a falling area loses is lateral
    water going back, so an area that wavers loses no mass.
    """
    case, mesh = site.case, site.mesh

    def value(key: str, places: Array, start: float, stop: float) -> Array:
        if isinstance(given := case.coefficients()[key], Mapped):
            return given.scale * site.tables[key].at(places, start, stop)
        return np.broadcast_to(per_cell(case, key, mesh, {}), len(mesh.cells))

    ends, middles = mesh.points[mesh.cells, 0], mesh.centroids[:, 0]
    porosity = site.coefficient("transport.porosity")
    if isinstance(case.flow.discharge, Mapped):
        discharge = value("flow.discharge", ends, start, stop)
    else:  # where two regions meet, the mean of both
        each = value("flow.discharge", middles, start, stop)
        discharge = mesh.at_vertices(each.repeat(2))[mesh.cells, 0]
    discharge = case.flow.scale * discharge
    storing: PerCell = 0.0
    if site.changes and stop > start:
        before, after = (value("flow.area", middles, time, time) for time in (start, stop))
        storing = porosity * (after - before) / (stop - start)
    growth = np.diff(discharge)[:, 0] / np.diff(ends)[:, 0]
    leaving = np.maximum(-np.maximum(growth, growth + storing), 0)
    capacity = porosity * value("flow.area", middles, start, stop)
    return Water.of_flux(
        discharge[..., None], capacity, {LATERAL: storing + growth + leaving}, leaving, storing
    )
