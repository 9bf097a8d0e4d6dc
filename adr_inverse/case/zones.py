"""Time zones by any of their names, and wall-clock times in them."""

import datetime
import functools
import re
import zoneinfo

import numpy as np
import pandas as pd

from ..arrays import Array

# Those whose abbreviations are known, and whose changes of the clocks are looked for. The first wins.
COMMON = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Anchorage"),
    *(
        "America/Halifax",
        "Pacific/Honolulu",
        "Europe/London",
        "Europe/Lisbon",
        "Europe/Berlin",
        "Europe/Athens",
    ),
    *("Asia/Tokyo", "Australia/Sydney", "Australia/Adelaide", "Australia/Perth", "Pacific/Auckland"),
)
SHARED_NAMES = ("CST", "CDT", "PST", "AST", "BST")  # with zones on other continents
_OFFSET = r"(?:UTC|GMT|UT|Z)?\s*(?:([+\-−])?\s*(\d{1,2})(?::?([0-5]\d))?(?::00)?\s*H?)?"
HOUR = np.timedelta64(3600, "s")


@functools.cache
def _abbreviations(names: tuple[str, ...]) -> dict[str | None, datetime.timedelta | None]:
    days = [
        datetime.datetime(2024, month, 1, tzinfo=zoneinfo.ZoneInfo(name))
        for name in names[::-1]
        for month in (1, 7)
    ]
    return {day.tzname(): day.utcoffset() for day in days}


@functools.cache
def _regions() -> dict[str, str]:
    return {name.upper(): name for name in zoneinfo.available_timezones() if "/" in name}


@functools.cache
def parse_zone(text: str, home: datetime.tzinfo | None = None) -> datetime.tzinfo | None:
    """From an offset, an abbreviation or a region; None if it is none of these. `home` is the run's zone."""
    name = text.strip("()[] ").upper()
    if words := re.search(
        r"\b(EASTERN|CENTRAL|MOUNTAIN|PACIFIC) (STANDARD |DAYLIGHT )?TIME",
        f"{name} TIME" if name.isalpha() else name,
    ):
        if re.search("AUS|EUROPE", name):
            return None
        name = f"{words[1][0]}{words[2][0]}T" if words[2] else COMMON["ECMP".index(words[1][0])].upper()
    name = {"MEZ": "CET", "MESZ": "CEST", "ZULU": "UTC", "COORDINATED UNIVERSAL TIME": "UTC"}.get(name, name)
    if name and (found := re.fullmatch(_OFFSET, name)):
        offset = datetime.timedelta(hours=int(found[2] or 0), minutes=int(found[3] or 0))
        return (
            datetime.timezone(-offset if found[1] in ("-", "−") else offset)
            if offset.seconds <= 50400 and not offset.days
            else None
        )
    if "/" in name:
        return zoneinfo.ZoneInfo(region) if (region := _regions().get(name.replace(" ", "_"))) else None
    own = (home.key,) if isinstance(home, zoneinfo.ZoneInfo) else ()
    if (known := _abbreviations(own + COMMON).get(name)) is None:
        return None
    at_home = home.utcoffset(datetime.datetime(2024, 1, 1)) if home else None
    far = (
        at_home and not words and name in SHARED_NAMES and abs(known - at_home) > datetime.timedelta(hours=4)
    )
    return None if far else datetime.timezone(known)


def in_utc(walls: Array, zone: datetime.tzinfo) -> tuple[Array, Array]:
    """The earlier and the later moment at which the clocks show each of the `walls`; NaT if they never do."""
    index = pd.DatetimeIndex(walls)
    both = [
        index.tz_localize(zone, ambiguous=np.full(len(index), summer), nonexistent="NaT")
        .tz_convert(None)
        .to_numpy()
        for summer in (True, False)
    ]
    return np.minimum(*both), np.maximum(*both)


def second_pass(walls: Array, twice: Array) -> Array:
    """For a series in the order of time: 1 where the clocks have gone back, and NaN where that is unclear.
    `twice` marks the times that the clocks show twice."""
    result = np.zeros(len(walls))
    for start, stop in np.flatnonzero(np.diff(np.r_[False, twice, False])).reshape(-1, 2):
        first = max(start - 1, 0)
        back = first + 1 + np.flatnonzero(np.diff(walls[first : stop + 1]) <= 0 * HOUR)
        clear = len(back) == 1 and start < back[0] < stop
        result[start:stop] = np.arange(start, stop) >= back[0] if clear else np.nan
    return result


def clock_change(walls: Array) -> int | None:
    """Where a series in the order of time jumps as the clocks of a common zone do, if it does."""
    steps = np.diff(walls)
    if (
        len(steps) < 3
        or np.mean(steps > 0 * HOUR) < 0.6
        or (usual := np.median(steps[steps > 0 * HOUR])) > HOUR
    ):
        return None
    # Samples may be taken twice, so one time that repeats counts only in an hourly log.
    back = (steps >= -HOUR) & ((steps < 0 * HOUR) | (steps == usual - HOUR))
    jumps = np.flatnonzero(back | (steps == usual + HOUR))
    for name in COMMON if len(jumps) else ():
        zone = zoneinfo.ZoneInfo(name)
        early, late = in_utc(walls[jumps + 1], zone)
        changed = np.where(back[jumps], late > early, np.isnat(in_utc(walls[jumps] + usual, zone)[0]))
        if changed.any():
            return int(jumps[changed.argmax()] + 1)
    return None
