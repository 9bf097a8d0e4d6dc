"""Histories keep their mass and timing; flows are read in each of their forms, with gaps named."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import DATES, reader_of
from scipy.integrate import quad

from adr_inverse import Case, InputError, simulate
from adr_inverse.case.series import History, read_history, read_log
from adr_inverse.meshing.box import mesh_box
from adr_inverse.meshing.imported import from_points


@given(st.lists(st.floats(0, 50), min_size=3, max_size=8), st.floats(1e-3, 1), st.floats(0.1, 1.9))
def test_a_history_keeps_its_mass_and_mean_time(heights, spacing, start):
    times, values = start + spacing * np.arange(len(heights) + 2) * 0.8, np.r_[0, heights, 0]
    nodes, fine = np.linspace(0, 10, 11), np.union1d(np.linspace(0, 10, 11), times)
    found = History(times, values).at(nodes)
    for power in (0, 1):
        ours, theirs = (
            quad(lambda t, own=own: t**power * np.interp(t, *own), 0, 10, points=fine[1:-1])[0]  # noqa: B023
            for own in ((nodes, found), (times, values))
        )
        assert ours == pytest.approx(
            theirs, rel=1e-9 if not power else 0.35 / start * (start < 1) + 1e-9, abs=1e-9
        )
    assert found.min() >= -2e-4 * values.max() - 1e-12


def test_a_history_on_the_nodes_is_kept_as_it_is():
    nodes, values = np.linspace(0, 1, 8), np.random.default_rng(0).normal(size=8)
    np.testing.assert_allclose(History(nodes, values).at(nodes), values, atol=1e-14)


@pytest.mark.parametrize(
    "flow", [{"kind": "uniform", "velocity": [1]}, {"kind": "log", "path": {"time": [0, 30], "vx": [1, 1]}}]
)
def test_a_dose_far_shorter_than_a_step_reads_as_the_closed_form(flow):
    times = np.arange(8, 30, 0.5)
    case = Case(
        domain={"box": [[0], [30]], "cell_size": 0.1, "degree": 2},
        flow=flow,
        transport={"diffusivity": 0.1},
        time={"end": 30, "steps": 6},
        sources={"dose": {"centre": [5], "truth": {"time": [6.99, 7, 7.01], "value": [0, 300, 0]}}},
        initial={"known": 0},
        sensors={"path": np.array([[15]]), "times": times},
    )
    exact = 3 * np.exp(-((10 - (times - 7)) ** 2) / (0.4 * (times - 7))) / np.sqrt(0.4 * np.pi * (times - 7))
    np.testing.assert_allclose(simulate(case).readings["value"], exact, atol=2e-3 * exact.max())


def test_a_history_in_other_units(saved):
    reader = reader_of({"end": 2, "steps": 2}, units={"time": "day", "rate": "kg/day"})
    history = read_history(reader, saved("time (h),value (g/h)\n0,1000\n48,1000"), "key", "rate")
    assert history.at(reader.clock.nodes) == pytest.approx([24] * 3)


def test_a_history_of_periods(saved):
    reader = reader_of()
    history = read_history(reader, saved("start,end,value\n6,7,1\n2,3,5"), "key", None)
    assert np.trapezoid(history.at(reader.clock.nodes), reader.clock.nodes) == pytest.approx(6)


def log(table, time=None, units=None, **keys):
    reader = reader_of(time or {"end": 10}, units=units, flow={"kind": "log", "path": table, **keys})
    return *read_log(reader, 2), reader.warnings


@pytest.mark.parametrize(
    "columns",
    [
        {"vx": [2, 0, 0], "vy": [0, -1, 0], "vz": [0.1, 0.2, 0]},
        {"U": [2, 0, 0], "V": [0, -1, 0]},
        {"speed": [2, 1, 0], "direction": [270, 360, ""]},
        {"Wind Speed (km/h)": [7.2, 3.6, 0], "Wind Dir": ["W", "N", "calm"]},
        {"WS_m_s": [2, 1, 0], "WD (rad)": [1.5 * np.pi, 0, 0]},
        {"WS_ms_S_WVT": [2, 1, 0], "WindDir_D1_WVT": [270, 0, 0], "WindDir_SD1_WVT": [5, 5, 5]},
        {"Wind Spd (kt)": np.array([2, 1, 0]) * 3600 / 1852, "direction (0 to 360)": [270, 0, 0]},
        {"current speed": [2, 1, 0], "current direction": [90, 180, 0]},
    ],
)
def test_forms_of_a_wind(columns):
    np.testing.assert_allclose(
        log({"time": [0, 5, 10], **columns}, units={})[1], [[2, 0], [0, -1], [0, 0]], atol=1e-12
    )


def test_gaps_in_a_log_are_named():
    whole = pd.DataFrame({"time": np.arange(41) / 4, "vx": 1.0, "vy": 0.0})
    assert log(whole)[2] == []
    assert "gaps: 0.75 to 1.25" in log(whole.drop(4))[2][0]
    assert "count once" in log(pd.concat([whole, whole]))[2][0]
    for broken in (
        whole.drop(range(5, 12)),
        whole.assign(vx=whole["vx"].mask(whole["time"].between(1.1, 2.9), -9999)),
    ):
        with pytest.raises(InputError, match=r"a gap follows, from 1 to 3.*flow.longest_gap = 2"):
            log(broken)
        assert "1 to 3" in log(broken, longest_gap=2)[2][-1]
    with pytest.raises(InputError, match="shares its time"):
        log(pd.concat([whole, whole.assign(vx=2)]))


def test_a_flow_per_day_is_not_taken_per_second():
    table = {"time": ["2024-05-17", "2024-05-20"], "vx (m/d)": [864, 864], "vy (m/d)": [0, 0]}
    with pytest.raises(InputError, match=r"in m/d.*Add \[units\]"):
        log(table, DATES)
    assert log(table, DATES, units={})[1][0, 0] == pytest.approx(0.01)


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_a_field_per_cell_with_inactive_cells(jitter):
    mesh = mesh_box(np.array([[0, 0], [10.0, 6]]), np.zeros((0, 2, 2)), 0.5)
    centres = np.stack(np.meshgrid(np.arange(10), np.arange(6)), axis=-1).reshape(-1, 2) + 0.5
    centres += jitter * np.random.default_rng(0).normal(size=centres.shape)
    values = 1 + centres[:, 1:]
    values[24] = np.nan
    wanted = 1 + mesh.points[:, 1].clip(0.5, 5.5)
    inner = (np.abs(mesh.points - [5, 3]) < [4.4, 2.4]).all(1)
    found = from_points(mesh, centres, values, "flow")[:, 0]
    np.testing.assert_allclose(found[inner], wanted[inner], atol=0.03)
    np.testing.assert_allclose(found, wanted, atol=0.55 if jitter else 1e-9)
    with pytest.raises(InputError, match="does not cover"):
        from_points(mesh, centres[:40], values[:40], "flow")
