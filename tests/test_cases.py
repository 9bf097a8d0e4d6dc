"""The folders in cases/ are inputs that are easily misread. Each gives its true value, or names its fault."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command
from reading import read

from adr_inverse import Case, InputError, check, place_sensors, run, simulate
from adr_inverse.parallel import Team
from adr_inverse.site import prepare

CASES = Path(__file__).parent / "cases"
# A stated prior, period and noise give the exact posterior, which needs no sampling.
REACH = {"sources.leak.prior": {"mean": 0, "sd": 0.5, "length": 600}, "readings.noise_sd": 0.03}
SLUG = REACH | {"sources.leak.on": [0, 3000]}
PLUME = {"sources.leak.prior": {"mean": 0, "sd": 1, "length": 30}, "readings.noise_sd": 0.003}
PLUME |= {"sources.leak.on": [0, 120]}


def case(name, changes=None):
    return Case.load(CASES / name).replace(changes or {})


def measured(name, changes=None):
    found = prepare(case(name, changes), "run", Team()).measured
    return np.column_stack([found.rows.site, found.rows.time, found.rows.window, found.value, found.censored])


@pytest.mark.parametrize(
    ("name", "changes", "total"),
    [
        *((name, SLUG, 1000) for name in ("slug_on_node", "slug_between_nodes")),
        *((name, REACH, 1000) for name in ("zone_column", "fill_value", "latin1", "toa5", "duplicate_rows")),
        ("nondetect_remark", {"inference.samples": 100}, 1000),
        *(
            (name, PLUME, 100)
            for name in ("wind_fill", "wind_direction", "dry_cells_near", "dry_cells_empty")
        ),
        *(
            (name, PLUME, 100)
            for name in ("cell_centres", "quad_cell_data", "seam_matching", "unshared_points")
        ),
        ("degrees", PLUME | {"domain.crs": "EPSG:4326", "domain.cell_size": 2}, 100),
    ],
)
def test_totals(name, changes, total):
    found = run(case(name, changes)).total("leak")
    assert found["mean"] == pytest.approx(total, rel=0.05)
    assert found["lower"] < total < found["upper"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dst_fall", r"row 5: .*the clocks changed. Set time\.zone"),
        ("two_analytes", "'Chloride', 'Nitrate'. Choose one"),
        ("wind_gap", "a gap follows, from 60 to 140"),
        ("degrees", "look like degrees"),
        ("wind_reversed", "no sensor is downstream"),
        ("upstream_nn", "no sensor is downstream"),
        ("window_start", 'sensors.stamp = "start"'),
    ],
)
@pytest.mark.parametrize("job", [check, run])
def test_refusals(job, name, message):
    with pytest.raises(InputError, match=message):
        job(CASES / name)


def test_the_remedies_work(tmp_path):
    assert measured("dst_fall", {"time.zone": "America/New_York"})[:, [1, 3]].tolist() == [
        [1800 * n, n] for n in range(1, 7)
    ]
    assert measured("two_analytes", {"readings.where.analyte": "chloride"})[:, 3].tolist() == [120, 98]
    wind = pd.read_csv(CASES / "wind_gap/wind.csv").fillna(0)
    assert run(case("wind_gap", PLUME | {"flow.path": wind})).total("leak")["mean"] == pytest.approx(
        100, rel=0.05
    )
    file = shutil.copytree(CASES / "window_start", tmp_path / "own") / "case.toml"
    file.write_text(file.read_text().replace("-1200", '1200\nstamp = "start"'))
    assert run(Case.load(file).replace(REACH)).total("leak")["mean"] == pytest.approx(1000, rel=0.05)


@pytest.mark.parametrize(
    ("name", "lag"),
    [("ampm_offset", 5400), ("date_start_time", 32 * 3600), ("column_dropped", 0), ("sensor_named_sd", 0)],
)
def test_as_the_plain_table(name, lag):
    table = pd.read_csv(CASES / "sensor_named_sd/logger.csv", parse_dates=["time"])
    seconds, found = (table.pop("time") - pd.Timestamp("2024-05-17 08:00")).dt.total_seconds(), measured(name)
    for site, values in enumerate(table.to_numpy().T):
        own = found[(found[:, 0] == site) & np.isin(found[:, 1] - lag, seconds)]
        assert own[:, 3].tolist() == values.tolist()


def test_times_and_limits():
    found = measured("zone_header")
    assert abs(found[found[:, 3].argmax(), 1] - 5400 - 576) < 300  # the release's peak, and its way to A
    np.testing.assert_allclose(measured("serial_dates")[:, 1], np.array([0.3333, 0.334]) * 86400, atol=0.1)
    assert measured("window_minutes")[:, 2] == [900]
    assert measured("nondetect_text").tolist() == measured("nondetect_remark").tolist()
    np.testing.assert_allclose(measured("mixed_units"), measured("latin1"), atol=1e-12)
    assert measured("duplicate_rows").tolist() == measured("latin1").tolist()


def test_a_simulated_slug_keeps_its_mass():
    readings = simulate(CASES / "slug_simulate").readings
    assert 0.25 * 60 * readings["value"].sum() == pytest.approx(500, rel=2e-3)


def test_a_source_that_no_sensor_sees_has_no_total():
    results = run(case("unseen_nn", {"inference.samples": 100}))
    assert np.isnan(results.total("far")["mean"]) and results.total("leak")["mean"] > 0
    assert any("No sensor sees 'far'" in text for text in results.warnings)


def test_mirror_modes_show_as_two():
    draws = run(case("mirror_modes", {"inference.samples": 100})).parameter_samples["sources.leak.centre[1]"]
    assert np.abs(np.abs(draws - 30) - 7).max() < 1.5
    assert 0.2 < np.mean(draws > 30) < 0.8


@pytest.mark.mpi
def test_predictions_do_not_depend_on_the_ranks():
    quick = case("ranks_predictions", {"inference.methods": ["marginal"], "inference.discrepancy": False})
    shared = run(quick).predictions
    alone = run(quick, comm=Team().alone().comm).predictions
    assert np.abs((shared["mean"] - alone["mean"]) / alone["sd"]).max() < 1e-4


@pytest.mark.parametrize(
    ("file", "keys", "seconds", "values"),
    [
        ("cp1252.csv", {}, [0], [1]),
        ("utf16.txt", {}, [0], [1]),
        ("y99.csv", {}, [0], [1]),
        ("toa5.dat", {}, [0, 120], [0.412, 0.415]),
        ("insitu_winsitu.csv", {}, [0], [412.5]),
        ("rdb.txt", {}, [0, 900], [412, 413]),
        ("exo8.csv", {"column": "SpCond"}, [0, 60], [412.5, 413.5]),
        ("exo16.csv", {"column": "SpCond"}, [0, 60], [412.5, 413.5]),
        ("hobo.csv", {"column": "Full Range"}, [0, 18060], [412.5, 413.5]),
        ("hobo_mx.csv", {"column": "Electrical Conductivity"}, [0, 60], [412.5, 413.5]),
        ("insitu_vusitu.csv", {"column": "Actual Conductivity"}, [0, 60], [412.5, 413.5]),
        ("solinst1252.csv", {"column": "conductivity"}, [0, 18000], [412.5, 413.5]),
    ],
)
@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_logger_exports(file, keys, seconds, values, zone):
    year, path = 1999 if file == "y99.csv" else 2024, CASES / "logger_exports" / file
    time = {"start": f"{year}-05-17 08:00", "end": f"{year}-05-18 08:00", "zone": zone}
    found = read(path, time, ["weir"], **keys)
    assert (found.rows.time.tolist(), found.value.tolist()) == (seconds, values)
    if keys:
        assert read(path, time, ["weir"], {"concentration": "mS/cm"}).value[0] == pytest.approx(0.4125)
        with pytest.raises(InputError, match=f"(?i)Choose among.*{keys['column']}.*readings.column"):
            read(path, time, ["weir"])


def test_check_prints_what_it_understood():
    text = str(check(CASES / "toa5"))
    for line in (
        "period: 2023-11-04 22:00:00 to 2023-11-05 02:00:00",
        "sensor A: 119 readings of -0.0813 to 3.656",
        "A 576 s",
        "ignored: 'RECORD'",
    ):
        assert line in text


def test_a_mesh_in_pieces():
    walled = {"domain.obstacles": [[[30, -1], [32, 61]]], "flow": None, "transport.diffusivity": 5}
    with pytest.raises(InputError, match=r"in 2 pieces.*No sensor is in that of 'leak'"):
        check(case("wind_reversed", walled))
    assert (
        "in 2 pieces" in check(case("wind_reversed", walled | {"sources.leak.centre": [40, 30]})).findings[0]
    )


def test_no_job_replaces_a_file_that_it_did_not_write(tmp_path):
    folder = shutil.copytree(CASES / "overwrite", tmp_path / "own")
    theirs = (folder / "readings.csv").read_bytes()
    done = command("simulate", folder, "--out", folder)
    assert (done.returncode, (folder / "readings.csv").read_bytes()) == (2, theirs)
    assert "readings.csv: is not from an earlier job" in done.stderr
    stated = {
        "sources.leak.prior": {"sd": 1, "length": 5},
        "initial.known": 0,
        "design": {"grid": 2, "count": 1},
    }
    own = Case.load(folder).replace(stated)
    for job, name in ((run, "report.html"), (run, "fields/fields.pvd"), (place_sensors, "sensors.csv")):
        (file := tmp_path / name[:3] / name).parent.mkdir(parents=True)
        file.write_text("mine")
        with pytest.raises(InputError, match="would be overwritten"):
            job(own, tmp_path / name[:3])
        assert file.read_text() == "mine"
    for _ in range(2):
        simulate(own, tmp_path / "made")
    (tmp_path / "made/readings.csv").write_bytes(theirs)
    with pytest.raises(InputError, match="was changed after it was written"):
        simulate(own, tmp_path / "made")
