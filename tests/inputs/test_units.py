"""A site gives the same kilograms in any units and coordinates, and every result names its unit."""

import base64
import json
import re

import numpy as np
import pandas as pd
import pytest
import xarray

from adr_inverse import Case, InputError, check, export, place_sensors, run, simulate
from adr_inverse.case.units import Units, factor

FOOT, DAY = 0.3048, 86400.0
WELLS, DAYS = np.array([[50.0, 30], [70, 33]]), np.arange(10.0, 401, 10)
START = pd.Timestamp("2023-01-01")


def plume():
    """In kg/m³, of 2 kg that a point releases as a bell about day 80: the closed form, with no package."""
    moments = np.arange(0.25, 400, 0.5)
    masses = 2 * 0.5 * np.exp(-0.5 * ((moments - 80) / 20) ** 2) / (20 * np.sqrt(2 * np.pi))
    age = np.maximum(DAYS[:, None] - moments, 1e-9)
    found = [
        np.exp(-((x - 20 - 0.4 * age) ** 2 + (y - 30) ** 2) / (3.2 * age)) / (3.2 * np.pi * age) @ masses
        for x, y in WELLS
    ]
    return np.concatenate(found) / (0.25 * 10)


def aquifer(length="m", time="s", concentration="kg/m3", rate="kg/s", **units):
    """Its plain numbers are converted here by factors that are typed in."""
    metre, day = 1 / {"m": 1, "ft": FOOT}[length], {"s": DAY, "day": 1}[time]
    level, flow = {"kg/m3": 1, "ug/L": 1e6}[concentration], {"kg/s": 1 / DAY, "g/h": 1000 / 24}[rate]
    dates = np.tile(START + pd.to_timedelta(DAYS, unit="D"), 2)
    return Case(
        units={"length": length, "time": time, "concentration": concentration, "rate": rate, **units},
        domain={"box": [[0, 0], [120 * metre, 60 * metre]], "cell_size": 2 * metre},
        flow={"kind": "uniform", "velocity": [0.4 * metre / day, 0]},
        transport={"diffusivity": 0.8 * metre**2 / day, "porosity": 0.25, "thickness": 10 * metre},
        time={"start": START, "end": START + pd.Timedelta(days=400), "steps": 40},
        sources={
            "tank": {
                "centre": [20 * metre, 30 * metre],
                "prior": {"mean": 0, "sd": 0.02 * flow, "length": 30 * day},
                "on": [0, 200 * day],
            }
        },
        initial={"known": 0},
        sensors={"path": {"well": ["A", "B"], "x (m)": WELLS[:, 0], "y (km)": WELLS[:, 1] / 1000}},
        readings={
            "path": {"well": np.repeat(["A", "B"], len(DAYS)), "date": dates, "value": plume() * level},
            "noise_sd": 2e-6 * level,
        },
    )


@pytest.fixture(scope="module")
def in_feet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("feet")
    return run(aquifer("ft", "day", "ug/L", "g/h"), folder), folder


def test_the_same_kilograms_in_any_units(in_feet):
    ours, metric = in_feet[0].total("tank"), run(aquifer()).total("tank")
    assert ours["mean"] == pytest.approx(2, rel=0.01)
    assert ours[["mean", "sd"]].tolist() == pytest.approx(metric[["mean", "sd"]].tolist(), rel=1e-5)
    assert in_feet[0].sources["mean"].max() == pytest.approx(2000 / 24 / (20 * np.sqrt(2 * np.pi)), rel=0.1)
    assert run(aquifer(mass="lb")).total("tank")["mean"] == pytest.approx(metric["mean"] / 0.45359237)


def test_every_file_carries_its_units(in_feet):
    folder = in_feet[1]
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["totals"]["tank"]["unit"], summary["rates"]["tank"]["unit"]) == ("kg", "g/h")
    row = pd.read_csv(folder / "sources.csv").iloc[1]
    assert row[["time", "unit", "time_unit", "datetime"]].tolist() == [10, "g/h", "day", "2023-01-11"]
    assert set(pd.read_csv(folder / "fit.csv")["unit"]) == {"ug/L"}
    with xarray.open_dataset(folder / "posterior.nc", group="posterior") as draws:
        assert (draws["history"].units, draws["total"].units) == ("g/h", "kg")
        assert draws["time"][1] == np.datetime64("2023-01-11")
    page = (folder / "report.html").read_text()
    figures = "".join(base64.b64decode(own).decode() for own in re.findall(r"base64,([^\"]+)", page))
    assert " kg</strong>" in page
    assert all(label in figures for label in ("history (g/h)", "A (ug/L)", "x (ft)", "speed (ft/day)"))
    assert "length in ft" in (folder / "fields/fields.pvd").read_text()


def test_maps_and_simulated_readings_keep_their_units(tmp_path):
    feet = aquifer("ft", "day", "ug/L", "g/h").replace({"sources.tank.truth": 5, "sources.tank.on": None})
    with pytest.raises(InputError, match="exported in length = ft"):
        run(aquifer(), maps=export(feet))
    made = simulate(feet, tmp_path).readings
    found = run(aquifer().replace({"readings.path": tmp_path / "readings.csv"})).fit
    np.testing.assert_allclose(found[["time", "value"]], made[["time", "value"]] * [DAY, 1e-6])


@pytest.mark.parametrize(
    ("given", "wanted", "expected"),
    [
        ("MG/L", "µg/l", 1000),
        ("Mg/L", "g m-3", 1),
        ("Mg/yr", "kg/day", 1000 / 365.25),
        ("ft^2/day", "m²/s", FOOT**2 / DAY),
        ("mS/cm", "μS/cm", 1000),
        ("knots", "m/s", 1852 / 3600),
        ("MT/d", "kg/day", 1000),
        ("mg/Nm3", "mg/m3", None),
        ("nmol mol-1", "ppm", 1e-3),
        ("ppb", "ppm", 1e-3),
        ("ppm", "mg/L", None),
        ("m**9**9**9", "m", None),
        ("__import__('os')", "m", None),
    ],
)
def test_spellings(given, wanted, expected):
    assert factor(given, wanted) == (expected and pytest.approx(expected))


def test_a_gas_by_its_molar_mass():
    # At 25 °C and one atmosphere a mole fills 24.465 litres.
    methane = Units(concentration="ppm", molar_mass=16.04, temperature=298.15, rate="kg/h")
    assert factor("ppm", "mg/m3", methane) == pytest.approx(16.04 / 24.465, rel=1e-4)
    assert factor("mmol/L", "mg/L", methane) == pytest.approx(16.04)
    assert methane.load_factor == pytest.approx(1e6 / 3600 * 24.465 / 16.04, rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"units.length": "day"}, "no unit of length"),
        ({"units.rate": "kg"}, "is not `mass`"),
        ({"units.concentration": "ppm"}, "units.molar_mass"),
        ({"units.temperature": 20}, "in kelvin"),
        ({"transport.area": 3}, "transport.area: is for 1D.*`thickness`"),
        ({"transport.porosity": 25}, "is a share"),
        ({"readings.path": {"date": ["2023-02-01"], "A (NTU)": [1]}}, r"'A \(NTU\)' is in 'NTU'.*kg/m3"),
        ({"sensors.path": {"well": ["A"], "lon": [5], "lat": [52]}}, "domain.crs"),
        ({"domain.crs": 3857, "domain.box": [[0, 8.4e6], [120, 8.4e6 + 60]]}, "times the true ones"),
        ({"flow.velocity": [1e-12, 0], "transport.diffusivity": 1e-12}, "travel time to the nearest sensor"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        check(aquifer().replace({"sources.tank.prior": None}).replace(changes))


def test_a_velocity_per_day_in_a_run_of_dates():
    wells = {"well": ["A", "B"], "x": WELLS[:, 0], "y": WELLS[:, 1]}
    changes = {"units": None, "flow.velocity": [0.4, 0], "transport.diffusivity": 0.8, "sensors.path": wells}
    for job in (check, run):
        with pytest.raises(InputError, match=r"travel time across the site.*\[units\].*per second"):
            job(aquifer().replace(changes))


def in_degrees(points):
    """With the lengths of a degree at 52° north on WGS 84."""
    return (np.array([5, 52]) + np.array(points) / [68678.0, 111267.4]).tolist()


def test_a_site_in_longitude_and_latitude(in_feet, tmp_path):
    wells = pd.DataFrame(in_degrees(WELLS), columns=["Lon", "Lat"]).assign(well=["A", "B"])
    changes = {
        "domain.crs": "EPSG:4326",
        "domain.box": in_degrees([[0, 0], [120, 60]]),
        "sensors.path": wells,
    }
    case = aquifer().replace(changes | {"sources.tank.centre": in_degrees([20, 30])})
    assert run(case).total("tank")["mean"] == pytest.approx(in_feet[0].total("tank")["mean"], rel=2e-3)
    times = {"sensors.times": (DAYS * DAY).tolist(), "design": {"grid": 20, "count": 2}}
    layout = place_sensors(case.replace(times), tmp_path).sensors
    np.testing.assert_allclose(
        layout[["longitude", "latitude"]], in_degrees(layout[["x", "y"]]), atol=1e-7, rtol=0
    )
    assert (
        check(case.replace(times | {"sensors.path": tmp_path / "sensors.csv", "readings": None})).sizes[
            "sensors"
        ]
        == 2
    )


def test_longitude_and_latitude_on_a_projected_site():
    # On its zone's meridian UTM has the easting 500 km, and 0.9996 times the meridian's arc as the northing.
    corner = np.array([500_000, 0.9996 * 5_763_343.55]) - WELLS[0]
    changes = {
        "domain.crs": 32631,
        "domain.box": [corner, corner + np.array([120, 60])],
        "sources.tank.centre": corner + np.array([20, 30]),
    }
    changes |= {"sensors.path": {"well": ["A"], "longitude": [3], "latitude": [52]}, "readings.ignore": ["B"]}
    assert run(aquifer().replace(changes)).scene.sensors.start[0] - corner == pytest.approx(
        WELLS[0], abs=0.05
    )
