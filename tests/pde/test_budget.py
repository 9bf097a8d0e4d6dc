"""The mass budget closes in every kind of flow, and its accounts are the right ones."""

import numpy as np
import pytest
from helpers import study_case
from pde.cases import WIND, box_case, check, check_close, readings, uniform

from adr_inverse import InputError, simulate

PULSE = {"time": [0, 0.1, 0.3, 1], "value": [0, 10, 0, 0]}
STORAGE = {"ratio": 0.4, "exchange": 2, "decay": 0.3}
GRID = np.stack(np.meshgrid(np.linspace(0, 1, 9), np.linspace(0, 1, 9)), axis=-1).reshape(-1, 2)
NOISY = np.random.default_rng(0).normal([1, 0.2], 0.02, GRID.shape)
RIVER = {"kind": "river", "discharge": {"x": [0, 0.5, 0.5, 1], "value": [1, 1.4, 2, 1.5]}, "area": 2}
FLOOD = {"time": [0, 0.5, 1], "value": [1, 3, 1.5]}
DARCY = {
    "kind": "darcy",
    "conductivity": lambda p: 1 + p[:, 0] * p[:, -1],
    "heads": {"left": 0.3, "right": 0},
}


def table(velocity):
    return {
        "kind": "file",
        "path": dict(zip(("x", "y", "vx", "vy"), np.hstack([GRID, velocity]).T, strict=True)),
    }


def swirl(points, time):
    x, y = np.pi * points.T
    return (1 + time) * np.column_stack([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)])


def leak(dimension, changes):
    source = {"sources.a": {"centre": [0.33, 0.47, 0.52][:dimension], "truth": PULSE}, "transport.decay": 0.5}
    return box_case(
        [1] * dimension, (0.02, 0.1, 0.25)[dimension - 1], [[0.7] * dimension], [1], source | changes
    )


FLOWS = {
    "still": (2, {}),
    "uniform, between values": (
        1,
        {"flow": uniform(1), "boundaries": {"left": {"value": 2}, "right": {"value": 0}}},
    ),
    "log": (2, {"flow": {"kind": "log", "path": WIND}, "boundaries.left.value": 1}),
    "function": (2, {"flow": {"kind": "function", "function": swirl}}),
    "noisy table": (2, {"flow": table(NOISY)}),
    "gaining table": (
        2,
        {"flow": table(NOISY + GRID), "transport.thickness": 3, "boundaries.lateral.inflow": 2},
    ),
    "river": (1, {"flow": RIVER, "boundaries.lateral.inflow": 2, "boundaries.left.inflow": 1}),
    "river, stepped": (1, {"flow": RIVER, "transport.storage": STORAGE, "solver.method": "full"}),
    "flood": (1, {"flow": RIVER | {"discharge": FLOOD, "area": FLOOD}, "transport.storage": STORAGE}),
    "flood, by Euler": (1, {"flow": RIVER | {"discharge": FLOOD}, "time.scheme": "implicit-euler"}),
    "darcy": (
        2,
        {
            "flow": DARCY | {"recharge": 0.2, "wells": {"w": {"position": [0.7, 0.5], "rate": -0.2}}},
            "transport.porosity": lambda p: 0.2 + 0.2 * p[:, 1],
            "transport.storage": STORAGE,
            "transport.retardation": 1.5,
            "boundaries.recharge.inflow": 1,
        },
    ),
    "darcy in 3D": (
        3,
        {"flow": DARCY | {"recharge": 0.2, "wells": {"w": {"position": [0.7, 0.5], "rate": -0.2}}}},
    ),
}


@pytest.mark.mpi
@pytest.mark.parametrize("name", FLOWS)
def test_the_budget_closes(name):
    budget = simulate(leak(*FLOWS[name])).mass_budget
    assert budget["released"][0] == pytest.approx(1.5, rel=1e-9)
    assert (budget[["stored", "decayed"]] > 1e-3).all(axis=None)
    check((budget["residual"] / budget["released"]).abs().max(), 1e-6)


@pytest.mark.parametrize("degree", [1, 2])
def test_the_budget_closes_in_a_solved_flow(degree):
    changes = {"initial": {"known": 0}, "time.scheme": None, "domain.degree": degree, "readings": None}
    budget = simulate(study_case(changes)).mass_budget.iloc[0]
    check(abs(budget["residual"] / budget["released"]), 1e-6)


def test_the_accounts_of_a_decaying_pulse():
    """Far from the ends, what survives a journey x is exp(x (v − √(v² + 4λD)) / 2D)."""
    changes = {
        "flow": uniform(1),
        "transport": {"diffusivity": 0.002, "decay": 0.5, "area": 3},
        "domain.degree": 2,
    }
    budget = simulate(
        leak(1, changes | {"time": {"end": 2, "steps": 20}, "sources.a.truth": PULSE | {}})
    ).mass_budget
    root = np.sqrt(1 + 4 * 0.5 * 0.002)
    survives = np.exp(0.67 * (1 - root) / 0.004) / root
    check_close(
        budget.loc[0, ["stored", "decayed", "gone_out"]].to_numpy(float),
        1.5 * np.array([0, 1 - survives, survives]),
        2e-3,
    )


def test_what_is_stored_in_a_flood_is_what_the_river_holds():
    result = simulate(
        leak(1, {"flow": RIVER | {"discharge": {**FLOOD, "value": [0.2, 0.6, 0.3]}, "area": FLOOD}})
    )
    held = 1.5 * np.trapezoid(result.fields.changing["concentration"][-1], dx=0.02)
    check_close(result.mass_budget["stored"][0], held, 1e-3)


def test_a_flow_with_errors_keeps_a_uniform_state():
    changes = {"flow": table(NOISY), "initial.known": 5, "sources": None, "transport.decay": 0}
    changes["boundaries"] = {"left": {"inflow": 5}, "bottom": {"inflow": 5}}
    check_close(readings(leak(2, changes)), 5, 1e-6)


def test_a_table_with_no_divergence_is_not_changed():
    found = [readings(leak(2, {"flow": flow})) for flow in (uniform(1, 0.2), table(0 * GRID + [1, 0.2]))]
    check_close(*found, 1e-9)


def test_a_velocity_that_grows_is_a_river_or_a_narrowing():
    flow = {"kind": "file", "path": {"x": [0, 1], "vx": [1, 2]}}
    steady = {"sources.a.truth": 3, "transport": {"diffusivity": 0.005}, "time.end": 4, "sensors.times": [4]}
    with pytest.raises(InputError, match="Either water joins and leaves, or its area changes"):
        readings(leak(1, steady | {"flow": flow}))
    # Downstream of a lasting source the concentration is its rate over the discharge.
    for area, discharge in ((2, 2 * 1.7), (lambda p: 2 / (1 + p[:, 0]), 2)):
        check_close(readings(leak(1, steady | {"flow": flow, "transport.area": area})), 3 / discharge, 3e-3)
