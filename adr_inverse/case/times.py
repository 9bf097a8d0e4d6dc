"""A table's times on the run's axis."""

import datetime
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError
from . import quantities, units
from .dates import TIME_OF_DAY, parse_dates
from .headers import Header
from .localising import ABOUT_A_ZONE, SECOND, on_axis, table_zone
from .reader import Reader
from .tables import MISSING, Table, Text

_DATED = r"\d[:/]\d|\d[.-]\d+[.-]\d|\d\W*[a-zA-Z]{3}.*\d\d|[a-zA-Z]{3}.*\d,? \d|\dT\d"
_OF_DAY = rf"(?i){TIME_OF_DAY}(?:\s*[a-z+\-].*)?"
_MIDNIGHT = r"(?i)[ T](?:0?0:00(?::00)?|12:00(?::00)? AM)$"
_SPREADSHEET_DAY_ZERO = np.datetime64("1899-12-30", "us")
_DAY = 86400
_ORDERS = {"dmy": "day, month, year", "mdy": "month, day, year", "ymd": "year, month, day"}


def time_column(table: Table) -> str:
    if "start" in table and "end" in table:
        return "start"
    return next(role for role in ("time", "start", "end", "date") if role in table)


def read_times(reader: Reader, table: Table, series: Array | None = None) -> Array:
    """Each row's time. The rows of one label in `series`, as a sensor's, are in the order of their log."""
    times = _column(reader, table, time_column(table), "date", series)
    if "subsecond" in table and reader.clock.epoch:
        scale = 1.0 if table.header("subsecond").unit else 1e-3
        times += np.nan_to_num(table.numbers("subsecond", True)) * scale / reader.clock.seconds
    return times


def read_ends(reader: Reader, table: Table, starts: Array, series: Array | None = None) -> Array:
    """The end of each row's period, or NaN where the table gives none."""
    role, ends = "end" if "end" in table else "end date", np.full(len(table), np.nan)
    if role not in table or role == time_column(table):
        return ends
    if not (filled := ~table.text(role).str.lower().isin(MISSING).to_numpy()).any():
        return ends
    date = "end date" if "end date" in table else "date"
    ends[filled] = _column(reader, table.take(filled), role, date, None if series is None else series[filled])
    if date == "date" and date in table and reader.clock.epoch:
        ends += (ends < starts) * _DAY / reader.clock.seconds  # past midnight
    table.require(~(ends < starts), role, "is before its start. Correct it.")
    return ends


def _column(reader: Reader, table: Table, role: str, date: str, series: Array | None) -> Array:
    header, clock = table.header(role), reader.clock
    text, sample = table.text(header), table.sample(header)
    dated = bool(sample.str.contains(_DATED).any())
    if clock.epoch is None:
        problem = "is a date or a time of day, but the run is in numbers. Put date-times in [time]."
        table.require(not dated or ~text.str.contains(_DATED), role, problem)
        return quantities.numbers(reader, table, [role], "time")[:, 0]
    headers, walls = [header], None
    if role != date and date in table and (not dated or sample.str.fullmatch(_OF_DAY).all()):
        table.require(text.str.fullmatch(_OF_DAY), role, "is no time of day. Write it as 08:30:00.")
        headers.insert(0, table.header(date))
    elif dated and not sample.str.replace(_MIDNIGHT, "", regex=True).str.contains(r"[:T]\d").any():
        headers += _time_of_day(reader, table, header)
    if len(headers) > 1:
        text = _days(table, headers[0]) + " " + table.text(headers[1])
    elif not dated:
        plain, walls = _counts(reader, table, header)
        if plain is not None:
            return plain
    table.require(not dated or len(headers) > 1 or ~text.str.fullmatch(_OF_DAY), role, "has no date. Add it.")
    for other in table.unused if dated or len(headers) > 1 else ():
        if table.sample(other).str.fullmatch(r"(?i)[ap]\.?m\.?").mean() == 1:
            text = text + " " + table.text(other)
    named = table_zone(reader, table, headers)
    if walls is not None:
        return on_axis(reader, table, header, walls, named, series)
    options, own = _parse(reader, table, headers, text)
    if clock.zone is None:
        remedy = (
            "has a UTC offset but time.start has none. Set time.zone, or add one to time.start and time.end."
        )
        table.require(own == "", role, remedy)
    walls = _choose_order(reader, table, headers, options)
    return on_axis(reader, table, headers[-1], walls, np.where(own == "", named, own), series)


def _days(table: Table, header: Header) -> Text:
    """A column of dates, to which a time of day can be added."""
    text = table.text(header).str.replace(_MIDNIGHT, "", regex=True)
    if text.str.fullmatch(r"\d{5}").all():
        return pd.Series((np.datetime64("1899-12-30") + text.astype(int).to_numpy()).astype(str), text.index)
    return text


def _time_of_day(reader: Reader, table: Table, dates: Header) -> list[Header]:
    """For dates alone: the column, of whatever name, that holds the time of day."""
    others = [own for own in reader.unread(table) if own.role not in ("zone", "window", "end")]
    found = [own for own in others if table.sample(own).str.fullmatch(_OF_DAY).mean() > 0.5]
    hours = [own for own in others if re.search(r"\b(?:h(?:ou)?rs?|hh ?(?:mm)?|clock|time)\b", own.words)]
    hours = [own for own in hours if table.sample(own).str.fullmatch(r"[\d.,]+").any()]
    if len(found) > 1 or hours:
        raise InputError(
            f"{table.origin}: '{(hours or found)[-1].text}' may be the time of day for '{dates.text}'. Keep "
            "one column with times such as 08:30, and list any other in readings.ignore."
        )
    return found


def _counts(reader: Reader, table: Table, header: Header) -> tuple[Array | None, Array | None]:
    """Numbers in a run of date-times, as times on its axis, or else as wall-clock times, or else neither if
    they are dates such as 202405170830."""
    clock, text = reader.clock, table.text(header)
    assert clock.epoch is not None
    start = np.datetime64(clock.epoch.replace(tzinfo=None), "us")
    if text.str.fullmatch(r"(?:19|20)\d\d[01]\d[0-3]\d(?:\d{4}|\d{6})?").all() or (
        reader.case.readings.date_format and text.str.fullmatch(r"\d{8,14}").all()
    ):
        return None, None
    for other in reader.unread(table):
        if re.fullmatch(r"year|month|day|doy|day of year|j(?:ulian )?day", other.words):
            raise InputError(
                f"{table.origin}: its dates seem to be spread over columns such as '{other.text}'. Join "
                "them, as in 2024-05-17 08:30, or list that column in readings.ignore."
            )
    # A zone in the header is no unit.
    bare = replace(header, unit="") if re.search(ABOUT_A_ZONE, header.unit) else header
    plain = quantities.numbers(reader, table, [bare], "time")[:, 0]
    timed = quantities.unit_column(table, header, "time") is not None or units.may_be_unit(bare.unit)
    if (timed and clock.covers(plain).any()) or not text.str.fullmatch(r"[\d.,eE+]+").all():
        return plain, None
    values = table.numbers(header)
    days = (values - (start - _SPREADSHEET_DAY_ZERO) / SECOND / _DAY) * _DAY
    # As plain times, a spreadsheet's days would miss the run, or crowd into one of its steps.
    odd = np.ptp(values) < np.diff(clock.nodes)[0] or (values % 1).any() or not clock.covers(plain).any()
    if odd and np.abs(days).max() < 1e4 * _DAY and clock.covers(days / clock.seconds).any():
        reader.note(table, f"'{header.text}' is read as a spreadsheet's count of days.")
        return None, start + np.round(days * 10).astype(int) * SECOND // 10
    for scale in (1, 1e-3) if not clock.covers(plain).any() else ():
        unix = values * scale - clock.epoch.replace(tzinfo=clock.epoch.tzinfo or datetime.UTC).timestamp()
        if np.abs(unix - unix.clip(0, clock.nodes[-1] * clock.seconds)).min() < _DAY:
            table.require(
                clock.zone is not None, header, "is a Unix time, which needs the run's zone. Set time.zone."
            )
            return unix / clock.seconds, None
    if header.role == "date":
        table.require(False, header, "is no date in the run. Write it as 2024-05-17.")
    return plain, None


def _parse(reader: Reader, table: Table, headers: list[Header], text: Text) -> tuple[dict[str, Array], Array]:
    assert reader.clock.epoch is not None
    order = "".join(dict.fromkeys(re.findall(r"([dmy])\1", headers[0].unit.lower())))
    index, distinct = pd.factorize(text)
    cells, form = pd.Series(distinct), reader.case.readings.date_format
    cells = cells if form else cells.str.replace(r"^(\d{8})(\d{4}|\d{6})$", r"\1T\2", regex=True)
    try:
        options, named = parse_dates(cells, form, order * (len(order) == 3), reader.clock.epoch.year)
    except (ValueError, re.error) as error:
        raise InputError(f"{table.origin}: readings.date_format: {error}. Correct it.") from None
    return {name: walls[index] for name, walls in options.items()}, named.to_numpy(dtype=object)[index]


def _choose_order(reader: Reader, table: Table, headers: list[Header], options: dict[str, Array]) -> Array:
    """The one order of day, month and year that makes dates of all cells, and that the run can mean."""
    clock, form = reader.clock, reader.case.readings.date_format
    assert clock.epoch is not None
    fewest = min(options.values(), key=lambda walls: np.isnat(walls).sum())
    example = f"readings.date_format says, {form}" if form else "2024-05-17 08:30:00"
    table.require(~np.isnat(fewest), headers[-1], f"is not a date-time. Write it as {example}.")
    start = np.datetime64(clock.epoch.replace(tzinfo=None), "us")
    whole = {name: (walls - start) / SECOND for name, walls in options.items() if not np.isnat(walls).any()}
    margin = _DAY * bool(clock.zone)  # the table's zone may not be the run's
    inside = {
        name: np.abs(own - np.clip(own, 0, clock.nodes[-1] * clock.seconds)) <= margin
        for name, own in whole.items()
    }
    best = max(whole, key=lambda name: inside[name].sum())
    for name, own in whole.items():
        rival = inside[name] & (own != whole[best])
        # An order that misses the run in part is still a rival if it fills more of it.
        beaten = (
            inside[best].all()
            and not inside[name].all()
            and rival.any()
            and np.ptp(own[rival]) <= np.ptp(whole[best])
        )
        remedy = 'Write the year first, or set readings.date_format, as in "%d/%m/%Y %H:%M".'
        table.require(~rival | beaten, headers[0], f"may have the day or the month first. {remedy}")
    if any((own != whole[best]).any() for own in whole.values()):
        reader.note(table, f"its dates are read as {_ORDERS[best]}, which alone fits the run.")
    return options[best]
