"""Runs that leave the noise, the priors and the background out, and what is said about them."""

import calibration
import measured
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import adr_inverse as adr
from adr_inverse import bayes

NODES = calibration.NODES
PULSE = np.exp(-0.5 * ((NODES - 0.35) / 0.06) ** 2)
STATED = {"sources": {"s": {"prior": {"mean": 0, "sd": 1, "length": 0.1}}}, "initial": {"known": 0}}


@pytest.fixture
def maps():
    return calibration.site_maps("plume")


def table(maps, truth=PULSE, noise=0.01, extra=0.0):
    values = (
        maps.source_map @ truth + extra + noise * np.random.default_rng(0).standard_normal(len(maps.time))
    )
    return pd.DataFrame({"sensor": maps.sensor, "time": maps.time, "value": values})


def run(maps, frame, **tables):
    return adr.run(adr.Case(**tables | {"readings": {"path": frame} | tables.get("readings", {})}), maps=maps)


def covers(results, truth=PULSE):
    total = results.total("s")
    return total["lower"] <= np.trapezoid(truth, NODES) <= total["upper"]


def test_intervals_are_calibrated_on_a_subset():
    found = calibration.summary(48).loc["all"]
    assert found["total covered"] >= 0.9
    assert found["band coverage"] >= 0.88
    assert found["total width"] < 0.3


def test_a_stated_case_is_the_plain_gaussian_posterior(maps):
    frame = table(maps)
    results = run(maps, frame, readings={"noise_sd": 0.01}, **STATED)
    expected = bayes.approximate(
        bayes.Problem(maps.source_map, frame["value"], bayes.matern(NODES, 0, 1, 0.1), 0.01)
    )
    np.testing.assert_allclose(results.sources[["mean", "sd"]].T, [expected.mean, expected.sd], atol=1e-9)
    assert results.methods["log_evidence"].iloc[0] == pytest.approx(expected.log_evidence)


def test_noise_and_background_are_found_in_any_units(maps):
    frame = table(maps, extra=400.0)
    results, tiny = run(maps, frame), run(maps, frame.assign(value=frame["value"] * 1e-9))
    estimates = results.estimates.set_index("key")
    assert estimates.loc["readings.noise_sd", "lower"] < 0.01 < estimates.loc["readings.noise_sd", "upper"]
    assert estimates.loc["readings.background", "mean"] == pytest.approx(400, abs=0.01)
    assert covers(results)
    np.testing.assert_allclose(1e9 * tiny.sources["mean"], results.sources["mean"], atol=1e-4)


def test_noise_free_readings_are_fitted(maps):
    history = run(maps, table(maps, noise=0.0)).sources
    assert np.abs(history["mean"] - PULSE)[:45].max() < 0.01


def test_correlated_misfit_widens_the_intervals(maps):
    frame = table(
        maps, extra=0.08 * np.sin(14 * maps.time + 2 * np.unique(maps.sensor, return_inverse=True)[1])
    )
    wide, narrow = (
        run(maps, frame, readings={"noise_sd": 0.01}, inference={"discrepancy": on}, **STATED)
        for on in (True, False)
    )
    assert "discrepancy" in " ".join(wide.warnings)
    assert "too narrow" in " ".join(narrow.warnings)
    assert wide.total("s")["sd"] > 1.5 * narrow.total("s")["sd"]
    assert covers(wide)
    assert wide.methods["log_evidence"].iloc[0] > narrow.methods["log_evidence"].iloc[0] + 100


def test_offsets_of_single_sensors(maps):
    results = run(maps, table(maps, extra=0.3 * (maps.sensor == "s2")), readings={"offsets": True})
    assert covers(results)
    assert results.sensors["rms"].max() < 1.3


def test_an_outlier_is_named_by_its_row(maps):
    frame = table(maps)
    frame.loc[57, "value"] += 0.12
    assert "row 58," in next(text for text in run(maps, frame).warnings if "outlier" in text)


def test_leaving_a_sensor_out_matches_a_refit(maps):
    frame = table(maps)
    results, own = run(maps, frame, readings={"noise_sd": 0.01}, **STATED), maps.sensor == "s3"
    rest = bayes.approximate(
        bayes.Problem(maps.source_map[~own], frame["value"][~own], bayes.matern(NODES, 0, 1, 0.1), 0.01)
    )
    predicted = rest.predict(maps.source_map[own])
    miss = frame["value"][own].to_numpy() - predicted.mean
    expected = np.sqrt(
        miss @ np.linalg.solve(predicted.covariance + 1e-4 * np.eye(own.sum()), miss) / own.sum()
    )
    assert results.sensors.set_index("sensor").loc["s3", "left_out"] == pytest.approx(expected, rel=1e-6)


def test_the_period_after_the_last_reading_is_unconstrained(maps):
    frame = table(maps)
    ((start, stop),) = run(maps, frame[frame["time"] <= 0.6], **STATED).unconstrained["s"]
    assert 0.5 < start < 0.65 and stop == 1


def test_a_larger_sd_column_widens_every_method(maps):
    tables = {
        "initial": {"truth": 0.0},
        "inference": {"methods": ["marginal", "approximate", "best", "enhanced", "joint", "projected"]},
    }
    widths = [
        run(maps, table(maps).assign(sd=sd), **STATED | tables).sources.groupby("method")["sd"].median()
        for sd in (0.01, 0.1)
    ]
    assert len(widths[0]) == 6 and (widths[1] > 1.5 * widths[0]).all()


def test_the_probability_of_passing_a_limit(maps):
    sources = {"s": STATED["sources"]["s"] | {"limit": 0.17}}
    total = run(maps, table(maps), readings={"noise_sd": 0.01}, **STATED | {"sources": sources}).total("s")
    assert total["exceedance"] == pytest.approx(stats.norm.sf(0.17, total["mean"], total["sd"]))


def test_nonnegative_is_the_truncated_posterior():
    maps = adr.Maps(
        np.array([[1.0, 0.5, 0.0], [0.0, 0.6, 1.0], [0.3, 0.3, 0.3]]),
        ["a", "b", "c"],
        2.0,
        [0.0, 1.0, 2.0],
        ("s",),
    )
    frame = pd.DataFrame({"sensor": ["a", "b", "c"], "time": 2.0, "value": [0.2, -0.1, 0.1]})
    source = {"prior": {"mean": 0, "sd": 1, "length": 1}, "nonnegative": True}
    results = run(
        maps,
        frame,
        readings={"noise_sd": 0.3},
        sources={"s": source},
        initial={"known": 0},
        inference={"samples": 2000},
    )
    free = bayes.approximate(
        bayes.Problem(maps.source_map, frame["value"], bayes.matern(maps.nodes, 0, 1, 1), 0.3)
    )
    draws = free.sample(np.random.default_rng(0), 400_000)
    kept = draws[(draws >= 0).all(1)]
    np.testing.assert_allclose(results.sources[["mean", "sd"]].T, [kept.mean(0), kept.std(0)], rtol=0.06)
    assert results.samples["s"].min() >= 0 and results.diagnostics["nonnegative_r_hat"] < 1.05


def test_nonnegative_sharpens_an_on_off_release(maps):
    truth = 1.0 * ((NODES > 0.3) & (NODES < 0.5))
    free, bound = (
        run(maps, table(maps, truth, 0.03), sources={"s": {"nonnegative": on}}) for on in (False, True)
    )
    errors = [
        np.linalg.norm(results.sources["mean"] - truth) / np.linalg.norm(truth) for results in (free, bound)
    ]
    assert errors[1] < min(errors[0], 0.25)
    assert bound.total("s")["mean"] == pytest.approx(np.trapezoid(truth, NODES), rel=0.05)
    assert bound.sources["lower"].min() == 0 and covers(bound, truth)


def test_the_release_history_of_skaggs_and_kabala():
    """Their 1994 formula for the history, read through the analytic kernel of the half line."""

    def history(t):
        return sum(
            height * np.exp(-((t - at) ** 2) / (2 * width**2))
            for height, at, width in ((1, 130, 5), (0.3, 150, 10), (0.5, 190, 7))
        )

    def reading(x):
        return integrate.quad(
            lambda s: history(300 - s) * x / np.sqrt(4 * np.pi * s**3) * np.exp(-((x - s) ** 2) / (4 * s)),
            50,
            220,
        )[0]

    places = np.r_[0.01, 25, 50:251:10, 275, 300]
    values = np.array([reading(x) for x in places]) + 0.001 * np.random.default_rng(0).standard_normal(
        len(places)
    )
    frame = pd.DataFrame({"x": places, "time": 300.0, "value": values})
    case = measured.inlet_case(400, 1.0, 1.0, 1.0, 300, 120, frame, initial={"known": 0})
    results = adr.run(case.replace({"sources.inlet.nonnegative": True}))
    truth = history(results.sources["time"])
    assert np.linalg.norm(results.sources["mean"] - truth) / np.linalg.norm(truth) <= 0.25
    assert results.total("inlet")["mean"] == pytest.approx(
        np.trapezoid(truth, results.sources["time"]), rel=0.02
    )
