"""Small cases, and comparisons that print their figure for `pytest -s`."""

import numpy as np

from adr_inverse import Case, simulate
from adr_inverse.parallel import Team
from adr_inverse.site import prepare
from adr_inverse.workflow.model import Model

SCHEMES = ["exponential", "galerkin", "crank-nicolson", "implicit-euler"]
WIND = {"time": [0, 0.33, 0.7, 1], "vx": [1, 0.6, 0.1, 0.8], "vy": [0, 0.5, -0.4, 0.2]}


def box_case(upper, cell_size, points, times, changes=None, lower=None):
    """Still fluid in a box that starts clean, from time 0 to 1."""
    return Case(
        domain={"box": [lower or [0] * len(upper), upper], "cell_size": cell_size},
        transport={"diffusivity": 0.05},
        time={"end": 1, "steps": 20},
        initial={"known": 0},
        sensors={"path": np.array(points, dtype=float), "times": list(times)},
        solver={"cache": False},
    ).replace(changes or {})


def uniform(*velocity):
    return {"kind": "uniform", "velocity": list(velocity)}


def readings(case):
    """(sensors, times)"""
    table = simulate(case).readings
    return table["value"].to_numpy().reshape(table["sensor"].nunique(), -1)


def model_of(case):
    return Model(prepare(case, "export", Team()), Team())


def whole_initial_map(maps):
    """The dense map from the initial state and its points, on every rank."""
    return Team().first(lambda: (maps.dense_initial_map(), maps.points))


def check(error, bound):
    print(f" [{error:.2g}]", end="")
    assert error <= bound


def check_close(found, expected, bound):
    """The largest difference, relative to the largest expected value."""
    check(np.abs(found - expected).max() / np.abs(expected).max(), bound)


def check_order(errors, least, most=np.inf):
    """`errors` belong to sizes that halve."""
    order = np.log2(errors[-2] / errors[-1])
    print(f" [order {order:.2f}]", end="")
    assert least <= order <= most, errors
