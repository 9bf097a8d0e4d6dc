"""Searches: the adjoint responses against forward solves, whole runs, and designs to detect a leak."""

import itertools
import json

import leaks
import numpy as np
import pandas as pd
import pytest
import xarray

import adr_inverse as adr
from adr_inverse.design.detection import place_to_detect
from adr_inverse.parallel import Team
from adr_inverse.site import prepare
from adr_inverse.workflow.air import model_of
from adr_inverse.workflow.new import EXAMPLES
from adr_inverse.workflow.setting import Setting

PLUME = adr.Case(
    domain={"box": [[0, 0], [12, 8]], "cell_size": 0.8, "degree": 2},
    flow={"kind": "uniform", "velocity": [1, 0]},
    transport={"diffusivity": 0.4},
    time={"end": 8, "steps": 8},
    sensors={"path": np.array([[8, 3], [9, 5.5]]), "times": [2, 3.5, 5, 8]},
    initial={"known": 0},
    inference={"discrepancy": False},
    search={"box": [[1, 0], [6, 7]], "width": 0.5},
)
TURNING = {"flow": {"kind": "log", "path": {"time": [0, 8], "vx": [1, 1.2], "vy": [0.3, -0.3]}}}
VARIANTS = {
    "steady": {},
    "point": {"search.width": 0},
    "upwinded": {"transport.diffusivity": 0.1},
    "galerkin": {"time.scheme": "galerkin"},
    "storage and a fixed value": {
        "transport.storage": {"ratio": 0.3, "exchange": 0.2},
        "boundaries.left.value": 0,
    },
    "changing": TURNING,
    "changing and upwinded": TURNING | {"transport.diffusivity": 0.1},
}


@pytest.fixture
def short_chains(monkeypatch):
    monkeypatch.setattr("adr_inverse.inference.sampler.LONGEST", 1)


@pytest.mark.parametrize("name", VARIANTS)
def test_any_place_reads_as_a_solve_from_there(name):
    case, team = PLUME.replace(VARIANTS[name]), Team().alone()
    site = prepare(case, "run", team)
    responses = Setting.of(site, model_of(site, team)).form.responses()
    frame = responses.frame(np.zeros(responses.dimension))
    for place, tolerance in (([3.3, 4.1], 0.01), ([4.9, 0.3], 0.03)):  # the wall cuts the second's footprint
        named = {"search": None, "sources.s": {"centre": place, "width": case.search.width}}
        solved = adr.export(case.replace(named)).source_map
        assert np.abs(frame.view(0, np.array(place)).dense() - solved).max() < tolerance * solved.max()


@pytest.mark.mpi
def test_the_example_finds_its_leak_beside_a_named_vent(folder, short_chains):
    results = adr.run(adr.Case.load(EXAMPLES / "gas").replace({"inference.samples": 100}), folder)
    summary = json.loads((folder / "summary.json").read_text())
    (leak,) = summary["found"]
    assert summary["count"][1] > 0.9 and leak["probability"] > 0.95 and [*summary["totals"]] == ["vent"]
    assert leak["centre"] == pytest.approx([62, 21, 1], abs=2)
    assert leak["rate"]["lower"] < 1.5 < leak["rate"]["upper"] and leak["rate"]["unit"] == "kg/h"
    assert leak["total"]["mean"] == pytest.approx(3 * leak["rate"]["mean"])
    assert summary["rates"]["vent"]["lower"] < 0.6 < summary["rates"]["vent"]["upper"]
    cells = pd.read_csv(folder / "search.csv")
    assert cells["sources"].sum() == pytest.approx(results.count_samples.mean())
    assert (cells["dx"] * cells["dy"]).sum() == pytest.approx(80 * 60)
    with xarray.open_dataset(folder / "posterior.nc", group="search") as draws:
        assert float(draws["centre"].mean(["chain", "draw"])[0, 0]) == pytest.approx(leak["centre"][0])
    assert all(words in (folder / "report.html").read_text() for words in ("Maps of the search", "Wind rose"))


@pytest.mark.parametrize(
    ("site", "count"), [(leaks.air_site, 0), (leaks.water_site, 0), (leaks.water_site, 2)]
)
def test_the_count_is_right(site, count, short_chains):
    case, sources = site(1002, count)
    results = adr.run(case.replace({"inference.samples": 100}))
    row = leaks.judged(results, sources)
    assert row["count"] == count and row["covered"] == count and not row["metres"] > 6
    assert np.sum(results.found["probability"] > 0.5) == count


@pytest.mark.parametrize("changing", [False, True], ids=["an uncertain number", "a changing flow"])
def test_a_search_beside(changing, short_chains):
    reach = {"domain": {"box": [[0], [12]], "cell_size": 0.3}, "sensors": {"path": np.array([8, 10.5])}}
    log = {"kind": "log", "path": {"time": [0, 8], "vx": [1, 2]}}
    reach |= {"transport": {"diffusivity": 0.15, "decay": 0.1}} | (
        {"flow": log} if changing else {"flow.velocity": [1.5]}
    )
    reach |= {
        "search": {"box": [[1], [7]], "width": 0.3, "constant": True},
        "sensors.times": np.arange(1, 8, 0.5),
    }
    case = PLUME.replace(reach | {"inference.samples": 100, "readings.noise_sd": 0.003})
    truth = {"search": None, "sources.s": {"centre": [4], "width": 0.3, "truth": 2}}
    made = {"readings.path": adr.simulate(case.replace(truth)).readings, "readings.accuracy": 0}
    made |= {} if changing else {"transport.decay": {"median": 0.07, "factor": 1.5}}
    results = adr.run(case.replace(made))
    assert results.count.argmax() == 1 and results.found["x"].iloc[0] == pytest.approx(4, abs=0.05)
    assert results.total("found 1")["mean"] == pytest.approx(16, rel=0.03)
    assert results.parameters["mean"].tolist() == pytest.approx([0.1] * (not changing), rel=0.05)


def test_a_box_that_no_sensor_sees_is_refused():
    upstream = {"flow.velocity": [-3, 0], "transport.diffusivity": 0.2, "search.box": [[0, 0], [2, 7]]}
    with pytest.raises(adr.InputError, match=r"search\.box: no sensor sees"):
        adr.run(PLUME.replace(upstream))


def test_a_projection_needs_a_named_source():
    with pytest.raises(adr.InputError, match="needs a named source"):
        adr.run(PLUME.replace({"inference.methods": ["projected"]}))


def test_a_design_to_detect_is_the_best_of_all():
    information = np.random.default_rng(0).lognormal(0, 2, (12, 30))
    placement, smallest = place_to_detect(information, [0], 3, None, np.ones(12))
    best = min(
        itertools.combinations(range(1, 12), 3), key=lambda own: np.mean(1 / information[[0, *own]].sum(0))
    )
    assert sorted(placement.sites) == list(best)
    assert placement.values[-1] == pytest.approx(np.sqrt(np.mean(smallest**2)), rel=0.01)


def test_sensors_are_placed_downwind_of_the_box():
    times = 60.0 * np.arange(1, 61)
    wind = {"time": times, "speed": 3 + 0 * times, "direction": 270 + 25 * np.sin(times / 200)}
    sites = {"sensor": list("wens"), "x": [-30, 50, 10, 10], "y": [10, 10, 60, -40], "z": [2] * 4}
    case = adr.Case(
        flow={"kind": "surface-layer", "path": wind, "height": 2},
        time={"end": 3600},
        search={"box": [[0, 0], [20, 20]], "height": 1},
        readings={"noise_sd": 1e-6},
        design={"candidates": sites, "count": 1},
    )
    layout = adr.place_sensors(case)
    assert layout.sensors["sensor"].tolist() == ["e"]
    cell = layout.search_map.iloc[100]
    leak = {"centre": [cell["x"], cell["y"], 1], "truth": cell["smallest_rate"]}
    made = {"search": None, "readings": None, "sources.s": leak, "sensors.path": np.array([[50, 10, 2]])}
    values = adr.simulate(case.replace(made)).readings["value"]
    assert np.linalg.norm(values - values.mean()) / 1e-6 == pytest.approx(5, rel=0.01)
