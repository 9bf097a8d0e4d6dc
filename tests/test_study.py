import numpy as np
import observation_design
import pandas as pd
import pytest
from helpers import study_case

import adr_inverse as adr


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    adr.study(folder)
    return folder


def history(out, run, method):
    table = pd.read_csv(out / run / "sources.csv")
    return table[(table["method"] == method) & table["time"].between(0.099, 0.901)]


def error(table):
    return np.linalg.norm(table["mean"] - table["truth"]) / np.linalg.norm(table["truth"])


def test_ignoring_the_model_error_ruins_the_basic_operator(out):
    assert error(history(out, "basic-0.02", "approximate")) > 1
    assert error(history(out, "basic-0.02", "best")) < 0.25
    assert error(history(out, "basic-0.02", "marginal")) < 0.25


@pytest.mark.parametrize("run", ["pde-0.1", "pde-0.02"])
def test_the_pde_operator_makes_it_harmless(out, run):
    approximate, best = (history(out, run, method) for method in ("approximate", "best"))
    np.testing.assert_allclose(approximate["mean"], best["mean"], rtol=1e-9)
    np.testing.assert_allclose(approximate["mean"], approximate["truth"], rtol=0.01)


def test_enhanced_noise_equals_marginal(out):
    enhanced, marginal = (
        history(out, "basic-0.1", method)[["mean", "sd"]] for method in ("enhanced", "marginal")
    )
    np.testing.assert_allclose(enhanced, marginal, rtol=1e-8)


def test_tables_and_figures(out):
    signals = pd.read_csv(out / "signals.csv", index_col="quantity")
    assert signals.loc["PDE operator on the model error, largest", "ours"] < 1e-13
    for quantity in (
        "basic operator, median reading",
        "basic operator, largest reading",
        "PDE operator, largest reading",
    ):
        assert signals.loc[quantity, "ours"] == pytest.approx(signals.loc[quantity, "paper"], rel=0.35)
    basic = pd.read_csv(out / "posteriors.csv").query("operator == 'basic' and method != 'best'")
    assert (np.log10(basic["divergence"]) < basic["log10_bound"]).all()
    assert all((out / f"figure-{number}.png").stat().st_size > 10_000 for number in range(1, 8))


@pytest.mark.parametrize("stated", [True, False])
def test_a_wrongly_known_initial_state_is_named(stated):
    changes = {"initial": {"known": 0, "truth": 50}, "inference": {"samples": 100}}
    results = adr.run(study_case(changes | ({} if stated else {"sources.amplitude.prior": None})))
    assert "initial.known" in " ".join(results.warnings[:2])


def test_the_study_with_nothing_stated(out):
    readings = pd.read_csv(out / "basic-0.02" / "fit.csv")[["sensor", "time", "value"]]
    silent = {
        "initial": None,
        "sources.amplitude.prior": None,
        "readings": {"path": readings},
        "inference": {"samples": 100},
    }
    results = adr.run(study_case(silent))
    assert results.methods["error"].iloc[0] < 0.3
    assert results.methods["coverage"].iloc[0] > 0.85
    assert results.estimates.set_index("key").loc["readings.noise_sd", "mean"] == pytest.approx(1.05, rel=0.1)


@pytest.mark.parametrize(("mean", "spread", "allowed"), [(50, 1, 1.25), (120, 5, 1.6)])
def test_projection_is_near_the_best(mean, spread, allowed):
    table = observation_design.projection(60, mean, spread)
    assert table.loc["projected", "error"] <= allowed * table.loc["best", "error"]
    assert table.loc["projected", "coverage"] >= 0.9


def test_stencil_intervals_are_calibrated():
    assert 0.9 < observation_design.stencil_coverage(12) < 0.995


def test_designed_sensors_halve_the_variance():
    found = observation_design.placement(layouts=100, draws=100)
    assert found["designed"] <= 0.5 * found["the paper's"]
    assert found["share of random beaten"] >= 0.99
    assert found["designed, as predicted"] == pytest.approx(found["designed"], rel=0.02)
    assert found["designed, simulated"] == pytest.approx(found["designed"], rel=0.2)
