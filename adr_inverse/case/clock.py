"""The run's time axis, and times in tables as numbers on it."""

import datetime
import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError
from .sections import Time, TimeRange
from .tables import Table

MOST_READINGS = 2_000_000
_SPREADSHEET_DAY_ZERO = datetime.date(1899, 12, 30).toordinal()
_DATED = r"\d[:/]\d|\d[.-]\d+[.-]\d|\d\W*[a-zA-Z]{3}.*\d|[a-zA-Z]{3}.*\d,? \d|\dT\d"
_YEAR_LAST = r"^(\d{1,2})([./-])(\d{1,2})[./-](\d{4}|\d{2})\b,?(.*)$"


@dataclass(frozen=True)
class Clock:
    """The history nodes. With an `epoch`, times are seconds since then."""

    nodes: Array
    epoch: datetime.datetime | None = None

    @classmethod
    def of(cls, time: Time) -> "Clock":
        if isinstance(time.start, datetime.datetime):
            return cls(np.linspace(0, (time.end - time.start).total_seconds(), time.steps + 1), time.start)
        return cls(np.linspace(time.start, time.end, time.steps + 1))

    @property
    def slack(self) -> float:
        """Times closer than this are the same time."""
        return float(1e-9 * np.ptp(self.nodes) + 4 * np.spacing(np.abs(self.nodes).max()))

    @property
    def span(self) -> str:
        ends = [self.nodes[0], self.nodes[-1]]
        return (
            " to ".join(map(str, self.dates(np.array(ends))))
            if self.epoch
            else f"{ends[0]:.10g} to {ends[1]:.10g}"
        )

    def label(self, time: float) -> str:
        return str(self.dates(np.array([time]))[0].round("s")) if self.epoch else f"{time:.6g}"

    def shares(self, periods: tuple[tuple[Any, Any], ...], key: str) -> Array:
        """The share of each node's time that lies in one of the `periods`."""
        edges = np.r_[self.nodes[0], (self.nodes[1:] + self.nodes[:-1]) / 2, self.nodes[-1]]
        covered, reached = np.zeros(len(self.nodes)), -np.inf
        for start, stop in sorted([self._number(moment, key) for moment in period] for period in periods):
            if stop <= start:
                raise InputError(
                    f"{key}: {self.label(start)} to {self.label(stop)} is no period. Let it end after it "
                    "starts."
                )
            covered += np.diff(np.clip(edges, max(start, reached), reached := max(stop, reached)))
        if not covered.any():
            raise InputError(f"{key}: no period lies in the run ({self.span}). Change it, or [time].")
        return covered / np.diff(edges)

    def covers(self, times: Array) -> Array:
        return (times >= self.nodes[0] - self.slack) & (times <= self.nodes[-1] + self.slack)

    def dates(self, times: Array) -> Any:
        return pd.Timestamp(self.epoch) + pd.to_timedelta(np.round(times, 6), unit="s")  # type: ignore[arg-type]

    def listed(self, times: TimeRange | tuple[Any, ...], key: str) -> Array:
        """The times that a case's key lists or spans, checked against the run."""
        if isinstance(times, TimeRange):
            start, stop = self._number(times.start, key), self._number(times.stop, key)
            count = (stop - start + self.slack) / times.step
            if not 0 <= count < MOST_READINGS:
                raise InputError(
                    f"{key}: needs start ≤ stop and fewer than {MOST_READINGS:,} times. Change it."
                )
            values = start + times.step * np.arange(int(count) + 1)
        else:
            values = np.array([self._number(moment, key) for moment in times])
        if not self.covers(values).all():
            outside = values[~self.covers(values)][0]
            raise InputError(f"{key}: {outside:.10g} is outside the run ({self.span}). Change it, or [time].")
        return np.unique(np.clip(values, self.nodes[0], self.nodes[-1]))

    def _number(self, moment: Any, key: str) -> float:
        if not isinstance(moment, datetime.datetime):
            return float(moment)
        if self.epoch is None or (moment.tzinfo and not self.epoch.tzinfo):
            raise InputError(f"{key}: write this time in the same form as time.start and time.end.")
        return (moment.replace(tzinfo=moment.tzinfo or self.epoch.tzinfo) - self.epoch).total_seconds()

    def column(self, table: Table, date_format: str | None = None) -> Array:
        """A table's times: numbers, date-times, or a date column beside a time-of-day column."""
        names = [name for name in ("date", "time") if name in table.columns]
        text = table.text(names[-1])
        dated = text.str.contains(_DATED)
        compact = date_format and self.epoch and text.str.fullmatch(r"\d{8,14}").all()  # as 202405170830
        if not (dated.any() or compact):
            return self._numbers(table, names)
        if self.epoch is None:
            problem = "is a date or a time of day, but the run is in numbers. Put date-times in [time]."
            table.require(~dated.to_numpy(dtype=bool), names[-1], problem)
        if len(names) == 2 and text.str.fullmatch(r"\d{1,2}:.*").all():
            text = table.text("date").str.removesuffix(" 00:00:00") + " " + text
        table.require(~text.str.match(r"\d{1,2}:").to_numpy(dtype=bool), names[-1], "has no date. Add it.")
        readings = [text] if date_format else _year_first(text)
        options = [self._seconds(table, names[-1], option, date_format) for option in readings]
        best = max(options, key=lambda times: (np.isfinite(times).sum(), self.covers(times).sum()))
        form = f"readings.date_format says, {date_format}" if date_format else "2024-05-17 08:30:00"
        table.require(np.isfinite(best), names[-1], f"is not a date-time. Write it as {form}.")
        for other in options:
            if np.isfinite(other).all() and self.covers(other).sum() == self.covers(best).sum():
                remedy = 'Write the year first, or set readings.date_format, as in "%d/%m/%Y %H:%M".'
                table.require(other == best, names[0], f"may have the day or the month first. {remedy}")
        return best

    def _numbers(self, table: Table, names: list[str]) -> Array:
        """Times in numbers. In a run of date-times these are seconds, unless something says otherwise."""
        column = names[-1]
        times = table.numbers(column)
        if self.epoch is None:
            return times
        remedy = "Write date-times, as in 2024-05-17 08:30:00, or seconds since time.start."
        if table.unit(column) not in ("", "s", "sec", "secs", "second", "seconds") or "date" in names:
            raise InputError(f"{table.origin}: '{table.columns[column]}' is not in seconds. {remedy}")
        days = (times - (self.epoch.toordinal() - _SPREADSHEET_DAY_ZERO)) * 86400
        if len(times) and ((days >= -86400) & (days <= self.nodes[-1] + 86400)).all():
            table.require(np.array([False]), column, f"looks like a spreadsheet's count of days. {remedy}")
        return times

    def _seconds(self, table: Table, column: str, text: "pd.Series[str]", date_format: str | None) -> Array:
        assert self.epoch is not None
        zoned = text.str.contains(
            r":\d\d(?:\.\d+)?\s*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$", case=False
        ).to_numpy(dtype=bool)
        if self.epoch.tzinfo is None:
            table.require(
                ~zoned,
                column,
                "has a UTC offset but time.start has none. Add one to time.start and time.end.",
            )
        with warnings.catch_warnings(action="ignore"):
            try:
                stamps = pd.to_datetime(text, format=date_format or "ISO8601", errors="coerce", utc=True)
            except (ValueError, re.error) as error:
                raise InputError(f"{table.origin}: readings.date_format: {error}. Correct it.") from None
            if (
                date_format is not None and stamps.isna().all()
            ):  # it is meant for another of the case's tables
                stamps = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
            if date_format is None and stamps.isna().any():
                # Only text that leads with its year, or spells its month, is safe to parse freely.
                clear = text.where(
                    text.str.contains(r"^\d{4}[/.-]|[a-zA-Z]{3}.*\d{2}")
                    & ~text.str.match(r"\d{4}-(?:1[3-9]|[23]\d)")
                )
                # The last of these takes any form, but is slow.
                for form in ("%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "mixed"):
                    left = clear.where(stamps.isna())
                    stamps = stamps.where(
                        left.isna(), pd.to_datetime(left, format=form, errors="coerce", utc=True)
                    )
        local = (stamps - pd.Timestamp(self.epoch.replace(tzinfo=datetime.UTC))).dt.total_seconds().to_numpy()
        return local + zoned * (self.epoch.utcoffset() or datetime.timedelta()).total_seconds()


def _year_first(text: "pd.Series[str]") -> list["pd.Series[str]"]:
    """Each way to read dates that end in their year. With dots, the day comes first by convention."""
    parts = text.str.extract(_YEAR_LAST)
    if parts[0].isna().all():
        return [text]
    year = parts[3].where(parts[3].str.len() == 4, "20" + parts[3])
    orders = [(2, 0)] if (parts[1].dropna() == ".").all() else [(2, 0), (0, 2)]
    return [
        (year + "-" + parts[month].str.zfill(2) + "-" + parts[day].str.zfill(2) + parts[4]).fillna(text)
        for month, day in orders
    ]
