"""Uncertain physical numbers, sought positions, learned model error, and features in pairs."""

import numpy as np
import pandas as pd
import pytest
import wrong_transport
from scipy import special, stats

import adr_inverse as adr

NODES = np.linspace(0, 1, 21)
PULSE = np.exp(-0.5 * ((NODES - 0.3) / 0.1) ** 2)
REACH = adr.Case(
    domain={"box": [[0], [2]], "cell_size": 0.025},
    flow={"kind": "uniform", "velocity": [1.2]},
    transport={"diffusivity": 0.03},
    time={"end": 1, "steps": 20},
    sources={"s": {"centre": [0.3], "width": 0.04, "truth": PULSE}},
    sensors={"path": np.array([0.5, 0.8]), "times": {"start": 0.05, "stop": 1, "step": 0.05}},
    readings={"noise_sd": 0.01},
    inference={"samples": 100},
)
VELOCITY = {"flow.velocity[0]": {"mean": 1, "sd": 0.25, "truth": 1.2}}


def assert_covers(row, value):
    assert abs(row["mean"] - value) < 3 * row["sd"]


def test_the_sampled_posterior_matches_quadrature_of_the_analytic_solution():
    times = np.linspace(0.1, 0.8, 15)

    def breakthrough(v, d):
        ahead, behind = ((0.5 + sign * v * times) / np.sqrt(4 * d * times) for sign in (-1, 1))
        return (special.erfc(ahead) + np.exp(-(ahead**2)) * special.erfcx(behind)) / 2

    values = breakthrough(1.2, 0.03) + 0.05 * np.random.default_rng(0).standard_normal(len(times))
    changes = {
        "domain.degree": 2,
        "sources": None,
        "boundaries.left": {"value": 1},
        "initial.known": 0,
        "sensors": {"path": np.array([0.5])},
        "readings": {"path": {"time": times, "value": values}, "noise_sd": 0.05},
        "inference": {"samples": 6000},
        "transport.diffusivity": {"median": 0.05, "factor": 2},
    }
    draws = adr.run(REACH.replace(changes | VELOCITY)).parameter_samples
    v, log_d = np.meshgrid(
        np.linspace(0.9, 1.5, 241)[:-1] + 0.00125, np.linspace(-6, -1.5, 241)[:-1] + 0.009375, indexing="ij"
    )
    log_density = stats.norm.logpdf(values, breakthrough(v[..., None], np.exp(log_d)[..., None]), 0.05).sum(
        -1
    )
    exact = special.softmax(
        log_density + stats.norm.logpdf(v, 1, 0.25) + stats.norm.logpdf(log_d, np.log(0.05), np.log(2))
    )
    points = draws["flow.velocity[0]"].ravel(), np.log(draws["transport.diffusivity"].ravel())
    sampled = np.histogram2d(*points, bins=24, range=[[0.9, 1.5], [-6, -1.5]])[0] / len(points[0])
    assert np.sqrt(1 - np.sum(np.sqrt(sampled * exact.reshape(24, 10, 24, 10).sum((1, 3))))) < 0.05


@pytest.mark.mpi
def test_uncertain_velocity_with_estimates_nonnegative_and_predictions():
    extras = {
        "sources.s.nonnegative": True,
        "predictions": {"path": np.array([0.65]), "times": [0.6]},
        "readings.background": 2.0,
    }
    results = adr.run(REACH.replace(VELOCITY | extras | {"inference.samples": 200}))
    velocity = results.parameters.iloc[0]
    assert_covers(velocity, 1.2)
    assert velocity["sd"] < 0.05 and velocity["r_hat"] < 1.05
    assert results.diagnostics["reduced_model_error"] < 0.2
    assert results.total("s")["mean"] == pytest.approx(np.trapezoid(PULSE, NODES), rel=0.1)
    true = adr.simulate(
        REACH.replace({"sensors": {"path": np.array([0.65]), "times": [0.6]}, "readings": None})
    )
    assert_covers(results.predictions.iloc[0], true.readings["value"].iloc[0] + 2)


def test_a_run_that_has_not_converged_says_so_first(monkeypatch):
    monkeypatch.setattr("adr_inverse.inference.sampler.WARM_UP", 4)
    monkeypatch.setattr("adr_inverse.inference.sampler.LONGEST", 1)
    assert "not converged" in adr.run(REACH).warnings[0]


def test_sensors_on_one_line_leave_two_mirrored_modes(folder):
    changes = {
        "sensors.path": np.array([[0.45, 0.3], [0.6, 0.3], [0.8, 0.3]]),
        "readings.noise_sd": 0.01,
        "domain.cell_size": 0.03,
        "inference.samples": 200,
        "sources.s.truth": wrong_transport.release(np.random.default_rng(0)),
        "sources.s.prior": {"mean": 0, "sd": 0.5, "length": 0.2},
        "sources.s.centre": [
            {"mean": 0.3, "sd": 0.1, "truth": 0.25},
            {"mean": 0.3, "sd": 0.15, "truth": 0.42},
        ],
    }
    results = adr.run(wrong_transport.PLUME.replace(changes), folder)
    boxes = pd.read_csv(folder / "location.csv")
    for side in (0.18, 0.42):
        assert boxes["probability"][np.hypot(boxes["x"] - 0.25, boxes["y"] - side) < 0.06].sum() > 0.2
    assert boxes["probability"][abs(boxes["y"] - 0.3) < 0.05].sum() < 0.01
    assert np.mean(results.parameter_samples["sources.s.centre[1]"] > 0.3) == pytest.approx(
        boxes["probability"][boxes["y"] > 0.3].sum(), abs=0.1
    )


def test_a_reference_model_corrects_a_coarse_mesh():
    truth = wrong_transport.release(np.random.default_rng(0))
    quick = {"domain.cell_size": 0.15, "inference": {"discrepancy": False, "samples": 100}}
    case = wrong_transport.PLUME.replace(wrong_transport.measured(0, truth, {}) | quick)
    corrected, coarse = (
        wrong_transport.total_row("", case.replace(changes), truth)["error"]
        for changes in ({"model_error.reference": {"domain": {"cell_size": 0.025}}}, {})
    )
    assert corrected < min(0.02, coarse / 2)


@pytest.mark.mpi
def test_an_uncertain_reference_feeds_every_method():
    reference = {"flow": {"velocity": [{"mean": 1.1, "sd": 0.1, "truth": 1.2}]}}
    methods = ["marginal", "enhanced", "joint", "projected"]
    changes = {
        "flow.velocity[0]": 1.0,
        "model_error.reference": reference,
        "inference": {"methods": methods, "discrepancy": False},
    }
    stated = {"sources.s.prior": {"mean": 0, "sd": 0.5, "length": 0.2}, "initial.known": 0}
    totals = adr.run(REACH.replace(changes | stated)).totals
    for _, total in totals.iterrows():
        assert_covers(total, total["truth"])
    np.testing.assert_allclose(totals["mean"][:3], totals["mean"][0], rtol=1e-6)


def test_predictions_match_the_truth_and_the_fit():
    table = adr.predict(REACH, [[0.5], [1.0]], [0.5, 0.83])
    true = adr.simulate(
        REACH.replace({"sensors": {"path": np.array([0.5, 1.0]), "times": [0.5, 0.83]}, "readings": None})
    )
    assert (abs(table["mean"] - true.readings["value"]) < 3 * table["sd"]).all()
    assert table["sd"].iloc[0] < 0.03  # the noise is 0.01, and a local misfit is allowed for


def test_the_discretisation_error_is_measured():
    exact, coarse = ({"domain.cell_size": size, "initial.known": 0} for size in (0.002, 0.1))
    fine, rough = (
        adr.simulate(REACH.replace(each | {"readings": None})).readings["value"] for each in (exact, coarse)
    )
    results = adr.run(REACH.replace(coarse | {"readings.noise_sd": 0.001}))
    assert results.diagnostics["discretisation_error"] == pytest.approx(
        np.sqrt(np.mean((fine - rough) ** 2)) / 0.001, rel=0.4
    )
    assert "discretisation" in " ".join(results.warnings)


WIND = {"kind": "log", "path": {"time": [0, 0.5, 1], "vx": [1.0, 1.5, 0.9]}}
FEATURES = {
    "wind log": {"flow": WIND},
    "nonnegative": {"sources.s.nonnegative": True},
    "projected": {"inference.methods": ["projected"]},
    "reference": {"model_error.reference": {"domain": {"cell_size": 0.0125}}},
    "initial field": {"initial.infer": True},
    "stencil": {
        "sensors.operator": "stencil",
        "sensors.spacing": 0.05,
        "sensors.path": np.array([0.3]),
        "readings.noise_sd": 1e-4,
    },
    "uncertain decay": {"transport.decay": {"median": 0.1, "factor": 1.5}, "inference.samples": 100},
}
REFUSED = [{"stencil", other} for other in ("wind log", "reference", "initial field", "uncertain decay")] + [
    {"initial field", "uncertain decay"}
]


@pytest.mark.parametrize(
    "pair", [(a, b) for at, a in enumerate(FEATURES) for b in list(FEATURES)[at + 1 :]], ids=" + ".join
)
def test_each_pair_of_features_works_or_is_refused(pair):
    stated = {
        "sources.s.prior": {"mean": 0.2, "sd": 0.5, "length": 0.2},
        "initial.prior": {"mean": 0, "sd": 0.01, "length": 0.3},
    }
    case = REACH.replace(stated | {"domain.cell_size": 0.05} | FEATURES[pair[0]] | FEATURES[pair[1]])
    if set(pair) in REFUSED:
        with pytest.raises(adr.InputError, match="needs"):
            adr.run(case)
        return
    history = adr.run(case).sources[:13]
    assert np.linalg.norm(history["mean"] - history["truth"]) < 0.2 * np.linalg.norm(history["truth"])


@pytest.mark.parametrize("extra", [{}, VELOCITY, {"flow": WIND}], ids=["plain", "uncertain", "wind log"])
def test_a_design_keeps_to_its_rules(extra, folder):
    candidates = pd.DataFrame(
        {"sensor": list("abcdef"), "x": [0.05, 0.3, 0.35, 0.42, 0.5, 1.9], "cost": [1, 1, 5, 1, 1, 1]}
    )
    design = {"candidates": candidates, "budget": 1.5, "forbidden": [[[0.28], [0.32]]]}
    layout = adr.place_sensors(REACH.replace({"design": design} | extra), folder)
    assert list(pd.read_csv(folder / "sensors.csv")["sensor"]) in (
        ["a"],
        ["d"],
        ["f"],
    )  # b is forbidden, c dear, e taken
    assert layout.values[1] < layout.values[0]
    with pytest.raises(adr.InputError, match=r"design\.count"):
        adr.place_sensors(REACH.replace({"design": {"candidates": candidates, "count": 7}}))
