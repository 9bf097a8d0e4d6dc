"""The tables that a case names, as checked arrays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError, suggest
from .clock import MOST_READINGS, Clock
from .schema import Case
from .tables import Table, fold, read_table

AXES = "xyz"
_NOT_DETECTED = (
    r"(?:n[./ ]?d\.?|no[nt][ -]?detect(?:ed)?|b\.?d\.?l\.?|(?:<|below) ?(?:lod|loq|m?dl|rl|detection.*))$"
)
_NUMERIC = r"[<>+\-−]?\s*[.,]?\d[\d.,\s']*(?:[eE][+-]?\d+)?"


@dataclass(frozen=True)
class Sites:
    """Named points, or lines from `start` to `end`, in the user's coordinates: (sites, dimension)."""

    names: Array
    start: Array
    end: Array
    cost: Array

    def __len__(self) -> int:
        return len(self.names)

    def take(self, index: Array) -> "Sites":
        return Sites(self.names[index], self.start[index], self.end[index], self.cost[index])

    def join(self, other: "Sites") -> "Sites":
        return Sites(
            *(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @classmethod
    def points(cls, names: Any, points: Array) -> "Sites":
        return cls(np.asarray(names, dtype=str), points, points, np.ones(len(points)))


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


@dataclass(frozen=True)
class Measured:
    """Readings in the order of their sensors and times, with the file's row of each. Where `censored`, the
    value is a limit that was not reached."""

    rows: Rows
    value: Array
    censored: Array
    sd: Array | None = None
    line: Array | None = None
    dropped: int = 0


def coordinates(
    table: Table, dimension: int, prefix: str = "", suffix: str = "", optional: bool = False
) -> Array:
    """The columns x, y and z, or their namesakes such as vx or x2."""
    names = [f"{prefix}{axis}{suffix}" for axis in AXES]
    for name in names[dimension:]:
        if name in table.columns and pd.Series(table.numbers(name, optional=True)).nunique() > 1:
            raise InputError(
                f"{table.origin}: the column {name} varies, but the domain is {dimension}D. Remove it, "
                "or check [domain]."
            )
    if missing := [name for name in names[:dimension] if name not in table.columns]:
        raise InputError(
            f"{table.origin}: a {dimension}D domain needs the column {missing[0]}. Add it, or check [domain]."
        )
    return np.column_stack([table.numbers(name, optional) for name in names[:dimension]])


def read_sites(source: Any, key: str, dimension: int) -> tuple[Sites, Table]:
    """A table of sensors, candidates or places to predict at. From Python, an array of points will do."""
    if isinstance(source, np.ndarray):
        if source.ndim not in (1, 2) or not source.size or source.size > 3 * len(source):
            raise InputError(f"{key}: an array of points needs the shape (points, {dimension}). Reshape it.")
        points = source.reshape(len(source), -1)
        source = {
            "sensor": [f"s{index + 1}" for index in range(len(points))],
            **dict(zip(AXES, points.T, strict=False)),
        }
    table = read_table(source, key, ["sensor", "x"])
    names, start = table.names("sensor"), coordinates(table, dimension)
    first = np.unique([fold(name) for name in names], return_index=True)[1]
    table.require(np.isin(np.arange(len(names)), first), "sensor", "appears twice. Give each its own name.")
    end = coordinates(table, dimension, suffix="2", optional=True) if "x2" in table.columns else start
    table.require(
        np.isnan(end).all(1) | ~np.isnan(end).any(1),
        "sensor",
        "has only part of its line's far end. Complete it.",
    )
    cost = table.numbers("cost") if "cost" in table.columns else np.ones(len(names))
    table.require(cost > 0, "sensor", "needs a positive cost.")
    return Sites(names, start, np.where(np.isnan(end), start, end), cost), table


def read_readings(case: Case, names: Array, clock: Clock) -> Measured:
    """Readings in long form (sensor, time, value) or wide form (time and a column per sensor)."""
    table = read_table(case.resolve(case.readings.path), "readings.path", ["time"])
    index = {fold(name): position for position, name in enumerate(names)}
    ignored = {fold(name) for name in case.readings.ignore}
    if "value" in table.columns and ("sensor" in table.columns or len(names) == 1):
        columns = [table.columns["value"]]
    else:
        own = {table.columns.get(name) for name in ("time", "date", "sd", "window")}
        # A column without a single number, such as remarks, cannot be a misspelt sensor's.
        columns = [
            name
            for name in table.cells.columns
            if fold(name) in index or (name not in own and table.cells[name].str.fullmatch(_NUMERIC).any())
        ]
        columns = [
            name for name in columns if name != table.columns.get("time") and fold(name) not in ignored
        ]
    if not columns or (
        "sensor" in table.columns
        and "value" not in table.columns
        and fold(table.columns["sensor"]) not in index
    ):
        raise InputError(
            f"{table.origin}: needs the columns sensor, time and value, or time and one column per sensor."
        )
    if ignored and "sensor" in table.columns:
        table = table.take(~table.text("sensor").map(fold).isin(ignored).to_numpy())
    values, censored = _values_and_limits(table, columns, case.readings.detection_limit)
    dropped, filled = int(np.isnan(values).sum()), ~np.isnan(values).all(1)
    if not 0 < values.size - dropped <= MOST_READINGS:
        raise InputError(
            f"{table.origin}: has {values.size - dropped:,} readings. It needs 1 to {MOST_READINGS:,}."
        )
    table, values, censored = table.take(filled), values[filled], censored[filled]
    site = np.broadcast_to(_sensor_indices(table, columns, index, names), values.shape)
    time = clock.column(table, case.readings.date_format)
    when = "time" if "time" in table.columns else "date"
    table.require(
        clock.covers(time), when, f"is outside the run ({clock.span}). Remove the row, or widen [time]."
    )
    window = _column_or(table, "window", case.sensors.window)
    table.require(window >= 0, "window", "is negative. Correct it.")
    table.require(
        clock.covers(time - window), when, "has a window that opens before the run. Start [time] earlier."
    )
    row, column = np.nonzero(~np.isnan(values))
    order = np.lexsort((values[row, column], window[row], time[row], site[row, column]))
    row, column = row[order], column[order]
    sd = None
    if "sd" in table.columns:
        sd = _column_or(table, "sd", case.readings.noise_sd or np.nan)
        table.require(sd > 0, "sd", "is not positive. Correct it, or empty it and set readings.noise_sd.")
    rows = Rows(site[row, column], np.clip(time, clock.nodes[0], clock.nodes[-1])[row], window[row])
    sd, lines = None if sd is None else sd[row], table.cells.index.to_numpy()[row]
    return Measured(rows, values[row, column], censored[row, column], sd, lines, dropped)


def _values_and_limits(table: Table, columns: list[str], limit: float | None) -> tuple[Array, Array]:
    """The columns' numbers, NaN in gaps, and which of them are the limits of non-detects."""
    cells = table.cells[columns]
    suspect = cells.apply(lambda text: ~text.str[:1].str.isdigit() & (text != ""))
    worded, marked = (
        cells.where(suspect).apply(lambda text, own=own: text.str.match(own, case=False, na=False))
        for own in (_NOT_DETECTED, "[<≤]")
    )
    plain = table.cells.copy()
    plain[columns] = cells.mask(marked, cells.where(marked).apply(lambda text: text.str.lstrip("<≤= "))).mask(
        worded, ""
    )
    bare = replace(table, cells=plain)
    values = np.column_stack([bare.numbers(name, optional=True) for name in columns])
    for at, name in enumerate(columns):
        remedy = "names no limit. Set readings.detection_limit, or write the limit, as in <0.5."
        values[worded[name], at] = limit or np.nan
        table.require(~(worded[name] | marked[name]).to_numpy() | (values[:, at] > 0), name, remedy)
    return values, (worded | marked).to_numpy()


def _column_or(table: Table, name: str, default: float) -> Array:
    values = (
        table.numbers(name, optional=True) if name in table.columns else np.full(len(table.cells), np.nan)
    )
    return np.where(np.isnan(values), default, values)


def _sensor_indices(table: Table, columns: list[str], index: dict[str, int], names: Array) -> Array:
    numbered = [name for name in index if name.isdigit()]

    def find(name: str) -> int:
        plain = fold(name).removeprefix("'")
        # A header may add a unit, and a spreadsheet may drop a name's leading zeros.
        options = (fold(name), plain, plain.rsplit(" (", 1)[0], plain.rsplit(" [", 1)[0])
        padded = [index[known] for known in numbered if known.lstrip("0") == plain.lstrip("0")]
        return next(
            (index[option] for option in options if option in index), padded[0] if len(padded) == 1 else -1
        )

    if columns == [table.columns.get("value")]:
        if "sensor" not in table.columns:
            return np.zeros((1, 1), dtype=int)
        distinct, inverse = np.unique(table.names("sensor"), return_inverse=True)
        found = np.array([find(name) for name in distinct])[inverse]
        if (found < 0).any():
            hint = suggest(distinct[inverse[np.argmax(found < 0)]], names)
            table.require(found >= 0, "sensor", f"is not in the sensor table. {hint}")
        return found[:, None]
    for name in columns:
        if find(name) < 0:
            raise InputError(
                f"{table.origin}: the column '{name}' is not in the sensor table. {suggest(name, names)} "
                "To leave it out, list it in readings.ignore."
            )
    found = np.array([find(name) for name in columns])
    if twins := [name for name, site in zip(columns, found, strict=True) if np.sum(found == site) > 1]:
        raise InputError(
            f"{table.origin}: the column '{twins[0]}' is one of several for its sensor. "
            "List the others in readings.ignore."
        )
    return found[None]


def read_series(table: Table, values: Array, clock: Clock, date_format: str | None) -> tuple[Array, Array]:
    """A table's times in order, with their `values`. The rows without gaps must span the run."""
    filled = ~np.isnan(values.reshape(len(values), -1)).any(1)
    table, values = table.take(filled), values[filled]
    times = clock.column(table, date_format)
    if (
        not len(times)
        or times.min() > clock.nodes[0] + clock.slack
        or times.max() < clock.nodes[-1] - clock.slack
    ):
        raise InputError(
            f"{table.origin}: its times do not span the run ({clock.span}). Add rows, or shorten [time]."
        )
    order = np.argsort(times, kind="stable")
    return times[order], values[order]


def read_history(case: Case, given: Any, key: str, clock: Clock) -> Array:
    """A history at the nodes, from a number, a table (time, value), nodal values or a function of time."""
    if callable(given):
        given = np.array([given(time) for time in clock.nodes], dtype=float).ravel()
    if isinstance(given, float):
        return np.full(len(clock.nodes), given)
    if isinstance(given, np.ndarray) and given.ndim == 1:
        if given.shape != clock.nodes.shape or not np.isfinite(given).all():
            raise case.refuse(key, f"needs a finite value at each of the {len(clock.nodes)} time nodes.")
        return given.astype(float)
    table = read_table(case.resolve(given), key, ["time", "value"])
    times, values = read_series(
        table, table.numbers("value", optional=True), clock, case.readings.date_format
    )
    return np.interp(clock.nodes, times, values)
