"""Tables of readings, in long form (sensor, time, value) or wide form (time and a column per sensor)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array, groups
from ..errors import InputError
from . import quantities
from .clock import MOST_READINGS
from .headers import Header, fold
from .inputs import Rows
from .layout import layout, require_one_series, selected
from .reader import Reader, listed
from .tables import Table
from .times import read_ends, read_times, time_column


@dataclass(frozen=True)
class Measured:
    """Readings in the order of their sensors and times, with the file's row of each. Where `censored`, the
    value is a limit that was not reached. `dropped` counts the gaps. An `sd` that is `relative` only says how
    the readings' noise differs."""

    rows: Rows
    value: Array
    censored: Array
    sd: Array | None = None
    line: Array | None = None
    dropped: int = 0
    relative: bool = False

    @cached_property
    def spacings(self) -> dict[int, float]:
        """The mean time between each sensor's readings, but for its rare long gaps."""
        found = {}
        for sensor, rows in groups(self.rows.site).items():
            gaps = np.diff(self.rows.time[rows])
            gaps = gaps[gaps > 0]
            found[sensor] = float(gaps.clip(0, np.quantile(gaps, 0.98)).mean()) if len(gaps) else np.inf
        return found

    def take(self, index: Array) -> "Measured":
        sd, line = (None if own is None else own[index] for own in (self.sd, self.line))
        value, censored = self.value[index], self.censored[index]
        return replace(self, rows=self.rows.take(index), value=value, censored=censored, sd=sd, line=line)


def read_readings(reader: Reader, names: Array) -> Measured:
    given, clock = reader.case.readings.path, reader.clock
    parts = [_read(reader, source, names) for source in (given if isinstance(given, tuple) else [given])]
    found = pd.concat([frame for frame, _ in parts], ignore_index=True)
    origin, same = ", ".join(table.origin for _, table in parts), ["site", "time", "window"]
    if (again := found.duplicated([*same, "value", "censored"]).to_numpy()).any():
        rows = listed(np.unique(found["line"][again]), "{}")
        reader.warnings.append(f"{again.sum():,} readings repeat earlier ones, and count once: rows {rows}.")
    found = found[~again].sort_values([*same, "value"], kind="stable")
    if (again := found.duplicated(same, keep=False).to_numpy()).any():
        rows = listed(np.unique(found["line"][again]), "{}")
        reader.warnings.append(f"Readings that share a sensor and a time count as replicates: rows {rows}.")
    if len(found) > MOST_READINGS:
        raise InputError(f"{origin}: has {len(found):,} readings. It needs 1 to {MOST_READINGS:,}.")
    if (
        "sd" in found
        and (lacking := found["sd"].fillna(reader.case.readings.noise_sd or np.nan).isna()).any()
    ):
        raise InputError(
            f"{origin}, row {found['line'][lacking].min()}: has no sd, though other readings have. Give it, "
            "or set readings.noise_sd."
        )
    columns = {name: found[name].to_numpy() for name in found}
    return Measured(
        Rows(columns["site"], np.clip(columns["time"], clock.nodes[0], clock.nodes[-1]), columns["window"]),
        columns["value"],
        columns["censored"],
        np.nan_to_num(columns["sd"], nan=reader.case.readings.noise_sd or 0.0) if "sd" in found else None,
        columns["line"],
        sum(frame.attrs["gaps"] for frame, _ in parts),
    )


def _read(reader: Reader, source: Any, names: Array) -> tuple[pd.DataFrame, Table]:
    """One table's readings within the run, a row for each."""
    case, clock, chosen = reader.case, reader.clock, reader.case.readings.column
    wanted = [*names, *(chosen.values() if isinstance(chosen, dict) else [chosen] if chosen else [])]
    table = reader.table(
        source, "readings.path", ["time"], case.readings.sheet, set(map(fold, wanted)), case.readings.ignore
    )
    table = selected(reader, table, names)
    columns, site = layout(reader, table, names)
    site = np.broadcast_to(site, (len(table), len(columns)))
    found = quantities.measures(reader, table, columns, "concentration")
    sd = _sds(reader, table, columns, found)
    filled = ~np.isnan(found.values).all(1)
    if not filled.any():
        raise InputError(f"{table.origin}: has 0 readings. It needs 1 to {MOST_READINGS:,}.")
    whole, table, site, values = table, table.take(filled), site[filled], found.values[filled]
    time, window = _periods(reader, table, site[:, 0])
    inside = clock.covers(time) & clock.covers(time - window)
    if not inside.any():
        outside = (
            "has a window that opens before the run" if clock.covers(time).any() else "is outside the run"
        )
        problem = (
            f"{outside} ({clock.span}), and no reading is inside it. Change [time], or correct the times."
        )
        table.require(inside, time_column(table), problem)
    if not inside.all():
        count, rows = np.sum(~np.isnan(values[~inside])), listed(table.cells.index[~inside], "{}")
        reader.warn(
            table, f"readings outside the run ({clock.span}) are left out: {count:,}, in rows {rows}."
        )
    require_one_series(reader, table.take(inside), site[inside, 0], time[inside])
    row, column = np.nonzero(~np.isnan(values) & inside[:, None])
    frame = pd.DataFrame({"site": site[row, column], "time": time[row], "window": window[row]})
    frame = frame.assign(value=values[row, column], censored=found.below[filled][row, column])
    frame = frame.assign(
        line=table.cells.index.to_numpy()[row], **({} if sd is None else {"sd": sd[filled][row, column]})
    )
    frame.attrs["gaps"] = int(np.isnan(values[inside]).sum() + np.sum(~filled) * len(columns))
    return frame, whole


def _periods(reader: Reader, table: Table, series: Array) -> tuple[Array, Array]:
    """The end and the length of each row's averaging window."""
    sensors, time = reader.case.sensors, read_times(reader, table, series)
    given = read_ends(reader, table, time, series) - time
    window = np.full(len(table), np.nan)
    if "window" in table and np.isnan(given).all():
        window = quantities.numbers(reader, table, ["window"], "time", optional=True)[:, 0]
        table.require(
            ~(window < 0), "window", 'is negative. For times at its start, set sensors.stamp = "start".'
        )
    window = np.where(np.isnan(window), sensors.window, window)
    after = {"start": 1.0, "end": 0.0}.get(time_column(table), sensors.after_stamp)
    return np.where(np.isnan(given), time + after * window, time + given), np.where(
        np.isnan(given), window, given
    )


def _sds(reader: Reader, table: Table, columns: list[Header], found: quantities.Measures) -> Array | None:
    """Each cell's sd, from its own column's or else the row's."""
    result = np.full(found.values.shape, np.nan)
    for at, column in enumerate(columns):
        own = [header for header in table.companions(column, "sd") if column in table.owners[header]]
        for header in (own or [table.header("sd")] if own or "sd" in table else [])[:1]:
            if header.unit.startswith("%"):
                sd = table.numbers(header, optional=True) * np.abs(found.values[:, at]) / 100
                result[:, at] = np.where(found.values[:, at] == 0, np.nan, sd)
            else:
                result[:, at] = quantities.in_units_of(reader, table, header, found.factors[:, at])
            remedy = "is not positive. Correct it, or empty it and set readings.noise_sd."
            table.require(~(result[:, at] <= 0) | np.isnan(found.values[:, at]), header, remedy)
    return None if np.isnan(result).all() else result
