"""Orders of convergence, by manufactured solutions."""

import numpy as np
import pytest
from pde.cases import SCHEMES, box_case, check, check_close, check_order, readings, uniform

from adr_inverse import simulate
from adr_inverse.pde.stepping import FOURTH_ORDER, SEVENTH_ORDER

CLEAN_ENDS = {"left": {"value": 0}, "right": {"value": 0}}
CLEAN_SIDES = CLEAN_ENDS | {"bottom": {"value": 0}, "top": {"value": 0}}


@pytest.mark.parametrize(
    ("degree", "diffusivity", "least"), [(1, 0.2, 1.9), (2, 0.2, 2.85), (1, 1e-5, 1.5), (2, 1e-5, 2.5)]
)
def test_order_in_space(degree, diffusivity, least):
    """c = t sin πx sin πy. The small diffusivity is stabilised, which guarantees half an order less."""
    points = np.random.default_rng(0).random((300, 2))

    def shape(p):
        return np.sin(np.pi * p).prod(1)

    def carried(p):
        slope = np.pi * np.cos(np.pi * p) * np.sin(np.pi * p[:, ::-1])
        return slope @ [1, 0.4] + (2 * np.pi**2 * diffusivity + 0.3) * shape(p)

    changes = {
        "domain.degree": degree,
        "flow": uniform(1, 0.4),
        "transport": {"diffusivity": diffusivity, "decay": 0.3, "retardation": 2},
        "boundaries": CLEAN_SIDES,
        "sources.stored": {"footprint": shape, "known": 2},
        "sources.carried": {"footprint": carried, "known": lambda t: t},
    }
    errors = [
        np.linalg.norm(readings(box_case([1, 1], size, points, [1], changes))[:, 0] - shape(points))
        for size in (1 / 8, 1 / 16)
    ]
    check_order(errors, least)


def parabola_error(scheme, steps, size, slope, speed, flow):
    """The error in c = x (1 − x) size(t), which P2 elements hold exactly."""
    x, times = np.array([0.3, 0.75]), np.linspace(0.1, 1, 10)
    changes = {
        "domain.degree": 2,
        "flow": flow,
        "transport.diffusivity": 0.5,
        "time": {"end": 1, "steps": steps, "scheme": scheme},
        "boundaries": CLEAN_ENDS,
        "initial.known": lambda p: p[:, 0] * (1 - p[:, 0]) * size(0),
        "sources.stored": {"footprint": lambda p: p[:, 0] * (1 - p[:, 0]), "known": slope},
        "sources.carried": {"footprint": lambda p: 1 - 2 * p[:, 0], "known": lambda t: speed(t) * size(t)},
        "sources.spread": {"footprint": lambda p: 1.0, "known": size},
    }
    return np.abs(readings(box_case([1], 0.25, x, times, changes)) - np.outer(x * (1 - x), size(times))).max()


WAVE = (lambda t: 1 + np.sin(3 * t), lambda t: 3 * np.cos(3 * t))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_order_in_time(scheme):
    order = 1 if scheme == "implicit-euler" else 2
    errors = [parabola_error(scheme, steps, *WAVE, lambda t: 1, uniform(1)) for steps in (40, 80)]
    check_order(errors, order - 0.1, order + 0.1)


@pytest.mark.parametrize("scheme", ["exponential", "crank-nicolson", "implicit-euler"])
def test_order_in_time_under_a_changing_flow(scheme):
    order = 1 if scheme == "implicit-euler" else 2
    log = {"kind": "log", "path": {"time": [0, 1], "vx": [-1, 1]}}
    errors = [parabola_error(scheme, steps, *WAVE, lambda t: 2 * t - 1, log) for steps in (50, 100)]
    check_order(errors, order - 0.1, order + 0.1)


@pytest.mark.mpi
@pytest.mark.parametrize("steps", [1, 2, 7])
def test_the_default_scheme_is_exact_for_linear_histories(steps):
    check(parabola_error("exponential", steps, lambda t: 1 + t, lambda t: 1, lambda t: 1, uniform(1)), 1e-8)


@pytest.mark.parametrize(("formula", "order"), [(FOURTH_ORDER, 4), (SEVENTH_ORDER, 7)])
def test_the_substep_formulas_have_their_order_and_are_stable(formula, order):
    def growth(z):
        return formula.growth(1)(1 / (1 + formula.gamma * z))

    check_order([abs(growth(z) - np.exp(-z)) for z in (0.4, 0.2)], order + 0.5, order + 1.3)
    assert np.abs(growth(1j * np.geomspace(1e-3, 1e6, 2000))).max() <= 1 + 1e-12
    assert abs(growth(1e12)) < 1e-9


def test_the_stencil_tends_to_the_source_at_second_order():
    centres, times = np.array([[0.5, 0.5], [0.4, 0.6]]), np.array([0.4, 0.6])

    def history(t):
        return 1 + np.sin(4 * t)

    changes = {
        "domain.degree": 2,
        "flow": uniform(0.3, -0.2),
        "transport": {"diffusivity": 0.05, "decay": 0.4, "retardation": 1.5},
        "time.steps": 100,
        "initial.known": lambda p: 3 + np.cos(np.pi * p[:, 0]),
        "sources.a": {"centre": [0.5, 0.5], "width": 0.2, "truth": history},
        "sensors.operator": "stencil",
    }
    case = box_case([1, 1], 0.025, centres, times, changes)
    density = np.exp(-np.sum((centres - 0.5) ** 2, axis=1) / 0.08) / (0.08 * np.pi)
    expected = np.outer(density, history(times)).ravel()
    found = [
        simulate(case.replace({"sensors.spacing": size, "sensors.lag": 0.8 * size})).stencil["value"]
        for size in (0.1, 0.05, 0.025)
    ]
    check_order([np.abs(values - expected).max() for values in found], 1.9, 2.1)
    check_close(found[-1], expected, 0.005)
