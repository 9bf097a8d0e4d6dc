"""Tables as people save them give the clean file's numbers, or a message that names the cause."""

import contextlib
import datetime
import zoneinfo

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adr_inverse import Case, InputError
from adr_inverse.case import tables
from adr_inverse.case.clock import Clock
from adr_inverse.case.inputs import read_history, read_readings, read_sites

NUMBERS = {"end": 10}
DATES = {"start": "2024-05-17T08:00:00", "end": "2024-05-19T08:00:00"}
CLEAN = "sensor,time,value\nA,1,0.5\nA,2.5,1234.5\nB,1,-0.25\n"


def read(source, time=NUMBERS, names=("A", "B"), **keys):
    case = Case(time=time, readings={"path": source, **keys})
    return read_readings(case, np.array(names), Clock.of(case.time))


def listed(measured):
    return list(zip(measured.rows.site, measured.rows.time, measured.value, strict=True))


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "r.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "r.csv"

    return save


@pytest.fixture
def workbook(tmp_path):
    def save(*rows):
        book = openpyxl.Workbook()
        book.active.append(["About this campaign"])
        sheet = book.create_sheet("data")
        for row in rows:
            sheet.append(row)
        book.save(tmp_path / "r.xlsx")
        return tmp_path / "r.xlsx"

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "   "),
        CLEAN.replace("-", "−").rstrip(),
        "Campaign, May\n\n" + CLEAN + ",,\n# checked\n",
        "sep=;\nsensor;time;value\nA;1;0,5\nA;2,5;1.234,5\nB;1;-0,25\n",
        'sensor,time,value\nA,1,0.5\nA,2.5,"1,234.5"\nB,1,-0.25\n',
        'sensor,time,value\nA,1,"0,5"\nA,"2,5","1 234,5"\nB,1,"-0,25"\n',
        'Value (mg/L), TIME ,Station,note\n-0.25,1,b,"wet, cold"\n1234.5,2.5,a,\n5E-1,1, A ,\n',
        "time,A,B\n2.5,1234.5,\n1,0.5,-0.25\n",
        "t;b [ppm];a [ppm];remarks\n1;-0,25;0,5;visit 2\n2,5;NaN;1234,5;\n",
        ",sensor,time,value\n0,A,1,0.5\n1,A,2.5,1234.5\n2,B,1,-0.25\n",
    ],
)
def test_forms_of_one_table(saved, text):
    assert listed(read(saved(text))) == [(0, 1, 0.5), (0, 2.5, 1234.5), (1, 1, -0.25)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "AA,3,1", "row 5: sensor 'AA'.*Did you mean 'A'"),
        (CLEAN + "A,11,1", r"row 5: time '11' is outside the run \(0 to 10\)"),
        (CLEAN + "A,3,inf", "row 5: value 'inf' is not a finite number"),
        (CLEAN + "A,3,1e999", "row 5: value '1e999' is not a finite"),
        (CLEAN + "A,3,>0.1", "row 5: value '>0.1'"),
        (CLEAN + "A,3,ND", "row 5: value 'ND' names no limit. Set readings.detection_limit"),
        (CLEAN + "A,,1", "row 5: time '' is empty"),
        (CLEAN + "A,3,1,5", "row 5: more cells.*decimal comma"),
        (CLEAN + "A,2024-05-17,1", "row 5: .*the run is in numbers"),
        ("sensor,time,value,sd\nA,1,1,-9.99", "row 2: sd '-9.99' is not positive"),
        ("sensor,time,value,sd\nA,1,1,0", "row 2: sd '0' is not positive"),
        ("sensor,time,value,window\nA,1,1,2", "row 2: .*opens before the run"),
        ('sensor,time,value\nA,1,"1,234"', "row 2: .*thousands separator"),
        ("sensor;time;value\nA;1;1,5\nA;2;0.512\nA;3;1.234", "row 4: .*thousands separator"),
        ('sensor,time,value,note\nA,1,1,"wet\nA,2,1,\n', "row 2: a quote is never closed"),
        ("sensor,time,value,Value\nA,1,1,2", "appears twice"),
        ("sensor,time,reading,concentration\nA,1,1,2", "both 'reading' and 'concentration'"),
        ("time,A,battery\n1,1,12.5", "'battery' is not in the sensor table.*readings.ignore"),
        ("time,A (mg/L),A (K)\n1,1,280", "one of several for its sensor"),
        ("time A B\n1 2 3\n2   3", "row 3: fewer cells"),
        ("sensor,time,value\n", "no rows"),
        ("sensor,time,value\nA,1,\n", "has 0 readings"),
        ("", "no header row"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ((CLEAN + "Brücke,1,1").encode("cp1252"), "not UTF-8"),
    ],
)
def test_bad_tables_are_refused_by_name(saved, content, message):
    with pytest.raises(InputError, match=rf"r\.csv.*{message}"):
        read(saved(content))


def test_gaps_are_counted_and_listed_columns_ignored(saved):
    measured = read(saved("time,A,B,Battery\n1,,2,12\n2,NA,,12\n3,4,5,12\n"), ignore="battery")
    assert (listed(measured), measured.dropped) == ([(0, 3, 4), (1, 1, 2), (1, 3, 5)], 3)
    assert len(read(saved(CLEAN + "spare,1,1"), ignore=["Spare"]).value) == 3


def test_sd_and_window_stay_with_their_row(saved):
    measured = read(saved("sensor,time,value,sd,window\nB,4,1,0.1,2\nA,5,2,,\nA,3,3,0.3,1\n"), noise_sd=7)
    assert measured.sd.tolist() == [0.3, 7, 0.1]
    assert measured.rows.window.tolist() == [1, 0, 2]
    assert measured.line.tolist() == [4, 3, 2]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("time,A\n2024-05-18 13:30,1", {}),
        ("Timestamp,A\n2024-05-18T13:30:00.000,1", {}),
        ("time,A\n2024/05/18 13:30,1", {}),
        ("time,A\n18.05.2024 13:30,1", {}),
        ("time,A\n18/05/24 13:30,1", {}),
        ("time,A\n5/18/2024 1:30 PM,1", {}),
        ("time,A\n18-May-2024 13:30,1", {}),
        ("Date,Time,A\n2024-05-18,13:30:00,1", {}),
        ("time (s),A\n106200,1", {}),
        ("time,A\n202405181330,1", {"date_format": "%Y%m%d%H%M"}),
    ],
)
def test_date_times(saved, text, keys):
    assert listed(read(saved(text), DATES, **keys)) == [(0, 29.5 * 3600, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,A\n45430.5625,1", "spreadsheet's count of days"),
        ("time (min),A\n30,1", "not in seconds"),
        ("time,A\n13:30,1", "has no date"),
        ("time,A\n2024-05-18T13:30Z,1", "has a UTC offset"),
        ("time,A\n2024-02-30 10:00,1", "is not a date-time"),
    ],
)
def test_unclear_times_are_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(text), DATES)


def test_day_or_month_first_is_not_guessed(saved):
    year, path = {"start": "2024-01-01", "end": "2024-12-31"}, saved("time,A\n01/02/2024,1")
    with pytest.raises(InputError, match=r"day or the month first.*date_format"):
        read(path, year)
    assert read(path, year, date_format="%d/%m/%Y").rows.time == [31 * 86400]
    assert read(path, year, date_format="%m/%d/%Y").rows.time == [86400]


def test_utc_offsets(saved):
    zone = zoneinfo.ZoneInfo("Europe/Berlin")  # its clocks go forward in this night
    time = {
        key: datetime.datetime(2024, 3, 31, hour, tzinfo=zone) for key, hour in (("start", 0), ("end", 6))
    }
    assert Clock.of(Case(time=time).time).nodes[-1] == 5 * 3600
    text = "time,A\n2024-03-31T00:00Z,1\n2024-03-31T04:00+02:00,2\n2024-03-31 00:30,3"
    assert listed(read(saved(text), time)) == [(0, 1800, 3), (0, 3600, 1), (0, 10800, 2)]


def test_workbooks(workbook):
    when = datetime.datetime(2024, 5, 17, 9)
    path = workbook(["Logger 7"], [], [None, "Time", "A", "B"], [None, when, 0.3, "#N/A"])
    measured = read(path, DATES)
    assert (measured.rows.time, measured.value, measured.dropped) == ([3600], pytest.approx([0.3]), 1)
    path = workbook(["date", "time", "A"], [when.date(), when.time(), 2])
    assert listed(read(path, DATES)) == [(0, 3600, 2)]
    with pytest.raises(InputError, match="row 2: A '#DIV/0!'"):
        read(workbook(["time", "A"], [1, "#DIV/0!"]))
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="not a readable workbook"):
        read(path)


def test_names_stay_text(saved):
    names = ["001", "NA", "=1+1", "1e3", "Brücke", "T"]
    sites, _ = read_sites(saved("sensor,x\n" + "".join(f"{name},0\n" for name in names)), "key", 1)
    assert sites.names.tolist() == names
    text = "sensor,time,value\n1,1,0\nNA,1,1\n'=1+1,1,2\n1e3,1,3\nBru\u0308cke,1,4\nT,1,5\n"
    wide = f"time,{','.join(names)}\n1,0,1,2,3,4,5"
    for form in (text, wide):
        assert listed(read(saved(form), names=names)) == [(index, 1, index) for index in range(6)]


def test_data_frames_keep_every_digit():
    values = np.random.default_rng(0).standard_normal(50) * 1e-7
    values[3] = np.nan
    frame = pd.DataFrame({"B": values}, index=pd.date_range("2024-05-17 08:00", periods=50, freq="min"))
    measured = read(frame, DATES)
    assert measured.value.tolist() == np.delete(values, 3).tolist()
    assert measured.rows.time.tolist() == np.delete(60 * np.arange(50), 3).tolist()


def test_a_table_past_the_limit_is_not_opened(tmp_path):
    with (tmp_path / "r.csv").open("wb") as file:
        file.truncate(tables.LARGEST_FILE + 1)
    with pytest.raises(InputError, match="256 MB at most"):
        read(tmp_path / "r.csv")


CELLS = st.sampled_from(
    [
        *("A", "B", "1", "2.5", "1,5", "1.234", "-3", "", "NA", "inf", "1e400", '"', "#", "²", "13:30", "\r"),
        *("2024-05-18", "18/05/2024 10:00", "0001-01-01", "9999-12-31T23:59+14:00", "31 Feb 99", "1/1/00"),
    ]
) | st.text(max_size=4)
HEADERS = st.sampled_from(
    [
        "sensor,time,value",
        "time,A,B",
        "date,time,A",
        "time,value,sd",
        "sensor,x,y",
        "sensor,x,x2,cost",
        "date,sd",
    ]
)


@settings(max_examples=120)
@given(HEADERS, st.lists(st.lists(CELLS, min_size=2, max_size=3), max_size=3), st.sampled_from(",;\t"))
def test_any_table_is_read_or_refused(tmp_path_factory, header, rows, mark):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_bytes("\n".join(map(mark.join, [header.split(","), *rows])).encode())
    case = Case(time=DATES)
    for reader in (
        lambda: read(path),
        lambda: read(path, DATES, ["A"]),
        lambda: read_sites(path, "key", 1),
        lambda: read_history(case, path, "key", Clock.of(case.time)),
    ):
        with contextlib.suppress(InputError):
            reader()
