"""Results do not depend on the site's position, its units, the clock's start or the number of ranks."""

from pathlib import Path

import numpy as np
import pytest
from helpers import launch
from pde.cases import SCHEMES, WIND, box_case, check, check_close, uniform

from adr_inverse import Case, export, run

# Waiting ranks otherwise spin, which starves the others when there are fewer cores than ranks.
POLITE = {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "20"}


def site(flow, shift=(0, 0), metre=1.0, second=1.0, gram=1.0, start=0.0, scheme="exponential"):
    """One site, where a metre, a second and a unit of concentration have the given numerical values."""

    def at(points):
        return (np.array(points) * metre + shift).tolist()

    speed, spread = metre / second, metre**2 / second
    flows = {
        "solved": {
            "kind": "navier-stokes",
            "viscosity": 0.02 * spread,
            "inlets": {"left": 0.7 * speed},
            "outlets": ["right"],
        },
        "log": {
            "kind": "log",
            "path": {
                "time": start + second * np.array(WIND["time"]),
                "vx": speed * np.array(WIND["vx"]),
                "vy": speed * np.array(WIND["vy"]),
            },
        },
    }
    prior = {"mean": 2 * gram, "sd": gram, "length": 0.3 * second}
    history = gram * (2 + np.sin(np.linspace(0, 5, 21)))
    return Case(
        domain={
            "box": at([[0, 0], [1, 1]]),
            "obstacles": [at([[0.5, 0.2], [0.6, 0.4]])],
            "cell_size": 0.125 * metre,
        },
        flow=flows[flow],
        transport={
            "diffusivity": 0.01 * spread,
            "longitudinal_dispersivity": 0.01 * metre,
            "decay": 0.2 / second,
        },
        time={"start": start, "end": start + second, "steps": 20, "scheme": scheme},
        sources={
            "leak": {
                "centre": at([0.3, 0.55]),
                "width": 0.08 * metre,
                "strength": 0.1 * spread,
                "prior": prior,
                "truth": history,
            },
            "river": {"boundary": "left", "prior": prior, "truth": history[::-1]},
        },
        initial={"prior": {"mean": gram, "sd": 0.3 * gram, "length": 0.4 * metre}, "truth": "sample"},
        sensors={
            "path": np.array(at([[0.1, 0.5], [0.45, 0.6], [0.6, 0.3], [1, 0.7]])),
            "times": (start + second * np.linspace(0, 1, 11)).tolist(),
        },
        readings={"noise_sd": 0.05 * gram},
        solver={"cache": False},
    )


def answers(case, gram=1.0):
    maps, posterior = export(case), run(case).sources
    return maps.source_map, maps.dense_initial_map(), posterior["mean"] / gram, posterior["sd"] / gram


@pytest.fixture(scope="module", params=["solved", "log"])
def original(request):
    return request.param, answers(site(request.param))


@pytest.mark.parametrize(
    "units",
    [
        {"shift": (5e5, 5e6)},
        {"metre": 1e-6},
        {"second": 1e-6},
        {"second": 1e6},
        {"gram": 1e-6},
        {"start": 1000.25},
    ],
    ids=str,
)
def test_position_and_units_do_not_matter(original, units):
    flow, expected = original
    for found, wanted in zip(answers(site(flow, **units), units.get("gram", 1.0)), expected, strict=True):
        check_close(found, wanted, 1e-6)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_late_start_in_other_units_with_each_scheme(scheme):
    found = export(site("solved", start=-3e-6, second=1e-6, metre=1e3, scheme=scheme))
    expected = export(site("solved", scheme=scheme))
    check_close(found.source_map, expected.source_map, 1e-6)
    check_close(found.dense_initial_map(), expected.dense_initial_map(), 1e-6)


@pytest.mark.mpi
def test_sensors_that_the_plume_never_reaches_give_no_number():
    changes = {
        "flow": uniform(1),
        "transport.diffusivity": 0.005,
        "sources.a": {"centre": [8], "width": 0.05, "truth": 3, "prior": {"mean": 1, "sd": 2, "length": 0.2}},
        "readings.noise_sd": 0.01,
    }
    case = box_case([10], 0.01, [0.5, 3], [0.5, 1], changes)
    check(np.abs(export(case).source_map).max(), 1e-12)
    results = run(case)
    assert (
        results.sources[["mean", "sd"]].isna().all(axis=None) and "No sensor sees 'a'" in results.warnings[0]
    )
    assert results.unconstrained["a"] == [(0, 1)]


def test_one_two_and_three_ranks_agree(tmp_path):
    results = []
    for ranks in (1, 2, 3):
        done = launch(
            Path(__file__).with_name("on_ranks.py"), tmp_path / f"{ranks}.npz", ranks=ranks, env=POLITE
        )
        assert done.returncode == 0, done.stderr
        results.append(dict(np.load(tmp_path / f"{ranks}.npz")))
    differences = {
        key: max(np.abs(other[key] - serial).max() for other in results[1:]) / np.abs(serial).max()
        for key, serial in results[0].items()
    }
    assert not {key: value for key, value in differences.items() if not value <= 1e-6}
    check(max(differences.values()), 1e-6)
    assert max(np.abs(result["vertices"] - result["state at vertices"]).max() for result in results) < 1e-10
