"""The wind table of a surface layer: means over periods, with as much of the turbulence as was measured."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError
from . import quantities, units
from .headers import Header
from .reader import Reader, listed
from .series import logged_velocities
from .tables import Table
from .times import read_ends, read_times, time_column

SHORTEST_PERIOD = 60.0  # seconds: over less, a plume is no steady state
FEWEST_DIRECTIONS = 10  # in a period, whose spread then stands for sd_theta
FASTEST = 75.0  # m/s
_SD = r"(?:sd1?|std|stdev|std dev|sigma|σ)"
_DIRECTION = r"(?:theta|θ|(?:wind ?|w)?dir(?:ection)?|wd)"
# For each optional column: its spellings, its unit, and the range of what is plausible.
COLUMNS = {
    "sd_theta": (rf"{_SD} ?{_DIRECTION}|{_DIRECTION} ?{_SD}", "degree", 0, 180),
    "uw": (r"(?:cov )?u ?w(?: cov)?", "m2/s2", -10, 10),
    "vw": (r"(?:cov )?v ?w(?: cov)?", "m2/s2", -10, 10),
    "wt": (r"(?:cov )?w ?ts?(?: cov)?", "K m/s", -2, 2),
    "ustar": (r"u ?star|friction velocity", "m/s", 0, 5),
    "obukhov": (r"(?:monin )?obukhov(?: length)?|l|mo length", "m", -np.inf, np.inf),
    "temperature": (r"(?:air ?)?temp(?:erature)?|t ?air|ta?|air ?tc?", "K", 200, 340),
    "pressure": (r"(?:air ?|barometric |atmospheric )?press(?:ure)?|bp|pa?", "Pa", 5e4, 1.1e5),
}
_TO_KELVIN = {"k": (1.0, 0.0), "c": (1.0, 273.15), "f": (5 / 9, 459.67 * 5 / 9)}


def read_wind(reader: Reader) -> pd.DataFrame:
    """A row for each period, in order: start and end on the run's axis, vx, vy and the `COLUMNS` in their
    units, with NaN for what was not measured. `obukhov` is given as its inverse."""
    flow, seconds = reader.case.flow, reader.clock.seconds
    table = reader.table(flow.path, "flow.path", ["time", "vx"], flow.sheet)
    # A weather station writes SI units, whatever those of the case are.
    in_si = replace(reader, case=reader.case.replace({"units": {}, "search": None, "sources": None}))
    velocity = logged_velocities(in_si, table, 2)
    table.require(
        ~(np.hypot(*velocity.T) > FASTEST),
        "vx" if "vx" in table else "speed",
        "is no wind in m/s. Name its unit in the header, or list it in readings.missing.",
    )
    columns = {name: _optional(in_si, table, name) for name in COLUMNS}
    with np.errstate(divide="ignore"):
        columns["obukhov"] = 1 / np.where(columns["obukhov"] == 0, np.nan, columns["obukhov"])
    rows = pd.DataFrame({"vx": velocity[:, 0], "vy": velocity[:, 1]} | columns, index=table.cells.index)
    filled: Array = ~np.isnan(velocity.sum(1))
    if not filled.any():
        raise InputError(f"{table.origin}: no row has both components of the wind. Fill them in.")
    rows = _in_periods(reader, table.take(filled), rows.loc[filled])
    if (rows["end"] - rows["start"]).median() * seconds < 0.75 * SHORTEST_PERIOD:
        reader.note(table, "its rows are averaged to minutes.")
        rows = _averaged(rows, SHORTEST_PERIOD / seconds, reader.clock.nodes[0])
    return rows.reset_index(drop=True)


def _optional(reader: Reader, table: Table, name: str) -> Array:
    pattern, unit, lowest, highest = COLUMNS[name]
    found = [
        header
        for header in reader.unread(table)
        if re.fullmatch(pattern, re.sub(r" (?:avg|mean|wvt)$", "", header.words))
    ]
    found = [header for header in found if header.words.replace(" ", "_") == name] or found
    if len(found) > 1:
        raise InputError(
            f"{table.origin}: {listed(own.text for own in found)} could all be {name}. Keep one."
        )
    if not found:
        return np.full(len(table), np.nan)
    values = quantities.measures(reader, table, found, None).values[:, 0]
    scale, shift = _conversion(table, found[0], unit)
    values = scale * values + shift
    if len(found[0].words) == 1 and not lowest <= np.nanmedian(values) <= highest:  # such as P for rain
        table.used.discard(found[0].text)
        return np.full(len(table), np.nan)
    example = {"temperature": "temperature (°C)", "pressure": "pressure (hPa)"}.get(name)
    remedy = f"Name its unit in the header, as in '{example}'" if example else "Correct it"
    table.require(~((values < lowest) | (values > highest)), found[0], f"is implausible in {unit}. {remedy}.")
    return values


def _conversion(table: Table, header: Header, wanted: str) -> tuple[float, float]:
    """The factor and the shift from the header's unit."""
    given = header.unit or "C" * bool(re.match("air ?tc", header.words))
    if not units.may_be_unit(given) and not (wanted == "K" and given):
        return 1.0, 0.0
    if wanted == "K":
        found = _TO_KELVIN.get(re.sub(r"(?i)°|deg(?:rees?)?|[\s_]", "", given).lower()[:1])
    elif wanted == "K m/s":  # a difference of temperatures is the same in °C
        found = None if "W" in given else (1.0, 0.0)
    else:
        spelled = {"°": "degree", "degrees": "degree", "mb": "mbar"}.get(given.lower(), given)
        found = (factor, 0.0) if (factor := units.factor(spelled, wanted)) else None
    if found is None:
        raise InputError(
            f"{table.origin}: the column '{header.text}' is in {given!r:.40}, which cannot be converted to "
            f"{wanted}. Correct it."
        )
    return found


def _in_periods(reader: Reader, table: Table, rows: pd.DataFrame) -> pd.DataFrame:
    """Unless the table gives both ends, a period is as long as the usual step, so longer steps are gaps."""
    times = read_times(reader, table)
    rows = rows.assign(start=times, end=read_ends(reader, table, times))
    if (again := rows.duplicated()).any():
        reader.warn(table, f"rows that repeat earlier ones count once: {listed(rows.index[again], '{}')}.")
    rows = rows[~again].sort_values("start", kind="stable")
    times = rows["start"].to_numpy()
    steps, slack = np.diff(times), reader.clock.slack
    # A fast logger repeats a stamp now and then, and its rows are averaged anyway.
    fast = steps.size and np.mean(steps <= slack) < 0.1 and np.median(steps) * reader.clock.seconds < 10
    if steps.size and steps.min() <= slack and not fast:
        row = rows.index[int(steps.argmin()) + 1]
        raise InputError(f"{table.origin}, row {row}: shares its time with another row. Keep one series.")
    if not rows["end"].isna().any():
        return rows.assign(end=np.minimum(rows["end"], np.r_[times[1:], np.inf]))
    if not steps.size:
        raise InputError(f"{table.origin}: one row does not tell its period. Give it a start and an end.")
    usual = np.median(steps)
    lengths = np.r_[usual, np.where(steps < 1.5 * usual, steps, usual), usual]
    stamp = time_column(table) if time_column(table) in ("start", "end") else reader.case.flow.stamp
    after = {"start": 1.0, "middle": 0.5, "end": 0.0}[stamp]
    return rows.assign(start=times - (1 - after) * lengths[:-1], end=times + after * lengths[1:])


def _averaged(rows: pd.DataFrame, length: float, origin: float) -> pd.DataFrame:
    """Means over periods of that `length`. The directions' spread within each adds to sd_theta."""
    heading = np.arctan2(rows["vx"], rows["vy"])
    rows = rows.assign(sin=np.sin(heading), cos=np.cos(heading), sd_theta=rows["sd_theta"] ** 2)
    periods = rows.groupby(((rows["start"] + rows["end"]) / 2 - origin) // length)
    means = periods.mean()
    spread = np.degrees(np.sqrt(-2 * np.log(np.hypot(means["sin"], means["cos"]).clip(1e-9, 1)))) ** 2
    variance = (means["sd_theta"] + spread).fillna(spread.where(periods.size() >= FEWEST_DIRECTIONS))
    start = origin + length * means.index.to_numpy()
    return means.drop(columns=["sin", "cos"]).assign(sd_theta=variance**0.5, start=start, end=start + length)
