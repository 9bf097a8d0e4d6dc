"""Long records: means of dense readings, the choice of steps, and stretches against the whole."""

from pathlib import Path

import long_records
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adr_inverse as adr
from adr_inverse.inference.joining import _orders
from adr_inverse.parallel import Team
from adr_inverse.site import prepare
from adr_inverse.site.averaging import averaged
from adr_inverse.workflow import plan
from adr_inverse.workflow.model import Model
from adr_inverse.workflow.stretches import stretches_of

SENSORS = pd.DataFrame({"sensor": ["a", "b"], "x": [2.0, 4.0]})


def reach(end, readings, **changes):
    tables = {
        "domain": {"box": [[0], [6]], "cell_size": 0.1},
        "flow": {"kind": "uniform", "velocity": [1]},
        "transport": {"diffusivity": 0.2},
        "time": {"end": end, "steps": end},
        "sources": {"s": {"boundary": "left"}},
        "sensors": {"path": SENSORS},
        "readings": {"path": readings},
    }
    return adr.Case(**tables).replace(changes)


def means(times, values, width=0.0):
    site = prepare(reach(10, pd.DataFrame({"time": times, "a": values})), "run", Team().alone())
    return averaged(site, 10, np.full(2, width))


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_means_are_exact_for_a_parabola_however_it_is_sampled(seed):
    rng = np.random.default_rng(seed)
    times, curve = np.sort(rng.uniform(0, 10, 600)), np.polynomial.Polynomial(rng.normal(size=3))
    times = times[(times < 4.3) | (times > 6.5)]
    found = means(times, curve(times)).measured
    ends, windows, mean = found.rows.time, found.rows.window, found.rows.window > 0
    sums = curve.integ()(ends) - curve.integ()(ends - windows)
    exact = np.divide(sums, windows, out=curve(ends), where=mean)
    assert np.allclose(found.value, exact, atol=1e-7) and 5 <= np.sum(windows == 1) <= 7
    # Beside the gap the bins are shorter, and no mean reaches far into it.
    assert windows[(ends > 4) & (ends <= 7)].max() < 0.2 and not np.any((ends > 4.4) & (ends < 6.5))


def test_spikes_are_listed_and_left_out_unless_a_release_could_be_as_brief():
    times, rng = np.arange(1, 1001) / 100, np.random.default_rng(0)
    values = np.exp(-((times - 5) ** 2)) + 0.01 * rng.normal(size=1000)
    spiked = values + 3 * np.isin(np.arange(1000), [150, 520])
    clean, found, brief = means(times, values, 0.5), means(times, spiked, 0.5), means(times, spiked, 0.01)
    assert len(clean.spikes) == len(brief.spikes) == 0 and [*found.spikes["time"]] == [1.51, 5.21]
    assert np.allclose(found.measured.value, clean.measured.value, atol=5e-4)
    assert np.allclose(clean.measured.sd, 0.1, rtol=0.01) and clean.measured.relative


def test_a_mean_of_non_detects_is_one_too():
    times = np.arange(1, 1001) / 100
    found = means(times, np.where(times <= 3.5, "<0.2", "1")).measured
    assert [*found.censored] == [True] * 3 + [False] * 7
    assert np.allclose(found.value[2:5], [0.2, 0.55, 1], atol=0.02)


TIMES = np.arange(0.5, 430, 1.5)
DOSE = pd.DataFrame({"time": [0, 150, 152, 154, 260, 430], "value": [0, 0, 9, 0, 0, 1]})
LOG = pd.DataFrame({"time": np.arange(0, 431, 10), "vx": 1 + 0.3 * np.sin(np.arange(44))})


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"sensors.window": 30},
        {"sources.dose": {"centre": [1], "width": 0.2, "known": DOSE}, "sensors.window": 0.4},
        {"flow": {"kind": "log", "path": LOG}, "inference.discrepancy": False, "initial.known": 0},
    ],
)
def test_the_stretches_maps_are_the_band_of_the_whole(changes):
    case, team = (
        reach(430, pd.DataFrame({"time": TIMES, "a": 1, "b": np.sin(TIMES)}), **changes),
        Team().alone(),
    )
    site = prepare(case, "run", team)
    model = Model(site, team)
    whole, chosen = model.maps(with_error=False), plan.Plan.of(site, plan.Passage.of(model))
    stretches, kept = stretches_of(site, model, chosen)[1], np.zeros(len(site.rows))
    assert len(stretches) >= 3 and [*np.r_[*(own.core for own in stretches)]] == [*range(431)]
    for own in stretches:
        band = np.zeros((len(own.rows), 431))
        band[:, own.nodes] = own.form.maps.source_map
        assert np.abs(band - whole.source_map[own.rows]).sum(1).max() < (0.02 if "flow" in changes else 1e-3)
        assert np.allclose(own.form.maps.offset, whole.offset[own.rows], atol=0.01)
        kept[own.rows[own.kept]] += 1
    assert (kept == 1).all()


def test_a_fully_stated_record_in_stretches_has_the_posterior_of_the_whole(monkeypatch):
    rng, times = np.random.default_rng(1), np.arange(1.0, 501)
    stated = {
        "sources.s.prior": {"mean": 1, "sd": 1, "length": 5},
        "initial.known": 0,
        "readings.noise_sd": 0.1,
    }
    stated |= {"readings.accuracy": 0, "predictions": {"path": SENSORS[:1], "times": [30, 250, 480]}}
    readings = pd.DataFrame({"time": times, "a": np.sin(times / 9), "b": np.sin((times - 2) / 9)})
    case = reach(500, readings + np.c_[0 * times, 0.1 * rng.normal(size=(500, 2))], **stated)
    whole = adr.run(case)
    monkeypatch.setitem(plan.WHOLE, True, 300)
    parts = adr.run(case)
    assert parts.diagnostics["stretches"] > 2 and "stretches" not in whole.diagnostics
    for name in ("sources", "totals", "predictions"):
        found, exact = getattr(parts, name), getattr(whole, name)
        errors = ((found["mean"] - exact["mean"]) / exact["sd"]).abs()
        assert errors.max() < 0.3 and errors.median() < 0.07  # the draws' own error is 0.03
        assert np.allclose(found["sd"], exact["sd"], rtol=0.12)
    assert np.quantile(np.abs(parts.fit["fitted"] - whole.fit["fitted"]), 0.9) < 1e-3
    assert parts.total("s")["budget"]["noise"] > 0.7


@pytest.mark.mpi
def test_spills_over_a_wandering_background(folder):
    made = long_records.record("spills", 18, 1)
    case = adr.Case(**long_records.physics(18), readings={"path": made.readings[::3], "accuracy": 0.01})
    results = adr.run(case, folder / "out")
    total, table = results.total("s"), results.sources
    truth = made.at(table["time"].to_numpy())
    assert results.diagnostics["stretches"] == 4 and len(results.fit) < 3000
    assert total["lower"] < truth.sum() < total["upper"] < 1.15 * total["lower"]
    assert np.linalg.norm(table["mean"] - truth) < 0.25 * np.linalg.norm(truth)
    assert results.mass_budget["released"].iloc[0] == pytest.approx(total["mean"], rel=0.01)
    assert 15 < len(results.outliers) < 60  # one in a thousand


def test_a_release_that_outlasts_many_stretches_is_no_background():
    """It is on from the start, and nothing was read for a while."""
    times, rng = np.arange(1.0, 701), np.random.default_rng(2)
    values = {
        name: 10 + 3 / (1 + np.exp(1.6 * (times - 520 - x).clip(-9, 9) / x**0.5 / 0.63))
        for name, x in SENSORS.values
    }
    readings = pd.DataFrame(
        {"time": times} | {name: own + 0.05 * rng.normal(size=700) for name, own in values.items()}
    )
    results = adr.run(reach(700, readings[(times < 170) | (times > 340)], **{"inference.samples": 200}))
    table = results.sources.set_index("time")
    assert np.allclose(table["mean"][np.r_[20:150, 360:510]], 3, atol=0.3)
    assert table["upper"][530:690].max() < 0.3
    assert any(start < 180 and stop > 325 for start, stop in results.unconstrained["s"])


def test_a_slow_release_is_no_wander_whatever_else_the_case_holds():
    """One source is out of sight, and one sensor was read once, while the release was on."""
    times, rng = np.arange(1.0, 451), np.random.default_rng(3)
    readings = pd.DataFrame(
        {"time": times, "a": 10 + (times - 62).clip(0) / 40 + 0.05 * rng.normal(size=450)}
    )
    readings["b"] = np.where(times == 300, 10 + (300 - 64) / 40, np.nan)
    changes = {"sources.below": {"centre": [29], "width": 0.1}, "domain.box": [[0], [30]]}
    results = adr.run(reach(450, readings, **changes, **{"inference.samples": 200}))
    total = results.total("s")
    assert total["lower"] < (total["period"][1] - 60) ** 2 / 80 < total["upper"] < 2 * total["lower"]
    assert results.diagnostics["stretches"] > 1 and results.total("below")["period"] is None


def test_joined_draws_keep_what_sources_trade_off_and_what_lasts():
    rng = np.random.default_rng(0)
    shared, apart = rng.normal(size=(2, 30, 4, 50, 1))
    totals = 0.05 * shared + apart * [1, -1]
    for lasting, growth in ((0.0, 30**0.5), (1.0, 30)):
        orders = _orders(totals, np.full((30, 2), lasting), rng)
        whole = np.take_along_axis(totals, orders[..., None], 2).sum(0)
        assert whole[..., 0].std() == pytest.approx(growth, rel=0.2)
        assert whole.sum(2).std() == pytest.approx(0.1 * growth, rel=0.2)


def test_steps_far_finer_than_the_readings_change_nothing():
    case = adr.Case.load(Path(__file__).parent / "cases" / "steps20000").replace({"inference.samples": 100})
    fine, plain = adr.run(case), adr.run(case.replace({"time.steps": 100}))
    assert len(fine.sources) == fine.samples["spill"].shape[2] == len(fine.clock.nodes) == 20_001
    assert fine.total("spill")["mean"] == pytest.approx(plain.total("spill")["mean"], rel=0.03)
    assert np.allclose(
        fine.sources["mean"][::200], plain.sources["mean"], atol=0.08 * plain.sources["mean"].max()
    )


@pytest.mark.parametrize(("gap", "steps"), [(0.1, 1000 / 0.357), (1.25, 800), (2.5, 200), (20.0, 100)])
def test_steps_follow_what_the_readings_resolve(gap, steps):
    """The nearer sensor's response is an inverse Gaussian, whose peak is that of a normal law with an sd of
    0.715."""
    times, team = np.arange(gap, 1000, gap), Team().alone()
    site = prepare(
        reach(1000, pd.DataFrame({"time": times, "a": 1, "b": 2}), **{"time.steps": None}), "run", team
    )
    assert plan.Plan.of(site, plan.Passage.of(Model(site, team))).steps == pytest.approx(steps, rel=0.05)


def test_a_long_known_history_reads_as_its_closed_form():
    made = long_records.record("working days", 100, 0)
    times, tables = np.arange(len(made.history)) / 60, long_records.physics(100)
    tables["sources"]["s"]["truth"] = pd.DataFrame({"time": times[::60], "value": made.history[::60]})
    tables["sensors"]["times"] = {"start": 0.25, "stop": 2400, "step": 0.25}
    found = adr.simulate(adr.Case(**tables, initial={"known": 0})).readings.query("sensor == 's4'")
    exact = long_records.transported(np.interp(times, times[::60], made.history[::60]), 15.0)
    assert np.allclose(found["value"], exact[15::15], atol=0.02)


def test_check_expects_a_long_record_to_cost_in_proportion_to_its_length():
    def expected(end):
        times = np.arange(0.1, end, 0.1)
        return adr.check(reach(end, pd.DataFrame({"time": times, "a": 1, "b": 2})))

    short, long = expected(1000), expected(10_000)
    assert 5 < long.seconds / short.seconds < 12 and long.memory_bytes < 2**30
    assert "in stretches of 100, as means" in str(long)


def test_a_long_record_that_must_be_whole_is_refused_before_it_fills_the_memory():
    times = np.arange(0.5, 20_000, 0.5)
    case = reach(20_000, pd.DataFrame({"time": times, "a": 1, "b": 2}), **{"sources.s.constant": True})
    with pytest.raises(adr.InputError, match=r"too big for memory.*20,000 steps.*time.steps"):
        adr.run(case)


@pytest.mark.parametrize("methods", [["marginal", "approximate"], ["projected"], ["joint", "enhanced"]])
def test_only_methods_that_share_a_background_are_taken_in_stretches(methods):
    readings = pd.DataFrame({"time": np.arange(1.0, 900), "a": 1, "b": 2})
    found = str(adr.check(reach(900, readings, **{"inference.methods": methods})))
    assert ("in stretches" in found) == ("joint" in methods)


def test_a_fully_stated_record_with_non_detects_in_one_stretch_alone():
    times = np.arange(2.0, 341, 2)
    values = 1 + 0.1 * np.random.default_rng(4).normal(size=len(times))
    readings = pd.DataFrame({"time": times, "a": np.where(times == 20, "<2", values.astype(str))})
    stated = {"sources.s.prior": {"mean": 1, "sd": 1, "length": 5}, "readings.noise_sd": 0.1}
    results = adr.run(reach(340, readings, **stated, **{"initial.known": 0}))
    assert results.diagnostics["stretches"] > 1
    assert results.total("s")["mean"] == pytest.approx(340, rel=0.04)
