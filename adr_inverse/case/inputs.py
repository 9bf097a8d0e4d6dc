"""Sensors and other places, and the tables that give them."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError
from . import quantities
from .clock import MOST_READINGS
from .headers import fold
from .reader import Reader
from .tables import Table

AXES = "xyz"


@dataclass(frozen=True)
class Sites:
    """Named points, or lines from `start` to `end`, in the user's coordinates: (sites, dimension).

    A line that is `screened` is a well's screen."""

    names: Array
    start: Array
    end: Array
    cost: Array
    screened: Array

    def __len__(self) -> int:
        return len(self.names)

    def take(self, index: Array) -> "Sites":
        return Sites(*(values[index] for values in vars(self).values()))

    def join(self, other: "Sites") -> "Sites":
        return Sites(
            *(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @classmethod
    def points(cls, names: Any, points: Array, ends: Array | None = None) -> "Sites":
        """Or lines, where `ends` are not NaN."""
        ends = points if ends is None else np.where(np.isnan(ends), points, ends)
        return cls(
            np.asarray(names, dtype=str), points, ends, np.ones(len(points)), np.zeros(len(points), bool)
        )


@dataclass(frozen=True)
class Rows:
    """Where and when each reading is taken: a site's index, a time and an averaging window."""

    site: Array
    time: Array
    window: Array

    def __len__(self) -> int:
        return len(self.site)

    def take(self, index: Array | slice) -> "Rows":
        return Rows(self.site[index], self.time[index], self.window[index])

    def join(self, other: "Rows", first_site: int = 0) -> "Rows":
        pairs = ((self.site, other.site + first_site), (self.time, other.time), (self.window, other.window))
        return Rows(*(np.concatenate(pair) for pair in pairs))

    @classmethod
    def regular(cls, sites: int, times: Array, window: float = 0.0) -> "Rows":
        if sites * len(times) > MOST_READINGS:
            raise InputError(
                f"{sites} sites at {len(times)} times pass {MOST_READINGS:,} readings. Use fewer times."
            )
        return cls(
            np.repeat(np.arange(sites), len(times)),
            np.tile(times, sites),
            np.full(sites * len(times), window),
        )


def columns_of(table: Table, dimension: int, prefix: str = "", suffix: str = "", skip: int = 0) -> list[str]:
    """The columns x, y and z, or their namesakes such as vx or x2, but for the first `skip`."""
    names = [f"{prefix}{axis}{suffix}" for axis in AXES]
    for name in names[dimension:] if not prefix else ():
        if name in table and pd.Series(table.numbers(name, optional=True)).nunique() > 1:
            raise InputError(
                f"{table.origin}: the column {name} varies, but the domain is {dimension}D. Remove it, "
                "or check [domain]."
            )
    if missing := [name for name in names[skip:dimension] if name not in table]:
        raise InputError(
            f"{table.origin}: a {dimension}D domain needs the column {missing[0]}. Add it, or check [domain]."
        )
    return names[skip:dimension]


def coordinates(reader: Reader, table: Table, dimension: int, suffix: str = "") -> Array:
    """Each row's place, from x, y and z or from longitude and latitude. A `suffix` makes them optional."""
    plane, pair = reader.plane, [f"longitude{suffix}", f"latitude{suffix}"]
    in_degrees = bool(plane and plane.geographic)
    if f"x{suffix}" in table and not (in_degrees and pair[0] in table):
        pair = columns_of(table, dimension, suffix=suffix)
        if not (in_degrees or table.header(pair[0]).unit.lower().startswith(("deg", "°"))):
            return quantities.numbers(reader, table, pair, "length", bool(suffix))
    if plane is None or dimension == 1 or pair[1] not in table:
        raise InputError(
            f"{table.origin}: longitude and latitude need each other, a domain in 2D or 3D, and its "
            'coordinate system: domain.crs = "EPSG:4326" if it is in degrees, or else a code such as '
            '"EPSG:32631".'
        )
    degrees = np.column_stack([table.numbers(name, bool(suffix)) for name in pair[:2]])
    table.require(
        ~(np.abs(degrees) > [360, 90]).any(1), pair[1], "and its longitude are not degrees. Correct them."
    )
    heights = columns_of(table, dimension, suffix=suffix, skip=2)
    places = plane.from_degrees(degrees)
    return (
        np.hstack([places, quantities.numbers(reader, table, heights, "length", bool(suffix))])
        if heights
        else places
    )


def velocities(reader: Reader, table: Table, columns: list[str], lowest_code: float = 999) -> Array:
    """(rows, columns), with NaN in gaps."""
    case, found = reader.case, quantities.measures(reader, table, columns, "speed", lowest_code)
    unit = reader.named.get("speed", ("m/s",))[0]
    per_second = re.search(r"(?i)(?:[/ ]|per )s(?:ec(?:ond)?)?(?:\^?[-−]1)?$|^(?:ms|[mf]ps)\b", unit)
    if not per_second and reader.clock.epoch and case.flow.scale == 1:
        raise InputError(
            f"{table.origin}: its flow is in {unit}, but a run of date-times is in seconds. Add [units]."
        )
    table.require(~found.below.any(1), columns[0], "is a non-detect, but a flow needs a number. Give one.")
    return found.values


def read_sites(
    reader: Reader, given: Any, key: str, dimension: int, sheet: str | None = None
) -> tuple[Sites, Table]:
    """A table of sensors, candidates or places to predict at. From Python, an array of points will do."""
    if isinstance(given, np.ndarray):
        if given.ndim not in (1, 2) or not given.size or given.size > 3 * len(given):
            raise InputError(f"{key}: an array of points needs the shape (points, {dimension}). Reshape it.")
        points = given.reshape(len(given), -1)
        given = {
            "sensor": [f"s{index + 1}" for index in range(len(points))],
            **dict(zip(AXES, points.T, strict=False)),
        }
    table = reader.table(given, key, ["sensor", "x"], sheet)
    if dimension == 2 and reader.case.flow.kind == "modflow":  # its one layer is mixed over its depth
        table = replace(table, rivals={role: own for role, own in table.rivals.items() if role[0] != "z"})
    names = table.names("sensor")
    first = np.unique([fold(name) for name in names], return_index=True)[1]
    table.require(np.isin(np.arange(len(names)), first), "sensor", "appears twice. Give each its own name.")
    screened = np.zeros(len(names), dtype=bool)
    lines = "x2" in table or "longitude2" in table
    if dimension == 3 and (("z2" in table and not lines) or ("top" in table and "bottom" in table)):
        start, end, screened = _vertical_lines(reader, table)
    else:
        start = end = coordinates(reader, table, dimension)
    if lines:
        end = np.where(screened[:, None], end, coordinates(reader, table, dimension, "2"))
    table.require(
        np.isnan(end).all(1) | ~np.isnan(end).any(1),
        "sensor",
        "has only part of its line's far end. Complete it.",
    )
    cost = table.numbers("cost") if "cost" in table else np.ones(len(names))
    table.require(cost > 0, "sensor", "needs a positive cost.")
    return replace(Sites.points(names, start, end), cost=cost, screened=screened), table


def _vertical_lines(reader: Reader, table: Table) -> tuple[Array, Array, Array]:
    """Each row's ends, from `top` and `bottom` or else from z and z2, and whether it has the former."""
    level, other, top, bottom = (
        quantities.numbers(reader, table, [role], "length", True)[:, 0]
        if role in table
        else np.full(len(table), np.nan)
        for role in ("z", "z2", "top", "bottom")
    )
    screened = ~np.isnan(top + bottom)
    table.require(screened | ~np.isnan(level), "sensor", "needs z, or its screen's top and bottom. Add them.")
    table.require(
        ~(top < bottom), "sensor", "has its screen's top below its bottom. Give elevations, and not depths."
    )
    flat = replace(table, rivals={role: own for role, own in table.rivals.items() if role != "z"})
    plan = coordinates(reader, flat, 2)
    start = np.where(screened, top, level)
    end = np.where(screened, bottom, np.where(np.isnan(other), level, other))
    return np.column_stack([plan, start]), np.column_stack([plan, end]), screened
