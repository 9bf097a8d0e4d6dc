"""Transport against closed forms."""

import numpy as np
import pytest
from pde.cases import box_case, check, check_close, readings, uniform
from scipy.integrate import quad_vec
from scipy.linalg import expm
from scipy.special import erfc, erfcx

TIMES = np.array([0.2, 0.5, 0.77, 1])


def column(x, t, speed, spread, inlet, decay=0.0):
    """A half-line after a unit step in its inlet's value, or (without decay) in the inflow."""
    root, fast = np.sqrt(4 * spread * t), np.sqrt(speed**2 + 4 * decay * spread)
    bell = np.exp(-(((x - speed * t) / root) ** 2) - decay * t)
    ahead, mirror = erfc((x - fast * t) / root), bell * erfcx((x + fast * t) / root)
    if inlet == "value":
        return (np.exp((speed - fast) * x / (2 * spread)) * ahead + mirror) / 2
    peclet = speed * (x + speed * t) / spread
    return ahead / 2 + speed * np.sqrt(t / (np.pi * spread)) * bell - (1 + peclet) * mirror / 2


def normal(points, centre, covariance):
    offsets = points - centre
    exponent = np.sum(offsets * np.linalg.solve(covariance, offsets.T).T, axis=1)
    return np.exp(-exponent / 2) / np.sqrt(np.linalg.det(2 * np.pi * covariance))


@pytest.mark.mpi
@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize(("inlet", "decay"), [("value", 0.8), ("inflow", 0.0)])
def test_a_step_at_the_inlet(dimension, inlet, decay):
    x, rest = np.array([0, 0.1, 0.33, 0.5, 0.8]), dimension - 1
    changes = {
        "flow": uniform(1, *[0] * rest),
        "transport": {"diffusivity": 0.05, "decay": decay, "retardation": 2},
    }
    points = np.column_stack([x, np.full((len(x), rest), 0.013)])
    case = box_case([1.5, *[0.02] * rest], 0.01, points, TIMES, changes)
    expected = 3 * column(x[:, None], TIMES, 0.5, 0.025, inlet, decay / 2)
    as_boundary = readings(case.replace({"boundaries.left": {inlet: 3}}))
    as_source = readings(case.replace({"sources.a": {"boundary": "left", "inlet": inlet, "truth": 3}}))
    check_close(as_boundary, expected, 0.01)
    assert as_source == pytest.approx(as_boundary, abs=1e-6)


@pytest.mark.parametrize(
    ("dimension", "cell_size", "width"), [(1, 0.05, 0.1), (2, 0.07, 0.1), (3, 0.17, 0.22)]
)
def test_a_plume_with_decay_retardation_and_oblique_dispersion(dimension, cell_size, width):
    velocity = np.array([0.5, 0.3, 0.1][:dimension])
    speed, identity = np.linalg.norm(velocity), np.eye(dimension)
    spread = (0.005 + 0.02 * speed) * identity + (0.1 - 0.02) * np.outer(velocity, velocity) / speed
    points = np.random.default_rng(1).uniform(-0.2, 0.4, (30, dimension))
    changes = {
        "domain.degree": 2,
        "flow": uniform(*velocity),
        "transport": {
            "diffusivity": 0.005,
            "longitudinal_dispersivity": 0.1,
            "transverse_dispersivity": 0.02,
            "decay": 0.7,
            "retardation": 1.5,
        },
        "sources.a": {"centre": [0] * dimension, "width": width, "truth": lambda t: 1 + t},
        "solver.tolerance": 1e-4,
    }

    def released(age):
        cloud = normal(points, velocity * age / 1.5, width**2 * identity + 2 * spread * age / 1.5)
        return (2 - age) * np.exp(-0.7 * age / 1.5) * cloud / 1.5

    case = box_case([0.9] * dimension, cell_size, points, [1], changes, lower=[-0.8] * dimension)
    check_close(readings(case)[:, 0], quad_vec(released, 0, 1)[0], 0.01)


@pytest.mark.parametrize("kind", ["log", "function"])
def test_a_puff_under_a_turning_wind(kind):
    logged = np.linspace(0, 1, 101)
    flows = {
        "log": {"path": {"time": logged, "vx": np.cos(2 * logged), "vy": np.sin(2 * logged)}},
        "function": {"function": lambda points, t: [np.cos(2 * t), np.sin(2 * t)]},
    }
    points = np.random.default_rng(2).uniform(0, [0.7, 0.8], (60, 2))
    changes = {
        "domain.degree": 2,
        "flow": {"kind": kind, **flows[kind]},
        "transport": {"diffusivity": 0.01, "decay": 0.2},
        "initial.known": lambda p: normal(p, 0, 0.01 * np.eye(2)),
    }
    found = readings(box_case([1.1, 1.3], 0.06, points, [0.5, 1], changes, lower=[-0.5, -0.5]))
    for values, t in zip(found.T, (0.5, 1), strict=True):
        centre = np.array([np.sin(2 * t), 1 - np.cos(2 * t)]) / 2
        check_close(values, np.exp(-0.2 * t) * normal(points, centre, (0.01 + 0.02 * t) * np.eye(2)), 0.01)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("dimension", [1, 2])
def test_a_front_at_cell_peclet_50_is_stable_and_its_budget_closes(dimension, degree):
    """Cell Péclet is v h / 2κ. Stored mass is what entered, less what left through the outlet."""
    axes = [np.linspace(0, 1, 101), np.linspace(0, 0.04, 5)][:dimension]
    gauss = 0.5 + np.array([-1, 1]) / np.sqrt(12)
    inside = [(axis[:-1:2, None] + 0.02 * gauss).ravel() for axis in axes]
    across = {"y": 0, "y2": 0.04} if dimension == 2 else {}
    x = np.r_[inside[0], 1]
    sensors = {"sensor": [f"s{i}" for i in range(len(x))], "x": x}
    if across:
        sensors |= {"x2": x, **{key: np.full(len(x), value) for key, value in across.items()}}
    changes = {
        "domain.degree": degree,
        "flow": uniform(1, *[0] * (dimension - 1)),
        "transport.diffusivity": 2e-4,
        "boundaries.left": {"inflow": 1},
        "sensors.path": sensors,
    }
    case = box_case([axis[-1] for axis in axes], 0.02, [[0]], [0.5, 1], changes)
    found = readings(case)[:-1]
    left = readings(case.replace({"sensors.times": [1], "sensors.window": 1}))[-1, 0]
    check(max(found.max() - 1, -found.min()), 0.07)  # no linear scheme beyond first order is monotone
    assert np.abs(found[:, 0] - (x[:-1] < 0.5))[np.abs(x[:-1] - 0.5) > 0.15].max() < 0.01
    check(np.abs(found.mean(0) - [0.5, 1 - left]).max(), 1e-4)


def test_a_stabilised_front_matches_matrices_written_by_hand():
    """Its overshoot is therefore that of the method. The test functions are w + τ v w′, with v = 1."""
    count, size, diffusivity = 50, 0.02, 2e-4
    delay = size / 2 * (1 - (1.5 / 50) ** 2)
    slope, bend = np.array([[-1, 1], [-1, 1]]) / 2, np.array([[1, -1], [-1, 1]]) / size
    mass, stiffness = np.zeros((2, count + 1, count + 1))
    for at in range(count):
        mass[at : at + 2, at : at + 2] += size * np.array([[2, 1], [1, 2]]) / 6 + delay * slope.T
        stiffness[at : at + 2, at : at + 2] += slope + (diffusivity + delay) * bend
    stiffness[0, 0] += 1
    expected = 1 - expm(-0.5 * np.linalg.solve(mass, stiffness)).sum(1)
    changes = {"flow": uniform(1), "transport.diffusivity": diffusivity, "boundaries.left": {"inflow": 1}}
    found = readings(box_case([1], size, np.linspace(0, 1, count + 1), [0.5], changes))
    check_close(found[:, 0], expected, 1e-6)
