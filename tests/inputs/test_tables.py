"""Tables as people save them give the clean file's numbers, or a message that names the cause."""

import contextlib
import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import DATES, listed, read, reader_of

from adr_inverse import InputError
from adr_inverse.case import sheets
from adr_inverse.case.inputs import read_sites
from adr_inverse.case.readings import read_readings
from adr_inverse.case.series import read_history, read_log

CLEAN = "sensor,time,value\nA,1,0.5\nA,2.5,1234.5\nB,1,-0.25\n"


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
        CLEAN.encode("utf-16"),
        ("Brücke, 5 °C\n" + CLEAN).encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        CLEAN + CLEAN,
        CLEAN + "A,11,7\nA,-1,7\nA,4,-9999\nB,4,1e30\nB,5,-999.99\nB,6,99999",
        "sensor,time,conc_mg_L\nA,1,0.5 mg/L\nA,2.5,1234.5mg/L\nB,1,-0.25",
        "time,A (mg/L),B (µg/L)\n1,0.5,-250\n2.5,1234.5,",
        "time,A,B\nh,mg/L,ug/L\n1,0.5,-250\n2.5,1234.5,",
        "time,A,A flag,B,B_flag,Temp,Temp flag\n1,0.5,ok,-0.25,,4,X\n2.5,1234.5,,77,bad,5,",
        "sensor,time,value,flag\nA,1,0.5,O\nA,2.5,1234.5,O\nB,1,-0.25,O\nB,2,,N",
        "site,well,time,reading,result,state\nX,A,1,0.5,9,ND\nX,A,2.5,1234.5,9,ND\nX,B,1,-0.25,9,U",
        "sys_loc_code,time,value,Water Temp,Temp Flag\nA,1,0.5,4,bad\nA,2.5,1234.5,4,\nB,1,-0.25,4,",
        "time,A (left bank),B (mg/L),Blank\n1,0.5,-0.25,ND\n2.5,1234.5,,ND",
        "time,A,Unit,B,Unit\n1,0.5,mg/L,-250,ug/L\n2.5,1234.5,mg/L,,",
        ",sensor,time,value\n0,A,1,0.5\n1,A,2.5,1234.5\n2,B,1,-0.25\n",
    ],
)
def test_forms_of_one_table(saved, text):
    assert listed(read(saved(text))) == [(0, 1, 0.5), (0, 2.5, 1234.5), (1, 1, -0.25)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "AA,3,1", "row 5: sensor 'AA'.*Did you mean 'A'"),
        ("sensor,time,value\nA,11,1", r"row 2: time '11' is outside the run \(0 to 10\)"),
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
        (bytes(range(256)), "not text"),
        (CLEAN + "A,3,5l", "row 5: value '5l' is not a finite number"),
        ("sensor,time,value,flag\nA,1,1,\nA,2,1,Z", "row 3: flag 'Z' is a code.*readings.flags"),
        ("sensor,time,value,qualifier\nA,1,1,>", "row 2: qualifier '>' marks a value above"),
        ("time,A,B,flag\n1,1,2,<", "row 2: flag '<' does not say which column"),
        ("sensor,time,value,unit\nA,1,1,mg/L\nA,2,1,NTU", "'NTU' where.*'mg/L'"),
        ("sensor,time,value,unit\nA,1,1,mg/L\nA,2,1,ug/L\nA,3,1,", "row 4: .*has no unit"),
        ("sensor,time,value,parameter\nA,1,1,Cl\nB,2,1,Br", "by 'parameter': 'Cl', 'Br'.*readings.where"),
        ("sensor,time,value,depth\nA,1,1,2\nA,1,3,5", "by 'depth': '2', '5'"),
        ("sensor,time (s),value,window (min)\nA,5,1,1", r"'min' where.*'s'. Add \[units\]"),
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
    sites, _ = read_sites(
        reader_of(), saved("sensor,x\n" + "".join(f"{name},0\n" for name in names)), "key", 1
    )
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
        file.truncate(sheets.LARGEST_FILE + 1)
    with pytest.raises(InputError, match="256 MB at most"):
        read(tmp_path / "r.csv")


CELLS = st.sampled_from(
    [
        *("A", "B", "1", "2.5", "1,5", "1.234", "-3", "", "NA", "inf", "1e400", '"', "#", "²", "13:30", "\r"),
        *("2024-05-18", "18/05/2024 10:00", "0001-01-01", "9999-12-31T23:59+14:00", "31 Feb 99", "1/1/00"),
        *("<", "<1", "ND", "mg/L", "1 mg/L", "-9999", "EDT", "45430.5", "2024-05-18 10:00"),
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
        "time,value,flag",
        "time,value,unit",
        "time,A,tz",
        "start,end,A",
        "time,speed,direction",
    ]
)


@settings(max_examples=120)
@given(HEADERS, st.lists(st.lists(CELLS, min_size=2, max_size=3), max_size=3), st.sampled_from(",;\t"))
def test_any_table_is_read_or_refused(tmp_path_factory, header, rows, mark):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_bytes("\n".join(map(mark.join, [header.split(","), *rows])).encode())
    for reader in (
        lambda: read(path),
        lambda: read(path, DATES, ["A"]),
        lambda: read_sites(reader_of(), path, "key", 1),
        lambda: read_history(reader_of(time=DATES), path, "key", "rate"),
        lambda: read_log(reader_of(time=DATES, flow={"kind": "log", "path": path}), 2),
    ):
        with contextlib.suppress(InputError):
            reader()


@pytest.mark.parametrize(
    "text",
    [
        "time,A\n1,<0.5\n2,3",
        "time,A\n1,< 0.5 mg/L\n2,3 mg/L",
        "time,A\n1,0.5 U\n2,3 J",
        "time,value,remark_cd\n1,0.5,<\n2,3,",
        "time,value,Lab Qualifier\n1,0.5,U\n2,3,J",
        "time,value,comment\n1,0.5,not detected\n2,3,turbid",
        "time,value,detected\n1,0.5,N\n2,3,Y",
        "time,value,censored\n1,0.5,True\n2,3,False",
        "time,value,detection limit\n1,ND,0.5\n2,3,0.5",
        "time,value,flag,MDL,unit\n1,,ND,500,ug/L\n2,3,,0.5,mg/L",
        "time,,A\n1,<,0.5\n2,,3",
        "time,A,A_Q,VC,VC_Q\n1,0.5,U,1,\n2,3,,1,U",
        "time,result,result_unit,detect_flag,reporting_detection_limit,detection_limit_unit\n1,,mg/L,N,500,ug/L\n2,3,mg/L,Y,500,ug/L",
        "time,result,unit,MDL (ug/L)\n1,ND,,500\n2,3,mg/L,500",
        "time,A,A_cd\n1,0.5,P:<\n2,3,A",
    ],
)
def test_forms_of_a_non_detect(saved, text):
    measured = read(saved(text), names=["A"])
    assert (measured.value.tolist(), measured.censored.tolist()) == ([0.5, 3], [True, False])


def test_the_case_settles_what_a_table_leaves_open(saved):
    path = saved("Site,t,Analyte,Result,QA\nA,1,Cl,2,x\nA,1,Br,3,y\nA,2,Cl,4,y\nA,3,Cl,5,z\nA,4,Cl,Ice,x")
    flags = {"X": "keep", "y": "drop", "z": "below"}
    measured = read(path, where={"analyte": "cl"}, flags=flags, missing="ice")
    assert (listed(measured), measured.censored.tolist()) == ([(0, 1, 2), (0, 3, 5)], [False, True])
    path = saved("time,ch1,ch2,ch3\n1,4,5,-999")
    assert listed(read(path, column={"A": "ch3", "B": "CH1"}, missing=[])) == [(0, 1, -999), (1, 1, 4)]


def test_a_reading_that_only_looks_like_a_fill_code_stays(saved):
    assert read(saved("time,A\n1,400\n2,999\n3,700\n4,-999")).value.tolist() == [400, 999, 700]


def test_mixed_units_need_the_case_if_it_has_amounts(saved):
    path = saved("time,A (mg/L),B (ug/L)\n1,1,1")
    with pytest.raises(InputError, match=r"Add \[units\]"):
        read(path, noise_sd=0.1)
    assert read(path, units={"concentration": "ug/L"}, noise_sd=0.1).value.tolist() == [1000, 1]


def test_sds_follow_their_readings_units(saved):
    path = saved("time,A (mg/L),A sd,B (mg/L),B_sd (ug/L)\n1,1,0.1,1,30")
    assert read(path, units={"concentration": "ug/L"}).sd.tolist() == [100, 30]
    assert read(saved("time,A,sd (%)\n1,20,5")).sd.tolist() == [1]


def test_every_column_is_used_or_listed(saved):
    reader = reader_of(readings={"path": saved("time,A,B,Battery,note\n1,2,3,12,wet\n1,4,3,12,\n20,1,1,12,")})
    assert read_readings(reader, np.array(["A", "B"])).value.tolist() == [2, 4, 3]
    warnings, notes = map(" ".join, reader.findings())
    assert "ignored: 'Battery', 'note'" in notes
    for finding in ("left out: 2, in rows 4", "count once: rows 3", "replicates: rows 2, 3"):
        assert finding in warnings


def test_a_file_for_each_logger(tmp_path):
    for name, value in (("a", 1), ("B", 2)):
        (tmp_path / f"{name}.csv").write_text(f"#,time,Temp,Cond\n1,5,20,{value}")
    paths = [tmp_path / "B.csv", tmp_path / "a.csv"]
    for column in ("cond", {"A": "Cond", "B": "Cond"}):
        assert listed(read(paths, column=column)) == [(0, 5, 1), (1, 5, 2)]
    for name, analyte in (("a", "Cl"), ("B", "Br")):
        (tmp_path / f"{name}.csv").write_text(f"time,analyte,value\n1,{analyte},2")
    with pytest.raises(InputError, match="its analyte is 'Cl', but"):
        read(paths)


def test_a_sheet_can_be_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "r.xlsx") as book:
        for name, value in (("May", 1), ("June", 2)):
            pd.DataFrame({"time": [3], "A": [value]}).to_excel(book, sheet_name=name, index=False)
    assert listed(read(tmp_path / "r.xlsx", sheet="june")) == [(0, 3, 2)]
    for sheet, message in ((None, "'May', 'June'.*`sheet`"), ("Jun", "Did you mean 'June'")):
        with pytest.raises(InputError, match=message):
            read(tmp_path / "r.xlsx", sheet=sheet)


@settings(max_examples=150)
@given(
    st.lists(st.text("aeAE µ°³äöüßéèñçøåÜ–’€", min_size=1, max_size=9), min_size=1, max_size=3),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([0, 3, 3000]),
)
def test_text_comes_back_in_each_encoding(tmp_path_factory, words, encoding, rows):
    text, path = (
        f"time,{','.join(words)}\n" + "2024-05-17 08:00,1.5\n" * rows,
        tmp_path_factory.getbasetemp() / "t",
    )
    path.write_bytes(text.encode(encoding))
    # Some pairs of letters in Windows-1252 are also UTF-8, and then nothing can tell.
    assert sheets.read_text(path) in (
        text,
        path.read_bytes().decode(errors="replace") * (encoding == "cp1252"),
    )


@pytest.mark.parametrize(
    "head",
    [
        *(
            f"time,{name}"
            for name in (
                "Cl_ugL_avg",
                "Cl ng/mL",
                "Cl ug l-1",
                "Cl(µg/L) raw",
                "Cl..ug.L.",
                "ug/L",
                "Cl (ug/L as Cl)",
            )
        ),
        "Units: ug/L\ntime,value",
        "h,ug/L\ntime,value",
        "time,A\ns,\n,ug/L",
        "# 12 00940 Chloride, water, micrograms per liter\ntime,12_00940",
    ],
)
def test_a_unit_is_found_wherever_it_stands(saved, head):
    assert read(saved(f"{head}\n1,2000"), names=["A"], units={"concentration": "mg/L"}).value.tolist() == [2]


def test_another_columns_unit_does_not_scale_a_place(saved):
    reader = reader_of(units={})
    for text in (
        "well,x,elevation,elev_unit\nA,10,300,ft",
        "name,location,x,units\nA,roof,10,ppm",
        "id,x,unit\nA,0.01,km",
    ):
        assert read_sites(reader, saved(text), "key", 1)[0].start.tolist() == [[10]]
