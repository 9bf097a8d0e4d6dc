"""The surface layer: its plume against independent solutions, its wind table, and whole runs."""

from dataclasses import replace

import leaks
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import adr_inverse as adr
from adr_inverse.assembly.surface_layer import crosswind_integrals, fading
from adr_inverse.inference.priors import Priors
from adr_inverse.inference.turbulence import Turbulence
from adr_inverse.parallel import Team
from adr_inverse.pde.columns import vertical_modes
from adr_inverse.site import prepare
from adr_inverse.workflow.air import model_of
from adr_inverse.workflow.new import EXAMPLES
from adr_inverse.workflow.setting import Setting

TIMES = 60.0 * np.arange(1, 7)
WIND = {"time": TIMES, "speed": [3, 4, 3, 5, 2, 3.0], "direction": [270, 260, 280, 265, 275, 250.0]}
SITE = adr.Case(
    flow={"kind": "surface-layer", "path": WIND, "height": 2},
    time={"end": 360},
    sources={"s": {"centre": [0, 0, 0.3], "truth": 1}},
    sensors={"path": np.array([[30, 0, 1.6], [20, 4, 3]])},
)
GAS = adr.Case.load(EXAMPLES / "gas").replace({"search": None, "design": None, "inference.samples": 100})
GAS = GAS.replace({"sources.leak": {"centre": [62, 21, 1], "constant": True}})


def values(changes=None):
    return adr.simulate(SITE.replace(changes or {})).readings["value"].to_numpy()


def steady(inverse, **columns):
    """A wind along +x with u* = 0.4 and a roughness of 0.03."""
    speed = 0.4 * leaks.wind_profile(2, 0.03, inverse)
    wind = {
        "time": TIMES[:2],
        "vx": speed,
        "vy": 0,
        "ustar": 0.4,
        "obukhov": 1 / (inverse or 1e-9),
        "sd_theta": 10,
    }
    return {"flow.path": pd.DataFrame(wind | columns), "time.end": 120, "sensors.times": [120]}


@pytest.mark.parametrize(
    ("inverse", "expected"), [(0, [0.0290, 0.0272, 0.0127]), (-0.06, [0.0306, 0.0204, 0.0066]), (0.05, None)]
)
def test_a_beam_across_the_wind_reads_the_crosswind_integral(inverse, expected):
    x = np.array([10, 30, 100])
    beams = {
        "sensor": list("abc"),
        "x": x,
        "y": [-100] * 3,
        "z": [1.6] * 3,
        "x2": x,
        "y2": [100] * 3,
        "z2": [1.6] * 3,
    }
    found = 0.4 * 200 * values(steady(inverse) | {"sensors.path": beams})
    np.testing.assert_allclose(found, leaks.crosswind(0.03, inverse, 0.8, 0.3, 1.6)(x), rtol=0.02)
    np.testing.assert_allclose(found, expected or found, rtol=0.02)


@pytest.mark.parametrize(("m", "n"), [(1 / 7, 6 / 7), (0.3, 1.0), (0, 0)])
def test_power_law_profiles_have_a_closed_form(m, n):
    levels = np.geomspace(1e-4, 600, 120)[None]
    z = (levels[:, 1:] + levels[:, :-1]) / 2
    x, heights, r = np.array([30.0, 100, 300]), np.array([0.5, 2.0]), m - n + 2
    rates, shapes = vertical_modes(levels, 3 * z**m, 0.15 * z**n, Team().alone())
    found = crosswind_integrals(levels, shapes, fading(rates, x, 0.01), 0.0, heights)[0]
    scale, s = 3 / (r**2 * 0.15 * x), (m + 1) / r
    exact = r / (3 * special.gamma(s)) * scale**s * np.exp(-scale * heights[:, None] ** r)
    np.testing.assert_allclose(found, exact, rtol=0.01)


@pytest.mark.parametrize(
    "end", [(60, 3, 1.6), (5, 30, 1.6), (40, 10, 6)], ids=["along", "oblique", "sloping"]
)
def test_a_beam_reads_the_mean_of_its_points(end):
    start, shares = np.array([2, -4, 1.6]), np.linspace(0, 1, 201)
    points = values(steady(0) | {"sensors.path": start + shares[:, None] * (end - start)})
    beam = dict(zip(["sensor", "x", "y", "z", "x2", "y2", "z2"], np.c_[["a", *start, *end]], strict=True))
    assert values(steady(0) | {"sensors.path": beam})[0] == pytest.approx(
        integrate.simpson(points, x=shares), rel=0.025
    )


def test_a_point_reads_a_normal_plume_in_ppm():
    gas = {"units": {"concentration": "ppm", "molar_mass": 16.04, "rate": "kg/h"}}
    found = values(
        steady(0, temperature=300, pressure=9e4) | gas | {"sensors.path": np.array([[30, 5, 1.6]])}
    )
    across = stats.norm.pdf(5, scale=np.hypot(0.6, 0.8 * np.radians(10) * 30))
    density = 9e4 * 0.01604 / (8.3145 * 300)
    assert found[0] == pytest.approx(1e6 * 0.0272 / 0.4 * across / (3600 * density), rel=0.02)


def test_no_unit_matters():
    foot, metric = 0.3048, {"concentration": "mg/m3", "rate": "g/s", "mass": "g"}
    other = {
        "units": metric | {"length": "ft", "time": "min"},
        "flow": {"kind": "surface-layer", "path": WIND | {"time": TIMES / 60}, "height": 2 / foot},
        "time.end": 6,
        "sources.s.centre": [0, 0, 0.3 / foot],
        "sensors.path": SITE.sensors.path / foot,
    }
    np.testing.assert_allclose(values(other), values({"units": metric}), rtol=1e-4)


def test_forms_of_the_wind_table_agree():
    full = pd.DataFrame(WIND).assign(sd_theta=12, uw=-0.09, wt=0.1, temperature=290, pressure=1e5)
    named = {"Timestamp": TIMES - 60, "WS (km/h)": 3.6 * full["speed"], "WD": full["direction"], "WD_SD": 12}
    named |= {
        "u*": 0.3,
        "L (m)": -290 * 0.3**3 / (0.4 * 9.81 * 0.1),
        "Air Temp (°C)": 16.85,
        "BP (hPa)": 1000,
    }
    fast = full.loc[full.index.repeat(6)].assign(time=10.0 * np.arange(1, 37))
    gas = {"units": {"concentration": "ppm", "molar_mass": 16.04}}
    expected = values(gas | {"flow.path": full})
    logger = {"speed": "WS_ms_S_WVT", "direction": "WindDir_D1_WVT", "sd_theta": "WindDir_SD1_WVT"}
    logger = full.rename(columns=logger | {"temperature": "AirTC_Avg"}).assign(AirTC_Avg=16.85, P=0)
    for own in (logger, full.rename(columns={"sd_theta": "WD_SIGMA", "direction": "WD"})):
        np.testing.assert_allclose(values(gas | {"flow.path": own}), expected, rtol=1e-4)
    for changes in ({"flow.path": pd.DataFrame(named), "flow.stamp": "start"}, {"flow.path": fast}):
        np.testing.assert_allclose(values(gas | changes), expected, rtol=1e-4)
    means = values(gas | {"flow.path": full, "sensors.times": [180, 360], "sensors.window": 180})
    np.testing.assert_allclose(means, expected.reshape(-1, 3).mean(1), rtol=1e-4)


def test_on_holds_exactly_between_coarse_nodes():
    case = SITE.replace({"time.steps": 2, "sources.s.on": [[60, 150]], "sources.s.constant": True})
    site = prepare(case, "export", Team())
    on = adr.export(case).source_map @ site.tables["sources.s.on"]
    np.testing.assert_allclose(on, values() * np.tile([0, 1, 0.5, 0, 0, 0], 2), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"flow.path": pd.DataFrame(WIND).assign(temperature=15)}, r"row \d+: temperature.*°C"),
        ({"flow.path": WIND | {"speed": [0.1] * 6}}, "every reading falls in a calm"),
        ({"flow.path": WIND | {"time": TIMES + 1e4}}, "misses the run"),
        ({"flow.path": WIND | {"time": [60, 120, 120, 180, 240, 300]}}, "shares its time"),
        ({"flow.height": None}, "needs `height`"),
        ({"sources.s.centre": [0, 0]}, "height above the ground"),
        ({"sensors.path": np.array([[30, 0, 231.6]])}, "height above the ground"),
        ({"sensors.path": np.array([[5e5, 5e6, 2]])}, "km apart"),
        ({"sensors.path": np.array([[30, 0, 87]]), "sources.s.centre": [0, 0, 85]}, "not as an elevation"),
        ({"transport.diffusivity": 1}, "transport: has no meaning"),
        ({"search.box": [[0, 0], [9, 9]]}, r"Give search\.height"),
    ],
)
def test_bad_input_is_named(changes, words):
    with pytest.raises(adr.InputError, match=words):
        adr.check(SITE.replace(changes))


def test_shared_errors_match_their_dense_form():
    site, rng = prepare(SITE, "run", Team()), np.random.default_rng(0)
    noise = Priors(Setting.of(site, model_of(site, Team())).form).noise()
    assert isinstance(noise, Turbulence)
    given, signal = dict(zip(noise.keys, rng.uniform(0.5, 1, 13), strict=True)), rng.normal(size=(12, 2))
    given |= {key: 200 * value for key, value in given.items() if key.endswith("length")}
    time, sensor = noise.observations.time, noise.observations.sensor
    lag, own = np.abs(time[:, None] - time), sensor[:, None] == sensor
    carried, sway = (np.outer(each, each) for each in signal.T)

    def part(name, share="share", turn="turn"):
        return given[f"{name}.{share}"] ** 2 * carried + given[f"{name}.{turn}"] ** 2 * sway

    dense = np.eye(12) * (part("readings", "noise_share", "noise_turn") + given["readings.noise_sd"] ** 2)
    dense += part("turbulence") * np.exp(-lag / 30) + part("discrepancy") * np.exp(
        -lag / given["discrepancy.length"]
    )
    for name, shared in (("drift", own), ("background", 1)):
        dense += shared * given[f"readings.{name}.sd"] ** 2 * np.exp(-lag / given[f"readings.{name}.length"])
    dense += own * given["readings.gains.sd"] ** 2 * carried
    ours = replace(noise, precision=0.0).covariance(
        np.array([*given.values()]), signal, np.zeros(12, np.int8)
    )
    residual = rng.normal(size=12)
    assert ours.log_density(residual) == pytest.approx(stats.multivariate_normal(cov=dense).logpdf(residual))
    np.testing.assert_allclose(dense @ ours.solve(residual), residual, atol=1e-9)


def test_calms_and_gaps_are_set_aside_and_a_bare_wind_widens_the_intervals():
    wind = pd.read_csv(EXAMPLES / "gas" / "wind.csv").drop(range(20, 30))
    full, bare = (
        adr.run(GAS.replace({"flow.path": own})) for own in (wind, wind[["time", "speed", "direction"]])
    )
    assert [full.diagnostics[key] for key in ("calm_periods", "calm_readings", "no_wind_readings")] == [
        4,
        20,
        50,
    ]
    for results in (full, bare):
        for name, rate in (("vent", 0.6), ("leak", 1.5)):
            assert results.total(name)["lower"] < 3 * rate < results.total(name)["upper"] < 6 * rate
    assert {"discrepancy.roughness", "discrepancy.stability"} == {*bare.estimates["key"]} - {
        *full.estimates["key"]
    }


def nine_minutes_from(start):
    """The plume passes between the sensors from minute 6 to minute 11."""
    case, ((place, signal, total),) = leaks.air_site(2, minutes=60)
    table, rng = pd.DataFrame(case.readings.path), np.random.default_rng(0)
    on = (np.arange(60) >= start) & (np.arange(60) < start + 9)
    table.iloc[:, 1:] = (
        2 + signal * on * rng.lognormal(0, 0.1, signal.shape) + rng.normal(0, 0.01, signal.shape)
    ).T
    changes = {
        "search": None,
        "sources.s.centre": [*place, 1],
        "readings.path": table,
        "inference.samples": 100,
    }
    return adr.run(case.replace(changes)), total


def test_on_and_off_times_are_found():
    results, rate = nine_minutes_from(20)
    assert results.timing["mean"].to_numpy() / 60 == pytest.approx([20.5, 28.5], abs=2)
    assert results.rates["lower"].iloc[0] < rate < results.rates["upper"].iloc[0]


def test_a_start_that_no_sensor_saw_stays_open():
    start = nine_minutes_from(7)[0].timing.set_index("event").loc["start"]
    assert start["lower"] <= 9 * 60 and start["upper"] >= 11 * 60


def test_a_source_that_was_hardly_upwind_is_not_ruled_out():
    vent = adr.run(GAS.replace({"time.end": "2025-06-03 09:15"})).rates.set_index("source").loc["vent"]
    assert vent["lower"] == 0 and vent["upper"] > 0.6


def test_readings_are_averaged_over_longer_periods_of_the_wind():
    times, rng = 20.0 * np.arange(1, 19), np.random.default_rng(0)
    table = pd.DataFrame({"time": times, "s1": rng.random(18), "s2": rng.random(18)})
    changes = {"readings": {"path": table, "noise_sd": 0.3}, "sensors.window": 20}
    measured = prepare(SITE.replace(changes), "run", Team()).measured
    np.testing.assert_allclose(measured.value, table[["s1", "s2"]].to_numpy().T.reshape(-1, 3).mean(1))
    np.testing.assert_allclose([measured.rows.time, measured.rows.window], [np.tile(TIMES, 2), [60] * 12])
    np.testing.assert_allclose(measured.sd, 0.3 / np.sqrt(3))
