"""Coefficients that vary over the site, as one value for each cell."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array
from ..case import Case
from ..case.fields import Mapped
from ..case.headers import Header, fold
from ..case.inputs import coordinates
from ..case.quantities import measures
from ..case.reader import Reader
from ..case.tables import Table
from ..case.units import is_unit
from ..errors import InputError, suggest
from ..meshing import imported
from ..meshing.mesh import Mesh
from ..meshing.readers import SUFFIXES
from .modflow import Aquifer
from .water import PerCell

ELSEWHERE = "elsewhere"  # stands for the cells that no other region holds
# By a key's last word: its kind of unit, and whether it may be zero or take any sign.
_KINDS = {
    "diffusivity": ("diffusivity", "zero"),
    "dispersivity": ("length", "zero"),
    "decay": ("frequency", "zero"),
    "exchange": ("frequency", "zero"),
    "thickness": ("length", ""),
    "area": ("area", ""),
    "conductivity": ("speed", ""),
    "recharge": ("speed", "any"),
    "discharge": ("discharge", "any"),
    "inflow": ("concentration", "any"),
}


def _kind_of(key: str) -> tuple[str | None, str]:
    return _KINDS.get(key.replace("_", ".").rpartition(".")[2], (None, ""))


def per_cell(case: Case, key: str, mesh: Mesh, tables: dict[str, Any]) -> PerCell:
    """The coefficient `key` of a case that holds plain numbers. Of regions that overlap, the later counts."""
    given = case.coefficients().get(key, 0.0)
    if isinstance(given, Mapped):
        return given.scale * tables[key]
    if not isinstance(given, dict):
        return given
    values = np.full(len(mesh.cells), np.nan)
    for name in sorted(given, key=lambda name: fold(name) != ELSEWHERE):
        values[slice(None) if fold(name) == ELSEWHERE else mesh.regions[name]] = given[name]
    return values


def read_coefficients(reader: Reader, mesh: Mesh, aquifer: Aquifer | None) -> dict[str, Array]:
    """Those that are `Mapped`, by key, but for a river's own. Regions must leave no cell out."""
    case, tables = reader.case, {}
    for key, given in case.coefficients().items():
        if isinstance(given, dict) and (left := np.isnan(per_cell(case.nominal(), key, mesh, {}))).any():
            raise case.refuse(
                key,
                f"its regions leave out {left.sum():,} cells, such as that at {_place(mesh, left.argmax())}. "
                f"Add a value for `{ELSEWHERE}`.",
            )
        if isinstance(given, Mapped) and key not in ("flow.discharge", "flow.area"):
            tables[key] = _read(reader, key, given, mesh, aquifer)
            if (bad := ~_allowed(key, tables[key])).any():
                at = int(bad.argmax())
                raise case.refuse(key, f"is {tables[key][at]:g} at {_place(mesh, at)}. {_bounds(key)}")
    return tables


def _place(mesh: Mesh, cell: Any) -> str:
    return f"({', '.join(f'{value:.8g}' for value in mesh.centroids[cell] + mesh.origin)})"


def _allowed(key: str, values: Array) -> Array:
    sign = _kind_of(key)[1]
    fits = (values > 0) | (sign == "any") | ((values == 0) & (sign == "zero"))
    return np.isfinite(values) & fits & ((values <= 1) | (key != "transport.porosity"))


def _bounds(key: str) -> str:
    rule = {"any": "a finite number", "zero": "zero or more", "": "positive"}[_kind_of(key)[1]]
    return f"It must be {'a share, as in 0.25' if key == 'transport.porosity' else rule}."


def _read(reader: Reader, key: str, given: Mapped, mesh: Mesh, aquifer: Aquifer | None) -> Array:
    case, count = reader.case, len(mesh.cells)
    source = case.resolve(given.path)
    if callable(source) or isinstance(source, np.ndarray | float):
        values = np.asarray(source(mesh.centroids + mesh.origin) if callable(source) else source, dtype=float)
        if aquifer and not callable(source) and values.ndim:
            return aquifer.per_cell(values, case, key)
        if values.shape not in ((), (count,)):
            raise case.refuse(key, f"needs one value for each of the {count:,} cells. Or give a table.")
        return np.broadcast_to(values, count)
    if isinstance(source, Path) and source.suffix.lower() in SUFFIXES:
        if reader.plane and reader.plane.geographic:
            raise case.refuse(key, "a site in degrees needs it as a table. Export it as one.")
        usual = key.rpartition(".")[2]
        return imported.scalar_from_mesh_file(mesh, source, given.field, usual, f"{key}.field")
    table, values = read_values(reader, key, given, "x")
    if mesh.dimension == 1:
        return np.interp(mesh.centroids[:, 0], *along(reader, table, values, mesh))
    # A map holds at every depth.
    dimension = 2 if "z" not in table else mesh.dimension
    wanted = replace(mesh, origin=mesh.origin[:dimension], points=mesh.centroids[:, :dimension])
    places = coordinates(reader, table, dimension)
    return imported.from_points(wanted, places, values[:, None], table.origin)[:, 0]


def read_values(reader: Reader, key: str, given: Mapped, required: str) -> tuple[Table, Array]:
    """A coefficient's table, and its column that is named like the key or `value`, with NaN in gaps."""
    name = given.field or key.rpartition(".")[2]
    names = {fold(name), fold(name).replace("_", " ")}
    table = reader.table(given.path, key, [required], given.sheet, names)
    columns: list[Header] = [own for own in table.headers.values() if any(map(own.names, names))]
    if not columns and (given.field or "value" not in table):
        others = [own.text for own in table.headers.values() if own.role is None]
        raise InputError(
            f"{table.origin}: has no column '{name}' or 'value'. Name it in {key} = {{ path, field }}. "
            f"{suggest(name, others)}"
        )
    column, kind = columns[0] if columns else table.header("value"), _kind_of(key)[0]
    found = measures(reader, table, [column], kind if reader.case.units else None, np.inf)
    values = found.values[:, 0]
    table.require(~found.below[:, 0], column, "is a non-detect, but it needs a number. Give one.")
    table.require(np.isfinite(values).any(), column, "is empty, as are all others. Fill them in.")
    table.require(np.isnan(values) | _allowed(key, values), column, f"cannot be. {_bounds(key)}")
    if kind not in (None, "concentration") and not reader.case.units and is_unit(column.unit):
        reader.warn(
            table, f"'{column.text}' is not converted, since the case has no [units]. Add that table."
        )
    return table, values


def along(reader: Reader, table: Table, values: Array, mesh: Mesh) -> tuple[Array, Array]:
    """The rows of a 1D table in order, from the mesh's origin. Two at one place make a step."""
    filled = ~np.isnan(values)
    places, values = coordinates(reader, table.take(filled), 1)[:, 0] - mesh.origin[0], values[filled]
    step = -1 if places[0] > places[-1] else 1
    order = np.argsort(places[::step], kind="stable")
    places, values = places[::step][order], values[::step][order]
    new = np.r_[True, (np.diff(places) > 0) | (np.diff(values) != 0)]
    places, values = places[new], values[new]
    if (crowded := places[2:] == places[:-2]).any():
        place = places[crowded.argmax()] + mesh.origin[0]
        raise InputError(f"{table.origin}: has several values at x = {place:.10g}. Keep one series.")
    require_span(table, places, mesh)
    return places, values


def require_span(table: Table, places: Array, mesh: Mesh) -> None:
    length = mesh.extent[0]
    if places[0] > imported.ROUNDING * length or places[-1] < (1 - imported.ROUNDING) * length:
        first, last, start, end = mesh.origin[0] + np.r_[places[[0, -1]], 0, length]
        raise InputError(
            f"{table.origin}: its x runs from {first:.10g} to {last:.10g}, and the domain from {start:.10g} "
            f"to {end:.10g}. Add a row for each end."
        )
