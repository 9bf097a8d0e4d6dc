"""Every spelling of a time gives the same moment, or a message that says why it cannot."""

import datetime
import zoneinfo

import numpy as np
import pandas as pd
import pytest
from reading import DATES, listed, read, reader_of

from adr_inverse import Case, InputError
from adr_inverse.case.clock import Clock
from adr_inverse.case.series import read_history

BERLIN = DATES | {"zone": "Europe/Berlin"}
AUTUMN = {"start": "2024-11-03 00:00", "end": "2024-11-03 04:00"}


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("time,A\n2024-05-18 13:30,1", {}),
        ("Timestamp,A\n2024-05-18T13:30:00.000,1", {}),
        ("time,A\n2024/05/18 13:30,1", {}),
        ("time,A\n18.05.2024 13:30,1", {}),
        ("time,A\n18/05/24 13:30,1", {}),
        ("time,A\n24-05-18 13:30,1", {}),
        ("time,A\n5/18/2024 1:30 PM,1", {}),
        ("time,A\n18-May-2024 13:30,1", {}),
        ('time,A\n"May 18, 2024 1:30:00 p.m.",1', {}),
        ("Date,Time,A\n2024-05-18,13:30:00,1", {}),
        ("Sample Date,Start Time,A\n5/18/2024 0:00,1:30 pm,1", {}),
        ("Date,Clock,A\n2024-05-18,13:30,1", {}),
        ("Date,Time,ms,A\n2024-05-18,13:29:59,1000,1", {}),
        ("Date,Time,A\n45430,13:30,1", {}),
        ("Date,Time Taken,A\n2024-05-18 00:00:00,13:30,1", {}),
        ("date,time,AM/PM,A\n2024-05-18,01:30,PM,1", {}),
        ("date,,A\n2024-05-18,13:30,1", {}),
        ("Time (min since start),A\n1770,1", {}),
        ("time (s),A\n106200,1", {}),
        ("time (min),A\n1770,1", {}),
        ("time_h,A\n29.5,1", {}),
        ("time,A\n45430.5625,1", {}),
        ("time,A\n202405181330,1", {}),
        ("time,A\n202405181330,1", {"date_format": "%Y%m%d%H%M"}),
        ("time,A\n2024-139 13:30,1", {"date_format": "%Y-%j %H:%M"}),
    ],
)
def test_date_times(saved, text, keys):
    assert listed(read(saved(text), DATES, **keys)) == [(0, 29.5 * 3600, 1)]


@pytest.mark.parametrize(
    "text",
    [
        "time,A\n2024-05-18 13:30,1",
        "time,A\n2024-05-18T11:30Z,1",
        "time,A\n05/18/2024 12:30:00 PM +01:00,1",
        "time,A\n2024-05-18 14:30:00 GMT+03:00,1",
        "time,A\n2024-05-18 06:30 UTC-5,1",
        "time,A\n20240518T133000+0200,1",
        "time,A\n18 May 2024 7:30 am EDT,1",
        "time,A\n2024-05-18 17:00+05:30,1",
        "time,A\n2024-05-18 20:30 Asia/Tokyo,1",
        "Timestamp (UTC),A\n2024-05-18 11:30,1",
        "time_utc,A\n2024-05-18 11:30,1",
        "TIMESTAMP,A\nUTC,mg/L\n2024-05-18 11:30,1",
        '"Date Time, GMT-04:00",A\n05/18/24 07:30:00 AM,1',
        "Date (UTC),Time,A\n2024-05-18,11:30,1",
        "time,tz_cd,A\n2024-05-18 06:30,EST,1",
        "time,UTC offset,A\n2024-05-18 07:30,-4,1",
        "Time Zone: Pacific Daylight Time\ntime,A\n2024-05-18 04:30,1",
        "Time (Central Standard Time),A\n2024-05-18 05:30,1",
        "# All times are UTC\ntime,A\n2024-05-18 11:30,1",
        "Time (local),UTC Time,A\n2024-05-18 13:30,2024-05-18 11:30,1",
        "time,offset,A\n2024-05-18 12:30,+01:00,1",
        "time,utc offset (min),A\n2024-05-18 06:30,-300,1",
        "time,A\n1716031800,1",
    ],
)
def test_zones(saved, text):
    assert listed(read(saved(text), BERLIN)) == [(0, 29.5 * 3600, 1)]


@pytest.mark.parametrize(
    ("text", "time", "message"),
    [
        ("time,A\n13:30,1", DATES, "has no date"),
        ("time,A\n2024-05-18T13:30Z,1", DATES, "has a UTC offset"),
        ("time,A\n2024-02-30 10:00,1", DATES, "is not a date-time"),
        ("time,A\n2024-05-18 13:30 PM,1", DATES, "is not a date-time"),
        ("time (ft),A\n30,1", DATES, "cannot be converted"),
        ("Date,Hour,A\n2024-05-18,13,1", DATES, "'Hour' may be the time of day"),
        ("Year,DOY,time,A,B\n2024,139,830,1,1", DATES, "spread over columns"),
        ("Date,Time,A\n2024-05-18,1330,1", DATES, "is no time of day"),
        ("time,tz,A\n2024-05-18 13:30,IST,1", BERLIN, "unknown zone, 'IST'"),
        ("time,tz,A\n2024-11-03 01:30,EDT,1\n2024-11-03 01:30,EST,1", AUTUMN, "Set time.zone"),
        ("time,A\n2024-11-03 01:30,1", AUTUMN | {"zone": "America/New_York"}, "comes twice"),
        ("time,A\n2024-03-31 02:30,1", BERLIN, "skipped when the clocks go forward"),
    ],
)
def test_unclear_times_are_refused(saved, text, time, message):
    with pytest.raises(InputError, match=rf"r\.csv.*{message}"):
        read(saved(text), time)


def test_day_or_month_first_is_not_guessed(saved):
    year, path = {"start": "2024-01-01", "end": "2024-12-31"}, saved("time,A\n01/02/2024,1")
    with pytest.raises(InputError, match=r"day or the month first.*date_format"):
        read(path, year)
    assert read(path, year, date_format="%d/%m/%Y").rows.time == [31 * 86400]
    assert read(path, year, date_format="%m/%d/%Y").rows.time == [86400]
    assert read(saved("Date (MM/DD/YYYY),A\n01/02/2024,1"), year).rows.time == [86400]
    # Read as twelve days of January these all lie in the run, and as months only half do.
    monthly = saved("time,A\n" + "".join(f"01/{month:02}/2024,1\n" for month in range(1, 13)))
    with pytest.raises(InputError, match="day or the month first"):
        read(monthly, year | {"end": "2024-06-30"})


def test_utc_offsets(saved):
    zone = zoneinfo.ZoneInfo("Europe/Berlin")  # its clocks go forward in this night
    time = {
        key: datetime.datetime(2024, 3, 31, hour, tzinfo=zone) for key, hour in (("start", 0), ("end", 6))
    }
    assert Clock.of(Case(time=time).time).nodes[-1] == 5 * 3600
    text = "time,A\n2024-03-31T00:00Z,1\n2024-03-31T04:00+02:00,2\n2024-03-31 00:30,3"
    assert listed(read(saved(text), time)) == [(0, 1800, 3), (0, 3600, 1), (0, 10800, 2)]


@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
@pytest.mark.parametrize("minutes", [10, 60])
@pytest.mark.parametrize("order", [1, -1])
def test_clocks_that_change(day, minutes, order):
    moments = pd.date_range(day, periods=8, freq="h", tz="Europe/Berlin")
    moments = pd.date_range(moments[0], moments[-1], freq=f"{minutes}min")
    table = pd.DataFrame({"time": moments.strftime("%Y-%m-%d %H:%M"), "A": np.arange(len(moments))})[::order]
    time = {"start": f"{day} 00:00", "end": f"{day} 12:00"}
    measured = read(table, time | {"zone": "Europe/Berlin"})
    assert measured.rows.time.tolist() == (60 * minutes * measured.value).tolist()
    assert len(measured.value) == len(moments)
    with pytest.raises(InputError, match=r"as if the clocks changed. Set time\.zone"):
        read(table, time)


def test_tables_on_different_clocks_need_the_runs_zone(saved):
    reader = reader_of(DATES)
    read_history(reader, saved("time (UTC),value\n2024-05-17,1\n2024-05-20,1"), "key", None)
    with pytest.raises(InputError, match=r"in no stated zone, but those of .*r\.csv are in UTC"):
        read_history(reader, saved("time,value\n2024-05-17,1\n2024-05-20,1", "b.csv"), "key", None)


@pytest.mark.parametrize(
    ("text", "sensors"),
    [
        ("time,A\n2024-05-17 09:15,1", {"window": 900}),
        ("time,A\n2024-05-17 09:00,1", {"window": 900, "stamp": "start"}),
        ("time,A,window (min)\n2024-05-17 09:07:30,1,15", {"stamp": "middle"}),
        ("Start Time,A\n2024-05-17 09:00,1", {"window": 900}),
        ("Date,Start Time,End Time,A\n2024-05-17,09:00,09:15,1", {}),
        ("Start Date,End Date,A\n2024-05-17 09:00,2024-05-17 09:15,1", {}),
        ("start,end,A\n2024-05-17 09:00,2024-05-17 09:15,1", {}),
    ],
)
def test_forms_of_a_mean(saved, text, sensors):
    rows = read(saved(text), DATES, sensors=sensors).rows
    assert (rows.time, rows.window) == ([4500], [900])
