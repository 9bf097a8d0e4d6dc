"""Text as wall-clock times."""

import re
import warnings

import numpy as np
import pandas as pd

from ..arrays import Array
from .tables import Text

TIME_OF_DAY = r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?:\s*([ap])\.?m\b\.?)?+"
_ZONED = rf"(?i)^(.*?(?:{TIME_OF_DAY}|\dT\d{{4,6}}(?:\.\d+)?+))\s*([a-z(\[+\-−].*)$"
_TRIPLE = r"^(\d{1,4})([./-]) ?(\d{1,2})[./-] ?(\d{1,4})\.?$"
_NEVER = np.datetime64("NaT", "us")


def parse_dates(text: Text, form: str | None, order: str, year: int) -> tuple[dict[str, Array], Text]:
    """The wall-clock times under each order of day, month and year that the text allows, and the zone that
    each cell names. Cells that are no date-times are NaT.

    `form` is a format for `strptime`, which may be meant for another table. `order`, such as "dmy", may be
    empty. A year of two digits is the one nearest to `year`.
    """
    zones = pd.Series("", index=text.index, dtype=str)
    if re.search(_ZONED, text.iloc[0]) or (walls := _read(text, form or "ISO8601")) is None:
        parts = text.str.extract(_ZONED)
        text, zones = parts[0].fillna(text), parts[5].fillna("")
        form = form and re.sub(r"\s*(?:%:?[zZ]|Z|UTC|GMT)\s*(?:%z)?$", "", form)
        walls = _read(text, form or "ISO8601")
    # ISO's parser would also take a bare year or month, and a year of fewer digits.
    plain = form or text.str.match(r"\d{4}(?:[-/.]\d\d?[-/.]|\d\d)\d").all()
    if walls is not None and plain and ((form and not np.isnat(walls).all()) or not np.isnat(walls).any()):
        return {"ymd": walls}, zones
    parts = text.str.extract(rf"(?i)^(.*?)(?:[\s,_T]+{TIME_OF_DAY})?$")
    hour, minute, second = (
        pd.to_numeric(parts[at].fillna("0").str.replace(",", "."), errors="coerce") for at in (1, 2, 3)
    )
    noon = parts[4].fillna("").str.lower()
    valid = (hour <= np.where(noon == "", 24, 12)) & (minute < 60) & (second < 61)
    seconds = (hour.where(noon == "", hour % 12 + 12 * (noon == "p")) * 3600 + minute * 60 + second).where(
        valid
    )
    of_day = pd.to_timedelta((seconds * 1e6).round(), unit="us").to_numpy(dtype="timedelta64[us]")
    index, days = pd.factorize(parts[0].fillna(""))
    return {name: own[index] + of_day for name, own in _days(pd.Series(days), order, year).items()}, zones


def _read(text: Text, form: str) -> Array | None:
    """None if some cell names a zone."""
    with warnings.catch_warnings(action="ignore"):
        try:
            found = pd.to_datetime(text, format=form, errors="coerce")
        except ValueError as error:
            if "imezone" not in str(error):
                raise
            return None
    return None if found.dt.tz else found.to_numpy(dtype="datetime64[us]")


def _days(text: Text, order: str, year: int) -> dict[str, Array]:
    # Only a date that spells its month is safe to parse freely.
    spelt = _read(text.where(text.str.contains(r"\d.*[a-zA-Z]{3}.*\d\d|[a-zA-Z]{3}.*\d\D+\d\d"), ""), "mixed")
    compact = _read(text.where(text.str.fullmatch(r"\d{8}(?:T[\d.]+)?"), ""), "ISO8601")
    others = np.full(len(text), _NEVER) if spelt is None or compact is None else np.fmin(spelt, compact)
    parts = text.str.extract(_TRIPLE)
    numbers = parts[[0, 2, 3]].apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float)
    dotted = (parts[1].dropna() == ".").all()  # with dots the day comes first, by convention
    found = {}
    for name in [order] if order else ["dmy"] if dotted else ["dmy", "mdy", "ymd"]:
        own = np.where(numbers[:, :1] > 99, numbers, numbers[:, [name.index(part) for part in "ymd"]])
        own[:, 0] += np.where(own[:, 0] < 100, np.round((year - own[:, 0]) / 100) * 100, 0)
        frame = pd.DataFrame(
            np.where((own[:, 1:] < 32).all(1, keepdims=True), own, np.nan), columns=["year", "month", "day"]
        )
        found[name] = np.fmin(others, pd.to_datetime(frame, errors="coerce").to_numpy(dtype="datetime64[us]"))
    return found
