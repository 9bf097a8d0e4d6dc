"""Tables of readings, in long form (sensor, time, value) or wide form (time and a column per sensor)."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError, suggest
from . import quantities, units
from .clock import MOST_READINGS
from .headers import Header, fold
from .inputs import Rows
from .reader import Reader, listed
from .tables import Table
from .times import read_ends, read_times, time_column

_ANALYTE = (
    r"(?:analyte|param(?:eter)?|parm|characteristic|constituent|compound|species|substance|determinand|variable"
    r"|chemical|pollutant|tracer|gas|cas)(?: name| code| cd| id| number| rn)?"
    r"|(?:result )?(?:sample )?fraction(?: text)?"
)
_COUNTER = r"|record|rec|no|n|nr|row|index|scan|seconds|hours?|hr|hh ?mm|unnamed \d*"
_OF_ONE_SAMPLE = (
    rf"{_COUNTER}|.*\b(?:rep|replicate|dup|duplicate|sample|bottle|id|notes?|comments?|remarks?)\b.*"
)


@dataclass(frozen=True)
class Measured:
    """Readings in the order of their sensors and times, with the file's row of each. Where `censored`, the
    value is a limit that was not reached. `dropped` counts the gaps."""

    rows: Rows
    value: Array
    censored: Array
    sd: Array | None = None
    line: Array | None = None
    dropped: int = 0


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
            "or set "
            "readings.noise_sd."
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
    table = _selected(reader, table)
    columns, site = _layout(reader, table, names)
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
    _require_one_series(reader, table.take(inside), site[inside, 0], time[inside])
    row, column = np.nonzero(~np.isnan(values) & inside[:, None])
    frame = pd.DataFrame({"site": site[row, column], "time": time[row], "window": window[row]})
    frame = frame.assign(value=values[row, column], censored=found.below[filled][row, column])
    frame = frame.assign(
        line=table.cells.index.to_numpy()[row], **({} if sd is None else {"sd": sd[filled][row, column]})
    )
    frame.attrs["gaps"] = int(np.isnan(values[inside]).sum() + np.sum(~filled) * len(columns))
    return frame, whole


def _find(table: Table, name: str, key: str) -> Header:
    headers = list(table.headers.values())
    found = [h for h in headers if fold(h.text) == fold(name)] or [h for h in headers if h.names(name)]
    if len(found) != 1:
        raise InputError(
            f"{table.origin}: {key}: no single column is called '{name}'. {suggest(name, table.headers)}"
        )
    return found[0]


def _selected(reader: Reader, table: Table) -> Table:
    """The rows that `readings.where` asks for, without those of ignored sensors. They must be of one
    analyte."""
    readings = reader.case.readings
    for name, wanted in readings.where.items():
        text = table.text(_find(table, name, "readings.where"))
        if not (kept := text.isin([own for own in text.unique() if fold(own) in map(fold, wanted)])).any():
            raise InputError(
                f"{table.origin}: readings.where: no row has that {name}. {suggest(wanted[0], text.unique())}"
            )
        table = table.take(kept)
    if readings.ignore and "sensor" in table:
        text = table.text("sensor")
        table = table.take(
            text.isin([own for own in text.unique() if fold(own) not in map(fold, readings.ignore)])
        )
    for header in _open_columns(reader, table):
        if re.fullmatch(_ANALYTE, header.words) and not quantities.holds_numbers(
            table, header, fractions=True
        ):
            _require_one(table, header)
    return table


def _open_columns(reader: Reader, table: Table) -> list[Header]:
    """Those that nothing has read yet, and that the case does not set aside."""
    return [header for header in table.unused if not any(map(header.names, reader.case.readings.ignore))]


def _require_one(table: Table, header: Header) -> None:
    kinds = {fold(kind): kind for kind in table.text(header).unique() if kind}
    if len(kinds) > 1:
        raise InputError(
            f"{table.origin}: holds several kinds of reading, by '{header.text}': {listed(kinds.values())}. "
            "Choose one, "
            f'as in readings.where = {{ "{header.text}" = "{next(iter(kinds.values()))}" }}, or list the '
            "column in "
            "readings.ignore."
        )


def _require_one_series(reader: Reader, table: Table, site: Array, time: Array) -> None:
    """Refuse a column of few labels, such as depths, that tells apart the readings of one sensor and time."""
    keys = pd.DataFrame({"site": site, "time": time})
    if (again := keys.duplicated().sum()) > 0:
        for header in _open_columns(reader, table):
            labels = table.cells[header.text].to_numpy()
            few = not re.fullmatch(_OF_ONE_SAMPLE, header.words) and 2 * len(set(labels)) <= max(
                len(labels), 4
            )
            if few and keys.assign(label=labels).duplicated().sum() < again / 2:
                _require_one(table, header)


def _layout(reader: Reader, table: Table, names: Array) -> tuple[list[Header], Array]:
    """The columns of values, and the sensors of their cells in a shape that broadcasts to (rows, columns)."""
    index, chosen = {fold(name): at for at, name in enumerate(names)}, reader.case.readings.column
    spoken_for = {name for role, own in table.rivals.items() if role != "value" for name in own}
    free = [header for header in _open_columns(reader, table) if header.text not in spoken_for]
    sites = {header: at for header in free if (at := _index(index, header.text, header.stem)) >= 0}
    for name, column in chosen.items() if isinstance(chosen, dict) else ():
        if (at := _index(index, name)) < 0:
            raise reader.case.refuse(
                "readings.column", f"'{name}' is not in the sensor table. {suggest(name, names)}"
            )
        if not isinstance(reader.case.readings.path, tuple) or any(h.names(column) for h in free):
            sites = {h: site for h, site in sites.items() if site != at} | {
                _find(table, column, "readings.column"): at
            }
    others = [h for h in free if h not in sites and quantities.holds_numbers(table, h)]
    others = [h for h in others if not (re.fullmatch(_COUNTER, h.words) or quantities.companion_role(h))]
    long = "value" in table and "sensor" in table
    if sites and not long and not isinstance(chosen, str):
        return _wide(reader, table, sites, others, names)
    if isinstance(chosen, str):
        column = _find(table, chosen, "readings.column")
    elif "value" in table or len(others) == 1:
        column = table.header("value") if "value" in table else others[0]
    else:
        raise InputError(
            f"{table.origin}: no column is called value, or after a sensor. "
            + (
                f'Choose among {listed(h.text for h in others)}, as in readings.column = "{others[0].text}".'
                if others
                else "Add one."
            )
        )
    if column.role != "value":
        reader.note(table, f"the readings are those of the column '{column.text}'.")
    return [column], _sensor_of_rows(reader, table, column, index, names)


def _wide(
    reader: Reader, table: Table, sites: dict[Header, int], others: list[Header], names: Array
) -> tuple[list[Header], Array]:
    found = list(sites.values())
    if twins := [header for header, site in sites.items() if found.count(site) > 1]:
        raise InputError(
            f"{table.origin}: the column '{twins[0].text}' is one of several for its sensor. "
            "Name one in readings.column, or list the others in readings.ignore."
        )
    lacking = [name for at, name in enumerate(names) if at not in found]
    if (
        others and lacking and not isinstance(reader.case.readings.path, tuple)
    ):  # it may be one of theirs, misspelt
        raise InputError(
            f"{table.origin}: the column '{others[0].text}' is not in the sensor table. "
            f"{suggest(others[0].stem, lacking)} To leave it out, list it in readings.ignore."
        )
    if "sensor" in table and table.cells[table.header("sensor").text].nunique() > 1:
        raise InputError(
            f"{table.origin}: needs the columns sensor, time and value, or time and one column per sensor."
        )
    return list(sites), np.array([found])


def _sensor_of_rows(
    reader: Reader, table: Table, column: Header, index: dict[str, int], names: Array
) -> Array:
    """By the sensor column, or else by the file's name, or else the only sensor."""
    only = 0 if len(names) == 1 else _index(index, Path(table.origin).stem)
    if "sensor" not in table:
        if only < 0:
            raise InputError(
                f"{table.origin}: does not say which sensor '{column.text}' belongs to. Add a sensor "
                "column, name the "
                f'file after the sensor, or set readings.column = {{ "{names[0]}" = "{column.text}" }}.'
            )
        return np.array([[only]])
    rows, distinct = pd.factorize(table.names("sensor"))
    found = np.array([_index(index, name) for name in distinct])
    if len(distinct) == 1 and found[0] < 0 <= only:
        reader.warn(table, f"its one site, '{distinct[0]}', is taken to be the sensor '{names[only]}'.")
        found[0] = only
    if (found < 0).any():
        hint = (
            f"{suggest(distinct[np.argmax(found < 0)], names)} To leave it out, list it in readings.ignore."
        )
        table.require(found[rows] >= 0, "sensor", f"is not in the sensor table. {hint}")
    return found[rows, None]


def _index(index: dict[str, int], *spellings: str) -> int:
    """A sensor's, or −1. A spreadsheet may have added an apostrophe, or dropped leading zeros."""
    for name in (own for spelling in spellings for own in (fold(spelling), fold(spelling).removeprefix("'"))):
        if name in index:
            return index[name]
    padded = [
        at for known, at in index.items() if name.isdigit() and known.isdigit() and int(known) == int(name)
    ]
    return padded[0] if len(padded) == 1 else -1


def _periods(reader: Reader, table: Table, series: Array) -> tuple[Array, Array]:
    """The end and the length of each row's averaging window."""
    sensors, time = reader.case.sensors, read_times(reader, table, series)
    window, from_start = np.full(len(table), np.nan), time_column(table) == "start"
    if from_start and "end" in table:
        window = read_ends(reader, table, time, series) - time
    elif "window" in table:
        window = quantities.numbers(reader, table, ["window"], "time", optional=True)[:, 0]
        table.require(
            ~(window < 0), "window", 'is negative. For times at its start, set sensors.stamp = "start".'
        )
    window = np.where(np.isnan(window), sensors.window, window)
    after = 1.0 if from_start else 0.0 if time_column(table) == "end" else sensors.after_stamp
    return time + after * window, window


def _sds(reader: Reader, table: Table, columns: list[Header], found: quantities.Measures) -> Array | None:
    """Each cell's sd, from its own column's or else the row's. With no unit it has that of the value."""
    result = np.full(found.values.shape, np.nan)
    for at, column in enumerate(columns):
        own = [
            h
            for h in quantities.companions(table, column, "sd")
            if column.words in h.words and h not in columns
        ]
        for header in (own or ([table.header("sd")] if "sd" in table else []))[:1]:
            sd = (
                table.numbers(header, optional=True)
                if not header.unit
                else quantities.measures(reader, table, [header], None).values[:, 0]
            )
            scale: Any = np.abs(found.values[:, at]) / 100 if header.unit == "%" else found.factors[:, at]
            if header.unit not in ("", "%", column.unit) and units.is_unit(header.unit):
                scale = reader.factors(table, "concentration", {header.unit: header})[header.unit]
            result[:, at] = np.where(quantities.fill_codes(sd, None, True), np.nan, sd) * scale
            remedy = "is not positive. Correct it, or empty it and set readings.noise_sd."
            table.require(~(result[:, at] <= 0) | np.isnan(found.values[:, at]), header, remedy)
    return None if np.isnan(result).all() else result
