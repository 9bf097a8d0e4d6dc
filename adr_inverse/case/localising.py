"""The zone that a table's times are in, and those times on the run's axis."""

import datetime
import re

import numpy as np
import pandas as pd

from ..arrays import Array, groups
from ..errors import InputError
from . import zones
from .headers import Header
from .reader import Reader
from .tables import MISSING, Table

SECOND = np.timedelta64(1_000_000, "us")
_TITLE_ZONE = (
    r"(?i)(?:\btime ?zone|\btz|(?:utc|gmt|time) offset)[ :=,;\t]+([^,;\t\n]+)"
    r"|\btimes? (?:are |is )?(?:given |reported )?(?:in )?((?-i:[A-Z]{2,3}[TC])\b[+\-\d:]*)"
)
ABOUT_A_ZONE = (
    r"^[A-Z]{2,4}T$|^[+\-−]\d|(?i:utc|gmt|^z$|[a-z]/[a-z]{3}|zulu|universal|standard|daylight|summer"
    r"|eastern|central|mountain|pacific|^[a-z]{1,2}[sd]t$)"
)


def table_zone(reader: Reader, table: Table, headers: list[Header]) -> Array:
    """The zone that a column, a header or a title names for each row."""
    found = "".join(next(iter(re.findall(_TITLE_ZONE, table.titles)), ()))
    for header in headers:
        unit = re.sub(
            r"(?i)\b(?:[ymdhs]{2,}|tt|ts|iso ?8601|local(?: time)?$)\b[-/.:T]*", "", header.unit
        ).strip(" ,")
        found = unit if re.search(ABOUT_A_ZONE, unit) or zones.parse_zone(unit) else found
    # Beside a local time, a plain date is local too.
    beside = table.rivals.get("time", []) if len(headers) > 1 and not headers[0].unit else []
    local = any("local" in text.lower() for text in (*beside, *(header.text for header in headers)))
    if local and zones.parse_zone(found) == datetime.UTC:
        remedy = "Keep a date and a time of one kind, and list the rest in readings.ignore."
        raise InputError(f"{table.origin}: its times may be local or UTC. {remedy}")
    named = np.full(
        len(table), "" if "local" in found.lower() and "stand" not in found.lower() else found, dtype=object
    )
    # "Zone" alone may as well be an aquifer's.
    loose = [own for own in reader.unread(table) if own.words in ("zone", "offset", "utc", "gmt")]
    loose = [
        own
        for own in loose
        if all(
            zones.parse_zone(cell) and (own.words in ("utc", "gmt") or not re.fullmatch(r"[\d.]+", cell))
            for cell in table.sample(own).unique()
        )
    ]
    for header in [table.header("zone")] if "zone" in table else loose[:1]:
        own = table.text(header).str.replace(r"\.0$", "", regex=True)
        if header.unit.lower().startswith("min"):
            own = pd.Series(table.numbers(header)).map(
                lambda at: f"{'+-'[at < 0]}{abs(at) // 60:02.0f}:{abs(at) % 60:02.0f}"
            )
        named = np.where(own.str.lower().isin((*MISSING, "local")), named, own)
    return named


def on_axis(
    reader: Reader, table: Table, header: Header, walls: Array, named: Array, series: Array | None
) -> Array:
    """Wall-clock times in the zones that are `named`, or else in the run's."""
    clock = reader.clock
    assert clock.epoch is not None
    logs = list(groups(np.zeros(len(walls)) if series is None else series).values())
    logs = [rows[::-1] if walls[rows[0]] > walls[rows[-1]] else rows for rows in logs]
    index, names = pd.factorize(named)
    found = [zones.parse_zone(name, clock.zone) if name else clock.zone for name in names]
    for at, name in enumerate(names):
        remedy = "Write it as an offset, such as UTC+02:00."
        table.require(
            (index != at) | bool(found[at] or not name),
            header,
            f"is in an unknown zone, {name!r:.30}. {remedy}",
        )
    if not (any(names) or (reader.case.time and reader.case.time.zone)):
        for rows in logs:
            rows = (
                rows[~table.cells.iloc[rows].duplicated().to_numpy()]
                if (np.diff(walls[rows]) < 0 * SECOND).sum() > 1
                else rows
            )
            if (jump := zones.clock_change(walls[rows])) is not None:
                remedy = 'Set time.zone, as in "Europe/Berlin", or to an offset if the logger\'s never do.'
                table.require(
                    np.arange(len(walls)) != rows[jump], header, f"jumps as if the clocks changed. {remedy}"
                )
    if clock.zone is None:
        _require_one_clock(reader, table, found)
        return (walls - np.datetime64(clock.epoch, "us")) / SECOND / clock.seconds
    early, late = walls.copy(), walls.copy()
    for at, zone in enumerate(found):
        assert zone is not None
        early[index == at], late[index == at] = zones.in_utc(walls[index == at], zone)
    remedy = 'If the logger keeps one offset all year, state that, as in time.zone = "UTC+01:00".'
    table.require(~np.isnat(early), header, f"is skipped when the clocks go forward. {remedy}")
    second = np.zeros(len(walls))
    for rows in logs if (late > early).any() else ():
        second[rows] = zones.second_pass(walls[rows], (late > early)[rows])
    table.require(~np.isnan(second), header, f"comes twice when the clocks go back. Add its offset. {remedy}")
    start = np.datetime64(clock.epoch.astimezone(datetime.UTC).replace(tzinfo=None), "us")
    return (np.where(second == 1, late, early) - start) / SECOND / clock.seconds


def _require_one_clock(reader: Reader, table: Table, found: list[datetime.tzinfo | None]) -> None:
    """A run with no zone keeps the time of its tables, which must then all keep the same."""
    for zone in (str(zone or "no stated zone") for zone in found):
        first, origin = reader.named.setdefault("zone", (zone, table.origin))
        if zone != first:
            other = "others are" if origin == table.origin else f"those of {origin} are"
            raise InputError(
                f"{table.origin}: has times in {zone}, but {other} in {first}. Set time.zone to the zone of "
                "time.start, and of the times that name none."
            )
    if found[0]:
        reader.warn(
            table, f"its times are in {found[0]}, and so all times are taken to be. If not, set time.zone."
        )
