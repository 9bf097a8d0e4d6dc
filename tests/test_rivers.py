"""Releases into rivers that gain water or rise, with readings from the finite-volume script."""

from pathlib import Path

import numpy as np
import pytest
import rivers
from pde.cases import check_close

from adr_inverse import Case, InputError, run, simulate

STATED = {"sources.leak.prior": {"mean": 0, "sd": 0.03, "length": 1500}, "readings.noise_sd": 0.2}


@pytest.mark.parametrize(("name", "changes"), [("gaining", {}), ("rising", STATED), ("both", STATED)])
def test_the_mass_is_recovered(name, changes):
    curves, case = rivers.finite_volumes(*rivers.RIVERS[name]), rivers.case(name)
    check_close(simulate(case).readings["value"], curves.ravel(), 0.005)
    results = run(
        case.replace({"readings.path": rivers.readings(curves, 0), "sources.leak.on": [0, 8000]} | changes)
    )
    total, budget = results.total("leak"), results.mass_budget.iloc[0]
    assert total["mean"] == pytest.approx(rivers.MASS, rel=0.02)
    assert total["lower"] < rivers.MASS < total["upper"]
    assert budget["released"] == pytest.approx(total["mean"], rel=0.01)
    assert abs(budget["residual"]) < 1e-6 * rivers.MASS


@pytest.mark.mpi
def test_an_area_that_wavers_loses_no_mass():
    times = np.arange(0, 4001, 20)
    area = {"time": times, "value": 2 + 0.02 * np.random.default_rng(0).standard_normal(len(times))}
    passed = simulate(
        reach({"flow": {"kind": "river", "discharge": 0.5, "area": area}, "readings": None})
    ).readings
    assert passed.groupby("sensor")["value"].sum().to_numpy() * 80 == pytest.approx(50 * 400, rel=0.01)


def test_a_velocity_that_grows_needs_its_area():
    case = Case.load(Path(__file__).parent / "cases" / "gaining_reach")
    with pytest.raises(InputError, match=r"Give transport\.area"):
        run(case)
    stated = {"sources.leak.prior": {"mean": 0, "sd": 0.5, "length": 600}, "readings.noise_sd": 0.03}
    total = run(case.replace(stated | {"transport.area": 1, "sources.leak.on": [0, 4000]})).total("leak")
    assert total["mean"] == pytest.approx(1000, rel=0.02)


def reach(changes):
    return Case(
        units={"concentration": "mg/L"},
        domain={"box": [[0], [300]], "cell_size": 2},
        flow={"kind": "river", "discharge": {"x": [0, 300], "value": [0.5, 0.8]}, "area": 2},
        transport={"diffusivity": 0.5},
        time={"end": 4000, "steps": 50},
        sources={"inlet": {"boundary": "left", "truth": {"time": [400, 800, 1200], "value": [0, 50, 0]}}},
        initial={"known": 0},
        sensors={"path": np.array([[100], [200]]), "times": np.arange(80, 4000, 80)},
        readings={"noise_sd": 0.1},
        inference={"samples": 100},
    ).replace(changes)


@pytest.mark.parametrize("inlet", ["value", "inflow"])
def test_an_inlets_total_is_also_a_mass(inlet):
    changes = {"sources.inlet.inlet": inlet, "sources.inlet.prior": {"mean": 0, "sd": 20, "length": 400}}
    results = run(reach(changes | {"sources.inlet.on": [0, 2000]}))
    mass = results.masses.iloc[0]
    assert (mass["unit"], results.total("inlet")["unit"]) == ("kg", "mg/L·s")
    assert mass["mean"] == pytest.approx(0.5 * 50 * 400 / 1000, rel=0.01)


def test_an_uncertain_discharge_reaches_the_inlets_mass():
    """The speed stays the same, so no reading can tell, and the mass is as uncertain as the prior."""
    flow = {"flow": {"kind": "uniform", "velocity": [0.25]}, "transport.area": {"median": 2, "factor": 1.3}}
    changes = {"sources.inlet.prior": {"mean": 0, "sd": 20, "length": 400}, "sources.inlet.on": [0, 2000]}
    mass = run(reach(flow | changes)).masses.iloc[0]
    assert np.sqrt(mass["upper"] / mass["lower"]) == pytest.approx(1.3**1.96, rel=0.15)


def test_a_storage_zone_is_suggested_and_then_fitted():
    known = {"sources.inlet.known": reach({}).sources["inlet"].truth, "sources.inlet.truth": None}
    measured = {
        "readings.path": simulate(reach({"transport.storage": {"ratio": 0.3, "exchange": 1e-3}})).readings
    }
    note = next(
        note for note in run(reach(measured | {"readings.noise_sd": None})).notes if "storage" in note
    )
    assert "Try transport.storage = { ratio = 0." in note
    priors = {"ratio": {"median": 0.2, "factor": 2}, "exchange": {"median": 2e-3, "factor": 2}}
    found = run(reach(measured | known | {"transport.storage": priors})).parameters
    assert found["mean"].tolist() == pytest.approx([0.3, 1e-3], rel=0.03)
    assert found["unit"].tolist() == ["", "1/s"]
