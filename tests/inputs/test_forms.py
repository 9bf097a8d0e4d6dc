"""One set of readings, written in random combinations of forms, comes back the same or is refused."""

import csv
import io

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import read

from adr_inverse import InputError

ZONE, NAMES, LIMIT = "America/New_York", ["weir", "SD"], 0.25
START = pd.Timestamp("2024-11-02 22:00", tz=ZONE)  # the clocks go back four hours later
MOMENTS = pd.date_range(START - pd.Timedelta("1h"), periods=19, freq="30min")
VALUES = np.round(np.random.default_rng(3).lognormal(0, 1.2, (len(MOMENTS), 2)), 3)
VALUES[[4, 11], [0, 1]] = np.nan
TIMES = {
    "iso": lambda at: {"time": at.isoformat()},
    "utc": lambda at: {"Timestamp (UTC)": f"{at.tz_convert('UTC'):%Y-%m-%d %H:%M:%S}"},
    "wall": lambda at: {"Date Time": f"{at:%Y/%m/%d %H:%M}"},
    "american": lambda at: {"datetime": f"{at:%m/%d/%y %I:%M:%S %p %z}"},
    "european": lambda at: {"Date": f"{at:%d.%m.%Y}", "Sample Time": f"{at:%H:%M}"},
    "british": lambda at: {"time": f"{at:%d/%m/%Y %H:%M} {at.tzname()}"},
    "column": lambda at: {"datetime": f"{at:%d-%b-%Y %H:%M}", "tz_cd": at.tzname()},
    "logger": lambda at: {"Date Time, GMT-05:00": f"{at.tz_convert('-05:00'):%m/%d/%Y %H:%M}"},
    "serial": lambda at: {"time": (at.tz_localize(None) - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")},
    "minutes": lambda at: {"time (min)": (at - START) / pd.Timedelta("1min")},
}
UNITS = {"mg/L": 1, "µg/L": 1000, "g/m3": 1, "kg m-3": 0.001}
FORMS = st.fixed_dictionaries(
    {
        "time": st.sampled_from(list(TIMES)),
        "wide": st.booleans(),
        "units": st.lists(st.sampled_from(list(UNITS)), min_size=2, max_size=2),
        "unit in": st.sampled_from(["header", "cell", "column", "row"]),
        "limit in": st.sampled_from(["cell", "column"]),
        "gap": st.sampled_from(["", "NA", "-9999", "-999.99", "1e30", "NAN"]),
        "marks": st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|."]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "order": st.sampled_from(["kept", "reversed", "twice", "shuffled"]),
        "title": st.booleans(),
        "battery": st.booleans(),
        "capitals": st.booleans(),
    }
)


def cells(form, name, at, value):
    """One reading's columns, and the unit of each."""
    unit = form["units"][at if form["wide"] or form["unit in"] in ("cell", "column") else 0]
    below, own = value < LIMIT, f"{name} " * form["wide"]
    text = f"{max(value, LIMIT) * UNITS[unit]:.10g}".replace(".", form["marks"][1])
    text = "<" * bool(below and form["limit in"] == "cell") + text + f" {unit}" * (form["unit in"] == "cell")
    header = (name if form["wide"] else "Result") + f" ({unit})" * (form["unit in"] == "header")
    found = {header: form["gap"] if np.isnan(value) else text}
    found |= {f"{own}Units": unit} if form["unit in"] == "column" else {}
    found |= {f"{own}Qualifier": "<" * bool(below)} if form["limit in"] == "column" else {}
    return found, {header: unit}


def written(form):
    rows, units = [], {}
    for moment, values in zip(MOMENTS, VALUES, strict=True):
        row = {
            key: str(own).replace(".", form["marks"][1]) if isinstance(own, float) else own
            for key, own in TIMES[form["time"]](moment).items()
        }
        row |= {"Battery (V)": "12"} if form["battery"] else {}
        parts = [
            cells(form, name, at, value) for at, (name, value) in enumerate(zip(NAMES, values, strict=True))
        ]
        units |= parts[0][1] | parts[1][1]
        if form["wide"]:
            rows.append(row | parts[0][0] | parts[1][0])
        else:
            rows += [{"Site": name} | row | own for name, (own, _) in zip(NAMES, parts, strict=True)]
    header = list(rows[0])
    shuffled = [rows[at] for at in np.random.default_rng(1).permutation(len(rows))]
    rows = {"kept": rows, "reversed": rows[::-1], "twice": rows * 2, "shuffled": shuffled}[form["order"]]
    lines = [["Brücke 3, 12 °C"], []] * form["title"]
    lines += [[name.upper() if form["capitals"] and "µ" not in name else name for name in header]]
    lines += [[units.get(name, "") for name in header]] * (form["unit in"] == "row")
    text = io.StringIO()
    csv.writer(text, delimiter=form["marks"][0]).writerows(lines + [list(row.values()) for row in rows])
    return text.getvalue().encode(form["encoding"])


@settings(max_examples=300)
@given(FORMS)
def test_any_combination_of_forms(tmp_path_factory, form):
    path = tmp_path_factory.getbasetemp() / "forms.csv"
    path.write_bytes(written(form))
    time = {"start": "2024-11-02 22:00", "end": "2024-11-03 04:00", "zone": ZONE}
    try:
        found = read(path, time, NAMES, units={"concentration": "mg/L", "time": "h"})
    except InputError as error:
        # Only the order of the rows tells the two hours apart, and only the table its decimal mark.
        unordered = form["order"] == "shuffled" and form["time"] in ("wall", "european", "serial")
        assert (unordered and "comes twice" in str(error)) or (
            form["marks"][1] == "," and "decimal mark" in str(error)
        )
        return
    sensor, row = np.nonzero(~np.isnan(VALUES.T[:, 2:17]))
    values = VALUES[2 + row, sensor]
    assert found.rows.site.tolist() == sensor.tolist()
    np.testing.assert_allclose(found.rows.time, row / 2, atol=1e-9)
    np.testing.assert_allclose(found.value, np.maximum(values, LIMIT), rtol=1e-9)
    assert found.censored.tolist() == (values < LIMIT).tolist()
    assert found.censored.any()
