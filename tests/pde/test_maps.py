"""The exported maps: adjoints, causality, the fast path and the PDE operator."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import study_case
from pde.cases import (
    SCHEMES,
    WIND,
    box_case,
    check,
    check_close,
    model_of,
    readings,
    uniform,
    whole_initial_map,
)

from adr_inverse import export
from adr_inverse.assembly.pde_operator import on_solution

POINTS = [[0, 0.4], [0.45, 0.5], [0.8, 0.3]]
OPEN = {
    "sources.inlet": {"boundary": "left"},
    "boundaries.bottom": {"inflow": 0.5},
    "boundaries.top": {"value": 2},
    "transport": {"diffusivity": 0.004, "decay": 0.2, "retardation": 1.3},
}


def unknown_start(cell_size, times, changes):
    source = {"centre": [0.3, 0.5], "width": 0.1}
    return box_case([1, 1], cell_size, POINTS, times, {"initial": None, "sources.a": source} | changes)


def check_adjoint_identity(case, bound=1e-10):
    """The maps come from adjoint sweeps, and a simulation from forward ones."""
    rng, maps = np.random.default_rng(0), export(case)
    initial_map, points = whole_initial_map(maps)
    histories = rng.standard_normal((len(maps.sources), len(maps.nodes)))

    def state(p):
        return np.sin(p @ [70, 31][: p.shape[1]])

    truth = {f"sources.{name}.truth": values for name, values in zip(maps.sources, histories, strict=True)}
    expected = readings(case.replace(truth | {"initial.known": state})).ravel()
    check_close(
        maps.source_map @ histories.ravel() + maps.offset + initial_map @ state(points), expected, bound
    )


@pytest.mark.mpi
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("sides", [{}, OPEN], ids=["plain", "stabilised-with-values"])
def test_the_adjoint_identity_in_a_steady_flow(scheme, sides):
    changes = {"flow": uniform(0.5, 0.2), "time.scheme": scheme, "solver.tolerance": 1e-11} | sides
    check_adjoint_identity(unknown_start(0.125, [0, 0.05, 0.52, 1], changes))


@pytest.mark.parametrize(
    "scheme", ["exponential", "crank-nicolson", pytest.param("implicit-euler", marks=pytest.mark.mpi)]
)
@pytest.mark.parametrize(
    "sides", [{"transport.diffusivity": 0.1}, OPEN], ids=["plain", "stabilised-with-values"]
)
def test_the_adjoint_identity_under_a_wind_log(scheme, sides):
    changes = {
        "flow": {"kind": "log", "path": WIND},
        "time.scheme": scheme,
        "solver.tolerance": 1e-11,
    } | sides
    check_adjoint_identity(unknown_start(0.125, [0, 0.05, 0.5, 1], changes))


def test_a_constant_wind_log_gives_the_steady_maps():
    case = unknown_start(0.125, [0, 0.25, 0.52, 1], OPEN | {"sensors.window": 0})
    steady = export(case.replace({"flow": uniform(0.5, 0.2)}))
    log = {"time": [0, 1], "vx": [0.5, 0.5], "vy": [0.2, 0.2]}
    logged = export(case.replace({"flow": {"kind": "log", "path": log}}))
    check_close(logged.source_map, steady.source_map, 1e-6)
    check_close(logged.offset, steady.offset, 1e-6)
    check_close(logged.dense_initial_map(), steady.dense_initial_map(), 1e-6)


@pytest.mark.parametrize("flow", [uniform(0.5, 0.2), {"kind": "log", "path": WIND}], ids=["steady", "log"])
def test_the_default_scheme_is_causal(flow):
    maps = export(unknown_start(0.125, [0, 0.25, 0.52, 0.8], {"flow": flow, "initial": {"known": 0}}))
    future = maps.nodes - 0.05 >= maps.time[:, None] - 1e-12
    check(np.abs(maps.source_map[future]).max() / np.abs(maps.source_map).max(), 1e-12)


def test_the_default_scheme_does_not_ring_on_a_rough_state():
    times, waves = np.linspace(0.1, 1, 10), np.pi * np.arange(1, 200)
    changes = {"time.steps": 10, "initial.known": lambda p: np.heaviside(np.round(0.5 - p[:, 0], 9), 0.5)}
    case = box_case([1], 0.005, [0.49], times, changes)
    modes = 2 * np.sin(waves / 2) / waves * np.cos(0.49 * waves)
    expected = 0.5 + np.exp(-0.05 * np.outer(times, waves**2)) @ modes
    found, ringing = readings(case)[0], readings(case.replace({"time.scheme": "crank-nicolson"}))[0]
    check_close(found, expected, 1e-4)
    assert (np.diff(found) < 0).all() and (np.diff(ringing) > 0.1).any()


def check_fast_against_full(case):
    fast, full = export(case), export(case.replace({"solver.method": "full"}))
    check_close(fast.source_map, full.source_map, 1e-6)
    check_close(fast.dense_initial_map(), full.dense_initial_map(), 1e-6)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("cell_size", [0.1, 0.04])
def test_fast_and_full_maps_agree(scheme, cell_size, caplog):
    changes = {
        "domain.cell_size": cell_size,
        "time": {"end": 1, "scheme": scheme, "steps": 10 if scheme in ("galerkin", "exponential") else 100},
        "sensors.path": np.array([[0.4, 0.4], [0.2, 0.8]]),
        "solver.cache": False,
    }
    with caplog.at_level(logging.DEBUG, "adr_inverse"):
        check_fast_against_full(study_case(changes))
    assert "Reduced models" in caplog.text and "stepping in time instead" not in caplog.text


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("diffusivity", [1e-2, 2e-5], ids=["spreading", "sharp"])
def test_fast_and_full_maps_agree_in_a_long_channel(scheme, diffusivity, caplog):
    changes = {
        "flow": uniform(1),
        "transport.diffusivity": diffusivity,
        "time": {"end": 1, "scheme": scheme, "steps": 20 if scheme == "galerkin" else 100},
        "initial": None,
        "sources.inlet": {"boundary": "left"},
    }
    with caplog.at_level(logging.DEBUG, "adr_inverse"):
        check_fast_against_full(box_case([1], 0.001, [0.3, 0.9], np.linspace(0, 1, 21), changes))
    if scheme == "exponential":
        assert ("stepping in time instead" in caplog.text) == (diffusivity < 1e-2)


@pytest.mark.mpi
@pytest.mark.parametrize("degree", [1, 2])
def test_the_pde_operator_annihilates_a_solved_model_error(degree):
    case = study_case({"sensors.operator": "pde", "domain.degree": degree, "time.steps": 20})
    problem, maps = model_of(case).problem, export(case)
    state, history = problem.state("truth"), 60 + 30 * np.sin(9 * maps.nodes)
    error, both = on_solution(problem, np.array([state, state]), np.array([0 * history, history]))
    check(np.abs(error).max() / np.abs(both).max(), 1e-11)
    check_close(maps.source_map @ history, both, 1e-11)


def test_a_refined_study_matches_a_separate_computation():
    reference = pd.read_csv(Path(__file__).with_name("study_readings.csv")).sort_values(["x", "y", "time"])
    changes = {"domain.cell_size": 0.025, "domain.degree": 2, "time.scheme": None, "initial": {"known": 50}}
    case = study_case(changes | {"readings": None, "sensors.times": np.linspace(0.1, 0.9, 9).tolist()})
    check(np.abs(readings(case).ravel() - reference["value"]).max(), 0.05)


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_one_or_two_steps(scheme, steps):
    changes = {"flow": uniform(0.5, 0.2), "time": {"end": 1, "steps": steps, "scheme": scheme}} | OPEN
    case = unknown_start(0.2, [0, 0.3, 1], changes)
    check_fast_against_full(case)
    check_adjoint_identity(case, 1e-6)


@pytest.mark.parametrize("method", ["auto", "full"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_sensor_on_the_inlet_reads_its_history(scheme, method):
    changes = {"flow": uniform(1), "time.scheme": scheme, "solver.method": method, "initial": None}
    times = [0, 0.05, 0.52, 1]
    maps = export(box_case([1], 0.05, [0], times, changes | {"sources.a": {"boundary": "left"}}))
    hats = np.array([np.interp(times, maps.nodes, row) for row in np.eye(21)]).T
    check_close(maps.source_map, hats, 1e-7)
    assert np.abs(maps.dense_initial_map()).max() < 1e-12


@pytest.mark.parametrize(("end", "tolerance"), [(1e-6, 1e-7), (1, 1e-12)])
def test_stepping_does_not_chase_round_off(end, tolerance):
    changes = {"flow": uniform(0.5, 0.2), "time.end": end, "solver.tolerance": tolerance}
    check_fast_against_full(unknown_start(0.2, [end / 2, end], changes | {"sources.b": {"boundary": "left"}}))
