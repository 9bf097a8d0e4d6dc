"""The run's time axis."""

import datetime
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError
from .job_sections import TimeRange
from .sections import Time
from .units import Units, factor
from .zones import parse_zone

MOST_READINGS = 6_000_000


@dataclass(frozen=True)
class Clock:
    """The history nodes. With an `epoch`, times count from then in a `unit` of so many `seconds`, and
    date-times with no offset are in the `zone`, if there is one."""

    nodes: Array
    epoch: datetime.datetime | None = None
    zone: datetime.tzinfo | None = None
    unit: str = ""
    seconds: float = 1.0

    @classmethod
    def of(cls, time: Time, units: Units | None = None) -> "Clock":
        unit, seconds = (units.time, factor(units.time, "s") or 1.0) if units else ("", 1.0)
        if not isinstance(time.start, datetime.datetime):
            return cls(np.linspace(time.start, time.end, time.steps + 1), None, None, unit, seconds)
        zone = parse_zone(time.zone) if time.zone else time.start.tzinfo
        start, end = _zoned(time.start, zone, "time.start"), _zoned(time.end, zone, "time.end")
        return cls(
            np.linspace(0, (end - start).total_seconds() / seconds, time.steps + 1),
            start,
            zone,
            unit,
            seconds,
        )

    @property
    def slack(self) -> float:
        """Times closer than this are the same time."""
        return float(1e-9 * np.ptp(self.nodes) + 4 * np.spacing(np.abs(self.nodes).max()))

    @property
    def span(self) -> str:
        return " to ".join(self.label(time, 10) for time in self.nodes[[0, -1]])

    def label(self, time: float, digits: int = 6) -> str:
        if self.epoch and abs(time * self.seconds) < 5e9:
            return str(self.dates(np.array([round(time * self.seconds) / self.seconds]))[0])
        return f"{time:.{digits}g} {self.unit}".strip()

    def duration(self, length: float) -> str:
        return f"{float(f'{length:.3g}'):g} {self.unit or 's' * bool(self.epoch)}".strip()

    def periods(self, given: tuple[tuple[Any, Any], ...], key: str) -> Array:
        """In order, and with overlaps counted once: (periods, 2)."""
        periods = np.array(sorted([self.number(moment, key) for moment in period] for period in given))
        for start, stop in periods[periods[:, 1] <= periods[:, 0]]:
            raise InputError(
                f"{key}: {self.label(start)} to {self.label(stop)} is no period. Let it end after it starts."
            )
        return np.maximum.accumulate(periods.ravel()).reshape(-1, 2)

    def shares(self, periods: tuple[tuple[Any, Any], ...], key: str) -> Array:
        """The share of each node's time that lies in one of the `periods`."""
        edges = np.r_[self.nodes[0], (self.nodes[1:] + self.nodes[:-1]) / 2, self.nodes[-1]]
        covered = np.sum([np.diff(edges.clip(*period)) for period in self.periods(periods, key)], axis=0)
        if not covered.any():
            raise InputError(f"{key}: no period lies in the run ({self.span}). Change it, or [time].")
        return covered / np.diff(edges)

    def covers(self, times: Array) -> Array:
        return (times >= self.nodes[0] - self.slack) & (times <= self.nodes[-1] + self.slack)

    def dates(self, times: Array) -> Any:
        elapsed = pd.to_timedelta(np.round(times * self.seconds * 1e6), unit="us")
        dates = pd.Timestamp(self.epoch) + elapsed  # type: ignore[arg-type]
        return dates.tz_convert(self.zone) if self.zone else dates

    def listed(self, times: TimeRange | tuple[Any, ...], key: str) -> Array:
        """The times that a case's key lists or spans, checked against the run."""
        if isinstance(times, TimeRange):
            start, stop = self.number(times.start, key), self.number(times.stop, key)
            count = (stop - start + self.slack) / times.step
            if not 0 <= count < MOST_READINGS:
                raise InputError(
                    f"{key}: needs start ≤ stop and fewer than {MOST_READINGS:,} times. Change it."
                )
            values = start + times.step * np.arange(int(count) + 1)
        else:
            values = np.array([self.number(moment, key) for moment in times])
        if not self.covers(values).all():
            outside = values[~self.covers(values)][0]
            raise InputError(f"{key}: {outside:.10g} is outside the run ({self.span}). Change it, or [time].")
        return np.unique(np.clip(values, self.nodes[0], self.nodes[-1]))

    def number(self, moment: Any, key: str) -> float:
        if not isinstance(moment, datetime.datetime):
            return float(moment)
        if self.epoch is None or (moment.tzinfo and not self.zone):
            raise InputError(f"{key}: write this time in the same form as time.start and time.end.")
        return (_zoned(moment, self.zone, key) - self.epoch).total_seconds() / self.seconds


def _zoned(moment: datetime.datetime, zone: datetime.tzinfo | None, key: str) -> datetime.datetime:
    """With a fixed offset, so that differences are elapsed time even across a change of the clocks."""
    if zone is None or moment.tzinfo:
        return moment
    offset, other = (moment.replace(tzinfo=zone, fold=fold).utcoffset() for fold in (0, 1))
    if offset is None or offset != other:
        raise InputError(f"{key}: the clocks of time.zone change at {moment}. Add its UTC offset.")
    return moment.replace(tzinfo=datetime.timezone(offset))
